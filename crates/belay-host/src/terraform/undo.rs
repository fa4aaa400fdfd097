//! Rolls back uncommitted work on a module that existed before.
//!
//! 1. The old configuration is applied to a state without what the work added, so it needs none of the new
//!    providers, and instances that came to refer to the additions drop those references first.
//! 2. The additions are then destroyed with the configuration that made them. That waits for the rollback's
//!    cleanup where it can, since other resources of the stack may depend on them.
//! 3. What the work imported is only forgotten, and what it moved is moved back.
//! 4. Nothing else is destroyed, even if the old configuration no longer agrees with the state.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::Fault;

use super::config::{Config, Pins, digest};
use super::destroy::destroy;
use super::intent::{ApplyIntent, draft};
use super::plan::TfAction;
use super::record::{DeferredRemovals, InstanceOrigin, ModuleRecord, origins};
use super::session::{Apply, ModuleSession};
use super::state::{TfInstance, TfKey, TfKeys, TfState};
use super::view::StateView;

struct UncommittedWork {
    origins: BTreeMap<String, InstanceOrigin>,
    /// The index of the work's first layer.
    first: usize,
    pins: Pins,
    /// The deletes that were already waiting before the work began.
    held: DeferredRemovals,
    /// The instances that the work has replaced or deleted, by the addresses both before and after its moves.
    destroyed: BTreeSet<String>,
    may_lose_data: bool,
}

impl UncommittedWork {
    fn since(ledger: &ModuleRecord, first: usize) -> UncommittedWork {
        let layers = ledger.layers.get(first..).unwrap_or_default();
        let mut pins = ledger.pins.clone();
        pins.extend(layers.first().into_iter().flat_map(|layer| layer.former_pins.clone()));
        let mut destroyed = BTreeSet::new();
        for layer in layers.iter().rev() {
            destroyed.extend(layer.destroyed.iter().cloned());
            let moved = layer.moved.iter().filter(|(now, _)| destroyed.contains(*now));
            destroyed.extend(moved.map(|(_, was)| was.slot.address()).collect::<Vec<_>>());
        }
        UncommittedWork {
            origins: origins(layers),
            first,
            pins,
            held: layers.first().map_or(&ledger.held, |layer| &layer.former_held).clone(),
            destroyed,
            may_lose_data: layers.iter().any(|layer| layer.may_lose_data),
        }
    }

    /// Refuses a rollback that destroys an instance which the update did not, as shrinking a disk would.
    fn permit(&self, intent: &ApplyIntent) -> Result<(), Fault> {
        let losing = intent.verbs.iter().filter(|(address, verb)| {
            matches!(verb, TfAction::Replace | TfAction::Delete)
                && !self.destroyed.contains(address)
                && !self.held.deletes.iter().any(|key| key.address == *address)
        });
        let losing: Vec<_> = losing.map(|(address, _)| address.as_str()).collect();
        if losing.is_empty() || self.may_lose_data {
            return Ok(());
        }
        let message = format!("{}: the rollback would destroy it, which no plan showed", losing.join(", "));
        Err(Fault::permanent(message)
            .with_detail("deploy a fix, or deploy the earlier module and variables with `--allow-data-loss`"))
    }

    /// The deletes in `asked`, the old configuration's plan, that belong to this work.
    fn due(&self, asked: &DeferredRemovals) -> DeferredRemovals {
        let is_due = |key: &&TfKey| self.held.deletes.contains(key) || self.destroyed.contains(&key.address);
        DeferredRemovals {
            deletes: asked.deletes.iter().filter(is_due).cloned().collect(),
            forgets: &asked.forgets & &self.held.forgets,
        }
    }

    fn forget(self, ledger: &mut ModuleRecord) {
        ledger.state = self.view(&ledger.state).show(&ledger.state);
        ledger.layers.truncate(self.first);
        (ledger.pins, ledger.undone) = (self.pins, None);
    }

    fn keys(&self, state: &TfState, wanted: impl Fn(&InstanceOrigin) -> bool) -> TfKeys {
        state.keys(|instance| self.origins.get(&instance.slot.address()).is_some_and(&wanted))
    }

    fn created(&self, state: &TfState) -> TfKeys {
        self.keys(state, |origin| matches!(origin, InstanceOrigin::Created))
    }

    /// The instances that the work created and that nothing older depends on.
    fn loose(&self, state: &TfState) -> TfKeys {
        let created = self.created(state);
        let needed: BTreeSet<_> =
            state.without(&created).managed().flat_map(TfInstance::dependencies).collect();
        &state.keys(|instance| !needed.contains(&instance.slot.block())) & &created
    }

    /// The state as the old configuration knows it.
    fn view(&self, state: &TfState) -> StateView {
        let unmoved = self.origins.iter().filter_map(|(address, origin)| match origin {
            InstanceOrigin::Moved(was) => Some((address.clone(), (**was).clone())),
            _ => None,
        });
        let hidden =
            self.keys(state, |origin| matches!(origin, InstanceOrigin::Created | InstanceOrigin::Imported));
        StateView { hidden, unmoved: unmoved.collect(), destroying: false }
    }
}

pub async fn undo(session: &mut ModuleSession<'_>, to: &Value) -> Result<(), Fault> {
    let ledger = &session.record.ledger;
    // Earlier layers are committed ones whose finish was skipped.
    let target_digest = Some(digest(to));
    let first =
        ledger.layers.iter().position(|layer| layer.from == target_digest).unwrap_or(ledger.layers.len());
    let work = UncommittedWork::since(ledger, first);
    let has_destroyed = !work.destroyed.is_empty();

    // A half-made replacement blocks the original. If the work destroyed anything, an addition may hold its
    // name, or depend on what must now be replaced again.
    let mut early = &ledger.half_made() - &work.created(&ledger.state);
    if has_destroyed {
        early.extend(work.loose(&ledger.state));
    }
    let cleared = destroy(session, &early).await;
    let is_clear = (&session.record.ledger.half_made() - &work.created(session.state())).is_empty();
    let restored = match &cleared {
        Err(fault) if fault.may_pass() || !is_clear => Err(fault.clone()),
        _ => restore(session, to, &work, false).await,
    };
    if restored.as_ref().is_err_and(Fault::may_pass) {
        return restored;
    }
    let state = session.state();
    let late = &if restored.is_ok() { work.created(state) } else { work.loose(state) } - &early;
    if restored.is_ok() && cleared.is_ok() && !has_destroyed && !late.is_empty() {
        session.record.ledger.undone = Some(first);
        return Ok(());
    }
    let destroyed = destroy(session, &late).await;
    restored.and(cleared).and(destroyed)?;
    if has_destroyed && !late.is_empty() {
        // Destroying an addition that shared a name with a restored instance has destroyed that instance too.
        restore(session, to, &work, true).await?;
    }

    work.forget(&mut session.record.ledger);
    Ok(())
}

/// Destroys the additions that [`undo`] left for the cleanup, if it did.
pub async fn finish_undo(session: &mut ModuleSession<'_>) -> Result<(), Fault> {
    let Some(first) = session.record.ledger.undone else { return Ok(()) };
    let work = UncommittedWork::since(&session.record.ledger, first);
    destroy(session, &work.created(session.state())).await?;
    work.forget(&mut session.record.ledger);
    Ok(())
}

async fn restore(
    session: &mut ModuleSession<'_>,
    to: &Value,
    work: &UncommittedWork,
    only_if_missing: bool,
) -> Result<(), Fault> {
    reinstate(&mut session.record.ledger.state);
    let mut view = work.view(session.state());
    let shown = view.show(session.state());
    let mut tool = session.stage(Config::new(to)?)?;
    tool.init(&shown, &work.pins, true).await?;
    let intent = draft(&mut tool, &shown).await?.intent;
    work.permit(&intent)?;
    session.record.ledger.held = work.due(&intent.held);
    if !intent.has_work
        || (only_if_missing && !intent.verbs.iter().any(|(_, verb)| *verb == TfAction::Create))
    {
        return Ok(());
    }
    let DeferredRemovals { deletes, forgets } = &intent.held;
    let moved_to: BTreeMap<_, _> =
        view.unmoved.iter().map(|(now, was)| (was.slot.address(), now.clone())).collect();
    view.hidden.extend(deletes.iter().chain(forgets).map(|key| TfKey {
        address: moved_to.get(&key.address).unwrap_or(&key.address).clone(),
        ..key.clone()
    }));
    let apply = Apply { view, making: intent.making.clone(), is_last: false };
    session.apply(&tool, &shown.without(&intent.hidden), &intent.plan_file()?, apply).await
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
