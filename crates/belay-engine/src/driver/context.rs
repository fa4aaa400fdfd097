//! What the engine lends to providers.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::ids::ObjectId;
use belay_core::model::Resolved;
use belay_core::outside::Accounts;
use belay_core::provider::{BackoffKind, Context, Fault, Note, Outcome, Wait};
use belay_core::redact::Secrets;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::lease_guard::LeaseGuard;
use crate::control::{Progress, RunControl};
use crate::engine::Engine;

/// From a call to its driver.
pub(super) enum Message {
    Checkpoint { object: ObjectId, data: Value, confirmation: oneshot::Sender<()> },
    Answered { owner: String, answers: Result<Resolved, Fault> },
    Note { object: ObjectId, note: Note },
    Ended { object: ObjectId, outcome: Outcome },
}

/// The context of a look that changes nothing, as planning makes.
pub(crate) struct ReadOnlyContext(Mutex<fastrand::Rng>, Option<Arc<dyn Accounts>>);

impl ReadOnlyContext {
    pub fn new(engine: &Engine) -> ReadOnlyContext {
        ReadOnlyContext(
            Mutex::new(engine.jitter()),
            (!engine.via.is_empty()).then(|| engine.cloud.accounts.clone()),
        )
    }
}

#[async_trait]
impl Context for ReadOnlyContext {
    fn checkpoint(&self) -> Value {
        Value::Null
    }

    /// A look leaves nothing for recovery to find.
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

pub(super) struct CallContext {
    pub object: ObjectId,
    pub secrets: Secrets,
    pub checkpoint: Mutex<Value>,
    pub lease_guard: Arc<LeaseGuard>,
    pub unwanted: CancellationToken,
    pub sender: mpsc::UnboundedSender<Message>,
    pub pacer: ReadOnlyContext,
    pub logical_id: String,
    pub control: RunControl,
}

impl CallContext {
    pub fn end(&self, mut outcome: Outcome) {
        self.secrets.redact(&mut outcome);
        self.send(Message::Ended { object: self.object.clone(), outcome });
    }

    fn send(&self, message: Message) {
        // The driver outlives its calls, so there is always someone to receive this.
        drop(self.sender.send(message));
    }
}

#[async_trait]
impl Context for CallContext {
    fn checkpoint(&self) -> Value {
        self.checkpoint.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn save(&self, checkpoint: Value) -> Result<(), Fault> {
        let (mut data, (confirmation, confirmed)) = (checkpoint.clone(), oneshot::channel());
        self.secrets.mark(&mut data);
        self.send(Message::Checkpoint { object: self.object.clone(), data, confirmation });
        confirmed.await.map_err(|_| Fault::interrupted("the journal cannot be written"))?;
        *self.checkpoint.lock().unwrap_or_else(PoisonError::into_inner) = checkpoint;
        Ok(())
    }

    async fn permit(&self) -> Result<(), Fault> {
        self.lease_guard.permit().await
    }

    async fn pause(&self, wait: &mut Wait) -> Result<(), Fault> {
        self.control.tell(Progress::Waiting {
            logical_id: &self.logical_id,
            what: wait.what(),
            is_throttled: wait.is_for_throttling(),
        });
        let is_retry = wait.patience() == BackoffKind::Retry;
        tokio::select! {
            biased;
            () = self.unwanted.cancelled(), if is_retry => Err(Fault::interrupted("the operation is turning back")),
            paused = self.pacer.pause(wait) => paused,
        }?;
        self.lease_guard.permit().await
    }

    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        self.pacer.environment().await
    }

    fn note(&self, mut note: Note) {
        self.secrets.redact_note(&mut note);
        self.send(Message::Note { object: self.object.clone(), note });
    }
}
