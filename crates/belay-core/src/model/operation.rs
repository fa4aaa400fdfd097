//! A request to move a stack, complete enough for another process to finish it.

use std::collections::BTreeSet;
use std::fmt;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::object::Object;
use super::policy::OperationPolicy;
use super::profile::Site;
use super::revision::DesiredState;
use super::stack::Failure;
use crate::ids::{ObjectId, OperationId};
use crate::review::{Approved, Review};
use crate::stored::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub task: Task,
    pub policy: OperationPolicy,
    pub site: Site,
}

impl Operation {
    pub fn kind(&self, creating: bool) -> TaskKind {
        match self.task {
            Task::Deploy(ref deployment) if deployment.is_import() => TaskKind::Import,
            Task::Commit(_) => TaskKind::Commit,
            Task::Decline { .. } => TaskKind::Destroy,
            Task::Deploy(_) if creating => TaskKind::Create,
            Task::Deploy(_) => TaskKind::Update,
            Task::Rollback { .. } => TaskKind::Rollback,
            Task::Destroy { .. } if self.policy.hand_over => TaskKind::Release,
            Task::Destroy { .. } => TaskKind::Destroy,
            Task::Cleanup { .. } => TaskKind::Cleanup,
            Task::Sweep { .. } => TaskKind::Sweep,
            Task::Dismiss { .. } => TaskKind::Dismiss,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Deploy(Deployment),
    /// Commit the desired state that a prepared deployment reached.
    Commit(Arc<DesiredState>),
    /// Record that a destroy was asked for and called off.
    Decline {
        reason: String,
    },
    /// Return to the revision in force, giving up on the logical ids in `skip`.
    Rollback {
        skip: BTreeSet<String>,
    },
    Destroy {
        skip: BTreeSet<String>,
    },
    /// Finish deleting what a committed change removed.
    Cleanup {
        skip: BTreeSet<String>,
    },
    /// Delete these orphans.
    Sweep {
        objects: BTreeSet<ObjectId>,
    },
    /// Take these orphans off the list, touching nothing.
    Dismiss {
        objects: BTreeSet<ObjectId>,
    },
}

impl Task {
    pub fn desired(&self) -> Option<&Arc<DesiredState>> {
        match self {
            Task::Deploy(Deployment { desired, .. }) | Task::Commit(desired) => Some(desired),
            _ => None,
        }
    }

    pub fn skips(&self, logical_id: &str) -> bool {
        match self {
            Task::Rollback { skip } | Task::Destroy { skip } | Task::Cleanup { skip } => {
                skip.contains(logical_id)
            }
            _ => false,
        }
    }
}

/// What history and notifications call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    Create,
    Update,
    Import,
    /// A prepared member followed its group's commit.
    Commit,
    Rollback,
    Destroy,
    /// A destroy that left everything to another tool.
    Release,
    Cleanup,
    Sweep,
    Dismiss,
    /// A state was pushed. No journal stands behind it.
    Push,
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    #[serde(rename = "goal")]
    pub desired: Arc<DesiredState>,
    /// The steps that the plan showed. No others may run.
    #[serde(flatten)]
    pub approved: Approved,
    /// Fresh records of the resources that planning found: dangling, drifted or to be imported.
    #[serde(rename = "sighted", default, skip_serializing_if = "Vec::is_empty")]
    pub discovered_objects: Vec<Object>,
    /// Why the deployment fails before its first step.
    #[serde(rename = "doom", default, skip_serializing_if = "is_default")]
    pub preflight_failure: Option<Failure>,
}

impl Deployment {
    pub fn is_import(&self) -> bool {
        !self.approved.imports.is_empty()
    }

    /// The review that limits a later plan of the same change.
    pub fn review(&self) -> Review {
        Review { sources: self.desired.sources(), approved: self.approved.clone() }
    }
}

impl TaskKind {
    /// What people call the operation: one that deploys an earlier revision is a rollback.
    pub fn as_asked(self, request: &super::profile::Request) -> TaskKind {
        if request.rollback_to.is_some() && self == TaskKind::Update { TaskKind::Rollback } else { self }
    }
}
