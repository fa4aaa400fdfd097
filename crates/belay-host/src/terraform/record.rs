//! What belay remembers of a module between calls: its state, and how to undo what is not committed.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::{Fault, Observed, Part, Subject};
use belay_core::redact::Secrets;
use serde::{Deserialize, Serialize};

use super::cli::secrets;
use super::config::Pins;
use super::folder::FolderName;
use super::state::{Fields, TfInstance, TfKeys, TfState};
use super::steering::{GoneValues, Overwritten};
use super::stored::{seal, unseal};

#[derive(Clone, Serialize, Deserialize)]
pub struct ModuleRecord {
    pub folder: FolderName,
    /// Every instance that may exist, whichever configuration created it.
    pub state: TfState,
    pub pins: Pins,
    /// The values of sensitive variables, which Terraform lets out through some attributes.
    pub sensitive: BTreeSet<String>,
    pub held: DeferredRemovals,
    /// The applies since the last commit, oldest first.
    pub layers: Vec<UncommittedApply>,
    /// The layers from this one on are undone, but for their additions, which wait for the cleanup.
    pub undone: Option<usize>,
}

/// The deletes and forgets that wait for the commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeferredRemovals {
    pub deletes: TfKeys,
    pub forgets: TfKeys,
    /// New instances that a delete of their type may take with it, so that they are read afterwards.
    #[serde(default)]
    pub at_risk: BTreeSet<String>,
}

impl DeferredRemovals {
    pub fn is_empty(&self) -> bool {
        self.deletes.is_empty() && self.forgets.is_empty() && self.at_risk.is_empty()
    }
}

/// What one apply set out to do, recorded before it starts. Addresses are those after its moves.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UncommittedApply {
    /// The digest of the inputs that the apply started from. A first create has none.
    pub from: Option<String>,
    pub former_variables: Value,
    /// Its revision has committed, though its finish was skipped.
    pub is_committed: bool,
    pub former_pins: Pins,
    pub former_held: DeferredRemovals,
    /// Whether the user accepted the loss of data. The consent covers the apply's rollback too.
    pub may_lose_data: bool,
    pub inputs: Value,
    /// Every address that the apply's configuration declares.
    pub declared: BTreeSet<String>,
    pub created: BTreeSet<String>,
    pub imported: BTreeSet<String>,
    /// The instances that the apply replaces, recreates, or deletes at once.
    pub destroyed: BTreeSet<String>,
    /// Each instance as it was before it moved.
    pub moved: BTreeMap<String, TfInstance>,
    /// The originals that `create_before_destroy` replaces, which are deposed until the commit.
    pub set_aside: TfKeys,
    /// Their replacements, once a rollback has deposed those instead.
    pub successors: TfKeys,
    /// What the providers' calls have changed, by address. Format 0.1 did not record it.
    pub overwritten: Option<BTreeMap<String, Overwritten>>,
    pub gone: GoneValues,
    /// The types of which a provider has created an instance.
    pub made_types: BTreeSet<String>,
    pub has_run_action: bool,
    /// What only the state holds, as it was: its outputs, and the `terraform_data` that the apply changes.
    pub former_header: Option<Fields>,
    pub former_values: Vec<TfInstance>,
}

/// How an instance came to be at its address.
pub enum InstanceOrigin {
    Created,
    Imported,
    /// The instance, or the one that it replaces, existed before.
    Existing,
    Moved(Box<TfInstance>),
}

/// The origin of each address that `layers` did anything to.
pub fn origins(layers: &[UncommittedApply]) -> BTreeMap<String, InstanceOrigin> {
    let mut origins = BTreeMap::new();
    for layer in layers {
        let mut take = |was: &TfInstance| match origins.remove(&was.slot.address()) {
            None | Some(InstanceOrigin::Existing) => InstanceOrigin::Moved(Box::new(was.clone())),
            Some(origin) => origin,
        };
        let moved: Vec<_> = layer.moved.iter().map(|(address, was)| (address.clone(), take(was))).collect();
        origins.extend(moved);
        for address in &layer.imported {
            // An earlier create at this address came to nothing.
            origins.insert(address.clone(), InstanceOrigin::Imported);
        }
        for address in &layer.destroyed {
            origins.entry(address.clone()).or_insert(InstanceOrigin::Existing);
        }
        for address in &layer.created {
            if matches!(origins.get(address), None | Some(InstanceOrigin::Imported)) {
                origins.insert(address.clone(), InstanceOrigin::Created);
            }
        }
    }
    origins
}

impl ModuleRecord {
    pub fn new(folder: FolderName) -> ModuleRecord {
        let (state, pins, sensitive, held, layers, undone) = Default::default();
        ModuleRecord { folder, state, pins, sensitive, held, layers, undone }
    }

    pub fn of(subject: &Subject) -> Result<Option<ModuleRecord>, Fault> {
        subject.observed.as_ref().map_or(Ok(None), |observed| unseal(&observed.memo))
    }

    /// The instances that uncommitted work imported. No rollback may destroy them.
    pub fn imported(&self) -> TfKeys {
        let origins = origins(&self.layers);
        self.state
            .keys(|instance| matches!(origins.get(&instance.slot.address()), Some(InstanceOrigin::Imported)))
    }

    /// The instances that uncommitted work left tainted. Terraform would skip their destroy-time
    /// provisioners.
    pub fn half_made(&self) -> TfKeys {
        let tainted = self.state.keys(|instance| instance.is_tainted() && instance.key().deposed.is_none());
        if self.layers.is_empty() { TfKeys::new() } else { &tainted - &self.imported() }
    }

    pub fn secret_texts(&self) -> Vec<String> {
        self.sensitive.iter().cloned().chain(self.state.secrets()).collect()
    }

    pub fn secrets(&self) -> Secrets {
        secrets(self.secret_texts())
    }

    pub fn observed(&self, id: &str) -> Result<Observed, Fault> {
        let layers = self.undone.and_then(|first| self.layers.get(first..)).unwrap_or_default();
        let undone = origins(layers);
        let part = |instance: &TfInstance| {
            let is_addition = matches!(undone.get(&instance.slot.address()), Some(InstanceOrigin::Created))
                || layers.iter().any(|layer| layer.successors.contains(&instance.key()));
            Part { is_leaving: is_addition || self.held.deletes.contains(&instance.key()), ..instance.part() }
        };
        let mut observed = Observed {
            attributes: self.state.outputs(),
            parts: self.state.managed().map(part).collect(),
            unfinished: !self.layers.is_empty() || !self.held.is_empty(),
            ..Observed::default()
        };
        self.secrets().mark_observed(&mut observed);
        Ok(Observed { physical_id: id.into(), memo: seal(self)?, ..observed })
    }
}
