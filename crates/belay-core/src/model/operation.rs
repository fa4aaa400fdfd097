//! A request to move a stack, complete enough for another process to finish it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::object::Object;
use super::profile::{Parent, Request};
use super::revision::DesiredState;
use super::stack::Failure;
use crate::ids::{ObjectId, OperationId, Place};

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
            Task::Deploy(ref deployment) if !deployment.imports.is_empty() => TaskKind::Import,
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

/// Where new objects go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    pub place: Option<Place>,
    /// The operation touches the host's files or runs commands there, so no other host may finish it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses_host: bool,
    /// The user vouches that this host stands for whichever the stack's things are on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_any_host: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Deploy(Deployment),
    /// Put in force the goal that a held deployment reached.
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
    /// A nested stack followed its parent's commit.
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
    /// The most that the plan said would happen to each resource. One that is absent stays as it is.
    pub allowed: BTreeMap<String, ApprovedAction>,
    /// What was shown of each resource that has parts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub previews: BTreeMap<String, Previewed>,
    /// Fresh records of dangling objects that planning looked at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "sighted")]
    pub discovered_objects: Vec<Object>,
    /// The logical ids among those that are imported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imports: BTreeSet<String>,
    /// Why it fails before its first step, where the policy [fails late](Policy::fails_late).
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "doom")]
    pub preflight_failure: Option<Failure>,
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
pub enum ApprovedAction {
    Nothing,
    Update,
    Replace,
    DeleteFirst,
    LoseData,
}

/// Every choice that a caller has, so that the engine never asks who called. The default is the CLI's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperationPolicy {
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
    /// Reads every object first, and repairs those that have drifted.
    pub refresh: bool,
    /// Imports what stands under a new resource's name, if the resource is to be retained.
    pub imports_existing: bool,
    /// What is wrong with one resource fails the operation, instead of refusing the plan.
    pub fails_late: bool,
    /// A name that the user chose stays with its resource: it is never freed for a successor, nor
    /// handed to another logical id.
    pub pins_names: bool,
    /// The template must come with the capabilities that it needs.
    pub needs_capabilities: bool,
    /// The template may neither run anything on this host nor read its files.
    pub is_confined: bool,
    /// Someone is there to receive the signals that a `CreationPolicy` waits for.
    pub awaits_signals: bool,
    /// Used instead of the stack's own stack policy.
    pub stack_policy: Option<String>,
    pub guards: Guards,
    /// The caller is tied to the stack's account, and may import nothing from a stack that is in none.
    pub is_tied: bool,
    pub request: Request,
    pub parent: Option<Parent>,
    /// Stops short of the commit, of turning back, and of a rollback's cleanup: a parent decides.
    pub hold: bool,
}

/// What a deployment sets on its stack in the write that begins it, so that no crash leaves it unguarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guards {
    pub protects: bool,
    pub stack_policy: Option<String>,
}

impl OperationPolicy {
    /// CloudFormation's choices.
    pub fn cloudformation() -> OperationPolicy {
        OperationPolicy {
            allow_data_loss: true,
            retain_on_rollback: true,
            fails_late: true,
            pins_names: true,
            needs_capabilities: true,
            is_confined: true,
            awaits_signals: true,
            ..OperationPolicy::default()
        }
    }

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
    /// As `Rollback`, but a stack whose creation fails is deleted.
    Delete,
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
