//! The JSON Patch that takes a resource from what was just read to its new inputs.
//!
//! The patch touches only properties that some inputs set, so the service's defaults and others' tags stay.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::provider::OwnershipTags;
use belay_schema::Pointer;
use serde_json::{Value as Json, json};

use super::hazards::Hazard;
use super::resource_type::{CloudControlType, closest_match, keys, same};
use crate::base::{TagEntries, TagProperty};

pub struct PatchInputs<'a> {
    pub to: &'a Value,
    /// All the inputs that may be partly in effect.
    pub earlier: Vec<&'a Value>,
    pub repair: bool,
    pub undoing: bool,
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
    fn is_changed(&self) -> bool {
        self.earlier.iter().any(|earlier| !same(*earlier, self.to))
    }

    /// For a write-only value. Later inputs may be a reading, which lacks it without having changed it.
    fn is_given_anew(&self) -> bool {
        self.earlier
            .iter()
            .enumerate()
            .any(|(index, earlier)| (index == 0 || earlier.is_some()) && !same(*earlier, self.to))
    }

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
        let untagged =
            whole.members().filter(|sides| resource_type.tags.is_none_or(|tags| sides.path != [tags.name]));
        let mut forms: BTreeMap<&str, Vec<ValuesAtPath<'_>>> = BTreeMap::new();
        for sides in untagged {
            match (resource_type.read_form(&sides.path[0]), resource_type.shared_list(&sides.path[0])) {
                (Some(form), _) => forms.entry(form).or_default().push(sides),
                // What others have added is no change of the inputs.
                (_, Some(_)) if !change.repair && !sides.is_changed() => {}
                (_, Some(list)) => {
                    let merged = list.merged(live, change);
                    patch.replace(&ValuesAtPath { to: merged.as_ref().or(sides.to), ..sides }, false);
                }
                (None, None) => patch.compare(resource_type, &sides, change.repair),
            }
        }
        for (form, group) in forms {
            patch.redefine(form, live.get(form), &group, change.repair);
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
        let hidden = schema
            .write_only()
            .iter()
            .filter(|pointer| pointer.starts_with(path) || path.starts_with(pointer));
        let hidden: Vec<_> =
            hidden.filter(|pointer| !fixed().any(|fixed| pointer.starts_with(fixed))).collect();
        // A read lacks a write-only value, so sending it would look like a change that needs a replacement.
        let is_create_only = !hidden.is_empty() && schema.conditional_create_only().contains(path);
        let is_withheld = |path: &[String]| resource_type.acts(path) && !resource_type.requires(path);
        if !sides.is_given_anew() && (is_create_only || is_withheld(path)) {
            return;
        }
        if sides.is_changed() || (repair && sides.to.is_some()) {
            let to = without_unchanged(sides, &is_withheld);
            let is_unreadable = to.as_ref().is_some_and(|to| {
                hidden
                    .iter()
                    .any(|pointer| graft(None, to, pointer.get(path.len()..).unwrap_or_default()).is_some())
            });
            self.set(path, sides.live, to.as_ref());
            self.is_expected |= sides.is_changed();
            self.is_needed |= is_unreadable || !same(sides.live, to.as_ref());
            return;
        }
        // The patch applies to what a read returns, so a write-only value is lost unless it is added again. The
        // rest of the property stays as it is now.
        let (Some(declared), mut merged) = (sides.to, None) else { return };
        for pointer in hidden.iter().filter(|pointer| resource_type.acts(path) || !is_withheld(pointer)) {
            let rest = pointer.get(path.len()..).unwrap_or_default();
            merged = graft(merged.as_ref().or(sides.live), declared, rest).or(merged);
        }
        if merged.is_some() {
            self.set(path, sides.live, merged.as_ref());
        }
    }

    fn replace(&mut self, sides: &ValuesAtPath<'_>, is_unreadable: bool) {
        self.set(&sides.path, sides.live, sides.to);
        self.is_expected |= sides.is_changed();
        self.is_needed |= is_unreadable || !same(sides.live, sides.to);
    }

    /// The forms of one definition go together, and an update refuses two, so the one that was read makes way.
    fn redefine(&mut self, read_form: &str, live: Option<&Value>, group: &[ValuesAtPath<'_>], repair: bool) {
        if !repair && !group.iter().any(ValuesAtPath::is_changed) {
            return;
        }
        let given: Vec<_> = group.iter().filter(|sides| sides.to.is_some()).collect();
        if !given.iter().any(|sides| sides.path == [read_form]) {
            self.set(&[read_form.to_owned()], live, None);
            self.is_needed |= live.is_some();
        }
        given.iter().for_each(|sides| self.replace(sides, sides.path != [read_form]));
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

impl CloudControlType {
    /// For a property that is one of several ways to give a definition: the way in which a read returns it.
    fn read_form(&self, property: &str) -> Option<&'static str> {
        self.hazards.iter().find_map(|(pointer, hazard)| match hazard {
            Hazard::Form(form) if pointer[0] == property || *form == property => Some(*form),
            _ => None,
        })
    }
}

/// The desired value, without the members that are `is_withheld` and have not changed.
fn without_unchanged(sides: &ValuesAtPath<'_>, is_withheld: &dyn Fn(&[String]) -> bool) -> Option<Value> {
    if is_withheld(&sides.path) || sides.to?.as_map().is_none() {
        return sides.to.cloned();
    }
    let members = sides.members().filter(|member| member.is_given_anew() || !is_withheld(&member.path));
    let kept = members
        .filter_map(|member| Some((member.path.last()?.clone(), without_unchanged(&member, is_withheld)?)));
    Some(kept.collect())
}

/// `live` with what `declared` has at `pointer`. `None` if it has nothing there.
fn graft(live: Option<&Value>, declared: &Value, pointer: &[String]) -> Option<Value> {
    let Some((step, rest)) = pointer.split_first() else { return Some(declared.clone()) };
    if let Some(declared) = declared.as_list() {
        // Some schemas leave out the `*`.
        let rest = if step == "*" { rest } else { pointer };
        let live = live.and_then(Value::as_list).unwrap_or(declared);
        let grafted: Vec<_> =
            live.iter().map(|item| graft(Some(item), closest_match(item, declared), rest)).collect();
        let items = grafted.iter().zip(live).map(|(grafted, item)| grafted.as_ref().unwrap_or(item).clone());
        return grafted.iter().any(Option::is_some).then(|| Value::List(items.collect()));
    }
    let inner = graft(live.and_then(|live| live.get(step)), declared.get(step)?, rest)?;
    let mut members = live.unwrap_or(declared).as_map()?.clone();
    members.insert(step.clone(), inner);
    Some(Value::Map(members))
}
