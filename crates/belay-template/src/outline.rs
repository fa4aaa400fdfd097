//! What a template declares, read without arguments and without judging it.

use std::collections::HashSet;

use crate::parameter::is_secret;
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::MASK;

/// The template as written: what a transform would add is not here, nor is what has the wrong shape.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    pub version: Option<String>,
    pub description: Option<String>,
    pub metadata: Option<serde_json::Value>,
    /// Those of the `Transform` section, then those of `Fn::Transform`, each once.
    pub transforms: Vec<String>,
    /// In template order.
    pub parameters: Vec<ParameterOutline>,
    /// Each logical id with its type, whatever its condition.
    pub resources: Vec<(String, String)>,
}

/// If it is secret, its default and allowed values read [`MASK`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParameterOutline {
    pub name: String,
    pub type_name: String,
    pub default: Option<String>,
    pub description: Option<String>,
    pub is_secret: bool,
    pub allowed_values: Vec<String>,
}

impl Outline {
    pub(crate) fn of(root: &Entries) -> Outline {
        let section = |name| root.get(name).and_then(Node::as_map).unwrap_or(Entries::EMPTY).all().iter();
        let mut transforms: Vec<&str> = root.get("Transform").into_iter().flat_map(names).collect();
        root.all().iter().for_each(|entry| find_transforms(entry, &mut transforms));
        let mut seen = HashSet::new();
        Outline {
            version: text(root, "AWSTemplateFormatVersion"),
            description: text(root, "Description"),
            metadata: root.filled("Metadata").map(Node::to_json),
            transforms: transforms.into_iter().filter(|name| seen.insert(*name)).map(String::from).collect(),
            parameters: section("Parameters").filter_map(parameter).collect(),
            resources: section("Resources")
                .filter_map(|entry| Some((entry.key.to_string(), text(entry.value.as_map()?, "Type")?)))
                .collect(),
        }
    }
}

fn text(keys: &Entries, key: &str) -> Option<String> {
    keys.get(key)?.source_text().map(String::from)
}

fn parameter(entry: &MapEntry) -> Option<ParameterOutline> {
    let keys = entry.value.as_map()?;
    let is_secret = is_secret(keys);
    let shown = |node: &Node| node.text().map(|text| if is_secret { MASK } else { text }.to_owned());
    let allowed = keys.get("AllowedValues").and_then(Node::as_list).unwrap_or_default();
    Some(ParameterOutline {
        name: entry.key.to_string(),
        type_name: text(keys, "Type")?,
        default: keys.get("Default").and_then(shown),
        description: text(keys, "Description"),
        is_secret,
        allowed_values: allowed.iter().filter_map(shown).collect(),
    })
}

fn names(calls: &Node) -> impl Iterator<Item = &str> {
    calls
        .one_or_many()
        .iter()
        .filter_map(|call| call.as_map().map_or(Some(call), |keys| keys.get("Name"))?.text())
}

fn find_transforms<'t>(entry: &'t MapEntry, found: &mut Vec<&'t str>) {
    fn within<'t>(node: &'t Node, found: &mut Vec<&'t str>) {
        match &node.data {
            Data::List(items) => items.iter().for_each(|item| within(item, found)),
            Data::Map(map) => map.all().iter().for_each(|entry| find_transforms(entry, found)),
            _ => {}
        }
    }
    if &*entry.key == "Fn::Transform" {
        found.extend(names(&entry.value));
    }
    within(&entry.value, found);
}
