//! Foresees what a deployment will do, by asking the questions that running it will ask.

mod answers;
mod attributes;
mod changes;
mod draft;
mod explain;
mod name_check;
mod parts;
mod permission;
mod rollback;
mod takeover;
mod types;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use belay_template::{Question, Resource, Value};

pub use explain::{Attribute, ChangeAction, Detail, Explained, Explainer, Recreation, Trigger};
pub use name_check::Probe;
pub use parts::Query;

use crate::change::{Change, Difference};
use crate::converge::{DesiredResource, Pass, PlanDiagnostic, Refusal};
use crate::ids::{Digest, ObjectId, OperationId, Timestamp};
use crate::model::{
    ApprovedAction, Deployment, DesiredState, Failure, Inventory, Object, OperationPolicy, Outputs,
    Previewed, Revision, Site,
};
use crate::provider::{Catalog, Fault, Preview, Rules};

/// The stack that a plan starts from.
#[derive(Default)]
pub struct PriorState {
    pub name: String,
    pub revision: Option<Arc<Revision>>,
    pub outputs: Outputs,
    pub objects: Vec<Object>,
    pub site: Site,
}

pub struct Planner<'a> {
    id: &'a OperationId,
    name: String,
    outputs: Outputs,
    site: Site,
    policy: &'a OperationPolicy,
    catalog: &'a dyn Catalog,
    pass: Pass,
    objects: Inventory,
    now: Timestamp,
    /// With no account at hand, a type that cannot be deployed is only worth a warning.
    offline: bool,
    /// The names that have been looked up outside.
    asked: HashSet<Digest>,
    discovered_objects: BTreeMap<ObjectId, Object>,
    /// By logical id, each with the inputs that it is for.
    previews: BTreeMap<String, (Value, Preview)>,
    /// Why a resource's dynamic references have no answer.
    unanswered: BTreeMap<String, Fault>,
    /// The physical id to take over for each logical id.
    imports: BTreeMap<String, String>,
    /// How each drifted resource differs from its record.
    drifted: BTreeMap<String, Vec<Difference>>,
    /// What those look-ups turned up.
    issues: Vec<PlanDiagnostic>,
}

#[derive(Default)]
pub struct Draft {
    pub changes: Vec<Change>,
    pub outputs: Vec<Difference>,
    pub issues: Vec<PlanDiagnostic>,
    /// Steps graded `loses-data` that the policy does not permit. They can be shown, but not run.
    pub losses: Vec<Refusal>,
    /// Names to look up outside, for [`Planner::learn`].
    pub probes: Vec<Probe>,
    /// Resources to preview, for [`Planner::learn_preview`].
    pub queries: Vec<Query>,
    /// Dynamic references to read, by their owner, for [`Planner::learn_answers`].
    pub questions: Vec<(String, Vec<Question>)>,
    /// The outputs as far as they can be foreseen.
    pub foreseen: Outputs,
    /// What will fail the deployment before its first step, where the policy fails late.
    pub preflight_failure: Option<Failure>,
    allowed: BTreeMap<String, ApprovedAction>,
}

impl<'a> Planner<'a> {
    pub fn new(
        id: &'a OperationId,
        prior: PriorState,
        desired: Arc<DesiredState>,
        policy: &'a OperationPolicy,
        catalog: &'a dyn Catalog,
        now: Timestamp,
    ) -> Planner<'a> {
        Planner {
            pass: Pass::forward(desired, prior.revision.unwrap_or_default(), policy),
            objects: Inventory::new(prior.objects),
            name: prior.name,
            outputs: prior.outputs,
            site: prior.site,
            offline: false,
            asked: HashSet::new(),
            discovered_objects: BTreeMap::new(),
            previews: BTreeMap::new(),
            unanswered: BTreeMap::new(),
            imports: BTreeMap::new(),
            drifted: BTreeMap::new(),
            issues: Vec::new(),
            id,
            policy,
            catalog,
            now,
        }
    }

    pub fn knows(&self, object: &ObjectId) -> bool {
        self.objects.get(object).is_some()
    }

    /// The task that carries out a draft.
    pub fn approve(self, draft: &mut Draft) -> Deployment {
        let allowed = std::mem::take(&mut draft.allowed);
        let previews = self.previews.into_iter().filter(|(logical_id, _)| allowed.contains_key(logical_id));
        let previews = previews
            .map(|(logical_id, (_, preview))| {
                (logical_id, Previewed { has_work: preview.has_work, saved: preview.saved })
            })
            .collect();
        let (discovered_objects, imports) =
            (self.discovered_objects.into_values().collect(), self.imports.into_keys().collect());
        Deployment {
            desired: self.pass.desired,
            allowed,
            previews,
            discovered_objects,
            imports,
            preflight_failure: draft.preflight_failure.take(),
        }
    }
}

/// Everything that can be found wrong with a goal without a stack or an account.
pub fn check(desired: Arc<DesiredState>, catalog: &dyn Catalog) -> Vec<PlanDiagnostic> {
    let (id, policy) = (OperationId::new(""), OperationPolicy::default());
    let planner = Planner::new(&id, PriorState::default(), desired, &policy, catalog, Timestamp::default());
    Planner { offline: true, ..planner }.draft().issues
}

/// A resource's inputs as far as they are known before any other is looked at, if they are sound.
pub fn early_inputs(resource: &Resource, rules: &dyn Rules, desired: &DesiredState) -> Option<Value> {
    let mut issues = Vec::new();
    let wanted = DesiredResource::evaluate(resource, rules, desired, &|_| Ok(Value::Unknown), &mut issues);
    (!issues.iter().any(PlanDiagnostic::is_error)).then_some(wanted.inputs)
}
