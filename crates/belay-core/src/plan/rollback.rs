//! Grades what a rollback would do to the dependents of a resource that it brings back under a new id.
//!
//! The rollback aims at the revision in force, so its references count here, and not the new template's.

use std::collections::HashSet;

use belay_template::{Reference, Resource, Value};

use super::changes::physical_id;
use super::{Draft, Planner};
use crate::change::{Change, ChangeKind, Grade};
use crate::converge::{DesiredResource, PlanDiagnostic};
use crate::data_loss::DataRisk;
use crate::ids::ObjectId;
use crate::model::is_stack_type;

impl Planner<'_> {
    /// `cleared` has the objects that the plan deletes before the commit.
    pub(super) fn grade_rollback(&self, cleared: &HashSet<&ObjectId>, draft: &mut Draft) {
        if cleared.is_empty() && !draft.changes.iter().any(|change| self.remakes_a_part(change)) {
            return;
        }
        let previous = &self.pass.previous;
        let original = |logical_id: &str| self.objects.present(previous.bindings.get(logical_id)?);
        // The resources whose physical id, or whose outputs, a rollback may change.
        let mut remade = HashSet::new();
        for resource in &previous.desired.bound_template.resources {
            let (Some(object), Some(rules)) =
                (original(&resource.logical_id), self.catalog.provider(&resource.type_name))
            else {
                continue;
            };
            let id = physical_id(Some(object));
            let is_its = |change: &Change| {
                change.physical_id == id
                    && (change.logical_id == resource.logical_id || change.type_name == object.type_name)
            };
            let position = draft.changes.iter().position(is_its);
            let resolve = |reference: Reference<'_>| match original(reference.resource) {
                Some(object) if !remade.contains(reference.resource) => object.output(reference.attribute),
                _ => Ok(Value::Unknown),
            };
            let wanted =
                DesiredResource::evaluate(resource, &*rules, &previous.desired, &resolve, &mut Vec::new());
            let has_chosen_name = object.spec.name.is_some() && object.generated_name.is_none();
            let is_stack = is_stack_type(&resource.type_name);
            let is_replaced = resource.depends_on.iter().any(|name| remade.contains(name.as_str()))
                && wanted.inputs.has_unknown()
                && (is_stack || !wanted.effect_on(object).is_in_place());
            let is_cleared = cleared.contains(&object.id);
            let gets_new_id = (is_cleared || is_replaced) && !has_chosen_name && !rules.traits().attachment;
            if gets_new_id || position.is_some_and(|position| self.remakes_a_part(&draft.changes[position])) {
                remade.insert(resource.logical_id.as_str());
            }
            let Some(position) = position else { continue };
            let (grade, note) = match () {
                () if is_cleared && gets_new_id => {
                    (Grade::Irreversible, "a rollback makes it again under a new id")
                }
                () if is_cleared && !is_replaced => continue,
                () if is_replaced && is_stack => (
                    Grade::LosesData,
                    "a rollback gives it a new id to use, and replaces what cannot be updated to that, with its data",
                ),
                () if is_replaced && rules.traits().holds_data && has_chosen_name => (
                    Grade::LosesData,
                    "a rollback has to delete it first to give it a new id to use, with its data",
                ),
                () if is_replaced && gets_new_id => {
                    (Grade::Irreversible, "a rollback has to replace it to give it a new id to use")
                }
                () => continue,
            };
            let change = &mut draft.changes[position];
            change.grade = change.grade.max(grade);
            change.notes.push(note.into());
            if grade == Grade::LosesData {
                let message = "is built on a resource that is deleted first and comes back under a new id, so a rollback could lose its data";
                let risk = DataRisk::new(message, "");
                change.risk = if is_stack { Some(Box::new(risk)) } else { self.risk_to(object, risk) };
            }
            let goes_first =
                has_chosen_name || rules.traits().deletes_first || rules.schema().deletes_first();
            self.object_to_rollback(resource, goes_first && is_replaced, draft);
        }
    }

    fn object_to_rollback(&self, resource: &Resource, goes_first: bool, draft: &mut Draft) {
        let logical_id = &resource.logical_id;
        let why = format!(
            "`{logical_id}` is built on a resource that is deleted first and comes back under a new id"
        );
        if goes_first && resource.update_replace_policy.retains() && !self.policy.api.fails_late {
            let message = format!("{why}; a rollback would have to delete it, but it is to be retained");
            let hint = "drop its `UpdateReplacePolicy` first, in a deployment of its own".to_owned();
            draft.issues.push(PlanDiagnostic::error(&["Resources", logical_id], message, Some(hint)));
        }
    }

    /// Whether something in a nested stack may come back under a new id, and so change the stack's outputs.
    fn remakes_a_part(&self, change: &Change) -> bool {
        let is_remade = |part: &Change| {
            part.grade == Grade::Irreversible
                && matches!(part.kind, ChangeKind::Replace | ChangeKind::MayReplace)
                && self.catalog.provider(&part.type_name).is_some_and(|rules| rules.traits().scope.is_aws())
        };
        is_stack_type(&change.type_name)
            && change.parts.iter().any(|part| is_remade(part) || self.remakes_a_part(part))
    }
}
