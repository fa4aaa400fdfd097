//! What a server does for its callers. The work is the server's own, so no caller can strand it.

use std::sync::{Arc, Mutex, PoisonError};

use belay_core::machine::Report;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use belay_core::model::OperationPolicy;

use crate::context::{EngineContext, Error, Progress, Result, RunControl};

#[derive(Clone)]
pub struct ApiService {
    /// With the server's own credentials.
    pub(super) cx: EngineContext,
    pub(super) control: RunControl,
    pub(super) allows_commands: bool,
    /// One for each operation that this server may run at once.
    pub(super) room: Arc<Semaphore>,
    /// There may be work to take up.
    pub(crate) wake: Arc<Notify>,
}

impl ApiService {
    /// Stopping `control` does not stop the operations: they stay as they are, for the next server.
    pub(crate) fn new(
        mut cx: EngineContext,
        control: &RunControl,
        allows_commands: bool,
        capacity: usize,
    ) -> ApiService {
        cx.is_confined = !allows_commands;
        let control = RunControl { stop: CancellationToken::new(), ..control.clone() };
        ApiService {
            cx,
            control,
            allows_commands,
            room: Arc::new(Semaphore::new(capacity)),
            wake: Arc::default(),
        }
    }

    pub(super) fn policy(&self) -> OperationPolicy {
        OperationPolicy::cloudformation(!self.allows_commands)
    }

    pub(super) fn take_room(&self) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_owned().ok()
    }

    /// Starts an operation, and returns once its first status is durable. Without room for it, it
    /// waits in the store for the first server that has some.
    pub(super) async fn launch<F>(&self, stack: &str, work: impl FnOnce(RunControl) -> F) -> Result<()>
    where
        F: Future<Output = Result<Option<Report>>> + Send + 'static,
    {
        let (sender, begun) = oneshot::channel();
        let sender = Arc::new(Mutex::new(Some(sender)));
        let (outer, unsent, room) = (self.control.observer.clone(), sender.clone(), self.take_room());
        let observer = move |progress: Progress<'_>| {
            if let Progress::Event(_) = progress
                && let Some(sender) = sender.lock().unwrap_or_else(PoisonError::into_inner).take()
            {
                drop(sender.send(Ok(())));
            }
            outer(progress);
        };
        let work = work(RunControl {
            observer: Arc::new(observer),
            only_begins: room.is_none(),
            permission_changes: Default::default(),
            ..self.control.clone()
        });
        let wake = self.wake.clone();
        let run = async move {
            let result = work.await.map(drop);
            match (unsent.lock().unwrap_or_else(PoisonError::into_inner).take(), result) {
                (Some(sender), result) => drop(sender.send(result)),
                (None, Err(error)) if room.is_some() => tracing::error!("{error}"),
                (None, _) => {}
            }
            drop(room);
            wake.notify_one();
        };
        tokio::spawn(run.instrument(tracing::info_span!(parent: None, "operation", stack)));
        begun.await.unwrap_or_else(|_| {
            Err(Error::Interrupted { stack: stack.to_owned(), cause: "its task ended".into() })
        })
    }
}
