//! What the engine asks of a provider.

use std::ops::Deref;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::marks::OwnershipTags;
use super::outcome::Observed;
use crate::ids::{Place, Token};
use crate::review::{Approved, Sources};

/// The object that a call is about, as belay last recorded it.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub marks: OwnershipTags,
    /// Where the stack is, once it uses AWS.
    pub place: Option<Place>,
    /// The ARN of the stack that the call is for. Empty in a look that changes nothing.
    pub stack_id: String,
    /// The user imported the resource, so it is the stack's even without ownership tags.
    pub is_imported: bool,
    /// The checked and converted properties, with any generated name filled in.
    pub inputs: Value,
    /// Whether belay generated the name in `inputs`, so that nobody else can hold it.
    pub named_by_belay: bool,
    /// What the provider last reported. `None` until a create has reported anything.
    pub observed: Option<Observed>,
    /// The stack's other objects of this type, if the type [overlaps](super::TypeTraits::overlaps).
    pub siblings: Vec<Sibling>,
    /// For a create: the last checkpoint of each delete that [made room](Approval::makes_room) for this name
    /// in this operation, oldest first. With them a provider puts back what others had attached.
    pub predecessors: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sibling {
    /// The sibling's present inputs, or those of its update in flight.
    pub inputs: Value,
    pub memo: Value,
    /// False once the sibling is leaving the stack.
    pub is_in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Create a resource with the subject's inputs.
    Create,
    /// Bring the resource from the subject's inputs to `to`. A property that `to` lacks goes back to
    /// its default. Undoing an update is an update too.
    Update {
        to: Value,
        /// Other inputs that may be partly in effect, after an update that failed half way.
        /// What any of them set and `to` does not must be removed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        also: Vec<Value>,
        /// The record cannot be trusted: write every property and ownership tag, changed or not.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        repair: bool,
    },
    /// Delete the resource, which may be partly created or already gone.
    Delete,
    /// Do what an update left for after the commit ([`Observed::unfinished`]).
    Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub token: Token,
    pub subject: Subject,
    pub action: Action,
    pub approval: Approval,
}

/// What the reviewed plan lets a call do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approval {
    /// The delete frees the resource's name for a replacement.
    pub makes_room: bool,
    /// `Null` where nothing was previewed, as in a rollback.
    pub preview: Value,
    /// Whether it may do what would be graded `loses-data`.
    pub may_lose_data: bool,
    /// The call undoes work that was never committed.
    pub undoing: bool,
    /// What the last call left [unfinished](Observed::unfinished) belongs to a revision that has committed.
    pub follows_commit: bool,
    /// The update undoes the import of a resource that had no ownership tags, so it must remove them.
    pub unmarking: bool,
    /// The update takes the resource over as it is, or gives it back: it may write nothing but the ownership tags.
    pub only_marks: bool,
    /// The delete must be preceded by a snapshot, and must not happen if that fails.
    pub snapshot_first: bool,
    /// The delete of a bucket deletes its objects first.
    pub empties_buckets: bool,
    /// For a type that [has members](super::TypeTraits::has_members).
    pub members: MemberApproval,
}

/// What a call passes on to the stacks inside its resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberApproval {
    /// The sources to plan the members with.
    pub sources: Sources,
    /// The steps that the members may take. `None` in a rollback, which no review limits.
    pub approved: Option<Approved>,
    /// The verdict on the work that the members prepared for earlier calls.
    pub verdict: Option<Verdict>,
}

/// What a [group](crate::group) has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    /// The first half of a rollback: bring back the old resources, but delete no new one yet, since
    /// another member may still use it.
    Restore,
    RollBack,
}

/// A call whose intent is durable.
#[derive(Debug)]
pub struct Journaled(Call);

impl Journaled {
    /// For the driver, once the journal has the intent. `clippy.toml` bans it elsewhere.
    pub fn assume_durable(call: Call) -> Journaled {
        Journaled(call)
    }
}

impl Deref for Journaled {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.0
    }
}
