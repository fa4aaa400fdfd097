//! Looking at sets, their instances and their operations.

use std::collections::BTreeMap;

use belay_core::sets::{Instance, InstanceKey, Rollout, StackSet, Target};

use super::handle::{Rollouts, StackSets};
use crate::context::{ApiErrorCode, Error, Result, locate};
use crate::planning::drift_records::{DriftRecord, recorded_drift};

impl Rollouts {
    /// The sets of every account that are not deleted, by name.
    pub fn all_sets(&self) -> Result<Vec<StackSet>> {
        Ok(self.cx.store(|store, _| store.sets(None))?.into_iter().filter(|set| !set.is_deleted).collect())
    }

    /// By account and region, from after `after`.
    pub fn instances(
        &self,
        set: &StackSet,
        after: Option<&InstanceKey>,
        most: usize,
    ) -> Result<Vec<Instance>> {
        Ok(self.cx.store(|store, _| store.instances(&set.id, after, most))?)
    }

    /// Newest first.
    pub fn operations(&self, set: &StackSet) -> Result<Vec<Rollout>> {
        Ok(self.cx.store(|store, _| store.rollouts(&set.id))?)
    }

    /// By account and region, from after `after`.
    pub fn targets(
        &self,
        rollout: &Rollout,
        after: Option<&InstanceKey>,
        most: usize,
    ) -> Result<Vec<Target>> {
        Ok(self.cx.store(|store, _| store.targets(rollout, after, most))?)
    }

    /// What was last found of each resource of the instance's stack.
    pub fn instance_drift(&self, instance: &Instance) -> Result<BTreeMap<String, DriftRecord>> {
        // One that is only being imported is not the set's to show.
        let stack_id = instance.stack_id.as_deref().filter(|_| instance.edition.is_some());
        let record = stack_id.map(|id| locate::by_id(&self.cx, id)).transpose()?.flatten();
        record.map_or(Ok(BTreeMap::new()), |record| recorded_drift(&self.cx, &record))
    }
}

impl StackSets {
    /// Deleted ones too, by id.
    pub fn list(&self) -> Result<Vec<StackSet>> {
        Ok(self
            .cx
            .store(|store, _| store.sets(Some(&self.home)))?
            .into_iter()
            .filter(|set| self.can_see(set))
            .collect())
    }

    pub fn regions(&self, set: &StackSet) -> Result<Vec<String>> {
        Ok(self.cx.store(|store, _| store.set_regions(&set.id))?)
    }

    pub fn instance(&self, set: &StackSet, instance_key: &InstanceKey) -> Result<Instance> {
        self.cx
            .store(|store, _| store.instance(&set.id, instance_key))?
            .ok_or_else(|| no_such_instance(set, instance_key))
    }

    pub fn rollout(&self, set: &StackSet, id: &str) -> Result<Rollout> {
        let missing = || {
            ApiErrorCode::NoSuchOperation.because(format!("Operation {id} not found for StackSet {}", set.id))
        };
        self.cx.store(|store, _| store.rollout(&set.id, id))?.ok_or_else(missing)
    }
}

pub(super) fn no_such_instance(set: &StackSet, InstanceKey { account, region }: &InstanceKey) -> Error {
    ApiErrorCode::NoSuchInstance.because(format!(
        "Stack instance with account [{account}] and region [{region}] not found for StackSet {}",
        set.id
    ))
}
