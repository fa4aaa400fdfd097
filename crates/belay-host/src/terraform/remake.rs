//! Makes a new instance again if the delete of an old one took it along.
//!
//! Two addresses can stand for one resource, as when a renamed block attaches the same policy again.

use std::collections::BTreeSet;

use belay_core::provider::{Fault, Note};

use super::checkpoint::Apply;
use super::plan::{TfAction, TfPlan};
use super::session::ModuleSession;
use super::state::part;

pub async fn remake_missing(session: &mut ModuleSession<'_>) -> Result<(), Fault> {
    let (ledger, state) = (&session.record.ledger, session.state().clone());
    if ledger.held.at_risk.is_empty() {
        return Ok(());
    }
    let (mut tool, _) = session.tool(&session.call.subject.inputs, &ledger.pins, true).await?;
    let read = tool.refresh(&state).await?;
    let readings = read.readings();
    let missing: BTreeSet<_> =
        ledger.held.at_risk.iter().filter(|it| !readings.contains_key(it.as_str())).cloned().collect();
    if missing.is_empty() {
        return Ok(());
    }
    let targets: Vec<_> = missing.iter().map(|address| format!("-target={address}")).collect();
    let plan = tool.plan(&state, &Vec::from_iter(targets.iter().map(String::as_str))).await?;
    let names = Vec::from_iter(missing.iter().map(String::as_str)).join(", ");
    if !only_creates(&plan, &missing) {
        return Err(Fault::permanent(format!(
            "{names}: it went with the resource that it took the place of"
        ))
        .with_detail("deploy again to make it anew"));
    }
    session
        .cx
        .note(Note::Message(format!("{names} went with what it took the place of, so it is made again")));
    let steps = plan.planned_steps();
    let making = steps.iter().map(|step| part(&step.slot.address(), &step.slot.type_name, None)).collect();
    session.apply(&tool, &state, &plan.file, Apply { making, steps, ..Apply::default() }).await
}

fn only_creates(plan: &TfPlan, addresses: &BTreeSet<String>) -> bool {
    let mut work = plan.steps.iter().filter(|step| step.is_work());
    plan.actions.is_empty()
        && work.all(|step| step.verb() == TfAction::Create && addresses.contains(&step.slot.address()))
}
