//! What deploying a set would do to each of its instances, and then doing no more than that.

use belay_core::change::Summary;
use belay_core::model::Task;
use belay_core::sets::{Action, Rollout, Spot, StackSet, Target};

use super::Sets;
use super::definition::SetOrder;
use super::requests::{Draft, Run, overtaken};
use super::target::Mission;
use super::targeting::Aim;
use crate::control::Control;
use crate::drafting::in_parallel;
use crate::error::{Denial, Error, Result};

pub struct Preview {
    draft: Draft,
    aim: Aim,
    is_new: bool,
    /// Each target's changes, or why it has no plan. A suspended account has neither.
    pub plans: Vec<(Spot, Result<Summary>)>,
    /// Why it may not run without consent to lose data.
    pub loss: Option<Error>,
    /// Whether the set and all its targets are as they should be already.
    pub is_idle: bool,
}

impl Preview {
    pub fn set(&self) -> &StackSet {
        &self.draft.set
    }
}

impl Sets {
    /// Plans every target: those that `aim` means, which get instances if they have none, or else all that exist.
    pub async fn preview(
        &self,
        name: &str,
        order: &SetOrder,
        aim: Aim,
        control: &Control,
    ) -> Result<Preview> {
        let old = self.find(name)?;
        let mut set = match &old {
            Some(old) => self.admit(old, &Run::default()).map(|_| self.revise(old.clone(), order))?.await?,
            None => self.draft(name, order).await?,
        };
        let previous = old.as_ref().map(|old| old.definition.clone());
        if let Some(previous) = previous.as_ref().filter(|previous| {
            (&previous.blank, &previous.parameters, &previous.options)
                == (&set.definition.blank, &set.definition.parameters, &set.definition.options)
        }) {
            set.definition.edition = previous.edition;
        }
        let field = self.field(&set).await?;
        let mut targets = field.operable(if aim.is_empty() && old.is_some() {
            field.pick(&aim)?
        } else {
            field.spread(&mut set, &aim)?
        });
        let errand = self.errand(&set).await?;
        let plan = |target: &Target| {
            let instance = field.instances.get(&target.spot);
            let unborn = || format!("StackSet-{}-new", set.name.get(..100).unwrap_or(&set.name));
            let name = instance.map_or_else(unborn, |instance| instance.stack_name.clone());
            let mission = Mission::new(
                &self.engine,
                &errand,
                (&set.home.partition, set.execution_role()),
                target.clone(),
                control,
            );
            async move { mission.foresee(&name).await }
        };
        let planned = in_parallel(
            targets.iter().filter(|target| !target.is_suspended).map(plan).collect(),
            control.parallel,
        )
        .await;
        let is_current = |target: &Target| {
            field.instances.get(&target.spot).is_some_and(|each| {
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
            plans.push((target.spot.clone(), plan.map(|plan| plan.summary)));
        }
        let action = if targets.iter().all(|target| field.instances.contains_key(&target.spot)) {
            Action::Update
        } else {
            Action::Create
        };
        Ok(Preview {
            is_new: old.is_none(),
            draft: Draft { set, previous, action, targets },
            aim,
            plans,
            loss,
            is_idle,
        })
    }

    /// Records the operation, if the set is still as it was planned from.
    pub async fn deploy(&self, preview: Preview, run: &Run) -> Result<Rollout> {
        let Preview { mut draft, aim, is_new, loss, .. } = preview;
        loss.map_or(Ok(()), Err)?;
        if is_new {
            if !self
                .engine
                .store(|store, _| store.add_set(&draft.set))
                .map_err(|error| overtaken(&draft.set, error))?
            {
                return Err(
                    Denial::NameTaken.because(format!("StackSet name {} already exists", draft.set.name))
                );
            }
            draft.set.version += 1;
        }
        self.record(draft, &aim, run).await
    }

    /// The instances that `aim` means: all of them, if it is empty.
    pub async fn reached(&self, set: &StackSet, aim: &Aim) -> Result<Vec<Spot>> {
        Ok(self.field(set).await?.pick(aim)?.into_iter().map(|target| target.spot).collect())
    }
}
