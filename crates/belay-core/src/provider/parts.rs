//! For a resource that is itself a deployment of many parts, such as a Terraform module.

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::status::Status;

/// One of the parts of a resource, such as an instance in a Terraform module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub address: String,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub physical_id: Value,
    /// The part is only waiting to be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
}

impl Part {
    /// The part's physical id, masked if it is secret.
    pub fn shown_id(&self) -> Option<String> {
        (!self.physical_id.is_null()).then(|| self.physical_id.to_string())
    }
}

/// Progress that a provider reports in the middle of a call. Each becomes an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Note {
    Message(String),
    Part {
        part: Part,
        status: Status,
        reason: Option<String>,
    },
    /// The part may exist, but the provider has lost track of it. The part goes on the orphan list, and the
    /// operation needs attention. The note is durable once a later checkpoint or the outcome is.
    InDoubt {
        part: Part,
        cause: String,
    },
}
