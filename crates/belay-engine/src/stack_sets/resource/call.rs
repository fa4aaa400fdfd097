//! Carries out a stack's call as operations on its set.

use std::time::Duration;

use belay_core::Value;
use belay_core::group::Verdict;
use belay_core::ids::Digest;
use belay_core::model::Upload;
use belay_core::provider::{Action, Call, Observed};
use belay_core::review::{Approved, Review, Step};
use belay_core::rules::LeaseState;
use belay_core::sets::{InstanceKey, Rollout, RolloutAction, RolloutStatus, StackSet, TargetState};

use super::preview::review_key;
use super::properties::{DesiredSet, own, pacing};
use crate::context::{Error, Result, RunControl, locate};
use crate::recovery::{self, Recovery};
use crate::stack_sets::handle::{StackSets, overtaken};
use crate::stack_sets::requests::{RolloutDraft, RolloutOptions};

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) fn observed(set: &StackSet) -> Observed {
    Observed::new(set.id.as_str()).with("StackSetId", set.id.as_str())
}

/// One call on one set.
pub(super) struct StackSetCall<'a> {
    pub sets: &'a StackSets,
    pub call: &'a Call,
    pub inputs: &'a Value,
    pub uploads: &'a [Upload],
    pub control: &'a RunControl,
}

impl StackSetCall<'_> {
    /// `None` if the set is gone.
    pub async fn run(&self) -> Result<Option<Observed>> {
        let StackSetCall { sets, call, .. } = self;
        let set = match (own(sets, &call.subject)?, &call.action) {
            (Some(set), _) => set,
            (None, Action::Create) => {
                let (desired, token) =
                    (self.desired().await?, (call.subject.marks.object.to_string(), Digest::new("")));
                sets.create(&desired.name, &desired.request, Some(token)).await?
            }
            (None, _) => return self.require_record().map(|()| None),
        };
        // Work that an earlier call prepared gives way to this call's, unless it was committed.
        let verdict = call.approval.members.verdict.unwrap_or(Verdict::RollBack);
        let earlier = self.conclude_earlier(&set, verdict).await?;
        let (is_committed, was_undone) = (
            verdict == Verdict::Commit,
            earlier.is_some_and(|rollout| rollout.verdict() == Some(Verdict::RollBack)),
        );
        match &call.action {
            Action::Update { .. } if call.approval.undoing && was_undone => {
                self.restore_settings(&set).await?
            }
            Action::Create | Action::Update { .. } => return self.prepare(&set).await.map(Some),
            Action::Finish if is_committed => self.delete_instances(&set, Some(&self.unwanted()?)).await?,
            Action::Finish => {}
            Action::Delete => {
                self.delete_instances(&set, None).await?;
                return sets.delete(&set.id).map(|()| None);
            }
        }
        Ok(Some(observed(&set)))
    }

    /// Whether this call has recorded an operation, and so may have changed something.
    pub fn has_begun(&self, set: &StackSet) -> bool {
        self.sets.rollout(set, &self.operation_id("deploy")).is_ok()
    }

    async fn desired(&self) -> Result<DesiredSet> {
        DesiredSet::read(self.sets, self.inputs, &self.call.approval.members.sources, self.uploads).await
    }

    /// A set that this store has never had may well have instances, in the records of another.
    fn require_record(&self) -> Result<()> {
        let Some(observed) = &self.call.subject.observed else { return Ok(()) };
        match self.sets.find(&observed.physical_id.to_string())? {
            Some(_) => Ok(()),
            None => Err(Error::invalid(format!(
                "this store has no record of the stack set `{}`",
                observed.physical_id
            ))),
        }
    }

    fn operation_id(&self, step: &str) -> String {
        format!("{step}-{}", self.call.token)
    }

    /// Sees the stack's last operation on the set to its end, and gives it if no other has redefined the set since.
    async fn conclude_earlier(&self, set: &StackSet, verdict: Verdict) -> Result<Option<Rollout>> {
        let (rollouts, own) = (self.sets.rollouts(), self.operation_id("deploy"));
        let mut all = rollouts.operations(set)?;
        all.retain(|rollout| rollout.redefines);
        let Some(position) = all.iter().position(|rollout| rollout.holder.is_some()) else { return Ok(None) };
        let mut last = all.swap_remove(position);
        if last.id == own {
            return Ok(None);
        }
        if last.is_open() {
            last = rollouts.conclude(&last, verdict, self.control).await?;
        }
        // A deployment or a delete reaches each instance itself, and may be what fixes it.
        if self.call.action == Action::Finish
            || (self.call.approval.undoing && self.call.action != Action::Delete)
        {
            self.finish_instances(&last).await?;
        }
        Ok(Some(last).filter(|_| position == 0))
    }

    /// Retries each instance that could not follow the verdict, and fails if one still cannot.
    async fn finish_instances(&self, rollout: &Rollout) -> Result<()> {
        let (cx, mut failure) = (self.sets.cx.at_root(), None);
        let targets = self.sets.rollouts().targets(rollout, None, usize::MAX)?;
        for target in
            targets.iter().filter(|target| target.state == TargetState::Failed && target.has_changed)
        {
            let record = target.stack_id.as_deref().map(|id| locate::by_id(&cx, id)).transpose()?.flatten();
            let Some(record) =
                record.filter(|record| record.work != LeaseState::Idle || record.stack.pending.is_some())
            else {
                continue;
            };
            let cx = cx.in_region(&target.instance_key.region);
            let problem = match recovery::recover(&cx, &record, &Recovery::default(), self.control).await {
                Ok(report) => report.and_then(|report| report.stack.stuck).map(|stuck| stuck.to_string()),
                Err(error @ (Error::Store(_) | Error::Interrupted { .. })) => return Err(error),
                Err(error) => Some(error.summary()),
            };
            failure = failure
                .or(problem.map(|problem| format!("the instance for {}: {problem}", target.instance_key)));
        }
        failure.map_or(Ok(()), |failure| Err(Error::invalid(failure)))
    }

    /// The rollback has brought back the definition and the instances. The rest of the set follows here.
    async fn restore_settings(&self, set: &StackSet) -> Result<()> {
        let mut desired = self.desired().await?;
        desired.request.source = None;
        let mut set = self.sets.revise(self.sets.require(&set.id)?, &desired.request).await?;
        let index = self.sets.index(&set).await?;
        desired.targets(&mut set, &index)?;
        self.sets
            .cx
            .store(|store, _| store.replace_set(&set, self.sets.fence.as_ref()))
            .map_err(|error| overtaken(&set, error))
    }

    /// Deploys every wanted instance as far as its commit, and notes which are to go after that.
    async fn prepare(&self, set: &StackSet) -> Result<Observed> {
        let (sets, desired, members) = (self.sets, &self.desired().await?, &self.call.approval.members);
        let draft = |old: StackSet| async move {
            let mut set = sets.revise(old.clone(), &desired.request).await?;
            let index = sets.index(&set).await?;
            let (mut targets, _) = desired.targets(&mut set, &index)?;
            for target in &mut targets {
                let name = target.instance_key.member_name();
                let approved = members
                    .approved
                    .as_ref()
                    .map_or_else(Approved::anything, |approved| approved.member(&name));
                let sources = members.sources.members.get(&name).cloned().unwrap_or_default();
                target.review = Some(Box::new(Review { sources, approved }));
            }
            let action = if self.call.action == Action::Create {
                RolloutAction::Create
            } else {
                RolloutAction::Update
            };
            Ok(RolloutDraft { set, previous: Some(old.definition), action, targets })
        };
        let mut revised = sets.revise(sets.require(&set.id)?, &desired.request).await?;
        let index = sets.index(&revised).await?;
        let (_, unwanted) = desired.targets(&mut revised, &index)?;
        for (instance, approved) in
            unwanted.iter().flat_map(|instance| Some(instance).zip(members.approved.as_ref()))
        {
            let unreviewed = |fault| Error::invalid(format!("the instance for {instance}: {fault}"));
            approved.check(Step::Delete(&review_key(instance))).map_err(unreviewed)?;
        }
        self.operate(set, "deploy", Some(self.call.subject.stack_id.clone()), draft).await?;
        let memo = serde_json::json!({"unwanted": unwanted}).into();
        Ok(Observed { memo, unfinished: true, ..observed(set) })
    }

    /// The instances that the last create or update left for after the commit.
    fn unwanted(&self) -> Result<Vec<InstanceKey>> {
        let noted = self.call.subject.observed.as_ref().and_then(|observed| observed.memo.get("unwanted"));
        noted.map_or(Ok(Vec::new()), |noted| {
            serde_json::from_value(noted.expose())
                .map_err(|error| Error::invalid(format!("its record is damaged: {error}")))
        })
    }

    /// `only` is sorted. `None` means all.
    async fn delete_instances(&self, set: &StackSet, only: Option<&[InstanceKey]>) -> Result<()> {
        let index = self.sets.index(set).await?;
        let chosen =
            index.instances.keys().filter(|key| only.is_none_or(|only| only.binary_search(key).is_ok()));
        let targets: Vec<_> = chosen.map(|key| index.target(key.clone(), None)).collect();
        if targets.is_empty() {
            return Ok(());
        }
        let draft = |mut set: StackSet| {
            set.units.retain(|_, _| only.is_some());
            std::future::ready(Ok(RolloutDraft::on(
                set,
                RolloutAction::Delete { retains: false },
                targets.clone(),
            )))
        };
        self.operate(set, "delete", None, draft).await
    }

    /// Runs an operation to its end, or, for a `holder`, until it is prepared.
    async fn operate<F>(
        &self,
        set: &StackSet,
        step: &str,
        holder: Option<String>,
        draft: impl Fn(StackSet) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<RolloutDraft>>,
    {
        let (sets, id, (preferences, regions)) = (self.sets, self.operation_id(step), pacing(self.inputs)?);
        let known = sets.rollout(set, &id).ok();
        let run = RolloutOptions {
            waves: None,
            id: Some((id, Digest::new(""))),
            preferences,
            is_atomic: holder.is_some(),
            holder,
        };
        let rollout = match known {
            Some(rollout) => rollout,
            None => {
                // An operation that someone else has started is waited for.
                while sets
                    .check_request(&sets.require(&set.id)?, &run)
                    .is_err_and(|error| matches!(error, Error::Denied(..)))
                {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                sets.submit(&set.id, &regions, &run, draft).await?
            }
        };
        match sets.rollouts().run_rollout(&rollout, self.control).await? {
            rollout if rollout.is_open() || rollout.status == RolloutStatus::Succeeded => Ok(()),
            Rollout { id, status, reason, .. } => Err(Error::invalid(format!(
                "the stack set's operation {id} is {status}: {}",
                reason.unwrap_or_default()
            ))),
        }
    }
}
