//! One life of a stack.

use std::collections::BTreeMap;
use std::fmt;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::ids::{Lineage, Place, Timestamp};
use crate::provider::Fault;
use crate::status::Status;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub name: String,
    pub lineage: Lineage,
    /// Grows with every operation that may have changed anything.
    pub serial: u64,
    /// Empty until the stack first uses AWS.
    pub place: Option<Place>,
    pub status: Status,
    /// The serial of the revision in force. `None` until a create commits.
    pub revision: Option<u64>,
    pub outputs: Outputs,
    /// What the last operation left undone.
    pub pending: Option<Pending>,
    /// Why the last deployment failed, until another one starts.
    pub cause: Option<Failure>,
    /// The first thing that keeps `pending` from being done.
    pub stuck: Option<Failure>,
    pub created: Timestamp,
    pub changed: Timestamp,
}

impl Stack {
    pub fn new(name: String, lineage: Lineage, now: Timestamp) -> Stack {
        Stack {
            name,
            lineage,
            serial: 0,
            place: None,
            status: Status::CreateInProgress,
            revision: None,
            outputs: Outputs::new(),
            pending: None,
            cause: None,
            stuck: None,
            created: now,
            changed: now,
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.status == Status::DeleteComplete
    }

    /// Whether something has to be deleted before the stack can be deployed.
    pub fn blocks_deployment(&self) -> bool {
        self.pending == Some(Pending::Destroy)
            || (self.pending == Some(Pending::Rollback) && self.revision.is_none())
    }

    /// Whether a deployment under this name starts a new life, in place of this one.
    pub fn is_spent(&self) -> bool {
        matches!(self.status, Status::DeleteComplete | Status::RollbackComplete)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pending {
    /// A failure was kept for inspection: a person chooses between forward and back.
    Decision,
    Rollback,
    /// The change committed, but not everything that it removed is gone.
    Cleanup,
    Destroy,
}

pub type Outputs = BTreeMap<String, Output>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub export_name: Value,
}

/// A fault, and the resource that it struck, if any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub logical_id: Option<String>,
    pub fault: Fault,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.logical_id {
            Some(logical_id) => write!(f, "{logical_id}: {}", self.fault),
            None => self.fault.fmt(f),
        }
    }
}
