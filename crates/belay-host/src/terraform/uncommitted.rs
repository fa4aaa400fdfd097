//! The applies that a rollback undoes, taken together. No I/O lives here.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::Fault;

use super::attributes::has_unknown;
use super::config::Pins;
use super::intent::ApplyIntent;
use super::plan::TfAction;
use super::record::{DeferredRemovals, InstanceOrigin, ModuleRecord, UncommittedApply, origins};
use super::state::{BUILT_IN, TfInstance, TfKey, TfKeys, TfState, block_of};
use super::steering::{GoneValues, Overwritten};
use super::view::StateView;

pub struct UncommittedWork {
    origins: BTreeMap<String, InstanceOrigin>,
    /// The index of the work's first layer.
    pub first: usize,
    pub pins: Pins,
    /// The deletes that were already waiting before the work began.
    held: DeferredRemovals,
    /// The instances that the work has replaced or deleted, by the addresses both before and after its moves.
    pub destroyed: BTreeSet<String>,
    destroyed_blocks: BTreeSet<String>,
    may_lose_data: bool,
    successors: TfKeys,
    /// What was there before and has been changed, by its address in the old configuration.
    pub overwritten: Option<BTreeMap<String, Overwritten>>,
    pub gone: GoneValues,
    /// The types of the additions that a provider has created.
    pub made_types: BTreeSet<String>,
    pub has_run_action: bool,
    /// The old configuration is given other variables than it had.
    has_new_variables: bool,
    /// The `terraform_data` that the work changed, as it was, by its address in the old configuration.
    pub former_values: BTreeMap<String, TfInstance>,
}

impl UncommittedWork {
    /// For a rollback to `inputs`. What a variable held before, and holds no longer, is gone.
    pub fn towards(ledger: &ModuleRecord, first: usize, inputs: &Value) -> UncommittedWork {
        let mut work = UncommittedWork::since(ledger, first);
        let texts = |variables: &Value| BTreeSet::from_iter(variables.clone().into_secret().expose_secrets());
        if let Some((layer, now)) = ledger.layers.get(first).zip(inputs.get("Variables")) {
            let gone = &texts(&layer.former_variables) - &texts(now);
            work.has_new_variables = !gone.is_empty();
            work.gone.0.extend(gone);
        }
        work
    }

    /// Whether the instance may refer to something that has been made again.
    pub fn may_follow(&self, instance: &TfInstance) -> bool {
        let is_destroyed = |block: &String| self.destroyed_blocks.contains(block);
        self.has_new_variables || instance.dependencies().iter().any(is_destroyed)
    }

    pub fn since(ledger: &ModuleRecord, first: usize) -> UncommittedWork {
        let layers = ledger.layers.get(first..).unwrap_or_default();
        let mut pins = ledger.pins.clone();
        pins.extend(layers.first().into_iter().flat_map(|layer| layer.former_pins.clone()));
        let mut destroyed = BTreeSet::new();
        for layer in layers.iter().rev() {
            destroyed.extend(layer.destroyed.iter().cloned());
            let moved = layer.moved.iter().filter(|(now, _)| destroyed.contains(*now));
            destroyed.extend(moved.map(|(_, was)| was.slot.address()).collect::<Vec<_>>());
        }
        let origins = origins(layers);
        let as_before = |(address, overwritten): (String, Overwritten)| match origins.get(&address) {
            Some(InstanceOrigin::Created | InstanceOrigin::Imported) => None,
            Some(InstanceOrigin::Moved(was)) => Some((was.slot.address(), overwritten)),
            Some(InstanceOrigin::Existing) | None => Some((address, overwritten)),
        };
        UncommittedWork {
            overwritten: overwritten(layers).map(|all| all.into_iter().filter_map(as_before).collect()),
            successors: layers.iter().flat_map(|layer| layer.successors.clone()).collect(),
            gone: GoneValues(layers.iter().flat_map(|layer| layer.gone.0.clone()).collect()),
            made_types: layers.iter().flat_map(|layer| layer.made_types.clone()).collect(),
            has_run_action: layers.iter().any(|layer| layer.has_run_action),
            has_new_variables: false,
            former_values: (layers.iter().rev().flat_map(|layer| &layer.former_values))
                .map(|instance| (instance.slot.address(), instance.clone()))
                .collect(),
            destroyed_blocks: destroyed.iter().cloned().map(block_of).collect(),
            origins,
            first,
            pins,
            held: layers.first().map_or(&ledger.held, |layer| &layer.former_held).clone(),
            destroyed,
            may_lose_data: layers.iter().any(|layer| layer.may_lose_data),
        }
    }

    /// Refuses a rollback that destroys an instance which the update did not, as shrinking a disk would.
    pub fn permit(&self, intent: &ApplyIntent) -> Result<(), Fault> {
        let losing = intent.verbs.iter().filter(|(address, verb)| {
            matches!(verb, TfAction::Replace | TfAction::Delete)
                && !self.destroyed.contains(address)
                && !self.held.deletes.iter().any(|key| key.address == *address)
        });
        let losing: Vec<_> = losing.map(|(address, _)| address.as_str()).collect();
        if losing.is_empty() || self.may_lose_data {
            return Ok(());
        }
        let message = format!("{}: the rollback would destroy it, which no plan showed", losing.join(", "));
        Err(Fault::permanent(message)
            .with_detail("deploy a fix, or deploy the earlier module and variables with `--allow-data-loss`"))
    }

    /// The deletes in `asked`, the old configuration's plan, that belong to this work.
    pub fn due(&self, asked: &DeferredRemovals) -> DeferredRemovals {
        let is_due = |key: &&TfKey| self.held.deletes.contains(key) || self.destroyed.contains(&key.address);
        DeferredRemovals {
            deletes: asked.deletes.iter().filter(is_due).cloned().collect(),
            forgets: &asked.forgets & &self.held.forgets,
            at_risk: self.held.at_risk.clone(),
        }
    }

    /// The addresses at which the old configuration would create what was never there, as it does when a lookup
    /// that feeds `count` or `for_each` has a new answer.
    pub fn novelties(&self, intent: &ApplyIntent) -> BTreeSet<String> {
        let is_novel = |address: &&String| !self.has_new_variables && !self.destroyed.contains(*address);
        intent.layer.created.iter().filter(is_novel).cloned().collect()
    }

    /// Puts back what only the state holds, which the old configuration works out from today's lookups.
    /// If anything had to be made again, the new values are the right ones.
    pub fn restore_values(&self, ledger: &mut ModuleRecord) {
        let is_whole = self.destroyed.is_empty() && !self.has_new_variables;
        let layers = ledger.layers.get(self.first..).filter(|_| is_whole).unwrap_or_default();
        for layer in layers.iter().rev() {
            layer.former_header.iter().for_each(|header| ledger.state.header.copy("outputs", header));
            let former: BTreeMap<_, _> = layer.former_values.iter().map(|it| (it.id(), &it.own)).collect();
            for instance in ledger.state.instances.iter_mut().filter(|it| it.provider() == BUILT_IN) {
                if let Some(own) = former.get(&instance.id()) {
                    ["attributes", "sensitive_attributes"]
                        .iter()
                        .for_each(|name| instance.own.copy(name, own));
                }
            }
        }
    }

    pub fn forget(self, ledger: &mut ModuleRecord) {
        ledger.state = self.view(&ledger.state).show(&ledger.state);
        ledger.layers.truncate(self.first);
        (ledger.pins, ledger.undone) = (self.pins, None);
    }

    fn keys(&self, state: &TfState, wanted: impl Fn(&InstanceOrigin) -> bool) -> TfKeys {
        state.keys(|instance| self.origins.get(&instance.slot.address()).is_some_and(&wanted))
    }

    pub fn created(&self, state: &TfState) -> TfKeys {
        let successors = state.keys(|instance| self.successors.contains(&instance.key()));
        &self.keys(state, |origin| matches!(origin, InstanceOrigin::Created)) | &successors
    }

    /// The instances that the work created and that nothing older depends on.
    pub fn loose(&self, state: &TfState) -> TfKeys {
        let created = self.created(state);
        let needed: BTreeSet<_> =
            state.without(&created).managed().flat_map(TfInstance::dependencies).collect();
        &state.keys(|instance| !needed.contains(&instance.slot.block())) & &created
    }

    /// The state as the old configuration knows it.
    pub fn view(&self, state: &TfState) -> StateView {
        let unmoved = self.origins.iter().filter_map(|(address, origin)| match origin {
            InstanceOrigin::Moved(was) => Some((address.clone(), (**was).clone())),
            _ => None,
        });
        let hidden =
            &self.created(state) | &self.keys(state, |origin| matches!(origin, InstanceOrigin::Imported));
        StateView { hidden, unmoved: unmoved.collect(), ..StateView::default() }
    }
}

/// Puts each original that the layers from `first` on have set aside back in service, and deposes its successor.
pub fn swap_back(ledger: &mut ModuleRecord, first: usize) {
    let ModuleRecord { layers, state, held, .. } = ledger;
    for at in (first..layers.len()).rev() {
        for original in std::mem::take(&mut layers[at].set_aside) {
            let moved = |address: String, layer: &UncommittedApply| {
                let to = layer.moved.iter().find(|(_, was)| was.slot.address() == address);
                to.map_or(address, |(now, _)| now.clone())
            };
            let original =
                TfKey { address: layers[at + 1..].iter().fold(original.address, moved), ..original };
            if state.among(&[original.clone()].into()).next().is_none() {
                continue;
            }
            if let Some(deposed) = state.current(&original.address).map(TfInstance::deposed_key) {
                // An identical successor would get the original's own key.
                let deposed = if original.deposed.as_ref() == Some(&deposed) {
                    deposed.chars().rev().collect()
                } else {
                    deposed
                };
                state.set_deposed(&TfKey::current(&original.address), Some(&deposed));
                layers[at].successors.insert(TfKey { deposed: Some(deposed), ..original.clone() });
            }
            state.set_deposed(&original, None);
            held.deletes.remove(&original);
        }
    }
}

/// Records each update that got no answer as made. A provider may not read the values back, and would then find
/// nothing to undo.
pub fn assume_unanswered_updates(ledger: &mut ModuleRecord, first: usize) {
    let layers = ledger.layers.iter_mut().skip(first);
    for (address, update) in layers.flat_map(|layer| layer.overwritten.iter_mut().flatten()) {
        let Some(planned) = update.after.as_ref().filter(|_| update.is_unanswered) else { continue };
        let (key, values) = (TfKey::current(address), planned.to_state());
        for instance in ledger.state.instances.iter_mut().filter(|it| it.key() == key) {
            for name in update.changed.iter().filter(|name| !has_unknown(planned.get(name))) {
                instance.own.set_within("attributes", name, &values[name]);
            }
        }
        update.is_unanswered = false;
    }
}

/// By the address after every move. `None` if a layer is of format 0.1.
fn overwritten(layers: &[UncommittedApply]) -> Option<BTreeMap<String, Overwritten>> {
    let mut all: BTreeMap<String, Overwritten> = BTreeMap::new();
    for layer in layers {
        let moved =
            layer.moved.iter().filter_map(|(now, was)| Some((now.clone(), all.remove(&was.slot.address())?)));
        let moved: Vec<_> = moved.collect();
        all.extend(moved);
        for (address, latest) in layer.overwritten.clone()? {
            match all.get_mut(&address) {
                Some(known) => known.absorb(latest),
                None => drop(all.insert(address, latest)),
            }
        }
    }
    Some(all)
}
