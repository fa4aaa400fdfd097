//! The results of a provider's calls.

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::marks::OwnershipTags;
use super::parts::Part;
use crate::fault::{Fault, FaultKind};

/// How a call ended. A timeout is not a failure: it is `Unknown`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// A create, update or finish did all that was asked.
    Applied(Observed),
    /// An update made a new resource instead, and the subject is still there as it was.
    Replaced(Observed),
    /// The subject's resource does not exist: a delete's success, or what an update found.
    Gone,
    /// The provider vouches that nothing changed.
    Refused(Fault),
    /// Something may have changed, so rollback must visit the object.
    Partial(Option<Observed>, Fault),
    /// The call must be settled before going forward or back.
    Unknown(Fault),
}

impl Outcome {
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Outcome::Refused(fault) | Outcome::Partial(_, fault) | Outcome::Unknown(fault) => Some(fault),
            Outcome::Applied(_) | Outcome::Replaced(_) | Outcome::Gone => None,
        }
    }

    pub fn observed(&self) -> Option<&Observed> {
        match self {
            Outcome::Applied(observed) | Outcome::Replaced(observed) => Some(observed),
            Outcome::Partial(observed, _) => observed.as_ref(),
            Outcome::Gone | Outcome::Refused(_) | Outcome::Unknown(_) => None,
        }
    }
}

/// A resource as its provider reports it.
///
/// The engine marks any text here that repeats a secret input. A provider marks only what it derives from a
/// secret in another way, such as a hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// The id of the real resource among those of its type, account and region.
    pub physical_id: Value,
    /// What `Ref` gives; `Null` means the physical id.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub reference: Value,
    /// A map of what `Fn::GetAtt` gives.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub attributes: Value,
    /// The provider's own notes, handed back with every later call.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub memo: Value,
    /// The parts inside the resource, which `show` and the orphan list give by their addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// Part of the call waits for after the commit, when the engine calls `Action::Finish`. On a
    /// failed create it also says that an update can carry on from here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
}

impl Observed {
    pub fn new(physical_id: impl Into<Value>) -> Observed {
        Observed { physical_id: physical_id.into(), ..Observed::default() }
    }

    /// Adds an attribute.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Observed {
        match &mut self.attributes {
            Value::Map(map) => drop(map.insert(name.to_owned(), value.into())),
            none => *none = Value::from_iter([(name, value)]),
        }
        self
    }

    /// The value of an attribute, or of `Ref` for `None`.
    pub fn output(&self, attribute: Option<&str>) -> Option<&Value> {
        match attribute {
            Some(name) => self.attributes.get(name),
            None if self.reference.is_null() => Some(&self.physical_id),
            None => Some(&self.reference),
        }
    }
}

/// What [`Provider::inspect`](super::Provider::inspect) saw.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub ownership: Ownership,
    pub observed: Observed,
    /// The resource's properties as a template would give them, after conversion: without the ownership tags,
    /// the service's defaults, or what cannot be read back.
    pub properties: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ownership {
    /// The subject owns the resource.
    Ours,
    /// The resource has the ownership tags of some other object.
    Marked(OwnershipTags),
    /// Nothing shows that belay made the resource.
    Unmarked,
}

impl Ownership {
    /// Who owns a taggable resource, by the ownership tags found on it.
    pub fn by_marks(found: Option<OwnershipTags>, subject: &OwnershipTags) -> Ownership {
        match found {
            Some(marks) if marks.same_object(subject) => Ownership::Ours,
            Some(marks) => Ownership::Marked(marks),
            None => Ownership::Unmarked,
        }
    }

    /// Completes the sentence "it already exists and ...".
    pub fn whose(&self) -> String {
        match self {
            Ownership::Ours => "belongs to this stack".to_owned(),
            Ownership::Marked(OwnershipTags { stack, logical_id, .. }) => {
                format!("its tags say that it is `{logical_id}` of the stack `{stack}`")
            }
            Ownership::Unmarked => {
                "nothing shows that belay made it, so it appears to be someone else's".to_owned()
            }
        }
    }
}

impl Fault {
    pub fn not_ours(name: &str, ownership: &Ownership) -> Fault {
        let message = format!("`{name}` already exists and {}; it was left alone", ownership.whose());
        Fault::new(FaultKind::NotOurs, message)
    }
}
