//! What a plan shows.

use std::fmt;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::converge::Difference;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub kind: ChangeKind,
    pub grade: Grade,
    /// Of the object that exists now, if any.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub physical_id: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<PropertyChange>,
    /// What else a reviewer should know, one sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PropertyChange {
    #[serde(flatten)]
    pub difference: Difference,
    pub forces_replacement: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Create,
    Adopt,
    Update,
    /// Only belay's record changes: metadata, policies or dependencies.
    Record,
    Replace,
    /// It is replaced only if a value that is not known yet turns out different.
    MayReplace,
    Delete,
    /// It leaves the stack, but is not deleted.
    Retain,
}

/// How well a rollback can undo a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Reversible,
    Irreversible,
    /// Undoing brings it back empty.
    LosesData,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Grade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Everything that a reviewer is shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub changes: Vec<Change>,
    /// The first step of each path is the output's name.
    pub outputs: Vec<Difference>,
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.outputs.is_empty()
    }
}
