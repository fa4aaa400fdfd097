//! What the relay is to do during one run of Terraform, and a provider as one call sees it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_core::provider::Fault;
use serde_json::Value as Json;
use tokio::sync::{mpsc, oneshot};

use super::plugin::Plugin;
use super::schemas::ProviderSchemas;
use crate::terraform::attributes::Attributes;
use crate::terraform::journal::{ApplyRecord, ChangeAnswer};
use crate::terraform::steering::Steering;

/// A record, and where to say that it is durable.
pub type PendingRecord = (ApplyRecord, oneshot::Sender<Result<(), Fault>>);

#[derive(Default)]
pub struct Duties {
    /// Without a journal, no change is let through.
    pub journal: Option<mpsc::UnboundedSender<PendingRecord>>,
    /// The run is part of a rollback, so no action runs.
    pub is_undoing: bool,
    pub steering: Option<Arc<Steering>>,
    pub working_folder: PathBuf,
    /// Every type that the run may use is among these.
    pub words: BTreeSet<String>,
    /// Once this is set, nothing new starts.
    pub is_stopping: AtomicBool,
    pub calls: AtomicU64,
    pub findings: Mutex<Findings>,
}

/// What a run begins with and learns about single resources, each with its type.
#[derive(Default)]
pub struct Findings {
    /// The module's own resources, which a create may meet again.
    pub held: Vec<(String, Json)>,
    /// Resources whose configuration holds a write-only value, as they were before the plan.
    pub write_only: Vec<(String, Json)>,
    /// Creates that got no answer, to be looked for when Terraform plans them again.
    pub sought: Vec<(String, Attributes)>,
    /// Those of them that exist, with what they were to be.
    pub found: Vec<(String, Attributes, ChangeAnswer)>,
}

impl Duties {
    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once `record` is durable.
    pub async fn record(&self, record: ApplyRecord) -> Result<(), Fault> {
        let closed = || Fault::interrupted("belay is not recording changes, so it lets none through");
        let (confirmation, confirmed) = oneshot::channel();
        self.journal.as_ref().ok_or_else(closed)?.send((record, confirmation)).map_err(|_| closed())?;
        confirmed.await.map_err(|_| closed())?
    }
}

pub struct ProviderLink {
    pub plugin: Arc<Plugin>,
    pub schemas: Arc<ProviderSchemas>,
    pub duties: Arc<Duties>,
}
