//! Destroys chosen instances and no others.
//!
//! `destroy -target` also takes whatever refers to a target. So each plan is read first, and one
//! that holds anything more is made again from a state that lacks those instances.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::model::Status;
use belay_core::provider::{Fault, Note};

use super::checkpoint::Apply;
use super::cli::TerraformCli;
use super::declared::DeclaredBlocks;
use super::named_types::have_same_name;
use super::plan::{TfAction, TfPlan};
use super::session::ModuleSession;
use super::state::{BUILT_IN, TfInstance, TfKey, TfKeys, TfState};
use super::view::StateView;

/// Destroys each of `targets` with the newest configuration that declares it, whose provisioners and
/// providers it needs. Continues after a failure, and returns the first.
pub async fn destroy(session: &mut ModuleSession<'_>, targets: &TfKeys) -> Result<(), Fault> {
    forget_twins(session, targets);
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

/// Drops each target that is the same resource as an instance which stays, since its delete would take both.
fn forget_twins(session: &mut ModuleSession<'_>, targets: &TfKeys) {
    let place = |it: &TfInstance| (it.slot.type_name.clone(), it.shared.get("provider").to_string());
    let mut staying: BTreeMap<_, Vec<_>> =
        session.state().among(targets).map(|it| (place(it), Vec::new())).collect();
    for instance in
        session.state().managed().filter(|it| !targets.contains(&it.key()) && it.provider() != BUILT_IN)
    {
        staying
            .entry(place(instance))
            .and_modify(|all| all.push((instance.slot.address(), instance.attributes())));
    }
    let (mut twins, secrets) = (TfKeys::new(), session.secrets());
    for target in session.state().among(targets) {
        let own = target.attributes();
        let is_twin = |(_, other): &&(String, _)| {
            (own["id"].is_string() && own == *other) || have_same_name(&target.slot.type_name, &own, other)
        };
        if let Some((address, _)) = staying.get(&place(target)).and_then(|all| all.iter().find(is_twin)) {
            let reason = Some(format!("it is the same resource as `{address}`, so it was left alone"));
            let mut note = Note::Part { part: target.part(), status: Status::DeleteSkipped, reason };
            secrets.redact_note(&mut note);
            session.cx.note(note);
            twins.insert(target.key());
        }
    }
    session.record.touched |= !twins.is_empty();
    session.record.ledger.state = session.state().without(&twins);
}

async fn destroy_with(session: &mut ModuleSession<'_>, inputs: &Value, targets: TfKeys) -> Result<(), Fault> {
    let ledger = &session.record.ledger;
    let (mut tool, _) = session.tool(inputs, &ledger.pins, true).await?;
    if session.call.approval.undoing || targets.is_subset(&ledger.half_made()) {
        DeclaredBlocks::read(session.folder)?.unprotect(session.folder)?;
    }
    let successors: TfKeys =
        ledger.layers.iter().flat_map(|layer| layer.successors.iter().cloned()).collect();

    let mut rounds = vec![(targets, TfKeys::new())];
    while let Some((targets, hidden)) = rounds.pop() {
        let view = view(&targets, hidden.clone(), &successors);
        let mut shown = view.show(session.state());
        // The provider then empties the bucket itself.
        let buckets = shown
            .instances
            .iter_mut()
            .filter(|it| it.slot.type_name == "aws_s3_bucket" && it.slot.is_managed());
        for bucket in buckets.filter(|_| session.call.approval.empties_buckets) {
            bucket.own.set_within("attributes", "force_destroy", true);
        }
        let as_shown = |key: &TfKey| {
            if view.promoted.contains(key) { TfKey::current(&key.address) } else { key.clone() }
        };
        let aimed: TfKeys = targets.iter().map(as_shown).collect();
        let plan = plan(&mut tool, &shown, &aimed).await?;
        let to_delete = plan.steps.iter().filter(|step| step.verb() != TfAction::Keep);
        let unrelated = &to_delete.map(|step| step.former_key()).collect::<TfKeys>() - &aimed;
        if unrelated.is_empty() {
            session
                .apply(
                    &tool,
                    &shown,
                    &plan.file,
                    Apply { view, steps: plan.planned_steps(), ..Apply::default() },
                )
                .await?;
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
        let first =
            &session.state().keys(|it| it.dependencies().iter().any(|on| blocks.contains(on))) & &targets;
        if first.is_empty() || first == targets {
            rounds.push((targets, &hidden | &unrelated));
        } else {
            rounds.extend([(&targets - &first, hidden.clone()), (first, hidden)]);
        }
    }
    Ok(())
}

/// Terraform takes a deposed instance only together with the one in service, so that one is hidden.
/// A successor that a rollback has deposed takes its place.
fn view(targets: &TfKeys, mut hidden: TfKeys, successors: &TfKeys) -> StateView {
    let mut promoted = BTreeMap::new();
    for key in
        targets.iter().filter(|key| key.deposed.is_some() && !targets.contains(&TfKey::current(&key.address)))
    {
        hidden.insert(TfKey::current(&key.address));
        promoted.extend(successors.contains(key).then(|| (&key.address, key.clone())));
    }
    StateView { hidden, promoted: promoted.into_values().collect(), destroying: true, ..StateView::default() }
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
