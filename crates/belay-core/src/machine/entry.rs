//! The journal's vocabulary. It is a stored format: entries are added, never changed.

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::ids::ObjectId;
use crate::model::{Failure, Object, Outputs, Resolved, Spec};
use crate::provider::{Fault, Note, Outcome};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    Began,
    /// Another process took the operation over. Undoing and deleting that had failed is tried again.
    Resumed,

    // Intents. Each opens a call on its object, whose token follows from the entry's place.
    Create(Box<Object>),
    Update {
        object: ObjectId,
        spec: Box<Spec>,
        repair: bool,
    },
    /// `step` is the resource that the object is in the way of, outside cleanup.
    Delete {
        object: ObjectId,
        step: Option<String>,
    },
    /// Find out the outcome of an earlier, unsettled call.
    Settle {
        object: ObjectId,
        step: Option<String>,
    },
    /// Give an adopted object its old properties back.
    Release {
        object: ObjectId,
    },
    Finish {
        object: ObjectId,
    },

    // Progress that a call in flight has saved.
    Checkpoint {
        object: ObjectId,
        data: Value,
    },
    /// An addition to the checkpoint.
    Appended {
        object: ObjectId,
        data: Value,
    },
    Noted {
        object: ObjectId,
        note: Note,
    },
    Ended {
        object: ObjectId,
        outcome: Outcome,
    },

    // Changes to the records alone.
    Bound {
        object: ObjectId,
        spec: Box<Spec>,
    },
    Adopted {
        object: ObjectId,
        logical_id: String,
    },
    /// A resource is left as it is instead of being restored.
    GaveUp {
        logical_id: String,
        object: Option<ObjectId>,
        edges: Vec<ObjectId>,
    },
    Departed {
        object: ObjectId,
        how: Departure,
    },
    /// A sweep leaves an orphan alone, since deleting it might delete a resource that is in use.
    Withheld {
        object: ObjectId,
    },
    /// The values of the dynamic references of a resource, or of the outputs.
    Answered {
        owner: String,
        answers: Result<Resolved, Fault>,
    },
    /// A step could not even start.
    Failed(Failure),
    /// Likewise, since these properties are wrong.
    Invalid {
        failure: Failure,
        properties: Value,
    },
    /// An alarm that was firing before the deployment has stopped, and counts from now on.
    AlarmCleared {
        alarm: String,
    },
    /// All changes are made, and the deployment is watched until then.
    BakeBegan {
        ends: crate::ids::Timestamp,
    },
    Stopped {
        reason: String,
    },

    // The ends of phases.
    Committed {
        outputs: Outputs,
    },
    /// The deployment is prepared, and its holder decides whether it commits.
    Held {
        outputs: Outputs,
    },
    TurnedBack,
    /// `unresolved` could not be restored. `spared` had to be replaced, and hold data.
    Restored {
        outputs: Option<Outputs>,
        unresolved: Vec<String>,
        spared: Vec<ObjectId>,
    },
    Finished,
}

/// How an object leaves a stack with no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Departure {
    Retained,
    /// An adopted resource has its old properties back.
    Released,
    /// The user gave up on deleting the resource.
    Skipped,
    /// Another record stands for the same physical resource.
    Twin,
    /// The user took the orphan off the list.
    Dismissed,
    /// Another tool manages the resource from now on.
    HandedOver,
}

impl Entry {
    /// The object whose call this entry opens.
    pub fn opens(&self) -> Option<&ObjectId> {
        match self {
            Entry::Create(object) => Some(&object.id),
            Entry::Update { object, .. }
            | Entry::Delete { object, .. }
            | Entry::Settle { object, .. }
            | Entry::Release { object }
            | Entry::Finish { object } => Some(object),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("entry {position} of the journal does not follow from those before it: {problem}")]
pub struct JournalError {
    pub position: u64,
    pub problem: String,
}
