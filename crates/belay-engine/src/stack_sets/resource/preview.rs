//! What a change to the resource does to each instance, for the stack's own plan.

use belay_core::change::{Change, ChangeKind};
use belay_core::ids::Digest;
use belay_core::model::STACK_TYPE;
use belay_core::provider::{Preview, Proposal};
use belay_core::review::{Approved, ApprovedAction, Previewed, Review, Sources};
use belay_core::rules::Rejection;
use belay_core::sets::{Instance, InstanceKey, StackSet};
use belay_core::{Question, Value};

use super::properties::{DesiredSet, own};
use crate::context::{EngineContext, Error, ParentContext, Result, locate};
use crate::planning;
use crate::source::lookups::fetch_reviewed;
use crate::stack_sets::handle::StackSets;

/// Identifies an instance in a review.
pub(super) fn review_key(instance: &InstanceKey) -> Digest {
    Digest::new(instance.member_name())
}

pub(super) async fn preview(
    sets: &StackSets,
    parent: &ParentContext,
    proposal: &Proposal<'_>,
) -> Result<Preview> {
    let observed = proposal.existing.and_then(|subject| subject.observed.as_ref());
    let sources = proposal.sources.cloned().unwrap_or_default();
    let is_known = proposal.inputs.as_map().is_some_and(|inputs| {
        inputs.iter().all(|(name, value)| name == "Parameters" || !value.has_unknown())
    });
    // Instances that are still prepared will not be as they are now when the call starts.
    let is_foreseeable = is_known && !observed.is_some_and(|observed| observed.unfinished);
    let failure = match is_foreseeable {
        true => match foresee(sets, parent, proposal, &sources).await {
            Ok(preview) => {
                let attributes = observed.map_or(Value::Unknown, |observed| observed.attributes.clone());
                return Ok(Preview { attributes, ..preview });
            }
            Err(error @ (Error::Template(_) | Error::Rejected(Rejection::Export(_))))
                if !parent.policy.api.fails_late =>
            {
                return Err(error);
            }
            // An earlier step may yet make the document or the role that is missing.
            Err(error) => Some(format!("it cannot be planned now: {}", error.summary())),
        },
        false => None,
    };
    if failure.is_some() && !proposal.has_call {
        return Ok(Preview { review: Some(Review { sources, ..Review::nothing() }), ..Preview::default() });
    }
    let parts = observed
        .map_or(Ok(Vec::new()), |observed| contents(&sets.cx, parent, &observed.physical_id, false))?;
    let mut preview = Preview::of_anything(parts, early_sources(sets, parent, proposal, sources).await);
    preview.notes.extend(failure);
    Ok(preview)
}

/// What can be read already for a set that cannot be planned before its turn. Whatever cannot is read then,
/// and fails the step if it still cannot be.
async fn early_sources(
    sets: &StackSets,
    parent: &ParentContext,
    proposal: &Proposal<'_>,
    mut sources: Sources,
) -> Sources {
    if let Some(url) = proposal.inputs.get("TemplateURL").and_then(Value::expose_text)
        && let Ok(text) = fetch_reviewed(&sets.caller, &url, &sources, &parent.uploads).await
    {
        sources.answers.record(&Question::Document(url.into_owned()), text, false);
    }
    // Without the properties that are known only later, the instances still read the same sources.
    let properties = proposal.inputs.as_map().into_iter().flatten();
    let known: Value = properties
        .filter(|(name, value)| *name == "Parameters" || !value.has_unknown())
        .map(|(name, value)| (name.as_str(), value.clone()))
        .collect();
    match foresee(
        sets,
        parent,
        &Proposal { replace: Default::default(), inputs: &known, has_call: true, ..*proposal },
        &sources,
    )
    .await
    {
        Ok(Preview { review: Some(review), .. }) => review.sources,
        _ => sources,
    }
}

async fn foresee(
    sets: &StackSets,
    parent: &ParentContext,
    proposal: &Proposal<'_>,
    reviewed: &Sources,
) -> Result<Preview> {
    let desired = DesiredSet::read(sets, proposal.inputs, reviewed, &parent.uploads).await?;
    let old = proposal.existing.map(|subject| own(sets, subject)).transpose()?.flatten();
    let mut set = match &old {
        Some(old) => sets.revise(old.clone(), &desired.request).await?,
        None => sets.draft(&desired.name, &desired.request).await?,
    };
    let mut review = Review::nothing();
    review.sources.answers = desired.documents.clone();
    let has_same_template =
        |old: &StackSet| old.definition.set_source.text() == set.definition.set_source.text();
    if !proposal.has_call && old.as_ref().is_some_and(has_same_template) {
        return Ok(Preview { review: Some(review), ..Preview::default() });
    }

    let index = sets.index(&set).await?;
    let (targets, unwanted) = desired.targets(&mut set, &index)?;
    let planned = sets
        .plan_targets(&set, &index, &targets, (reviewed, proposal.pending_writes), &parent.control)
        .await?;
    let mut parts = Vec::new();
    for (target, (plan, mut member)) in targets.iter().filter(|target| !target.is_suspended).zip(planned) {
        let (name, instance) = (target.instance_key.member_name(), index.instances.get(&target.instance_key));
        let kind = if instance.is_some() { ChangeKind::Update } else { ChangeKind::Create };
        let mut change = instance_change(&name, instance, kind);
        match plan {
            Ok(plan) if plan.is_idle => {}
            Ok(plan) if !plan.is_partial => parts.push(change.with_parts(plan.summary.changes)),
            unplanned => {
                let cause =
                    unplanned.err().map(|error| format!("it cannot be planned now: {}", error.summary()));
                let inside = instance
                    .map_or(Ok(Vec::new()), |instance| stack_contents(&sets.cx, parent, instance, false))?;
                let anything = Preview::of_anything(inside, Sources::default());
                change.notes = anything.notes.into_iter().chain(cause).collect();
                parts.push(change.with_parts(anything.parts));
                member.approved = Approved::anything();
            }
        }
        review.approved.actions.insert(name.clone(), ApprovedAction::Update);
        review.approved.previews.insert(
            name.clone(),
            Previewed { has_work: true, saved: Value::Null, approved: Some(member.approved) },
        );
        review.sources.members.insert(name, member.sources);
    }
    review.approved.deletes = Some(unwanted.iter().map(review_key).collect());
    for instance in unwanted.iter().filter_map(|key| index.instances.get(key)) {
        parts.push(deletion(&sets.cx, parent, instance, true)?);
    }
    Ok(Preview { parts, has_work: true, review: Some(review), ..Preview::default() })
}

/// What deleting the set does.
pub(super) fn contents(
    cx: &EngineContext,
    parent: &ParentContext,
    id: &Value,
    is_certain: bool,
) -> Result<Vec<Change>> {
    let instances = cx.store(|store, _| store.instances(&id.to_string(), None, usize::MAX))?;
    instances.iter().map(|instance| deletion(cx, parent, instance, is_certain)).collect()
}

fn deletion(
    cx: &EngineContext,
    parent: &ParentContext,
    instance: &Instance,
    is_certain: bool,
) -> Result<Change> {
    let kind = if is_certain { ChangeKind::Delete } else { ChangeKind::MayDelete };
    let change = instance_change(&instance.instance_key.member_name(), Some(instance), kind);
    Ok(Change { parts: stack_contents(cx, parent, instance, is_certain)?, ..change })
}

fn instance_change(name: &str, instance: Option<&Instance>, kind: ChangeKind) -> Change {
    let physical_id =
        instance.and_then(|instance| instance.stack_id.clone()).map(Value::from).unwrap_or_default();
    Change { physical_id, ..Change::new(name, STACK_TYPE, kind) }
}

fn stack_contents(
    cx: &EngineContext,
    parent: &ParentContext,
    instance: &Instance,
    is_certain: bool,
) -> Result<Vec<Change>> {
    let record = instance.stack_id.as_deref().map(|id| locate::by_id(cx, id)).transpose()?.flatten();
    let Some(record) = record else { return Ok(Vec::new()) };
    if is_certain && !parent.policy.api.fails_late {
        cx.store(|store, _| store.check_unimported_outside(&record.key, &record.stack, &parent.family()))?;
    }
    planning::stack_contents(cx, &record, &parent.policy, is_certain)
}
