//! A stack set over three accounts and two regions, and what a rollout promises beyond each instance's own.

use std::collections::BTreeSet;

use belay_core::model::{OnFailure, OperationPolicy};
use belay_core::sets::{Amount, Preferences, RolloutStatus, TargetState};

use fastrand::Rng;

use crate::accounts::{ACCOUNTS, REGIONS};
use crate::design::{Design, NOTHING};
use crate::edits::Shape;
use crate::engine::{Command, RolloutOptions, SET};
use crate::expected::{Expected, is_under};
use crate::faults::{Faults, no_faults};
use crate::simulation::{Ending, Operation, Simulation};
use crate::stacks::random_policy;
use crate::template::{self, any_instance_path, instance_path};
use crate::verification::REJECTED;
use crate::waves::Staging;

pub struct SetLife {
    pub simulation: Simulation,
    /// Draws the designs and the options, and never the faults.
    rng: Rng,
    shape: Shape,
    edits: usize,
    design: Design,
    version: u32,
    /// Whether someone may deploy an instance by itself after a review.
    is_overtaken: bool,
    /// For the next rollout.
    pub staging: Option<Staging>,
}

/// In the order in which a rollout takes them.
pub fn instances() -> impl Iterator<Item = String> {
    REGIONS.into_iter().flat_map(|region| ACCOUNTS.map(|account| instance_path(SET, account, region)))
}

impl SetLife {
    pub fn new(seed: u64, shape: Shape, edits: usize) -> SetLife {
        let (simulation, rng) = (Simulation::new(seed), Rng::with_seed(seed));
        SetLife {
            simulation,
            rng,
            shape,
            edits,
            design: Design::default(),
            version: 0,
            is_overtaken: false,
            staging: None,
        }
    }

    /// Deploys a first version, so that the next rollout leaves an orphan in every instance.
    pub async fn roll_out_future_orphans(&mut self) {
        self.attempt(false, Design::with_future_orphans, no_faults).await;
    }

    pub async fn roll_out(&mut self, is_atomic: bool, plant: impl FnOnce(usize) -> Faults) -> Ending {
        self.attempt(is_atomic, Design::clone, plant).await
    }

    async fn attempt(
        &mut self,
        is_atomic: bool,
        extend: fn(&Design) -> Design,
        plant: impl FnOnce(usize) -> Faults,
    ) -> Ending {
        self.version += 2;
        let staging = self.staging.take();
        let SetLife { simulation, rng, version, .. } = self;
        let design = self.design.edited(rng, self.shape, self.edits);
        let later = design.edited(rng, self.shape, self.edits);
        let preferences = Preferences {
            tolerance: (!is_atomic && staging.is_none() && rng.bool()).then_some(Amount::Count(1)),
            concurrency: Some(Amount::Count(rng.u32(1..=3))),
            is_soft: Some(rng.bool()),
            regions_in_parallel: Some(rng.bool()),
            ..Preferences::default()
        };
        let options = RolloutOptions { preferences, is_atomic, ..RolloutOptions::default() };
        let deployed = extend(&design);
        let templates = template::write(&deployed, &any_instance_path(SET), *version);
        let outside = {
            let outside = &mut simulation.world.cloud().outside;
            outside.change(rng, 4);
            outside.templates.extend(templates.nested);
            outside.clone()
        };
        simulation.sources.insert(*version, (deployed.clone(), outside.clone()));
        let overtaken =
            rng.choice(instances().collect::<Vec<_>>()).filter(|_| self.is_overtaken && rng.u8(..3) == 0);
        let goals = instances()
            .map(|path| (path.clone(), Expected::of(&deployed, &path, *version, &outside, NOTHING)));
        let Staging { specs: waves, verifier, .. } = staging.clone().unwrap_or_default();
        let operation = Operation {
            policy: OperationPolicy { on_failure: OnFailure::Rollback, ..random_policy(rng) },
            meanwhile: overtaken
                .and_then(|path| simulation.adding_a_resource(&path, &any_instance_path(SET), *version - 1)),
            later_templates: template::write(&later, &any_instance_path(SET), *version).nested,
            ..Operation::new(
                Command::DeploySet { template: templates.outermost, options: options.clone(), waves },
                goals,
            )
        }
        .verified_by(verifier);
        let ending = simulation.attempt(&operation, plant).await;
        if ending.has_begun {
            self.judge(&options, staging.is_some(), &ending);
            if let Some(staging) = staging {
                let rollout = self.simulation.world.reader.last_rollout().expect("it has begun");
                self.simulation.seen.extend(staging.judge(is_atomic, &ending, &rollout));
            }
        } else {
            assert!(ending.committed.is_empty(), "no rollout was recorded, yet an instance changed");
        }
        if !ending.committed.is_empty() {
            self.design = design;
        }
        ending
    }

    fn judge(&mut self, options: &RolloutOptions, has_waves: bool, ending: &Ending) {
        let rollout = self.simulation.world.reader.last_rollout().expect("it has begun");
        let (committed, all) = (&ending.committed, instances().count());
        let has_failed = |path: &str| ending.failed.as_ref().is_some_and(|address| is_under(address, path));
        // The set gets its old definition back if no instance has the new one.
        let is_turned_back = options.is_atomic || (has_waves && committed.is_empty());
        for path in instances() {
            let (state, is_new) = (rollout.targets[&path], committed.contains(&path));
            assert!(!(is_new && has_failed(&path)), "a step failed in {path}, but the change landed");
            assert!(is_new || state != TargetState::Succeeded, "{path} is reported as succeeded");
            assert!(
                is_new || is_turned_back || !rollout.current_instances.contains(&path),
                "{path} is reported as current"
            );
            if !ending.was_hindered {
                assert_eq!(state == TargetState::Succeeded, is_new, "{path} is reported as {state:?}");
                assert!(state != TargetState::Failed || has_failed(&path), "{path} failed for no reason");
                assert!(
                    !is_new || rollout.current_instances.contains(&path),
                    "{path} is reported as outdated"
                );
            }
        }
        if options.is_atomic {
            assert!([0, all].contains(&committed.len()), "an atomic rollout is split: {committed:?}");
            assert!(rollout.status != RolloutStatus::Succeeded || committed.len() == all, "{rollout:#?}");
        }
        match rollout.status {
            RolloutStatus::Stopped => {
                // The last recovery goes back too, if an earlier one could not finish.
                let causes = ["signal", "told to go back", "unreachable account", REJECTED];
                assert!(causes.iter().any(|cause| ending.seen.contains(cause)), "nobody stopped it");
            }
            RolloutStatus::Succeeded | RolloutStatus::Failed if ending.was_hindered => {}
            RolloutStatus::Succeeded => {
                assert_eq!(committed.len() + usize::from(ending.failed.is_some()), all)
            }
            RolloutStatus::Failed => {
                assert!(ending.failed.is_some() && options.preferences.tolerance.is_none(), "{rollout:#?}");
                let in_first_region = |path: &String| path.contains(REGIONS[0]);
                if ending.failed.as_ref().is_some_and(in_first_region)
                    && !has_waves
                    && options.preferences.regions_in_parallel != Some(true)
                {
                    assert!(
                        committed.iter().all(in_first_region),
                        "a later region went ahead after a failure"
                    );
                }
            }
            open => panic!("recovery left the rollout {open}"),
        }
        self.simulation.seen.insert(match (options.is_atomic, rollout.status) {
            (true, RolloutStatus::Succeeded) => "atomic rollout succeeded",
            (true, RolloutStatus::Stopped) => "atomic rollout stopped",
            (true, _) => "atomic rollout failed",
            (false, RolloutStatus::Succeeded) => "rollout succeeded",
            (false, RolloutStatus::Stopped) => "rollout stopped",
            (false, _) => "rollout failed",
        });
    }

    async fn destroy(&mut self, plant: impl FnOnce(usize) -> Faults) {
        if self.simulation.now.stacks.is_empty() {
            return;
        }
        let goals = instances().map(|path| (path, Expected::default()));
        self.simulation.attempt(&Operation::new(Command::DestroySet, goals), plant).await;
    }
}

fn random_faults(rng: &mut Rng, changes: usize) -> Faults {
    // Each instance has writes of its own, besides those for its changes.
    let mut faults = Faults::random(rng, changes);
    faults.interruptions.iter_mut().for_each(|(point, _)| *point += rng.usize(..40));
    faults.unreachable_account = rng.bool().then(|| ACCOUNTS[rng.usize(..ACCOUNTS.len())]);
    faults
}

/// A whole life under random faults. Gives all that came up in it.
pub async fn run_at_random(seed: u64, has_waves: bool) -> BTreeSet<&'static str> {
    let rng = &mut Rng::with_seed(seed.rotate_left(32) ^ 0x5eed);
    let mut life = SetLife::new(seed, Shape::nested(u8::from(seed % 8 == 7)), 3);
    life.is_overtaken = true;
    if seed.is_multiple_of(2) {
        life.roll_out_future_orphans().await;
    }
    for _ in 0..3 {
        life.staging = has_waves.then(|| Staging::random(rng));
        let is_atomic = if has_waves { rng.u8(..3) == 0 } else { rng.u8(..3) > 0 };
        life.roll_out(is_atomic, |changes| random_faults(rng, changes)).await;
    }
    life.destroy(|changes| random_faults(rng, changes)).await;
    life.destroy(no_faults).await;
    life.simulation.sweep_everything().await;
    life.simulation.assert_nothing_is_left();
    life.simulation.seen
}
