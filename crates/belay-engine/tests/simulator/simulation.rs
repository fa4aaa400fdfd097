//! Takes one operation from its review, through its faults and recoveries, to the judge.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use belay_core::ids::Place;
use belay_core::model::{Dangling, OperationPolicy};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::accounts::home;
use crate::cloud::{Effect, LONGEST_LAG, Resources};
use crate::design::{Design, Kind, NOTHING, Resource};
use crate::engine::{Command, Outcome, Planned, app_record};
use crate::expected::Expected;
use crate::faults::{Faults, no_faults};
use crate::judge::Judge;
use crate::outside::Outside;
use crate::refusals::{Certainty, Forecast, NO_REFUSAL, Refusal};
use crate::review::Review;
use crate::run::Run;
use crate::second_writer::SecondWriter;
use crate::seeds::trace;
use crate::snapshot::Snapshot;
use crate::stacks::IMPORTER;
use crate::template::{self, PATH};
use crate::verification::{APPROVED, Event, REJECTED, Verifier};
use crate::world::World;
use crate::{late_calls, shapes};

/// The faults after which an operation may end either way.
const HINDRANCES: [&str; 13] = [
    REJECTED,
    "blackout",
    "doubtful read",
    "filled after the review",
    "lost reply",
    "lost request",
    "outside changed",
    "refused undo",
    "second writer let in",
    "signal",
    "throttled",
    "told to go back",
    "unreachable account",
];

pub struct Operation {
    pub command: Command,
    pub policy: OperationPolicy,
    /// What it is to leave in each stack, by path. Only a rollout has more than one.
    pub goals: BTreeMap<String, Expected>,
    pub verifier: Verifier,
    /// A refusal that the caller foresees.
    pub refusal: Refusal,
    /// Whether the plan goes through a file.
    pub is_saved: bool,
    /// What the nested templates turn into, if the outside changes after the review.
    pub later_templates: BTreeMap<String, String>,
    /// Where the user's credentials lead.
    pub place: Place,
    /// Someone else's deployment between the review and the apply, and the outside that it reads.
    pub meanwhile: Option<Box<(Operation, Outside)>>,
}

impl Operation {
    pub fn new(command: Command, goals: impl IntoIterator<Item = (String, Expected)>) -> Operation {
        Operation {
            command,
            policy: OperationPolicy::default(),
            goals: goals.into_iter().collect(),
            verifier: Verifier::default(),
            refusal: NO_REFUSAL,
            is_saved: false,
            later_templates: BTreeMap::new(),
            place: home(),
            meanwhile: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Ending {
    pub has_begun: bool,
    /// The paths of the stacks that reached their goals.
    pub committed: BTreeSet<String>,
    /// The address at which the planted failure fired.
    pub failed: Option<String>,
    /// Whether anything else may have kept it from succeeding.
    pub was_hindered: bool,
    /// How many of the planted interruptions struck.
    pub struck: usize,
    pub timeline: Vec<(Instant, Event)>,
    pub seen: BTreeSet<&'static str>,
}

pub struct Simulation {
    pub world: World,
    /// The world after the last operation.
    pub now: Snapshot,
    /// What is in force in each outermost stack, by path.
    pub deployed: BTreeMap<String, Expected>,
    /// All that has come up so far.
    pub seen: BTreeSet<&'static str>,
    /// What each version was made from.
    pub sources: BTreeMap<u32, (Design, Outside)>,
    retained_paths: Vec<String>,
    /// Draws the data and the changes by hand.
    rng: Rng,
}

impl Simulation {
    pub fn new(seed: u64) -> Simulation {
        Simulation {
            world: World::new(Rng::with_seed(!seed), [1, 2, 64][seed as usize % 3]),
            now: Snapshot::default(),
            deployed: BTreeMap::new(),
            seen: BTreeSet::new(),
            sources: BTreeMap::new(),
            retained_paths: Vec::new(),
            rng: Rng::with_seed(seed ^ 0xda7a),
        }
    }

    pub fn in_force(&self, path: &str) -> Expected {
        self.deployed.get(path).cloned().unwrap_or_default()
    }

    /// A deployment of what the stack at `path` has now, with one more resource. `written_as` is the path
    /// in its template.
    pub fn adding_a_resource(
        &mut self,
        path: &str,
        written_as: &str,
        version: u32,
    ) -> Option<Box<(Operation, Outside)>> {
        let (mut design, outside) = self.sources.get(&self.now.version(path)?)?.clone();
        design.resources.insert("Added".into(), Resource::new(Kind::Named));
        let (stack, template) =
            (&self.now.stacks[path], template::write(&design, written_as, version).outermost);
        let command = Command::Deploy { stack: stack.name.clone(), template, imports: BTreeMap::new() };
        let goal = (path.to_owned(), Expected::of(&design, path, version, &outside, NOTHING));
        self.sources.insert(version, (design, outside.clone()));
        Some(Box::new((Operation { place: stack.place.clone(), ..Operation::new(command, [goal]) }, outside)))
    }

    /// `plant` is told how many changes the plan has.
    pub async fn attempt(&mut self, operation: &Operation, plant: impl FnOnce(usize) -> Faults) -> Ending {
        trace(|| {
            format!(
                "\n=== {:?}\n{:#?}\n{:?}",
                operation.command,
                self.world.cloud().outside,
                operation.policy
            )
        });
        self.world.cloud().plant_data(&mut self.rng, 2);
        self.now.resources = self.world.cloud().resources.clone();
        let (mut certainty, mut why) = self.forecast(operation);
        let planned = self
            .world
            .belay_at(operation.place.clone())
            .plan(operation.command.clone(), &operation.policy)
            .await;
        let mut ending = match planned {
            Ok(planned) => {
                (certainty, why) = (certainty, why).max(self.overtake(operation).await);
                self.carry_out(operation, planned, certainty, plant).await
            }
            Err(refusal) => {
                assert!(certainty > Certainty::No, "it was refused for no known reason: {refusal}");
                Ending::default()
            }
        };
        assert!(!ending.has_begun || certainty < Certainty::Yes, "it should have been {why}");
        if !ending.has_begun && certainty > Certainty::No {
            self.world.saw(why);
        }
        ending.seen = std::mem::take(&mut self.world.cloud().seen);
        self.seen.extend(&ending.seen);
        ending
    }

    /// Runs what comes between the review and the apply. A stack's plan is then stale. A rollout goes
    /// ahead, but may do no more in that instance than was reviewed.
    async fn overtake(&mut self, operation: &Operation) -> Refusal {
        let Some((other, outside)) = operation.meanwhile.as_deref() else { return NO_REFUSAL };
        let reviewed = std::mem::replace(&mut self.world.cloud().outside, outside.clone());
        let ending = Box::pin(self.attempt(other, no_faults)).await;
        self.world.cloud().outside = reviewed;
        trace(|| "--- back to the plan that was reviewed before".into());
        match (ending.has_begun, &operation.command) {
            (false, _) => NO_REFUSAL,
            (true, Command::DeploySet { .. }) => {
                self.world.saw("instance changed after the review");
                (Certainty::Maybe, "refused: a stale plan")
            }
            (true, _) => (Certainty::Yes, "refused: a stale plan"),
        }
    }

    fn forecast(&self, operation: &Operation) -> Refusal {
        let no_imports = BTreeMap::new();
        let refusal = |(path, new): (&String, &Expected)| {
            let forecast = Forecast {
                now: &self.now,
                path,
                old: &self.in_force(path),
                new,
                policy: &operation.policy,
                imports: if let Command::Deploy { imports, .. } = &operation.command {
                    imports
                } else {
                    &no_imports
                },
                is_export_in_use: self.in_force(IMPORTER).version.is_some(),
                retained_paths: &self.retained_paths,
            };
            forecast.refusal()
        };
        operation.goals.iter().map(refusal).fold(operation.refusal, Refusal::max)
    }

    async fn carry_out(
        &mut self,
        operation: &Operation,
        mut planned: Planned,
        may_be_refused: Certainty,
        plant: impl FnOnce(usize) -> Faults,
    ) -> Ending {
        let (world, path) = (&self.world, operation.goals.keys().next().cloned().unwrap_or_default());
        let mut review = Review::default();
        review.add(&path, &planned);
        review.add_sweep(&planned.orphans(), &self.now.retained_stacks);
        if matches!(operation.command, Command::DestroySet) {
            review.destroyed.extend(operation.goals.keys().cloned());
        }
        let filled_late = world.cloud().plant_data(&mut self.rng, 3);
        if !operation.policy.allow_data_loss && filled_late.iter().any(|id| review.may_delete(id)) {
            world.saw("filled after the review");
        }
        self.now.resources = world.cloud().resources.clone();
        world.cloud().change_by_hand(&mut self.rng, &self.now);
        let meddled = world.cloud().resources.clone();
        let size = review.lines.len().max(review.swept.len()).max(3 * review.destroyed.len());
        let faults = plant(size);
        trace(|| {
            format!(
                "{}\n{faults:?}",
                review.lines.iter().map(|line| format!("{line:?}\n")).collect::<String>()
            )
        });
        if operation.is_saved {
            planned = world.reader.save(planned);
        }

        let second_writer = match faults.second_writer {
            Some(writer) => {
                Some(SecondWriter::new(world, writer, &self.now, self.lasting_children(operation)).await)
            }
            None => None,
        };
        let run = Run { world, operation, faults: &faults, review: RefCell::new(review), second_writer };
        let last_operation = self.last_operation(operation).await;
        let (outcome, mut ending) = run.until_finished(planned).await;
        let review = run.review.into_inner();
        ending.has_begun = self.last_operation(operation).await != last_operation;
        ending.was_hindered =
            may_be_refused > Certainty::No || HINDRANCES.iter().any(|fault| world.has_seen(fault));
        if let Some(Outcome::Refused(why) | Outcome::Interrupted(why)) = &outcome {
            let is_foreseen = may_be_refused > Certainty::No || world.has_seen("second writer let in");
            assert!(is_foreseen && !ending.has_begun, "the command ended with: {why}");
        }

        ending.committed = self.judge(operation, &review, &filled_late, &meddled).await;
        if operation.goals.len() == 1 {
            self.check_verdict(operation, outcome, &ending);
        }
        if ending.has_begun {
            let seen = &mut self.world.cloud().seen;
            seen.extend(shapes::in_plan(
                operation,
                &review,
                !ending.committed.is_empty(),
                seen.contains("outside changed"),
            ));
        }
        late_calls::wake_and_repair(self).await;
        ending
    }

    /// What changes when the operation begins.
    async fn last_operation(&self, operation: &Operation) -> Option<String> {
        match &operation.command {
            Command::Deploy { stack, .. }
            | Command::RollBackTo { stack, .. }
            | Command::Destroy { stack } => {
                self.world.belay_at(operation.place.clone()).operations(stack).await.pop()
            }
            Command::DeployApp { .. } => self.world.reader.operations(&app_record()).await.pop(),
            _ => self.world.reader.last_rollout().map(|rollout| rollout.number.to_string()),
        }
    }

    fn lasting_children(&self, operation: &Operation) -> BTreeSet<String> {
        let paths = operation.goals.values().flat_map(|goal| goal.children.keys());
        let stacks = paths.filter_map(|path| self.now.stacks.get(path));
        stacks.filter(|stack| stack.has_parent).map(|stack| stack.arn.clone()).collect()
    }

    /// Gives the paths of the stacks that belay says have reached their goals, once the cloud bears that out.
    /// `meddled` is the cloud as the apply found it, with the changes by hand.
    async fn judge(
        &mut self,
        operation: &Operation,
        review: &Review,
        filled_late: &[String],
        meddled: &Resources,
    ) -> BTreeSet<String> {
        sleep(LONGEST_LAG).await;
        let left = self.world.cloud().resources.clone();
        self.world.cloud().take_back_changes_by_hand();
        let log = std::mem::take(&mut self.world.cloud().log);
        trace(|| {
            log.iter()
                .map(|Effect { action, id, resource, .. }| {
                    format!("{action:?} {id} {:?}\n", resource.properties)
                })
                .collect()
        });
        let after = Snapshot::take(&self.world);
        let judge = Judge {
            before: &self.now,
            after: &after,
            log: &log,
            review,
            may_lose_data: operation.policy.allow_data_loss
                || matches!(operation.command, Command::Destroy { .. } | Command::DestroySet),
            may_delete_leftovers: operation.policy.dangling == Some(Dangling::Delete),
            filled_late,
        };
        judge.assert_within_review();
        let mut committed = BTreeSet::new();
        for (path, goal) in &operation.goals {
            let old = self.in_force(path);
            judge.assert_data_is_kept(path, &old, goal);
            if after.version(path) == goal.version {
                judge.assert_committed(path, &old, goal);
                self.deployed.insert(path.clone(), goal.clone());
                committed.insert(path.clone());
            } else {
                assert_eq!(
                    after.version(path),
                    old.version,
                    "{path} has neither the old version nor the new"
                );
                judge.assert_rolled_back(path, &old, goal);
                judge.assert_changes_by_hand_are_kept(path, meddled, &left);
            }
        }
        if operation.goals.is_empty() {
            self.deployed.iter().for_each(|(path, expected)| after.assert_holds(path, expected));
        }
        after.assert_accounted_for();
        let has_overwritten = self.world.has_seen("change by hand overwritten");
        self.world.cloud().seen.extend(shapes::in_cloud(&judge, !committed.is_empty(), has_overwritten));
        self.retained_paths.extend(after.retained_stacks.iter().map(|stack| stack.outputs[PATH].clone()));
        self.now = after;
        committed
    }

    /// For one stack. `outcome` is what the command said, if nothing came after it.
    fn check_verdict(&self, operation: &Operation, outcome: Option<Outcome>, ending: &Ending) {
        let is_committed = !ending.committed.is_empty();
        match outcome {
            Some(Outcome::Succeeded) => assert!(is_committed, "it said that it succeeded"),
            Some(Outcome::RolledBack) => assert!(!is_committed, "it said that it rolled back"),
            _ => {}
        }
        if is_committed && operation.policy.verification.hold {
            assert!(self.world.has_seen(APPROVED), "it was to be held, but committed by itself");
        }
        if is_committed && !operation.policy.verification.commands.is_empty() {
            let has_passed = ending.timeline.iter().any(|(_, event)| matches!(event, Event::Passed(_)));
            assert!(has_passed, "it committed unchecked");
        }
        if ending.failed.is_some() {
            assert!(
                !is_committed || self.world.has_seen("fixed forward"),
                "a step failed, but the change landed"
            );
        } else if ending.has_begun && !ending.was_hindered {
            assert!(is_committed, "nothing had failed, but the change did not land");
        }
    }

    /// Sweeping a retained stack can leave what that stack retains, so it takes a sweep for each level.
    pub async fn sweep_everything(&mut self) {
        let sweep = Operation::new(Command::Sweep { stack: None, retained: true }, []);
        for _ in 0..4 {
            if !self.now.orphans.is_empty() {
                self.attempt(&sweep, no_faults).await;
            }
        }
    }

    pub fn assert_nothing_is_left(&self) {
        let ours: Vec<_> = self.now.resources.values().filter(|resource| resource.tags.is_some()).collect();
        assert!(
            ours.is_empty() && self.now.orphans.is_empty(),
            "{ours:#?} and {:#?} are left",
            self.now.orphans
        );
    }
}
