//! A provider call's context that can abort the call, as `kill -9` would.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Context, Fault, Note, Wait, append_to};
use tokio::sync::Notify;

/// Emulators settle at once, so tests spend a twentieth of each pause.
pub(crate) const EMULATED_PACE: f64 = 0.05;

pub struct TestContext {
    pace: f64,
    checkpoint: Mutex<Value>,
    crash_at: Option<usize>,
    moments: AtomicUsize,
    crashed: Notify,
}

impl Default for TestContext {
    fn default() -> TestContext {
        let (checkpoint, moments, crashed) = Default::default();
        TestContext { pace: EMULATED_PACE, checkpoint, crash_at: None, moments, crashed }
    }
}

impl TestContext {
    /// Multiplies each pause by `pace`.
    #[must_use]
    pub fn at_pace(self, pace: f64) -> TestContext {
        TestContext { pace, ..self }
    }

    /// Stops the call at its `moment`th crash point: before a request, or either side of a checkpoint.
    pub fn crashing_at(moment: usize) -> TestContext {
        TestContext { crash_at: Some(moment), ..TestContext::default() }
    }

    /// The context that recovery would give: the last checkpoint, and nothing else.
    pub fn recovered(&self) -> TestContext {
        TestContext { checkpoint: Mutex::new(self.checkpoint()), pace: self.pace, ..TestContext::default() }
    }

    /// Runs `call` to its end, or drops it at the crash and returns `None`.
    pub async fn run<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            answer = call => Some(answer),
            () = self.crashed.notified() => None,
        }
    }

    async fn moment(&self) {
        if Some(self.moments.fetch_add(1, Ordering::SeqCst)) == self.crash_at {
            self.crashed.notify_one();
            std::future::pending::<()>().await;
        }
    }
}

#[async_trait]
impl Context for TestContext {
    fn checkpoint(&self) -> Value {
        self.checkpoint.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn save(&self, checkpoint: Value) -> Result<(), Fault> {
        self.moment().await;
        *self.checkpoint.lock().unwrap_or_else(PoisonError::into_inner) = checkpoint;
        self.moment().await;
        Ok(())
    }

    /// No crash point: additions come while a program runs, so their number depends on timing.
    async fn append(&self, record: Value) -> Result<(), Fault> {
        append_to(&mut self.checkpoint.lock().unwrap_or_else(PoisonError::into_inner), record);
        Ok(())
    }

    async fn permit(&self) -> Result<(), Fault> {
        self.moment().await;
        Ok(())
    }

    async fn pause(&self, wait: &mut Wait) -> Result<(), Fault> {
        tokio::time::sleep(wait.next_delay(0.0)?.mul_f64(self.pace)).await;
        Ok(())
    }

    fn note(&self, _note: Note) {}
}
