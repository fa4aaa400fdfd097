//! Desired states, and the revisions that committed them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use belay_template::{BoundTemplate, Value};
use serde::{Deserialize, Serialize};

use super::app::AppState;
use super::profile::{AwsHome, Options, StackSummary};
use crate::companion::CompanionPlan;
use crate::ids::ObjectId;
use crate::review::{Approved, ApprovedAction, RecordedAnswers, Resolved, Sources, Step, Upload};
use crate::secret_properties::InputPath;
use crate::stored::is_default;

/// A template with its parameters and every outside input folded in. Deploying it again, or
/// restoring it, reads nothing from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredState {
    /// The template's text; secret if it holds a `NoEcho` default.
    pub text: Value,
    /// The folder where the template's relative paths start.
    pub folder: PathBuf,
    pub description: Option<String>,
    /// A map from each parameter to its text.
    pub parameters: Value,
    #[serde(rename = "blueprint")]
    pub bound_template: BoundTemplate,
    /// More inputs for each resource that has parts, as its provider captured them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub captured: BTreeMap<String, Value>,
    /// The stack is this one resource: its attributes are the outputs, and its parts go by their bare addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
    /// The template as JSON after its transforms, if it has any. As secret as `text`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub processed: Value,
    /// A map from each SSM-typed parameter to the text that its name stood for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolved_parameters: Value,
    /// The exports that it read from stacks of this store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imports: BTreeMap<String, Value>,
    /// The answers to each resource's dynamic references. Some come only when it is deployed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolved: BTreeMap<String, Resolved>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uploads: Vec<Upload>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
    /// For a nested stack: stands for the inputs that its parent deployed it with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Value,
    /// The lookups that binding made, except for exports within the stack's own family.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answers: RecordedAnswers,
    /// What the stacks inside each resource read, so that a revision holds its whole family.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: BTreeMap<String, Sources>,
    /// The parameters that were given, and not left to their defaults. Format 0.1 did not record them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub aws_home: Option<AwsHome>,
    /// The inputs that a module or a nested stack takes as secrets, by logical id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_inputs: BTreeMap<String, BTreeSet<InputPath>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub companion: CompanionPlan,
    /// Set if its resources are the stacks of an app.
    #[serde(default, skip_serializing_if = "is_default")]
    pub app: Option<Arc<AppState>>,
    /// In a preview: the resources whose `Condition` hangs on a value that is not known yet.
    #[serde(skip)]
    pub undecided: BTreeSet<String>,
}

impl DesiredState {
    pub fn sources(&self) -> Sources {
        Sources {
            answers: self.answers.clone(),
            imports: self.imports.keys().cloned().collect(),
            resolved: self.resolved.clone(),
            captured: self.captured.clone(),
            uploads: self.uploads.clone(),
            members: self.members.clone(),
        }
    }

    /// Has the secure dynamic references read again, by each resource that `approved` lets change.
    pub fn forget_secrets(&mut self, approved: &Approved) {
        forget_secrets(&mut self.resolved, &mut self.members, approved);
    }

    pub fn profile(&self) -> StackSummary {
        StackSummary {
            description: self.description.clone(),
            parameters: self.parameters.clone(),
            resolved_parameters: self.resolved_parameters.clone(),
            options: self.options.clone(),
            given: self.given.clone(),
            aws_home: self.aws_home.clone(),
            imports: self.imports.keys().cloned().collect(),
        }
    }
}

fn forget_secrets(
    resolved: &mut BTreeMap<String, Resolved>,
    members: &mut BTreeMap<String, Sources>,
    approved: &Approved,
) {
    for (logical_id, answers) in resolved {
        if approved.permits(Step::Change(logical_id, ApprovedAction::Update)) {
            answers.retain(|_, answer| !answer.has_secret());
        }
    }
    for (key, member) in members {
        forget_secrets(&mut member.resolved, &mut member.members, &approved.member(key));
    }
}

/// The object that each logical id stands for.
pub type Bindings = BTreeMap<String, ObjectId>;

/// A desired state that committed. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The serial of the operation that made it.
    pub serial: u64,
    #[serde(rename = "goal")]
    pub desired: Arc<DesiredState>,
    pub bindings: Bindings,
}
