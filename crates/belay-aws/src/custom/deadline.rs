//! A time limit that holds across a crash.

use std::time::{Duration, SystemTime};

use belay_core::provider::{BackoffKind, Wait};
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Deadline(u64);

fn now() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Deadline {
    pub fn after(seconds: u64) -> Deadline {
        Deadline(now().saturating_add(seconds.saturating_mul(1000)))
    }

    pub fn left(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(now()))
    }

    /// The pauses until the deadline. Their own limit matters only if the clock is set back.
    pub fn wait(self, backoff: BackoffKind, what: &str) -> Wait {
        Wait::new(backoff, self.left() + Duration::from_secs(60), what)
    }
}
