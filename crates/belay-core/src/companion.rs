//! Chooses the resources that only CloudFormation can make, which go in the stack's *companion*: a stack of the
//! same name there, which belay owns.
//!
//! Such a resource has one more input, [`INPUT`], with what CloudFormation needs beside its properties. So a
//! record says by itself which way its calls go.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use belay_template::{BoundTemplate, Expr, Map, Resource, Retention, Value, dependency_order};
use serde::{Deserialize, Serialize};

pub const INPUT: &str = "Belay::Companion";
/// Added to [`INPUT`] for a plan's check, if the store knows of nothing in the companion.
pub const IS_FIRST: &str = "IsFirst";
/// The key in the `Metadata` of a companion's template, which holds the name of its stack.
pub const MARK: &str = "Belay::CompanionOf";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompanionPlan {
    pub stack: String,
    /// By logical id.
    pub resources: BTreeMap<String, HeldResource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldResource {
    /// Completes "CloudFormation makes it, since ...".
    pub reason: String,
    /// Those that the template refers to. CloudFormation tells an attribute only as an output.
    pub attributes: BTreeSet<String>,
}

/// A resource as far as it is known before any other exists.
#[derive(Default)]
pub struct Declaration {
    pub properties: Value,
    pub metadata: Value,
    pub creation_policy: Value,
    pub update_policy: Value,
    pub is_snapshotted: bool,
    /// A server receives the signals that a `CreationPolicy` waits for.
    pub has_signal_server: bool,
    /// It refers to a resource of the companion, or one of those refers to it.
    pub is_beside_companion: bool,
}

pub struct CompanionNeed {
    pub reason: String,
    /// It waits for the companion's other resources, which take turns, so it must come after them.
    pub goes_last: bool,
}

/// Whether a resource with these inputs is in the companion.
pub fn holds(inputs: &Value) -> bool {
    inputs.get(INPUT).is_some()
}

/// Without [`INPUT`].
pub fn properties(inputs: &Value) -> Value {
    let mut properties = inputs.clone();
    if let Value::Map(map) = &mut properties {
        map.remove(INPUT);
    }
    properties
}

impl CompanionPlan {
    /// `need` judges a resource of a type. The order of `template` may change.
    pub fn of(
        stack: &str,
        template: &mut BoundTemplate,
        has_signal_server: bool,
        need: &dyn Fn(&str, &Declaration) -> Option<CompanionNeed>,
    ) -> CompanionPlan {
        let known = |expr: &Expr| expr.evaluate(&|_| Ok(Value::Unknown)).unwrap_or_default();
        let judge = |resource: &Resource, is_beside_companion| {
            let declaration = Declaration {
                properties: known(&resource.properties),
                metadata: known(&resource.metadata),
                creation_policy: known(&resource.creation_policy),
                update_policy: known(&resource.update_policy),
                is_snapshotted: [resource.deletion_policy, resource.update_replace_policy]
                    .contains(&Retention::Snapshot),
                has_signal_server,
                is_beside_companion,
            };
            Some((resource.logical_id.clone(), need(&resource.type_name, &declaration)?))
        };
        let resources = &template.resources;
        let mut needs: HashMap<_, _> =
            resources.iter().filter_map(|resource| judge(resource, false)).collect();
        if needs.is_empty() {
            return CompanionPlan::default();
        }
        let held = resources.iter().filter(|resource| needs.contains_key(&resource.logical_id));
        let used: HashSet<_> = held.flat_map(|resource| &resource.depends_on).collect();
        let is_beside = |resource: &&Resource| {
            used.contains(&resource.logical_id)
                || resource.depends_on.iter().any(|name| needs.contains_key(name))
        };
        let beside =
            Vec::from_iter(resources.iter().filter(is_beside).filter_map(|resource| judge(resource, true)));
        needs.extend(beside);

        let mut attributes = used_attributes(template);
        for name in BTreeSet::from_iter(needs.iter().filter(|(_, need)| need.goes_last).map(|(name, _)| name))
        {
            put_after(template, name, &|other| needs.get(other).is_some_and(|need| !need.goes_last));
        }
        let held = |(name, CompanionNeed { reason, .. })| {
            let attributes = attributes.remove(&name).unwrap_or_default();
            (name, HeldResource { reason, attributes })
        };
        CompanionPlan { stack: stack.to_owned(), resources: needs.into_iter().map(held).collect() }
    }

    /// The value of [`INPUT`], if the companion holds the resource. `sections` are those beside its properties.
    pub(crate) fn input(&self, logical_id: &str, sections: impl FnOnce() -> Map) -> Option<Value> {
        let attributes = self.resources.get(logical_id)?.attributes.iter().map(|name| name.as_str().into());
        let mut input = sections();
        input.insert("Stack".into(), self.stack.as_str().into());
        input.insert("Attributes".into(), Value::List(attributes.collect()));
        input.retain(|_, value| !value.is_null() && value.as_list() != Some(&[]));
        Some(Value::Map(input))
    }
}

fn used_attributes(template: &BoundTemplate) -> HashMap<String, BTreeSet<String>> {
    let of_resources = template
        .resources
        .iter()
        .flat_map(|it| [&it.properties, &it.metadata, &it.creation_policy, &it.update_policy]);
    let of_outputs = template.outputs.iter().flat_map(|it| it.export_name.iter().chain([&it.value]));
    let mut used: HashMap<_, BTreeSet<_>> = HashMap::new();
    for reference in of_resources.chain(of_outputs).flat_map(Expr::references) {
        used.entry(reference.resource.to_owned()).or_default().extend(reference.attribute.map(String::from));
    }
    used
}

/// Makes `last` depend on each chosen resource that does not itself come after it.
fn put_after(template: &mut BoundTemplate, last: &str, is_chosen: &dyn Fn(&str) -> bool) {
    let (mut later, mut earlier) = (HashSet::from([last.to_owned()]), Vec::new());
    for Resource { logical_id, depends_on, .. } in &template.resources {
        if depends_on.iter().any(|name| later.contains(name)) {
            later.insert(logical_id.clone());
        } else if is_chosen(logical_id) {
            earlier.push(logical_id.clone());
        }
    }
    for resource in template.resources.iter_mut().filter(|resource| resource.logical_id == last) {
        resource.depends_on =
            Vec::from_iter(BTreeSet::from_iter(resource.depends_on.drain(..).chain(earlier.drain(..))));
    }
    let positions: HashMap<_, _> =
        template.resources.iter().enumerate().map(|(at, it)| (&it.logical_id, at)).collect();
    let needs = |resource: &Resource| {
        resource.depends_on.iter().filter_map(|name| positions.get(name).copied()).collect()
    };
    let order = dependency_order(template.resources.iter().map(needs).collect());
    // A template with a cycle has been refused already, and stays as it is.
    if order.len() == template.resources.len() {
        template.resources = order.into_iter().map(|position| template.resources[position].clone()).collect();
    }
}
