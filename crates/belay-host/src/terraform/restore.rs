//! Applies the old configuration, steered to what was there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_core::Value;
use belay_core::provider::Fault;

use super::checkpoint::Apply;
use super::cli::TerraformCli;
use super::intent::{ApplyIntent, PlannedApply, draft};
use super::plan::TfAction;
use super::record::DeferredRemovals;
use super::session::ModuleSession;
use super::state::{TfKey, TfState, block_of};
use super::steering::{RecordedInstance, Steering};
use super::uncommitted::UncommittedWork;

pub async fn restore(
    session: &mut ModuleSession<'_>,
    to: &Value,
    work: &UncommittedWork,
    only_if_missing: bool,
) -> Result<(), Fault> {
    reinstate(&mut session.record.ledger.state);
    let shown = |session: &ModuleSession<'_>| work.view(session.state()).show(session.state());
    let mut tool = session.stage(to)?;
    tool.steering = steering(&shown(session), work).map(Arc::new);
    tool.init(&shown(session), &work.pins, true).await?;
    let mut whole = draft(&mut tool, &shown(session), &[]).await?;
    let triggers = triggers(&whole, session.state(), work);
    if !triggers.is_empty() {
        let first = draft_for(&mut tool, &shown(session), triggers.iter()).await?;
        apply(session, &tool, work, &first).await?;
        whole = draft(&mut tool, &shown(session), &[]).await?;
    }
    let held = work.due(&whole.intent.held);
    let intent = without_novelties(&mut tool, &shown(session), work, whole.intent).await?;
    work.permit(&intent)?;
    session.record.ledger.held = held;
    if only_if_missing && !intent.verbs.iter().any(|(_, verb)| *verb == TfAction::Create) {
        return Ok(());
    }
    apply(session, &tool, work, &intent).await
}

fn steering(shown: &TfState, work: &UncommittedWork) -> Option<Steering> {
    let (overwritten, mut recorded) = (work.overwritten.as_ref()?, BTreeMap::<_, Vec<_>>::new());
    for instance in shown.managed().filter(|it| it.key().deposed.is_none()) {
        recorded.entry(instance.slot.type_name.clone()).or_default().push(RecordedInstance {
            attributes: instance.attributes(),
            is_untouched: !overwritten.contains_key(&instance.slot.address()),
            may_follow: work.may_follow(instance),
        });
    }
    Some(Steering::new(overwritten.values().cloned(), recorded, work.gone.clone()))
}

/// The updates to make first and by themselves. In one plan with the rest, they would have `replace_triggered_by`
/// replace an original that the work has left whole.
fn triggers(whole: &PlannedApply, state: &TfState, work: &UncommittedWork) -> Vec<String> {
    let spared = whole.triggered.iter().filter(|(address, _)| !work.destroyed.contains(*address));
    let mut spared: BTreeSet<_> = spared.map(|(_, block)| block.clone()).collect();
    let view = work.view(state);
    // Dependencies are recorded under the names that the work gave their blocks.
    let moved = view.unmoved.iter().filter(|(_, was)| spared.contains(&was.slot.block()));
    spared.extend(moved.map(|(now, _)| block_of(now.clone())).collect::<Vec<_>>());
    let shown = view.show(state);
    let is_upstream = |address: &&String| {
        shown.current(address).is_some_and(|it| !it.dependencies().iter().any(|block| spared.contains(block)))
    };
    let updates =
        whole.intent.verbs.iter().filter(|(_, verb)| *verb == TfAction::Update && !spared.is_empty());
    updates.map(|(address, _)| address).filter(is_upstream).cloned().collect()
}

/// `whole`, without the instances that it would add to what was there.
async fn without_novelties(
    tool: &mut TerraformCli<'_>,
    shown: &TfState,
    work: &UncommittedWork,
    mut whole: ApplyIntent,
) -> Result<ApplyIntent, Fault> {
    let novelties = work.novelties(&whole);
    if novelties.is_empty() || work.overwritten.is_none() {
        return Ok(whole);
    }
    whole.verbs.retain(|(address, verb)| *verb != TfAction::Keep && !novelties.contains(address));
    if whole.verbs.is_empty() {
        whole.has_work = false;
        return Ok(whole);
    }
    let narrow = draft_for(tool, shown, whole.verbs.iter().map(|(address, _)| address)).await?;
    let Some(address) = work.novelties(&narrow).pop_first() else { return Ok(narrow) };
    let message = format!("{address}: the rollback would create it, though it was not there before");
    let hint =
        "a lookup that feeds `count` or `for_each` has a new answer: undo that and recover, or deploy a fix";
    Err(Fault::permanent(message).with_detail(hint))
}

async fn draft_for(
    tool: &mut TerraformCli<'_>,
    shown: &TfState,
    addresses: impl Iterator<Item = &String>,
) -> Result<ApplyIntent, Fault> {
    let targets: Vec<_> = addresses.map(|address| format!("-target={address}")).collect();
    Ok(draft(tool, shown, &Vec::from_iter(targets.iter().map(String::as_str))).await?.intent)
}

async fn apply(
    session: &mut ModuleSession<'_>,
    tool: &TerraformCli<'_>,
    work: &UncommittedWork,
    intent: &ApplyIntent,
) -> Result<(), Fault> {
    work.permit(intent)?;
    if !intent.has_work {
        return Ok(());
    }
    let mut view = work.view(session.state());
    let shown = view.show(session.state()).without(&intent.hidden);
    let DeferredRemovals { deletes, forgets, .. } = &intent.held;
    let moved_to: BTreeMap<_, _> =
        view.unmoved.iter().map(|(now, was)| (was.slot.address(), now.clone())).collect();
    view.hidden.extend(deletes.iter().chain(forgets).map(|key| TfKey {
        address: moved_to.get(&key.address).unwrap_or(&key.address).clone(),
        ..key.clone()
    }));
    let (making, steps) = (intent.making.clone(), intent.steps.clone().unwrap_or_default());
    session.apply(tool, &shown, &intent.plan_file()?, Apply { view, making, is_last: false, steps }).await
}

/// Puts an original that `create_before_destroy` set aside back in service, if its replacement is gone.
fn reinstate(state: &mut TfState) {
    let mut taken: BTreeSet<_> =
        state.keys(|it| it.key().deposed.is_none()).into_iter().map(|key| key.address).collect();
    for instance in state.instances.iter_mut().filter(|instance| instance.key().deposed.is_some()) {
        if taken.insert(instance.slot.address()) {
            instance.own.set("deposed", ());
        }
    }
}
