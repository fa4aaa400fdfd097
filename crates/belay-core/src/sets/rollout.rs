//! One operation on a set, and how the results of its targets change it.
//!
//! 1. A target is claimed before it runs, so a stop cancels only what has not started.
//! 2. Only the newest operation that targets an instance sets its status.
//! 3. An atomic operation has one verdict, which is written before any stack follows it.

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::definition::{Definition, StackSet};
use super::instance::{DetailedStatus, Instance, Target, TargetState};
use super::pace::{Pace, Preferences, RegionProgress};
use super::status::{DriftCounts, RolloutStatus};
use super::waves::Waves;
use crate::group::Verdict;
use crate::ids::{Digest, Timestamp};
use crate::machine::OperationResult;
use crate::model::{OperationPolicy, RolloutId};
use crate::organization::{AccountSelection, Gate};
use crate::outside::Owner;

const EXCEEDED: &str = "Cancelled since failure tolerance has exceeded";
const STOPPED: &str = "Cancelled since the operation was stopped";
const WAVE_UNDONE: &str = "Rolled back with its wave";
const UNDONE: &str = "Rolled back, since the atomic operation did not succeed everywhere";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub set: String,
    /// The set's version when it was asked for.
    pub number: u64,
    /// The caller's `OperationId`.
    pub id: String,
    pub request: Digest,
    pub action: RolloutAction,
    pub status: RolloutStatus,
    pub phase: RolloutPhase,
    /// The ARN of the stack whose resource asked for it, and whose verdict it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    pub preferences: Preferences,
    pub selection: AccountSelection,
    pub partition: String,
    pub administration_role: Option<String>,
    pub execution_role: String,
    /// The edition that it deploys, and whether that is a new one.
    pub edition: u64,
    pub redefines: bool,
    /// The numbers of the operations that must end first.
    pub after: Vec<u64>,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    /// The first failure.
    pub reason: Option<String>,
    /// In the order in which they go.
    pub regions: Vec<RegionProgress>,
    /// How many stacks the operation has changed.
    pub changed: usize,
    #[serde(rename = "survey")]
    pub drift_counts: DriftCounts,
    /// Set if it is verified, and commits, wave by wave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waves: Option<Waves>,
}

/// What an operation does once none of its targets runs or may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutStep {
    /// `None` leaves the verdict to the holder.
    Decide(Option<Verdict>),
    Verify,
    OpenWave,
    Wait,
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutAction {
    Create,
    Update,
    Import,
    Delete { retains: bool },
    DetectDrift,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutPhase {
    /// Each stack commits by itself.
    Independent,
    Preparing,
    /// A wave is prepared, and its checks have yet to pass.
    Verifying,
    /// Every target has had its turn, and the [holder](Rollout::holder), or else a person, has yet to decide.
    Prepared,
    Committing,
    RollingBack,
}

/// All that another process needs to work on an operation's targets. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutSpec {
    pub definition: Definition,
    /// The definition that the set goes back to if an atomic operation fails.
    pub previous: Option<Definition>,
    pub policy: OperationPolicy,
    /// The account whose credentials `via` starts from, and the roles before the execution role.
    pub origin: String,
    pub via: Vec<String>,
    /// For a definition that uses a machine's files or commands: the process that started it.
    pub starter: Option<Owner>,
    /// Any host may run those, but no server that runs no commands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_check_commands: bool,
}

/// How the work on a target ended.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetReport {
    pub ending: TargetResult,
    pub gate: Option<Gate>,
    /// Whether the stack that the target names was ever made.
    pub has_stack: bool,
    pub has_changed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetResult {
    Done,
    Prepared,
    /// With the parameters in which the stack differs from the set.
    Imported(Value),
    /// Whether the stack has drifted, if that could be told.
    Surveyed(Option<bool>),
    Failed(String),
    /// Its stack could be neither deleted nor imported.
    Inoperable(String),
    Suspended,
}

impl Rollout {
    pub fn is_open(&self) -> bool {
        self.ended.is_none()
    }

    pub fn failed(&self) -> usize {
        self.regions.iter().map(|tally| tally.failed).sum()
    }

    pub fn total(&self) -> usize {
        self.regions.iter().map(|tally| tally.total).sum()
    }

    pub fn key(&self) -> RolloutId {
        RolloutId { set: self.set.clone(), number: self.number }
    }

    /// The request token of the operations that it starts, by which a stack's history tells what it has done.
    pub fn token(&self) -> String {
        Digest::of(&[&self.set, &self.id]).as_uuid()
    }

    /// The verdict is kept for good, since a stack may follow it after the operation has ended.
    pub fn verdict(&self) -> Option<Verdict> {
        match self.phase {
            RolloutPhase::Committing => Some(Verdict::Commit),
            RolloutPhase::RollingBack => Some(Verdict::RollBack),
            RolloutPhase::Independent
            | RolloutPhase::Preparing
            | RolloutPhase::Verifying
            | RolloutPhase::Prepared => None,
        }
    }

    /// The same for the targets of one wave.
    pub fn verdict_on(&self, wave: usize) -> Option<Verdict> {
        if self.has_committed(wave) { Some(Verdict::Commit) } else { self.verdict() }
    }

    /// Whether a later wave has begun since that one's commit.
    pub fn has_committed(&self, wave: usize) -> bool {
        self.waves.as_ref().is_some_and(|waves| wave < waves.committed)
    }

    /// Set while a wave bakes.
    pub fn bake_ends(&self) -> Option<Timestamp> {
        self.waves.as_ref()?.bake.filter(|_| self.phase == RolloutPhase::Verifying).map(|bake| bake.ends())
    }

    pub fn is_held_for_person(&self) -> bool {
        self.phase == RolloutPhase::Prepared && self.holder.is_none()
    }

    /// Whether a stop would still keep anything from happening.
    pub fn can_stop(&self) -> bool {
        let has_more =
            self.phase == RolloutPhase::Committing && self.waves.as_ref().is_some_and(Waves::has_more);
        self.has_work() && (!self.is_following_verdict() || has_more)
    }

    pub fn is_following_verdict(&self) -> bool {
        self.verdict().is_some()
    }

    /// Whether any worker has something to do for it.
    pub fn has_work(&self) -> bool {
        self.is_open() && self.phase != RolloutPhase::Prepared
    }

    /// Of an operation that has ended, is held, or is left to bake.
    pub fn result(&self) -> OperationResult {
        match self.status {
            _ if self.is_open() => OperationResult::Held,
            RolloutStatus::Succeeded if self.failed() == 0 => OperationResult::Succeeded,
            _ if self.changed == 0
                && matches!(self.action, RolloutAction::Create | RolloutAction::Update) =>
            {
                OperationResult::RolledBack
            }
            _ => OperationResult::NeedsAttention,
        }
    }

    fn tally(&mut self, target: &Target, count: impl FnOnce(&mut RegionProgress)) {
        if let Some(tally) = self.regions.iter_mut().find(|tally| tally.region == target.instance_key.region)
        {
            count(tally);
        }
    }

    /// How many more each region may start, or else why what has not started is cancelled.
    pub fn pace(&self) -> Result<Vec<usize>, &'static str> {
        match self.preferences.pace(&self.regions) {
            _ if self.is_following_verdict() => Ok(self.regions.iter().map(|tally| tally.pending).collect()),
            _ if self.status == RolloutStatus::Stopping => Err(STOPPED),
            Pace::Exceeded => Err(EXCEEDED),
            Pace::Start(starts) => Ok(starts),
        }
    }

    /// The instance as it is from the moment that the operation is asked for.
    pub fn enlist(
        &self,
        target: &mut Target,
        existing: Option<Instance>,
        fresh_name: impl FnOnce() -> String,
    ) -> Instance {
        target.before = existing.clone().filter(|_| self.phase == RolloutPhase::Preparing).map(Box::new);
        let mut instance = existing.unwrap_or_else(|| Instance {
            instance_key: target.instance_key.clone(),
            stack_name: fresh_name(),
            stack_id: None,
            overrides: Value::Null,
            detailed: DetailedStatus::Pending,
            reason: None,
            edition: None,
            unit: None,
            owner: self.number,
            is_wanted_anew: true,
            last_operation: String::new(),
            drift: None,
        });
        instance.last_operation.clone_from(&self.id);
        if self.action != RolloutAction::DetectDrift {
            (instance.owner, instance.detailed, instance.reason) =
                (self.number, DetailedStatus::Pending, None);
            instance.is_wanted_anew = match self.action {
                RolloutAction::Create | RolloutAction::Import => true,
                RolloutAction::Update | RolloutAction::DetectDrift => instance.is_wanted_anew,
                RolloutAction::Delete { .. } => false,
            };
            (instance.overrides, instance.unit) = (target.overrides.clone(), target.unit.clone());
        }
        instance
    }

    fn mark(&self, instance: &mut Option<Instance>, detailed: DetailedStatus, reason: Option<&str>) {
        if let Some(instance) = instance.as_mut().filter(|instance| instance.owner == self.number) {
            (instance.detailed, instance.reason) = (detailed, reason.map(String::from));
        }
    }

    pub fn claim(&mut self, target: &mut Target, instance: &mut Option<Instance>) {
        self.tally(target, |tally| {
            (tally.pending, tally.running) = (tally.pending.saturating_sub(1), tally.running + 1)
        });
        target.state = TargetState::Running;
        self.mark(instance, DetailedStatus::Running, None);
    }

    pub fn cancel(&mut self, target: &mut Target, instance: &mut Option<Instance>, reason: &str) {
        self.tally(target, |tally| tally.pending = tally.pending.saturating_sub(1));
        (target.state, target.reason) = (TargetState::Cancelled, Some(reason.to_owned()));
        self.mark(instance, DetailedStatus::Cancelled, Some(reason));
        self.give_back(target, instance);
        if self.phase != RolloutPhase::Independent {
            self.restore(target, instance);
        }
    }

    /// A stack that was not imported after all is none of the set's business.
    fn give_back(&self, target: &Target, instance: &mut Option<Instance>) {
        if self.action == RolloutAction::Import && target.state != TargetState::Succeeded {
            self.mark(instance, DetailedStatus::FailedImport, target.reason.as_deref());
            self.let_go(instance);
        }
    }

    /// The stack may live on under its name, so the next one needs another.
    fn let_go(&self, instance: &mut Option<Instance>) {
        if let Some(instance) = instance {
            (instance.stack_id, instance.edition) = (None, None);
            instance.stack_name = renamed(&instance.stack_name, self.number);
        }
    }

    fn restore(&self, target: &Target, instance: &mut Option<Instance>) {
        if instance.as_ref().is_some_and(|instance| instance.owner == self.number) {
            *instance = target.before.as_deref().cloned();
        }
    }

    /// Takes in how a target that was running has ended. An instance that becomes `None` is removed.
    pub fn settle(
        &mut self,
        target: &mut Target,
        instance: &mut Option<Instance>,
        finding: TargetReport,
        now: Timestamp,
    ) {
        let TargetReport { ending, gate, has_stack, has_changed } = finding;
        self.tally(target, |tally| tally.running = tally.running.saturating_sub(1));
        self.changed = (self.changed + usize::from(has_changed)).saturating_sub(target.has_changed.into());
        (target.has_changed, target.gate) = (has_changed, gate.or(target.gate.take()));
        if let Some(instance) =
            instance.as_mut().filter(|instance| !has_stack && instance.stack_id == target.stack_id)
        {
            instance.stack_id = None;
        }
        if let Some(waves) = self.waves.as_mut().filter(|_| ending != TargetResult::Suspended) {
            let has_failed = matches!(ending, TargetResult::Failed(_) | TargetResult::Inoperable(_));
            waves.has_passed = waves.has_passed.max(Some(!has_failed));
        }
        let earlier = target.reason.take();
        let mut fail = |detailed, reason: String| {
            self.tally(target, |tally| tally.failed += usize::from(earlier.is_none()));
            self.reason.get_or_insert_with(|| format!("{}: {reason}", target.instance_key));
            self.drift_counts.failed += usize::from(self.action == RolloutAction::DetectDrift);
            self.mark(instance, detailed, Some(&reason));
            (target.state, target.reason) = (TargetState::Failed, Some(reason));
        };
        match ending {
            TargetResult::Failed(reason) => fail(DetailedStatus::Failed, reason),
            TargetResult::Inoperable(reason) => fail(DetailedStatus::Inoperable, reason),
            TargetResult::Suspended => {
                let reason = "Skipped, since the account is suspended";
                (target.state, target.reason) = (TargetState::Cancelled, Some(reason.to_owned()));
                self.mark(instance, DetailedStatus::SkippedSuspendedAccount, Some(reason));
            }
            TargetResult::Prepared => target.state = TargetState::Prepared,
            TargetResult::Done if self.phase == RolloutPhase::RollingBack => {
                target.state = if earlier.is_some() { TargetState::Failed } else { TargetState::Cancelled };
                let why = if self.waves.as_ref().is_some_and(|waves| !waves.is_atomic) {
                    WAVE_UNDONE
                } else {
                    UNDONE
                };
                target.reason = earlier.or(Some(why.to_owned()));
                self.restore(target, instance);
            }
            // The others commit, since its failure was within the tolerance.
            TargetResult::Done if earlier.is_some() && !has_changed => {
                self.mark(instance, DetailedStatus::Failed, earlier.as_deref());
                (target.state, target.reason) = (TargetState::Failed, earlier);
            }
            TargetResult::Done if matches!(self.action, RolloutAction::Delete { .. }) => {
                target.state = TargetState::Succeeded;
                instance.take_if(|instance| instance.owner == self.number || !instance.is_wanted_anew);
                self.let_go(instance);
            }
            TargetResult::Surveyed(differs) => {
                target.state = TargetState::Succeeded;
                self.drift_counts.drifted += usize::from(differs == Some(true));
                self.drift_counts.in_sync += usize::from(differs == Some(false));
                instance.iter_mut().for_each(|instance| instance.drift = Some((now, differs)));
            }
            TargetResult::Done | TargetResult::Imported(_) => {
                target.state = TargetState::Succeeded;
                self.mark(instance, DetailedStatus::Succeeded, None);
                if let Some(instance) = instance {
                    instance.edition = Some(self.edition);
                    if let TargetResult::Imported(overrides) = ending {
                        instance.overrides = overrides;
                    }
                }
            }
        }
        self.give_back(target, instance);
    }

    pub fn is_idle(&self) -> bool {
        self.regions.iter().all(|tally| tally.pending + tally.running == 0)
    }

    /// The verdict that an atomic operation gives itself once no target runs. `None` leaves it to the holder.
    pub fn own_verdict(&self) -> Option<Verdict> {
        match self.holder {
            Some(_) => self.pace().is_err().then_some(Verdict::RollBack),
            None if self.failed() == 0 && self.status != RolloutStatus::Stopping => Some(Verdict::Commit),
            None => Some(Verdict::RollBack),
        }
    }

    pub fn next_step(&self) -> RolloutStep {
        use RolloutPhase::{Committing, Prepared, Preparing, Verifying};
        match (self.phase, &self.waves) {
            _ if !self.is_idle() || !self.is_open() => RolloutStep::Wait,
            (Prepared, _) => RolloutStep::Wait,
            (Preparing, None) => RolloutStep::Decide(self.own_verdict()),
            (Preparing | Verifying, _) if self.pace().is_err() => {
                RolloutStep::Decide(Some(Verdict::RollBack))
            }
            // Whatever the tolerance, a wave with nothing to verify vouches for no later one.
            (Preparing, Some(waves)) if waves.has_passed == Some(false) && waves.has_more() => {
                RolloutStep::Decide(Some(Verdict::RollBack))
            }
            (Preparing, _) => RolloutStep::Verify,
            (Verifying, Some(waves)) => match waves.bake {
                Some(bake) if bake.is_over() && waves.is_atomic && waves.has_more() => RolloutStep::OpenWave,
                Some(bake) if bake.is_over() => RolloutStep::Decide((!waves.hold).then_some(Verdict::Commit)),
                _ => RolloutStep::Wait,
            },
            (Committing, Some(waves)) if waves.has_more() => RolloutStep::OpenWave,
            _ => RolloutStep::Close,
        }
    }

    /// Each target of the wave that this gives is then [reopened](Rollout::reopen).
    pub fn open_wave(&mut self) -> usize {
        let has_committed =
            std::mem::replace(&mut self.phase, RolloutPhase::Preparing) == RolloutPhase::Committing;
        let waves = self.waves.get_or_insert_default();
        (waves.current, waves.bake, waves.has_passed) = (waves.current + 1, None, None);
        waves.committed = if has_committed { waves.current } else { waves.committed };
        waves.current
    }

    /// A check has failed on a prepared target, which fails its wave whatever the tolerance.
    pub fn fail_check(&mut self, target: &mut Target, reason: &str) {
        self.tally(target, |tally| tally.failed += 1);
        self.reason = Some(format!("{}: {reason}", target.instance_key));
        (target.state, target.reason) = (TargetState::Failed, Some(reason.to_owned()));
    }

    /// With a verdict, each target that was prepared, or failed, is then [reopened](Rollout::reopen).
    pub fn decide(&mut self, verdict: Option<Verdict>) {
        self.phase = match verdict {
            None => RolloutPhase::Prepared,
            Some(Verdict::Commit) => RolloutPhase::Committing,
            Some(Verdict::Restore | Verdict::RollBack) => RolloutPhase::RollingBack,
        };
    }

    pub fn reopen(&mut self, target: &mut Target) {
        self.tally(target, |tally| tally.pending += 1);
        target.state = TargetState::Pending;
    }

    pub fn close(&mut self, now: Timestamp) {
        self.status = match self.preferences.pace(&self.regions) {
            _ if self.status == RolloutStatus::Stopping => RolloutStatus::Stopped,
            Pace::Start(_) if self.phase != RolloutPhase::RollingBack => RolloutStatus::Succeeded,
            _ => RolloutStatus::Failed,
        };
        (self.ended, self.drift_counts.ended) = (Some(now), Some((now, self.status)));
    }

    /// The set as the operation leaves it. `previous` is the definition that the operation replaced.
    pub fn leave(&self, mut set: StackSet, previous: Option<Definition>) -> Option<StackSet> {
        match previous {
            Some(previous)
                if self.phase == RolloutPhase::RollingBack
                    && !self.has_committed(0)
                    && set.definition.edition == self.edition =>
            {
                set.definition = previous
            }
            _ if self.action == RolloutAction::DetectDrift => {
                set.drift_counts = Some(self.drift_counts.clone())
            }
            _ => return None,
        }
        Some(StackSet { version: set.version + 1, ..set })
    }

    /// What recipients are told once it has ended, or is held.
    pub fn notice(&self, name: &str) -> String {
        let how = if self.is_open() {
            "is held until someone commits it or rolls it back".to_owned()
        } else {
            format!("ended {}", self.status)
        };
        let text = format!("belay: the operation {} on the stack set {name} {how}.", self.id);
        let notice = serde_json::json!({
            "text": text, "stack": name, "operation": "rollout", "operation_id": self.id, "outcome": self.result(),
            "status": self.status, "cause": self.reason, "orphans": [],
        "wave": self.waves.as_ref().map(|waves| waves.current + 1), "waves": self.waves.as_ref().map(|waves| waves.count),
        });
        notice.to_string()
    }
}

/// The name with another UUID at its end.
fn renamed(name: &str, number: u64) -> String {
    let stem = name.get(..name.len().saturating_sub(36)).filter(|stem| stem.starts_with("StackSet-"));
    // An imported stack's name is of no such form.
    let stem = stem.unwrap_or("StackSet-");
    format!("{stem}{}", Digest::of(&[name, &number.to_string()]).as_uuid())
}
