//! What a stack is meant to be.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use belay_template::{Blueprint, Value};
use serde::{Deserialize, Serialize};

use crate::ids::ObjectId;

/// A template with its parameters and every outside input folded in. Deploying it again, or
/// restoring it, reads nothing from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    /// The template's text; secret if it holds a `NoEcho` default.
    pub text: Value,
    /// Where its relative paths start.
    pub folder: PathBuf,
    pub description: Option<String>,
    /// A map from each parameter to its text.
    pub parameters: Value,
    pub blueprint: Blueprint,
    /// More inputs for each resource that has parts, as its provider captured them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub captured: BTreeMap<String, Value>,
    /// The stack is this one resource: its attributes are the outputs, and its parts go by their bare addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
}

/// The object that each logical id stands for.
pub type Bindings = BTreeMap<String, ObjectId>;

/// A goal that was reached. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The serial of the operation that made it.
    pub serial: u64,
    pub goal: Arc<Goal>,
    pub bindings: Bindings,
}
