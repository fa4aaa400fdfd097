//! A resource's properties as a template would give them, for a drift check or an import.

use belay_core::Value;
use belay_core::provider::Subject;

use super::model::LiveResource;
use super::resource_type::{CloudControlType, same};
use super::shared_lists;

impl CloudControlType {
    pub fn properties(&self, live: &LiveResource, subject: &Subject) -> Value {
        let mut properties = self.chosen(&live.model, &subject.inputs, &mut Vec::new());
        if let Value::Map(map) = &mut properties {
            if subject.is_imported {
                // An update writes a property whole, so a rollback needs the property's whole value.
                for (name, value) in map.iter_mut() {
                    *value = live.model.get(name).cloned().unwrap_or_default();
                }
            }
            if let Some(name) = self.facts.name_property {
                let part = || self.part(&live.identifier, name).map(Value::from);
                let value = map.remove(name).or_else(|| live.model.get(name).cloned()).or_else(part);
                map.extend(value.map(|value| (name.to_owned(), value)));
            }
            if let Some(tags) = self.tags {
                let mut entries = tags.entries(&live.model);
                entries.retain(|key, _| !key.starts_with("belay:") && !key.starts_with("aws:"));
                map.remove(tags.name);
                map.extend((!entries.is_empty()).then(|| (tags.name.to_owned(), tags.value(entries))));
            }
        }
        shared_lists::drop_others(self.type_name(), &mut properties, &subject.inputs);
        for pointer in self.schema.read_only().iter().chain(self.schema.write_only()) {
            remove(&mut properties, pointer);
        }
        properties
    }

    /// `live` without what the service added, and spelt as in `declared`.
    fn chosen(&self, live: &Value, declared: &Value, path: &mut Vec<String>) -> Value {
        let has_members = || self.schema.property(path).is_some_and(|it| it.members().next().is_some());
        match (live, declared) {
            (Value::Map(_), Value::Map(_)) if has_members() => self.chosen_members(live, declared, path),
            (Value::List(items), Value::List(declared)) => {
                path.push("*".to_owned());
                let chosen = |item| self.chosen(item, closest_match(item, declared), path);
                let items = items.iter().map(chosen).collect();
                path.pop();
                Value::List(items)
            }
            _ if is_equivalent(live, declared) && self.schema.is_transformed(path) => declared.clone(),
            _ => live.clone(),
        }
    }

    /// A member that `declared` lacks cannot be told from the service's default, unless the schema gives that.
    fn chosen_members(&self, live: &Value, declared: &Value, path: &mut Vec<String>) -> Value {
        let mut kept = Vec::new();
        for (name, value) in live.as_map().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            path.push(name.clone());
            let is_changed = |default: &serde_json::Value| {
                !value.same_as(&default.clone().into()) && !self.schema.create_only().contains(path)
            };
            if self.schema.default_at(path).is_some_and(is_changed) || declared.get(name).is_some() {
                let declared = declared.get(name).unwrap_or(&Value::Null);
                kept.push((name.clone(), self.chosen(value, declared, path)));
            }
            path.pop();
        }
        kept.into_iter().collect()
    }
}

/// The declared item that a live one most likely came from, since services reorder lists.
fn closest_match<'a>(item: &Value, declared: &'a [Value]) -> &'a Value {
    let likeness = |candidate: &&Value| {
        let members = candidate.as_map().into_iter().flatten();
        let (equal, unequal): (Vec<_>, Vec<_>) =
            members.partition(|(name, value)| same(item.get(name), Some(value)));
        (
            candidate.same_as(item),
            equal.len(),
            std::cmp::Reverse(unequal.len()),
            is_equivalent(item, candidate),
        )
    };
    declared.iter().max_by_key(likeness).unwrap_or(&Value::Null)
}

/// Whether the service only rewrote the value: another case, a version made exact, or an id made an ARN and
/// the reverse.
fn is_equivalent(live: &Value, declared: &Value) -> bool {
    let (Some(live), Some(declared)) = (live.expose_text(), declared.expose_text()) else { return false };
    let is_arn_of = |arn: &str, id: &str| {
        arn.starts_with("arn:") && arn.strip_suffix(id).is_some_and(|rest| rest.ends_with([':', '/']))
    };
    live.eq_ignore_ascii_case(&declared)
        || live.strip_prefix(&*declared).is_some_and(|rest| rest.starts_with('.'))
        || is_arn_of(&live, &declared)
        || is_arn_of(&declared, &live)
}

fn remove(value: &mut Value, pointer: &[String]) {
    match (value, pointer) {
        (Value::Map(map), [last]) => drop(map.remove(last)),
        (Value::Map(map), [step, rest @ ..]) => {
            map.get_mut(step).into_iter().for_each(|inner| remove(inner, rest))
        }
        (Value::List(items), [step, rest @ ..]) => {
            // Some schemas leave out the `*`.
            let rest = if step == "*" { rest } else { pointer };
            items.iter_mut().for_each(|item| remove(item, rest));
        }
        _ => {}
    }
}
