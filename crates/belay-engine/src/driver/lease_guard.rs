//! This process's hold on a stack.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use belay_core::ids::Timestamp;
use belay_core::model::Object;
use belay_core::outside::Host;
use belay_core::provider::Fault;
use belay_store::{Batch, Error, Lease, StopRequest, Store};

use crate::context::{EngineContext, RECONNECT_EVERY, Result, RunControl};

pub(super) struct LeaseGuard {
    cx: EngineContext,
    lease: Lease,
    millis: i64,
    /// By this process's clock, read before the write that last renewed the lease.
    renewed: AtomicI64,
    is_over: AtomicBool,
    asking: tokio::sync::Mutex<()>,
    is_asked_to_stop: AtomicBool,
}

impl LeaseGuard {
    pub fn new(cx: EngineContext, lease: Lease) -> LeaseGuard {
        LeaseGuard {
            millis: cx.store(|store, _| store.lease_millis()),
            cx,
            lease,
            renewed: AtomicI64::new(0),
            is_over: AtomicBool::new(false),
            asking: Default::default(),
            is_asked_to_stop: AtomicBool::new(false),
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// How long the lease lasts unless it is renewed.
    pub fn millis(&self) -> i64 {
        self.millis
    }

    /// Waits for a store that is away. The batch is written once, even if the answer to that is lost.
    pub async fn append(&self, batch: &Batch<'_>, control: &RunControl) -> Result<()> {
        let write = |store: &Store, host: &dyn Host, is_again: bool| match is_again
            && store.has_appended(&self.lease, batch)?
        {
            true => Ok(()),
            false => self.note(host.now(), store.append(&self.lease, batch)?),
        };
        self.cx.retry_store(control, write).await
    }

    /// False while the store is unreachable.
    pub fn renew(&self) -> Result<bool> {
        match self.cx.store(|store, host| self.note(host.now(), store.renew(&self.lease)?)) {
            Err(Error::Unreachable(_)) => Ok(false),
            renewed => Ok(renewed.map(|()| true)?),
        }
    }

    fn note(&self, before: Timestamp, stop_request: StopRequest) -> belay_store::Result<()> {
        self.is_asked_to_stop.store(stop_request == StopRequest::Stop, Ordering::SeqCst);
        self.renewed.store(before.0, Ordering::SeqCst);
        Ok(())
    }

    /// Whether a request may be sent now. A process that was paused finds out here.
    pub async fn permit(&self) -> std::result::Result<(), Fault> {
        let lost = || Fault::interrupted("this process no longer holds the stack");
        // A request is sent only while at least half of the lease is left.
        let is_fresh =
            || (0..self.millis / 2).contains(&(self.cx.host.now().0 - self.renewed.load(Ordering::SeqCst)));
        while !self.is_over.load(Ordering::SeqCst) {
            if is_fresh() {
                return Ok(());
            }
            // One call asks the store for them all.
            let _asking = self.asking.lock().await;
            if !is_fresh() && !self.renew().map_err(|_| lost())? {
                tokio::time::sleep(RECONNECT_EVERY).await;
            }
        }
        Err(lost())
    }

    /// As of the last write.
    pub fn is_asked_to_stop(&self) -> bool {
        self.is_asked_to_stop.load(Ordering::SeqCst)
    }

    pub fn end(&self) {
        self.is_over.store(true, Ordering::SeqCst);
    }

    /// Frees the stack for recovery. If it has been taken already, lists the `strays` instead.
    pub fn hand_back(&self, name: &str, strays: &[Object]) -> belay_store::Result<()> {
        self.cx.store(|store, _| match store.abandon(&self.lease) {
            Err(Error::Fenced) => {
                strays.iter().try_for_each(|stray| store.report_stray(&self.lease.key, name, stray))
            }
            result => result,
        })
    }
}
