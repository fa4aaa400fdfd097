//! Takes a call from its last checkpoint to its outcome.

use std::path::Path;

use belay_core::Value;
use belay_core::provider::{Action, Call, Context, Fault, Note, Outcome};

use super::checkpoint::ModuleCheckpoint;
use super::destroy::destroy;
use super::folder::{FolderName, WorkingFolder};
use super::forward::forward;
use super::intent::SavedPreview;
use super::record::{DeferredRemovals, ModuleRecord};
use super::remake::remake_missing;
use super::rescue::rescue;
use super::session::ModuleSession;
use super::stored::unseal;
use super::undo::{finish_undo, undo};
use crate::properties::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModuleMode {
    Perform,
    /// Only collect the result of an earlier `perform`.
    Settle,
}

pub async fn drive(run_dir: &Path, call: &Call, cx: &dyn Context, purpose: ModuleMode) -> Outcome {
    let opened = async {
        let saved: Option<SavedPreview> = unseal(&call.approval.preview)?;
        let record = resume(call, &cx.checkpoint(), saved.as_ref())?;
        let mut folder = WorkingFolder::open(run_dir, &record.ledger.folder).await?;
        folder.credentials = cx.environment().await?;
        folder.claim().map_err(folder.io_fault())?;
        if record.running.is_none() {
            folder.stop_stale_job().await?;
        }
        Ok((saved, record, folder))
    };
    let (saved, record, folder) = match opened.await {
        Ok(opened) => opened,
        Err(fault) if cx.checkpoint().is_null() => return Outcome::Refused(fault),
        Err(fault) => return Outcome::Unknown(fault),
    };
    let mut session = ModuleSession { call, cx, folder: &folder, record, ephemeral: Vec::new() };
    let ended = walk(&mut session, saved, purpose).await;
    let rescued = rescue(&mut session, inputs(call)).await;
    if session.record.running.is_some() || rescued.is_err() {
        let cut_off = || Fault::interrupted("Terraform's state could not be collected");
        return Outcome::Unknown(rescued.and(ended).err().unwrap_or_else(cut_off));
    }

    let outcome = outcome(call, session.record, ended).unwrap_or_else(Outcome::Unknown);
    let is_gone =
        outcome == Outcome::Gone || (call.action == Action::Create && matches!(outcome, Outcome::Refused(_)));
    let cleaned = if is_gone { folder.remove() } else { folder.clean() };
    match cleaned.and_then(|()| folder.stage.written()) {
        Ok(Some(written)) if call.action != Action::Finish => cx.note(Note::Message(written)),
        Ok(_) => {}
        Err(error) => {
            cx.note(Note::Message(format!("files with secrets may be left: {}", folder.io_fault()(error))));
        }
    }
    outcome
}

fn inputs(call: &Call) -> &Value {
    if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs }
}

fn resume(call: &Call, checkpoint: &Value, saved: Option<&SavedPreview>) -> Result<ModuleCheckpoint, Fault> {
    if let Some(record) = ModuleCheckpoint::read(checkpoint)? {
        return Ok(record);
    }
    let mut ledger = ModuleRecord::of(&call.subject)?.unwrap_or_else(|| {
        let source = text(inputs(call), "Source").unwrap_or_default();
        let own = || FolderName::new(call.subject.marks.object.as_str(), Path::new(&source));
        ModuleRecord::new(saved.map_or_else(own, |saved| saved.folder.clone()))
    });
    ledger.layers.iter_mut().for_each(|layer| layer.is_committed |= call.approval.follows_commit);
    Ok(ModuleCheckpoint::new(ledger))
}

async fn walk(
    session: &mut ModuleSession<'_>,
    saved: Option<SavedPreview>,
    purpose: ModuleMode,
) -> Result<(), Fault> {
    let call = session.call;
    let collected = session.collect(false).await;
    if session.record.running.is_some() {
        return collected;
    }
    if let Some(verdict) = &session.record.verdict {
        return verdict.clone();
    }
    if purpose == ModuleMode::Settle {
        return Err(Fault::interrupted("belay stopped before Terraform had finished"));
    }
    rescue(session, inputs(call)).await?;
    match &call.action {
        Action::Update { to, .. } if call.approval.undoing => undo(session, to).await,
        Action::Create | Action::Update { .. } => forward(session, inputs(call), saved).await,
        Action::Finish => finish(session).await,
        Action::Delete => {
            let ledger = &session.record.ledger;
            let targets = &ledger.state.keys(|_| true) - &ledger.imported();
            destroy(session, &targets).await
        }
    }
}

async fn finish(session: &mut ModuleSession<'_>) -> Result<(), Fault> {
    session.record.touched = true;
    finish_undo(session).await?;
    // The work is committed, so the undo record goes whether or not the deletes succeed.
    let ledger = &mut session.record.ledger;
    ledger.layers.clear();
    ledger.state = ledger.state.without(&ledger.held.forgets);
    let deletes = ledger.held.deletes.clone();
    destroy(session, &deletes).await?;
    remake_missing(session).await?;
    session.record.ledger.held = DeferredRemovals::default();
    Ok(())
}

fn outcome(call: &Call, record: ModuleCheckpoint, ended: Result<(), Fault>) -> Result<Outcome, Fault> {
    let mut observed = record.ledger.observed(call.subject.marks.object.as_str())?;
    if call.action == Action::Delete {
        let imported = record.ledger.imported();
        observed.parts.retain(|part| !imported.iter().any(|key| key.address == part.address));
    }
    Ok(match ended {
        Ok(()) if call.action == Action::Delete => Outcome::Gone,
        Ok(()) => Outcome::Applied(observed),
        Err(fault) if record.touched => Outcome::Partial(Some(observed), fault),
        Err(fault) => Outcome::Refused(fault),
    })
}
