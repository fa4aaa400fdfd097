//! Resources that outlived their stack or revision: listing, sweeping and dismissing them.

use std::collections::{BTreeSet, HashSet};

use belay_core::ids::ObjectId;
use belay_core::machine::{OperationResult, OrphanView, Report};
use belay_core::model::{AppName, Lifecycle, OperationPolicy, OrphanReason, Task};
use belay_core::rules::{Applicant, Intent, LeaseState};
use belay_store::StackRecord;

use super::deploy::{Reviewer, finish_first};
use crate::context::{EngineContext, Error, Result, RunControl, locate};
use crate::driver;
use crate::recovery::{self, Recovery};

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

/// The orphan lists of all stacks.
#[derive(Clone)]
pub struct Orphans {
    pub(crate) cx: EngineContext,
}

impl Orphans {
    /// Across all stacks, deleted ones too, oldest first.
    pub fn list(&self, stack: Option<&str>) -> Result<Vec<OrphanView>> {
        let keys = stack.map(|name| self.named(Some(name))).transpose()?;
        let keys = keys.map(|records| HashSet::<_>::from_iter(records.into_iter().map(|record| record.key)));
        let orphans = self.cx.store(|store, _| store.orphans())?.into_iter();
        let wanted = orphans.filter(|(key, _)| keys.as_ref().is_none_or(|keys| keys.contains(key)));
        Ok(wanted.map(|(_, orphan)| orphan).collect())
    }

    /// Every life of the stack. A name that no stack has had means an app, with all the stacks inside it.
    fn named(&self, name: Option<&str>) -> Result<Vec<StackRecord>> {
        let lives = |name| self.cx.store(|store, host| store.stacks(name, host));
        let own = lives(name)?;
        let Some(name) = name.filter(|_| own.is_empty()).map(|name| AppName::App(name).record()) else {
            return Ok(own);
        };
        let mut found = lives(Some(&name))?;
        let ids = HashSet::<_>::from_iter(found.iter().map(|record| record.stack.lineage.clone()));
        for record in if ids.is_empty() { Vec::new() } else { lives(None)? } {
            if self
                .cx
                .store(|store, host| store.ancestors(&record.stack, host))?
                .iter()
                .any(|id| ids.contains(id))
            {
                found.push(record);
            }
        }
        Ok(found)
    }

    /// As [`Orphans::list`], each with the stack that it belongs to.
    pub fn with_stacks(&self) -> Result<Vec<(StackRecord, OrphanView)>> {
        let with_stack = |(key, orphan)| Ok((self.cx.store(|store, host| store.record(&key, host))?, orphan));
        self.cx.store(|store, _| store.orphans())?.into_iter().map(with_stack).collect()
    }

    /// What a sweep would delete. An orphan that its stack still uses is never among it.
    pub fn plan_sweep(&self, stack: Option<&str>, retained: bool) -> Result<Vec<Sweep>> {
        let mut sweeps = self.gather(stack, |orphan| retained || orphan.reason != OrphanReason::Retained)?;
        for sweep in &mut sweeps {
            let objects = self.cx.store(|store, _| store.objects(&sweep.record.key))?;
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

    /// Finishes the interrupted operation of a sweep's stack, after which the sweep has to be planned again.
    pub async fn finish_interrupted(
        &self,
        sweep: &Sweep,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<()> {
        let record = &sweep.record;
        if record.work == LeaseState::Interrupted
            && (locate::require_independent(&self.cx, record).is_ok()
                || recovery::is_sweeping(&self.cx, record)?)
        {
            finish_first(&self.cx, std::slice::from_ref(record), policy, reviewer, control).await?;
        }
        Ok(())
    }

    /// Deletes those of the orphans that are still listed as they were, and then lets the operation
    /// that was stuck on them finish.
    pub async fn sweep(
        &self,
        sweep: &Sweep,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<Vec<Report>> {
        // Sweeping a nested stack from its parent's list also deletes the orphans on its own.
        let record = locate::reload(&self.cx, &sweep.record)?;
        let listed = self.cx.store(|store, _| store.objects(&record.key))?;
        let listed: HashSet<_> = listed
            .iter()
            .filter(|object| !object.superseded)
            .filter_map(|object| Some((&object.id, object.orphan.as_ref()?)))
            .map(|(id, orphan)| (id, orphan.reason, orphan.since))
            .collect();
        let unchanged =
            sweep.orphans.iter().filter(|orphan| listed.contains(&(&orphan.id, orphan.reason, orphan.since)));
        let objects: BTreeSet<_> = unchanged.map(|orphan| orphan.id.clone()).collect();
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let mut reports =
            vec![driver::run(&self.cx, &record, Task::Sweep { objects }, policy, control).await?];
        if sweep.unblocks && reports.iter().all(|report| report.verdict == OperationResult::Succeeded) {
            let record = locate::reload(&self.cx, &record)?;
            reports.extend(recovery::recover(&self.cx, &record, &Recovery::default(), control).await?);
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
        let all = self.list(Some(stack))?;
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
        let dismissals = self.gather(Some(stack), |orphan| chosen.contains(&orphan.id))?;
        refuse_unnamed(&dismissals, names)?;
        for Sweep { record, .. } in &dismissals {
            self.cx.store(|store, host| store.admit(&record.key, &Applicant::user(Intent::Dismiss), host))?;
        }
        Ok(dismissals)
    }

    /// Takes orphans off the list without touching them.
    pub async fn dismiss(&self, dismissal: &Sweep, control: &RunControl) -> Result<Report> {
        driver::run(
            &self.cx,
            &dismissal.record,
            Task::Dismiss { objects: dismissal.objects() },
            OperationPolicy::default(),
            control,
        )
        .await
    }

    fn gather(&self, stack: Option<&str>, wanted: impl Fn(&OrphanView) -> bool) -> Result<Vec<Sweep>> {
        // The stacks are read first, so that any later change to an orphan makes its record stale.
        let records = self.named(stack)?;
        let orphans = self.cx.store(|store, _| store.orphans())?;
        let of_stack = |record: StackRecord| {
            let theirs = orphans.iter().filter(|(key, orphan)| *key == record.key && wanted(orphan));
            let orphans: Vec<_> = theirs.map(|(_, orphan)| orphan.clone()).collect();
            (!orphans.is_empty()).then_some(Sweep { record, orphans, unblocks: false })
        };
        Ok(records.into_iter().filter_map(of_stack).collect())
    }
}

/// A module's parts share one record, so dismissing one would lose track of the others.
fn refuse_unnamed(dismissals: &[Sweep], names: &[String]) -> Result<()> {
    let is_named = |orphan: &OrphanView| {
        let spellings =
            [Some(orphan.logical_id.as_str()), Some(orphan.id.as_str()), orphan.physical_id.as_deref()];
        names.iter().any(|name| spellings.contains(&Some(name)))
    };
    let others = dismissals.iter().flat_map(|it| &it.orphans).filter(|orphan| !is_named(orphan));
    let others: Vec<_> = others.map(|orphan| orphan.logical_id.as_str()).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Error::refused(
        format!("that would also take `{}` off the list", others.join("`, `")),
        "what is left of a module is dismissed as a whole: name all of it, once it is dealt with",
    ))
}
