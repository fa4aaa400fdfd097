//! Runs belay as processes that come and go, in one world with one store.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use belay_core::group::Verdict;
use belay_core::ids::Place;
use belay_store::{LEASE_MILLIS, Sqlite};
use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::accounts::home;
use crate::cloud::Cloud;
use crate::engine::{Belay, Outcome, Planned};
use crate::process::{Interruption, Process, Shared, lock};
use crate::seeds::trace;

pub struct World {
    shared: Arc<Shared>,
    parallel: usize,
    pids: Cell<u32>,
    /// How many crash points the last process to end has passed.
    pub last_points: Cell<usize>,
    /// The processes that are paused, and what they were doing.
    paused: RefCell<Vec<(Arc<Process>, Running)>>,
    /// A process at home that only reads and plans.
    pub reader: Belay,
}

type Running = Pin<Box<dyn Future<Output = Outcome>>>;

pub enum Work {
    Apply(Planned, Place),
    Recover {
        rollback: bool,
    },
    /// A person's verdict on whatever is held.
    Decide(Verdict),
}

fn new_database() -> Sqlite {
    Sqlite::in_memory().expect("SQLite opens")
}

impl World {
    pub fn new(rng: Rng, parallel: usize) -> World {
        let shared = Arc::new(Shared {
            bucket: crate::bucket::ModelBucket::if_wanted(&rng),
            cloud: Mutex::new(Cloud::new(rng)),
            database: Mutex::new(new_database()),
            dead: Mutex::default(),
            points: watch::Sender::new(0),
            epoch: Instant::now(),
        });
        let reader = Belay::new(&Arc::new(Process::new(shared.clone(), 0, None)), home(), parallel);
        World {
            shared,
            parallel,
            pids: Cell::new(0),
            last_points: Cell::new(0),
            paused: RefCell::default(),
            reader,
        }
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        lock(&self.shared.cloud)
    }

    pub fn saw(&self, event: &'static str) {
        self.cloud().seen.insert(event);
    }

    pub fn has_seen(&self, event: &str) -> bool {
        self.cloud().seen.contains(event)
    }

    /// Throws the store away, and starts an empty one.
    pub fn replace_store(&mut self) {
        *lock(&self.shared.database) = new_database();
        self.shared.bucket.iter().for_each(|bucket| bucket.start_anew());
        self.reader = self.belay_at(home());
    }

    /// How many crash points have been passed since this was last called.
    pub fn count_crash_points(&self) -> watch::Receiver<usize> {
        self.shared.points.send_replace(0);
        self.shared.points.subscribe()
    }

    fn spawn(&self, planted: Option<(usize, Interruption)>) -> Arc<Process> {
        self.pids.set(self.pids.get() + 1);
        Arc::new(Process::new(self.shared.clone(), self.pids.get(), planted))
    }

    /// A process that nothing interrupts.
    pub fn belay_at(&self, place: Place) -> Belay {
        Belay::new(&self.spawn(None), place, self.parallel)
    }

    /// Does the work in a new process. An error tells what interrupted it.
    pub async fn run(
        &self,
        work: Work,
        planted: Option<(usize, Interruption)>,
    ) -> Result<Outcome, Interruption> {
        let process = self.spawn(planted);
        let place = if let Work::Apply(_, place) = &work { place.clone() } else { home() };
        let mut belay = Belay::new(&process, place, self.parallel);
        if !self.paused.borrow().is_empty() {
            // A rollout that may use its starter's files is not taken from a live process without this.
            belay = belay.on_any_host();
        }
        let stop = belay.stopper();
        let mut running: Running = Box::pin(async move {
            match work {
                Work::Apply(planned, _) => belay.apply(planned).await,
                Work::Recover { rollback } => belay.recover(rollback).await,
                Work::Decide(verdict) => belay.decide(verdict).await,
            }
        });
        let mut struck = process.struck.subscribe();
        let outcome = tokio::select! {
            biased;
            _ = struck.wait_for(Option::is_some) => None,
            outcome = &mut running => Some(outcome),
        };
        let interruption = *process.struck.borrow();
        trace(|| format!("--- process {}: {outcome:?}, interrupted by {interruption:?}", process.pid));
        match (&outcome, interruption) {
            (None, Some(Interruption::Pause)) => {
                process.is_paused.send_replace(true);
                self.paused.borrow_mut().push((process, running));
                sleep(Duration::from_millis(3 * LEASE_MILLIS as u64)).await;
                return Err(Interruption::Pause);
            }
            (None, Some(Interruption::Signal)) => {
                stop();
                running.await;
            }
            (None, Some(Interruption::DiskFull)) => drop(running.await),
            _ => drop(running),
        }
        lock(&self.shared.dead).push(process.pid);
        self.last_points.set(process.points_passed());
        interruption.map_or_else(|| Ok(outcome.expect("it ended by itself")), Err)
    }

    /// Lets the paused processes run to their ends. Answers whether there were any.
    pub async fn wake(&self) -> bool {
        let paused = self.paused.take();
        let any = !paused.is_empty();
        for (process, running) in paused {
            process.is_paused.send_replace(false);
            let outcome = running.await;
            trace(|| format!("--- process {} woke: {outcome:?}", process.pid));
            if matches!(outcome, Outcome::Interrupted(_)) {
                self.saw("fenced");
            }
            lock(&self.shared.dead).push(process.pid);
        }
        any
    }
}
