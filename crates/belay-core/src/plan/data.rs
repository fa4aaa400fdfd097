//! Marks the changes that delete data. Whether a resource really has any is looked at afterwards.

use belay_template::{Retention, Value};

use super::Planner;
use crate::change::{Change, ChangeKind, Grade};
use crate::converge::DesiredResource;
use crate::data_loss::DataRisk;
use crate::model::Object;
use crate::provider::Rules;

impl Planner<'_> {
    /// A risk to the data in `object`.
    pub(super) fn risk_to(&self, object: &Object, risk: DataRisk) -> Option<Box<DataRisk>> {
        let holder = Some((object.type_name.clone(), object.subject(&self.name)));
        Some(Box::new(DataRisk { holder, ..risk }))
    }

    /// For a change that deletes `object`, which is in use, after the commit.
    pub(super) fn mark_delete(&self, change: &mut Change, object: &Object) {
        let Some(rules) = self.catalog.provider(&object.type_name).filter(|_| object.is_whole()) else {
            return;
        };
        let is_certain = matches!(change.kind, ChangeKind::Delete | ChangeKind::Replace);
        let needs_consent = is_certain && !self.pass.is_expendable(object);
        let (verb, policy) = match change.kind {
            ChangeKind::Delete | ChangeKind::MayDelete => ("deleted", "DeletionPolicy"),
            _ => ("replaced", "UpdateReplacePolicy"),
        };
        let hint = format!("to keep the data, deploy `{policy}: Retain` on it first");
        let risk =
            DataRisk { needs_consent, ..DataRisk::new(format!("would be {verb}, with its data"), hint) };
        if rules.traits().has_parts {
            for part in change.parts.iter_mut().filter(|part| rules.part_holds_data(&part.type_name)) {
                part.risk = Some(Box::new(risk.clone()));
            }
        } else if rules.traits().holds_data && self.pass.retention(object) != Retention::Snapshot {
            change.risk = self.risk_to(object, risk);
        }
    }

    /// For the delete of a custom resource that would empty a dependency. `kept` gives the inputs that a
    /// dependency has after the deployment, if it stays.
    pub(super) fn mark_emptying<'k>(
        &self,
        change: &mut Change,
        object: &Object,
        kept: impl Fn(&Object) -> Option<&'k Value>,
    ) {
        let Some(rules) = self.catalog.provider(&object.type_name) else { return };
        let mut dependencies = object.spec.edges.iter().filter_map(|edge| self.objects.present(edge));
        if let Some(emptied) =
            dependencies.find(|dependency| kept(dependency).is_some_and(|inputs| rules.empties(inputs)))
        {
            let message = format!(
                "would be deleted, and its handler would empty `{}`, which stays",
                emptied.logical_id()
            );
            change.risk = self.risk_to(emptied, DataRisk::new(message, "keep the old logical ids"));
        }
    }

    /// For an update in place.
    pub(super) fn mark_update(&self, change: &mut Change, wanted: &DesiredResource<'_>, object: &Object) {
        let Some((grade, why)) = wanted.rules.one_way_update(&object.spec.inputs, &wanted.inputs_for(object))
        else {
            return;
        };
        if grade == Grade::LosesData {
            change.risk = self.risk_to(object, DataRisk::new(format!("would lose data: {why}"), ""));
        }
        change.grade = change.grade.max(Grade::Irreversible);
        change.notes.push(why);
    }
}

/// For the parts that a provider's own plan deletes or replaces. Nested stacks have marked their own.
pub(super) fn mark_parts_at_risk(parts: &mut [Change], rules: &dyn Rules) {
    for part in parts.iter_mut().filter(|_| !rules.traits().has_members) {
        let message = match part.kind {
            _ if part.grade == Grade::LosesData => {
                "would be deleted before the commit, so a rollback could not bring its data back"
            }
            ChangeKind::Delete if rules.part_holds_data(&part.type_name) => "would be deleted, with its data",
            ChangeKind::Replace if rules.part_holds_data(&part.type_name) => {
                "would be replaced, with its data"
            }
            _ => continue,
        };
        part.risk = Some(Box::new(DataRisk::new(message, "")));
    }
}
