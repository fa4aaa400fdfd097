//! Carries out a parent's call as an operation on the child.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::group::Verdict;
use belay_core::model::{Event, OperationPolicy, Pending, Task};
use belay_core::provider::{Action, BackoffKind, Call, Context, Fault, Observed, Outcome, Wait};
use belay_core::rules::Rejection;
use belay_store::StackRecord;

use super::children::{Children, name_of};
use super::planning::{attributes, origin, origin_in_0_1, plan_within};
use crate::context::{EngineContext, Error, Progress, Result, RunControl, locate};
use crate::driver::{self, MemberReadings, Resumption};
use crate::group;

/// One call on one child.
struct ChildCall<'a> {
    children: &'a Children,
    call: &'a Call,
    name: String,
    control: RunControl,
}

pub(super) async fn carry_out(
    children: &Children,
    call: &Call,
    cx: &dyn Context,
    is_settling: bool,
) -> Outcome {
    let name = match name_for(children, call, cx, is_settling).await {
        Ok(name) => name,
        Err(outcome) => return outcome,
    };
    let readings = MemberReadings::default();
    let control = control_for(&children.parent.control, &call.subject.marks.logical_id, readings.clone());
    let child_call = ChildCall { children, call, name, control };
    // The child stops when its parent no longer wants the call, and is awaited all the same.
    let watch = async {
        let mut wait = Wait::new(BackoffKind::Retry, Duration::MAX, "the nested stack");
        while cx.pause(&mut wait).await.is_ok() {}
        child_call.control.stop.cancel();
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = EngineContext::while_store_is_away(&child_call.control, |_| child_call.run(is_settling)) => result,
        never = watch => never,
    };
    readings.report(call, cx);
    result.unwrap_or_else(|error| match error {
        // A sibling that imports from this child may be about to be deleted too.
        Error::Rejected(Rejection::Export(cause)) if call.action == Action::Delete => {
            Outcome::Refused(Fault::transient(cause))
        }
        Error::Rejected(
            Rejection::Stale(cause) | Rejection::StaleImport(cause) | Rejection::Export(cause),
        ) => Outcome::Refused(Fault::permanent(cause)),
        Error::Interrupted { .. } | Error::Store(_) => Outcome::Unknown(Fault::transient(error.to_string())),
        Error::Rejected(Rejection::OtherHost { .. }) => Outcome::Unknown(Fault::transient(error.to_string())),
        error if error.is_race() => Outcome::Unknown(Fault::transient(error.to_string())),
        error => Outcome::Refused(error.into_fault()),
    })
}

async fn name_for(
    children: &Children,
    call: &Call,
    cx: &dyn Context,
    is_settling: bool,
) -> std::result::Result<String, Outcome> {
    if let Some(name) = name_of(&call.subject).or_else(|| cx.checkpoint().expose_text().map(String::from)) {
        return Ok(name);
    }
    match call.action {
        Action::Create if is_settling => Err(Outcome::Refused(Fault::interrupted("it had not begun"))),
        Action::Create => {
            let name = children.free_name(&call.subject.marks.logical_id);
            let name = name.map_err(|error| Outcome::Refused(error.into_fault()))?;
            cx.save(name.as_str().into()).await.map(|()| name).map_err(Outcome::Refused)
        }
        _ => Err(Outcome::Gone),
    }
}

/// Shows the child's progress as part of the parent's.
fn control_for(parent: &RunControl, logical_id: &str, readings: MemberReadings) -> RunControl {
    let (outer, prefix) = (parent.observer.clone(), logical_id.to_owned());
    let observer = move |progress: Progress<'_>| match progress {
        Progress::Event(event) if !event.is_of_stack => {
            let logical_id = format!("{prefix}/{}", event.logical_id);
            outer(Progress::Event(&Event { logical_id, ..event.clone() }));
        }
        Progress::Waiting { logical_id, what, is_throttled } => {
            outer(Progress::Waiting { logical_id: &format!("{prefix}/{logical_id}"), what, is_throttled });
        }
        Progress::Event(_) => {}
        Progress::Ended(report) => readings.add(report),
        other => outer(other),
    };
    RunControl {
        parallel: parent.parallel,
        fence: parent.fence.clone(),
        withdraws_consent: parent.withdraws_consent,
        permission_changes: parent.permission_changes.clone(),
        observer: Arc::new(observer),
        ..RunControl::default()
    }
}

impl ChildCall<'_> {
    async fn run(&self, is_settling: bool) -> Result<Outcome> {
        let (cx, call) = (&self.children.cx, self.call);
        let Some(mut child) = self.child().await? else {
            return match call.action {
                Action::Create if is_settling => Ok(Outcome::Refused(Fault::interrupted("it had not begun"))),
                Action::Create => self.deploy(&call.subject.inputs).await.and_then(|()| self.outcome()),
                _ => Ok(Outcome::Gone),
            };
        };
        let was_deployed = child.stack.parent.as_ref().is_some_and(|by| by.call == call.token);
        let verdict = call.approval.members.verdict;
        // An earlier commit of the parent comes first, however late it reaches the child.
        if call.action == Action::Finish
            || (verdict == Some(Verdict::Commit) && !was_deployed && child.stack.held.is_some())
        {
            self.follow(&child, verdict).await?;
            child = locate::reload(cx, &child)?;
        }
        match &call.action {
            Action::Create | Action::Update { .. } if was_deployed => {}
            Action::Create => {
                return Err(Fault::permanent(format!("the stack `{}` already exists", self.name)).into());
            }
            Action::Update { to, .. } if call.approval.undoing && self.is_in_force(&child, to)? => {
                self.follow(&child, Some(Verdict::Restore)).await?
            }
            Action::Update { to, .. } => self.deploy(to).await?,
            Action::Delete => {
                let policy =
                    OperationPolicy { keeps_data: !call.approval.may_lose_data, ..self.policy(false) };
                let task = Task::Destroy { skip: BTreeSet::new() };
                driver::run(cx, &child, task, policy, &self.control).await?;
            }
            Action::Finish => {}
        }
        self.outcome()
    }

    /// The child, with any interrupted operation finished. `None` if it is gone, or is the parent's no more.
    async fn child(&self) -> Result<Option<StackRecord>> {
        let cx = &self.children.cx;
        let record = match &self.call.subject.observed {
            None => self.children.find(&self.name)?,
            Some(observed) => {
                // Its resources may well exist, in the records of another store.
                let unknown = || {
                    Error::refused(
                        format!("this store has no record of the nested stack `{}`", self.name),
                        "bring its state here with `belay state push`",
                    )
                };
                let record = locate::by_id(cx, &observed.physical_id.to_string())?.ok_or_else(unknown)?;
                Some(record).filter(|record| !record.stack.is_deleted() && record.stack.parent.is_some())
            }
        };
        let Some(record) = record else { return Ok(None) };
        driver::resume(cx, &record, Resumption::default(), &self.control).await?;
        Ok(Some(locate::reload(cx, &record)?).filter(|record| !record.stack.is_deleted()))
    }

    fn policy(&self, hold: bool) -> OperationPolicy {
        let mut policy = self.children.policy(&self.call.subject.marks.logical_id, &self.call.token, hold);
        policy.skips_checks |= self.call.approval.undoing;
        policy
    }

    fn is_in_force(&self, child: &StackRecord, inputs: &Value) -> Result<bool> {
        let Some(serial) = child.stack.revision else { return Ok(false) };
        let revision = self.children.cx.store(|store, _| store.revision(&child.key, serial))?;
        let origins = [origin(inputs), origin_in_0_1(inputs)];
        Ok(revision
            .is_some_and(|revision| origins.iter().any(|origin| origin.same_as(&revision.desired.origin))))
    }

    async fn deploy(&self, inputs: &Value) -> Result<()> {
        let ChildCall { children, call, name, control } = self;
        let policy = self.policy(true);
        let mut plan = plan_within(children, name, inputs, &call.approval.members, policy).await?;
        // Even with nothing to change, the child must record which inputs it has now.
        plan.is_idle = false;
        driver::apply(&children.cx, plan, control).await.map(drop)
    }

    async fn follow(&self, child: &StackRecord, verdict: Option<Verdict>) -> Result<()> {
        let policy = self.policy(false);
        group::follow(&self.children.cx, child, verdict, policy, BTreeSet::new(), &self.control)
            .await
            .map(drop)
    }

    /// Reads the outcome off the child as it is now.
    fn outcome(&self) -> Result<Outcome> {
        let Some(record) = self.children.find(&self.name)? else { return Ok(Outcome::Gone) };
        let stack = self.children.cx.store(|store, _| store.stack(&record.key))?;
        let outputs = stack.held.as_ref().map_or(&stack.outputs, |held| &held.outputs);
        let unfinished = stack.pending.is_some_and(|pending| pending != Pending::Destroy);
        let observed =
            Observed { attributes: attributes(outputs), unfinished, ..Observed::new(stack.id(None)) };
        // The cleanup of an earlier commit is retried with the parent's own.
        let is_restored =
            stack.pending == Some(Pending::Cleanup) && matches!(self.call.action, Action::Update { .. });
        let is_done = stack.pending.is_none() || stack.awaits_verdict() || is_restored;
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
