//! Telling people how an operation ended, at least once.

use std::time::Duration;

use belay_core::machine::{OperationResult, Report};
use belay_core::model::{AppName, Author, Recipient, Request, parse_stack_id};
use belay_core::next_step::NextStep;
use belay_core::provider::{BackoffKind, Fault, Unrestored, Wait};
use belay_store::Notice;
use serde_json::json;

use crate::context::{EngineContext, Progress, RunControl};

/// The pauses between tries add up to about this. After that the notice waits for a later run.
const PATIENCE: Duration = Duration::from_secs(2);
/// A notice that has failed for this long is given up, so that a dead address is not tried for ever.
const LIFETIME_MILLIS: i64 = 7 * 24 * 3_600_000;

const MOST_NAMED: usize = 10;

/// What recipients are sent. `text` is what a Slack-style webhook shows.
pub(crate) fn notice(report: &Report, request: &Request) -> String {
    let (kind, next) = (report.kind.as_asked(request), NextStep::of_report(report));
    let (stack, cause) = (&report.stack, report.first_failure().map(ToString::to_string));
    let ending = match report.verdict {
        OperationResult::Held if stack.is_held_for_person() => {
            "is held until someone commits it or rolls it back"
        }
        OperationResult::Held => "waits for its parent",
        OperationResult::Succeeded => "succeeded",
        OperationResult::RolledBack => "ended with everything rolled back",
        OperationResult::NeedsAttention => "needs attention",
    };
    let (name, subject) = match stack.app_name() {
        None => (stack.name.as_str(), format!("{kind} of {}", stack.name)),
        Some(AppName::App(app)) => (app, format!("{kind} of the app {app}")),
        Some(AppName::WithDependencies(name)) => (name, format!("deployment of {name} and its dependencies")),
    };
    let mut text = format!("belay: the {subject} {ending} ({}).", stack.status);
    text.extend(cause.iter().map(|cause| format!(" Cause: {}.", cause.trim_end_matches('.'))));
    if !report.orphans.is_empty() {
        let names =
            report.orphans.iter().take(MOST_NAMED).map(|it| format!("{}/{}", it.stack, it.logical_id));
        let more = if report.orphans.len() > MOST_NAMED { ", and more" } else { "" };
        text += &format!(" Orphans: {} ({}{more}).", report.orphans.len(), Vec::from_iter(names).join(", "));
    }
    let Author { by, commit, message, .. } = &request.author;
    for (label, fact) in [("By", by), ("Commit", commit), ("Message", message)] {
        text.extend(fact.iter().map(|fact| format!(" {label}: {fact}.")));
    }
    text.extend(next.iter().map(|next| format!(" Next: `{}`", next.command)));
    let mut body = json!({
        // Slack reads these three as markup, and a command's output must not be able to page everyone.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "stack": name,
        "account": stack.place.as_ref().map(|place| &place.account),
        "region": stack.place.as_ref().map(|place| &place.region),
        "operation": kind,
        "rollback_to": request.rollback_to,
        "next": next.map(|next| next.command),
        "operation_id": report.operation,
        "outcome": report.verdict,
        "status": stack.status,
        "serial": stack.serial,
        "cause": cause,
        "orphans": report.orphans.iter().map(|orphan| orphan.to_json()).collect::<Vec<_>>(),
    });
    request.author.add_to(&mut body);
    if let Some(app) = stack.app_name() {
        let member = |member: &belay_core::model::AppMember| json!({"key": member.key, "name": parse_stack_id(&member.stack_id).map(|(name, _)| name), "needs": member.needs});
        (body["app"], body["stacks"]) =
            (json!(app.lasts().then_some(name)), report.members.iter().map(member).collect());
    }
    if let Some(is_verified) = report.is_verified {
        (body["verified"], body["differences"]) =
            (is_verified.into(), report.differences.iter().map(Unrestored::to_json).collect());
    }
    body.to_string()
}

/// Delivers what is owed about one stack, or all. A failure is reported, and changes no outcome.
pub async fn deliver_notices(cx: &EngineContext, stack: Option<&str>, control: &RunControl) {
    let warn = |message: String| control.tell(Progress::Warning(&message));
    let notices = match cx.store(|store, host| store.take_notices(stack, host)) {
        Ok(notices) => notices,
        Err(error) => return warn(format!("the notifications that are owed cannot be read: {error}")),
    };
    // A recipient that has just failed is not waited for again, and gets its notices in order.
    let mut failing = Vec::new();
    for notice in notices {
        let (name, is_old) = (&notice.stack, cx.host.now().0 - notice.time.0 > LIFETIME_MILLIS);
        let mut is_done = false;
        if cx.is_confined && matches!(notice.recipient, Recipient::Command { .. }) {
            warn(format!(
                "a notification about `{name}` is a command, which this server does not run; `belay recover` does"
            ));
        } else if !failing.contains(&notice.recipient) {
            let sent = send(cx, &notice).await;
            is_done = sent.is_ok() || is_old;
            if let Err(fault) = sent {
                let then = if is_old {
                    "it is a week old, so it is given up"
                } else {
                    "`belay recover` tries it again"
                };
                warn(format!("a notification about `{name}` was not delivered: {fault}; {then}"));
                failing.extend((!is_old).then(|| notice.recipient.clone()));
            }
        }
        if let Err(error) = cx.store(|store, _| store.return_notice(&notice.id, is_done)) {
            warn(format!("a notification about `{name}` may be sent again: {error}"));
        }
    }
}

async fn send(cx: &EngineContext, notice: &Notice) -> Result<(), Fault> {
    let (mut wait, mut jitter) = (Wait::new(BackoffKind::Retry, PATIENCE, "the recipient"), cx.jitter());
    loop {
        let Err(fault) = cx.host.notify(&notice.recipient, &notice.body).await else { return Ok(()) };
        match wait.next_delay(jitter.f64()) {
            Ok(delay) if fault.may_pass() => tokio::time::sleep(delay).await,
            _ => return Err(fault),
        }
    }
}
