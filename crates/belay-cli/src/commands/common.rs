//! What the commands that run operations share.

use belay_core::machine::{OperationResult, Report};
use belay_core::model::OperationPolicy;
use belay_engine::{Recovery, Result, StackRecord};
use serde_json::Value as Json;

use crate::exit::Exit;
use crate::session::Session;
use crate::{render, terminal};

/// Finishes what an earlier run left of the stack, before a command's own work.
pub async fn finish_first(
    session: &Session,
    records: &[StackRecord],
    policy: &OperationPolicy,
) -> Result<Vec<Report>> {
    let recovery = Recovery { recipients: policy.recipients.clone(), ..Recovery::default() };
    let mut reports = Vec::new();
    for record in records {
        let stack = &record.stack;
        terminal::say(&format!(
            "`{}` was left in {}, which has to be finished first.\n",
            stack.name, stack.status
        ));
        session.confirm("Finish it?").await?;
        reports.extend(session.engine.recover(record, &recovery, &session.control).await?);
    }
    Ok(reports)
}

/// Prints what a command was asked for.
pub fn print(session: &Session, json: impl FnOnce() -> Json, text: impl FnOnce() -> String) -> Result<Exit> {
    if session.json { terminal::out_raw(json()) } else { terminal::out(&text()) }.map(|()| Exit::Done)
}

/// A refusal must not hide that the `earlier` work, finished first, left something behind.
pub fn after(earlier: &[Report], result: Result<Exit>) -> Result<Exit> {
    match result {
        Err(error) if earlier.iter().any(|report| report.verdict == OperationResult::NeedsAttention) => {
            render::error(&error);
            Ok(Exit::NeedsAttention)
        }
        result => result,
    }
}

/// An operation's data. What people read of it has been shown as progress.
pub struct Ending {
    pub exit: Exit,
    pub json: Json,
    pub text: String,
}

impl Ending {
    pub fn of(session: &Session, report: &Report) -> Ending {
        let text = if report.verdict == OperationResult::Succeeded {
            render::outputs(&report.stack)
        } else {
            String::new()
        };
        let mut json = render::report_json(report);
        if session.timings {
            let engine = &session.engine;
            let found = engine.by_id(&report.stack.id(None)).and_then(|record| {
                record.map(|record| engine.timeline(&record, report.stack.serial)).transpose()
            });
            match found.map(Option::unwrap_or_default) {
                Ok(timeline) => {
                    terminal::say(&render::timings(&timeline));
                    json["timings"] = serde_json::json!(timeline);
                }
                Err(error) => terminal::warn(&format!("the timings cannot be read: {error}")),
            }
        }
        Ending { exit: report.verdict.into(), json, text }
    }

    pub fn print(self, session: &Session) -> Exit {
        print_result(session, &self.json, &self.text);
        self.exit
    }
}

pub fn conclude(session: &Session, report: &Report) -> Exit {
    Ending::of(session, report).print(session)
}

/// The exit code must tell what became of the stack, so failing to print cannot change it.
pub fn print_result(session: &Session, json: &Json, text: &str) {
    if let Err(error) = if session.json { terminal::out_raw(json) } else { terminal::out(text) } {
        terminal::warn(&error.to_string());
    }
}
