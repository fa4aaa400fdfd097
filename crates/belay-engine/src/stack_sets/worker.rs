//! Works on an operation's targets until it ends, side by side with any other worker.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use belay_core::group::Verdict;
use belay_core::sets::{Rollout, RolloutPhase, RolloutSpec, StackSet};
use belay_store::{Fence, StackRecord, TargetClaim, WorkerPoll};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::handle::Rollouts;
use super::instance_run::InstanceRun;
use super::wave_checks::check_wave;
use crate::context::{Error, Progress, Result, RunControl};
use crate::recovery::{self, Recovery};
use crate::{driver, group};

/// Other workers' progress is noticed this soon, and a dead one's targets at the next patrol.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const PATROL_EVERY: Duration = Duration::from_secs(3);
/// A command that finds a wave baking waits for the end only if that is near.
const LONGEST_RECOVERED_BAKE: Duration = Duration::from_secs(600);

/// Whoever shows the operations on stack sets that a command has to finish.
#[async_trait]
pub trait RolloutWatcher: Sync {
    /// Asked before a command does more than it was told to.
    async fn approve(&self, _rollout: &Rollout) -> Result<()> {
        Ok(())
    }

    fn control_for(&self, _rollout: &Rollout, control: &RunControl) -> Result<RunControl> {
        Ok(control.clone())
    }

    fn ended(&self, result: Result<Rollout>) -> Result<Rollout> {
        result
    }
}

impl RolloutWatcher for () {}

impl Rollouts {
    /// The operations on stack sets that have not ended, oldest first.
    pub fn open_rollouts(&self) -> Result<Vec<Rollout>> {
        Ok(self.cx.store(|store, _| store.open_rollouts(None))?)
    }

    /// Turns back what the operation has not committed, and starts no more of it. A worker must then see it through.
    pub fn turn_back(&self, rollout: &Rollout) -> Result<()> {
        self.stop_rollout(rollout)?;
        self.decide(rollout, Verdict::RollBack).map(drop)
    }

    /// A person's verdict on an operation that is held. One that has gone on since is left as it is.
    pub fn decide(&self, seen: &Rollout, verdict: Verdict) -> Result<Rollout> {
        let now = self.cx.store(|store, _| store.rollout_by_key(&seen.key()))?;
        if !now.is_held_for_person() || (verdict == Verdict::Commit && now.waves != seen.waves) {
            return Ok(now);
        }
        Ok(self.cx.store(|store, _| store.decide_rollout(&seen.key(), verdict))?)
    }

    /// Cancels its targets that have not started, unless it has its verdict already.
    pub fn stop_rollout(&self, rollout: &Rollout) -> Result<()> {
        Ok(self.cx.store(|store, _| store.stop_rollout(&rollout.set, rollout.number)).map(drop)?)
    }

    /// The prepared or interrupted instances of the set, or of any, whose operation has ended without reaching them.
    pub fn overdue_instances(&self, set: Option<&StackSet>) -> Result<Vec<StackRecord>> {
        let overdue = self.cx.store(|store, host| store.overdue_instances(host))?.into_iter();
        Ok(overdue.filter(|(id, _)| set.is_none_or(|set| set.id == *id)).map(|(_, record)| record).collect())
    }

    /// Finishes what earlier runs left of the set, as far as it does not wait for a stack.
    pub async fn finish_first(
        &self,
        set: &StackSet,
        watcher: &dyn RolloutWatcher,
        control: &RunControl,
    ) -> Result<()> {
        for rollout in self.open_rollouts()?.iter().filter(|rollout| rollout.set == set.id) {
            if self.needs_recovery(rollout)? && !rollout.is_held_for_person() {
                watcher.approve(rollout).await?;
                if self.recover(rollout, watcher, control).await?.phase == RolloutPhase::Verifying {
                    let hint = format!("wait for it, or end it with `belay set rollback {}`", set.name);
                    return Err(Error::refused(format!("a wave of `{}` is still baking", set.name), hint));
                }
            }
        }
        for record in self.overdue_instances(Some(set))? {
            // The plan then shows that instance as one that cannot be deployed.
            if let Err(error) = recovery::recover(&self.cx, &record, &Recovery::default(), control).await {
                control.tell(Progress::Warning(&error.to_string()));
            }
        }
        Ok(())
    }

    /// An open operation that a stack's resource asked for is recovered through that stack.
    pub(crate) fn needs_recovery(&self, rollout: &Rollout) -> Result<bool> {
        Ok(rollout.holder.is_none() || group::overdue_rollout_verdict(&self.cx, rollout)?.is_some())
    }

    pub(crate) async fn recover(
        &self,
        rollout: &Rollout,
        watcher: &dyn RolloutWatcher,
        control: &RunControl,
    ) -> Result<Rollout> {
        let control =
            &RunControl { longest_bake: LONGEST_RECOVERED_BAKE, ..watcher.control_for(rollout, control)? };
        let ended = match group::overdue_rollout_verdict(&self.cx, rollout)? {
            Some(verdict) => self.conclude(rollout, verdict, control).await,
            None => self.run_rollout(rollout, control).await,
        };
        watcher.ended(ended)
    }

    /// Sees an operation that waits for its holder to its end, under that holder's verdict.
    pub(crate) async fn conclude(
        &self,
        rollout: &Rollout,
        verdict: Verdict,
        control: &RunControl,
    ) -> Result<Rollout> {
        let prepared = self.run_rollout(rollout, control).await?;
        let decided = self
            .cx
            .retry_store(control, |store, _, _| store.decide_rollout(&prepared.key(), verdict))
            .await?;
        self.run_rollout(&decided, control).await
    }

    /// Sees an operation to its end, or until it waits for its holder, with those that it is queued behind.
    /// Stopping `control` stops it.
    pub async fn run_rollout(&self, rollout: &Rollout, control: &RunControl) -> Result<Rollout> {
        let room = Arc::new(Semaphore::new(control.parallel));
        let patient = RunControl { stop: CancellationToken::new(), ..control.clone() };
        let earlier = self.cx.store(|store, _| store.open_rollouts(Some(&rollout.set)))?;
        let ahead = async {
            for other in earlier.iter().filter(|other| other.number < rollout.number) {
                // One that this process cannot work on is left to another.
                if let Err(error) = self.work_on(other, &patient, &room).await {
                    control
                        .tell(Progress::Warning(&format!("waiting for the operation {}: {error}", other.id)));
                }
            }
        };
        tokio::join!(ahead, self.work_on(rollout, control, &room)).1
    }

    /// Refuses an operation that needs another account's credentials, or another process's machine.
    async fn check_starter(&self, rollout: &Rollout, rollout_spec: &RolloutSpec) -> Result<()> {
        let (account, id) = (self.cx.at_root().cloud().accounts.place().await?.account, &rollout.id);
        if account != rollout_spec.origin {
            let message = format!(
                "the operation {id} was started from account {}, but the credentials lead to {account}",
                rollout_spec.origin
            );
            return Err(Error::refused(message, "choose its account with `--profile` or `--role-arn`"));
        }
        match &rollout_spec.starter {
            _ if self.cx.is_confined && rollout_spec.has_check_commands => Err(Error::refused(
                format!("the operation {id} has commands to run as checks, and this server runs none"),
                "run `belay recover`, or a server with `--allow-commands`",
            )),
            Some(starter) if self.cx.is_confined => Err(Error::refused(
                format!(
                    "the operation {id} uses the files or commands of {starter}, and this server runs none"
                ),
                "if that has ended, run `belay recover` on its machine",
            )),
            Some(starter)
                if *starter != self.cx.host.owner()
                    && !self.cx.host.is_dead(starter)
                    && !self.cx.is_any_host =>
            {
                Err(Error::refused(
                    format!("the operation {id} uses the files or commands of {starter}"),
                    "if that has ended, run `belay recover` on its machine, or here with `--any-host`",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Each target takes one permit of `room`.
    pub(crate) async fn work_on(
        &self,
        rollout: &Rollout,
        control: &RunControl,
        room: &Arc<Semaphore>,
    ) -> Result<Rollout> {
        let rollout_spec = Arc::new(self.cx.store(|store, _| store.rollout_spec(rollout))?);
        self.check_starter(rollout, &rollout_spec).await?;
        let (worker, set, number) = (self.cx.fresh_id(), rollout.set.as_str(), rollout.number);
        let (mut running, mut findings, mut held) = (JoinSet::new(), Vec::new(), Vec::new());
        let (mut patrolled, mut is_stopped, mut has_checked) = (None::<Instant>, false, false);
        let cut_off = |cause: String| Error::Interrupted {
            stack: set.split(':').next().unwrap_or(set).to_owned(),
            cause,
        };
        let outcome = loop {
            if control.stop.is_cancelled()
                && !std::mem::replace(&mut is_stopped, true)
                && let Err(error) = self.cx.store(|store, _| store.stop_rollout(set, number))
            {
                break Err(cut_off(error.to_string()));
            }
            let mut permits: Vec<_> =
                std::iter::from_fn(|| room.clone().try_acquire_owned().ok()).take(control.parallel).collect();
            let patrols = patrolled.is_none_or(|at| at.elapsed() >= PATROL_EVERY);
            let turn = |is_in_doubt| WorkerPoll {
                set,
                number,
                worker: worker.as_str(),
                findings: &findings,
                room: permits.len(),
                patrols,
                is_in_doubt,
            };
            let advance = match self
                .cx
                .retry_store(control, |store, host, is_again| store.advance(&turn(is_again), host))
                .await
            {
                Ok(advance) => advance,
                Err(error) => break Err(cut_off(error.to_string())),
            };
            findings.drain(..).for_each(|(instance_key, _)| held.retain(|other| *other != instance_key));
            patrolled = if patrols { Some(Instant::now()) } else { patrolled };
            control.tell(Progress::Targets(&advance.rollout, &advance.moved));
            if !advance.rollout.has_work() {
                break Ok(advance.rollout);
            }
            if advance.rollout.phase == RolloutPhase::Verifying {
                // What is left of a check that is cut short is the host's to end.
                let round = control
                    .stop
                    .run_until_cancelled(check_wave(
                        &self.cx,
                        &advance.rollout,
                        !std::mem::replace(&mut has_checked, true),
                        control,
                    ))
                    .await;
                if let Some(Err(error)) = round {
                    break Err(cut_off(error.to_string()));
                }
                let checked = self
                    .cx
                    .retry_store(control, |store, _, _| store.rollout_by_key(&advance.rollout.key()))
                    .await?;
                let bake = checked.waves.as_ref().and_then(|waves| waves.bake).filter(|bake| !bake.is_over());
                match bake.filter(|_| checked.phase == RolloutPhase::Verifying && round.is_some()) {
                    Some(bake)
                        if Duration::from_millis(
                            (bake.ends().0 - self.cx.host.now().0).max(0).unsigned_abs(),
                        ) > control.longest_bake =>
                    {
                        break Ok(checked);
                    }
                    Some(_) => {}
                    None => continue,
                }
            }
            let rollout = Arc::new(advance.rollout);
            for target in advance.claims {
                if held.contains(&target.instance_key) {
                    continue;
                }
                held.push(target.instance_key.clone());
                let (cx, rollout_spec, rollout, permit) =
                    (self.cx.clone(), rollout_spec.clone(), rollout.clone(), permits.pop());
                // A stack that has started is waited for, whatever becomes of the operation.
                let claim = TargetClaim {
                    set: set.to_owned(),
                    number,
                    worker: worker.to_string(),
                    instance_key: target.instance_key.clone(),
                };
                let control = RunControl {
                    stop: CancellationToken::new(),
                    fence: Some(Fence::Target(claim)),
                    ..control.clone()
                };
                let span = tracing::info_span!(
                    "target",
                    account = target.instance_key.account,
                    region = target.instance_key.region
                );
                let work = async move {
                    let (instance_key, role) = (
                        target.instance_key.clone(),
                        (rollout.partition.as_str(), rollout.execution_role.as_str()),
                    );
                    let finding = InstanceRun::new(&cx, &rollout_spec, role, target, &control)
                        .carry_out(&rollout)
                        .await;
                    drop(permit);
                    finding.map(|finding| (instance_key, finding))
                };
                running.spawn(work.instrument(span));
            }
            drop(permits);
            let first = tokio::select! {
                biased;
                () = control.stop.cancelled(), if !is_stopped => None,
                Some(ended) = running.join_next() => Some(ended),
                () = tokio::time::sleep(LOOK_EVERY) => None,
            };
            let ended = first.into_iter().chain(std::iter::from_fn(|| running.try_join_next()));
            let ended = ended
                .map(|ended| ended.map_err(|error| error.to_string())?.map_err(|error| error.to_string()));
            match ended.collect() {
                Ok(ended) => findings = ended,
                Err(cause) => break Err(cut_off(cause)),
            }
        };
        // Dropping them would cut their calls short.
        while running.join_next().await.is_some() {}
        driver::deliver_notices(&self.cx, set.split(':').next(), control).await;
        outcome
    }
}
