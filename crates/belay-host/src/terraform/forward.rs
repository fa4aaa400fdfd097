//! A create or an update: applies the reviewed plan, and records how to undo it.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::{Action, Fault};

use super::checkpoint::Apply;
use super::cli::TerraformCli;
use super::config::{Config, Pins, digest};
use super::data_types::holds_data;
use super::destroy::destroy;
use super::existing_state;
use super::intent::{ApplyIntent, PreviewDecision, ReviewedApply, SavedPreview, basis, draft, replace_flags};
use super::plan::TfAction;
use super::record::{InstanceOrigin, UncommittedApply, origins};
use super::session::ModuleSession;
use super::snapshot::ModuleSnapshot;
use super::state::{TfKey, TfKeys, TfState};
use super::syntax::locked_versions;
use super::view::StateView;

pub async fn forward(
    session: &mut ModuleSession<'_>,
    inputs: &Value,
    saved: Option<SavedPreview>,
) -> Result<(), Fault> {
    let (pins, course, shown_deletes) = saved.map_or_else(
        || (session.record.ledger.pins.clone(), PreviewDecision::Open, None),
        |it| (it.pins, it.course, Some(it.shown_deletes)),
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
        Some(shown) if is_fresh && shown.basis == now && shown.intent.steps.is_some() => {
            let tool = resume(session, inputs, &shown).await?;
            apply(session, &tool, inputs, pins, &planned_from, shown.intent).await
        }
        stale => {
            let (mut tool, pins) = session.tool(inputs, &pins, true).await?;
            let state = session.state().clone();
            let flags = stale.as_ref().map(|shown| replace_flags(&shown.replace, &state)).unwrap_or_default();
            let flags = Vec::from_iter(flags.iter().map(String::as_str));
            let intent = draft(&mut tool, &state, &flags).await?.intent;
            match stale {
                Some(shown) => permit(session, &intent, &shown.intent)?,
                None => permit_unplanned(session, &intent, shown_deletes.as_ref())?,
            }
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
    let mut tool = session.stage(inputs)?;
    tool.sensitive.extend(shown.sensitive.iter().cloned());
    tool.init(session.state(), &locked_versions(&shown.lock), false).await?;
    tool.write_lock(&shown.lock)?;
    for (path, entry) in &ModuleSnapshot::unpack(&shown.produced)?.0 {
        session.folder.stage.write(path, entry).map_err(session.folder.io_fault())?;
    }
    Ok(tool)
}

/// The addresses at which uncommitted work has created an instance.
fn own_addresses(session: &ModuleSession<'_>) -> BTreeSet<String> {
    let origins = origins(&session.record.ledger.layers).into_iter();
    origins
        .filter(|(_, origin)| matches!(origin, InstanceOrigin::Created))
        .map(|(address, _)| address)
        .collect()
}

/// For a module whose variables were unknown in the review: refuses each loss that the review did not show.
fn permit_unplanned(
    session: &ModuleSession<'_>,
    intent: &ApplyIntent,
    shown_deletes: Option<&BTreeMap<String, bool>>,
) -> Result<(), Fault> {
    let early = intent.verbs.iter().filter(|(_, verb)| matches!(verb, TfAction::Replace | TfAction::Delete));
    let mut losing: BTreeSet<_> = early.map(|(address, _)| address.clone()).collect();
    for instance in session.state().among(&intent.hidden) {
        // A hidden instance has its address from before any move.
        let former = instance.slot.address();
        let address = intent.moves.get(&former).map_or(former.clone(), |slot| slot.address());
        let is_replaced = intent.layer.set_aside.iter().any(|key| key.address == address);
        let is_allowed = match shown_deletes.map(|shown| shown.get(&former)) {
            // Admission has checked the consent for a certain delete.
            Some(Some(true)) => true,
            Some(None) if !is_replaced => false,
            _ => !holds_data(&instance.slot.type_name),
        };
        if !is_allowed && intent.held.deletes.iter().any(|key| key.address == address) {
            losing.insert(former);
        }
    }
    let losing = Vec::from_iter(&losing - &own_addresses(session));
    if losing.is_empty() || session.call.approval.may_lose_data {
        return Ok(());
    }
    let message = format!(
        "{}: it would be deleted with any data in it, which the plan could not show",
        losing.join(", ")
    );
    Err(Fault::permanent(message).with_detail("pass `--allow-data-loss` to accept that"))
}

/// Refuses a plan made during the call that goes beyond what was approved.
fn permit(session: &ModuleSession<'_>, intent: &ApplyIntent, approved: &ApplyIntent) -> Result<(), Fault> {
    let own = own_addresses(session);
    let is_own = |address: &str| own.contains(address);
    let work = intent.verbs.iter().filter(|(address, verb)| *verb != TfAction::Keep && !is_own(address));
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
        .map(|(address, _)| address)
        .or(intent.actions.difference(&approved.actions).next())
    {
        None => Ok(()),
        Some(address) => {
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
        former_variables: call.subject.inputs.get("Variables").cloned().unwrap_or_default(),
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
    for key in &intent.layer.set_aside {
        ledger.state.set_deposed(&TfKey::current(&key.address), key.deposed.as_deref());
    }
    let at_risk = &ledger.held.at_risk & &intent.layer.declared;
    ledger.held = intent.held.clone();
    ledger.held.at_risk.extend(at_risk);
    let hidden: TfKeys = &intent.held.deletes | &intent.held.forgets;
    let view = StateView { hidden, ..StateView::default() };
    // Only an apply fills in what the journal could not tell of a recovered instance.
    if !intent.has_work && !session.record.touched {
        return Ok(());
    }
    let apply = Apply {
        view,
        making: intent.making.clone(),
        is_last: true,
        steps: intent.steps.clone().unwrap_or_default(),
    };
    session.apply(tool, &state.without(&intent.hidden), &intent.plan_file()?, apply).await
}
