//! Carries out a parent's call as an operation on the child.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::model::{Event, Pending, Task};
use belay_core::provider::{Action, BackoffKind, Call, Context, Fault, Observed, Outcome, Wait};
use belay_store::{LeaseState, StackRecord};

use super::planning::{attributes, name_of, origin};
use super::{ParentContext, fault_of};
use crate::control::{Progress, RunControl};
use crate::error::{Error, Result};
use crate::recover::Recovery;

/// One call on one child.
struct ChildCall<'a> {
    family: &'a ParentContext,
    call: &'a Call,
    name: String,
    control: RunControl,
}

impl ParentContext {
    /// The stack of that name at the parent's place, unless it is deleted.
    pub(super) fn child(&self, name: &str) -> Result<Option<StackRecord>> {
        let lives = self.engine.store(|store, host| store.stacks(Some(name), host))?;
        let is_here =
            |record: &StackRecord| record.stack.place.is_none() || record.stack.place == self.parent.place;
        Ok(lives.into_iter().find(|record| !record.stack.is_deleted() && is_here(record)))
    }

    pub(super) async fn carry_out(&self, call: &Call, cx: &dyn Context, is_settling: bool) -> Outcome {
        let name = match self.name_for(call, cx, is_settling).await {
            Ok(name) => name,
            Err(outcome) => return outcome,
        };
        let rollout_spec =
            ChildCall { family: self, call, name, control: self.control_for(&call.subject.marks.logical_id) };
        // The child stops when its parent no longer wants the call, and is awaited all the same.
        let watch = async {
            let mut wait = Wait::new(BackoffKind::Retry, Duration::MAX, "the nested stack");
            while cx.pause(&mut wait).await.is_ok() {}
            rollout_spec.control.stop.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = rollout_spec.persist(is_settling) => result,
            never = watch => never,
        };
        result.unwrap_or_else(|error| match error {
            // A sibling that imports from it may be on its way out too.
            Error::Store(belay_store::Error::Export(cause)) if call.action == Action::Delete => {
                Outcome::Refused(Fault::transient(cause))
            }
            Error::Store(belay_store::Error::Stale(cause) | belay_store::Error::Export(cause)) => {
                Outcome::Refused(Fault::permanent(cause))
            }
            Error::Store(belay_store::Error::Protected { .. }) => Outcome::Refused(fault_of(error)),
            Error::CutOff { .. } | Error::Store(_) => Outcome::Unknown(Fault::transient(error.to_string())),
            error => Outcome::Refused(fault_of(error)),
        })
    }

    async fn name_for(
        &self,
        call: &Call,
        cx: &dyn Context,
        is_settling: bool,
    ) -> std::result::Result<String, Outcome> {
        if let Some(name) = name_of(&call.subject).or_else(|| cx.checkpoint().expose_text().map(String::from))
        {
            return Ok(name);
        }
        match call.action {
            Action::Create if is_settling => Err(Outcome::Refused(Fault::interrupted("it had not begun"))),
            Action::Create => {
                let name = self.free_name(&call.subject.marks.logical_id);
                let name = name.map_err(|error| Outcome::Refused(fault_of(error)))?;
                cx.save(name.as_str().into()).await.map(|()| name).map_err(Outcome::Refused)
            }
            _ => Err(Outcome::Gone),
        }
    }

    /// Shows the child's progress as part of the parent's.
    fn control_for(&self, logical_id: &str) -> RunControl {
        let (outer, prefix) = (self.control.observer.clone(), logical_id.to_owned());
        let observer = move |progress: Progress<'_>| match progress {
            Progress::Event(event) if !event.is_of_stack => {
                let logical_id = format!("{prefix}/{}", event.logical_id);
                outer(Progress::Event(&Event { logical_id, ..event.clone() }));
            }
            Progress::Waiting { logical_id, what, is_throttled } => {
                outer(Progress::Waiting {
                    logical_id: &format!("{prefix}/{logical_id}"),
                    what,
                    is_throttled,
                });
            }
            Progress::Event(_) | Progress::Ended(_) => {}
            other => outer(other),
        };
        RunControl { parallel: self.control.parallel, observer: Arc::new(observer), ..RunControl::default() }
    }
}

impl ChildCall<'_> {
    /// Waits for a store that is away.
    async fn persist(&self, is_settling: bool) -> Result<Outcome> {
        loop {
            match self.run(is_settling).await {
                Err(Error::Store(belay_store::Error::Unreachable(_))) => {
                    tokio::time::sleep(crate::engine::RECONNECT_EVERY).await
                }
                result => return result,
            }
        }
    }

    async fn run(&self, is_settling: bool) -> Result<Outcome> {
        let (call, undoing) = (self.call, self.call.approval.undoing);
        let child = self.child().await?;
        let was_done =
            |child: &StackRecord| child.stack.parent.as_ref().is_some_and(|by| by.call == call.token);
        match (&call.action, &child) {
            (Action::Create | Action::Update { .. }, Some(child)) if was_done(child) => {}
            (Action::Create, Some(_)) => {
                return Err(Fault::permanent(format!("the stack `{}` already exists", self.name)).into());
            }
            (Action::Create, None) if is_settling => {
                return Ok(Outcome::Refused(Fault::interrupted("it had not begun")));
            }
            (Action::Create, None) => self.deploy(&call.subject.inputs).await?,
            (_, None) => return Ok(Outcome::Gone),
            (Action::Update { to, .. }, Some(child)) if undoing && self.is_in_force(child, to)? => {
                let is_restored =
                    child.stack.pending == Some(Pending::Rollback) && child.stack.awaits_parent();
                if !is_restored && !matches!(child.stack.pending, None | Some(Pending::Cleanup)) {
                    self.task(child, Task::Rollback { skip: BTreeSet::new() }, true).await?;
                }
            }
            (Action::Update { to, .. }, Some(_)) => self.deploy(to).await?,
            (Action::Finish, Some(child)) => self.finish(child).await?,
            (Action::Delete, Some(child)) => {
                self.task(child, Task::Destroy { skip: BTreeSet::new() }, false).await?
            }
        }
        self.outcome()
    }

    /// The child, with any interrupted operation finished. `None` too if the name is another stack's by now.
    async fn child(&self) -> Result<Option<StackRecord>> {
        let Some(record) = self.family.child(&self.name)? else { return Ok(None) };
        let known = self.call.subject.observed.as_ref().map(|observed| &observed.physical_id);
        if known.is_some_and(|id| !id.same_as(&record.stack.id(None).into())) {
            return Ok(None);
        }
        if record.work == LeaseState::Idle {
            return Ok(Some(record));
        }
        self.family.engine.resume(&record, &Recovery::default(), &self.control).await?;
        self.family.child(&self.name)
    }

    fn is_in_force(&self, child: &StackRecord, inputs: &Value) -> Result<bool> {
        let Some(serial) = child.stack.revision else { return Ok(false) };
        let revision = self.family.engine.store(|store, _| store.revision(&child.key, serial))?;
        Ok(revision.is_some_and(|revision| revision.desired.origin.same_as(&origin(inputs))))
    }

    async fn deploy(&self, inputs: &Value) -> Result<()> {
        let ChildCall { family, call, name, control } = self;
        let mut policy = family.child_policy(&call.token, true)?;
        policy.allow_data_loss |= call.approval.may_lose_data;
        let mut plan = family.plan_within(name, inputs, &call.approval.preview, policy).await?;
        // Even with nothing to change, the child must record which inputs it has now.
        plan.is_idle = false;
        family.engine.apply(plan, control).await.map(drop)
    }

    /// Tells the child the verdict. A parent that has rolled back wants what its own revision has, which
    /// is the held deployment only if an earlier commit never reached the child.
    async fn finish(&self, child: &StackRecord) -> Result<()> {
        let skip = BTreeSet::new();
        let goes_back = self.call.approval.undoing && self.is_in_force(child, &self.call.subject.inputs)?;
        let task = match (child.stack.pending, &child.stack.held) {
            (Some(Pending::Verdict), Some(held)) if !goes_back => {
                let revision =
                    self.family.engine.store(|store, _| store.revision(&child.key, held.revision))?;
                Task::Commit(
                    revision.ok_or_else(|| Fault::permanent("its held revision is missing"))?.desired,
                )
            }
            (Some(Pending::Verdict | Pending::Decision | Pending::Rollback), _) => Task::Rollback { skip },
            (Some(Pending::Cleanup), _) => Task::Cleanup { skip },
            (Some(Pending::Destroy) | None, _) => return Ok(()),
        };
        self.task(child, task, false).await
    }

    async fn task(&self, child: &StackRecord, task: Task, hold: bool) -> Result<()> {
        let policy = self.family.child_policy(&self.call.token, hold)?;
        self.family.engine.run(child, task, policy, &self.control).await.map(drop)
    }

    /// Reads the outcome off the child as it is now.
    fn outcome(&self) -> Result<Outcome> {
        let Some(record) = self.family.child(&self.name)? else { return Ok(Outcome::Gone) };
        let stack = self.family.engine.store(|store, _| store.stack(&record.key))?;
        let outputs = stack.held.as_ref().map_or(&stack.outputs, |held| &held.outputs);
        let unfinished = stack.pending.is_some_and(|pending| pending != Pending::Destroy);
        let observed =
            Observed { attributes: attributes(outputs), unfinished, ..Observed::new(stack.id(None)) };
        let is_done = stack.pending.is_none() || stack.awaits_parent();
        if is_done && self.call.action != Action::Delete {
            return Ok(Outcome::Applied(observed));
        }
        let failure = stack.stuck.as_ref().or(stack.cause.as_ref());
        let (cause, detail) =
            failure.map(|failure| (failure.to_string(), failure.fault.detail.clone())).unzip();
        let message = format!(
            "the nested stack `{}` is in {}: {}",
            stack.name,
            stack.status,
            cause.unwrap_or_default()
        );
        Ok(Outcome::Partial(
            Some(observed),
            Fault::permanent(message).with_detail(detail.flatten().unwrap_or_default()),
        ))
    }
}
