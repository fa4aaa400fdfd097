//! Destroys chosen instances and no others.
//!
//! `destroy -target` also takes whatever refers to a target. So each plan is read first, and one
//! that holds anything more is made again from a state that lacks those instances.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::Fault;

use super::cli::TerraformCli;
use super::config::Config;
use super::plan::{TfAction, TfPlan};
use super::session::{Apply, ModuleSession};
use super::state::{TfKeys, TfState};
use super::view::StateView;

/// Destroys each of `targets` with the newest configuration that declares it, whose provisioners and
/// providers it needs. Continues after a failure, and returns the first.
pub async fn destroy(session: &mut ModuleSession<'_>, targets: &TfKeys) -> Result<(), Fault> {
    let mut groups: BTreeMap<Option<usize>, TfKeys> = BTreeMap::new();
    for key in session.state().among(targets).map(|instance| instance.key()) {
        let layer =
            session.record.ledger.layers.iter().rposition(|layer| layer.declared.contains(&key.address));
        groups.entry(layer).or_default().insert(key);
    }
    let mut outcome = Ok(());
    // What only an older configuration knows may depend on what a newer one knows, never the reverse.
    for (layer, group) in groups {
        let layer = layer.map(|index| &session.record.ledger.layers[index]);
        let inputs = layer.map_or(&session.call.subject.inputs, |layer| &layer.inputs).clone();
        let destroyed = destroy_with(session, &inputs, group).await;
        if destroyed.as_ref().is_err_and(Fault::may_pass) {
            return destroyed;
        }
        outcome = outcome.and(destroyed);
    }
    outcome
}

async fn destroy_with(session: &mut ModuleSession<'_>, inputs: &Value, targets: TfKeys) -> Result<(), Fault> {
    let mut config = Config::new(inputs)?;
    let ledger = &session.record.ledger;
    if session.call.approval.undoing || targets.is_subset(&ledger.half_made()) {
        config.unprotect();
    }
    let mut tool = session.stage(config)?;
    tool.init(&ledger.state, &ledger.pins, true).await?;

    let mut rounds = vec![(targets, TfKeys::new())];
    while let Some((targets, hidden)) = rounds.pop() {
        let view = StateView { hidden, destroying: true, ..StateView::default() };
        let shown = view.show(session.state());
        let plan = plan(&mut tool, &shown, &targets).await?;
        let to_delete = plan.steps.iter().filter(|step| step.verb() != TfAction::Keep);
        let unrelated = &to_delete.map(|step| step.former_key()).collect::<TfKeys>() - &targets;
        if unrelated.is_empty() {
            session.apply(&tool, &shown, &plan.file, Apply { view, ..Apply::default() }).await?;
            if let Some(left) = session.state().among(&targets).next() {
                return Err(Fault::permanent(format!(
                    "{}: Terraform did not destroy it",
                    left.slot.address()
                )));
            }
            continue;
        }
        let blocks: BTreeSet<_> = shown.among(&unrelated).map(|it| it.slot.block()).collect();
        if blocks.is_empty() {
            return Err(Fault::permanent("Terraform's plan would destroy more than it was asked to"));
        }
        // A target may need another instance in the state, to configure its provider.
        let first = &shown.keys(|it| it.dependencies().iter().any(|on| blocks.contains(on))) & &targets;
        if first.is_empty() || first == targets {
            rounds.push((targets, &view.hidden | &unrelated));
        } else {
            rounds.extend([(&targets - &first, view.hidden.clone()), (first, view.hidden)]);
        }
    }
    Ok(())
}

async fn plan(tool: &mut TerraformCli<'_>, shown: &TfState, targets: &TfKeys) -> Result<TfPlan, Fault> {
    let is_all = shown.keys(|_| true) == *targets;
    let targets: BTreeSet<_> =
        targets.iter().filter(|_| !is_all).map(|key| format!("-target={}", key.address)).collect();
    let mut flags: Vec<_> = targets.iter().map(String::as_str).chain(["-destroy"]).collect();
    let fault = match tool.plan(shown, &flags).await {
        Ok(plan) => return Ok(plan),
        Err(fault) => fault,
    };
    // One unreadable instance, such as a node that never came up, must not keep the others from being
    // destroyed.
    flags.push("-refresh=false");
    tool.plan(shown, &flags).await.map_err(|_| fault)
}
