//! How an operation ended.

use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, OperationId, Timestamp};
use crate::model::{Failure, Object, OrphanReason, Stack, TaskKind};

/// Ever worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperationResult {
    /// A member of a group has gone as far as it may before its holder decides.
    Held,
    Succeeded,
    RolledBack,
    NeedsAttention,
}

impl std::fmt::Display for OperationResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub operation: OperationId,
    pub kind: TaskKind,
    pub verdict: OperationResult,
    pub ended: Timestamp,
    pub stack: Stack,
    /// The first failure of the forward pass.
    pub cause: Option<Failure>,
    /// The resources that could not be restored or deleted.
    pub undo_failures: Vec<Failure>,
    pub tally: Tally,
    /// By logical id, in the order in which it happened.
    pub undone: Vec<(String, Undo)>,
    /// The properties that a rollback read back and found otherwise than before.
    pub differences: Vec<crate::provider::Unrestored>,
    /// For an operation that went back: whether all that it restored was read back, and is as it was.
    pub is_verified: Option<bool>,
    /// Logical ids whose deletion waits for a resource in `undo_failures`.
    pub waiting: Vec<String>,
    /// All of the stack's, old ones too, and then those of the stacks inside it.
    pub orphans: Vec<OrphanView>,
    /// For an app: the stacks that it has, or had during the operation.
    pub members: Vec<crate::model::AppMember>,
}

impl Report {
    pub fn first_failure(&self) -> Option<&Failure> {
        self.cause.as_ref().or(self.undo_failures.first())
    }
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
    /// The resource had been deleted first, and was created again.
    Recreated,
    Released,
    /// The step was graded irreversible, so its effects remain.
    Forgotten,
}

/// An entry of the orphan list. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrphanView {
    pub id: ObjectId,
    pub stack: String,
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// For a resource in doubt, the name that belay generated for it, if any.
    pub physical_id: Option<String>,
    pub reason: OrphanReason,
    pub since: Timestamp,
    pub cause: String,
}

impl OrphanView {
    /// As scripts and notifications get it.
    pub fn to_json(&self) -> serde_json::Value {
        let OrphanView { id, stack, logical_id, type_name, physical_id, reason, since, cause } = self;
        serde_json::json!({
            "id": id, "stack": stack, "logical_id": logical_id, "type": type_name, "physical_id": physical_id,
            "reason": reason, "since": since.to_string(), "cause": cause,
        })
    }

    /// An object's entry; for one with parts, an entry for each part, all under the object's id.
    pub fn of(stack: &str, object: &Object) -> Vec<OrphanView> {
        let Some(orphan) = object.orphan.as_ref().filter(|_| !object.superseded) else { return Vec::new() };
        let view = |logical_id: &str, type_name: &str, physical_id| OrphanView {
            id: object.id.clone(),
            stack: stack.to_owned(),
            logical_id: logical_id.to_owned(),
            type_name: type_name.to_owned(),
            physical_id,
            reason: orphan.reason,
            since: orphan.since,
            cause: orphan.cause.clone(),
        };
        // The other parts of one that is still in use are in the stack.
        let parts = object
            .observed
            .iter()
            .flat_map(|observed| &observed.parts)
            .filter(|part| part.is_leaving || !object.is_in_use());
        let parts: Vec<_> = parts.map(|part| view(&part.address, &part.type_name, part.shown_id())).collect();
        let physical_id = || object.physical_id().or_else(|| object.generated_name.clone());
        if parts.is_empty() {
            vec![view(object.logical_id(), &object.type_name, physical_id())]
        } else {
            parts
        }
    }
}
