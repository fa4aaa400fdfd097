//! Looking at sets, their instances and their operations.

use std::collections::BTreeMap;

use belay_core::sets::{Instance, InstanceKey, Rollout, StackSet, Target};

use super::StackSets;
use crate::engine::Engine;
use crate::error::{ApiErrorCode, Result};
use crate::service::DriftRecord;

impl Engine {
    /// The sets of every account that are not deleted, by name.
    pub fn all_sets(&self) -> Result<Vec<StackSet>> {
        Ok(self.store(|store, _| store.sets(None))?.into_iter().filter(|set| !set.is_deleted).collect())
    }

    /// By account and region, from after `after`.
    pub fn instances(
        &self,
        set: &StackSet,
        after: Option<&InstanceKey>,
        most: usize,
    ) -> Result<Vec<Instance>> {
        Ok(self.store(|store, _| store.instances(&set.id, after, most))?)
    }

    /// Newest first.
    pub fn rollouts(&self, set: &StackSet) -> Result<Vec<Rollout>> {
        Ok(self.store(|store, _| store.rollouts(&set.id))?)
    }

    /// By account and region, from after `after`.
    pub fn targets(
        &self,
        rollout: &Rollout,
        after: Option<&InstanceKey>,
        most: usize,
    ) -> Result<Vec<Target>> {
        Ok(self.store(|store, _| store.targets(rollout, after, most))?)
    }

    /// What was last found of each resource of the instance's stack.
    pub fn instance_drift(&self, instance: &Instance) -> Result<BTreeMap<String, DriftRecord>> {
        // One that is only being imported is not the set's to show.
        let stack_id = instance.stack_id.as_deref().filter(|_| instance.edition.is_some());
        let record = stack_id.map(|id| self.by_id(id)).transpose()?.flatten();
        record.map_or(Ok(BTreeMap::new()), |record| self.recorded_drift(&record))
    }
}

impl StackSets {
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Deleted ones too, by id.
    pub fn list(&self) -> Result<Vec<StackSet>> {
        Ok(self
            .engine
            .store(|store, _| store.sets(Some(&self.home)))?
            .into_iter()
            .filter(|set| self.can_see(set))
            .collect())
    }

    pub fn regions(&self, set: &StackSet) -> Result<Vec<String>> {
        Ok(self.engine.store(|store, _| store.set_regions(&set.id))?)
    }

    pub fn instance(&self, set: &StackSet, instance_key: &InstanceKey) -> Result<Instance> {
        self.engine
            .store(|store, _| store.instance(&set.id, instance_key))?
            .ok_or_else(|| no_such_instance(set, instance_key))
    }

    pub fn rollout(&self, set: &StackSet, id: &str) -> Result<Rollout> {
        let missing = || {
            ApiErrorCode::NoSuchOperation.because(format!("Operation {id} not found for StackSet {}", set.id))
        };
        self.engine.store(|store, _| store.rollout(&set.id, id))?.ok_or_else(missing)
    }
}

pub(super) fn no_such_instance(
    set: &StackSet,
    InstanceKey { account, region }: &InstanceKey,
) -> crate::Error {
    ApiErrorCode::NoSuchInstance.because(format!(
        "Stack instance with account [{account}] and region [{region}] not found for StackSet {}",
        set.id
    ))
}
