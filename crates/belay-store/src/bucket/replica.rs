//! One process's hold on the store: who has the mirror, and which transactions share a write to the bucket.
//!
//! Writers that queue up behind a write run one after another in one SQL transaction, and the last of them sends
//! it. Meanwhile the mirror has only what is committed, and serves the readers.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use belay_core::state_services::StateBucket;

use super::log::Log;
use super::mirror::{Mirror, Written};
use crate::dialect::{Access, Dialect};
use crate::error::{Error, Result};

pub(super) struct Replica {
    pub bucket: Arc<dyn StateBucket>,
    freshness: Duration,
    /// For whoever is sending, or else for whoever has the mirror.
    log: Mutex<Log>,
    turns: Mutex<MirrorTurns>,
    changed: Condvar,
}

/// The mirror, with how far it is.
pub(super) struct Held {
    pub mirror: Mirror,
    /// Set if SQLite has lost track of the open transaction, which then fails for all who share it.
    pub failure: Option<Error>,
    applied: u64,
    is_spent: bool,
    /// When the bucket was last known to have nothing newer.
    current_at: Option<Instant>,
}

#[derive(Default)]
struct MirrorTurns {
    /// `None` while it is lent.
    held: Option<Box<Held>>,
    /// How the writes that the mirror's open transaction has will end.
    batch: Option<Arc<OnceLock<Result<()>>>>,
    waiting_writers: usize,
    is_sending: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Replica {
    pub fn new(bucket: Arc<dyn StateBucket>, log: Log) -> Result<Replica> {
        let held = Held {
            mirror: Mirror::of(bucket.name(), None)?,
            failure: None,
            applied: 0,
            is_spent: false,
            current_at: None,
        };
        let turns = Mutex::new(MirrorTurns { held: Some(Box::new(held)), ..MirrorTurns::default() });
        Ok(Replica {
            bucket,
            freshness: log.options.freshness,
            log: Mutex::new(log),
            turns,
            changed: Condvar::new(),
        })
    }

    fn is_fresh(&self, held: &Held) -> bool {
        held.current_at.is_some_and(|at| at.elapsed() < self.freshness)
    }

    fn take<'a>(
        &self,
        mut turns: MutexGuard<'a, MirrorTurns>,
        may: impl Fn(&MirrorTurns) -> bool,
    ) -> (MutexGuard<'a, MirrorTurns>, Box<Held>) {
        loop {
            if may(&turns)
                && let Some(held) = turns.held.take()
            {
                return (turns, held);
            }
            turns = self.changed.wait(turns).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub fn give_back(&self, held: Box<Held>) {
        lock(&self.turns).held = Some(held);
        self.changed.notify_all();
    }

    /// The mirror, for one transaction. A write ends with [`Replica::finish`], and a read gives it back.
    pub fn lend(&self, access: Access) -> Result<Box<Held>> {
        let (mut turns, is_write) = (lock(&self.turns), access != Access::Read);
        turns.waiting_writers += usize::from(is_write);
        let (mut turns, mut held) = self.take(turns, |turns| match is_write {
            true => !turns.is_sending,
            false => {
                let is_fresh = turns.held.as_ref().is_some_and(|held| self.is_fresh(held));
                turns.batch.is_none() && (is_fresh || !turns.is_sending)
            }
        });
        turns.waiting_writers -= usize::from(is_write);
        let is_ready = turns.batch.is_some() || turns.is_sending;
        drop(turns);
        let mut prepare = || {
            if !self.is_fresh(&held) {
                self.refresh(&mut held)?;
            }
            if is_write { held.mirror.db.begin(access) } else { Ok(()) }
        };
        match if is_ready { Ok(()) } else { prepare() } {
            Ok(()) => Ok(held),
            Err(error) => {
                self.give_back(held);
                Err(error)
            }
        }
    }

    fn refresh(&self, held: &mut Held) -> Result<()> {
        let (mut log, asked) = (lock(&self.log), Instant::now());
        held.current_at = None;
        log.fetch()?;
        self.catch_up(&mut log, held)?;
        // A long download must not make the mirror old at once, or every read would ask again.
        held.current_at = Some(if asked.elapsed() > self.freshness / 2 { Instant::now() } else { asked });
        Ok(())
    }

    fn catch_up(&self, log: &mut Log, held: &mut Held) -> Result<()> {
        let news = log.since(held.applied)?;
        if news.snapshot.is_some() || held.is_spent {
            held.mirror = Mirror::of(self.bucket.name(), news.snapshot.as_deref())?;
            (held.applied, held.is_spent) = (0, false);
        }
        if !news.changes.is_empty() {
            held.mirror.apply(&news.changes).inspect_err(|_| drop(held.mirror.db.rollback()))?;
        }
        held.applied = news.seq;
        Ok(())
    }

    /// Returns once what the writer did is in the bucket, or what it read is known to have been current.
    pub fn finish(&self, held: Box<Held>) -> Result<()> {
        let mut turns = lock(&self.turns);
        let batch = turns.batch.get_or_insert_default().clone();
        if turns.waiting_writers > 0 {
            turns.held = Some(held);
            self.changed.notify_all();
            drop(turns);
            return batch.wait().clone();
        }
        (turns.batch, turns.is_sending) = (None, true);
        drop(turns);
        let outcome = self.send(held);
        lock(&self.turns).is_sending = false;
        self.changed.notify_all();
        batch.get_or_init(|| outcome).clone()
    }

    fn send(&self, mut held: Box<Held>) -> Result<()> {
        let (written, mut log) =
            (held.failure.take().map_or_else(|| held.mirror.take_written(), Err), lock(&self.log));
        if !matches!(written, Ok(Written::Nothing | Written::Rows(_))) {
            // It has what the bucket may never have, so it is made anew from a snapshot.
            (held.applied, held.current_at) = (0, None);
            held.is_spent = true;
        }
        self.give_back(held);
        let (asked, outcome) = (Instant::now(), written.and_then(|written| log.append(&written)));
        let mut held = self.take(lock(&self.turns), |_| true).1;
        // The commit stands even if the mirror cannot follow it. The next transaction then tries, and reports.
        let is_current = outcome.is_ok() && self.catch_up(&mut log, &mut held).is_ok();
        held.current_at = is_current.then_some(asked);
        let duty = log.duty.take().filter(|_| is_current).map(|key| (key, held.mirror.snapshot()));
        held.current_at.take_if(|_| duty.is_some());
        self.give_back(held);
        if let Some((key, snapshot)) = duty {
            log.upkeep(|log| log.compact(key, &snapshot?));
        }
        outcome
    }
}
