//! The JSON Patch that takes a resource from what was just read to its new inputs.
//!
//! The patch touches only properties that some inputs set, so the service's defaults and others' tags stay.

use belay_core::Value;
use belay_core::provider::OwnershipTags;
use belay_schema::Pointer;
use serde_json::{Value as Json, json};

use super::quirks::{self, SENT_ONLY_IF_CHANGED};
use super::resource_type::{CloudControlType, keys, same};
use super::shared_lists;
use crate::base::{TagEntries, TagProperty};

pub struct PatchInputs<'a> {
    pub to: &'a Value,
    /// All the inputs that may be partly in effect.
    pub earlier: Vec<&'a Value>,
    pub repair: bool,
    /// `None` removes the ownership tags.
    pub marks: Option<&'a OwnershipTags>,
}

#[derive(Default)]
pub struct Patch {
    operations: Vec<Json>,
    /// Some operation changes a value that was read, or a write-only value.
    pub is_needed: bool,
    /// The inputs differ from earlier ones.
    is_expected: bool,
}

/// The values at one path of the properties: live, earlier and desired.
struct ValuesAtPath<'a> {
    path: Pointer,
    live: Option<&'a Value>,
    to: Option<&'a Value>,
    earlier: Vec<Option<&'a Value>>,
}

impl<'a> ValuesAtPath<'a> {
    fn members(&self) -> impl Iterator<Item = ValuesAtPath<'a>> {
        let names = keys(self.earlier.iter().chain([&self.to]).flatten().copied());
        names.into_iter().map(|name| {
            let member = |value: &Option<&'a Value>| value.and_then(|value| value.get(name));
            ValuesAtPath {
                path: self.path.iter().chain([name]).cloned().collect(),
                live: member(&self.live),
                to: member(&self.to),
                earlier: self.earlier.iter().map(member).collect(),
            }
        })
    }
}

impl Patch {
    pub fn new(resource_type: &CloudControlType, live: &Value, change: &PatchInputs<'_>) -> Patch {
        let mut patch = Patch::default();
        if !resource_type.schema.is_updatable() {
            return patch;
        }
        let earlier = change.earlier.iter().copied().map(Some).collect();
        let whole = ValuesAtPath { path: Vec::new(), live: Some(live), to: Some(change.to), earlier };
        for sides in
            whole.members().filter(|sides| resource_type.tags.is_none_or(|tags| sides.path != [tags.name]))
        {
            let merged = shared_lists::with_others(
                resource_type.type_name(),
                &sides.path[0],
                live,
                change.to,
                &change.earlier,
            );
            match &merged {
                // What others have added is no change of the inputs.
                Some(_) if !change.repair && sides.earlier.iter().all(|earlier| same(*earlier, sides.to)) => {
                }
                Some(merged) => {
                    patch.compare(resource_type, &ValuesAtPath { to: Some(merged), ..sides }, change.repair)
                }
                None => patch.compare(resource_type, &sides, change.repair),
            }
        }
        let is_fixed =
            |tags: &TagProperty| resource_type.schema.create_only().iter().any(|it| it[0] == tags.name);
        if let Some(tags) = resource_type.tags.filter(|tags| !is_fixed(tags)) {
            patch.retag(tags, live, change);
        }
        patch
    }

    /// Whether the inputs changed, yet the read shows nothing to change.
    pub fn may_be_hidden_by_lag(&self) -> bool {
        self.is_expected && !self.is_needed
    }

    pub fn text(&self) -> String {
        json!(self.operations).to_string()
    }

    fn compare(&mut self, resource_type: &CloudControlType, sides: &ValuesAtPath<'_>, repair: bool) {
        let (schema, path) = (resource_type.schema, &sides.path);
        let fixed = || schema.create_only().iter().chain(schema.read_only());
        if fixed().any(|pointer| pointer == path) {
            return;
        }
        // Replacing the whole value would drop the create-only parts that the service filled in.
        if fixed().any(|pointer| pointer.starts_with(path))
            && let (Some(Value::Map(_)), Some(Value::Map(_))) = (sides.live, sides.to)
        {
            return sides.members().for_each(|member| self.compare(resource_type, &member, repair));
        }
        let is_changed = sides.earlier.iter().any(|earlier| !same(*earlier, sides.to));
        let is_unreadable = sides.to.is_some()
            && schema
                .write_only()
                .iter()
                .any(|pointer| pointer.starts_with(path) || path.starts_with(pointer));
        let acts = quirks::of(SENT_ONLY_IF_CHANGED, resource_type.type_name())
            .is_some_and(|it| it.contains(&&*path[0]));
        // A read lacks a write-only value, so sending it would look like a change that needs a replacement.
        let is_create_only = is_unreadable && schema.conditional_create_only().contains(path);
        if (acts || is_create_only) && !is_changed {
            return;
        }
        let is_due = is_changed || (repair && sides.to.is_some());
        // The patch applies to what a read returns, so a write-only value is lost unless it is added again.
        if is_due || is_unreadable {
            self.set(path, sides.live, sides.to);
        }
        self.is_expected |= is_changed;
        self.is_needed |= is_due && (is_unreadable || !same(sides.live, sides.to));
    }

    fn retag(&mut self, tags: TagProperty<'_>, live: &Value, change: &PatchInputs<'_>) {
        let equal = |a: &TagEntries, b: &TagEntries| tags.value(a.clone()).same_as(&tags.value(b.clone()));
        let (now, declared) = (tags.entries(live), tags.entries(change.to));
        let earlier: Vec<_> = change.earlier.iter().map(|inputs| tags.entries(inputs)).collect();
        let is_changed = earlier.iter().any(|earlier| !equal(earlier, &declared));
        let mut wanted = now.clone();
        wanted.retain(|key, _| !earlier.iter().any(|earlier| earlier.contains_key(key)));
        wanted.extend(declared);
        match change.marks {
            _ if !tags.is_updatable => {}
            Some(marks) => wanted.extend(tags.entries_for(marks)),
            None => wanted.retain(|key, _| !key.starts_with("belay:")),
        }
        let differs = !equal(&wanted, &now) && (tags.is_updatable || is_changed);
        if differs || is_changed {
            let value = (!wanted.is_empty()).then(|| tags.value(wanted));
            self.set(&[tags.name.to_owned()], live.get(tags.name), value.as_ref());
        }
        self.is_expected |= is_changed;
        self.is_needed |= differs;
    }

    fn set(&mut self, path: &[String], live: Option<&Value>, to: Option<&Value>) {
        let path: String =
            path.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))).collect();
        match (live, to) {
            // Unlike `replace`, this holds whether or not the member is there.
            (_, Some(value)) => {
                self.operations.push(json!({"op": "add", "path": path, "value": value.expose()}))
            }
            (Some(_), None) => self.operations.push(json!({"op": "remove", "path": path})),
            (None, None) => {}
        }
    }
}
