//! One seed's life of a stack: a creation, some edits, a destroy, and a second life.

use std::collections::BTreeSet;
use std::sync::Mutex;

use belay_core::change::ChangeKind;
use belay_core::machine::OperationResult;
use belay_core::model::{Dangling, OnFailure, OperationPolicy, OrphanReason};
use belay_engine::Error;
use fastrand::Rng;

use crate::cloud::{Failure, LAG, Properties};
use crate::design::{Design, Kind};
use crate::judge::Rest;
use crate::process::{Mishap, lock};
use crate::world::{Command, Ending, STACK, World, trace};

pub struct Story {
    seed: u64,
    /// An empty design is a destroy.
    designs: Vec<Design>,
}

/// Faults for one chapter of a story. The chapters before it run without any.
#[derive(Clone, Debug, Default)]
pub struct Plot {
    pub chapter: usize,
    pub failure: Option<Failure>,
    /// Where the command is killed, then each recovery in turn.
    pub crashes: Vec<usize>,
}

#[derive(Debug, Default)]
struct Faults {
    failure: Option<Failure>,
    jammed: Option<String>,
    mishaps: Vec<(usize, Mishap)>,
    flakiness: u8,
    blackout_in: Option<usize>,
    policy: OperationPolicy,
    recover_back: bool,
    /// A failure that is kept or stuck is met with a deployment, not a rollback.
    fix_forward: bool,
}

/// The kinds of event that a run of seeds has really met.
#[derive(Default)]
pub struct Coverage(Mutex<BTreeSet<&'static str>>);

impl Coverage {
    pub fn add(&self, seen: &BTreeSet<&'static str>) {
        lock(&self.0).extend(seen);
    }

    pub fn assert_complete(&self) {
        let all = [
            "adopt",
            "blackout",
            "committed",
            "delete first",
            "failure",
            "fenced",
            "fixed forward",
            "jam",
            "late call",
            "lost reply",
            "lost request",
            "refused",
            "replace",
            "rolled back",
            "stuck",
            "throttled",
        ];
        assert_eq!(*lock(&self.0), all.into());
    }
}

pub fn simulate<T>(story: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    // Safe but stuck is a fault too.
    let bounded = async { tokio::time::timeout(std::time::Duration::from_secs(86_400), story).await };
    runtime.expect("a runtime starts").block_on(bounded).expect("the story ends")
}

impl Story {
    pub fn new(seed: u64) -> Story {
        Story::sized(seed, 6)
    }

    pub fn small(seed: u64) -> Story {
        let mut story = Story::sized(seed, 2);
        story.designs.drain(2..3);
        story.designs.truncate(3);
        story
    }

    fn sized(seed: u64, edits: usize) -> Story {
        let rng = &mut Rng::with_seed(seed);
        let first = Design::default().edited(rng, edits);
        let second = first.edited(rng, edits);
        let third = second.edited(rng, edits);
        let reborn = third.edited(rng, 1);
        Story { seed, designs: vec![first, second, third, Design::default(), reborn] }
    }

    fn teller(&self) -> Teller {
        let mut world = World::new(Rng::with_seed(!self.seed));
        world.parallel = [1, 2, 64][self.seed as usize % 3];
        let foreign = Properties { name: Some("name-5".into()), ..Properties::default() };
        world.cloud().put(foreign.name.clone(), Kind::Named, None, foreign);
        let rest = Rest { things: world.cloud().things.clone(), ..Rest::default() };
        Teller { world, rest }
    }

    /// Each chapter without a failure, and with each of its steps failing in both ways.
    pub fn plots(&self) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (chapter, design) in self.designs.iter().enumerate() {
            plots.push(Plot { chapter, ..Plot::default() });
            let before = chapter.checked_sub(1).map(|earlier| &self.designs[earlier]);
            let changed = design
                .0
                .iter()
                .filter(|(id, item)| before.and_then(|before| before.0.get(*id)) != Some(item));
            for (logical_id, is_partial) in
                changed.flat_map(|(id, _)| [(id.clone(), false), (id.clone(), true)])
            {
                plots.push(Plot {
                    chapter,
                    failure: Some(Failure { logical_id, is_partial }),
                    crashes: Vec::new(),
                });
            }
        }
        plots
    }

    /// Answers how many of the plot's crashes struck.
    pub fn run(&self, plot: &Plot) -> usize {
        trace(|| format!("====== {plot:?}"));
        simulate(async {
            let mut teller = self.teller();
            for design in &self.designs[..plot.chapter] {
                teller.chapter(design, Faults::default()).await;
            }
            let mishaps = plot.crashes.iter().map(|&point| (point, Mishap::Kill)).collect();
            teller
                .chapter(
                    &self.designs[plot.chapter],
                    Faults { failure: plot.failure.clone(), mishaps, ..Faults::default() },
                )
                .await
        })
    }

    pub fn run_at_random(&self) -> BTreeSet<&'static str> {
        simulate(async {
            let (mut teller, rng) = (self.teller(), &mut Rng::with_seed(self.seed.rotate_left(32) ^ 0x5eed));
            for design in self.designs.iter().chain([&Design::default()]) {
                teller.chapter(design, random_faults(rng)).await;
            }
            teller.sweep_all().await;
            teller.world.cloud().fired.clone()
        })
    }
}

fn random_faults(rng: &mut Rng) -> Faults {
    let mishap = |rng: &mut Rng| {
        let kinds =
            [Mishap::Kill, Mishap::Kill, Mishap::Kill, Mishap::DiskFull, Mishap::Pause, Mishap::Signal];
        (rng.usize(..24), kinds[rng.usize(..kinds.len())])
    };
    let some_id = |rng: &mut Rng| format!("R{}", rng.u8(0..8));
    Faults {
        failure: rng.bool().then(|| Failure { logical_id: some_id(rng), is_partial: rng.bool() }),
        jammed: (rng.u8(..3) == 0).then(|| some_id(rng)),
        mishaps: (0..rng.usize(..4)).map(|_| mishap(rng)).collect(),
        flakiness: [0, 10, 30][rng.usize(..3)],
        blackout_in: (rng.u8(..6) == 0).then(|| rng.usize(1..8)),
        policy: OperationPolicy {
            on_failure: if rng.u8(..4) == 0 { OnFailure::Keep } else { OnFailure::Rollback },
            dangling: (rng.u8(..4) == 0).then_some(Dangling::Delete),
            ..OperationPolicy::default()
        },
        recover_back: rng.u8(..4) == 0,
        fix_forward: rng.bool(),
    }
}

struct Teller {
    world: World,
    rest: Rest,
}

impl Teller {
    fn saw(&self, event: &'static str) {
        self.world.cloud().fired.insert(event);
    }

    /// Tries to move the stack to `design`, lets the faults stop, and judges. Answers how many mishaps struck.
    async fn chapter(&mut self, design: &Design, faults: Faults) -> usize {
        trace(|| format!("=== {faults:?}"));
        let policy = OperationPolicy { allow_data_loss: true, ..faults.policy.clone() };
        let command = if design.0.is_empty() {
            Command::Destroy
        } else {
            Command::Deploy(design.clone(), policy.clone())
        };
        let mut may_be_cleared = self.rest.may_clear(design);
        if policy.dangling == Some(Dangling::Delete) {
            may_be_cleared.extend(self.rest.retained());
        }
        let fired_before = {
            let mut cloud = self.world.cloud();
            cloud.loose = may_be_cleared
                .union(&self.rest.to_retain(design))
                .cloned()
                .chain(self.rest.long_gone())
                .collect();
            (cloud.failure, cloud.jammed) = (faults.failure.clone(), faults.jammed.clone());
            (cloud.flakiness, cloud.blackout_in, cloud.is_disturbed) =
                (faults.flakiness, faults.blackout_in, false);
            std::mem::take(&mut cloud.fired)
        };
        let (revision, serial) = self.position().await;

        let (mut struck, mut next) = (0, command.clone());
        let result = loop {
            match self.world.run(next, faults.mishaps.get(struck).copied()).await {
                Ending::Returned(result) => break result,
                Ending::Struck => struck += 1,
            }
            next = Command::Recover { rollback: faults.recover_back };
        };
        let has_failed = self.world.cloud().fired.contains("failure");
        let mut is_forced = false;
        match result {
            Err(Error::Template(_)) if struck == 0 => self.saw("refused"),
            Ok(Some(report)) if report.verdict == OperationResult::NeedsAttention => {
                self.saw("stuck");
                is_forced = faults.fix_forward && !report.stack.blocks_deployment() && !design.0.is_empty();
            }
            Ok(_) => {}
            Err(error) => panic!("{error}"),
        }
        self.calm();
        if is_forced {
            is_forced = matches!(self.world.run(command, None).await, Ending::Returned(Ok(Some(report))) if report.verdict == OperationResult::Succeeded);
            self.world.cloud().fired.extend(is_forced.then_some("fixed forward"));
        }
        self.must(Command::Recover { rollback: true }).await;

        let (now, began) = self.position().await;
        let is_committed = self.is_in_force(design).await;
        let is_steady = faults.flakiness == 0 && faults.blackout_in.is_none();
        let is_unhindered = !has_failed && is_steady && faults.jammed.is_none() && !faults.recover_back;
        let was_stopped = faults.mishaps.iter().take(struck).any(|(_, mishap)| *mishap == Mishap::Signal);
        if is_unhindered && !was_stopped && began != serial {
            assert!(is_committed, "nothing had failed, but the change did not land");
        }
        if has_failed && !is_forced && struck == 0 && is_steady {
            assert!(!is_committed || now == revision, "a step failed, but the change landed");
        }
        self.judge(design, is_committed, &may_be_cleared).await;
        self.world.cloud().fired.extend(fired_before);
        struck
    }

    fn calm(&mut self) {
        let mut cloud = self.world.cloud();
        (cloud.failure, cloud.jammed, cloud.flakiness, cloud.blackout_in) = (None, None, 0, None);
    }

    async fn must(&mut self, command: Command) {
        match self.world.run(command.clone(), None).await {
            Ending::Returned(Ok(report))
                if report.as_ref().is_none_or(|report| report.verdict != OperationResult::NeedsAttention) => {
            }
            Ending::Returned(result) => panic!("with no faults left, {command:?} gave {result:#?}"),
            Ending::Struck => unreachable!("it was not doomed"),
        }
    }

    /// The revision in force, and the last operation.
    async fn position(&mut self) -> (Option<u64>, Option<String>) {
        let history = self.world.engine().history(STACK).await.unwrap_or_default();
        (
            history.last().and_then(|entry| entry.revision),
            history.last().map(|entry| entry.operation.to_string()),
        )
    }

    /// Which way belay says that it went. The cloud is then held to that.
    async fn is_in_force(&mut self, design: &Design) -> bool {
        match self.world.engine().describe(STACK).await {
            Err(_) => design.0.is_empty(),
            Ok(_) if design.0.is_empty() => false,
            Ok(_) => self.world.plan(design, OperationPolicy::default()).await.is_ok_and(|plan| {
                let kinds = plan.summary.changes.iter().map(|change| change.kind).collect::<Vec<_>>();
                trace(|| format!("--- still to do: {:?}", plan.summary));
                self.world.cloud().fired.extend(kinds.contains(&ChangeKind::Adopt).then_some("adopt"));
                self.world.cloud().fired.extend(kinds.contains(&ChangeKind::Replace).then_some("replace"));
                plan.is_idle
            }),
        }
    }

    async fn judge(&mut self, design: &Design, is_committed: bool, may_be_cleared: &BTreeSet<String>) {
        let design = if is_committed { design.clone() } else { self.rest.design.clone() };
        if self.world.wake().await {
            // What the sleeper did late is on the orphan list, and a sweep and a deployment mend it.
            let late = self.world.engine().orphans(None).expect("orphans are listed");
            self.world.cloud().fired.extend(
                late.iter().any(|orphan| orphan.reason == OrphanReason::InDoubt).then_some("late call"),
            );
            self.must(Command::Recover { rollback: true }).await;
            self.must(Command::Sweep { retained: false }).await;
            if !design.0.is_empty() {
                self.must(Command::Deploy(design.clone(), OperationPolicy::default())).await;
            }
        }
        tokio::time::sleep(LAG).await;

        let engine = self.world.engine();
        let outputs =
            engine.describe(STACK).await.map(|found| found.record.stack.outputs).unwrap_or_default();
        let ids = outputs.into_iter().map(|(name, output)| (name, output.value.to_string())).collect();
        let rest = Rest { design, ids, things: self.world.cloud().things.clone() };
        assert_eq!(self.world.cloud().violations, [""; 0]);
        if is_committed {
            rest.assert_committed(&self.rest, may_be_cleared);
        } else {
            rest.assert_rolled_back(&self.rest, may_be_cleared);
        }
        self.saw(if is_committed { "committed" } else { "rolled back" });
        let is_remade = |id: &String| {
            rest.things.get(id).is_some_and(|thing| thing.incarnation != self.rest.things[id].incarnation)
        };
        self.world.cloud().fired.extend(may_be_cleared.iter().any(is_remade).then_some("delete first"));

        let orphans = engine.orphans(None).expect("orphans are listed");
        assert!(orphans.iter().all(|orphan| orphan.reason == OrphanReason::Retained), "{orphans:#?}");
        assert_eq!(
            orphans.into_iter().filter_map(|orphan| orphan.physical_id).collect::<BTreeSet<_>>(),
            rest.retained()
        );
        for entry in engine.history(STACK).await.unwrap_or_default() {
            let is_told =
                self.world.cloud().notices.iter().any(|notice| notice.contains(entry.operation.as_str()));
            assert!(is_told, "nobody was told of {entry:?}");
        }
        self.rest = rest;
    }

    async fn sweep_all(&mut self) {
        self.world.cloud().loose = self.rest.things.keys().cloned().collect();
        self.must(Command::Destroy).await;
        self.must(Command::Sweep { retained: true }).await;
        assert_eq!(self.world.cloud().things.keys().collect::<Vec<_>>(), ["name-5"]);
        assert_eq!(self.world.engine().orphans(None).expect("orphans are listed"), []);
    }
}
