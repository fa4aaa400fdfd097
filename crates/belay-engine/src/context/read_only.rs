//! The context that a provider gets for a read.

use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Context, Fault, Note, Sharer, SharerQuery, Wait};
use belay_store::StackKey;

use super::aws_home;

use super::engine_context::EngineContext;

/// The context of a read that changes nothing, as planning makes.
pub(crate) struct ReadOnlyContext {
    jitter: Mutex<fastrand::Rng>,
    cx: EngineContext,
}

impl ReadOnlyContext {
    pub fn new(cx: &EngineContext) -> ReadOnlyContext {
        ReadOnlyContext { jitter: Mutex::new(cx.jitter()), cx: cx.clone() }
    }

    pub fn stored_sharers(
        &self,
        query: &SharerQuery,
        except: Option<&StackKey>,
    ) -> Result<Vec<Sharer>, Fault> {
        self.cx.store(|store, _| store.sharers(query, except)).map_err(|error| {
            let message = format!("cannot tell which other resources ask for the same: {error}");
            match error {
                belay_store::Error::Unreachable(_) => Fault::transient(message),
                _ => Fault::permanent(message),
            }
        })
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
        let jitter = self.jitter.lock().unwrap_or_else(PoisonError::into_inner).f64();
        tokio::time::sleep(wait.next_delay(jitter)?).await;
        Ok(())
    }

    async fn sharers(&self, query: SharerQuery) -> Result<Vec<Sharer>, Fault> {
        self.stored_sharers(&query, None)
    }

    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        aws_home::environment(&self.cx.credentials, self.cx.aws_home.as_ref(), self.cx.is_any_host).await
    }

    fn note(&self, _note: Note) {}
}
