//! A name or an id that the planner needs looked up in the cloud.

use belay_template::Value;

use crate::ids::Digest;
use crate::model::Object;
use crate::provider::{Found, Subject};
use crate::redact::Secrets;

/// A question for a provider's `inspect`.
pub struct Probe {
    pub subject: Subject,
    pub(super) name: Digest,
    pub(super) logical_id: String,
    pub(super) wanted: Value,
    pub(super) is_import: bool,
    /// The dangling record to verify, or else the object that would be created.
    pub(super) object: Object,
}

impl Probe {
    pub fn type_name(&self) -> &str {
        &self.object.type_name
    }

    pub fn logical_id(&self) -> &str {
        &self.logical_id
    }

    /// An import may take what another stack has only retained.
    pub fn is_import(&self) -> bool {
        self.is_import
    }

    /// Whether it only asks if a name is free.
    pub fn is_for_a_name(&self) -> bool {
        self.subject.observed.is_none()
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::within([&self.wanted, &self.object.spec.inputs])
    }

    /// The claim that the store would hold on what was found.
    pub fn claim_of(&self, found: &Found) -> Option<Digest> {
        let mut object = self.object.clone();
        object.observe(found.observed.clone());
        object.claim
    }
}
