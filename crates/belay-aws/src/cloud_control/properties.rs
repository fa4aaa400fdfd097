//! A resource's properties as a template would give them, for a drift check or an import.

use belay_core::Value;
use belay_core::provider::Subject;

use super::model::LiveResource;
use super::resource_type::{CloudControlType, closest_match, is_equivalent};

const RULE_KEYS: [&str; 3] = ["IpProtocol", "FromPort", "ToPort"];

impl CloudControlType {
    pub fn properties(&self, live: &LiveResource, subject: &Subject) -> Value {
        let mut model = live.model.clone();
        self.shared_lists().for_each(|list| list.drop_others(&mut model, &subject.inputs));
        unsubstitute(&mut model, &subject.inputs);
        let mut properties = self.chosen(&model, &subject.inputs, &mut Vec::new());
        if let Value::Map(map) = &mut properties {
            if subject.is_imported {
                // An update writes a property whole, so a rollback needs the property's whole value.
                for (name, value) in map.iter_mut() {
                    *value = model.get(name).cloned().unwrap_or_default();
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
                let shared = self.shared_list(&path[0]).filter(|_| path.len() == 2);
                let chosen = |item| {
                    let own =
                        shared.as_ref().and_then(|list| declared.iter().find(|it| list.is(it, item, items)));
                    let mut chosen =
                        self.chosen(item, own.unwrap_or_else(|| closest_match(item, declared)), path);
                    // What identifies a rule is the same, however EC2 spells it.
                    if let (Some(own), Value::Map(members)) = (own, &mut chosen) {
                        members.extend(
                            RULE_KEYS
                                .iter()
                                .filter_map(|key| Some(((*key).to_owned(), own.get(key)?.clone()))),
                        );
                    }
                    chosen
                };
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

/// A definition is read back with its substitutions made.
fn unsubstitute(model: &mut Value, inputs: &Value) {
    const TEXT: &str = "DefinitionString";
    let (Some(declared), Some(Value::Map(values))) =
        (inputs.get(TEXT), inputs.get("DefinitionSubstitutions"))
    else {
        return;
    };
    let mut expected = declared.expose_text().unwrap_or_default().into_owned();
    for (name, value) in values {
        expected = expected.replace(&format!("${{{name}}}"), &value.expose_text().unwrap_or_default());
    }
    if let Value::Map(model) = model
        && let Some(read) = model.get_mut(TEXT).filter(|read| read.same_as(&expected.into()))
    {
        *read = declared.clone();
    }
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
