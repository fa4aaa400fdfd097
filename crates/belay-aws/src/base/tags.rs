//! Users' tags and belay's ownership tags.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::{OwnershipTags, Problem};
use serde_json::{Value as Json, json};

pub type Tags = BTreeMap<String, String>;

pub const PROPERTY: &str = "Tags";

/// How a template writes a type's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagForm {
    /// `[{Key: k, Value: v}]`
    List,
    /// `{k: v}`
    Map,
}

/// The tags in `inputs` whose keys are known, each with its step in a path.
fn entries(inputs: &Value) -> Vec<(String, String, Option<&Value>)> {
    match inputs.get(PROPERTY) {
        Some(Value::Map(map)) => {
            map.iter().map(|(key, value)| (key.clone(), key.clone(), Some(value))).collect()
        }
        Some(Value::List(tags)) => (tags.iter().enumerate())
            .filter_map(|(at, tag)| {
                Some((at.to_string(), tag.get("Key")?.expose_text()?.into(), tag.get("Value")))
            })
            .collect(),
        _ => Vec::new(),
    }
}

fn declared(inputs: &Value) -> Tags {
    let text = |value: Option<&Value>| value.and_then(Value::expose_text).unwrap_or_default().into_owned();
    entries(inputs).into_iter().map(|(_, key, value)| (key, text(value))).collect()
}

/// Some services ignore the case of keys.
fn reserved_prefix(key: &str) -> Option<&'static str> {
    ["belay:", "aws:"].into_iter().find(|prefix| key.to_ascii_lowercase().starts_with(prefix))
}

pub fn check(inputs: &Value) -> Vec<Problem> {
    let mut keys = BTreeSet::new();
    let mut problems = Vec::new();
    for (step, key, _) in entries(inputs) {
        let message = match reserved_prefix(&key) {
            Some(prefix) => format!("tag keys that start with `{prefix}` are reserved"),
            None if !keys.insert(key) => "an earlier tag has the same key".to_owned(),
            None => continue,
        };
        problems.push(Problem::new(&[PROPERTY, &step], message).with_hint("give the tag another key"));
    }
    problems
}

/// The tags that a resource with these inputs should have: the user's, and the ownership tags.
pub fn wanted(inputs: &Value, marks: &OwnershipTags) -> Tags {
    let mut tags = declared(inputs);
    tags.extend(marks.tags().map(|(key, value)| (key.to_owned(), value.to_owned())));
    tags
}

/// The changes that give a resource the tags of `inputs` and no ownership tags.
pub fn untagging(live: &Tags, earlier: &[&Value], inputs: &Value) -> Option<TagDiff> {
    let marks: Value = [OwnershipTags::STACK, OwnershipTags::LOGICAL_ID, OwnershipTags::OBJECT]
        .map(|key| (key, ""))
        .into_iter()
        .collect();
    let marked = Value::from_iter([(PROPERTY, marks)]);
    TagDiff::new(live, &[earlier, &[&marked]].concat(), declared(inputs), true)
}

pub fn marks(tags: &Tags) -> Option<OwnershipTags> {
    OwnershipTags::from_tags(|key| tags.get(key).map(String::as_str))
}

/// The tags that a template could have given, or `Null` if there are none.
pub fn in_template_form(tags: &Tags, form: TagForm) -> Json {
    let mut tags = tags.iter().filter(|(key, _)| reserved_prefix(key).is_none()).peekable();
    match form {
        _ if tags.peek().is_none() => Json::Null,
        TagForm::List => tags.map(|(key, value)| json!({"Key": key, "Value": value})).collect(),
        TagForm::Map => tags.map(|(key, value)| (key.as_str(), value.as_str())).collect(),
    }
}

/// How to bring a resource's tags up to date. Tags that others put on it stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagDiff {
    /// Remove these first: in IAM a key that only changes its case is the same key.
    pub remove: Vec<String>,
    pub set: Tags,
    /// The result, for a service that only takes the whole set.
    pub all: Tags,
}

impl TagDiff {
    /// `None` if there is nothing to do. `live` may be stale, so it can add changes but never skip any.
    pub(super) fn new(live: &Tags, earlier: &[&Value], wanted: Tags, repair: bool) -> Option<TagDiff> {
        let earlier: Vec<Tags> = earlier.iter().map(|inputs| declared(inputs)).collect();
        let had: BTreeSet<&String> = earlier.iter().flat_map(Tags::keys).collect();
        let remove: Vec<String> = had.into_iter().filter(|key| !wanted.contains_key(*key)).cloned().collect();
        let mut set = wanted;
        let mut all = live.clone();
        all.retain(|key, _| !remove.contains(key));
        all.extend(set.clone());
        set.retain(|key, value| {
            let differs = |tags: &Tags| tags.get(key) != Some(value);
            repair || differs(live) || (reserved_prefix(key).is_none() && earlier.iter().any(differs))
        });
        (!remove.is_empty() || !set.is_empty()).then_some(TagDiff { remove, set, all })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(json: Json) -> Tags {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn only_tags_that_earlier_inputs_had_are_removed() {
        let live = tags(json!({"foreign": "f", "old": "1", "kept": "k", "belay:stack": "s"}));
        let before = json!({"Tags": {"old": "1", "kept": "k"}}).into();
        let also = json!({"Tags": [{"Key": "half", "Value": "2"}, {"Key": "kept", "Value": "k"}]}).into();
        let wanted = tags(json!({"kept": "k", "new": "n", "belay:stack": "s"}));
        let diff = TagDiff::new(&live, &[&before, &also], wanted.clone(), false).unwrap();
        assert_eq!(diff.remove, ["half", "old"]);
        assert_eq!(diff.set, tags(json!({"new": "n"})));
        assert_eq!(diff.all, tags(json!({"foreign": "f", "kept": "k", "new": "n", "belay:stack": "s"})));
        assert_eq!(TagDiff::new(&live, &[&before], wanted.clone(), true).unwrap().set, wanted);
    }

    #[test]
    fn reserved_and_repeated_keys_are_refused_before_their_values_are_known() {
        let tag = |key: &str| Value::from_iter([("Key", key.into()), ("Value", Value::Unknown)]);
        let list = Value::List(vec![tag("a"), tag("Belay:stack"), Value::Unknown, tag("a")]);
        let problems = check(&Value::from_iter([("Tags", list)]));
        assert_eq!(
            problems.iter().map(|problem| problem.path.join("/")).collect::<Vec<_>>(),
            ["Tags/1", "Tags/3"]
        );
    }
}
