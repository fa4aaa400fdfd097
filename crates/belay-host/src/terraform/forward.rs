//! A create or an update: applies the reviewed plan, and records how to undo it.

use std::collections::BTreeSet;

use belay_core::Value;
use belay_core::provider::{Action, Fault};

use super::cli::TerraformCli;
use super::config::{Config, Pins, digest};
use super::data_types::holds_data;
use super::destroy::destroy;
use super::existing_state;
use super::intent::{ApplyIntent, PreviewDecision, ReviewedApply, SavedPreview, basis, draft};
use super::plan::TfAction;
use super::record::{InstanceOrigin, UncommittedApply, origins};
use super::session::{Apply, ModuleSession};
use super::snapshot::ModuleSnapshot;
use super::state::{TfKeys, TfState};
use super::syntax::locked_versions;
use super::view::StateView;

pub async fn forward(
    session: &mut ModuleSession<'_>,
    inputs: &Value,
    saved: Option<SavedPreview>,
) -> Result<(), Fault> {
    let (pins, course) = saved.map_or_else(
        || (session.record.ledger.pins.clone(), PreviewDecision::Open),
        |it| (it.pins, it.course),
    );
    let shown = match course {
        PreviewDecision::TakeOver(state) => return take_over(session, inputs, state, pins),
        PreviewDecision::Apply(shown) => Some(*shown),
        PreviewDecision::Open => None,
    };
    if session.call.action == Action::Create && shown.is_none() && !session.record.touched {
        existing_state::refuse(session.folder, inputs, &session.call.subject.marks.stack).await?;
    }

    let half_made = session.record.ledger.half_made();
    let planned_from = session.state().without(&half_made);
    let now = basis(&digest(inputs), session.state())?;
    let is_fresh = !session.record.touched;
    destroy(session, &half_made).await?;
    match shown {
        Some(shown) if is_fresh && shown.basis == now => {
            let tool = resume(session, inputs, &shown).await?;
            apply(session, &tool, inputs, pins, &planned_from, shown.intent).await
        }
        stale => {
            let (mut tool, pins) = session.tool(inputs, &pins, true).await?;
            let state = session.state().clone();
            let intent = draft(&mut tool, &state).await?.intent;
            permit(session, &intent, stale.as_ref().map(|shown| &shown.intent))?;
            apply(session, &tool, inputs, pins, &state, intent).await
        }
    }
}

fn take_over(
    session: &mut ModuleSession<'_>,
    inputs: &Value,
    state: TfState,
    pins: Pins,
) -> Result<(), Fault> {
    let ledger = &mut session.record.ledger;
    let imported = state.managed().map(|instance| instance.slot.address()).collect();
    ledger.layers =
        vec![UncommittedApply { inputs: inputs.clone(), imported, ..UncommittedApply::default() }];
    ledger.sensitive.extend(Config::new(inputs)?.secrets());
    (ledger.state, ledger.pins) = (state, pins);
    Ok(())
}

/// Restores the folder to what it was in the preview.
async fn resume<'a>(
    session: &ModuleSession<'a>,
    inputs: &Value,
    shown: &ReviewedApply,
) -> Result<TerraformCli<'a>, Fault> {
    let mut tool = session.stage(Config::new(inputs)?)?;
    tool.sensitive.extend(shown.sensitive.iter().cloned());
    tool.init(session.state(), &locked_versions(&shown.lock), false).await?;
    tool.write_lock(&shown.lock)?;
    for (path, entry) in &ModuleSnapshot::unpack(&shown.produced)?.0 {
        session.folder.stage.write(path, entry).map_err(session.folder.io_fault())?;
    }
    Ok(tool)
}

/// Refuses a plan made during the call that goes beyond what was approved.
fn permit(
    session: &ModuleSession<'_>,
    intent: &ApplyIntent,
    approved: Option<&ApplyIntent>,
) -> Result<(), Fault> {
    let origins = origins(&session.record.ledger.layers);
    let is_own = |address: &str| matches!(origins.get(address), Some(InstanceOrigin::Created));
    let work = intent.verbs.iter().filter(|(address, verb)| *verb != TfAction::Keep && !is_own(address));
    let Some(approved) = approved else {
        let losing = work.filter(|(_, verb)| matches!(verb, TfAction::Replace | TfAction::Delete));
        let later = session.state().among(&intent.hidden).filter(|it| holds_data(&it.slot.type_name));
        // A hidden instance has its address from before any move.
        let is_deleted = |address: &String| {
            let moved = intent.moves.get(address).map(|slot| slot.address());
            intent.held.deletes.iter().any(|key| key.address == *moved.as_ref().unwrap_or(address))
        };
        let later =
            later.map(|it| it.slot.address()).filter(|address| is_deleted(address) && !is_own(address));
        let losing: Vec<_> = losing.map(|(address, _)| address.clone()).chain(later).collect();
        if losing.is_empty() || session.call.approval.may_lose_data {
            return Ok(());
        }
        let message = format!(
            "{}: it would be deleted with any data in it, which the plan could not show",
            losing.join(", ")
        );
        return Err(Fault::permanent(message).with_detail("pass `--allow-data-loss` to accept that"));
    };

    let shown: BTreeSet<_> = approved.verbs.iter().map(|(address, verb)| (address, *verb)).collect();
    // A replacement that was interrupted may have any of its steps left.
    let fits =
        |address, verb| shown.contains(&(address, verb)) || shown.contains(&(address, TfAction::Replace));
    let later = intent.held.deletes.iter().filter(|key| !approved.held.deletes.contains(key));
    let later = later.map(|key| (&key.address, TfAction::Delete)).filter(|(address, _)| !is_own(address));
    match work
        .map(|(address, verb)| (address, *verb))
        .chain(later)
        .find(|&(address, verb)| !fits(address, verb))
    {
        None => Ok(()),
        Some((address, _)) => {
            Err(Fault::permanent(format!("{address}: Terraform now plans a change to it that was not shown"))
                .with_detail("plan again, and review the change"))
        }
    }
}

/// `state` is what `intent` was planned from.
async fn apply(
    session: &mut ModuleSession<'_>,
    tool: &TerraformCli<'_>,
    inputs: &Value,
    pins: Pins,
    state: &TfState,
    intent: ApplyIntent,
) -> Result<(), Fault> {
    let (call, ledger) = (session.call, &mut session.record.ledger);
    ledger.layers.push(UncommittedApply {
        from: (call.action != Action::Create).then(|| digest(&call.subject.inputs)),
        former_pins: ledger.pins.clone(),
        former_held: ledger.held.clone(),
        may_lose_data: call.approval.may_lose_data,
        inputs: inputs.clone(),
        ..intent.layer.clone()
    });
    ledger.undone = None;
    ledger.pins.extend(pins);
    // Moved at once, so that the layer's addresses hold even if Terraform never saves.
    ledger.state.rename(&intent.moves);
    ledger.held = intent.held.clone();
    let hidden: TfKeys = &intent.held.deletes | &intent.held.forgets;
    let view = StateView { hidden, ..StateView::default() };
    if !intent.has_work {
        return Ok(());
    }
    let apply = Apply { view, making: intent.making.clone(), is_last: true };
    session.apply(tool, &state.without(&intent.hidden), &intent.plan_file()?, apply).await
}
