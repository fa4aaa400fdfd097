//! What a paused process does when it wakes, after another has finished its operation.
//!
//! No cloud call can be fenced, so one that it was about to send lands late. The promise is that it then
//! lists the resource as in doubt, and that a sweep and a deployment mend it.

use belay_core::model::{OperationPolicy, OrphanReason};
use tokio::time::sleep;

use crate::accounts::home;
use crate::cloud::{Action, LONGEST_LAG};
use crate::engine::{Command, Outcome, StackView};
use crate::expected::is_under;
use crate::layout::{address_path, design_key};
use crate::run::recover_all;
use crate::seeds::trace;
use crate::simulation::Simulation;
use crate::snapshot::Snapshot;
use crate::world::World;

pub async fn wake_and_repair(simulation: &mut Simulation) {
    let Simulation { world, now: before, deployed, .. } = simulation;
    if !world.wake().await {
        return;
    }
    sleep(LONGEST_LAG).await;
    world.cloud().take_back_changes_by_hand();
    let mut late = std::mem::take(&mut world.cloud().log);
    // A late rollback may restore a change by hand once more. It differs only since that was taken back.
    late.retain(|effect| {
        effect.action != Action::Update || before.resources.get(&effect.id) != Some(&effect.resource)
    });
    trace(|| format!("--- late calls: {late:#?}"));
    let mut in_doubt = world.reader.orphans();
    in_doubt.retain(|orphan| orphan.reason == OrphanReason::InDoubt);
    for effect in &late {
        let logical_id = effect.resource.properties.address.rsplit('/').next();
        let is_listed = in_doubt.iter().any(|orphan| {
            orphan.physical_id.as_ref() == Some(&effect.id)
                || Some(design_key(&orphan.logical_id)) == logical_id
        });
        assert!(is_listed, "a late call is not on the orphan list: {effect:#?}");
        world.saw("late call");
    }

    recover_all(world, true).await;
    if !in_doubt.is_empty() {
        must(world, None, Command::Sweep { stack: None, retained: false }).await;
        // Children go with their parents.
        let is_outermost = |path: &&String| path.rsplit('/').next().is_some_and(|id| !id.starts_with('C'));
        for path in before.stacks.keys().filter(is_outermost) {
            if late.iter().any(|effect| is_under(&effect.resource.properties.address, address_path(path))) {
                // The stacks of an app go with it.
                let app = world.reader.stacks().into_iter().find(|stack| stack.is_app);
                let stack = &before.stacks[path];
                let stack = app.as_ref().filter(|_| stack.has_parent).unwrap_or(stack);
                let revision = stack.revision.expect("it has outputs");
                must(world, Some(stack), Command::RollBackTo { stack: stack.name.clone(), revision }).await;
            }
        }
        sleep(LONGEST_LAG).await;
    }

    let after = Snapshot::take(world);
    deployed.iter().for_each(|(path, expected)| after.assert_holds(path, expected));
    after.assert_accounted_for();
    let untouched = before.resources.iter().filter(|(id, _)| late.iter().all(|effect| effect.id != **id));
    for (id, was) in untouched.filter(|(_, was)| was.kind.holds_data()) {
        let now = after.resources.get(id).map(|now| now.incarnation);
        assert_eq!(now, Some(was.incarnation), "the repair lost the data of {id}");
    }
    world.cloud().log.clear();
    *before = after;
}

async fn must(world: &World, stack: Option<&StackView>, command: Command) {
    trace(|| format!("--- repairing: {command:?}"));
    let belay = world.belay_at(stack.map_or_else(home, |stack| stack.place.clone()));
    let outcome = match belay.plan(command.clone(), &OperationPolicy::default()).await {
        Ok(planned) => belay.apply(planned).await,
        Err(why) => Outcome::Refused(why),
    };
    assert!(outcome <= Outcome::Succeeded, "with no faults left, {command:?} gave {outcome:?}");
}
