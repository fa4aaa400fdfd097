//! Foresees what a deployment will do, by asking the questions that running it will ask.

mod answers;
mod attributes;
mod changes;
mod draft;
mod explain;
mod parts;
mod permission;
mod sighting;
mod takeover;
mod types;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use belay_template::{Question, Resource, Value};

pub use explain::{Action, Attribute, Detail, Explained, Explainer, Recreation, Trigger};
pub use parts::Query;
pub use sighting::Probe;

use crate::change::{Change, Difference};
use crate::converge::{Objection, Pass, Refusal, Wanted};
use crate::ids::{Digest, ObjectId, OperationId, Timestamp};
use crate::model::{
    Allowance, Deployment, Failure, Goal, Inventory, Object, Outputs, Policy, Previewed, Revision, Site,
};
use crate::provider::{Catalog, Fault, Preview, Rules};

/// The stack that a plan starts from.
#[derive(Default)]
pub struct Ground {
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
    policy: &'a Policy,
    catalog: &'a dyn Catalog,
    pass: Pass,
    objects: Inventory,
    now: Timestamp,
    /// With no account at hand, a type that cannot be deployed is only worth a warning.
    offline: bool,
    /// The names that have been looked up outside.
    asked: HashSet<Digest>,
    sighted: BTreeMap<ObjectId, Object>,
    /// By logical id, each with the inputs that it is for.
    previews: BTreeMap<String, (Value, Preview)>,
    /// Why a resource's dynamic references have no answer.
    unanswered: BTreeMap<String, Fault>,
    /// The physical id to take over for each logical id.
    imports: BTreeMap<String, String>,
    /// How each drifted resource differs from its record.
    drifted: BTreeMap<String, Vec<Difference>>,
    /// What those look-ups turned up.
    objections: Vec<Objection>,
}

#[derive(Default)]
pub struct Draft {
    pub changes: Vec<Change>,
    pub outputs: Vec<Difference>,
    pub objections: Vec<Objection>,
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
    pub doom: Option<Failure>,
    allowed: BTreeMap<String, Allowance>,
}

impl<'a> Planner<'a> {
    pub fn new(
        id: &'a OperationId,
        ground: Ground,
        goal: Arc<Goal>,
        policy: &'a Policy,
        catalog: &'a dyn Catalog,
        now: Timestamp,
    ) -> Planner<'a> {
        Planner {
            pass: Pass::forward(goal, ground.revision.unwrap_or_default(), policy),
            objects: Inventory::new(ground.objects),
            name: ground.name,
            outputs: ground.outputs,
            site: ground.site,
            offline: false,
            asked: HashSet::new(),
            sighted: BTreeMap::new(),
            previews: BTreeMap::new(),
            unanswered: BTreeMap::new(),
            imports: BTreeMap::new(),
            drifted: BTreeMap::new(),
            objections: Vec::new(),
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
        let (sighted, imports) = (self.sighted.into_values().collect(), self.imports.into_keys().collect());
        Deployment { goal: self.pass.goal, allowed, previews, sighted, imports, doom: draft.doom.take() }
    }
}

/// Everything that can be found wrong with a goal without a stack or an account.
pub fn check(goal: Arc<Goal>, catalog: &dyn Catalog) -> Vec<Objection> {
    let (id, policy) = (OperationId::new(""), Policy::default());
    let planner = Planner::new(&id, Ground::default(), goal, &policy, catalog, Timestamp::default());
    Planner { offline: true, ..planner }.draft().objections
}

/// A resource's inputs as far as they are known before any other is looked at, if they are sound.
pub fn early_inputs(resource: &Resource, rules: &dyn Rules, goal: &Goal) -> Option<Value> {
    let mut objections = Vec::new();
    let wanted = Wanted::evaluate(resource, rules, goal, &|_| Ok(Value::Unknown), &mut objections);
    (!objections.iter().any(Objection::is_error)).then_some(wanted.inputs)
}
