//! Works out what an apply did from its journal, where Terraform's own state is lost or may lag. No I/O lives here.

use std::collections::BTreeSet;

use belay_core::provider::Part;
use serde::{Deserialize, Serialize};

use super::attributes::{Attributes, has_unknown, have_same_identity};
use super::calls::TiedCall;
use super::journal::ChangeAnswer;
use super::log::{ProgressKind, ResourceProgress};
use super::plan::{PlannedStep, TfAction};
use super::state::{TfInstance, TfKey, TfState, part};
use super::steering::Overwritten;

/// An instance that may exist, and that no state holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnsavedInstance {
    pub part: Part,
    /// Whether Terraform is known to have started on the instance.
    pub begun: bool,
    /// Its provisioners have all run.
    #[serde(default)]
    pub is_complete: bool,
    /// What its create was to make, if the name was free just before.
    #[serde(default)]
    pub sought: Option<Attributes>,
}

/// Brings `state` up to date with the providers' answers, and gives the creates whose result is not known.
/// If Terraform `saved_all` that it was told, only the answers that never reached it are left.
pub fn replay_calls(state: &mut TfState, calls: &[TiedCall<'_>], saved_all: bool) -> Vec<UnsavedInstance> {
    let mut lost = Vec::new();
    for call in calls {
        let made = call.answer.map(|answer| answer.state.as_ref());
        match (call.step.filter(|_| !call.is_ambiguous), call.answer) {
            (_, Some(_)) if saved_all && call.ending.is_some() => {}
            (Some(step), Some(answer)) => replay_answer(state, call, step, answer),
            // The next plan reads what became of an update or a delete.
            _ if call.verb != TfAction::Create || made == Some(None) => {}
            _ => {
                let address = call.step.map_or(call.asked.type_name.clone(), |step| step.slot.address());
                let id = made.flatten().and_then(|state| state.text("id"));
                let sought = call.asked.planned.clone().filter(|_| call.asked.was_free);
                let part = part(&address, &call.asked.type_name, id);
                lost.push(UnsavedInstance { part, begun: true, is_complete: false, sought });
            }
        }
    }
    lost
}

fn replay_answer(state: &mut TfState, call: &TiedCall<'_>, step: &PlannedStep, answer: &ChangeAnswer) {
    let address = step.slot.address();
    let Some(result) = answer.state.as_ref().filter(|_| call.verb != TfAction::Delete) else {
        if call.verb == TfAction::Delete && !answer.has_failed {
            let id = call.asked.prior.as_ref().and_then(|prior| prior.text("id"));
            state.instances.retain(|it| {
                let is_placed = if step.creates_first {
                    it.key().deposed.is_some()
                } else {
                    it.key().deposed == step.deposed
                };
                !(it.slot.address() == address && is_placed && it.id().as_deref() == id)
            });
        }
        return;
    };
    let key = TfKey::current(&address);
    let former = state.instances.iter().position(|it| it.slot.name == step.slot.name && it.key() == key);
    let former = former.map(|at| state.instances.swap_remove(at));
    let mut instance = former
        .clone()
        .unwrap_or_else(|| TfInstance::new(step.slot.clone(), &step.provider, &step.provider_config));
    if let Some(sibling) = state
        .instances
        .iter()
        .find(|it| it.slot.name == step.slot.name && it.slot.resource() == step.slot.resource())
    {
        instance.shared = sibling.shared.clone();
    }
    answer.write_into(&mut instance.own);
    if call.verb == TfAction::Create {
        instance.set_tainted(
            answer.has_failed || (step.has_provisioner && call.ending != Some(ProgressKind::Complete)),
        );
        let is_original =
            |it: &TfInstance| step.creates_first && !have_same_identity(&it.attributes(), &result.to_json());
        if let Some(mut original) = former.filter(is_original) {
            original.depose();
            state.instances.push(original);
        }
    }
    state.instances.push(instance);
}

/// What a call did to a resource at its address. `None` if it made nothing.
pub fn overwritten(call: &TiedCall<'_>, step: &PlannedStep) -> Option<Overwritten> {
    let result = call.answer.and_then(|answer| answer.state.as_ref());
    let mut changed = BTreeSet::new();
    if let (Some(prior), Some(planned)) = (&call.asked.prior, &call.asked.planned) {
        // An answer may also show what other resources have done meanwhile, so it counts only for what was unknown.
        let is_changed = |(name, value): &(&String, &_)| match result.filter(|_| has_unknown(value)) {
            Some(result) => result.get(name) != prior.get(name),
            None => *value != prior.get(name),
        };
        changed.extend(planned.0.iter().filter(is_changed).map(|(name, _)| name.clone()));
    }
    (call.verb != TfAction::Create || result.is_some()).then(|| Overwritten {
        provider: step.provider.clone(),
        type_name: step.slot.type_name.clone(),
        before: call.asked.prior.clone(),
        after: result.or(call.asked.planned.as_ref()).cloned(),
        changed,
        sensitive: step.sensitive.clone(),
        is_remade: call.verb != TfAction::Update,
        is_unanswered: call.verb == TfAction::Update && call.answer.is_none() && !call.asked.is_one_way,
        is_one_way: call.verb == TfAction::Update && call.asked.is_one_way,
    })
}

/// For the instances that pass no relay: drops from `state` those that `lines` show as deleted, and gives those
/// of `making` that it lacks. Each of those comes with whether it is a loss if no line tells of it.
pub fn replay_lines(
    state: &mut TfState,
    before: &TfState,
    making: &[(&Part, bool)],
    lines: &[&ResourceProgress],
) -> Vec<UnsavedInstance> {
    let is_old = |instance: &TfInstance, address: &str| {
        instance.slot.address() == address
            && Some(instance.attributes()) == before.current(address).map(TfInstance::attributes)
    };
    let deleted = lines.iter().filter(|line| line.action == "delete" && line.stage == ProgressKind::Complete);
    for address in deleted.map(|line| &line.part.address).collect::<BTreeSet<_>>() {
        state.instances.retain(|instance| !is_old(instance, address));
    }
    let mut lost = Vec::new();
    for &(part, counts_unseen) in making {
        let last = lines.iter().rfind(|line| line.action == "create" && line.part.address == part.address);
        let is_saved = state.current(&part.address).is_some_and(|now| !is_old(now, &part.address));
        let is_complete = last.is_some_and(|line| line.stage == ProgressKind::Complete);
        if is_saved && !is_complete {
            // Terraform may save an instance as untainted while its provisioners are still running.
            let key = TfKey::current(&part.address);
            state.instances.iter_mut().filter(|it| it.key() == key).for_each(|it| it.set_tainted(true));
        } else if !is_saved && (last.is_some() || counts_unseen) {
            let part = last.map_or(part, |line| &line.part).clone();
            lost.push(UnsavedInstance { part, begun: last.is_some(), is_complete, sought: None });
        }
    }
    lost
}
