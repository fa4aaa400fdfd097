//! Operations on stack sets: recording one whole, and handing its targets to workers.

use std::collections::BTreeSet;

use belay_core::group::Verdict;
use belay_core::ids::{Digest, OperationId, Timestamp};
use belay_core::model::{RolloutId, parse_stack_id};
use belay_core::outside::{Host, Owner};
use belay_core::sets::{
    Bake, Instance, InstanceKey, Rollout, RolloutAction, RolloutPhase, RolloutSpec, RolloutStatus,
    RolloutStep, StackSet, Target, TargetReport, TargetState, Waves,
};

use crate::cipher::SecretCipher;
use crate::dialect::{Row, cells};
use crate::error::{Error, Result};
use crate::fence::{Fence, HELD};
use crate::store::{Store, Tx, plain};
use belay_core::rules::{Rejection, claims};

pub(crate) const ROLLOUT: &str = "a stack set's operation";
pub(crate) const TARGET: &str = "a stack set operation's target";
const NOT_REACHED: &str = "Cancelled since an earlier wave went back";
const LONGEST_STEM: usize = 128 - "StackSet--".len() - 36;

pub struct NewRollout {
    pub rollout: Rollout,
    pub rollout_spec: RolloutSpec,
    pub targets: Vec<Target>,
}

/// One worker's turn on an operation.
pub struct WorkerPoll<'a> {
    pub set: &'a str,
    pub number: u64,
    /// Known to no other worker.
    pub worker: &'a str,
    pub findings: &'a [(InstanceKey, TargetReport)],
    /// How many more targets it can take.
    pub room: usize,
    /// Whether to renew its claims, and take over those of workers that are gone.
    pub patrols: bool,
    /// The answer to its last turn was lost, so it is told all that it holds.
    pub is_in_doubt: bool,
}

pub enum CheckRound {
    Passed { bake: Bake, cleared: Vec<String> },
    Failed(Box<Target>, String),
}

pub struct Advance {
    pub rollout: Rollout,
    /// The targets that the worker has just claimed.
    pub claims: Vec<Target>,
    /// Every target whose state this turn changed.
    pub moved: Vec<Target>,
}

impl Store {
    /// Records the set, which must be one version on, with its operations, their results and their
    /// instances, in one write. An operation queues behind any that is open.
    pub fn launch(&self, set: &StackSet, launches: &[NewRollout], fence: Option<&Fence>) -> Result<()> {
        self.write(|tx| {
            tx.check_fence(fence)?;
            let first = launches.first().map_or(set.version, |launch| launch.rollout.number);
            tx.replace_set(&StackSet { version: first, ..set.clone() })?;
            tx.put_set(set)?;
            launches.iter().try_for_each(|launch| tx.launch(set, launch))
        })
    }

    /// Newest first.
    pub fn rollouts(&self, set: &str) -> Result<Vec<Rollout>> {
        self.read(|tx| {
            tx.opened(
                ROLLOUT,
                "SELECT body FROM rollouts WHERE stack_set = $1 ORDER BY number DESC",
                cells![set],
            )
        })
    }

    pub fn rollout(&self, set: &str, id: &str) -> Result<Option<Rollout>> {
        Ok(self
            .read(|tx| {
                tx.opened(
                    ROLLOUT,
                    "SELECT body FROM rollouts WHERE stack_set = $1 AND id = $2",
                    cells![set, id],
                )
            })?
            .pop())
    }

    pub fn rollout_by_key(&self, key: &RolloutId) -> Result<Rollout> {
        self.read(|tx| tx.rollout(&key.set, key.number))
    }

    /// The wave of the operation's target in that account and region.
    pub fn wave_at(&self, key: &RolloutId, place: &belay_core::ids::Place) -> Result<usize> {
        let sql =
            "SELECT body FROM targets WHERE stack_set = $1 AND number = $2 AND account = $3 AND region = $4";
        let found: Vec<Target> = self
            .read(|tx| tx.opened(TARGET, sql, cells![&key.set, key.number, &place.account, &place.region]))?;
        Ok(found.first().map_or(0, |target| target.wave))
    }

    /// The open operations of one set or of any, oldest first.
    pub fn open_rollouts(&self, set: Option<&str>) -> Result<Vec<Rollout>> {
        self.read(|tx| tx.open_rollouts(set))
    }

    pub fn rollout_spec(&self, rollout: &Rollout) -> Result<RolloutSpec> {
        self.read(|tx| tx.rollout_spec(rollout))
    }

    /// By account and region, from after `after`.
    pub fn targets(
        &self,
        rollout: &Rollout,
        after: Option<&InstanceKey>,
        most: usize,
    ) -> Result<Vec<Target>> {
        let sql = format!(
            "SELECT body FROM targets WHERE stack_set = $1 AND number = $2 AND (account, region) > ($3, $4)
            ORDER BY account, region LIMIT {}",
            most.min(i32::MAX as usize)
        );
        let (account, region) =
            after.map_or(("", ""), |instance_key| (&instance_key.account, &instance_key.region));
        self.read(|tx| tx.opened(TARGET, &sql, cells![&rollout.set, rollout.number, account, region]))
    }

    /// Cancels what has not started. Says whether it could be stopped, which it cannot once it is prepared.
    pub fn stop_rollout(&self, set: &str, number: u64) -> Result<bool> {
        self.write(|tx| {
            let mut rollout = tx.rollout(set, number)?;
            if !rollout.can_stop() {
                return Ok(false);
            }
            rollout.status = RolloutStatus::Stopping;
            let mut advance = Advance { rollout, claims: Vec::new(), moved: Vec::new() };
            tx.wind_up(&mut advance)?;
            tx.put_rollout(&advance.rollout).map(|()| true)
        })
    }

    /// Gives a rollout its holder's verdict, if it waits for one.
    pub fn decide_rollout(&self, key: &RolloutId, verdict: Verdict) -> Result<Rollout> {
        self.write(|tx| {
            let rollout = tx.rollout(&key.set, key.number)?;
            let mut advance = Advance { rollout, claims: Vec::new(), moved: Vec::new() };
            if advance.rollout.phase == RolloutPhase::Prepared {
                tx.decide(&mut advance, Some(verdict))?;
                tx.put_rollout(&advance.rollout)?;
            }
            Ok(advance.rollout)
        })
    }

    /// The prepared targets of an operation.
    pub fn prepared_targets(&self, rollout: &Rollout) -> Result<Vec<Target>> {
        self.read(|tx| tx.targets_in(rollout, TargetState::Prepared))
    }

    /// Takes in a round of checks on the wave that `seen` is at, unless the operation has gone on since.
    pub fn note_round(&self, seen: &Rollout, round: &CheckRound) -> Result<()> {
        self.write(|tx| {
            let sql = format!("SELECT 1 FROM stack_sets WHERE id = $1{}", tx.db.for_update(false));
            tx.row(&sql, cells![&seen.set], |_| Ok(()))?;
            let mut advance = Advance {
                rollout: tx.rollout(&seen.set, seen.number)?,
                claims: Vec::new(),
                moved: Vec::new(),
            };
            let (phase, wave) = (advance.rollout.phase, seen.waves.as_ref().map(|waves| waves.current));
            let is_due = |waves: &&mut Waves| phase == RolloutPhase::Verifying && Some(waves.current) == wave;
            let Some(waves) = advance.rollout.waves.as_mut().filter(is_due) else { return Ok(()) };
            match round {
                CheckRound::Passed { bake, cleared } => {
                    waves.bake = Some(*bake);
                    waves.cleared.extend(cleared.iter().cloned());
                }
                CheckRound::Failed(target, reason) => {
                    tx.shift(&mut advance, (**target).clone(), |rollout, target, _| {
                        rollout.fail_check(target, reason)
                    })?;
                    tx.decide(&mut advance, Some(Verdict::RollBack))?;
                }
            }
            tx.put_rollout(&advance.rollout)
        })
    }

    /// Takes in a worker's findings, and gives it more to do.
    pub fn advance(&self, turn: &WorkerPoll<'_>, host: &dyn Host) -> Result<Advance> {
        self.write_shared(|tx| {
            // A worker that only looks for more to do passes over a set that another is at.
            let only_looks = turn.findings.is_empty() && !turn.patrols && !turn.is_in_doubt;
            let sql = format!("SELECT 1 FROM stack_sets WHERE id = $1{}", tx.db.for_update(only_looks));
            let is_locked = tx.row(&sql, cells![turn.set], |_| Ok(()))?.is_some();
            let before = tx.rollout(turn.set, turn.number)?;
            let mut advance = Advance { rollout: before.clone(), claims: Vec::new(), moved: Vec::new() };
            if !is_locked {
                return Ok(advance);
            }
            if before.status == RolloutStatus::Queued {
                if tx.open_rollouts(Some(turn.set))?.iter().any(|other| before.after.contains(&other.number))
                {
                    return Ok(advance);
                }
                advance.rollout.status = RolloutStatus::Running;
            }
            if before.is_open() {
                tx.take_in(&mut advance, turn, host)?;
                if turn.is_in_doubt {
                    let sql = "SELECT body FROM targets WHERE stack_set = $1 AND number = $2 AND state = 'RUNNING' AND worker = $3";
                    advance.claims = tx.opened(TARGET, sql, cells![turn.set, turn.number, turn.worker])?;
                }
                if turn.patrols {
                    tx.patrol(&mut advance, turn, host)?;
                }
                tx.wind_up(&mut advance)?;
                tx.hand_out(&mut advance, turn, host)?;
            }
            if advance.rollout != before {
                tx.put_rollout(&advance.rollout)?;
            }
            Ok(advance)
        })
    }
}

impl Tx<'_> {
    fn rollout(&mut self, set: &str, number: u64) -> Result<Rollout> {
        let found = self.opened(
            ROLLOUT,
            "SELECT body FROM rollouts WHERE stack_set = $1 AND number = $2",
            cells![set, number],
        )?;
        found.into_iter().next().ok_or_else(|| Error::damaged(ROLLOUT, "it is missing"))
    }

    fn open_rollouts(&mut self, set: Option<&str>) -> Result<Vec<Rollout>> {
        let sql = "SELECT body FROM rollouts WHERE is_open = 1 AND stack_set = COALESCE($1, stack_set) ORDER BY stack_set, number";
        self.opened(ROLLOUT, sql, cells![set])
    }

    fn rollout_spec(&mut self, rollout: &Rollout) -> Result<RolloutSpec> {
        let sql = "SELECT body FROM errands WHERE stack_set = $1 AND number = $2";
        let found = self.opened(ROLLOUT, sql, cells![&rollout.set, rollout.number])?.pop();
        found.ok_or_else(|| Error::damaged(ROLLOUT, "its definition is missing"))
    }

    fn put_rollout(&mut self, rollout: &Rollout) -> Result<()> {
        let sql = "INSERT INTO rollouts VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (stack_set, number) DO UPDATE SET is_open = $4, body = $5";
        let body = self.cipher.seal(ROLLOUT, rollout)?;
        self.db
            .execute(sql, cells![&rollout.set, rollout.number, &rollout.id, rollout.is_open(), &body])
            .map(drop)
    }

    fn put_target(&mut self, rollout: &Rollout, target: &Target) -> Result<()> {
        let sql = "INSERT INTO targets (stack_set, number, account, region, state, body) VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (stack_set, number, account, region) DO UPDATE SET state = $5, body = $6";
        let (InstanceKey { account, region }, state, body) =
            (&target.instance_key, target.state.to_string(), self.cipher.seal(TARGET, target)?);
        self.db.execute(sql, cells![&rollout.set, rollout.number, account, region, &state, &body]).map(drop)
    }

    fn targets_in(&mut self, rollout: &Rollout, state: TargetState) -> Result<Vec<Target>> {
        let sql = "SELECT body FROM targets WHERE stack_set = $1 AND number = $2 AND state = $3";
        self.opened(TARGET, sql, cells![&rollout.set, rollout.number, &state.to_string()])
    }

    fn launch(
        &mut self,
        set: &StackSet,
        NewRollout { rollout, rollout_spec, targets }: &NewRollout,
    ) -> Result<()> {
        claims::ended_by_rollout(rollout, set).iter().try_for_each(|claim| self.end_orphan_claim(claim))?;
        let mut rollout = rollout.clone();
        let instance_keys: BTreeSet<_> = targets
            .iter()
            .map(|target| (target.instance_key.account.as_str(), target.instance_key.region.as_str()))
            .collect();
        for other in self.open_rollouts(Some(&set.id))? {
            rollout.status = RolloutStatus::Queued;
            let sql = "SELECT account, region FROM targets WHERE stack_set = $1 AND number = $2";
            let shared = self.rows(sql, cells![&set.id, other.number], |row| {
                Ok(instance_keys.contains(&(row.text(0)?, row.text(1)?)))
            })?;
            if !set.is_managed || rollout.redefines || other.redefines || shared.contains(&true) {
                rollout.after.push(other.number);
            }
        }
        for target in targets {
            if let Some(id) = &target.stack_id
                && self.set_of(id)?.is_some_and(|other| other != set.id)
            {
                return Err(Rejection::Stale(format!("{id} has joined another stack set")).into());
            }
            let (mut target, InstanceKey { account, region }) = (target.clone(), &target.instance_key);
            let fresh_name = || {
                let id = Digest::of(&[&set.id, &rollout.number.to_string(), account, region]).as_uuid();
                format!("StackSet-{}-{id}", set.name.get(..LONGEST_STEM).unwrap_or(&set.name))
            };
            let mut instance = rollout.enlist(
                &mut target,
                self.instance(&set.id, &InstanceKey { account: account.clone(), region: region.clone() })?,
                fresh_name,
            );
            if let Some((name, _)) = target.stack_id.as_deref().and_then(parse_stack_id) {
                (instance.stack_name, instance.stack_id) = (name.to_owned(), target.stack_id.clone());
                instance.edition = None;
            }
            self.put_instance(&set.id, &target.instance_key, Some(&instance))?;
            self.put_target(&rollout, &target)?;
        }
        let body = self.cipher.seal(ROLLOUT, rollout_spec)?;
        self.db.execute("INSERT INTO errands VALUES ($1, $2, $3)", cells![&set.id, rollout.number, &body])?;
        self.put_rollout(&rollout)
    }

    /// Changes a target and its instance together.
    fn shift(
        &mut self,
        advance: &mut Advance,
        mut target: Target,
        change: impl FnOnce(&mut Rollout, &mut Target, &mut Option<Instance>),
    ) -> Result<()> {
        let mut instance = self.instance(&advance.rollout.set, &target.instance_key)?;
        change(&mut advance.rollout, &mut target, &mut instance);
        self.put_instance(&advance.rollout.set, &target.instance_key, instance.as_ref())?;
        self.put_target(&advance.rollout, &target)?;
        advance.moved.push(target);
        Ok(())
    }

    /// A finding about a target that another worker has taken over is dropped.
    fn take_in(&mut self, advance: &mut Advance, turn: &WorkerPoll<'_>, host: &dyn Host) -> Result<()> {
        let sql = format!("SELECT body FROM targets WHERE {HELD}");
        for (instance_key, finding) in turn.findings {
            for target in self.opened(
                TARGET,
                &sql,
                cells![turn.set, turn.number, &instance_key.account, &instance_key.region, turn.worker],
            )? {
                self.shift(advance, target, |rollout, target, instance| {
                    rollout.settle(target, instance, finding.clone(), host.now())
                })?;
            }
        }
        Ok(())
    }

    fn patrol(&mut self, advance: &mut Advance, turn: &WorkerPoll<'_>, host: &dyn Host) -> Result<()> {
        let (now, until, cipher) = (self.db.now()?, self.expiry()?, self.cipher);
        let running = "stack_set = $1 AND number = $2 AND state = 'RUNNING'";
        self.db.execute(
            &format!("UPDATE targets SET lease_until = $4 WHERE {running} AND worker = $3"),
            cells![turn.set, turn.number, turn.worker, until],
        )?;
        let abandoned = |row: Row<'_>| {
            let is_held = Timestamp(row.integer(2)?) > now
                && !host.is_dead(&SecretCipher::peek::<Owner>(TARGET, row.text(1)?)?);
            (!is_held).then(|| cipher.open::<Target>(TARGET, row.text(0)?)).transpose()
        };
        let sql = format!("SELECT body, owner, lease_until FROM targets WHERE {running} AND worker <> $3");
        for target in self
            .rows(&sql, cells![turn.set, turn.number, turn.worker], abandoned)?
            .into_iter()
            .flatten()
            .take(turn.room)
        {
            self.hold(turn, &target.instance_key, host)?;
            advance.claims.push(target);
        }
        Ok(())
    }

    fn hold(&mut self, turn: &WorkerPoll<'_>, instance_key: &InstanceKey, host: &dyn Host) -> Result<()> {
        let sql = "UPDATE targets SET worker = $5, owner = $6, lease_until = $7
            WHERE stack_set = $1 AND number = $2 AND account = $3 AND region = $4";
        let (owner, until) = (plain(&host.owner())?, self.expiry()?);
        self.db
            .execute(
                sql,
                cells![
                    turn.set,
                    turn.number,
                    &instance_key.account,
                    &instance_key.region,
                    turn.worker,
                    &owner,
                    until
                ],
            )
            .map(drop)
    }

    /// Cancels what may no longer start, and once nothing runs, gives the verdict or ends the operation.
    fn wind_up(&mut self, advance: &mut Advance) -> Result<()> {
        loop {
            if let Err(reason) = advance.rollout.pace() {
                self.cancel(advance, TargetState::Pending, reason)?;
                self.cancel(advance, TargetState::Waiting, reason)?;
            }
            match advance.rollout.next_step() {
                RolloutStep::Wait => return Ok(()),
                RolloutStep::Close => return self.close(&mut advance.rollout),
                RolloutStep::Decide(verdict) => self.decide(advance, verdict)?,
                RolloutStep::Verify => advance.rollout.phase = RolloutPhase::Verifying,
                RolloutStep::OpenWave => {
                    let wave = advance.rollout.open_wave();
                    for target in self
                        .targets_in(&advance.rollout, TargetState::Waiting)?
                        .into_iter()
                        .filter(|it| it.wave == wave)
                    {
                        self.shift(advance, target, |rollout, target, _| rollout.reopen(target))?;
                    }
                }
            }
        }
    }

    fn cancel(&mut self, advance: &mut Advance, state: TargetState, reason: &str) -> Result<()> {
        for target in self.targets_in(&advance.rollout, state)? {
            self.shift(advance, target, |rollout, target, instance| {
                rollout.cancel(target, instance, reason)
            })?;
        }
        Ok(())
    }

    fn decide(&mut self, advance: &mut Advance, verdict: Option<Verdict>) -> Result<()> {
        advance.rollout.decide(verdict);
        if verdict == Some(Verdict::RollBack) {
            self.cancel(advance, TargetState::Waiting, NOT_REACHED)?;
        } else if let Some(waves) =
            advance.rollout.waves.as_ref().filter(|_| advance.rollout.is_held_for_person())
        {
            let (rollout, name) = (&advance.rollout, advance.rollout.key().set_name().to_owned());
            let id = OperationId::new(
                Digest::of(&[&rollout.set, &rollout.id, &waves.current.to_string()]).as_str(),
            );
            let recipients = self.rollout_spec(rollout)?.policy.recipients;
            self.owe(&id, &name, &recipients, &rollout.notice(&name))?;
        }
        for state in [TargetState::Prepared, TargetState::Failed].into_iter().filter(|_| verdict.is_some()) {
            let mut targets = self.targets_in(&advance.rollout, state)?;
            targets.retain(|target| !advance.rollout.has_committed(target.wave));
            for target in targets {
                self.shift(advance, target, |rollout, target, _| rollout.reopen(target))?;
            }
        }
        Ok(())
    }

    fn close(&mut self, rollout: &mut Rollout) -> Result<()> {
        rollout.close(self.db.now()?);
        self.prune_set_by_itself(&rollout.set)?;
        let (rollout_spec, set) = (self.rollout_spec(rollout)?, self.set_by_id(&rollout.set)?);
        let id = OperationId::new(Digest::of(&[&set.id, &rollout.id]).as_str());
        self.owe(&id, &set.name, &rollout_spec.policy.recipients, &rollout.notice(&set.name))?;
        rollout.leave(set, rollout_spec.previous).map_or(Ok(()), |set| self.put_set(&set))
    }

    fn hand_out(&mut self, advance: &mut Advance, turn: &WorkerPoll<'_>, host: &dyn Host) -> Result<()> {
        let starts = advance.rollout.pace().ok().filter(|_| advance.rollout.is_open()).unwrap_or_default();
        let regions: Vec<_> =
            advance.rollout.regions.iter().map(|tally| tally.region.clone()).zip(starts).collect();
        let mut waiting = regions.iter().filter(|(_, starts)| *starts > 0).count();
        for (region, starts) in regions.into_iter().filter(|(_, starts)| *starts > 0) {
            // Regions that run side by side share the room.
            let share = turn.room.saturating_sub(advance.claims.len()).div_ceil(waiting).min(starts);
            waiting -= 1;
            let sql = "SELECT body FROM targets WHERE stack_set = $1 AND number = $2 AND state = 'PENDING' AND region = $3
                ORDER BY account LIMIT $4";
            for mut target in
                self.opened::<Target>(TARGET, sql, cells![turn.set, turn.number, &region, share as u64])?
            {
                let stack_id = self.stack_for(&advance.rollout, &target, host)?;
                target.stack_id.clone_from(&stack_id);
                self.hold(turn, &target.instance_key, host)?;
                self.shift(advance, target, |rollout, target, instance| {
                    instance.iter_mut().for_each(|instance| instance.stack_id.clone_from(&stack_id));
                    rollout.claim(target, instance);
                })?;
                advance.claims.extend(advance.moved.last().cloned());
            }
        }
        Ok(())
    }

    /// The ARN of the stack that a target works on. One that is yet to be made has it from now on.
    fn stack_for(&mut self, rollout: &Rollout, target: &Target, host: &dyn Host) -> Result<Option<String>> {
        let Some(instance) = self.instance(&rollout.set, &target.instance_key)? else { return Ok(None) };
        if !matches!(rollout.action, RolloutAction::Create | RolloutAction::Update)
            || rollout.is_following_verdict()
            || target.is_suspended
        {
            return Ok(instance.stack_id);
        }
        let lives = self.lives(&instance.stack_name, host)?;
        if lives.iter().any(|life| !life.stack.is_spent() && Some(life.stack.id(None)) == instance.stack_id) {
            return Ok(instance.stack_id);
        }
        let (InstanceKey { account, region }, name) = (&target.instance_key, &instance.stack_name);
        let lineage = Digest::of(&[name, account, region, &rollout.number.to_string()]).as_uuid();
        Ok(Some(format!(
            "arn:{}:cloudformation:{region}:{account}:stack/{name}/{lineage}",
            rollout.partition
        )))
    }
}
