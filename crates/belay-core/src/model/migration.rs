//! A stack in CloudFormation that a deployment takes over.

use std::collections::BTreeMap;

use belay_template::{Map, Value};
use serde::{Deserialize, Serialize};

use super::object::{Disposition, Lifecycle, Namespace, Object, Spec};
use crate::ids::{ObjectId, Place};
use crate::provider::Observed;

/// The type whose delete has CloudFormation forget a stack, and keep its resources.
pub const FORMER_STACK_TYPE: &str = "Belay::CloudFormation::FormerStack";

/// Which resources a stack has in CloudFormation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Migration {
    pub stack_id: String,
    pub name: String,
    /// The physical id for each logical id, but for nested stacks.
    pub resources: BTreeMap<String, String>,
    pub children: BTreeMap<String, Migration>,
}

/// All that CloudFormation tells of a stack.
#[derive(Clone, Default)]
pub struct LiveStack {
    pub id: String,
    pub name: String,
    /// After its transforms.
    pub template: String,
    /// Without those that are `NoEcho`, which cannot be read.
    pub parameters: Map,
    pub hidden_parameters: Vec<String>,
    /// What each SSM-typed parameter stood for.
    pub resolved_parameters: Map,
    pub tags: BTreeMap<String, String>,
    pub topics: Vec<String>,
    pub is_protected: bool,
    pub stack_policy: Option<String>,
    pub exports: Vec<String>,
    pub resources: BTreeMap<String, String>,
    pub children: BTreeMap<String, LiveStack>,
    /// Why it cannot be taken over.
    pub obstacles: Vec<String>,
    /// The settings that do not come along.
    pub warnings: Vec<String>,
}

impl LiveStack {
    pub fn migration(&self) -> Migration {
        Migration {
            stack_id: self.id.clone(),
            name: self.name.clone(),
            resources: self.resources.clone(),
            children: self
                .children
                .iter()
                .map(|(logical_id, child)| (logical_id.clone(), child.migration()))
                .collect(),
        }
    }

    /// Itself and every stack inside it.
    pub fn family(&self) -> Vec<&LiveStack> {
        std::iter::once(self).chain(self.children.values().flat_map(LiveStack::family)).collect()
    }
}

impl Migration {
    /// The stack in CloudFormation, as one more thing for the cleanup after the commit to delete. So each
    /// resource has an owner at every moment, and a recovery finishes the migration as it does any cleanup.
    pub(crate) fn former_stack(&self, id: ObjectId, place: Place) -> Object {
        let spec = Spec::bare("CloudFormation-stack", Value::from(serde_json::json!(self)));
        let mut object = Object::new(id, FORMER_STACK_TYPE.to_owned(), Namespace::Region(place), spec);
        object.observe(Observed::new(self.stack_id.as_str()));
        Object { lifecycle: Lifecycle::Leaving(Disposition::Delete), ..object }
    }
}
