//! How an operation on a set stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::instance::shown_as_stored;
use crate::ids::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RolloutStatus {
    Queued,
    Running,
    Stopping,
    Stopped,
    Failed,
    /// Within its tolerance, so targets may have failed.
    Succeeded,
}

shown_as_stored!(RolloutStatus);

/// What a drift detection has found so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriftCounts {
    pub total: usize,
    pub drifted: usize,
    pub in_sync: usize,
    pub failed: usize,
    /// Set once it has ended.
    pub ended: Option<(Timestamp, RolloutStatus)>,
}
