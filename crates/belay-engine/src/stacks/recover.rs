//! Recovers whatever is unfinished in the store: rollouts first, since they finish their own stacks.

use belay_core::machine::Report;
use belay_core::model::{Pending, Stack, Status};
use belay_core::outside::Owner;
use belay_core::rules::LeaseState;
use belay_core::sets::Rollout;
use belay_store::StackRecord;

use super::handle::Stacks;
use crate::context::{Error, Progress, Result, RunControl, locate};
use crate::driver;
use crate::recovery::{self, Recovery};
use crate::stack_sets::{RolloutWatcher, Rollouts};

/// What became of one piece of unfinished work.
pub enum Recovered {
    Rollout(Box<Rollout>),
    Stack(Box<Report>),
    /// Another process had finished it meanwhile.
    Done,
    /// A live process is at it.
    Running(String, Owner),
    /// The stack has a failure that was kept for inspection.
    Kept(Box<Stack>),
    /// The stack has a deployment that waits for a person.
    Held(Box<Stack>),
    /// The recovery was stopped before its turn.
    Skipped,
    StackFailed(Error),
    RolloutFailed(Error),
}

pub trait RecoveryWatcher: RolloutWatcher {
    fn recovered(&self, _recovered: &Recovered) {}
}

impl RecoveryWatcher for () {}

impl Stacks {
    /// Of the stack or stack set with that name, or of all. It only finishes what someone has approved.
    pub async fn recover(
        &self,
        name: Option<&str>,
        recovery: &Recovery,
        watcher: &dyn RecoveryWatcher,
        control: &RunControl,
    ) -> Result<Vec<Recovered>> {
        let (cx, rollouts) = (&self.cx, Rollouts { cx: self.cx.clone() });
        let sets = if name.is_some() { rollouts.all_sets()? } else { Vec::new() };
        let sets: Vec<_> = sets.into_iter().filter(|set| Some(set.name.as_str()) == name).collect();
        let mut records = match recovery::unfinished(cx, name).await {
            Err(Error::NoSuchStack(_)) if !sets.is_empty() => Vec::new(),
            // The deployment may have been killed before it had recorded or changed anything.
            Err(Error::NoSuchStack(name)) => {
                control.tell(Progress::Warning(&format!("there is no stack `{name}` in this state")));
                Vec::new()
            }
            records => records?,
        };
        driver::deliver_notices(cx, name, control).await;
        let mut all = Vec::new();
        let mut note = |recovered: Recovered| {
            watcher.recovered(&recovered);
            all.push(recovered);
        };
        let mut open = rollouts.open_rollouts()?;
        open.retain(|rollout| name.is_none_or(|name| rollout.key().set_name() == name));
        let mut has_run = false;
        for rollout in &open {
            if let (false, Some(holder)) = (rollouts.needs_recovery(rollout)?, &rollout.holder) {
                // The stack that it waits for is among the others, unless only the set was named.
                records.extend(
                    locate::by_id(cx, holder)?
                        .map(|held| locate::by_id(cx, &held.stack.root_id()))
                        .transpose()?
                        .flatten()
                        .filter(|_| name.is_some()),
                );
                continue;
            }
            if recovery.rollback {
                rollouts.turn_back(rollout)?;
            }
            has_run = true;
            let ended = rollouts.recover(rollout, watcher, control).await;
            note(ended.map_or_else(Recovered::RolloutFailed, |ended| Recovered::Rollout(Box::new(ended))));
        }
        if has_run && name.is_none() {
            records = recovery::unfinished(cx, None).await?;
        }
        for set in &sets {
            records.extend(rollouts.overdue_instances(Some(set))?);
        }
        for record in records {
            note(match &record.work {
                LeaseState::Running(owner) if name.is_none() => {
                    Recovered::Running(record.stack.name, owner.clone())
                }
                _ if control.stop.is_cancelled() => Recovered::Skipped,
                _ => match recovery::recover(cx, &record, recovery, control).await {
                    Ok(Some(report)) => Recovered::Stack(Box::new(report)),
                    Ok(None) if record.stack.pending == Some(Pending::Decision) => {
                        Recovered::Kept(Box::new(record.stack))
                    }
                    Ok(None) if record.stack.is_held_for_person() => Recovered::Held(Box::new(record.stack)),
                    Ok(None) => Recovered::Done,
                    Err(error) => Recovered::StackFailed(error),
                },
            });
        }
        Ok(all)
    }

    /// The stack, if it has a failure or an open operation to undo.
    pub async fn find_failure(&self, name: &str) -> Result<StackRecord> {
        let record = locate::locate_live(&self.cx, name).await?;
        locate::require_independent(&self.cx, &record)?;
        if record.work != LeaseState::Idle
            || matches!(record.stack.pending, Some(Pending::Decision | Pending::Verdict | Pending::Rollback))
        {
            return Ok(record);
        }
        let hint = format!(
            "to return to an earlier revision, pass `--to SERIAL`; `belay history {name}` lists them"
        );
        Err(Error::refused(format!("the stack `{name}` has no failure to undo"), hint))
    }

    /// The stack, if it has a deployment that waits for a person, or if its last one has committed.
    pub async fn find_held(&self, name: &str) -> Result<StackRecord> {
        let record = locate::locate_live(&self.cx, name).await?;
        locate::require_independent(&self.cx, &record)?;
        record.work.require_idle(&record.stack)?;
        let has_committed = matches!(record.stack.status, Status::CreateComplete | Status::UpdateComplete);
        if !record.stack.is_held_for_person() && !has_committed {
            return Err(Error::refused(
                format!("the stack `{name}` has no held deployment to commit"),
                "`--hold` makes one",
            ));
        }
        Ok(record)
    }

    /// Commits what [`Stacks::find_held`] has found.
    pub async fn commit(
        &self,
        held: &StackRecord,
        recovery: Recovery,
        control: &RunControl,
    ) -> Result<Report> {
        let report = recovery::recover(
            &self.cx,
            held,
            &Recovery { commit: Some(held.stack.serial), ..recovery },
            control,
        )
        .await?;
        report.ok_or_else(|| Error::invalid(format!("`{}` is no longer held", held.stack.name)))
    }

    /// Undoes what [`Stacks::find_failure`] has found. `None` if another process has done so.
    pub async fn undo(
        &self,
        record: &StackRecord,
        recovery: Recovery,
        control: &RunControl,
    ) -> Result<Option<Report>> {
        recovery::recover(&self.cx, record, &Recovery { rollback: true, ..recovery }, control).await
    }

    /// Delivers the notifications that are owed about the stack.
    pub async fn deliver_notices(&self, name: &str, control: &RunControl) {
        driver::deliver_notices(&self.cx, Some(name), control).await
    }
}
