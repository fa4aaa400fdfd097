//! Checks whether the names that a plan is about to take are already in use.

use belay_template::Value;

use super::Planner;
use super::probe::Probe;
use crate::companion;
use crate::converge::{DesiredResource, PlanDiagnostic, effect};
use crate::ids::{Digest, ObjectId};
use crate::model::{Dangling, Lifecycle, Namespace, Object, OrphanReason, Status};
use crate::provider::{Found, Observed, Ownership, OwnershipTags, Rules, Subject};
use crate::unseen::concealed;

impl Planner<'_> {
    pub(super) fn probe(&self, wanted: &DesiredResource<'_>, dangling: Option<&Object>) -> Option<Probe> {
        // Without a name, nothing outside can be in the way, and an adoption checks for itself.
        let name = wanted.name_of(&wanted.inputs).filter(|name| !self.asked.contains(name))?;
        let object = match dangling {
            Some(record) => record.clone(),
            None => self.blank(wanted)?,
        };
        let (logical_id, wanted) = (wanted.resource.logical_id.clone(), wanted.inputs.clone());
        Some(Probe {
            subject: object.subject(&self.name),
            name,
            logical_id,
            wanted,
            object,
            is_import: false,
        })
    }

    /// The probe for the resource to import, unless it has been made already.
    pub(super) fn import_probe(&self, wanted: &DesiredResource<'_>) -> Option<Probe> {
        let logical_id = wanted.resource.logical_id.clone();
        let physical_id = self.imports.get(&logical_id)?;
        let name = Some(Digest::of(&["import", &logical_id])).filter(|name| !self.asked.contains(name))?;
        let object = self.blank(wanted)?;
        let own_id = self.policy.migration.as_ref().and_then(|_| wanted.rules.import_id(&wanted.inputs));
        let observed = Some(Observed::new(own_id.unwrap_or_else(|| physical_id.clone())));
        // It is read where it is now, and joins the companion with its update.
        let inputs = companion::properties(&wanted.inputs);
        let subject = Subject { observed, inputs, is_imported: true, ..object.subject(&self.name) };
        Some(Probe { subject, name, logical_id, wanted: wanted.inputs.clone(), object, is_import: true })
    }

    fn blank(&self, wanted: &DesiredResource<'_>) -> Option<Object> {
        Some(Object::new(
            ObjectId::new(format!("{}-{}", self.id, wanted.resource.logical_id)),
            wanted.resource.type_name.clone(),
            wanted.namespace(&self.name, &self.site)?,
            wanted.spec(wanted.inputs.clone(), Vec::new()),
        ))
    }

    /// Records a probe's answer, and says whether the plan must be drafted again. `claimant` is another stack
    /// that has the resource, according to the store.
    pub fn learn(&mut self, probe: Probe, found: Option<Found>, claimant: Option<&str>) -> bool {
        self.asked.insert(probe.name.clone());
        if probe.is_import {
            self.learn_import(probe, found, claimant);
            return true;
        }
        let is_record = self.objects.get(&probe.object.id).is_some();
        let Some(mut found) = found else {
            if is_record {
                self.note_object(Object { lifecycle: Lifecycle::Gone, orphan: None, ..probe.object });
            }
            return is_record;
        };
        probe.secrets().mark_observed(&mut found.observed);
        let taken = format!(
            "`{}` cannot be created: `{}` already exists",
            probe.logical_id, found.observed.physical_id
        );
        let is_it = |object: &&Object| {
            let is_same = |observed: &Observed| observed.physical_id.same_as(&found.observed.physical_id);
            object.is_in_use()
                && object.namespace == probe.object.namespace
                && object.observed.as_ref().is_some_and(is_same)
        };
        // Files and directories share their names, though not their type.
        let may_be_own = matches!(probe.object.namespace, Namespace::Host(_)) && !is_record;
        if let Some(own) = may_be_own.then(|| self.objects.iter().find(is_it)).flatten() {
            let message = format!("{taken} as this stack's `{}`, a {}", own.logical_id(), own.type_name);
            let hint = "remove that in one deployment, and add this in the next".to_owned();
            self.issues.push(PlanDiagnostic::error(&["Resources", &probe.logical_id], message, Some(hint)));
            return true;
        }
        if claimant.is_none() && !is_record && self.imports_if_there(&probe.logical_id) {
            self.imports.insert(
                probe.logical_id,
                found.observed.physical_id.expose_text().unwrap_or_default().into(),
            );
            return true;
        }
        let consents = matches!(self.policy.dangling, Some(Dangling::Adopt | Dangling::Delete));
        let (message, hint) = match (claimant, &found.ownership, self.catalog.provider(probe.type_name())) {
            (Some(other), ..) => {
                (format!("{taken}, and belongs to the stack `{other}`"), "choose another name")
            }
            (None, Ownership::Ours, Some(rules)) if is_record => {
                let object = refreshed(probe, found, &*rules);
                self.note_object(object);
                return true;
            }
            (None, Ownership::Marked(marks), Some(rules)) if marks.stack == self.name && consents => {
                if is_record {
                    self.note_object(Object {
                        lifecycle: Lifecycle::Gone,
                        orphan: None,
                        ..probe.object.clone()
                    });
                }
                let object = self.discovered(probe, marks.clone(), found, &*rules);
                self.note_object(object);
                return true;
            }
            (None, Ownership::Marked(marks), _) if marks.stack == self.name => (
                format!("{taken}; its tags say that it was this stack's, but this state has no record of it"),
                "if no other state manages it, pass `--dangling adopt` to take it back or `--dangling delete` to create it anew",
            ),
            (None, Ownership::Unmarked, Some(rules))
                if rules.traits().attachment
                    && !rules.schema().has_property("Tags")
                    && !self.pass.previous.bindings.is_empty() =>
            {
                (
                    format!(
                        "`{}` cannot be created: there is one in its place already, and belay has no record of it as a resource",
                        probe.logical_id
                    ),
                    "if another resource of this stack sets it, remove it there in one deployment and add it in the next; else it is someone else's",
                )
            }
            (None, ownership, _) => (
                format!("{taken}, and {}", ownership.whose()),
                "belay never takes over what it did not make unasked: choose another name, or use `belay import`",
            ),
        };
        // The provider looks again before it creates, and then fails the resource.
        if self.policy.api.fails_late {
            return false;
        }
        self.issues.push(PlanDiagnostic::error(
            &["Resources", &probe.logical_id],
            message,
            Some(hint.into()),
        ));
        true
    }

    pub(super) fn note_object(&mut self, object: Object) {
        self.discovered_objects.insert(object.id.clone(), object.clone());
        self.objects.put(object);
    }

    /// A record for a resource that only its tags show to have been this stack's.
    fn discovered(&self, probe: Probe, marks: OwnershipTags, found: Found, rules: &dyn Rules) -> Object {
        let own = rules.own_part(&probe.wanted, found.properties);
        let mut inputs = marked(concealed(own, &probe.wanted, &found.observed), &probe.wanted);
        // Properties that cannot be read back are assumed to match the template.
        let unreadable =
            rules.schema().write_only().iter().filter_map(|pointer| pointer.first().map(String::as_str));
        for property in unreadable.chain(rules.traits().name_property) {
            if let (Value::Map(map), Some(value)) =
                (&mut inputs, probe.wanted.get(property).filter(|v| !v.has_unknown()))
            {
                map.entry(property.to_owned()).or_insert_with(|| value.clone());
            }
        }
        let id = ObjectId::new(format!("{}-{}", self.id, probe.logical_id));
        let mut object =
            Object { id, marked_as: Some(marks.object), lifecycle: Lifecycle::Left, ..probe.object };
        (object.spec.inputs, object.spec.metadata, object.spec.logical_id) =
            (inputs, Value::Null, marks.logical_id);
        (object.status, object.changed) = (Status::DeleteSkipped, self.now);
        object.observe(found.observed);
        object.list_as_orphan(OrphanReason::Retained, "found by its tags", self.now);
        object
    }
}

/// A dangling record with the resource's present properties, which a rollback must restore.
fn refreshed(probe: Probe, found: Found, rules: &dyn Rules) -> Object {
    let mut object = probe.object;
    let own = concealed(
        rules.own_part(&object.spec.inputs, found.properties),
        &object.spec.inputs,
        &found.observed,
    );
    let seen = marked(marked(own, &probe.wanted), &object.spec.inputs);
    if let (Value::Map(mut inputs), Value::Map(seen)) = (object.spec.inputs.clone(), seen) {
        inputs.extend(seen);
        let inputs = Value::Map(inputs);
        // A create-only property cannot have changed, so a difference there is one of spelling.
        if effect(rules, &object.spec.inputs, &inputs).is_in_place() {
            object.spec.inputs = inputs;
        }
    }
    object
}

/// A value that was read from a secret property is secret too.
pub(super) fn marked(read: Value, like: &Value) -> Value {
    let Value::Map(read) = read else { return Value::Map(Default::default()) };
    let is_secret = |key: &str| like.get(key).is_some_and(Value::has_secret);
    read.into_iter()
        .map(|(key, value)| (is_secret(&key), key, value))
        .map(|(secret, key, value)| (key, value.secret_if(secret)))
        .collect()
}
