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

use super::attributes::{distance, have_same_identity};
use super::cli::TerraformCli;
use super::config::Pins;
use super::declared::DeclaredBlocks;
use super::folder::FolderName;
use super::plan::{PlannedStep, TfAction, TfChange, TfPlan};
use super::record::{DeferredRemovals, UncommittedApply};
use super::state::{BUILT_IN, TfAddress, TfInstance, TfKey, TfKeys, TfState, part};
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
    /// Format 0.1 did not record them, so its plans are made again.
    #[serde(default)]
    pub steps: Option<Vec<PlannedStep>>,
    #[serde(default)]
    pub actions: BTreeSet<String>,
}

/// What a preview hands to the call.
#[derive(Serialize, Deserialize)]
pub struct SavedPreview {
    pub folder: FolderName,
    pub pins: Pins,
    pub course: PreviewDecision,
    /// For [`PreviewDecision::Open`]: the addresses that were shown as deleted, each with whether that was certain.
    #[serde(default)]
    pub shown_deletes: BTreeMap<String, bool>,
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
    /// The id of each instance that the user wants replaced, by its address.
    #[serde(default)]
    pub replace: BTreeMap<String, Option<String>>,
}

/// The flags for those that `state` has not seen replaced yet.
pub fn replace_flags(wanted: &BTreeMap<String, Option<String>>, state: &TfState) -> Vec<String> {
    let is_due =
        |(address, id): &(&String, &Option<String>)| state.current(address).is_some_and(|it| it.id() == **id);
    wanted.iter().filter(is_due).map(|(address, _)| format!("-replace={address}")).collect()
}

pub fn basis(inputs_digest: &str, state: &TfState) -> Result<String, Fault> {
    Ok(sha256(format!("{inputs_digest}{}", to_json(state)?)))
}

/// An intent, and what a reviewer is shown of it.
pub struct PlannedApply {
    pub intent: ApplyIntent,
    pub changes: Vec<Change>,
    pub outputs: Value,
    /// The blocks that `replace_triggered_by` replaces, by the address of each instance.
    pub triggered: BTreeMap<String, String>,
}

impl ApplyIntent {
    pub fn plan_file(&self) -> Result<Vec<u8>, Fault> {
        STANDARD.decode(&self.plan).map_err(|_| Fault::permanent("the saved Terraform plan is damaged"))
    }
}

/// `flags` are passed to Terraform's plan.
pub async fn draft(
    tool: &mut TerraformCli<'_>,
    state: &TfState,
    flags: &[&str],
) -> Result<PlannedApply, Fault> {
    let mut plan = tool.plan(state, flags).await?;
    let instances: BTreeMap<_, _> = state.managed().map(|instance| (instance.key(), instance)).collect();
    let may_set_aside = !tool.is_undoing && plan.steps.iter().any(TfChange::creates_first);
    // An `import` block would bring a hidden original straight back.
    let imported =
        if may_set_aside { DeclaredBlocks::read(tool.folder)?.imported() } else { BTreeSet::new() };
    let sets_aside = |step: &TfChange| may_set_aside && !imported.contains(&step.slot.block());
    let waiting = deferrable_deletes(&plan, &instances, sets_aside);
    let hidden: TfKeys = waiting.iter().map(TfChange::former_key).collect();
    if !hidden.is_empty() {
        // With its original hidden a replacement is a create, which `replace_triggered_by` ignores.
        let followers =
            plan.steps.iter().filter(|step| step.is_triggered() && !hidden.contains(&step.former_key()));
        let replace: Vec<_> = followers.map(|step| format!("-replace={}", step.slot.address())).collect();
        let flags: Vec<_> = replace.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        plan = tool.plan(&state.without(&hidden), &flags).await?;
    }

    let making = plan.steps.iter().filter(|step| matches!(step.verb(), TfAction::Create | TfAction::Replace));
    let mut intent = ApplyIntent {
        plan: STANDARD.encode(&plan.file),
        hidden,
        held: DeferredRemovals::default(),
        moves: BTreeMap::new(),
        verbs: plan.steps.iter().map(|step| (step.slot.address(), step.verb())).collect(),
        making: making.map(|step| part(&step.slot.address(), &step.slot.type_name, None)).collect(),
        layer: UncommittedApply { overwritten: Some(BTreeMap::new()), ..UncommittedApply::default() },
        has_work: plan.has_work(),
        steps: Some(planned_steps(tool, &plan)?),
        actions: plan.actions.iter().map(|action| action.address.clone()).collect(),
    };
    intent.defer(&waiting, &plan, &instances);
    intent.note_origins(&waiting, &plan, state);
    let changes = shown(tool, &plan, &waiting);
    let triggered = plan.steps.iter().filter(|step| step.is_triggered());
    let triggered = triggered.map(|step| (step.slot.address(), step.slot.block())).collect();
    Ok(PlannedApply { intent, changes, outputs: plan.outputs(), triggered })
}

fn planned_steps(tool: &TerraformCli<'_>, plan: &TfPlan) -> Result<Vec<PlannedStep>, Fault> {
    let mut steps = plan.planned_steps();
    if !steps.iter().all(PlannedStep::is_relayed) {
        let blocks = DeclaredBlocks::read(tool.folder)?.by_address();
        for step in steps.iter_mut().filter(|step| !step.is_relayed()) {
            step.has_destroy_provisioner =
                blocks.get(&step.slot.block()).is_none_or(|it| it.has_destroy_provisioner);
        }
    }
    Ok(steps)
}

impl ApplyIntent {
    fn defer(&mut self, waiting: &[TfChange], plan: &TfPlan, instances: &BTreeMap<TfKey, &TfInstance>) {
        for step in waiting {
            let key = match (step.verb(), instances.get(&step.former_key())) {
                (TfAction::Replace, Some(original)) => {
                    let key = TfKey { deposed: Some(original.deposed_key()), ..step.key() };
                    self.layer.set_aside.insert(key.clone());
                    key
                }
                _ => step.key(),
            };
            if step.verb() == TfAction::Forget { &mut self.held.forgets } else { &mut self.held.deletes }
                .insert(key);
        }
        let deleting =
            plan.steps.iter().chain(waiting).filter(|it| it.verb() == TfAction::Delete || it.creates_first());
        let types: BTreeSet<_> =
            deleting.filter(|it| it.provider_name != BUILT_IN).map(|it| &it.slot.type_name).collect();
        let new = self.making.iter().filter(|part| types.contains(&part.type_name));
        self.held.at_risk = new.map(|part| part.address.clone()).collect();
    }

    fn note_origins(&mut self, waiting: &[TfChange], plan: &TfPlan, state: &TfState) {
        let by_address: BTreeMap<_, _> = state.managed().map(|it| (it.slot.address(), it)).collect();
        for step in plan.steps.iter().chain(waiting) {
            if let Some(was) = step.previous_address.as_ref().and_then(|former| by_address.get(former)) {
                self.moves.insert(was.slot.address(), step.slot.clone());
                self.layer.moved.insert(step.slot.address(), (*was).clone());
            }
        }
        let set_aside: BTreeSet<_> = self.layer.set_aside.iter().map(|key| key.address.clone()).collect();
        for step in &plan.steps {
            let (address, layer) = (step.slot.address(), &mut self.layer);
            // An instance that was deleted outside Terraform is created again, but is not new to the stack.
            let was_there = layer.moved.contains_key(&address)
                || (by_address.contains_key(&address) && !self.moves.contains_key(&address));
            match step.verb() {
                _ if set_aside.contains(&address) => {}
                _ if step.is_import() => drop(layer.imported.insert(address.clone())),
                TfAction::Create if !was_there => drop(layer.created.insert(address.clone())),
                TfAction::Create | TfAction::Replace | TfAction::Delete => {
                    layer.destroyed.insert(address.clone());
                    layer.gone.0.extend(step.generated_values());
                    layer.gone.0.extend(by_address.get(&step.former_key().address).and_then(|it| it.id()));
                }
                _ => {}
            }
            if step.provider_name == BUILT_IN && matches!(step.verb(), TfAction::Update | TfAction::Replace) {
                layer.former_values.extend(by_address.get(&step.former_key().address).map(|&it| it.clone()));
            }
            if step.verb() != TfAction::Delete {
                layer.declared.insert(address);
            }
        }
        self.layer.former_header = Some(state.header.clone());
    }
}

/// What a reviewer sees of `plan`, which was made without the instances of `waiting`.
fn shown(tool: &TerraformCli<'_>, plan: &TfPlan, waiting: &[TfChange]) -> Vec<Change> {
    let replaced = waiting.iter().filter(|step| step.verb() == TfAction::Replace);
    let replaced: BTreeSet<_> = replaced.map(TfChange::key).collect();
    let mut changes = Vec::new();
    for step in plan.steps.iter().filter(|step| step.is_work() && !replaced.contains(&step.key())) {
        let (mut change, before) = (step.shown(), &step.change.before);
        let is_it = |(type_name, it): &(String, serde_json::Value)| {
            *type_name == step.slot.type_name && (have_same_identity(it, before) || distance(it, before) == 0)
        };
        if change.kind == ChangeKind::Delete {
            let why = "it cannot wait for the commit: its name is needed, or what it depends on is destroyed";
            change.notes.push(why.to_owned());
        } else if step.verb() == TfAction::Update && tool.findings.write_only.iter().any(is_it) {
            change.grade = Grade::Irreversible;
            change.notes.push("it has a write-only value, whose former one no rollback can know".to_owned());
        }
        changes.push(change);
    }
    for step in waiting {
        let mut change = Change { grade: Grade::Reversible, ..step.shown() };
        if step.verb() == TfAction::Replace {
            change.notes.push("the original stays until the commit".to_owned());
        }
        changes.push(change);
    }
    changes.extend(plan.actions.iter().map(|action| action.shown()));
    changes
}

/// The deletes that can wait for the commit, since nothing else in the plan must follow them. Among them
/// are those of the originals that `create_before_destroy` replaces, and that `sets_aside` accepts.
fn deferrable_deletes(
    plan: &TfPlan,
    instances: &BTreeMap<TfKey, &TfInstance>,
    sets_aside: impl Fn(&TfChange) -> bool,
) -> Vec<TfChange> {
    let with = |verb| plan.steps.iter().filter(move |step| step.verb() == verb);
    let new: Vec<_> =
        plan.steps.iter().filter(|step| step.verb() != TfAction::Delete && step.is_work()).collect();
    let (mut waiting, urgent): (Vec<_>, Vec<_>) =
        with(TfAction::Delete).chain(with(TfAction::Replace)).partition(|leaving| {
            let can_wait = leaving.verb() == TfAction::Delete
                || (sets_aside(leaving) && leaving.creates_first() && !leaving.is_of_tainted());
            can_wait && !new.iter().any(|step| step.takes_name_of(leaving))
        });
    let instance = |step: &TfChange| instances.get(&step.former_key());
    // Recorded dependencies are transitive, so one pass finds all.
    let to_delete: BTreeSet<_> = urgent.into_iter().filter_map(instance).map(|it| it.slot.block()).collect();
    waiting.retain(|step| {
        instance(step).is_some_and(|it| !it.dependencies().iter().any(|on| to_delete.contains(on)))
    });
    waiting.into_iter().chain(with(TfAction::Forget)).cloned().collect()
}
