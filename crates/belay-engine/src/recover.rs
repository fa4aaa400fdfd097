//! Finishing operations that were interrupted, and retrying those that are stuck.

use std::collections::BTreeSet;

use belay_core::machine::Report;
use belay_core::model::{Pending, Recipient, Task};
use belay_store::{Interrupted, LeaseState, StackRecord};

use crate::control::{Progress, RunControl};
use crate::driver::OpenOperation;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::locate::Located;
use crate::planning::LocatedSource;

#[derive(Clone, Default)]
pub struct Recovery {
    /// Go back even if nothing had failed, and undo a kept failure.
    pub rollback: bool,
    /// As [`OperationPolicy::retain_on_rollback`](belay_core::model::Policy), for a failure that was kept.
    pub retain_on_rollback: bool,
    /// Logical ids to give up on.
    pub skip: BTreeSet<String>,
    /// Told the outcome, besides those whom the operation itself named.
    pub recipients: Vec<Recipient>,
}

impl Engine {
    /// The stacks, under one name or any, that have an operation open or something left undone.
    pub async fn unfinished(&self, name: Option<&str>) -> Result<Vec<StackRecord>> {
        let mut records = self.store(|store, host| store.stacks(name, host))?;
        if let Some(name) = name.filter(|_| records.is_empty()) {
            return Err(Error::NoSuchStack(name.to_owned()));
        }
        let is_shared = records.iter().filter(|record| !record.stack.is_deleted()).count() > 1;
        records.retain(|record| record.work != LeaseState::Idle || record.stack.pending.is_some());
        // Only its parent resolves a nested stack. One that is stuck can be named, to give up on a resource.
        for record in std::mem::take(&mut records) {
            let is_stuck = name.is_some() && record.work == LeaseState::Idle && record.stack.stuck.is_some();
            match self.require_independent(&record.stack) {
                Err(Error::Refused { .. }) if name.is_none() => {}
                Err(error) if !is_stuck => return Err(error),
                _ => records.push(record),
            }
        }
        if let Some(name) = name.filter(|_| is_shared && !records.is_empty()) {
            let located = self.locate(name, false).await?;
            located.refuse_if_elsewhere()?;
            records.retain(|record| located.is_here(record));
        }
        Ok(records)
    }

    /// What has to be finished before a deployment can be planned: interrupted operations, and the
    /// deleting of what a failed creation made.
    pub fn blocking_operations(&self, prepared: &LocatedSource) -> Vec<StackRecord> {
        let is_failed_creation = |record: &StackRecord| {
            record.work == LeaseState::Idle
                && record.stack.pending == Some(Pending::Rollback)
                && record.stack.revision.is_none()
        };
        let mut records = interrupted(&prepared.located);
        records.extend(prepared.located.live().filter(|record| is_failed_creation(record)).cloned());
        records
    }

    /// The interrupted operations that any other work on the stack must finish first.
    pub async fn interrupted(&self, name: &str) -> Result<Vec<StackRecord>> {
        Ok(interrupted(&self.locate(name, false).await?))
    }

    /// Finishes the stack's open operation, or else retries what its last one left undone. `None`
    /// if there was nothing to do; a kept failure is undone only on request.
    pub async fn recover(
        &self,
        record: &StackRecord,
        recovery: &Recovery,
        control: &RunControl,
    ) -> Result<Option<Report>> {
        let resumed = self.as_last_asked(record)?.resume(record, recovery, control).await?;
        if resumed.is_some() && recovery.skip.is_empty() {
            return Ok(resumed);
        }
        let record = self.reload(record)?;
        let skip = recovery.skip.clone();
        let task = match record.stack.pending {
            Some(Pending::Decision | Pending::Verdict) if recovery.rollback => Task::Rollback { skip },
            Some(Pending::Rollback) => Task::Rollback { skip },
            Some(Pending::Cleanup) => Task::Cleanup { skip },
            Some(Pending::Destroy) => Task::Destroy { skip },
            Some(Pending::Decision | Pending::Verdict) | None => return Ok(resumed),
        };
        self.check_skips(&record, &recovery.skip)?;
        let mut policy = self.store(|store, _| store.last_policy(&record.key))?;
        policy.add_recipients(&recovery.recipients);
        policy.retain_on_rollback |= recovery.retain_on_rollback;
        policy.hold &= self.managing_parent(&record.stack)?.is_some();
        self.acting_for(&policy.request).run(&record, task, policy, control).await.map(Some)
    }

    /// This engine, under the roles of the stack's last operation.
    pub(crate) fn as_last_asked(&self, record: &StackRecord) -> Result<Engine> {
        let request = self.store(|store, _| store.history(&record.key))?.pop().map(|last| last.request);
        Ok(self.acting_for(&request.unwrap_or_default()))
    }

    pub(crate) async fn resume(
        &self,
        record: &StackRecord,
        recovery: &Recovery,
        control: &RunControl,
    ) -> Result<Option<Report>> {
        let name = &record.stack.name;
        if let Some(host) =
            record.awaited_host().filter(|host| *host != self.host.owner().host && !self.is_any_host)
        {
            return Err(belay_store::Error::OtherHost { stack: name.clone(), host: host.to_owned() }.into());
        }
        match &record.work {
            LeaseState::Idle => return Ok(None),
            LeaseState::Running(_) => {}
            LeaseState::Interrupted => self.require_place(name, record.stack.place.as_ref()).await?,
        }
        let Some(Interrupted { lease, start, entries, had_owner }) =
            self.store(|store, host| store.take_over(&record.key, host))?
        else {
            return Ok(None);
        };
        let kind = start.operation.kind(start.stack.revision.is_none());
        if had_owner {
            control.tell(Progress::TookOver);
        }
        let state = if entries.len() > 1 || had_owner { "interrupted" } else { "waiting" };
        control.tell(Progress::Note(&format!("finishing the {state} {kind} of `{name}`")));
        let (turn_back, recipients) = (recovery.rollback, recovery.recipients.clone());
        self.drive(OpenOperation { lease, start, entries, turn_back, recipients }, control).await.map(Some)
    }

    pub(crate) fn check_skips(&self, record: &StackRecord, skip: &BTreeSet<String>) -> Result<()> {
        if skip.is_empty() {
            return Ok(());
        }
        let objects = self.store(|store, _| store.objects(&record.key))?;
        let revision =
            record.stack.revision.map(|serial| self.store(|store, _| store.revision(&record.key, serial)));
        let bindings = revision.transpose()?.flatten().map(|revision| revision.bindings).unwrap_or_default();
        let known: BTreeSet<_> = objects
            .iter()
            .map(|object| object.logical_id())
            .chain(bindings.keys().map(String::as_str))
            .collect();
        let Some(unknown) = skip.iter().find(|name| !known.contains(name.as_str())) else { return Ok(()) };
        let name = &record.stack.name;
        let hint = match belay_template::nearest(unknown, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("`belay show {name}` lists its resources"),
        };
        Err(Error::refused(format!("the stack `{name}` has no resource `{unknown}` to skip"), hint))
    }
}

fn interrupted(located: &Located) -> Vec<StackRecord> {
    located
        .lives
        .iter()
        .filter(|record| record.work == LeaseState::Interrupted && located.is_here(record))
        .cloned()
        .collect()
}
