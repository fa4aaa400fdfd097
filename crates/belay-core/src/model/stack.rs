//! One life of a stack.

use std::collections::BTreeMap;
use std::fmt;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::app::AppName;
use super::profile::{AwsHome, Parent, Request, Site, StackSummary, parse_stack_id};
use crate::ids::{Lineage, Place, Timestamp, Token};
use crate::provider::Fault;
use crate::status::Status;
use crate::stored::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub name: String,
    pub lineage: Lineage,
    /// Grows with every operation that may have changed anything.
    pub serial: u64,
    /// Empty until the stack first uses AWS.
    pub place: Option<Place>,
    pub status: Status,
    /// The serial of the revision in force. `None` until a create commits.
    pub revision: Option<u64>,
    pub outputs: Outputs,
    /// Of a stack that has been destroyed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_outputs: Outputs,
    /// The work that the last operation left undone.
    pub pending: Option<Pending>,
    /// Why the last deployment failed, until another one starts.
    pub cause: Option<Failure>,
    /// The first failure that blocks `pending`.
    pub stuck: Option<Failure>,
    pub created: Timestamp,
    pub changed: Timestamp,
    /// Describes the desired state that is being deployed, or else the revision in force.
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: StackSummary,
    /// Of the last deployment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Request,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    /// Set from the start of a prepared deployment until the stack has followed the verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holder: Option<Holder>,
    /// Set while `pending` is [`Pending::Verdict`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Option<PreparedRevision>,
    /// When the last update, or change set, began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated: Option<Timestamp>,
    /// When it began to be deleted, by a destroy or by the rollback of its creation.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "doomed")]
    pub deletion_started: Option<Timestamp>,
    /// Why its last operation, a destroy, was called off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declined: Option<String>,
    /// The one host that can finish its last operation, if that uses a host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// That work is all in modules, which any host can finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_portable: bool,
    /// Set while its deployment bakes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bake_ends: Option<Timestamp>,
}

/// Who gives a prepared stack its verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holder {
    /// By its ARN.
    Parent(String),
    Rollout(RolloutId),
    /// Whoever runs `belay commit` or `belay rollback`.
    Person,
}

/// One operation on a stack set.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RolloutId {
    pub set: String,
    pub number: u64,
}

impl RolloutId {
    pub fn set_name(&self) -> &str {
        self.set.split(':').next().unwrap_or_default()
    }
}

impl Holder {
    /// The id of the group that `member` is in: the ARN of its root stack, or the id of its set.
    pub fn group(&self, member: &Stack) -> String {
        match self {
            Holder::Parent(_) | Holder::Person => member.root_id(),
            Holder::Rollout(rollout) => rollout.set.clone(),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Holder::Parent(id) => {
                let name = parse_stack_id(id).map_or(&**id, |(name, _)| name);
                write!(f, "its {}, `{name}`", if AppName::parse(name).is_some() { "app" } else { "parent" })
            }
            Holder::Person => f.write_str("a person"),
            Holder::Rollout(rollout) => {
                write!(f, "an atomic operation on the stack set `{}`", rollout.set_name())
            }
        }
    }
}

/// A deployment that has done everything but commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreparedRevision {
    /// The serial of the revision that it would put in force.
    pub revision: u64,
    pub outputs: Outputs,
}

impl Stack {
    pub fn new(name: String, lineage: Lineage, now: Timestamp) -> Stack {
        Stack {
            name,
            lineage,
            serial: 0,
            place: None,
            status: Status::CreateInProgress,
            revision: None,
            outputs: Outputs::new(),
            last_outputs: Outputs::new(),
            pending: None,
            cause: None,
            stuck: None,
            created: now,
            changed: now,
            profile: StackSummary::default(),
            request: Request::default(),
            parent: None,
            holder: None,
            held: None,
            updated: None,
            deletion_started: None,
            declined: None,
            host: None,
            is_portable: false,
            bake_ends: None,
        }
    }

    /// Its ARN. A stack that has no place of its own is said to be at `place`, if that is given.
    pub fn id(&self, place: Option<&Place>) -> String {
        let Stack { name, lineage, .. } = self;
        match self.place.as_ref().or(place) {
            Some(Place { partition, account, region }) => {
                format!("arn:{partition}:cloudformation:{region}:{account}:stack/{name}/{lineage}")
            }
            None => format!("arn:aws:cloudformation:::stack/{name}/{lineage}"),
        }
    }

    /// The ARN of the outermost stack that it is nested in, or else its own.
    pub fn root_id(&self) -> String {
        self.nested_in().map_or_else(|| self.id(None), |parent| parent.root_id.clone())
    }

    /// Its parent, unless that is an app.
    pub fn nested_in(&self) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.app().is_none())
    }

    /// The name of the app that last deployed it.
    pub fn app(&self) -> Option<&str> {
        self.parent.as_ref()?.app().filter(|app| app.lasts()).map(AppName::bare)
    }

    /// Set if the record is an app's, and no stack's.
    pub fn app_name(&self) -> Option<AppName<'_>> {
        AppName::parse(&self.name)
    }

    /// This stack as its nested stacks record it.
    pub fn as_parent(&self, call: Token) -> Parent {
        if self.app_name().is_some() {
            // An app may get its place later, and stays the same app.
            let id = format!("arn:aws:cloudformation:::stack/{}/{}", self.name, self.lineage);
            return Parent { root_id: id.clone(), id, depth: 0, call };
        }
        let depth = self.parent.as_ref().map_or(0, |parent| parent.depth).saturating_add(1);
        Parent { id: self.id(None), root_id: self.root_id(), depth, call }
    }

    /// Whether the stack is prepared or restored, and can go no further until its holder decides.
    pub fn awaits_verdict(&self) -> bool {
        self.pending.is_some() && self.status.is_in_progress()
    }

    /// Its outputs, or those that it has once its prepared deployment commits.
    pub fn next_outputs(&self) -> &Outputs {
        self.held.as_ref().map_or(&self.outputs, |held| &held.outputs)
    }

    pub fn is_held_for_person(&self) -> bool {
        self.holder == Some(Holder::Person)
    }

    /// Notes whether only one host can finish the operation that begins at `site`.
    pub fn note_host(&mut self, site: &Site) {
        // An earlier operation's unfinished work still ties the stack to that host.
        let earlier = self.host.take().filter(|_| self.pending.is_some());
        self.is_portable = (site.is_portable || !site.uses_host) && (earlier.is_none() || self.is_portable);
        self.host = site.uses_host.then(|| site.host.clone()).or(earlier);
        self.is_portable &= self.host.is_some();
    }

    /// Where its modules and commands act, unless it has an account and region to say so.
    pub fn aws_home(&self) -> Option<&AwsHome> {
        self.profile.aws_home.as_ref().filter(|_| self.place.is_none())
    }

    /// Whether the stack is `REVIEW_IN_PROGRESS`: it has a change set, but was never deployed.
    pub fn is_in_review(&self) -> bool {
        self.status == Status::ReviewInProgress
    }

    pub fn is_deleted(&self) -> bool {
        self.status == Status::DeleteComplete
    }

    /// Whether something has to be deleted before the stack can be deployed.
    pub fn blocks_deployment(&self) -> bool {
        self.pending == Some(Pending::Destroy)
            || (self.pending == Some(Pending::Rollback) && self.revision.is_none())
    }

    /// Whether a deployment under this name starts a new life, in place of this one.
    pub fn is_spent(&self) -> bool {
        matches!(self.status, Status::DeleteComplete | Status::RollbackComplete)
            || (matches!(
                self.status,
                Status::ImportRollbackComplete | Status::CreateComplete | Status::UpdateComplete
            ) && self.revision.is_none())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pending {
    /// A failure was kept for inspection: a person chooses between forward and back.
    Decision,
    /// The deployment is prepared, and the stack's holder decides whether it commits.
    Verdict,
    Rollback,
    /// The change committed, but not everything that it removed is gone.
    Cleanup,
    Destroy,
}

pub type Outputs = BTreeMap<String, Output>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub export_name: Value,
}

/// A fault, and the resource that it struck, if any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub logical_id: Option<String>,
    pub fault: Fault,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.logical_id {
            Some(logical_id) => write!(f, "{logical_id}: {}", self.fault),
            None => self.fault.fmt(f),
        }
    }
}
