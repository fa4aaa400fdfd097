//! What is recorded while an apply runs. It is a stored format.
//!
//! A provider's configuration and a resource's `config` are never recorded, since they hold the ephemeral and
//! write-only values.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::attributes::Attributes;
use super::log::ResourceProgress;
use super::state::Fields;

#[derive(Clone, Serialize, Deserialize)]
pub enum ApplyRecord {
    /// A line of Terraform's own, which has the address that a call lacks.
    Progress(ResourceProgress),
    /// Durable before the provider sees the call.
    Asked(AskedChange),
    /// Durable before Terraform sees the result.
    Answered { call: u64, answer: ChangeAnswer },
    /// An action is about to run.
    Invoked,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskedChange {
    pub call: u64,
    pub type_name: String,
    /// `None` for a create.
    pub prior: Option<Attributes>,
    /// `None` for a delete.
    pub planned: Option<Attributes>,
    /// Nothing had the planned name just before the call, so whatever has it afterwards is the call's work.
    pub was_free: bool,
    /// The call carried a write-only value, which no rollback can know.
    pub is_one_way: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeAnswer {
    /// `None` if the provider returned no resource.
    pub state: Option<Attributes>,
    pub has_failed: bool,
    pub schema_version: i64,
    /// In base64.
    pub private: Option<String>,
    /// With the version of its schema.
    pub identity: Option<(i64, Json)>,
}

impl ChangeAnswer {
    /// Writes the answer into the fields that an instance has in a state file.
    pub fn write_into(&self, own: &mut Fields) {
        own.set("schema_version", self.schema_version);
        own.set("attributes", self.state.as_ref().map(Attributes::to_state));
        own.set("private", &self.private);
        own.set("identity_schema_version", self.identity.as_ref().map(|(version, _)| version));
        own.set("identity", self.identity.as_ref().map(|(_, identity)| identity));
    }
}
