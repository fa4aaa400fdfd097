//! The stack on whose behalf nested stacks and stack sets are planned and deployed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use belay_core::change::{Change, Difference};
use belay_core::ids::{Lineage, Place, Token};
use belay_core::model::{
    AppState, DesiredState, Membership, OnFailure, OperationPolicy, Options, Outputs, Request, Stack, Upload,
};
use serde::{Deserialize, Serialize};

use super::control::RunControl;

#[derive(Clone)]
pub(crate) struct ParentContext {
    pub stack: Stack,
    pub policy: OperationPolicy,
    /// Where its template's relative paths start.
    pub folder: PathBuf,
    pub uploads: Vec<Upload>,
    pub options: Options,
    pub control: RunControl,
    /// Empty unless it is an app.
    pub app: Arc<AppState>,
    previewed: Arc<Mutex<BTreeMap<String, PreviewedStack>>>,
}

/// A nested stack's own plan, as far as a change set shows it.
#[derive(Clone, Debug)]
pub(crate) struct PreviewedStack {
    pub name: String,
    pub lineage: Lineage,
    /// `None` if its template is not known yet.
    pub desired: Option<Arc<DesiredState>>,
    pub changes: Vec<Change>,
    pub is_idle: bool,
    pub children: BTreeMap<String, PreviewedStack>,
    pub foreseen: Outputs,
    /// For a stack of an app.
    pub member: Option<MemberPlan>,
}

/// What the plan of an app says of one of its stacks, besides the changes to its resources.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberPlan {
    pub key: String,
    pub stack: String,
    pub place: Option<Place>,
    /// The keys of the stacks that go before it.
    pub needs: Vec<String>,
    pub creates: bool,
    pub is_idle: bool,
    pub outputs: Vec<Difference>,
    pub kept_parameters: belay_core::Map,
    pub protection: Option<bool>,
    pub stack_policy: Option<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl PreviewedStack {
    /// For one that cannot be planned before its turn.
    pub fn unplanned(name: String, lineage: Lineage, changes: Vec<Change>) -> PreviewedStack {
        let (children, foreseen) = Default::default();
        PreviewedStack {
            name,
            lineage,
            desired: None,
            changes,
            is_idle: false,
            children,
            foreseen,
            member: None,
        }
    }

    /// Itself, and the stacks inside it at any depth.
    pub fn family(&self) -> Vec<&PreviewedStack> {
        std::iter::once(self).chain(self.children.values().flat_map(PreviewedStack::family)).collect()
    }
}

impl ParentContext {
    pub fn new(
        stack: &Stack,
        policy: &OperationPolicy,
        desired: &DesiredState,
        control: &RunControl,
    ) -> ParentContext {
        let parent = policy.membership.parent.clone().or_else(|| stack.parent.clone());
        ParentContext {
            stack: Stack { parent, ..stack.clone() },
            // A member has only its own template's checks.
            policy: OperationPolicy { verification: Default::default(), ..policy.clone() },
            folder: desired.folder.clone(),
            uploads: desired.uploads.clone(),
            options: desired.options.clone(),
            control: control.clone(),
            app: desired.app.clone().unwrap_or_default(),
            previewed: Arc::default(),
        }
    }

    /// For an operation that this stack's `call` starts on the stack behind its resource `logical_id`.
    pub fn member_policy(&self, logical_id: &str, call: &Token, hold: bool) -> OperationPolicy {
        let Request { role_arn, via, disable_rollback, assembly_roles, .. } = self.policy.request.clone();
        let (parent, app) = (Some(self.stack.as_parent(call.clone())), self.policy.membership.app.clone());
        let mut own = OperationPolicy {
            on_failure: OnFailure::Rollback,
            recipients: Vec::new(),
            stack_policy: None,
            guards: Default::default(),
            migration: None,
            departures: BTreeMap::new(),
            refresh: self.policy.refresh || self.policy.repair.contains(logical_id),
            repair: belay_core::model::paths_inside(&self.policy.repair, logical_id),
            replace: belay_core::model::paths_inside(&self.policy.replace, logical_id),
            timeout_seconds: None,
            request: Request { role_arn, via, disable_rollback, assembly_roles, ..Request::default() },
            membership: Membership { parent, hold, app, ..Membership::default() },
            ..self.policy.clone()
        };
        own.inherit_consent(&self.policy, logical_id);
        own
    }

    /// The outermost stacks whose imports go, or change, along with this one's resources.
    pub fn family(&self) -> BTreeSet<Lineage> {
        self.policy.membership.peers().into_iter().chain(Lineage::of_stack(&self.stack.root_id())).collect()
    }

    pub fn note_preview(&self, logical_id: &str, child: PreviewedStack) {
        self.previewed.lock().unwrap_or_else(PoisonError::into_inner).insert(logical_id.to_owned(), child);
    }

    /// The last preview of each nested stack, by logical id.
    pub fn take_previews(&self) -> BTreeMap<String, PreviewedStack> {
        std::mem::take(&mut self.previewed.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
