//! Reads and writes the tags among a resource's properties, in the form that its schema gives them.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::provider::{OwnershipTags, Problem};
use belay_schema::{Schema, TagShape};

use super::tags;

/// Each tag of an auto scaling group must say whether its instances get it too.
const PROPAGATE: &str = "PropagateAtLaunch";

/// For a type whose schema names no limit.
const USUAL_MOST: usize = 50;
const OWNERSHIP_TAGS: usize = 3;

/// By key: the whole item of a list, or the value in a map.
pub type TagEntries = BTreeMap<String, Value>;

#[derive(Clone, Copy)]
pub struct TagProperty<'a> {
    pub name: &'a str,
    pub is_updatable: bool,
    shape: TagShape,
    schema: &'a Schema,
}

impl<'a> TagProperty<'a> {
    pub fn of(schema: &'a Schema) -> Option<TagProperty<'a>> {
        let tagging = schema.tagging()?;
        Some(TagProperty {
            name: tagging.property,
            is_updatable: tagging.updatable,
            shape: tagging.shape,
            schema,
        })
    }

    pub fn entries(&self, properties: &Value) -> TagEntries {
        match properties.get(self.name) {
            Some(Value::Map(map)) => map.iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            Some(Value::List(items)) => (items.iter())
                .filter_map(|item| Some((item.get("Key")?.expose_text()?.into_owned(), item.clone())))
                .collect(),
            _ => TagEntries::new(),
        }
    }

    pub fn value(&self, entries: TagEntries) -> Value {
        match self.shape {
            TagShape::List => Value::List(entries.into_values().collect()),
            TagShape::Map => entries.into_iter().collect(),
        }
    }

    fn entry(&self, key: &str, value: &str, propagate: bool) -> Value {
        if self.shape == TagShape::Map {
            return value.into();
        }
        let asks = self.schema.property(&[self.name, "*"]).is_some_and(|tag| tag.requires(PROPAGATE));
        let propagation = asks.then_some((PROPAGATE, Value::Bool(propagate)));
        [("Key", key.into()), ("Value", value.into())].into_iter().chain(propagation).collect()
    }

    /// The ownership tags. Empty if the type's rules for tags forbid them, as a few forbid a colon.
    pub fn entries_for(&self, marks: &OwnershipTags) -> TagEntries {
        let admits = |path: &[&str], text| self.schema.property(path).is_none_or(|it| it.admits(text));
        let fits = marks.tags().into_iter().all(|(key, value)| match self.shape {
            TagShape::List => {
                admits(&[self.name, "*", "Key"], key) && admits(&[self.name, "*", "Value"], value)
            }
            TagShape::Map => {
                self.schema.property(&[self.name]).is_none_or(|tags| tags.admits_key(key))
                    && admits(&[self.name, key], value)
            }
        });
        let marks = marks.tags().into_iter().filter(|_| fits);
        marks.map(|(key, value)| (key.to_owned(), self.entry(key, value, false))).collect()
    }

    pub fn marks(&self, properties: &Value) -> Option<OwnershipTags> {
        let entries = self.entries(properties);
        OwnershipTags::from_tags(|key| {
            match entries.get(key).map(|entry| entry.get("Value").unwrap_or(entry))? {
                Value::String(text) => Some(text),
                _ => None,
            }
        })
    }

    /// `properties`, with each tag of `more` whose key is not there yet.
    pub fn adding(&self, mut properties: Value, mut more: TagEntries) -> Value {
        let own = self.entries(&properties);
        more.retain(|key, _| !own.contains_key(key));
        if let (Value::Map(map), false) = (&mut properties, more.is_empty()) {
            match map.entry(self.name.to_owned()).or_insert_with(|| self.value(TagEntries::new())) {
                Value::List(items) => items.extend(more.into_values()),
                Value::Map(tags) => tags.extend(more),
                _ => {}
            }
        }
        properties
    }

    /// Tags that cannot be changed are left out, or a new stack tag would replace the resource.
    pub fn with_stack_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        let tags = tags.iter().filter(|_| self.is_updatable);
        self.adding(inputs, tags.map(|(key, value)| (key.clone(), self.entry(key, value, true))).collect())
    }

    /// Refuses reserved and repeated keys, and more tags than leave room for the ownership tags.
    pub fn check(&self, inputs: &Value) -> Vec<Problem> {
        let renamed = inputs.get(self.name).map(|tags| (tags::PROPERTY, tags.clone()));
        let mut problems = tags::check(&renamed.into_iter().collect());
        problems.iter_mut().for_each(|problem| problem.path[0] = self.name.to_owned());
        let most =
            self.schema.property(&[self.name]).and_then(|tags| tags.most_items()).unwrap_or(USUAL_MOST);
        let (count, room) = (self.entries(inputs).len(), most.saturating_sub(OWNERSHIP_TAGS));
        if count > room {
            let message = format!(
                "it has {count} tags, the stack's included, but AWS takes {most} and belay needs {OWNERSHIP_TAGS} of those"
            );
            problems.push(Problem::new(&[self.name], message).with_hint(format!("give it at most {room}")));
        }
        problems
    }
}
