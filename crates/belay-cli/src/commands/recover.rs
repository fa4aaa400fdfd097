//! `recover`, and `rollback` of a failure.

use belay_core::machine::OperationResult;
use belay_core::model::{OperationPolicy, Pending};
use belay_engine::{Error, LeaseState, Recovery, Result};

use super::common::{conclude, print_result};
use crate::exit::Exit;
use crate::session::Session;
use crate::{render, terminal};

/// It does not ask: it only finishes what someone has already approved.
pub async fn recover(session: &Session, name: Option<&str>, recovery: &Recovery) -> Result<Exit> {
    let records = match session.engine.unfinished(name).await {
        // It may have been killed before it had recorded anything, and so before it had changed anything.
        Err(Error::NoSuchStack(name)) => {
            if session.engine.all_sets()?.iter().all(|set| set.name != name) {
                terminal::warn(&format!("there is no stack `{name}` in this state"));
            }
            Vec::new()
        }
        records => records?,
    };
    let mut rollouts = session.engine.open_rollouts()?;
    rollouts.retain(|rollout| name.is_none_or(|name| rollout.set.split(':').next() == Some(name)));
    if records.is_empty() && rollouts.is_empty() {
        terminal::say("Nothing to recover.\n");
    }
    session.engine.deliver_notices(name, &session.control).await;
    let (mut exit, mut reports) = (Exit::Done, Vec::new());
    for rollout in &rollouts {
        if recovery.rollback {
            session.engine.stop_rollout(rollout)?;
        }
        exit = exit.max(match super::sets::watch(session, rollout).await {
            Ok(ended) => {
                reports.push(render::sets::rollout_json(
                    &ended,
                    &session.engine.targets(&ended, None, usize::MAX)?,
                ));
                ended.verdict().into()
            }
            Err(error) => {
                render::error(&error);
                Exit::NeedsAttention
            }
        });
    }
    // The rollouts have finished their own stacks.
    let records =
        if rollouts.is_empty() || name.is_some() { records } else { session.engine.unfinished(None).await? };
    for record in &records {
        let stack = &record.stack.name;
        let outcome = match &record.work {
            LeaseState::Running(owner) if name.is_none() => {
                terminal::say(&format!("`{stack}` is being changed by {owner}, and was left alone.\n"));
                continue;
            }
            _ if session.control.stop.is_cancelled() => Exit::NeedsAttention,
            _ => match session.engine.recover(record, recovery, &session.control).await {
                Ok(Some(report)) => {
                    reports.push(render::report_json(&report));
                    report.verdict.into()
                }
                Ok(None) if record.stack.pending == Some(Pending::Decision) => {
                    terminal::warn(&format!("`{stack}` has a failure that was kept for inspection"));
                    terminal::hint(&render::advice(&record.stack).unwrap_or_default());
                    Exit::NeedsAttention
                }
                Ok(None) => Exit::Done,
                Err(error) => {
                    render::error(&error);
                    if name.is_some() { Exit::of_error(&error) } else { Exit::NeedsAttention }
                }
            },
        };
        exit = exit.max(outcome);
    }
    print_result(session, &reports.into(), "");
    Ok(exit)
}

pub async fn undo(session: &Session, name: &str, policy: OperationPolicy) -> Result<Exit> {
    let recovery = Recovery {
        rollback: true,
        retain_on_rollback: policy.retain_on_rollback,
        recipients: policy.recipients,
        ..Recovery::default()
    };
    let record = session.engine.find_failure(name).await?;
    session.confirm(&format!("Undo the unfinished change to `{name}`?")).await?;
    Ok(match session.engine.recover(&record, &recovery, &session.control).await? {
        Some(report) if report.verdict == OperationResult::Succeeded => {
            terminal::hint(&format!(
                "nothing was undone; `belay rollback {name} --to SERIAL` returns to an earlier revision"
            ));
            conclude(session, &report).max(Exit::NeedsAttention)
        }
        Some(report) => conclude(session, &report).wanting_rollback(),
        None => Exit::Done,
    })
}
