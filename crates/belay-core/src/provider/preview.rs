//! Planning inside a resource that has parts.

use belay_template::Value;

use super::call::Subject;
use crate::change::Change;

/// What [`Provider::preview`](super::Provider::preview) is asked.
pub struct Proposal<'a> {
    pub stack: &'a str,
    pub logical_id: &'a str,
    /// The object that would be updated. `None` for a create.
    pub existing: Option<&'a Subject>,
    /// May hold unknowns.
    pub inputs: &'a Value,
    /// The user asked to take over state that the thing already has outside belay.
    pub take_over: bool,
}

/// What a call will do inside a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preview {
    /// With each part's address as its logical id. The worst grade becomes the resource's.
    pub parts: Vec<Change>,
    /// Whether a call is needed even though the inputs are unchanged.
    pub has_work: bool,
    /// A map of every attribute after the call, with unknowns. `Unknown` if not even the names are known.
    pub attributes: Value,
    pub notes: Vec<String>,
    /// Comes back as [`Approval::preview`](super::Approval::preview), so that what was shown is what runs.
    pub saved: Value,
}
