//! What outlived its stack or revision: listing it, sweeping it, and marking it as dealt with.

use std::collections::{BTreeSet, HashSet};

use belay_core::ids::ObjectId;
use belay_core::machine::{OperationResult, OrphanView, Report};
use belay_core::model::{Lifecycle, OperationPolicy, OrphanReason, Pending, Task};
use belay_store::StackRecord;

use crate::control::RunControl;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::recover::Recovery;

/// Some of one stack's orphans.
pub struct Sweep {
    pub record: StackRecord,
    pub orphans: Vec<OrphanView>,
    /// Whether a stuck operation waits for one of them.
    unblocks: bool,
}

impl Sweep {
    fn objects(&self) -> BTreeSet<ObjectId> {
        self.orphans.iter().map(|orphan| orphan.id.clone()).collect()
    }
}

impl Engine {
    /// Across all stacks, deleted ones too, oldest first.
    pub fn orphans(&self, stack: Option<&str>) -> Result<Vec<OrphanView>> {
        let orphans = self.store(|store, _| store.orphans())?.into_iter().map(|(_, orphan)| orphan);
        Ok(orphans.filter(|orphan| stack.is_none_or(|name| orphan.stack == name)).collect())
    }

    /// As [`Engine::orphans`], each with the stack that it belongs to.
    pub fn orphans_with_stacks(&self) -> Result<Vec<(StackRecord, OrphanView)>> {
        let with_stack = |(key, orphan)| Ok((self.store(|store, host| store.record(&key, host))?, orphan));
        self.store(|store, _| store.orphans())?.into_iter().map(with_stack).collect()
    }

    /// What a sweep would delete. An orphan that its stack still uses is never among it.
    pub fn plan_sweep(&self, stack: Option<&str>, retained: bool) -> Result<Vec<Sweep>> {
        let mut sweeps = self.gather(stack, |orphan| retained || orphan.reason != OrphanReason::Retained)?;
        for sweep in &mut sweeps {
            let objects = self.store(|store, _| store.objects(&sweep.record.key))?;
            let in_use: HashSet<_> =
                objects.iter().filter(|object| !object.is_sweepable()).map(|object| &object.id).collect();
            sweep.orphans.retain(|orphan| !in_use.contains(&orphan.id));
            let chosen = sweep.objects();
            sweep.unblocks = objects
                .iter()
                .any(|object| chosen.contains(&object.id) && object.lifecycle != Lifecycle::Left);
        }
        sweeps.retain(|sweep| !sweep.orphans.is_empty());
        Ok(sweeps)
    }

    /// Deletes the orphans, and then lets the operation that was stuck on them finish.
    pub async fn sweep(
        &self,
        sweep: &Sweep,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<Vec<Report>> {
        let mut reports =
            vec![self.run(&sweep.record, Task::Sweep { objects: sweep.objects() }, policy, control).await?];
        let record = self.reload(&sweep.record)?;
        let is_stuck = record.stack.pending.is_some_and(|pending| pending != Pending::Decision)
            && !record.stack.awaits_parent();
        if sweep.unblocks
            && is_stuck
            && reports.iter().all(|report| report.verdict == OperationResult::Succeeded)
        {
            reports.extend(self.recover(&record, &Recovery::default(), control).await?);
        }
        Ok(reports)
    }

    /// The stack's entries that `names` pick out, each by its logical id, physical id or own id.
    pub fn plan_dismissal(&self, stack: &str, names: &[String]) -> Result<Vec<Sweep>> {
        let picks = |name: &str, orphan: &OrphanView| {
            orphan.logical_id == name
                || orphan.id.as_str() == name
                || orphan.physical_id.as_deref() == Some(name)
        };
        let all = self.orphans(Some(stack))?;
        let mut chosen = HashSet::new();
        for name in names {
            match all.iter().filter(|orphan| picks(name, orphan)).collect::<Vec<_>>()[..] {
                [one] => chosen.insert(one.id.clone()),
                [] => {
                    return Err(Error::refused(
                        format!("the stack `{stack}` has no orphan `{name}`"),
                        "`belay orphans` lists them",
                    ));
                }
                _ => {
                    let hint =
                        "name one by its physical id, or by the `id` that `belay orphans --json` gives";
                    return Err(Error::refused(
                        format!("the stack `{stack}` has several orphans called `{name}`"),
                        hint,
                    ));
                }
            };
        }
        self.gather(Some(stack), |orphan| chosen.contains(&orphan.id))
    }

    /// Takes orphans off the list without touching them.
    pub async fn dismiss(&self, dismissal: &Sweep, control: &RunControl) -> Result<Report> {
        self.run(
            &dismissal.record,
            Task::Dismiss { objects: dismissal.objects() },
            OperationPolicy::default(),
            control,
        )
        .await
    }

    fn gather(&self, stack: Option<&str>, wanted: impl Fn(&OrphanView) -> bool) -> Result<Vec<Sweep>> {
        // The stacks are read first, so that any later change to an orphan makes its record stale.
        let records = self.store(|store, host| store.stacks(stack, host))?;
        let orphans = self.store(|store, _| store.orphans())?;
        let of_stack = |record: StackRecord| {
            let theirs = orphans.iter().filter(|(key, orphan)| *key == record.key && wanted(orphan));
            let orphans: Vec<_> = theirs.map(|(_, orphan)| orphan.clone()).collect();
            (!orphans.is_empty()).then_some(Sweep { record, orphans, unblocks: false })
        };
        Ok(records.into_iter().filter_map(of_stack).collect())
    }
}
