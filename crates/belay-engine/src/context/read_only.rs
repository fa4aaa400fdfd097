//! The context that a provider gets for a read.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::outside::Accounts;
use belay_core::provider::{Context, Fault, Note, Wait};

use super::engine_context::EngineContext;

/// The context of a read that changes nothing, as planning makes.
pub(crate) struct ReadOnlyContext(Mutex<fastrand::Rng>, Option<Arc<dyn Accounts>>);

impl ReadOnlyContext {
    pub fn new(cx: &EngineContext) -> ReadOnlyContext {
        ReadOnlyContext(
            Mutex::new(cx.jitter()),
            (!cx.credentials.via.is_empty()).then(|| cx.cloud().accounts.clone()),
        )
    }
}

#[async_trait]
impl Context for ReadOnlyContext {
    fn checkpoint(&self) -> Value {
        Value::Null
    }

    /// A read leaves nothing for recovery to find.
    async fn save(&self, _checkpoint: Value) -> Result<(), Fault> {
        Ok(())
    }

    async fn permit(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn pause(&self, wait: &mut Wait) -> Result<(), Fault> {
        let jitter = self.0.lock().unwrap_or_else(PoisonError::into_inner).f64();
        tokio::time::sleep(wait.next_delay(jitter)?).await;
        Ok(())
    }

    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        match &self.1 {
            Some(accounts) => accounts.environment().await,
            None => Ok(Vec::new()),
        }
    }

    fn note(&self, _note: Note) {}
}
