//! Brings a verdict from a holder's records to a prepared member.

use std::collections::BTreeSet;

use belay_core::group::{NextOperation, Verdict, next_operation, stays_held, verdict_when_released};
use belay_core::machine::Report;
use belay_core::model::{Holder, OperationPolicy, Stack, Task};
use belay_core::rules::LeaseState;
use belay_core::sets::Rollout;
use belay_store::StackRecord;

use crate::context::{EngineContext, Error, Result, RunControl, locate};
use crate::driver;

/// Starts whatever the stack has to do under the verdict. `None` if that is nothing.
pub(crate) async fn follow(
    cx: &EngineContext,
    record: &StackRecord,
    verdict: Option<Verdict>,
    mut policy: OperationPolicy,
    skip: BTreeSet<String>,
    control: &RunControl,
) -> Result<Option<Report>> {
    let task = match next_operation(&record.stack, verdict) {
        None => return Ok(None),
        Some(NextOperation::Commit(serial)) => {
            // They decide which retention policy holds for a resource that was renamed and replaced.
            policy.moves = cx.store(|store, _| store.last_policy(&record.key))?.moves;
            let revision = cx.store(|store, _| store.revision(&record.key, serial))?;
            let missing =
                || Error::invalid(format!("the prepared revision of `{}` is missing", record.stack.name));
            Task::Commit(revision.ok_or_else(missing)?.desired)
        }
        Some(NextOperation::Rollback) => Task::Rollback { skip },
        Some(NextOperation::Cleanup) => Task::Cleanup { skip },
        Some(NextOperation::Destroy) => Task::Destroy { skip },
    };
    policy.membership.hold = stays_held(&record.stack, verdict);
    driver::run(cx, record, task, policy, control).await.map(Some)
}

/// The verdict of a prepared stack's holder, if the holder will not bring it itself any more.
pub(crate) fn overdue_verdict(cx: &EngineContext, stack: &Stack) -> Result<Option<Verdict>> {
    Ok(match &stack.holder {
        None | Some(Holder::Person) => None,
        Some(Holder::Rollout(key)) => {
            let rollout = cx.store(|store, _| store.rollout_by_key(key))?;
            let wave = stack
                .place
                .as_ref()
                .map(|place| cx.store(|store, _| store.wave_at(key, place)))
                .transpose()?;
            rollout.verdict_on(wave.unwrap_or(0)).filter(|_| !rollout.is_open())
        }
        Some(Holder::Parent(_)) => {
            let is_released = cx.store(|store, host| store.managing_parent(stack, host))?.is_none();
            is_released.then(|| verdict_when_released(stack.revision.is_none()))
        }
    })
}

/// The same for a rollout that waits for a stack, which has come to rest by skipping the resource.
pub(crate) fn overdue_rollout_verdict(cx: &EngineContext, rollout: &Rollout) -> Result<Option<Verdict>> {
    let Some(holder) = &rollout.holder else { return Ok(None) };
    let Some(record) = locate::by_id(cx, holder)? else { return Ok(Some(Verdict::RollBack)) };
    if record.work != LeaseState::Idle || record.stack.pending.is_some() {
        return Ok(None);
    }
    let objects = cx.store(|store, _| store.objects(&record.key))?;
    let is_committed = objects
        .iter()
        .any(|object| object.is_committed && object.physical_id().as_ref() == Some(&rollout.set));
    Ok(Some(if is_committed { Verdict::Commit } else { Verdict::RollBack }))
}
