//! A set's place in one account and region, and one operation's work there.

use std::collections::BTreeMap;
use std::fmt;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::ids::Timestamp;
use crate::organization::Gate;
use crate::review::{Approved, ApprovedAction, Review};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceKey {
    pub account: String,
    pub region: String,
}

impl InstanceKey {
    /// What the plan of a stack set resource calls the instance.
    pub fn member_name(&self) -> String {
        format!("{}/{}", self.account, self.region)
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.account, self.region)
    }
}

/// A record, which can exist with no stack behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    #[serde(rename = "spot")]
    pub instance_key: InstanceKey,
    /// Kept for life, so that a stack that is made again gets back what it retained.
    pub stack_name: String,
    pub stack_id: Option<String>,
    /// A map from parameters to their texts.
    pub overrides: Value,
    pub detailed: DetailedStatus,
    pub reason: Option<String>,
    /// The edition of the definition that its stack last reached.
    pub edition: Option<u64>,
    /// The unit that it came through.
    pub unit: Option<String>,
    /// The number of the last operation that targeted the instance. Only that one sets its status.
    pub owner: u64,
    /// Whether that operation creates the instance, so that an earlier delete must leave the record.
    pub is_wanted_anew: bool,
    pub last_operation: String,
    /// When it was last checked for drift, and whether it differed, if that could be told.
    pub drift: Option<(Timestamp, Option<bool>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DetailedStatus {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Inoperable,
    SkippedSuspendedAccount,
    FailedImport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum InstanceStatus {
    Current,
    Outdated,
    Inoperable,
}

impl Instance {
    /// `edition` is that of the set's definition.
    pub fn status(&self, edition: u64) -> InstanceStatus {
        match self.detailed {
            DetailedStatus::Inoperable | DetailedStatus::FailedImport => InstanceStatus::Inoperable,
            DetailedStatus::Succeeded if self.edition == Some(edition) => InstanceStatus::Current,
            _ => InstanceStatus::Outdated,
        }
    }

    pub fn is_inoperable(&self) -> bool {
        self.status(0) == InstanceStatus::Inoperable
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    #[serde(rename = "spot")]
    pub instance_key: InstanceKey,
    pub state: TargetState,
    pub reason: Option<String>,
    pub gate: Option<Gate>,
    pub unit: Option<String>,
    pub overrides: Value,
    pub is_suspended: bool,
    /// The stack that it works on. For an import it is given; otherwise it is set when the target is claimed.
    pub stack_id: Option<String>,
    /// `None` if nobody reviews its plan, as through the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Box<Review>>,
    /// What format 0.1 kept in place of `review`.
    #[serde(rename = "reviewed", default, skip_serializing_if = "Option::is_none")]
    pub reviewed_actions: Option<BTreeMap<String, ApprovedAction>>,
    /// The instance as an atomic operation found it.
    pub before: Option<Box<Instance>>,
    /// Whether the operation has changed the instance's stack.
    pub has_changed: bool,
    #[serde(default, skip_serializing_if = "crate::stored::is_default")]
    pub wave: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TargetState {
    /// Its wave has not begun.
    Waiting,
    Pending,
    Running,
    /// The stack is prepared, and waits for the verdict.
    Prepared,
    Succeeded,
    Failed,
    Cancelled,
}

impl Target {
    /// The review that limits the target's deployment.
    pub fn review(&self) -> Option<Review> {
        let of_actions = |actions| Review { approved: Approved::of_actions(actions), ..Review::nothing() };
        self.review.as_deref().cloned().or_else(|| self.reviewed_actions.clone().map(of_actions))
    }

    pub fn new(instance_key: InstanceKey) -> Target {
        Target {
            instance_key,
            state: TargetState::Pending,
            reason: None,
            gate: None,
            unit: None,
            overrides: Value::Null,
            is_suspended: false,
            stack_id: None,
            review: None,
            reviewed_actions: None,
            before: None,
            has_changed: false,
            wave: 0,
        }
    }
}

macro_rules! shown_as_stored {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
pub(super) use shown_as_stored;

shown_as_stored!(DetailedStatus, InstanceStatus, TargetState);
