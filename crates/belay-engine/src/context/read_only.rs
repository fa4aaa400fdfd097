//! The context that a provider gets for a read.

use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::model::AwsHome;
use belay_core::provider::{Context, Fault, Note, Wait};

use super::aws_home;
use super::credentials::Credentials;
use super::engine_context::EngineContext;

/// The context of a read that changes nothing, as planning makes.
pub(crate) struct ReadOnlyContext {
    jitter: Mutex<fastrand::Rng>,
    credentials: Credentials,
    home: Option<AwsHome>,
    is_any_host: bool,
}

impl ReadOnlyContext {
    pub fn new(cx: &EngineContext) -> ReadOnlyContext {
        ReadOnlyContext {
            jitter: Mutex::new(cx.jitter()),
            credentials: cx.credentials.clone(),
            home: cx.aws_home.clone(),
            is_any_host: cx.is_any_host,
        }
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

    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        aws_home::environment(&self.credentials, self.home.as_ref(), self.is_any_host).await
    }

    fn note(&self, _note: Note) {}
}
