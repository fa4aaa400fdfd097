//! How a caller watches and steers running operations.

use std::sync::Arc;

use belay_core::machine::Report;
use belay_core::model::Event;
use belay_core::sets::{Rollout, Target};
use belay_store::Fence;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::permission_changes::PermissionChanges;

use super::error::{Error, Result};

#[derive(Clone)]
pub struct RunControl {
    /// The most calls in flight at once.
    pub parallel: usize,
    /// Once cancelled, no new step starts, running ones are awaited, and the operation rolls back.
    pub stop: CancellationToken,
    /// Records that an operation has begun, and leaves it to whichever process takes it over.
    pub only_begins: bool,
    /// The work is an earlier run's, and the deployment that waits for it may want the data that it would delete.
    pub withdraws_consent: bool,
    /// A wave whose bake has longer than this to go is left for a later process to carry on.
    pub longest_bake: std::time::Duration,
    /// For work on behalf of a parent or a rollout.
    pub fence: Option<Fence>,
    pub permission_changes: PermissionChanges,
    pub observer: Arc<dyn Fn(Progress<'_>) + Send + Sync>,
}

pub enum Progress<'a> {
    /// Already durable.
    Event(&'a Event),
    /// An operation has ended. Its notifications follow.
    Ended(&'a Report),
    /// A stack set's operation, and those of its targets that have just moved on.
    Targets(&'a Rollout, &'a [Target]),
    /// A resource's call pauses, and this is what it waits for.
    Waiting {
        logical_id: &'a str,
        what: &'a str,
        is_throttled: bool,
    },
    /// A call on a resource of this type has ended, with all its retries and waits.
    Called {
        type_name: &'a str,
        took: std::time::Duration,
    },
    /// An operation is taken over from a process that died or stalled.
    TookOver,
    Note(&'a str),
    Warning(&'a str),
}

impl Default for RunControl {
    fn default() -> RunControl {
        RunControl {
            parallel: 64,
            stop: CancellationToken::new(),
            only_begins: false,
            withdraws_consent: false,
            longest_bake: std::time::Duration::MAX,
            fence: None,
            permission_changes: PermissionChanges::default(),
            observer: Arc::new(|_| ()),
        }
    }
}

impl RunControl {
    pub(crate) fn tell(&self, progress: Progress<'_>) {
        (self.observer)(progress);
    }

    /// For work that changes nothing, and so can simply be dropped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopped()))
    }
}

/// The results, in order, with at most `parallel` under way at once.
pub(crate) async fn in_parallel<F: Future>(work: Vec<F>, parallel: usize) -> Vec<F::Output> {
    stream::iter(work).buffered(parallel.max(1)).collect().await
}
