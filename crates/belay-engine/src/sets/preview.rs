//! What deploying a set would do to each of its instances, and then doing no more than that.

use belay_core::change::Summary;
use belay_core::model::Task;
use belay_core::sets::{InstanceKey, Rollout, RolloutAction, StackSet, Target};

use super::StackSets;
use super::definition::SetRequest;
use super::requests::{RolloutDraft, RolloutOptions, overtaken};
use super::target::InstanceRun;
use super::targeting::DeploymentTargets;
use crate::control::RunControl;
use crate::drafting::in_parallel;
use crate::error::{ApiErrorCode, Error, Result};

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
}

impl SetPlan {
    pub fn set(&self) -> &StackSet {
        &self.draft.set
    }
}

impl StackSets {
    /// Plans every target: those that `aim` means, which get instances if they have none, or else all that exist.
    pub async fn preview(
        &self,
        name: &str,
        order: &SetRequest,
        selected: DeploymentTargets,
        control: &RunControl,
    ) -> Result<SetPlan> {
        let old = self.find(name)?;
        let mut set = match &old {
            Some(old) => {
                self.admit(old, &RolloutOptions::default()).map(|_| self.revise(old.clone(), order))?.await?
            }
            None => self.draft(name, order).await?,
        };
        let previous = old.as_ref().map(|old| old.definition.clone());
        if let Some(previous) = previous.as_ref().filter(|previous| {
            (&previous.set_source, &previous.parameters, &previous.options)
                == (&set.definition.set_source, &set.definition.parameters, &set.definition.options)
        }) {
            set.definition.edition = previous.edition;
        }
        let field = self.field(&set).await?;
        let mut targets = field.operable(if selected.is_empty() && old.is_some() {
            field.pick(&selected)?
        } else {
            field.spread(&mut set, &selected)?
        });
        let rollout_spec = self.rollout_spec(&set).await?;
        let plan = |target: &Target| {
            let instance = field.instances.get(&target.instance_key);
            let unborn = || format!("StackSet-{}-new", set.name.get(..100).unwrap_or(&set.name));
            let name = instance.map_or_else(unborn, |instance| instance.stack_name.clone());
            let instance_run = InstanceRun::new(
                &self.engine,
                &rollout_spec,
                (&set.home.partition, set.execution_role()),
                target.clone(),
                control,
            );
            async move { instance_run.foresee(&name).await }
        };
        let planned = in_parallel(
            targets.iter().filter(|target| !target.is_suspended).map(plan).collect(),
            control.parallel,
        )
        .await;
        let is_current = |target: &Target| {
            field.instances.get(&target.instance_key).is_some_and(|each| {
                each.status(set.definition.edition) == belay_core::sets::InstanceStatus::Current
            })
        };
        let is_same =
            old.as_ref().is_some_and(|old| StackSet { version: old.version, ..set.clone() } == *old);
        let (mut plans, mut loss, mut is_idle) = (Vec::new(), None, is_same);
        for (target, plan) in targets.iter_mut().filter(|target| !target.is_suspended).zip(planned) {
            is_idle &= is_current(target) && plan.as_ref().is_ok_and(|plan| plan.is_idle);
            if let Ok(plan) = &plan {
                loss = loss.or(plan.check_consent().err());
                target.reviewed = if let Task::Deploy(deployment) = &plan.operation.task {
                    Some(deployment.allowed.clone())
                } else {
                    None
                };
            }
            plans.push((target.instance_key.clone(), plan.map(|plan| plan.summary)));
        }
        let action = if targets.iter().all(|target| field.instances.contains_key(&target.instance_key)) {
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
        })
    }

    /// Records the operation, if the set is still as it was planned from.
    pub async fn deploy(&self, preview: SetPlan, run: &RolloutOptions) -> Result<Rollout> {
        let SetPlan { mut draft, selected, is_new, loss, .. } = preview;
        loss.map_or(Ok(()), Err)?;
        if is_new {
            if !self
                .engine
                .store(|store, _| store.add_set(&draft.set))
                .map_err(|error| overtaken(&draft.set, error))?
            {
                return Err(ApiErrorCode::NameTaken
                    .because(format!("StackSet name {} already exists", draft.set.name)));
            }
            draft.set.version += 1;
        }
        self.record(draft, &selected, run).await
    }

    /// The instances that `aim` means: all of them, if it is empty.
    pub async fn reached(&self, set: &StackSet, selected: &DeploymentTargets) -> Result<Vec<InstanceKey>> {
        Ok(self.field(set).await?.pick(selected)?.into_iter().map(|target| target.instance_key).collect())
    }
}
