//! A request to move a stack, complete enough for another process to finish it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::object::Object;
use super::revision::Goal;
use crate::ids::{ObjectId, OperationId, Place};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub task: Task,
    pub policy: Policy,
    pub site: Site,
}

impl Operation {
    pub fn kind(&self, creating: bool) -> TaskKind {
        match self.task {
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

/// Where new objects go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Deploy(Deployment),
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
    pub fn goal(&self) -> Option<&Arc<Goal>> {
        if let Task::Deploy(deployment) = self { Some(&deployment.goal) } else { None }
    }

    pub fn skips(&self, logical_id: &str) -> bool {
        match self {
            Task::Rollback { skip } | Task::Destroy { skip } | Task::Cleanup { skip } => {
                skip.contains(logical_id)
            }
            Task::Deploy(_) | Task::Sweep { .. } | Task::Dismiss { .. } => false,
        }
    }
}

/// What history and notifications call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    Create,
    Update,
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
    pub goal: Arc<Goal>,
    /// The most that the plan said would happen to each resource. One that is absent stays as it is.
    pub allowed: BTreeMap<String, Allowance>,
    /// What was shown of each resource that has parts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub previews: BTreeMap<String, Previewed>,
    /// Fresh records of dangling objects that planning looked at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sighted: Vec<Object>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previewed {
    /// It gets a call even if its inputs are unchanged.
    pub has_work: bool,
    pub saved: Value,
}

/// Ever more destructive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Allowance {
    Nothing,
    Update,
    Replace,
    DeleteFirst,
    LoseData,
}

/// Every choice that a caller has, so that the engine never asks who called. The default is the CLI's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub on_failure: OnFailure,
    /// Permits steps graded `loses-data`.
    pub allow_data_loss: bool,
    /// `None` adopts what belay's records show to be the stack's, but nothing on tags alone.
    pub dangling: Option<Dangling>,
    /// Honours `DeletionPolicy: Retain` even for what a failed operation itself created.
    pub retain_on_rollback: bool,
    /// Takes over the state that a new Terraform module already has, instead of refusing it.
    pub take_over_state: bool,
    /// Lets go of every resource, deleting nothing and listing no orphan: another tool has them now.
    pub hand_over: bool,
    pub recipients: Vec<Recipient>,
}

impl Policy {
    pub fn add_recipients(&mut self, more: &[Recipient]) {
        for recipient in more {
            if !self.recipients.iter().any(|known| known.is_same(recipient)) {
                self.recipients.push(recipient.clone());
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    Rollback,
    Keep,
}

/// What to do when an object that this stack once retained is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dangling {
    Adopt,
    Delete,
    Fail,
}

/// Who is told an operation's outcome. Both are secret, since they often hold a token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Recipient {
    Url(Value),
    Command { script: Value, folder: PathBuf },
}

impl Recipient {
    /// A recovery that names the same command from another folder should not tell it twice.
    fn is_same(&self, other: &Recipient) -> bool {
        match (self, other) {
            (Recipient::Command { script: a, .. }, Recipient::Command { script: b, .. }) => a == b,
            _ => self == other,
        }
    }
}
