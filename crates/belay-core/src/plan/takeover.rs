//! Bringing the records in line with the world before planning: imports, and drift to repair.

use std::collections::BTreeSet;

use belay_template::{Map, Value};

use super::name_check::marked;
use super::{Planner, Probe};
use crate::change::Difference;
use crate::converge::{PlanDiagnostic, effect};
use crate::drift;
use crate::ids::Digest;
use crate::model::{Adoption, Lifecycle, Namespace, Object, RecordState, Status};
use crate::provider::{Found, Ownership, Rules};
use crate::unseen::concealed;

impl Planner<'_> {
    /// Plans to import the resource with this physical id under the logical id.
    pub fn import(&mut self, logical_id: &str, physical_id: &str) {
        let problem = if self.pass.resource(logical_id).is_none() {
            "the template has no such resource"
        } else if self.pass.previous.bindings.contains_key(logical_id) {
            "the stack has it already"
        } else {
            self.imports.insert(logical_id.to_owned(), physical_id.to_owned());
            return;
        };
        self.refuse_import(logical_id, problem.to_owned(), "name a resource that the template adds");
    }

    /// Only a resource with a `Retain` policy is imported by name alone, so that no delete follows from a
    /// guess.
    pub(super) fn imports_if_there(&self, logical_id: &str) -> bool {
        self.policy.imports_existing
            && !self.pass.previous.bindings.contains_key(logical_id)
            && self.pass.resource(logical_id).is_some_and(|resource| resource.deletion_policy.retains())
    }

    /// Records that the resource has drifted, or is gone.
    pub fn learn_drift(&mut self, mut object: Object, seen: Option<(Value, Vec<Difference>)>) {
        let differences = match seen {
            Some((actual, differences)) => {
                object.distrust(Some(actual));
                differences
            }
            None => {
                (object.lifecycle, object.orphan) = (Lifecycle::Gone, None);
                Vec::new()
            }
        };
        self.drifted.insert(object.logical_id().to_owned(), differences);
        self.note_object(object);
    }

    pub(super) fn learn_import(&mut self, probe: Probe, found: Option<Found>, claimant: Option<&str>) {
        let logical_id = probe.logical_id.clone();
        let id = self.imports.get(&logical_id).cloned().unwrap_or_default();
        let (Some(mut found), Some(rules)) = (found, self.catalog.provider(probe.type_name())) else {
            let problem = format!("there is no {} `{id}`", probe.type_name());
            return self.refuse_import(&logical_id, problem, "check its id, the account and the region");
        };
        probe.secrets().mark_observed(&mut found.observed);
        let wanted = probe.wanted.clone();
        let mut object = self.imported(probe, found, &*rules);
        // Two custom resources may report one id.
        let has_twin = self.objects.twins(&object).next().is_some();
        if let (Namespace::Stack(site), true) = (&object.namespace, has_twin) {
            object.namespace = Namespace::Stack(Digest::of(&[site.as_str(), &logical_id]));
            object.observed.take().into_iter().for_each(|observed| object.observe(observed));
        }
        let own = self.objects.twins(&object).find(|twin| twin.is_in_use());
        if let Some(holder) = claimant.or(own.map(|_| self.name.as_str())) {
            let problem = format!("`{id}` belongs to the stack `{holder}`");
            return self.refuse_import(&logical_id, problem, "remove it there first, with `Retain`");
        }
        let mut named = wanted;
        if let (Value::Map(map), Some(property), Some(name)) =
            (&mut named, rules.traits().name_property, &object.generated_name)
        {
            map.insert(property.to_owned(), name.as_str().into());
        }
        let mut replacing: Vec<_> =
            effect(&*rules, &object.spec.inputs, &named).replacing.into_iter().collect();
        if self.policy.migration.is_some() {
            // CloudFormation made it from this template, so any other difference is one of spelling, or drift.
            replacing.retain(|property| rules.traits().name_property == Some(property));
            let differing = BTreeSet::from_iter(
                drift::compare(&*rules, &named, &object.spec.inputs)
                    .into_iter()
                    .filter(|it| !it.old.has_unknown())
                    .map(|it| it.path.join(".")),
            );
            if !differing.is_empty() {
                let message = format!(
                    "`{logical_id}` differs from its template in `{}`, and is left so",
                    Vec::from_iter(differing).join("`, `")
                );
                let hint = "if a `NoEcho` parameter feeds that, check the value that you gave".to_owned();
                let issue = PlanDiagnostic::error(&["Resources", &logical_id], message, Some(hint));
                self.issues.push(PlanDiagnostic { severity: belay_template::Severity::Warning, ..issue });
            }
            take_as_declared(&mut object, named);
        }
        if !replacing.is_empty() {
            let problem = format!(
                "its `{}` differs from the template's, and cannot be changed",
                replacing.join("`, `")
            );
            return self.refuse_import(&logical_id, problem, "match the template to it");
        }
        self.note_object(object);
    }

    /// The record of an imported resource. A rollback releases it, and never deletes it.
    fn imported(&self, probe: Probe, found: Found, rules: &dyn Rules) -> Object {
        let Probe { mut object, wanted, .. } = probe;
        let properties = concealed(found.properties, &wanted, &found.observed);
        let mut inputs: Map = marked(properties, &wanted).as_map().cloned().unwrap_or_default();
        let (schema, name_property) = (rules.schema(), rules.traits().name_property);
        if let Some(property) = name_property.filter(|property| wanted.get(property).is_none()) {
            object.generated_name = inputs.get(property).and_then(Value::expose_text).map(String::from);
        }
        if rules.traits().scope.is_aws() {
            // A setting or a tag that the template omits stays as it is, so it is no part of the record.
            inputs.retain(|property, _| {
                wanted.get(property).is_some() || name_property == Some(property.as_str())
            });
            for (property, tags) in inputs.iter_mut().filter(|(property, _)| property.ends_with("Tags")) {
                keep_listed_tags(tags, wanted.get(property).unwrap_or(&Value::Null));
            }
        }
        // Properties that cannot be read back are assumed to match the template.
        for property in schema.write_only().iter().chain(schema.create_only()).filter_map(|path| path.first())
        {
            if let Some(value) = wanted.get(property).filter(|value| !value.has_unknown()) {
                inputs.entry(property.clone()).or_insert_with(|| value.clone());
            }
        }
        (object.spec.inputs, object.spec.metadata) = (Value::Map(inputs), Value::Null);
        // The import writes its own tags, which ends the claim of any store that still has the resource.
        let former = match found.ownership {
            Ownership::Marked(marks) => Some((marks.stack, marks.object)),
            Ownership::Ours | Ownership::Unmarked => None,
        };
        let spec = object.spec.clone();
        object.adoption = Some(Box::new(Adoption {
            spec,
            lifecycle: Lifecycle::Gone,
            orphan: None,
            touched: false,
            former,
            moved_from: None,
        }));
        (object.status, object.changed) = (Status::ImportInProgress, self.now);
        object.observe(found.observed);
        object.distrust(None);
        object
    }

    fn refuse_import(&mut self, logical_id: &str, problem: String, hint: &str) {
        let message = format!("cannot import `{logical_id}`: {problem}");
        self.issues.push(PlanDiagnostic::error(&["Resources", logical_id], message, Some(hint.into())));
    }
}

/// Records the template's values, as CloudFormation does, so that the import writes only the ownership tags.
fn take_as_declared(object: &mut Object, declared: Value) {
    let Value::Map(declared) = declared else { return };
    let known = |(name, value): (String, Value)| {
        let value = if value.has_unknown() { object.spec.inputs.get(&name)?.clone() } else { value };
        Some((name, value))
    };
    object.spec.inputs = Value::Map(declared.into_iter().filter_map(known).collect());
    object.condition = RecordState::Sound;
    object.adoption.iter_mut().for_each(|adoption| adoption.spec = object.spec.clone());
}

fn keep_listed_tags(tags: &mut Value, wanted: &Value) {
    let is_listed = |key: &Value| {
        wanted
            .as_list()
            .unwrap_or_default()
            .iter()
            .any(|tag| tag.get("Key").is_some_and(|it| it.same_as(key)))
    };
    match tags {
        Value::Map(tags) => tags.retain(|key, _| wanted.get(key).is_some()),
        Value::List(tags) => tags.retain(|tag| tag.get("Key").is_none_or(is_listed)),
        _ => {}
    }
}
