//! Applies a reviewed plan under its faults, and recovers until nothing is left to do.

use std::cell::RefCell;
use std::time::Duration;

use belay_core::group::Verdict;
use belay_core::model::OrphanReason;
use tokio::time::sleep;

use crate::cloud::LONGEST_LAG;
use crate::engine::{Command, Outcome, Planned};
use crate::faults::{CloudFaults, Faults};
use crate::outside::Outside;
use crate::review::Review;
use crate::second_writer::{SecondWriter, Timing};
use crate::seeds::trace;
use crate::simulation::{Ending, Operation};
use crate::verification::{APPROVED, Event, REJECTED};
use crate::world::{Work, World};

/// One operation under way.
pub struct Run<'a> {
    pub world: &'a World,
    pub operation: &'a Operation,
    pub faults: &'a Faults,
    pub review: RefCell<Review>,
    pub second_writer: Option<SecondWriter<'a>>,
}

impl Run<'_> {
    /// Applies the plan under the faults, lets them stop, and recovers. Gives what the command itself
    /// said, unless it was interrupted.
    pub async fn until_finished(&self, planned: Planned) -> (Option<Outcome>, Ending) {
        let Run { world, faults, .. } = *self;
        let reviewed_outside = self.plant();
        let mut points = world.count_crash_points();
        let (done, mut is_done) = tokio::sync::oneshot::channel();
        let command = async {
            let result = self.through_interruptions(planned).await;
            let _ = done.send(());
            result
        };
        let second_writer = async {
            let Some((timing, _)) = faults.second_writer else { return };
            while tokio::select! { biased; _ = &mut is_done => false, _ = points.changed() => true } {
                let passed = *points.borrow();
                match timing {
                    Timing::Throughout => self.second_writer().await,
                    Timing::At(point) if passed > point => return self.second_writer().await,
                    Timing::At(_) => {}
                }
            }
        };
        let ((outcome, struck), ()) = tokio::join!(biased; command, second_writer);
        if outcome == Outcome::NeedsAttention {
            world.saw("stuck");
        }
        let is_unfinished = world.reader.stacks().iter().any(|stack| stack.is_unfinished);
        if is_unfinished {
            self.second_writer().await;
        }

        let CloudFaults { failure, failing_check, .. } = std::mem::take(&mut world.cloud().faults);
        sleep(LONGEST_LAG).await;
        if outcome == Outcome::NeedsAttention && faults.fixes_forward {
            world.cloud().outside = reviewed_outside;
            self.fix_forward().await;
        }
        // Told to go back, a recovery would only stop a destroy.
        let is_destroy = matches!(self.operation.command, Command::Destroy { .. } | Command::DestroySet);
        recover_all(world, !is_destroy).await;
        let failed = failure.and_then(|failure| failure.address().map(String::from));
        let failed = failed.or(failing_check.and_then(|check| check.failed));
        let timeline = std::mem::take(&mut world.cloud().timeline);
        (Some(outcome).filter(|_| struck == 0), Ending { failed, struck, timeline, ..Ending::default() })
    }

    /// Gives the outside as it was reviewed.
    fn plant(&self) -> Outside {
        let cloud = &mut *self.world.cloud();
        let (reviewed, mut later) = (cloud.outside.clone(), cloud.outside.clone());
        later.change(&mut cloud.rng, 2);
        later.templates.extend(self.operation.later_templates.clone());
        let next_outside = self.faults.outside_changes_in.map(|requests| (requests, later));
        let failing_check = self.operation.verifier.failing_check.clone();
        cloud.timeline.clear();
        cloud.faults = CloudFaults { next_outside, failing_check, ..self.faults.cloud.clone() };
        cloud.change_outside_if_due();
        reviewed
    }

    /// Gives the last process's outcome, and how many processes were interrupted before it.
    async fn through_interruptions(&self, planned: Planned) -> (Outcome, usize) {
        let Run { world, faults, .. } = *self;
        let (mut work, mut struck) = (Work::Apply(planned, self.operation.place.clone()), 0);
        // The crash points of a command that is held, and of the verdicts that follow, count as one row.
        let mut passed = 0;
        loop {
            world.cloud().faults.unreachable_account = faults.unreachable_account.filter(|_| struck == 1);
            let planted = faults.interruptions.get(struck).map(|&(point, kind)| (point - passed, kind));
            match world.run(work, planted).await {
                Ok(Outcome::Held) => {
                    passed += world.last_points.get();
                    self.second_writer().await;
                    work = Work::Decide(self.ask_person().await);
                    continue;
                }
                Ok(outcome) => return (outcome, struck),
                Err(interruption) => world.saw(interruption.name()),
            }
            self.second_writer().await;
            if faults.recovers_back {
                world.saw("told to go back");
            }
            (work, struck, passed) = (Work::Recover { rollback: faults.recovers_back }, struck + 1, 0);
        }
    }

    /// No process is alive while the person thinks.
    async fn ask_person(&self) -> Verdict {
        let Run { world, operation, .. } = *self;
        assert!(operation.policy.verification.hold, "nobody asked for a hold");
        sleep(Duration::from_secs(600)).await;
        let wave = world.reader.held_wave();
        if operation.verifier.rejected_wave.is_some_and(|rejected| wave >= rejected) {
            world.saw(REJECTED);
            return Verdict::RollBack;
        }
        world.saw(APPROVED);
        world.cloud().note(Event::Approved(wave));
        Verdict::Commit
    }

    async fn second_writer(&self) {
        let Some(writer) = &self.second_writer else { return };
        let stacks = self.world.reader.stacks();
        let mut orphans = writer.try_every_stack().await;
        // What could not be deleted was the operation's own to delete, so its plan must have named that.
        orphans.retain(|orphan| orphan.reason == OrphanReason::Retained);
        self.review.borrow_mut().add_sweep(&orphans, &stacks);
    }

    /// Deploys the same again, on top of what the failure left.
    async fn fix_forward(&self) {
        let Run { world, operation, .. } = *self;
        let (Command::Deploy { .. } | Command::DeployApp { .. }, Some(path)) =
            (&operation.command, operation.goals.keys().next())
        else {
            return;
        };
        let Ok(planned) = world.reader.plan(operation.command.clone(), &operation.policy).await else {
            return;
        };
        trace(|| "--- fixing forward".into());
        self.review.borrow_mut().add(path, &planned);
        if world.run(Work::Apply(planned, operation.place.clone()), None).await == Ok(Outcome::Succeeded) {
            world.saw("fixed forward");
        }
    }
}

/// With no faults left, one recovery must finish everything.
pub async fn recover_all(world: &World, rollback: bool) {
    let outcome = world.run(Work::Recover { rollback }, None).await.expect("nothing interrupts it");
    assert!(outcome < Outcome::Held, "with no faults left, recovery gave {outcome:?}");
    let mut stacks = world.reader.stacks();
    stacks.retain(|stack| stack.is_unfinished || stack.has_open_operation);
    assert!(stacks.is_empty(), "recovery left {stacks:#?}");
}
