//! `orphans`, `orphans dismiss` and `sweep`.

use belay_core::machine::OrphanView;
use belay_core::model::{OperationPolicy, OrphanReason, Recipient};
use belay_engine::{Error, LeaseState, Result, Sweep};

use super::common::{finish_first, print_result};
use crate::exit::Exit;
use crate::session::Session;
use crate::{render, terminal};

pub fn list(session: &Session, stack: Option<&str>) -> Result<Exit> {
    let orphans = session.engine.orphans(stack)?;
    if session.json {
        terminal::out_raw(orphans.iter().map(OrphanView::to_json).collect::<serde_json::Value>())?;
    } else if orphans.is_empty() {
        terminal::say("No orphans.\n");
    } else {
        terminal::out(&render::orphans(&orphans))?;
    }
    Ok(Exit::Done)
}

fn show(sweeps: &[Sweep]) -> usize {
    let orphans: Vec<_> = sweeps.iter().flat_map(|sweep| sweep.orphans.iter().cloned()).collect();
    terminal::say(&render::orphans(&orphans));
    orphans.len()
}

pub async fn sweep(
    session: &Session,
    stack: Option<&str>,
    retained: bool,
    recipients: Vec<Recipient>,
) -> Result<Exit> {
    let policy = OperationPolicy { recipients, ..OperationPolicy::default() };
    let mut exit = Exit::Done;
    let first = session.engine.plan_sweep(stack, retained)?;
    let is_only = first.len() == 1;
    let mut fail = |error| {
        render::error(&error);
        // With several stacks, others may well have been changed, which exit 1 would deny.
        exit = exit.max(if is_only { Exit::of_error(&error) } else { Exit::NeedsAttention });
    };
    for sweep in first.into_iter().filter(|sweep| sweep.record.work == LeaseState::Interrupted) {
        finish_first(session, &[sweep.record], &policy).await.map(drop).unwrap_or_else(&mut fail);
    }
    let sweeps = session.engine.plan_sweep(stack, retained)?;
    if sweeps.is_empty() {
        terminal::say("Nothing to sweep.\n");
    } else {
        session.confirm(&format!("Delete {}?", render::count(show(&sweeps), "orphan"))).await?;
    }
    let mut reports = Vec::new();
    for sweep in &sweeps {
        session
            .engine
            .sweep(sweep, policy.clone(), &session.control)
            .await
            .map(|more| reports.extend(more))
            .unwrap_or_else(&mut fail);
    }
    let left = session
        .engine
        .orphans(stack)?
        .into_iter()
        .filter(|orphan| orphan.reason == OrphanReason::Retained)
        .count();
    if left > 0 && !retained {
        terminal::hint(&format!("`--retained` would also delete {}", render::count(left, "retained object")));
    }
    print_result(session, &reports.iter().map(render::report_json).collect(), "");
    Ok(reports.iter().map(|report| Exit::from(report.verdict).wanting_rollback()).fold(exit, Exit::max))
}

/// A module's parts share one record, so dismissing one would lose track of the others.
fn refuse_unnamed(dismissals: &[Sweep], names: &[String]) -> Result<()> {
    let is_named = |orphan: &OrphanView| {
        let spellings =
            [Some(orphan.logical_id.as_str()), Some(orphan.id.as_str()), orphan.physical_id.as_deref()];
        names.iter().any(|name| spellings.contains(&Some(name)))
    };
    let others = dismissals.iter().flat_map(|it| &it.orphans).filter(|orphan| !is_named(orphan));
    let others: Vec<_> = others.map(|orphan| orphan.logical_id.as_str()).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Error::refused(
        format!("that would also take `{}` off the list", others.join("`, `")),
        "what is left of a module is dismissed as a whole: name all of it, once it is dealt with",
    ))
}

pub async fn dismiss(session: &Session, stack: &str, names: &[String]) -> Result<Exit> {
    let dismissals = session.engine.plan_dismissal(stack, names)?;
    refuse_unnamed(&dismissals, names)?;
    session
        .confirm(&format!(
            "Take {} off the list, deleting nothing?",
            render::count(show(&dismissals), "orphan")
        ))
        .await?;
    let mut reports = Vec::new();
    for dismissal in &dismissals {
        reports.push(render::report_json(&session.engine.dismiss(dismissal, &session.control).await?));
    }
    print_result(session, &reports.into(), "");
    Ok(Exit::Done)
}
