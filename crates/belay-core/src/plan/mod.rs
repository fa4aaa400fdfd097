//! Plans a deployment, with the same decisions that running it will make.

mod answers;
mod arrivals;
mod attributes;
mod changes;
mod data;
mod draft;
mod explain;
mod moves;
mod name_check;
mod parts;
mod permission;
mod probe;
mod query;
mod removals;
mod rollback;
mod size;
mod takeover;
mod types;
mod within;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use belay_template::{Question, Resource, Value};

pub use explain::{Attribute, ChangeAction, Detail, Explained, Explainer, KNOWN_LATER, Recreation, Trigger};
pub use probe::Probe;
pub use query::Query;

use crate::change::{Change, Difference};
use crate::converge::{DesiredResource, Pass, PlanDiagnostic};
use crate::ids::{Digest, ObjectId, OperationId, Timestamp};
use crate::model::{
    Deployment, DesiredState, Failure, Inventory, Object, OperationPolicy, Outputs, Revision, Site,
};
use crate::provider::{Catalog, Fault, PendingWrite, Preview, Rules};
use crate::review::{Approved, ApprovedAction, Previewed};

/// The stack that a plan starts from.
#[derive(Default)]
pub struct PriorState {
    pub name: String,
    pub revision: Option<Arc<Revision>>,
    pub outputs: Outputs,
    pub objects: Vec<Object>,
    pub site: Site,
    /// For the preview of a member: what its group changes before the member's turn.
    pub pending_writes: Vec<PendingWrite>,
}

pub struct Planner<'a> {
    id: &'a OperationId,
    name: String,
    outputs: Outputs,
    site: Site,
    pending_writes: Vec<PendingWrite>,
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
    /// By logical id, each with the query that it answers.
    previews: BTreeMap<String, (Query, Preview)>,
    /// Why a resource's dynamic references have no answer.
    unanswered: BTreeMap<String, Fault>,
    /// The physical id to take over for each logical id.
    imports: BTreeMap<String, String>,
    /// How each drifted resource differs from its record.
    drifted: BTreeMap<String, Vec<Difference>>,
    /// The problems that lookups and previews revealed.
    issues: Vec<PlanDiagnostic>,
}

#[derive(Default)]
pub struct Draft {
    /// Each logical id that a move gives up, with its type.
    moved: Vec<(String, String)>,
    pub changes: Vec<Change>,
    pub outputs: Vec<Difference>,
    pub issues: Vec<PlanDiagnostic>,

    /// Names to look up outside, for [`Planner::learn`].
    pub probes: Vec<Probe>,
    /// Resources to preview, for [`Planner::learn_preview`].
    pub queries: Vec<Query>,
    /// Dynamic references to read, by their owner, for [`Planner::learn_answers`].
    pub questions: Vec<(String, Vec<Question>)>,
    /// The outputs as far as they can be foreseen.
    pub foreseen: Outputs,
    /// The failure that ends the deployment before its first step, where the policy fails late.
    pub preflight_failure: Option<Failure>,
    allowed: BTreeMap<String, ApprovedAction>,
    deletes: BTreeSet<Digest>,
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
            pending_writes: prior.pending_writes,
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

    /// The task that carries out a draft, and goes no further than an earlier plan that was `reviewed`.
    pub fn approve(mut self, draft: &mut Draft, reviewed: Option<&Approved>) -> Deployment {
        let (actions, mut previews, mut members) =
            (std::mem::take(&mut draft.allowed), BTreeMap::new(), BTreeMap::new());
        for (logical_id, (_, Preview { has_work, saved, review, .. })) in self.previews {
            let (sources, approved) = review.map(|review| (review.sources, review.approved)).unzip();
            members.extend(sources.map(|sources| (logical_id.clone(), sources)));
            if actions.contains_key(&logical_id) {
                previews.insert(logical_id, Previewed { has_work, saved, approved });
            }
        }
        if members != self.pass.desired.members {
            Arc::make_mut(&mut self.pass.desired).members = members;
        }
        let (deletes, imports) =
            (Some(std::mem::take(&mut draft.deletes)), self.imports.into_keys().collect());
        let mut deployment = Deployment {
            desired: self.pass.desired,
            approved: Approved { actions, deletes, imports, previews, ..Approved::nothing() },
            discovered_objects: self.discovered_objects.into_values().collect(),
            preflight_failure: draft.preflight_failure.take(),
        };
        reviewed.into_iter().for_each(|reviewed| {
            within::keep_within(&mut deployment, &draft.changes, &self.objects, reviewed)
        });
        deployment
    }
}

/// Every problem with a desired state that can be found without a stack or an account.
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
