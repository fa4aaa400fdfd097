//! What is stored of a change set.
//!
//! Whether one can run, or has, is read off the stack's history, so no crash can leave it wrong.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::ids::Timestamp;
use belay_core::machine::OperationResult;
use belay_core::model::{Capability, DesiredState, OnFailure, RollbackConfiguration, StackSummary, Status};
use belay_core::plan::Explained;
use belay_core::{Question, Value};
use belay_store::{HistoryEntry, StackRecord};
use serde::{Deserialize, Serialize};

use crate::planning::Plan;

pub(super) const NO_CHANGES: &str =
    "The submitted information didn't contain changes. Submit different information to create a change set.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeSetKind {
    Create,
    Update,
    Import,
}

/// The fields of `CreateChangeSet` that are not in a [`StackRequest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeSetRequest {
    pub name: String,
    pub kind: ChangeSetKind,
    pub description: Option<String>,
    pub token: Option<String>,
    pub includes_nested: bool,
    pub on_failure: Option<OnFailure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeSet {
    /// Its ARN.
    pub id: String,
    #[serde(rename = "order")]
    pub request: ChangeSetRequest,
    pub created: Timestamp,
    /// The stack's, when it was planned.
    pub(super) serial: u64,
    pub profile: StackSummary,
    /// In the order of the request. Format 0.1 has them only in `profile`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<Capability>,
    #[serde(default)]
    pub rollback_configuration: RollbackConfiguration,
    pub failure: Option<String>,
    /// An export that it imports and that did not exist.
    pub missing_export: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ChangeSetParent>,
    /// For a root: the ARNs of its nested stacks' change sets, at every depth.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) nested: Vec<String>,
}

/// The ARNs of the change sets that a nested stack's is part of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeSetParent {
    pub id: String,
    pub root_id: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ChangeSetBody {
    pub plan: Option<Plan>,
    /// Of a nested stack's change set, which has no plan of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired: Option<Arc<DesiredState>>,
    pub imports: BTreeMap<String, String>,
    pub changes: Vec<Explained>,
    /// What the template read from outside, where format 0.1 kept it: each as a secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<(Question, Value)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Execution {
    Unavailable,
    Available,
    ExecuteInProgress,
    ExecuteComplete,
    ExecuteFailed,
    Obsolete,
}

pub struct ChangeSetView {
    pub stack: StackRecord,
    pub change_set: ChangeSet,
    pub execution: Execution,
}

impl ChangeSet {
    pub(super) fn run_in<'a>(&self, history: &'a [HistoryEntry]) -> Option<&'a HistoryEntry> {
        history.iter().find(|entry| entry.request.change_set.as_ref() == Some(&self.id))
    }
}

impl ChangeSetView {
    pub fn status_reason(&self) -> Option<&str> {
        let as_nested = self.change_set.parent.as_ref().map(|_| "Only executable from the root change set.");
        self.change_set.failure.as_deref().or(as_nested)
    }

    /// One that has run is in no listing, and its name is free again.
    pub fn is_spent(&self) -> bool {
        matches!(self.execution, Execution::ExecuteComplete | Execution::ExecuteFailed)
    }
}

pub(super) fn view(record: &StackRecord, change_set: ChangeSet, history: &[HistoryEntry]) -> ChangeSetView {
    let execution = match change_set.run_in(history).map(|run| run.verdict) {
        Some(None) => Execution::ExecuteInProgress,
        Some(Some(OperationResult::RolledBack)) => Execution::ExecuteFailed,
        Some(Some(_))
            if change_set.run_in(history).is_some_and(|run| run.status.is_some_and(Status::is_failed)) =>
        {
            Execution::ExecuteFailed
        }
        Some(Some(_)) => Execution::ExecuteComplete,
        None if change_set.failure.is_some() => Execution::Unavailable,
        None if change_set.serial == record.stack.serial && !record.stack.is_deleted() => {
            Execution::Available
        }
        None => Execution::Obsolete,
    };
    ChangeSetView { stack: record.clone(), change_set, execution }
}
