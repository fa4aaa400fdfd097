//! How an operation ended.

use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, OperationId, Timestamp};
use crate::model::{Failure, Object, OrphanReason, Stack, TaskKind};

/// Ever worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Succeeded,
    RolledBack,
    NeedsAttention,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub operation: OperationId,
    pub kind: TaskKind,
    pub verdict: Verdict,
    pub stack: Stack,
    /// The first thing that went wrong going forward.
    pub cause: Option<Failure>,
    /// What could not be undone or deleted.
    pub setbacks: Vec<Failure>,
    pub tally: Tally,
    /// By logical id, in the order in which it happened.
    pub undone: Vec<(String, Undo)>,
    /// Logical ids that wait for something in `setbacks` before they can be deleted.
    pub waiting: Vec<String>,
    /// All of the stack's, old ones too.
    pub orphans: Vec<OrphanView>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub created: usize,
    pub updated: usize,
    pub replaced: usize,
    pub deleted: usize,
    pub retained: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    Deleted,
    Restored,
    /// It had to be deleted first, and came back as a new thing.
    Recreated,
    Released,
}

/// An entry of the orphan list. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrphanView {
    pub id: ObjectId,
    pub stack: String,
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// For a thing in doubt, the name that it was to have, if belay generated one.
    pub physical_id: Option<String>,
    pub reason: OrphanReason,
    pub since: Timestamp,
    pub cause: String,
}

impl OrphanView {
    pub fn of(stack: &str, object: &Object) -> Option<OrphanView> {
        let orphan = object.orphan.as_ref().filter(|_| !object.superseded)?;
        Some(OrphanView {
            id: object.id.clone(),
            stack: stack.to_owned(),
            logical_id: object.logical_id().to_owned(),
            type_name: object.type_name.clone(),
            physical_id: object.physical_id().or_else(|| object.generated_name.clone()),
            reason: orphan.reason,
            since: orphan.since,
            cause: orphan.cause.clone(),
        })
    }
}
