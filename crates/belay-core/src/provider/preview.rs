//! Planning inside a resource that has parts.

use belay_template::{Question, Value};

use super::call::Subject;
use crate::change::Change;
use crate::review::{Review, Sources};

/// What [`Provider::preview`](super::Provider::preview) is asked.
pub struct Proposal<'a> {
    pub stack: &'a str,
    pub logical_id: &'a str,
    /// The object that would be updated. `None` for a create.
    pub existing: Option<&'a Subject>,
    /// May hold unknowns.
    pub inputs: &'a Value,
    /// The user asked to take over the state that the module already has outside belay.
    pub take_over: bool,
    /// The addresses of the parts that the user wants replaced.
    pub replace: std::collections::BTreeSet<String>,
    /// The resource gets a call whatever the preview finds.
    pub has_call: bool,
    /// The sources to plan the resource's members with, if a review has fixed them.
    pub sources: Option<&'a Sources>,
    /// What the deployment changes before this resource's turn.
    pub pending_writes: &'a [PendingWrite],
}

/// A planned change that may alter what a template reads from outside.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub type_name: String,
    /// `None` if it is not known yet.
    pub name: Option<String>,
}

impl PendingWrite {
    pub fn affects(&self, question: &Question) -> bool {
        question.is_written_by(&self.type_name)
            && match (question, &self.name) {
                // The question may be an ARN, and may end in a version or a label.
                (Question::Parameter { name: asked, .. }, Some(name)) => asked.split(':').any(|part| {
                    part == name || part.strip_prefix("parameter/") == Some(name.trim_start_matches('/'))
                }),
                _ => true,
            }
    }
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
    /// For a type that has members. It comes back as [`Approval::members`](super::Approval::members).
    pub review: Option<Review>,
}

impl Preview {
    /// For members that cannot be planned before their turn. `parts` show all that they have as deletable.
    pub fn of_anything(parts: Vec<Change>, sources: Sources) -> Preview {
        let note = "what changes inside it is known only when its turn comes, and may be anything";
        let (notes, review) = (vec![note.to_owned()], Some(Review { sources, ..Review::anything() }));
        Preview { parts, has_work: true, attributes: Value::Unknown, notes, review, ..Preview::default() }
    }
}
