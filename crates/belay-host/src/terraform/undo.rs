//! Rolls back uncommitted work on a module that existed before.
//!
//! 1. The old configuration is applied to a state without what the work added, so it needs none of the new
//!    providers, and instances that came to refer to the additions drop those references first.
//! 2. The additions are then destroyed with the configuration that made them. That waits for the rollback's
//!    cleanup where it can, since other resources of the stack may depend on them.
//! 3. What the work imported is only forgotten, and what it moved is moved back.
//! 4. Nothing else is created or destroyed, even if the old configuration no longer agrees with the state.
//! 5. The old configuration is [steered](super::steering) to what was there, and the result is read back.

use belay_core::Value;
use belay_core::provider::{Fault, Note};

use super::config::digest;
use super::destroy::destroy;
use super::read_back::read_back;
use super::record::UncommittedApply;
use super::restore::restore;
use super::session::ModuleSession;
use super::uncommitted::{UncommittedWork, assume_unanswered_updates, swap_back};

pub async fn undo(session: &mut ModuleSession<'_>, to: &Value) -> Result<(), Fault> {
    let layers = &session.record.ledger.layers;
    let target_digest = Some(digest(to));
    let exact = layers.iter().position(|layer| layer.from == target_digest && !layer.is_committed);
    // A variable is not what it was if the rollback has had to make its source again.
    let is_open =
        |layer: &UncommittedApply| layer.from.is_some() && layer.overwritten.is_some() && !layer.is_committed;
    let first = exact.or_else(|| layers.iter().position(is_open)).unwrap_or(layers.len());
    swap_back(&mut session.record.ledger, first);
    assume_unanswered_updates(&mut session.record.ledger, first);
    let ledger = &session.record.ledger;
    let mut work = UncommittedWork::towards(ledger, first, to);
    // With no layer from these inputs, only the old configuration says what was there.
    work.overwritten
        .take_if(|_| first == ledger.layers.len() && digest(to) != digest(&session.call.subject.inputs));
    let has_destroyed = !work.destroyed.is_empty();

    // A half-made replacement blocks the original. If the work destroyed anything, an addition may hold its
    // name, or depend on what must now be replaced again.
    let mut early = &ledger.half_made() - &work.created(&ledger.state);
    if has_destroyed {
        early.extend(work.loose(&ledger.state));
    }
    let cleared = destroy(session, &early).await;
    let is_clear = (&session.record.ledger.half_made() - &work.created(session.state())).is_empty();
    let restored = match &cleared {
        Err(fault) if fault.may_pass() || !is_clear => Err(fault.clone()),
        _ => restore(session, to, &work, false).await,
    };
    if restored.as_ref().is_err_and(Fault::may_pass) {
        return restored;
    }
    let state = session.state();
    let late = &if restored.is_ok() { work.created(state) } else { work.loose(state) } - &early;
    if restored.is_ok() && cleared.is_ok() && !has_destroyed && !late.is_empty() {
        work.restore_values(&mut session.record.ledger);
        session.record.ledger.undone = Some(first);
        // The reading follows the deletes.
        session.cx.note(Note::ReadBack { differences: Vec::new(), is_complete: true });
        return Ok(());
    }
    let destroyed = destroy(session, &late).await;
    restored.and(cleared).and(destroyed)?;
    if has_destroyed && !late.is_empty() {
        // Destroying an addition that shared a name with a restored instance has destroyed that instance too.
        restore(session, to, &work, true).await?;
    }

    work.restore_values(&mut session.record.ledger);
    conclude(session, to, work).await
}

async fn conclude(
    session: &mut ModuleSession<'_>,
    to: &Value,
    mut work: UncommittedWork,
) -> Result<(), Fault> {
    // The rollback's own updates are read back too.
    if work.overwritten.is_some() {
        work.overwritten = UncommittedWork::since(&session.record.ledger, work.first).overwritten;
    }
    read_back(session, to, &work).await?;
    work.forget(&mut session.record.ledger);
    Ok(())
}

/// Destroys the additions that [`undo`] left for the cleanup, if it did.
pub async fn finish_undo(session: &mut ModuleSession<'_>) -> Result<(), Fault> {
    let Some(first) = session.record.ledger.undone else { return Ok(()) };
    let call = session.call;
    let work = UncommittedWork::towards(&session.record.ledger, first, &call.subject.inputs);
    destroy(session, &work.created(session.state())).await?;
    conclude(session, &call.subject.inputs, work).await
}
