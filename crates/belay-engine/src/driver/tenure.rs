//! This process's hold on a stack.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use belay_core::model::Object;
use belay_core::outside::Host;
use belay_core::provider::Fault;
use belay_store::{Batch, Error, LEASE_MILLIS, Lease, Result, Store, Wish};

use crate::engine::Engine;

/// A request is sent only while at least this much of the lease is left.
const MARGIN_MILLIS: i64 = LEASE_MILLIS / 2;

pub(super) struct Tenure {
    engine: Engine,
    lease: Lease,
    /// By this process's clock, read before the write that last renewed the lease.
    renewed: AtomicI64,
    is_over: AtomicBool,
    is_asked_to_stop: AtomicBool,
}

impl Tenure {
    pub fn new(engine: Engine, lease: Lease) -> Tenure {
        Tenure {
            engine,
            lease,
            renewed: AtomicI64::new(0),
            is_over: AtomicBool::new(false),
            is_asked_to_stop: AtomicBool::new(false),
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn append(&self, batch: &Batch<'_>) -> Result<()> {
        self.renewing(|store| store.append(&self.lease, batch))
    }

    pub fn renew(&self) -> Result<()> {
        self.renewing(|store| store.renew(&self.lease))
    }

    fn renewing(&self, write: impl FnOnce(&Store) -> Result<Wish>) -> Result<()> {
        self.engine.store(|store, host: &dyn Host| {
            let before = host.now();
            self.is_asked_to_stop.store(write(store)? == Wish::Stop, Ordering::SeqCst);
            self.renewed.store(before.0, Ordering::SeqCst);
            Ok(())
        })
    }

    /// Whether a request may be sent now. A process that was paused finds out here.
    pub fn permit(&self) -> std::result::Result<(), Fault> {
        let lost = || Fault::interrupted("this process no longer holds the stack");
        let age = self.engine.host.now().0 - self.renewed.load(Ordering::SeqCst);
        match self.is_over.load(Ordering::SeqCst) {
            true => Err(lost()),
            false if (0..LEASE_MILLIS - MARGIN_MILLIS).contains(&age) => Ok(()),
            false => self.renew().map_err(|_| lost()),
        }
    }

    /// As of the last write.
    pub fn is_asked_to_stop(&self) -> bool {
        self.is_asked_to_stop.load(Ordering::SeqCst)
    }

    pub fn end(&self) {
        self.is_over.store(true, Ordering::SeqCst);
    }

    /// Frees the stack for recovery. If it has been taken already, lists the `strays` instead.
    pub fn hand_back(&self, name: &str, strays: &[Object]) -> Result<()> {
        self.engine.store(|store, _| match store.abandon(&self.lease) {
            Err(Error::Fenced) => {
                strays.iter().try_for_each(|stray| store.report_stray(&self.lease.key, name, stray))
            }
            result => result,
        })
    }
}
