//! The work on one target. All that it has done is in its stack's own history, so whoever takes the
//! target over can simply start again.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use belay_core::Value;
use belay_core::group::Verdict;
use belay_core::ids::Lineage;
use belay_core::machine::OperationResult;
use belay_core::model::{Holder, OperationPolicy, Request, Task, TaskKind, parse_stack_id};
use belay_core::organization::{Gate, GateStatus};
use belay_core::provider::PendingWrite;
use belay_core::review::Sources;
use belay_core::sets::{
    Rollout, RolloutAction, RolloutPhase, RolloutSpec, Target, TargetReport, TargetResult,
};
use belay_store::{HistoryEntry, StackRecord};

use super::definition::source_of;
use crate::context::{EngineContext, Error, Progress, Result, RunControl, locate};
use crate::driver::{self, Resumption};
use crate::group;
use crate::planning::drift_records::record_drift;
use crate::planning::{self, Plan};
use crate::recovery::{self, Recovery};
use crate::source::Source;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct InstanceRun<'a> {
    /// Under the execution role.
    cx: EngineContext,
    rollout_spec: &'a RolloutSpec,
    policy: OperationPolicy,
    target: Target,
    control: &'a RunControl,
    gate: OnceLock<Gate>,
}

impl<'a> InstanceRun<'a> {
    /// `role` is the partition and the execution role's name.
    pub fn new(
        cx: &EngineContext,
        rollout_spec: &'a RolloutSpec,
        (partition, role): (&str, &str),
        target: Target,
        control: &'a RunControl,
    ) -> InstanceRun<'a> {
        let role = format!("arn:{partition}:iam::{}:role/{role}", target.instance_key.account);
        let request =
            Request { via: rollout_spec.via.iter().cloned().chain([role]).collect(), ..Request::default() };
        let cx = cx.at_root().in_region(&target.instance_key.region).acting_for(&request);
        let cx = cx.with_author(rollout_spec.policy.request.author.clone());
        let mut policy = OperationPolicy { request, recipients: Vec::new(), ..rollout_spec.policy.clone() };
        policy.inherit_consent(&rollout_spec.policy, &target.instance_key.member_name());
        InstanceRun { cx, rollout_spec, policy, target, control, gate: OnceLock::new() }
    }

    pub async fn foresee(
        &self,
        stack_name: &str,
        sources: Sources,
        pending_writes: &[PendingWrite],
    ) -> Result<Plan> {
        let source = source_of("template", &self.rollout_spec.definition, &self.target.overrides)?;
        self.plan(stack_name, source.reviewed(sources, None).previewing().after(pending_writes)).await
    }

    async fn plan(&self, name: &str, source: Source) -> Result<Plan> {
        let located = planning::prepare_placed(&self.cx, name, source).await?;
        Ok(planning::plan(&self.cx, located, self.policy.clone(), self.control).await?.0)
    }

    /// An error means that the store cannot be used, and says nothing of the target.
    pub async fn carry_out(mut self, rollout: &Rollout) -> Result<TargetReport> {
        self.policy.request.token = Some(rollout.token());
        self.policy.membership.rollout = Some(rollout.key());
        self.policy.membership.hold = rollout.phase == RolloutPhase::Preparing;
        self.policy.membership.is_in_wave = rollout.waves.is_some();
        let ending = loop {
            match EngineContext::while_store_is_away(self.control, |_| self.attempt(rollout)).await {
                Ok(ending) => break ending,
                Err(error) if error.is_race() => tokio::time::sleep(LOOK_EVERY).await,
                Err(
                    error @ (Error::Store(belay_store::Error::Database(_) | belay_store::Error::Key(_))
                    | Error::Interrupted { .. }),
                ) => return Err(error),
                // Another worker has the target now, so this result is dropped.
                Err(error @ Error::Store(belay_store::Error::Fenced)) => {
                    let instance_key = &self.target.instance_key;
                    self.control.tell(Progress::Warning(&format!(
                        "{instance_key}: another worker has taken its target over"
                    )));
                    break TargetResult::Failed(error.summary());
                }
                // Nothing can reach into a suspended account, and the set must be able to let go of it.
                Err(_)
                    if self.target.is_suspended && matches!(rollout.action, RolloutAction::Delete { .. }) =>
                {
                    break TargetResult::Done;
                }
                Err(error)
                    if matches!(rollout.action, RolloutAction::Delete { .. } | RolloutAction::Import) =>
                {
                    break TargetResult::Inoperable(error.summary());
                }
                Err(error) => break TargetResult::Failed(error.summary()),
            }
        };
        let read = |_| async {
            let record = self.record()?;
            Ok((record.as_ref().map(|record| self.ours(record)).transpose()?.unwrap_or_default(), record))
        };
        let (ours, record) = EngineContext::while_store_is_away(self.control, read).await?;
        let is_undone = ours.last().is_none_or(|last| last.verdict == Some(OperationResult::RolledBack));
        Ok(TargetReport {
            ending,
            gate: self.gate.into_inner(),
            has_stack: record.is_some(),
            has_changed: !is_undone,
        })
    }

    fn record(&self) -> Result<Option<StackRecord>> {
        self.target.stack_id.as_deref().map_or(Ok(None), |id| locate::by_id(&self.cx, id))
    }

    /// The operations on the stack that this target has started, oldest first.
    fn ours(&self, record: &StackRecord) -> Result<Vec<HistoryEntry>> {
        let mut history = self.cx.store(|store, _| store.history(&record.key))?;
        history.retain(|entry| entry.request.token == self.policy.request.token);
        Ok(history)
    }

    async fn attempt(&self, rollout: &Rollout) -> Result<TargetResult> {
        let deploys = matches!(rollout.action, RolloutAction::Create | RolloutAction::Update);
        let retains = rollout.action == (RolloutAction::Delete { retains: true });
        if deploys && self.target.is_suspended {
            return Ok(TargetResult::Suspended);
        }
        let mut record = self.record()?;
        let own = Holder::Rollout(rollout.key());
        let is_held_by_another =
            |record: &&StackRecord| record.stack.holder.as_ref().is_some_and(|holder| *holder != own);
        if let Some(overdue) = record
            .as_ref()
            .filter(is_held_by_another)
            .filter(|_| rollout.action != RolloutAction::DetectDrift)
        {
            // A stack that is let go keeps its holder, and a later recovery finds it.
            if !retains && !self.target.is_suspended {
                recovery::recover(&self.cx, overdue, &Recovery::default(), self.control).await?;
            }
        } else if let Some(record) = record.as_ref().filter(|_| !retains) {
            // A stack that someone else is changing is waited for, however slow it is.
            let turn_back = record.stack.holder == Some(own) && rollout.verdict() == Some(Verdict::RollBack);
            driver::resume(&self.cx, record, Resumption { turn_back, ..Resumption::default() }, self.control)
                .await?;
        }
        if retains {
            return Ok(TargetResult::Done);
        }
        record = record.map(|record| locate::reload(&self.cx, &record)).transpose()?;
        let ours = record.as_ref().map(|record| self.ours(record)).transpose()?.unwrap_or_default();
        let live = record.as_ref().filter(|record| !record.stack.is_deleted());
        match (rollout.action, live) {
            _ if rollout.is_following_verdict() => self.follow(live, rollout, &ours).await,
            (RolloutAction::Create | RolloutAction::Update, _) => {
                match ours.iter().rfind(|entry| matches!(entry.kind, TaskKind::Create | TaskKind::Update)) {
                    Some(entry) => Ok(ending_of(entry.verdict, entry.cause.clone())),
                    None => self.deploy(live).await,
                }
            }
            (RolloutAction::Delete { .. }, None) => Ok(TargetResult::Done),
            (RolloutAction::Delete { .. }, Some(record)) => self.delete(record).await,
            (RolloutAction::DetectDrift, Some(record)) if record.stack.revision.is_some() => {
                let found = record_drift(&self.cx, record, &BTreeSet::new(), self.control).await?;
                Ok(found
                    .failure
                    .filter(|_| found.drifted == 0)
                    .map_or(TargetResult::Surveyed(found.summary.differs), TargetResult::Failed))
            }
            (RolloutAction::DetectDrift, _) => Ok(TargetResult::Surveyed(None)),
            (RolloutAction::Import, Some(record)) => self.import(record).await,
            (RolloutAction::Import, None) => {
                Ok(TargetResult::Inoperable("the stack has been deleted".into()))
            }
        }
    }

    /// Why the account does not let the operation in, if it does not.
    async fn pass_gate(&self) -> Result<Option<TargetResult>> {
        if let Err(fault) = self.cx.cloud().accounts.place().await {
            let role = self.policy.request.via.last().map_or("", String::as_str);
            return Err(Error::invalid(format!(
                "Account {} should have the role {role}, and trust the administrator: {fault}",
                self.target.instance_key.account
            )));
        }
        let gate = self.cx.cloud().organizations.gate().await;
        self.gate.get_or_init(|| gate.clone());
        let reason = format!("The account gate failed: {}", gate.reason.as_deref().unwrap_or_default());
        Ok((gate.status == GateStatus::Failed).then_some(TargetResult::Failed(reason)))
    }

    async fn deploy(&self, live: Option<&StackRecord>) -> Result<TargetResult> {
        let id = self
            .target
            .stack_id
            .clone()
            .ok_or_else(|| Error::invalid("the stack instance has been deleted"))?;
        let (name, lineage) =
            parse_stack_id(&id).ok_or_else(|| Error::invalid("the stack instance has no valid stack id"))?;
        if let Some(refusal) = self.pass_gate().await? {
            return Ok(refusal);
        }
        if let Some(stuck) = live.filter(|record| record.stack.blocks_deployment()) {
            let cx = self.cx.at_root().in_region(&self.target.instance_key.region);
            recovery::recover(&cx, stuck, &Recovery::default(), self.control).await?;
            return Ok(TargetResult::Failed(format!(
                "the stack was left in {}, and deleting it was tried again; repeat the operation",
                stuck.stack.status
            )));
        }
        let mut source = source_of("template", &self.rollout_spec.definition, &self.target.overrides)?;
        source.extras.lineage = Some(Lineage::new(lineage));
        if let Some(review) = self.target.review() {
            source = source.reviewed(review.sources, Some(review.approved));
        }
        let plan = self.plan(name, source).await?;
        if plan.lineage.as_str() != lineage {
            return Ok(TargetResult::Failed(format!("a stack that is not the set's has the name {name}")));
        }

        Ok(match driver::apply(&self.cx, plan, self.control).await? {
            Some(report) => ending_of(Some(report.verdict), report.first_failure().map(ToString::to_string)),
            None if self.policy.membership.hold => TargetResult::Prepared,
            None => TargetResult::Done,
        })
    }

    /// Does what the verdict says with a stack that this operation has left waiting.
    async fn follow(
        &self,
        live: Option<&StackRecord>,
        rollout: &Rollout,
        ours: &[HistoryEntry],
    ) -> Result<TargetResult> {
        let is_ours = |StackRecord { stack, .. }: &&StackRecord| {
            stack.holder == self.policy.membership.holder()
                || ours.last().is_some_and(|last| last.serial == stack.serial)
        };
        let Some(record) = live.filter(is_ours) else { return Ok(TargetResult::Done) };
        let followed = group::follow(
            &self.cx,
            record,
            rollout.verdict(),
            self.policy.clone(),
            BTreeSet::new(),
            self.control,
        );
        let Some(report) = followed.await? else { return Ok(TargetResult::Done) };
        Ok(match report.stack.stuck {
            Some(stuck) => TargetResult::Failed(format!("the stack is in {}: {stuck}", report.stack.status)),
            None => TargetResult::Done,
        })
    }

    async fn delete(&self, record: &StackRecord) -> Result<TargetResult> {
        if let Some(refusal) = self.pass_gate().await?.filter(|_| !self.target.is_suspended) {
            return Ok(refusal);
        }
        let report = driver::run(
            &self.cx,
            record,
            Task::Destroy { skip: BTreeSet::new() },
            self.policy.clone(),
            self.control,
        )
        .await?;
        match report.first_failure().filter(|_| !report.stack.is_deleted()) {
            Some(failure) => Err(Error::invalid(failure.to_string())),
            None => Ok(TargetResult::Done),
        }
    }

    /// A stack fits the set if the set's template, with the stack's own parameters, would change nothing in it.
    async fn import(&self, record: &StackRecord) -> Result<TargetResult> {
        let profile = &record.stack.profile;
        let source = source_of("template", &self.rollout_spec.definition, &profile.parameters)?
            .with_tags(profile.options.tags.clone());
        let defaults = source.outline().unwrap_or_default().parameters;
        let differs = |(name, value): &(&String, &Value)| {
            let default =
                || defaults.iter().find(|each| each.name == **name)?.default.clone().map(Value::from);
            self.rollout_spec
                .definition
                .parameters
                .get(name)
                .cloned()
                .or_else(default)
                .is_some_and(|usual| !usual.same_as(value))
        };
        let overrides = profile
            .parameters
            .as_map()
            .into_iter()
            .flatten()
            .filter(differs)
            .map(|(name, value)| (name.as_str(), value.clone()))
            .collect();
        Ok(match self.plan(&record.stack.name, source).await?.summary.is_empty() {
            true => TargetResult::Imported(overrides),
            false => TargetResult::Inoperable(
                "The template of the stack does not match the template of the stack set".into(),
            ),
        })
    }
}

fn ending_of(verdict: Option<OperationResult>, cause: Option<String>) -> TargetResult {
    match verdict {
        Some(OperationResult::Succeeded) => TargetResult::Done,
        Some(OperationResult::Held) => TargetResult::Prepared,
        _ => TargetResult::Failed(cause.unwrap_or_else(|| "its stack needs attention".into())),
    }
}
