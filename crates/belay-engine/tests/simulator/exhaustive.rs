//! Runs that try one kind of fault at every point of one operation, each time in a new world.

use crate::app_stories::Story;
use crate::coverage::Coverage;
use crate::edits::Shape;
use crate::faults::{CloudFaults, FailingResource, Faults, no_faults};
use crate::process::Interruption;
use crate::rollouts::SetLife;
use crate::second_writer::{Timing, Writer};
use crate::seeds::{simulate, trace};
use crate::simulation::Ending;
use crate::stacks::{StackLife, Step};
use crate::waves::Staging;

/// The operation that gets the faults. Those before it get none.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// The last of the steps, on a design of this shape with this many edits a step.
    Stack(Shape, usize, &'static [Step]),
    AtomicRollout {
        is_update: bool,
    },
    /// An update in two waves, each of which is checked and held.
    TwoWaves {
        is_atomic: bool,
    },
    App(Story),
}

pub const CREATE: &[Step] = &[Step::Deploy];
pub const UPDATE: &[Step] = &[Step::Deploy, Step::Deploy];
pub const ROLL_BACK_TO: &[Step] = &[Step::Deploy, Step::Deploy, Step::RollBackTo];
pub const DESTROY: &[Step] = &[Step::Deploy, Step::Destroy];
pub const SECOND_LIFE: &[Step] = &[Step::Deploy, Step::Destroy, Step::Deploy];
pub const UPDATE_WITH_ORPHANS: &[Step] = &[Step::DeployFutureOrphans, Step::Deploy, Step::Deploy];

pub struct Trials<'a> {
    pub seed: u64,
    pub subject: Subject,
    pub coverage: &'a Coverage,
}

/// Fails the resource that is `nth` to be created or updated, if any.
pub fn failing(nth: Option<usize>, is_partial: bool) -> Faults {
    let failure = nth.map(|nth| FailingResource::new(nth, is_partial));
    Faults { cloud: CloudFaults { failure, ..CloudFaults::default() }, ..Faults::default() }
}

impl Trials<'_> {
    fn run(&self, faults: &Faults) -> Ending {
        trace(|| format!("====== {:?}", self.subject));
        let ending = simulate(async {
            match self.subject {
                Subject::Stack(shape, edits, steps) => {
                    let mut life = StackLife::new(self.seed, shape, edits);
                    let (last, earlier) = steps.split_last().expect("there is a step");
                    for step in earlier {
                        life.take(*step, no_faults).await;
                    }
                    life.take(*last, |_| faults.clone()).await
                }
                Subject::App(story) => story.tell(self.seed, faults).await,
                Subject::TwoWaves { is_atomic } => {
                    let mut life = SetLife::new(self.seed, Shape::FLAT, 1);
                    life.roll_out(false, no_faults).await;
                    life.staging = Some(Staging::two_waves());
                    life.roll_out(is_atomic, |_| faults.clone()).await
                }
                Subject::AtomicRollout { is_update } => {
                    let mut life = SetLife::new(self.seed, Shape::FLAT, 1);
                    if is_update {
                        life.roll_out_future_orphans().await;
                    }
                    if faults.second_writer.is_some() {
                        life.roll_out(false, no_faults).await;
                    }
                    life.roll_out(true, |_| faults.clone()).await
                }
            }
        });
        self.coverage.add(ending.seen.iter().copied());
        ending
    }

    /// Fails each create and update in turn, before and after its effect, until there is none left.
    pub fn fail_each_step(&self) {
        for is_partial in [false, true] {
            (0..).take_while(|&nth| self.run(&failing(Some(nth), is_partial)).failed.is_some()).count();
        }
    }

    /// Adds a kill at each of the points in turn, until one comes too late to strike. Gives those that struck.
    pub fn kill_at_each(&self, points: impl Iterator<Item = usize>, faults: &Faults) -> Vec<Faults> {
        let with_kill = |point| {
            let mut faults = faults.clone();
            faults.interruptions.push((point, Interruption::Kill));
            faults
        };
        points
            .map(with_kill)
            .take_while(|faults| self.run(faults).struck == faults.interruptions.len())
            .collect()
    }

    pub fn write_throughout(&self, writer: Writer, faults: Faults) {
        self.run(&Faults { second_writer: Some((Timing::Throughout, writer)), ..faults });
    }
}
