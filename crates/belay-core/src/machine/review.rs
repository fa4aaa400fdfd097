//! Holds each step of a deployment, and its commit, to the reviewed plan.

use super::state::State;
use crate::converge::{Decision, Direction};
use crate::model::{Disposition, Failure, Lifecycle, Object, Task};
use crate::provider::Fault;
use crate::review::{Approved, ApprovedAction, Step};

impl State {
    /// `None` where no review applies, as in a rollback.
    pub fn approved(&self) -> Option<&Approved> {
        match &self.operation.task {
            Task::Deploy(deployment) if self.pass.direction == Direction::Forward => {
                Some(&deployment.approved)
            }
            _ => None,
        }
    }

    pub fn check_step(&self, logical_id: &str, decision: &Decision<'_>) -> Result<(), Fault> {
        let Some(approved) = self.approved() else { return Ok(()) };
        let step = match decision {
            Decision::Create(None) => Step::Create(logical_id),
            _ => Step::Change(logical_id, decision.needs()),
        };
        // A resource that turned out to be missing is made again, and what refers to it must follow.
        if !(self.vanished && decision.needs() <= ApprovedAction::Update) {
            approved.check(step)?;
        }
        let deleted = match decision {
            Decision::Create(Some(replacement)) => {
                Some(replacement.of).filter(|old| self.deletes_original(old))
            }
            Decision::Clear(clearance) => {
                Some(clearance.obstacle).filter(|obstacle| self.is_worth_keeping(obstacle))
            }
            _ => None,
        };
        deleted.map_or(Ok(()), |object| approved.check(Step::Delete(&object.review_key())))
    }

    /// The first resource that the commit would delete although no review showed that.
    pub fn check_commit(&self) -> Result<(), Failure> {
        let Some(approved) = self.approved() else { return Ok(()) };
        let is_removed = |object: &&Object| self.pass.position(object.logical_id()).is_none();
        for object in self.objects.iter().filter(is_removed).filter(|object| self.deletes_original(object)) {
            let failure = |fault| Failure { logical_id: Some(object.logical_id().to_owned()), fault };
            approved.check(Step::Delete(&object.review_key())).map_err(failure)?;
        }
        Ok(())
    }

    fn deletes_original(&self, object: &Object) -> bool {
        object.is_in_use()
            && self.pass.serves_as(object).is_some()
            && self.pass.disposition(object) == Disposition::Delete
    }

    fn is_worth_keeping(&self, object: &Object) -> bool {
        object.is_whole()
            && match object.lifecycle {
                Lifecycle::Bound | Lifecycle::Spare => self.pass.serves_as(object).is_some(),
                lifecycle => lifecycle != Lifecycle::Leaving(Disposition::Delete),
            }
    }
}
