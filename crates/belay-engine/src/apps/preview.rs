//! The plan of one stack of an app: once for the reviewer, and again when its turn comes.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_core::change::Change;
use belay_core::ids::{Digest, Lineage, Token};
use belay_core::model::{AppMembership, Holder, Lifecycle, MemberSettings, OperationPolicy};
use belay_core::provider::{Preview, Proposal};
use belay_core::review::{Review, Sources, answer_key};
use belay_core::rules::{Applicant, Intent};
use belay_core::{Map, Question, Value};
use belay_store::StackRecord;

use super::address::{Routes, StackAddress, text};
use super::links::{READS, exporter};
use super::load;
use super::members::attributes;
use crate::context::{
    Diagnostics, EngineContext, Error, MemberPlan, ParentContext, PreviewedStack, Result, RunControl, locate,
};
use crate::planning::{self, Plan};
use crate::source::Source;
use crate::source::lookups::absence;

/// The app on whose behalf its stacks are planned and deployed.
pub(super) struct AppContext {
    pub cx: EngineContext,
    pub parent: ParentContext,
    pub routes: Routes,
}

/// Stands for inputs in the stack's desired state, by which the app knows which of them is in force.
pub(super) fn origin(inputs: &Value) -> Value {
    let mut map = inputs.as_map().cloned().unwrap_or_default();
    // The app's record follows the checkout from folder to folder, while the stack is left alone.
    map.remove("Source");
    Value::from(Digest::of(&[&Value::Map(map).expose().to_string()]).as_str()).secret_if(inputs.has_secret())
}

impl AppContext {
    /// The credentials for the stack, which find in `inputs` what it reads from the others.
    pub async fn reach(&self, inputs: &Value) -> Result<EngineContext> {
        let mut cx = self.routes.reach(&self.cx, &StackAddress::of(inputs)).await?;
        cx.reads = Arc::new(inputs.get(READS).and_then(Value::as_map).cloned().unwrap_or_default());
        Ok(cx)
    }

    /// The app may have been destroyed and made again since it left the stack behind.
    pub fn has(&self, record: &StackRecord) -> bool {
        record.stack.parent.as_ref().is_some_and(|parent| parent.app() == self.parent.stack.app_name())
    }

    /// Those for the stack under this key, or for the one with this ARN if that leaves the app.
    pub fn settings(&self, key: &str) -> MemberSettings {
        self.parent.app.stacks.get(key).cloned().unwrap_or_default()
    }

    /// For an operation on the stack `own`, which `cx` reaches.
    pub fn policy(
        &self,
        cx: &EngineContext,
        key: &str,
        call: &Token,
        inputs: &Value,
        own: Option<Lineage>,
    ) -> OperationPolicy {
        let mut policy = self.parent.member_policy(key, call, false);
        let peers =
            self.parent.app.peers.iter().filter(|peer| Some(*peer) != own.as_ref()).cloned().collect();
        policy.membership.app =
            Some(AppMembership { id: self.parent.stack.as_parent(call.clone()).id, peers });
        policy.request.via = Vec::from_iter(text(inputs, "RoleArn"));
        policy.request.assembly_roles.clone_from(&cx.credentials.via);
        policy.departures = self.settings(key).departures;
        policy
    }
}

/// With the parameters that it keeps, and the resources that move to it.
pub(super) fn source(
    app: &AppContext,
    cx: &EngineContext,
    inputs: &Value,
    settings: &MemberSettings,
    sources: &Sources,
) -> Result<Source> {
    let mut source = load::source(cx, inputs, settings, sources)?.with_origin(origin(inputs));
    source.keep(settings.kept.as_map().unwrap_or(&Map::new()));
    source.extras.has_fixed_kept = true;
    // `Reads` answers its imports beforehand, but it must still be where the exports are.
    source.extras.is_placed |= app.parent.stack.place.is_some() && inputs.get(READS).is_some();
    for (logical_id, arrival) in &settings.arrivals {
        let missing = || {
            Error::invalid(format!("`{}`, which was to move to `{logical_id}`, is gone", arrival.logical_id))
        };
        let from = locate::by_id(cx, &arrival.stack_id)?.ok_or_else(missing)?;
        let mut objects = cx.store(|store, _| store.contents(&from.key))?.1.into_iter();
        let original =
            objects.find(|it| it.lifecycle == Lifecycle::Bound && it.logical_id() == arrival.logical_id);
        source.extras.arrivals.insert(logical_id.clone(), (from.stack.name, original.ok_or_else(missing)?));
    }
    Ok(source)
}

pub(super) async fn plan(
    cx: &EngineContext,
    inputs: &Value,
    source: Source,
    policy: OperationPolicy,
    control: &RunControl,
) -> Result<(Plan, Diagnostics)> {
    // The app's plan has warned of all that there is.
    let quiet = RunControl { observer: Arc::new(|_| ()), ..control.clone() };
    let located = planning::prepare(cx, &StackAddress::of(inputs).name, source, &quiet).await?;
    planning::plan(cx, located, policy, control).await
}

pub(super) async fn preview(app: &AppContext, proposal: Proposal<'_>) -> Result<Preview> {
    let Proposal { logical_id: key, inputs, .. } = proposal;
    let (settings, sources) = (app.settings(key), proposal.sources.cloned().unwrap_or_default());
    let observed = proposal.existing.and_then(|subject| subject.observed.as_ref());
    if let Some(observed) = observed.filter(|_| settings.is_frozen) {
        let review = Some(Review { sources, ..Review::nothing() });
        return Ok(Preview { attributes: observed.attributes.clone(), review, ..Preview::default() });
    }
    let cx = &app.reach(inputs).await?;
    let own = observed.and_then(|observed| Lineage::of_stack(&observed.physical_id.to_string()));
    let mut policy = app.policy(cx, key, &Token::new(""), inputs, own);
    policy.membership.hold = true;
    let peers = policy.membership.peers();
    let source = source(app, cx, inputs, &settings, &sources)?.previewing().after(proposal.pending_writes);
    let (plan, warnings) = plan(cx, inputs, source, policy, &app.parent.control).await?;
    if let Some(name) = plan.missing_export.clone().filter(|_| !app.parent.app.has_late_exports) {
        return Err(Error::refused(
            absence(&Question::Export(name)),
            "add the stack that exports it to the app, or deploy that first",
        ));
    }
    let mut review = plan.review();
    if let Some(desired) = plan.desired().filter(|desired| desired.whole.is_none()) {
        review.sources.answers.record(
            &Question::Document(text(inputs, "Source").unwrap_or_default()),
            desired.text.clone(),
            false,
        );
    }
    let member = MemberPlan {
        key: key.to_owned(),
        stack: plan.stack.clone(),
        place: plan.place().cloned(),
        needs: Vec::new(),
        creates: plan.creates,
        is_idle: plan.is_idle && !plan.is_partial,
        outputs: plan.summary.outputs.clone(),
        kept_parameters: plan.kept_parameters.clone(),
        protection: plan.protection,
        stack_policy: plan.stack_policy().map(String::from),
        warnings: warnings.diagnostics.iter().map(|warning| warnings.brief(warning)).collect(),
    };
    let (preview, previewed) = if plan.is_partial {
        let changes =
            observed.map_or(Ok(Vec::new()), |observed| contents(app, &observed.physical_id, false))?;
        (
            Preview::of_anything(changes.clone(), review.sources),
            PreviewedStack::unplanned(plan.stack, plan.lineage, changes),
        )
    } else {
        let (preview, previewed) = plan.into_preview();
        check_imports(cx, &previewed, &member, &peers)?;
        let attributes =
            attributes(&previewed.foreseen, previewed.family().into_iter().map(|stack| &stack.foreseen));
        (Preview { attributes, review: Some(review), ..preview }, previewed)
    };
    app.parent.note_preview(key, PreviewedStack { member: Some(member), ..previewed });
    Ok(preview)
}

/// An export of the app may change under its importers only because each follows it, which takes a link.
fn check_imports(
    cx: &EngineContext,
    previewed: &PreviewedStack,
    member: &MemberPlan,
    peers: &BTreeSet<Lineage>,
) -> Result<()> {
    for name in previewed
        .family()
        .into_iter()
        .filter_map(|stack| stack.desired.as_ref())
        .flat_map(|desired| desired.imports.keys())
    {
        let is_linked = cx.reads.contains_key(answer_key(&Question::Export(name.clone())).as_str());
        if !is_linked
            && exporter(cx, name, member.place.as_ref())?.is_some_and(|stack| peers.contains(&stack))
        {
            return Err(Error::refused(
                format!(
                    "it imports `{name}` by a name that hangs on another stack's output, so it could not follow a change of that export"
                ),
                "pass the value as a parameter, or give the name with `!Ref STACK`",
            ));
        }
    }
    Ok(())
}

/// What destroying the stack does.
pub(super) fn contents(app: &AppContext, id: &Value, is_certain: bool) -> Result<Vec<Change>> {
    let (cx, parent) = (&app.cx, &app.parent);
    let Some(record) = locate::by_id(cx, &id.to_string())?.filter(|it| !it.stack.is_deleted() && app.has(it))
    else {
        return Ok(Vec::new());
    };
    if is_certain {
        let holder = record.stack.parent.as_ref().map(|parent| Holder::Parent(parent.id.clone()));
        let applicant = Applicant { holder, ..Applicant::user(Intent::Destroy) };
        if record.stack.revision.is_some() {
            cx.store(|store, host| store.admit(&record.key, &applicant, host))?;
        }
        let mut family = parent.app.peers.clone();
        // With no desired state, the whole app goes.
        if parent.app.stacks.is_empty() {
            let own = locate::by_id(cx, &parent.stack.id(None))?;
            let objects = own.map(|own| cx.store(|store, _| store.objects(&own.key))).transpose()?;
            let going = objects
                .into_iter()
                .flatten()
                .filter(|it| it.is_in_use() && !it.spec.deletion_policy.retains());
            family.extend(going.filter_map(|object| Lineage::of_stack(&object.physical_id()?)));
        }
        cx.store(|store, _| store.check_unimported_outside(&record.key, &record.stack, &family))?;
    }
    let departures = app.settings(&record.stack.id(None)).departures;
    planning::stack_contents(
        cx,
        &record,
        &OperationPolicy { departures, ..parent.policy.clone() },
        is_certain,
    )
}
