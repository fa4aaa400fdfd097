//! Says why each resource of a plan changes, in the terms of a CloudFormation change set.
//!
//! It goes by the two templates, as CloudFormation does, so it may name a resource that turns out to
//! need nothing. It never leaves out one that the plan changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use belay_template::{Expr, Map, Origin, Reference, Resource, Retention, Value};
use serde::{Deserialize, Serialize};

use crate::change::{Change, ChangeKind};
use crate::model::{DesiredState, Inventory, STACK_TYPE};
use crate::provider::Catalog;

pub const KNOWN_LATER: &str = "{{changeSet:KNOWN_AFTER_APPLY}}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explained {
    pub logical_id: String,
    pub type_name: String,
    pub action: ChangeAction,
    pub physical_id: Value,
    pub details: Vec<Detail>,
    /// Whether a removed or replaced resource is deleted, retained or snapshotted.
    pub retention: Retention,
    /// The resource as written, resolved as far as it can be. Null where there is none.
    pub before: Value,
    pub after: Value,
    /// The properties of `after` whose text is known in part, with [`KNOWN_LATER`] for the rest.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub known_in_part: Map,
    /// For a nested stack: the ARN of its own change set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_set: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeAction {
    Add,
    Modify,
    Remove,
    Import,
    /// The resource may be removed, which is known only when its stack's turn comes.
    Dynamic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub attribute: Attribute,
    /// Of the property.
    pub name: Option<String>,
    pub recreation: Recreation,
    pub trigger: Trigger,
    /// Whether it is known now that the value changes.
    pub is_static: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attribute {
    DeletionPolicy,
    Metadata,
    Properties,
    Tags,
    UpdateReplacePolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Recreation {
    Never,
    Conditionally,
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    Direct,
    Origin(Origin),
    /// Something changes inside a nested stack.
    Automatic,
}

impl Explained {
    /// A nested stack in which nothing changes. CloudFormation lists it all the same.
    pub fn unchanged_stack(logical_id: &str, physical_id: Value) -> Explained {
        Explained {
            logical_id: logical_id.to_owned(),
            type_name: STACK_TYPE.to_owned(),
            action: ChangeAction::Modify,
            physical_id,
            details: vec![Detail::automatic()],
            retention: Retention::Delete,
            before: Value::Null,
            after: Value::Null,
            known_in_part: Map::new(),
            change_set: None,
        }
    }

    pub fn replacement(&self) -> Recreation {
        let of = |detail: &Detail| match detail.is_static {
            true => detail.recreation,
            false => detail.recreation.min(Recreation::Conditionally),
        };
        self.details.iter().map(of).max().unwrap_or(Recreation::Never)
    }
}

impl Detail {
    fn direct(attribute: Attribute) -> Detail {
        Detail {
            attribute,
            name: None,
            recreation: Recreation::Never,
            trigger: Trigger::Direct,
            is_static: true,
        }
    }

    fn automatic() -> Detail {
        Detail { trigger: Trigger::Automatic, is_static: false, ..Detail::direct(Attribute::Properties) }
    }

    /// Whether it only follows an attribute of a resource that is modified in place.
    pub fn is_speculative(&self) -> bool {
        !self.is_static && matches!(self.trigger, Trigger::Origin(Origin::Attribute(..)))
    }
}

pub struct Explainer<'a> {
    /// The desired state in force, or an empty one.
    pub old: &'a DesiredState,
    pub new: &'a DesiredState,
    pub objects: &'a Inventory,
    pub catalog: &'a dyn Catalog,
}

type Explanations<'a> = BTreeMap<&'a str, Explained>;

impl Explainer<'_> {
    /// By logical id.
    pub fn explain(&self, changes: &[Change]) -> Vec<Explained> {
        let is_removal = |change: &&Change| {
            matches!(change.kind, ChangeKind::Delete | ChangeKind::MayDelete | ChangeKind::Retain)
        };
        let planned: HashMap<_, _> = changes
            .iter()
            .filter(|change| !is_removal(change))
            .map(|each| (each.logical_id.as_str(), each))
            .collect();
        let mut earlier: HashMap<_, _> =
            self.old.bound_template.resources.iter().map(|each| (each.logical_id.as_str(), each)).collect();
        let mut found = Explanations::new();
        for resource in &self.new.bound_template.resources {
            let id = resource.logical_id.as_str();
            let explained = self.resource(earlier.remove(id), resource, planned.get(id).copied(), &found);
            found.extend(explained.map(|explained| (id, explained)));
        }
        let kept: BTreeSet<_> =
            self.new.bound_template.resources.iter().map(|each| each.logical_id.as_str()).collect();
        let is_shown = |change: &&Change| {
            change.kind == ChangeKind::MayDelete || !kept.contains(change.logical_id.as_str())
        };
        for change in changes.iter().filter(is_removal).filter(is_shown) {
            let old = earlier.get(change.logical_id.as_str());
            let fallback =
                if change.kind == ChangeKind::Retain { Retention::Retain } else { Retention::Delete };
            let removal = Explained {
                logical_id: change.logical_id.clone(),
                type_name: change.type_name.clone(),
                action: if change.kind == ChangeKind::MayDelete {
                    ChangeAction::Dynamic
                } else {
                    ChangeAction::Remove
                },
                physical_id: change.physical_id.clone(),
                details: Vec::new(),
                retention: old.map_or(fallback, |old| old.deletion_policy),
                before: old.map(|old| context(old, &|_| Value::Unknown)).unwrap_or_default(),
                after: Value::Null,
                known_in_part: Map::new(),
                change_set: None,
            };
            found.insert(&change.logical_id, removal);
        }
        found.into_values().collect()
    }

    fn present(&self, reference: Reference<'_>) -> Value {
        let output = self.objects.bound(reference.resource).map(|object| object.output(reference.attribute));
        output.and_then(Result::ok).unwrap_or(Value::Unknown)
    }

    fn resource(
        &self,
        old: Option<&Resource>,
        new: &Resource,
        change: Option<&Change>,
        found: &Explanations<'_>,
    ) -> Option<Explained> {
        let future = |reference: Reference<'_>| match found.get(reference.resource) {
            Some(other)
                if other.action != ChangeAction::Modify || other.replacement() == Recreation::Always =>
            {
                Value::Unknown
            }
            _ => self.present(reference),
        };
        let observed = self.objects.bound(&new.logical_id).and_then(|object| object.observed.as_ref());
        let mut explained = Explained {
            logical_id: new.logical_id.clone(),
            type_name: new.type_name.clone(),
            action: ChangeAction::Add,
            physical_id: Value::Null,
            details: Vec::new(),
            retention: new.update_replace_policy,
            before: Value::Null,
            after: context(new, &future),
            known_in_part: known_in_part(new, &future),
            change_set: None,
        };
        let (old, observed) = match (change, old.zip(observed)) {
            (Some(change), _) if change.kind == ChangeKind::Import => {
                return Some(Explained {
                    action: ChangeAction::Import,
                    physical_id: change.physical_id.clone(),
                    ..explained
                });
            }
            (Some(change), _) if matches!(change.kind, ChangeKind::Create | ChangeKind::Adopt) => {
                return Some(explained);
            }
            (_, None) => return Some(explained),
            (_, Some(existing)) => existing,
        };
        (explained.action, explained.physical_id) = (ChangeAction::Modify, observed.physical_id.clone());
        explained.before = context(old, &|reference| self.present(reference));
        explained.details = self.details(&explained, new, change, found);
        (!explained.details.is_empty()).then_some(explained)
    }

    fn details(
        &self,
        explained: &Explained,
        new: &Resource,
        change: Option<&Change>,
        found: &Explanations<'_>,
    ) -> Vec<Detail> {
        let Explained { before, after, .. } = explained;
        let (old_properties, new_properties) = (section(before, "Properties"), section(after, "Properties"));
        let names =
            [old_properties, new_properties].into_iter().filter_map(Value::as_map).flat_map(|map| map.keys());
        let planned = change.into_iter().flat_map(|change| &change.properties);
        let planned: BTreeSet<_> = planned.filter_map(|each| each.difference.path.first()).collect();
        let is_retagged = self.old.options.tags != self.new.options.tags;
        let mut details = Vec::new();
        for name in names.collect::<BTreeSet<_>>() {
            let (was, will_be) = (section(old_properties, name), section(new_properties, name));
            let origins = new.origins.get(name).map_or(&[][..], Vec::as_slice);
            let mut triggers = self.triggers(origins, !was.same_as(will_be), will_be, found);
            // A dynamic reference, or drift, changes what the template does not.
            if triggers.is_empty() && planned.contains(name) && !is_retagged {
                triggers.push((Trigger::Direct, true));
            }
            let recreation = self.recreation(new, name, will_be, change);
            details.extend(triggers.into_iter().map(|(trigger, is_static)| Detail {
                name: Some(name.clone()),
                recreation,
                trigger,
                is_static,
                ..Detail::direct(Attribute::Properties)
            }));
        }
        if let Some(change) = change.filter(|change| change.kind != ChangeKind::Record) {
            let recreation = match change.kind {
                ChangeKind::Replace => Recreation::Always,
                ChangeKind::MayReplace => Recreation::Conditionally,
                _ => Recreation::Never,
            };
            let is_explained = details.iter().any(|detail| detail.recreation >= recreation);
            if is_retagged && !change.properties.is_empty() {
                let recreation = if is_explained { Recreation::Never } else { recreation };
                details.push(Detail { recreation, ..Detail::direct(Attribute::Tags) });
            } else if !is_explained && new.type_name == STACK_TYPE {
                details.push(Detail::automatic());
            } else if !is_explained {
                details.push(Detail { recreation, ..Detail::direct(Attribute::Properties) });
            }
        }
        let (was, will_be) = (section(before, "Metadata"), section(after, "Metadata"));
        if !was.same_as(will_be) {
            let triggers = self.triggers(&new.metadata_origins, true, will_be, found);
            // Each comes before the properties' details that are as certain.
            for (trigger, is_static) in triggers.into_iter().rev() {
                let alike = details.iter().position(|detail| detail.is_static == is_static);
                let at = alike.unwrap_or(if is_static { 0 } else { details.len() });
                details.insert(at, Detail { trigger, is_static, ..Detail::direct(Attribute::Metadata) });
            }
        }
        for (key, attribute) in [
            ("DeletionPolicy", Attribute::DeletionPolicy),
            ("UpdateReplacePolicy", Attribute::UpdateReplacePolicy),
        ] {
            details.extend(
                (!section(before, key).same_as(section(after, key))).then(|| Detail::direct(attribute)),
            );
        }
        details
    }

    /// The causes of a property's change, each with whether it is certain.
    fn triggers(
        &self,
        origins: &[Origin],
        differs: bool,
        will_be: &Value,
        found: &Explanations<'_>,
    ) -> Vec<(Trigger, bool)> {
        let (mut triggers, mut is_parameterised, mut refers_to_new) = (Vec::new(), false, false);
        for origin in origins {
            let is_static = match origin {
                Origin::Parameter(name) => {
                    let is_same =
                        section(&self.old.parameters, name).same_as(section(&self.new.parameters, name));
                    is_parameterised |= differs && !is_same;
                    (differs && !is_same).then_some(true)
                }
                Origin::Ref(id) | Origin::Attribute(id, _) => found.get(id.as_str()).and_then(|other| {
                    refers_to_new |= other.action != ChangeAction::Modify;
                    match other.replacement() {
                        _ if other.action != ChangeAction::Modify => Some(true),
                        Recreation::Always => Some(true),
                        Recreation::Never if matches!(origin, Origin::Ref(_)) => None,
                        _ => Some(false),
                    }
                }),
            };
            triggers.extend(is_static.map(|is_static| (Trigger::Origin(origin.clone()), is_static)));
        }
        if is_parameterised || refers_to_new {
            triggers.push((Trigger::Direct, false));
        } else if differs && !triggers.iter().any(|(_, is_static)| *is_static) {
            triggers.push((Trigger::Direct, !will_be.has_unknown()));
        }
        triggers
    }

    fn recreation(
        &self,
        resource: &Resource,
        name: &str,
        will_be: &Value,
        change: Option<&Change>,
    ) -> Recreation {
        let planned = change.into_iter().flat_map(|change| &change.properties);
        let planned: Vec<_> =
            planned.filter(|each| each.difference.path.first().is_some_and(|top| top == name)).collect();
        if planned.iter().any(|each| each.forces_replacement) {
            return Recreation::Always;
        }
        let Some(rules) = self.catalog.provider(&resource.type_name) else { return Recreation::Never };
        let is_under = |pointer: &&Vec<String>| pointer.first().is_some_and(|top| top == name);
        // The plan has seen the new value, and replaces nothing for it.
        let is_settled = !planned.is_empty() && !will_be.has_unknown();
        match rules.schema().create_only().iter().find(is_under).filter(|_| !is_settled) {
            Some(pointer) if pointer.len() == 1 => Recreation::Always,
            Some(_) => Recreation::Conditionally,
            None if rules.schema().conditional_create_only().iter().any(|each| is_under(&each)) => {
                Recreation::Conditionally
            }
            None => Recreation::Never,
        }
    }
}

fn section<'a>(value: &'a Value, key: &str) -> &'a Value {
    value.get(key).unwrap_or(&Value::Null)
}

fn known_in_part(resource: &Resource, resolve: &dyn Fn(Reference<'_>) -> Value) -> Map {
    let marked = |reference: Reference<'_>| {
        Ok(Some(resolve(reference)).filter(|it| !it.has_unknown()).unwrap_or(KNOWN_LATER.into()))
    };
    let Expr::Map(properties) = &resource.properties else { return Map::new() };
    let spliced =
        |name: &String| Some((name.clone(), properties.get(name)?.evaluate(&marked).ok()?.into_text()));
    resource.substituted.iter().filter_map(spliced).collect()
}

fn context(resource: &Resource, resolve: &dyn Fn(Reference<'_>) -> Value) -> Value {
    let evaluate = |expr: &Expr| {
        expr.evaluate(&|reference| Ok(resolve(reference))).map_or(Value::Unknown, Value::into_text)
    };
    let explicit = resource.explicit_delete.unwrap_or_default();
    let policy = |policy: Retention, is_explicit: bool| {
        if policy == Retention::Delete && !is_explicit { Value::Null } else { format!("{policy:?}").into() }
    };
    let sections = [
        ("Properties", evaluate(&resource.properties)),
        ("Metadata", evaluate(&resource.metadata)),
        ("DeletionPolicy", policy(resource.deletion_policy, explicit.on_removal)),
        ("UpdateReplacePolicy", policy(resource.update_replace_policy, explicit.on_replacement)),
    ];
    sections.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
