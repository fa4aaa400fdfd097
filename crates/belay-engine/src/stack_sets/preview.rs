//! What deploying a set would do to each of its instances, and then doing no more than that.

use belay_core::change::{Change, Summary};
use belay_core::machine::OperationResult;
use belay_core::provider::PendingWrite;
use belay_core::review::{Review, Sources};
use belay_core::rules::Rejection;
use belay_core::sets::{InstanceKey, Rollout, RolloutAction, SetSource, StackSet, Target, Waves};

use super::definition::SetRequest;
use super::handle::{StackSets, overtaken};
use super::instance_run::InstanceRun;
use super::requests::{RolloutDraft, RolloutOptions};
use super::staging::RolloutStaging;
use super::targeting::{DeploymentTargets, InstanceIndex};
use crate::context::{ApiErrorCode, Error, Result, RunControl, in_parallel, locate};
use crate::planning::{Plan, stack_contents};

pub struct SetPlan {
    draft: RolloutDraft,
    selected: DeploymentTargets,
    is_new: bool,
    /// Each target's changes, or why it has no plan. A suspended account has neither.
    pub plans: Vec<(InstanceKey, Result<Summary>)>,
    /// Why it may not run without consent to lose data.
    pub loss: Option<Error>,
    /// Whether the set and all its targets are as they should be already.
    pub is_idle: bool,
    /// Of one of the instances.
    pub verification: belay_core::verification::Verification,
    /// Whether its instances are verified, and commit, a wave at a time and not each by itself.
    is_staged: bool,
    waves: usize,
}

pub struct SetDestroyPlan {
    pub set: StackSet,
    /// Sorted.
    pub instances: Vec<InstanceKey>,
    /// Their stacks are let go, and not destroyed.
    pub retains: bool,
    selected: DeploymentTargets,
}

impl SetPlan {
    /// Refuses a plan that needs consent, or that cannot succeed everywhere unless failures are tolerated.
    pub fn check(&self, run: &RolloutOptions) -> Result<()> {
        if let Some(loss) = &self.loss {
            return Err(Error::Refused { message: loss.to_string(), hint: loss.hint() });
        }
        if run.preferences.tolerance.is_none() && self.plans.iter().any(|(_, plan)| plan.is_err()) {
            let hint = "fix that, or pass `--failure-tolerance` to deploy the others all the same";
            return Err(Error::refused("some instances cannot be deployed, so nothing was changed", hint));
        }
        Ok(())
    }

    /// The targets of each wave. Empty unless there are several.
    pub fn waves(&self) -> Vec<Vec<&InstanceKey>> {
        let mut waves = vec![Vec::new(); self.waves];
        self.draft.targets.iter().for_each(|target| waves[target.wave].push(&target.instance_key));
        if self.waves > 1 { waves } else { Vec::new() }
    }

    pub fn set(&self) -> &StackSet {
        &self.draft.set
    }
}

impl StackSets {
    /// Plans the `selected` targets, which get instances if they have none, or else all that exist.
    pub async fn preview(
        &self,
        name: &str,
        order: &SetRequest,
        selected: DeploymentTargets,
        staging: &RolloutStaging,
        control: &RunControl,
    ) -> Result<SetPlan> {
        let old = self.find(name)?;
        let mut set = match &old {
            Some(old) => {
                self.check_request(old, &RolloutOptions::default())
                    .map(|_| self.revise(old.clone(), order))?
                    .await?
            }
            None => self.draft(name, order).await?,
        };
        let previous = old.as_ref().map(|old| old.definition.clone());
        if let Some(previous) = previous.as_ref().filter(|previous| {
            previous.set_source.is_same_as(&set.definition.set_source)
                && (&previous.parameters, &previous.options)
                    == (&set.definition.parameters, &set.definition.options)
        }) {
            set.definition.edition = previous.edition;
        }
        let index = self.index(&set).await?;
        let mut targets = index.operable(if selected.is_empty() && old.is_some() {
            index.pick(&selected)?
        } else {
            index.spread(&mut set, &selected)?
        });
        let waves = staging.apply(&self.cx, &set, &index, &selected, &mut targets)?;
        let planned = self.plan_targets(&set, &index, &targets, (&Sources::default(), &[]), control).await?;
        let is_current = |target: &Target| {
            index.instances.get(&target.instance_key).is_some_and(|each| {
                each.status(set.definition.edition) == belay_core::sets::InstanceStatus::Current
                    && each.overrides == target.overrides
            })
        };
        let is_same = old.as_ref().is_some_and(|old| {
            old.definition.edition == set.definition.edition
                && StackSet { version: old.version, definition: old.definition.clone(), ..set.clone() }
                    == *old
        });
        let (mut plans, mut loss, mut is_idle) = (Vec::new(), None, is_same);
        let mut verification = self.policy.verification.clone();
        for (target, plan) in targets.iter_mut().filter(|target| !target.is_suspended).zip(planned) {
            is_idle &= is_current(target) && plan.0.as_ref().is_ok_and(|plan| plan.is_idle);
            let (plan, review) = plan;
            if let Ok(plan) = &plan {
                verification = plan.verification().clone();
            }
            loss = loss.or(plan.as_ref().ok().and_then(|plan| plan.check_consent().err()));
            target.review = Some(Box::new(review));
            plans.push((target.instance_key.clone(), plan.map(|plan| plan.summary)));
        }
        let changes = plans.iter().filter_map(|(_, plan)| plan.as_ref().ok()).flat_map(|plan| &plan.changes);
        crate::planning::check_replaced(changes, &self.policy.replace)?;
        let action = if targets.iter().all(|target| index.instances.contains_key(&target.instance_key)) {
            RolloutAction::Update
        } else {
            RolloutAction::Create
        };
        Ok(SetPlan {
            is_new: old.is_none(),
            draft: RolloutDraft { set, previous, action, targets },
            selected,
            plans,
            loss,
            is_idle,
            is_staged: !staging.waves.is_empty() || verification.hold || verification.bake_seconds > 0,
            waves,
            verification,
        })
    }

    /// A plan for each target that is not suspended, and what its deployment is then held to. `reviewed`
    /// has the sources of each instance that are settled, and what changes before the operation starts.
    pub(super) async fn plan_targets(
        &self,
        set: &StackSet,
        index: &InstanceIndex,
        targets: &[Target],
        (reviewed, pending_writes): (&Sources, &[PendingWrite]),
        control: &RunControl,
    ) -> Result<Vec<(Result<Plan>, Review)>> {
        let rollout_spec = &self.rollout_spec(set).await?;
        let plan = |target: &Target| {
            let key = &target.instance_key;
            let existing = index.instances.get(key).map(|instance| instance.stack_name.clone());
            let sources = reviewed.members.get(&key.member_name()).cloned().unwrap_or_default();
            let pending_writes = if (&key.account, &key.region) == (&set.home.account, &set.home.region) {
                pending_writes
            } else {
                &[]
            };
            let role = (set.home.partition.as_str(), set.execution_role());
            let run = InstanceRun::new(&self.cx, rollout_spec, role, target.clone(), control);
            async move {
                let stand_in = || format!("StackSet-{}-new", set.name.get(..100).unwrap_or(&set.name));
                let plan =
                    run.foresee(&existing.clone().unwrap_or_else(stand_in), sources, pending_writes).await;
                let mut review = plan.as_ref().map_or_else(|_| Review::nothing(), Plan::review);
                if matches!(set.definition.set_source, SetSource::Module(_)) {
                    // The set keeps the module's files once for all.
                    review.sources.captured.clear();
                }
                if existing.is_none() {
                    review.approved.forget_saved_plans();
                }
                (plan, review)
            }
        };
        Ok(in_parallel(
            targets.iter().filter(|target| !target.is_suspended).map(plan).collect(),
            control.parallel,
        )
        .await)
    }

    /// Records the operation, if the set is still as it was planned from.
    pub async fn deploy(&self, preview: SetPlan, run: &RolloutOptions) -> Result<Rollout> {
        preview.check(run)?;
        let SetPlan { mut draft, selected, is_new, is_staged, waves, verification, .. } = preview;
        let waves =
            Waves { count: waves, is_atomic: run.is_atomic, hold: verification.hold, ..Waves::default() };
        let run = &RolloutOptions { waves: is_staged.then_some(waves), ..run.clone() };

        if is_new {
            if !self
                .cx
                .store(|store, _| store.add_set(&draft.set, self.fence.as_ref()))
                .map_err(|error| overtaken(&draft.set, error))?
            {
                return Err(ApiErrorCode::NameTaken
                    .because(format!("StackSet name {} already exists", draft.set.name)));
            }
            draft.set.version += 1;
        }
        self.record(draft, &selected, run).await
    }

    /// What becomes of the resources of each instance that the plan deletes.
    pub fn contents(&self, plan: &SetDestroyPlan) -> Result<Vec<(InstanceKey, Vec<Change>)>> {
        let (mut all, doomed) = (Vec::new(), std::collections::BTreeSet::from_iter(&plan.instances));
        for instance in self.rollouts().instances(&plan.set, None, usize::MAX)? {
            let id = instance.stack_id.filter(|_| doomed.contains(&instance.instance_key));
            if let Some(record) = id.map(|id| locate::by_id(&self.cx, &id)).transpose()?.flatten() {
                all.push((instance.instance_key, stack_contents(&self.cx, &record, &self.policy, true)?));
            }
        }
        Ok(all)
    }

    /// The instances that `selected` means: all of them, if it is empty.
    pub async fn plan_destroy(
        &self,
        set: StackSet,
        selected: DeploymentTargets,
        retains: bool,
    ) -> Result<SetDestroyPlan> {
        let targets = self.index(&set).await?.pick(&selected)?;
        Ok(SetDestroyPlan {
            instances: targets.into_iter().map(|target| target.instance_key).collect(),
            set,
            selected,
            retains,
        })
    }

    /// Records the operation, unless it would delete an instance that the plan did not show.
    pub async fn destroy(&self, plan: &SetDestroyPlan, run: &RolloutOptions) -> Result<Rollout> {
        let SetDestroyPlan { set, instances, selected, retains } = plan;
        self.submit(&set.id, selected, run, |set| async move {
            let draft = self.draft_deletion(set, selected, *retains).await?;
            match draft.targets.iter().find(|target| instances.binary_search(&target.instance_key).is_err()) {
                Some(new) => Err(Rejection::Stale(format!(
                    "the set has got an instance for {} since",
                    new.instance_key
                ))
                .into()),
                None => Ok(draft),
            }
        })
        .await
    }

    /// Deletes the set itself, if the plan was for all of it and that has `ended` well.
    pub fn finish_destroy(&self, plan: &SetDestroyPlan, ended: &Rollout) -> Result<()> {
        let is_whole = plan.selected.is_empty() && ended.result() == OperationResult::Succeeded;
        if is_whole { self.delete(&plan.set.id) } else { Ok(()) }
    }
}
