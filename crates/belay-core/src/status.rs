//! CloudFormation's statuses, and the events that report them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::Timestamp;

/// The type that a stack's own events carry.
pub const STACK_TYPE: &str = "AWS::CloudFormation::Stack";
pub const SET_TYPE: &str = "AWS::CloudFormation::StackSet";
pub const MODULE_TYPE: &str = "Belay::Terraform::Module";

/// Whether a resource of the type is a stack of its own: a nested one, or one of an app.
pub fn is_stack_type(type_name: &str) -> bool {
    type_name == STACK_TYPE || type_name == belay_template::MEMBER_TYPE
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    CreateInProgress,
    CreateComplete,
    CreateFailed,
    RollbackInProgress,
    RollbackComplete,
    RollbackFailed,
    UpdateInProgress,
    UpdateCompleteCleanupInProgress,
    UpdateComplete,
    UpdateFailed,
    UpdateRollbackInProgress,
    UpdateRollbackCompleteCleanupInProgress,
    UpdateRollbackComplete,
    UpdateRollbackFailed,
    ReviewInProgress,
    ImportInProgress,
    ImportComplete,
    ImportFailed,
    ImportRollbackInProgress,
    ImportRollbackComplete,
    ImportRollbackFailed,
    DeleteInProgress,
    DeleteComplete,
    DeleteFailed,
    DeleteSkipped,
}

impl Status {
    pub fn is_failed(self) -> bool {
        use Status::*;
        matches!(self, CreateFailed | RollbackFailed | UpdateFailed | UpdateRollbackFailed | DeleteFailed)
            || matches!(self, ImportFailed | ImportRollbackFailed)
    }

    /// What the status is called in an import. `None` for one that an import passes over.
    pub fn in_import(self) -> Option<Status> {
        use Status::*;
        Some(match self {
            CreateInProgress | UpdateInProgress => ImportInProgress,
            CreateComplete | UpdateComplete => ImportComplete,
            RollbackInProgress | UpdateRollbackInProgress => ImportRollbackInProgress,
            RollbackComplete | UpdateRollbackComplete => ImportRollbackComplete,
            RollbackFailed | UpdateRollbackFailed => ImportRollbackFailed,
            UpdateCompleteCleanupInProgress | UpdateRollbackCompleteCleanupInProgress => return None,
            other => other,
        })
    }

    pub fn is_in_progress(self) -> bool {
        use Status::*;
        matches!(self, CreateInProgress | RollbackInProgress | UpdateInProgress | UpdateRollbackInProgress)
            || matches!(self, UpdateCompleteCleanupInProgress | UpdateRollbackCompleteCleanupInProgress)
            || matches!(
                self,
                ReviewInProgress | ImportInProgress | ImportRollbackInProgress | DeleteInProgress
            )
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What people see of one journal entry. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub physical_id: Option<String>,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The event is about the stack itself, which its type alone cannot tell from a nested one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_stack: bool,
    /// The stack turns back because it was told to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cancellation: bool,
}
