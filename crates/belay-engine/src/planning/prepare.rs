//! Finds the stack that a source is meant for, asking AWS only if the source needs it.

use belay_core::Value;
use belay_core::model::{DesiredState, OperationPolicy};
use belay_core::provider::Scope;
use belay_template::{BoundTemplate, Diagnostic, Pseudo};

use crate::context::locate::{Located, check_name, locate};
use crate::context::{Diagnostics, EngineContext, Error, Progress, Result, RunControl};
use crate::source::binding::{LookupScope, bind};
use crate::source::given::EarlierParameters;
use crate::source::secret_feeds::mentions_dynamic_reference;
use crate::source::{BoundSource, Source};

/// A source that binds, and the stack that it is meant for.
pub(crate) struct LocatedSource {
    pub(super) name: String,
    pub(super) source: Source,
    /// `None` if it has to be bound again, once more is known.
    pub(super) bound: Option<BoundSource>,
    pub(super) uses_region: bool,
    /// A parameter that is left out keeps the value that it was given earlier.
    pub(super) keeps_parameters: bool,
    pub located: Located,
}

/// Binds the source and finds its stack, changing nothing.
pub async fn prepare(
    cx: &EngineContext,
    name: &str,
    mut source: Source,
    control: &RunControl,
) -> Result<LocatedSource> {
    match belay_core::model::AppName::parse(name).filter(|_| source.is_app()) {
        Some(app) => check_name(app.bare())?,
        None => check_name(name)?,
    }
    // Faults in the template come first: they are faults whatever the credentials.
    let or_faults = |error: Error, findings: Diagnostics| {
        if findings.has_errors() { Error::Template(Box::new(findings)) } else { error }
    };
    let existing = locate(cx, name, false).await;
    let existing = existing.map_err(|error| or_faults(error, source.check(cx.catalog.clone()).findings))?;
    let earlier = existing.live().map(|record| EarlierParameters::of(cx, &record.key)).transpose()?;
    earlier.unwrap_or_default().pass_to(&mut source)?;
    let pseudo = Pseudo { stack_name: Some(name.to_owned()), ..Pseudo::default() };
    let scope = LookupScope {
        place: None,
        root_id: "",
        policy: &OperationPolicy::default(),
        is_patient: false,
        earlier_values: &Value::Null,
    };
    let (bound, results) = bind(cx, &source, &pseudo, &scope).await?;
    let offline = || source.offline(&bound, cx.catalog.clone(), true);
    if bound.diagnostics.iter().any(Diagnostic::is_error) {
        return Err(Error::Template(Box::new(offline())));
    }
    let uses_aws = source.extras.is_placed
        || bound.uses_account
        || bound.questions.iter().any(|question| !results.answers.contains_key(question))
        || needs_cloud(cx, &bound.desired);
    let is_placed = uses_aws || has_account_for_code(cx, &bound.desired, control).await;
    let located = locate(cx, name, is_placed).await.map_err(|error| or_faults(error, offline()))?;
    match located.elsewhere() {
        Some(message) if uses_aws => {
            control.tell(Progress::Warning(&format!("{message}; this is a separate stack")))
        }
        _ => located.refuse_if_elsewhere()?,
    }
    let is_final =
        bound.questions.is_empty() && !(bound.uses_account || bound.uses_region || bound.uses_stack_id);
    Ok(LocatedSource {
        name: name.to_owned(),
        keeps_parameters: !source.extras.is_earlier_revision,
        source,
        uses_region: bound.uses_region,
        bound: is_final.then_some(bound),
        located,
    })
}

/// As [`prepare`], for a stack that is where the credentials lead whatever it holds.
pub async fn prepare_placed(cx: &EngineContext, name: &str, source: Source) -> Result<LocatedSource> {
    check_name(name)?;
    let located = locate(cx, name, true).await?;
    Ok(LocatedSource {
        name: name.to_owned(),
        source,
        uses_region: true,
        keeps_parameters: false,
        bound: None,
        located,
    })
}

/// Whether the source is meant for an AWS account, as far as can be told without binding it in full.
pub async fn is_for_aws(cx: &EngineContext, source: &Source, control: &RunControl) -> bool {
    let bound = source.bind(Pseudo::default(), &Default::default(), true);
    bound.uses_account
        || bound.is_partial
        || needs_cloud(cx, &bound.desired)
        || has_account_for_code(cx, &bound.desired, control).await
}

fn needs_cloud(cx: &EngineContext, desired: &DesiredState) -> bool {
    let is_aws = |type_name: &str| match cx.catalog.provider(type_name) {
        Some(rules) => rules.traits().scope.is_aws(),
        // The type may be newer than this belay.
        None => !type_name.starts_with("Belay::") && type_name.matches("::").count() == 2,
    };
    let asks = mentions_dynamic_reference;
    let BoundTemplate { resources, outputs, .. } = &desired.bound_template;
    !desired.uploads.is_empty()
        || resources
            .iter()
            .any(|each| is_aws(&each.type_name) || asks(&each.properties) || asks(&each.metadata))
        || outputs.iter().any(|output| asks(&output.value))
}

/// Whether modules or commands will act on an AWS account that belay can identify, and so hold them to.
async fn has_account_for_code(cx: &EngineContext, desired: &DesiredState, control: &RunControl) -> bool {
    let (mut has_code, mut acts_on_aws) = (false, false);
    for resource in &desired.bound_template.resources {
        let provider = cx.catalog.provider(&resource.type_name);
        let Some(rules) = provider.filter(|rules| rules.traits().scope == Scope::Stack) else { continue };
        has_code = true;
        acts_on_aws |= rules.traits().has_parts
            && belay_core::plan::early_inputs(resource, &*rules, desired)
                .is_some_and(|inputs| rules.acts_on_aws(&inputs));
    }
    if !has_code {
        return false;
    }
    let selection = cx.credentials.own_selection().await;
    if selection.assumes_role || !acts_on_aws || selection.in_effect.region.is_none() {
        return selection.assumes_role;
    }
    // A module may bring its own credentials, and then belay has none to check.
    let place = cx.cloud().accounts.place().await;
    if let Err(fault) = &place {
        control
            .tell(Progress::Warning(&format!("cannot tell which AWS account the module acts on: {fault}")));
    }
    place.is_ok()
}
