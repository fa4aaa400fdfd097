//! Waits for the signals that a `CreationPolicy` asks for. The messages are CloudFormation's.

use std::time::Duration;

use belay_core::provider::{Context, Fault, Note};
use belay_core::signals::Signals;
use belay_store::{AttachmentKind, StackKey};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::context::EngineContext;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    /// Of the operation that it was sent to.
    pub serial: u64,
    pub logical_id: String,
    pub unique_id: String,
    pub is_success: bool,
}

pub(super) struct SignalWaiter {
    pub cx: EngineContext,
    pub key: StackKey,
    pub serial: u64,
    pub signals: Signals,
}

impl SignalWaiter {
    pub async fn keep(
        &self,
        logical_id: &str,
        cx: &dyn Context,
        unwanted: &CancellationToken,
    ) -> Result<(), Fault> {
        let Signals { count, needed, timeout } = self.signals;
        let (deadline, mut told) = (Instant::now() + timeout, 0);
        loop {
            let all = self
                .cx
                .store(|store, _| store.attachments::<Signal>(Some(&self.key), AttachmentKind::Signal, None));
            if let Err(belay_store::Error::Unreachable(_)) = all {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            }
            let all =
                all.map_err(|error| Fault::permanent(error.to_string()))?.into_iter().map(|each| each.record);
            let ours: Vec<_> =
                all.filter(|each| each.serial == self.serial && each.logical_id == logical_id).collect();
            let (successes, failures): (Vec<_>, Vec<_>) =
                ours.into_iter().partition(|signal| signal.is_success);
            for signal in successes.iter().skip(told) {
                cx.note(Note::Message(format!("Received SUCCESS signal with UniqueId {}", signal.unique_id)));
            }
            told = successes.len();
            let is_late = Instant::now() >= deadline;
            if let Some(failure) = failures.first().filter(|_| failures.len() > count - needed) {
                return Err(Fault::permanent(format!(
                    "Received FAILURE signal with UniqueId {}",
                    failure.unique_id
                )));
            } else if told >= needed && (is_late || told + failures.len() >= count) {
                return Ok(());
            } else if is_late {
                let missing = needed - told;
                return Err(Fault::permanent(format!(
                    "Failed to receive {missing} resource signal(s) within the specified duration"
                )));
            }
            if unwanted.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_none() {
                return Err(Fault::permanent("Resource creation cancelled"));
            }
        }
    }
}
