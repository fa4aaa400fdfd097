//! Plans an apply that deletes as little as it can.
//!
//! Terraform cannot be told to leave a delete for later, but it deletes only what is in its state.
//! So it is shown a state without those instances, and they are put back afterwards.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Grade};
use belay_core::provider::{Fault, Part};
use serde::{Deserialize, Serialize};

use super::cli::TerraformCli;
use super::config::Pins;
use super::folder::FolderName;
use super::plan::{TfAction, TfChange, TfPlan};
use super::record::{DeferredRemovals, UncommittedApply};
use super::state::{TfAddress, TfKeys, TfState, part};
use super::stored::to_json;
use crate::properties::sha256;

/// A plan file, and all that belay needs to know to apply it.
#[derive(Serialize, Deserialize)]
pub struct ApplyIntent {
    plan: String,
    /// The instances that the plan was made without, by their addresses before any move.
    pub hidden: TfKeys,
    pub held: DeferredRemovals,
    /// Where each instance goes, by its address now.
    pub moves: BTreeMap<String, TfAddress>,
    /// What is done before the commit, by address.
    pub verbs: Vec<(String, TfAction)>,
    pub making: Vec<Part>,
    pub layer: UncommittedApply,
    pub has_work: bool,
}

/// What a preview hands to the call.
#[derive(Serialize, Deserialize)]
pub struct SavedPreview {
    pub folder: FolderName,
    pub pins: Pins,
    pub course: PreviewDecision,
}

#[derive(Serialize, Deserialize)]
pub enum PreviewDecision {
    Apply(Box<ReviewedApply>),
    /// Only record this state.
    TakeOver(TfState),
    /// Some inputs were unknown, so the call makes its own plan.
    Open,
}

#[derive(Serialize, Deserialize)]
pub struct ReviewedApply {
    pub intent: ApplyIntent,
    /// The state that the plan was made from, as [`basis`] gives it.
    pub basis: String,
    /// A plan applies only beside the very same lock file.
    pub lock: String,
    /// The files that planning wrote, packed.
    pub produced: String,
    pub sensitive: Vec<String>,
}

pub fn basis(inputs_digest: &str, state: &TfState) -> Result<String, Fault> {
    Ok(sha256(format!("{inputs_digest}{}", to_json(state)?)))
}

/// An intent, and what a reviewer is shown of it.
pub struct PlannedApply {
    pub intent: ApplyIntent,
    pub changes: Vec<Change>,
    pub outputs: Value,
}

impl ApplyIntent {
    pub fn plan_file(&self) -> Result<Vec<u8>, Fault> {
        STANDARD.decode(&self.plan).map_err(|_| Fault::permanent("the saved Terraform plan is damaged"))
    }
}

pub async fn draft(tool: &mut TerraformCli<'_>, state: &TfState) -> Result<PlannedApply, Fault> {
    let mut plan = tool.plan(state, &[]).await?;
    let waiting = deferrable_deletes(&plan, state);
    let hidden: TfKeys = waiting.iter().map(TfChange::former_key).collect();
    if !hidden.is_empty() {
        plan = tool.plan(&state.without(&hidden), &[]).await?;
    }

    let making = plan.steps.iter().filter(|step| matches!(step.verb(), TfAction::Create | TfAction::Replace));
    let mut intent = ApplyIntent {
        plan: STANDARD.encode(&plan.file),
        hidden,
        held: DeferredRemovals::default(),
        moves: BTreeMap::new(),
        verbs: plan.steps.iter().map(|step| (step.slot.address(), step.verb())).collect(),
        making: making.map(|step| part(&step.slot.address(), &step.slot.type_name, None)).collect(),
        layer: UncommittedApply::default(),
        has_work: plan.has_work(),
    };
    let by_address: BTreeMap<_, _> = state.managed().map(|it| (it.slot.address(), it)).collect();
    for step in plan.steps.iter().chain(&waiting) {
        if let Some(was) = step.previous_address.as_ref().and_then(|former| by_address.get(former)) {
            intent.moves.insert(was.slot.address(), step.slot.clone());
            intent.layer.moved.insert(step.slot.address(), (*was).clone());
        }
    }
    for step in &plan.steps {
        let (address, layer) = (step.slot.address(), &mut intent.layer);
        // An instance that was deleted outside Terraform is created again, but is not new to the stack.
        let was_there = layer.moved.contains_key(&address)
            || (by_address.contains_key(&address) && !intent.moves.contains_key(&address));
        match step.verb() {
            _ if step.is_import() => layer.imported.insert(address.clone()),
            TfAction::Create if !was_there => layer.created.insert(address.clone()),
            TfAction::Create | TfAction::Replace | TfAction::Delete => {
                layer.destroyed.insert(address.clone())
            }
            _ => false,
        };
        if step.verb() != TfAction::Delete {
            layer.declared.insert(address);
        }
    }

    let mut changes: Vec<_> = plan.steps.iter().filter(|step| step.is_work()).map(TfChange::shown).collect();
    for change in changes.iter_mut().filter(|change| change.kind == ChangeKind::Delete) {
        let why = "it cannot wait for the commit: its name is needed, or what it depends on is destroyed";
        change.notes.push(why.to_owned());
    }
    for step in &waiting {
        let held = &mut intent.held;
        if step.verb() == TfAction::Forget { &mut held.forgets } else { &mut held.deletes }
            .insert(step.key());
        changes.push(Change { grade: Grade::Reversible, ..step.shown() });
    }
    Ok(PlannedApply { intent, changes, outputs: plan.outputs() })
}

/// The deletes that can wait for the commit, since nothing else in the plan must follow them.
fn deferrable_deletes(plan: &TfPlan, state: &TfState) -> Vec<TfChange> {
    let with = |verb| plan.steps.iter().filter(move |step| step.verb() == verb);
    let (urgent, mut waiting): (Vec<_>, Vec<_>) =
        with(TfAction::Delete).partition(|leaving| plan.steps.iter().any(|step| step.takes_name_of(leaving)));
    let instances: BTreeMap<_, _> = state.managed().map(|instance| (instance.key(), instance)).collect();
    let instance = |step: &TfChange| instances.get(&step.former_key());
    // Recorded dependencies are transitive, so one pass finds all.
    let to_delete: BTreeSet<_> = with(TfAction::Replace)
        .chain(urgent)
        .filter_map(instance)
        .map(|to_delete| to_delete.slot.block())
        .collect();
    waiting.retain(|step| {
        instance(step).is_some_and(|it| !it.dependencies().iter().any(|on| to_delete.contains(on)))
    });
    waiting.into_iter().chain(with(TfAction::Forget)).cloned().collect()
}
