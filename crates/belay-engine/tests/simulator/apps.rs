//! One seed's life of an app: deployments that change and move its resources and its stacks, and a destroy.

use std::collections::BTreeSet;

use belay_core::ids::Place;
use fastrand::Rng;
use tempfile::TempDir;

use crate::accounts::home;
use crate::app_files::AppFiles;
use crate::app_shapes;
use crate::edits::one_in;
use crate::engine::{Command, app_record};
use crate::expected::Expected;
use crate::faults::{Faults, no_faults};
use crate::layout::{Layout, SHOP};
use crate::simulation::{Ending, Operation, Simulation};
use crate::stacks::random_policy;
use crate::verification::Verifier;

pub struct AppLife {
    pub simulation: Simulation,
    /// What is in force.
    pub layout: Layout,
    folder: TempDir,
}

impl AppLife {
    pub fn new(seed: u64) -> AppLife {
        let folder = TempDir::new().expect("a folder is made");
        AppLife { simulation: Simulation::new(seed), layout: Layout::default(), folder }
    }

    pub fn deploying_app(&self, new: &Layout, notes_moves: bool) -> Operation {
        self.operation(AppFiles { old: &self.layout, new, notes_moves }.deploy_app(self.folder.path()), new)
    }

    /// `new` differs from what is in force only in that stack.
    pub fn deploying_alone(&self, new: &Layout, stack: &str) -> Operation {
        let command = AppFiles { old: &self.layout, new, notes_moves: true }.deploy_alone(stack);
        let place = Place { region: new.members[stack].region.into(), ..home() };
        let mut operation = Operation { place, ..self.operation(command, new) };
        // The other stacks keep the outside values that they read when they were last deployed.
        let mut others = self.simulation.in_force(SHOP).resources;
        operation.goals.values_mut().for_each(|goal| {
            others.retain(|address, _| goal.homes.get(address).is_some_and(|home| home.stack != stack));
            goal.resources.append(&mut others);
        });
        operation
    }

    fn operation(&self, command: Command, new: &Layout) -> Operation {
        let goal = new.expected(&self.layout, &self.simulation.world.cloud().outside);
        Operation::new(command, [(SHOP.to_owned(), goal)])
    }

    /// The operation leads to `new`.
    pub async fn attempt(
        &mut self,
        operation: Operation,
        new: Layout,
        plant: impl FnOnce(usize) -> Faults,
    ) -> Ending {
        let before = self.simulation.now.clone();
        let ending = self.simulation.attempt(&operation, plant).await;
        let is_committed = ending.committed.contains(SHOP);
        if ending.has_begun {
            let snapshots = (&before, &self.simulation.now);
            self.simulation.seen.extend(app_shapes::of((&self.layout, &new), snapshots, is_committed));
        }
        if is_committed {
            self.layout = new;
        }
        // A resource that comes back in another stack could not take its name from an orphan.
        self.simulation.sweep_everything().await;
        ending
    }

    /// `record` is the app's, or that of its only stack.
    async fn destroy(&mut self, record: &str, plant: impl FnOnce(usize) -> Faults) {
        let goal = (SHOP.to_owned(), Expected::default());
        self.simulation
            .attempt(&Operation::new(Command::Destroy { stack: record.into() }, [goal]), plant)
            .await;
    }
}

fn with_random_options(operation: Operation, rng: &mut Rng) -> Operation {
    let verifier = if rng.bool() { Verifier::random(rng, 1) } else { Verifier::default() };
    Operation { policy: random_policy(rng), is_saved: rng.bool(), ..operation }.verified_by(verifier)
}

/// Each stack has writes of its own, besides those for its changes.
fn random_faults(rng: &mut Rng, changes: usize) -> Faults {
    let mut faults = Faults::random(rng, changes);
    faults.interruptions.iter_mut().for_each(|(point, _)| *point += rng.usize(..20));
    faults
}

/// A whole life under random faults. Gives all that came up in it. One life in eight has a single stack and no app.
pub async fn run_at_random(seed: u64) -> BTreeSet<&'static str> {
    let (rng, faults) = (&mut Rng::with_seed(seed), &mut Rng::with_seed(seed.rotate_left(32) ^ 0x5eed));
    let (mut life, is_app) = (AppLife::new(seed), seed % 8 != 7);
    let stacks = if is_app { 2..=4 } else { 1..=1 };
    for version in (2..=10).step_by(2) {
        let has_room = life.layout.members.len() < *stacks.end();
        if is_app
            && has_room
            && one_in(rng, 4)
            && let Some((new, stack)) = life.layout.with_lone_stack(rng, version - 1)
        {
            life.attempt(life.deploying_alone(&new, &stack), new, no_faults).await;
        }
        life.simulation.world.cloud().outside.change(rng, 4);
        let new = life.layout.edited(rng, &stacks, version);
        let operation = match new.members.keys().next().filter(|_| !is_app) {
            Some(stack) => life.deploying_alone(&new, stack),
            None => life.deploying_app(&new, rng.bool()),
        };
        life.attempt(with_random_options(operation, rng), new, |changes| random_faults(faults, changes))
            .await;
    }
    if life.layout.members.values().any(|member| member.is_alone) {
        let new = life.layout.clone().joined(rng, 11);
        let ending = life.attempt(life.deploying_app(&new, true), new, no_faults).await;
        assert!(ending.committed.contains(SHOP), "with no faults left, the stacks did not join");
    }
    if let Some(stack) = life.layout.members.keys().next() {
        let record = if is_app { app_record() } else { stack.clone() };
        life.destroy(&record, |changes| random_faults(faults, changes)).await;
        life.destroy(&record, no_faults).await;
    }
    life.simulation.sweep_everything().await;
    life.simulation.assert_nothing_is_left();
    life.simulation.seen
}
