//! For a resource that is itself a deployment of many parts, such as a Terraform module.

use belay_template::{Map, Value};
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
    /// The call has changed these attributes of a resource that the subject depends on.
    Attributes {
        physical_id: Value,
        attributes: Map,
    },
    /// From the engine, before an update: the properties that it will overwrite and that differ from their
    /// record. `Null` stands for an absent one.
    Read(Map),
    /// From the engine, after a rollback's update. `is_complete` if all that was restored could be read.
    ReadBack {
        differences: Vec<Unrestored>,
        is_complete: bool,
    },
}

/// A property that a rollback has not brought back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unrestored {
    /// With the path of the nested stacks that it is in.
    pub logical_id: String,
    pub path: Vec<String>,
    pub before: Value,
    pub now: Value,
}

impl Unrestored {
    /// As scripts and notifications get it.
    pub fn to_json(&self) -> serde_json::Value {
        let Unrestored { logical_id, path, before, now } = self;
        serde_json::json!({"logical_id": logical_id, "path": path, "before": before.masked(), "now": now.masked()})
    }
}
