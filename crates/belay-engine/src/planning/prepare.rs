//! Finds the stack that a source is meant for, asking AWS only if the source needs it.

use belay_core::model::{DesiredState, OperationPolicy};
use belay_template::{BoundTemplate, Diagnostic, Expr, Pseudo, has_dynamic_reference};

use crate::context::locate::{Located, check_name, locate};
use crate::context::{Diagnostics, EngineContext, Error, Progress, Result, RunControl};
use crate::source::binding::{LookupScope, bind};
use crate::source::{BoundSource, Source};

/// A source that binds, and the stack that it is meant for.
pub(crate) struct LocatedSource {
    pub(super) name: String,
    pub(super) source: Source,
    /// `None` if it has to be bound again, once more is known.
    pub(super) bound: Option<BoundSource>,
    pub(super) uses_region: bool,
    pub located: Located,
}

/// Binds the source and finds its stack, changing nothing.
pub async fn prepare(
    cx: &EngineContext,
    name: &str,
    source: Source,
    control: &RunControl,
) -> Result<LocatedSource> {
    check_name(name)?;
    let pseudo = Pseudo { stack_name: Some(name.to_owned()), ..Pseudo::default() };
    let scope =
        LookupScope { place: None, root_id: "", policy: &OperationPolicy::default(), is_patient: false };
    let (bound, results) = bind(cx, &source, &pseudo, &scope).await?;
    let offline = || source.offline(&bound, cx.catalog.clone(), true);
    if bound.diagnostics.iter().any(Diagnostic::is_error) {
        return Err(Error::Template(Box::new(offline())));
    }
    let uses_aws = bound.uses_account
        || bound.questions.iter().any(|question| !results.answers.contains_key(question))
        || needs_cloud(cx, &bound.desired);
    let located = locate(cx, name, uses_aws).await.map_err(|error| {
        // Faults in the template come first: they are faults whatever the credentials.
        Some(offline())
            .filter(Diagnostics::has_errors)
            .map_or(error, |findings| Error::Template(Box::new(findings)))
    })?;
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
    Ok(LocatedSource { name: name.to_owned(), source, uses_region: true, bound: None, located })
}

fn needs_cloud(cx: &EngineContext, desired: &DesiredState) -> bool {
    let is_aws = |type_name: &str| match cx.catalog.provider(type_name) {
        Some(rules) => rules.traits().scope.is_aws(),
        // The type may be newer than this belay.
        None => !type_name.starts_with("Belay::") && type_name.matches("::").count() == 2,
    };
    let asks = mentions_dynamic_reference;
    let BoundTemplate { resources, outputs } = &desired.bound_template;
    !desired.uploads.is_empty()
        || resources
            .iter()
            .any(|each| is_aws(&each.type_name) || asks(&each.properties) || asks(&each.metadata))
        || outputs.iter().any(|output| asks(&output.value))
}

fn mentions_dynamic_reference(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => has_dynamic_reference(value),
        Expr::List(items) | Expr::Call(_, items) => items.iter().any(mentions_dynamic_reference),
        Expr::Map(map) => map.values().any(mentions_dynamic_reference),
        Expr::Ref(_) | Expr::GetAtt(..) => false,
    }
}
