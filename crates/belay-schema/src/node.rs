//! A JSON Schema as a tree, with the keywords that cfn-lint adds. Other keywords are ignored.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::kinds::Kinds;
use crate::pattern::Pattern;

/// How many schemas may apply to one value through each other. A loop of `$ref`s passes any limit.
const DEEPEST_CHAIN: usize = 32;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a schema")]
pub struct SchemaNode {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    /// Set if the `$ref` leads round in a circle, as one of AWS's does. The schema then allows anything.
    #[serde(skip)]
    circular: OnceLock<()>,
    definitions: BTreeMap<String, Box<SchemaNode>>,
    #[serde(rename = "type")]
    pub kinds: Option<Kinds>,
    pub default: Option<Value>,

    pub all_of: Vec<SchemaNode>,
    pub any_of: Vec<SchemaNode>,
    pub one_of: Vec<SchemaNode>,
    pub not: Option<Box<SchemaNode>>,
    #[serde(rename = "if")]
    pub condition: Option<Box<SchemaNode>>,
    pub then: Option<Box<SchemaNode>>,
    #[serde(rename = "else")]
    pub otherwise: Option<Box<SchemaNode>>,

    #[serde(rename = "const")]
    pub constant: Option<Value>,
    #[serde(rename = "enum")]
    pub allowed: Vec<Value>,
    pub enum_case_insensitive: Vec<Value>,

    pub format: Option<IgnoredAny>,
    pub pattern: Option<Pattern>,
    pub min_length: Option<f64>,
    pub max_length: Option<f64>,

    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    pub exclusive_minimum: Option<f64>,
    pub exclusive_maximum: Option<f64>,
    pub multiple_of: Option<f64>,

    pub items: Option<Box<SchemaNode>>,
    pub prefix_items: Vec<SchemaNode>,
    pub contains: Option<Box<SchemaNode>>,
    pub min_items: Option<f64>,
    pub max_items: Option<f64>,
    pub max_unique_items: Option<f64>,
    pub insertion_order: Option<bool>,
    pub unique_items: bool,
    pub unique_keys: Vec<String>,

    pub properties: BTreeMap<String, Box<SchemaNode>>,
    #[serde(deserialize_with = "by_pattern")]
    pub pattern_properties: Vec<(Pattern, SchemaNode)>,
    pub additional_properties: Option<Additional>,
    pub property_names: Option<Box<SchemaNode>>,
    pub min_properties: Option<f64>,
    pub max_properties: Option<f64>,
    pub required: Vec<String>,
    pub required_or: Vec<String>,
    pub required_xor: Vec<String>,
    pub dependencies: BTreeMap<String, Dependency>,
    pub dependent_required: BTreeMap<String, Vec<String>>,
    pub dependent_excluded: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "`additionalProperties` must be a boolean or a schema")]
pub enum Additional {
    Allowed(bool),
    Like(Box<SchemaNode>),
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a dependency must be a list of names or a schema")]
pub enum Dependency {
    Names(Vec<String>),
    Like(Box<SchemaNode>),
}

fn by_pattern<'de, D: Deserializer<'de>>(map: D) -> Result<Vec<(Pattern, SchemaNode)>, D::Error> {
    let map = BTreeMap::<String, SchemaNode>::deserialize(map)?;
    Ok(map.into_iter().map(|(source, node)| (source.into(), node)).collect())
}

impl SchemaNode {
    /// The schema that this one's `$ref` names.
    pub fn target<'a>(&self, root: &'a SchemaNode) -> Option<&'a SchemaNode> {
        if self.circular.get().is_some() {
            return None;
        }
        // Some published schemas put their own file name before the `#`.
        let (_, pointer) = self.reference.as_ref()?.split_once('#')?;
        let mut steps = pointer.split('/').skip(1);
        let mut node = root;
        while let Some(step) = steps.next() {
            node = match step {
                "definitions" => node.definitions.get(steps.next()?)?,
                "properties" => node.properties.get(steps.next()?)?,
                "items" => node.items.as_ref()?,
                _ => return None,
            };
        }
        Some(node)
    }

    /// The end of the chain of `$ref`s that starts here.
    pub fn resolved<'a>(&'a self, root: &'a SchemaNode) -> &'a SchemaNode {
        self.target(root).map_or(self, |target| target.resolved(root))
    }

    /// The types that a value may have here, or `None` if it may be anything.
    pub fn allowed_kinds(&self, root: &SchemaNode) -> Option<Kinds> {
        let union = |forms: &[SchemaNode]| {
            forms.iter().map(|form| form.allowed_kinds(root)).reduce(|a, b| Some(a?.or(b?))).flatten()
        };
        // In the draft that AWS uses, a `$ref` overrules the keywords beside it.
        (self.target(root).and_then(|target| target.allowed_kinds(root)))
            .or(self.kinds)
            .or_else(|| self.all_of.iter().find_map(|part| part.allowed_kinds(root)))
            .or_else(|| union(&self.one_of))
            .or_else(|| union(&self.any_of))
    }

    /// Makes sure that every `$ref` leads somewhere, and that a walk cannot go round in circles.
    pub fn link(&self, root: &SchemaNode) -> Result<(), String> {
        if let Some(reference) = &self.reference {
            let target = self.target(root).ok_or_else(|| format!("`{reference}` refers to nothing"))?;
            if !target.ends_within(DEEPEST_CHAIN, root) {
                self.circular.get_or_init(|| ());
            }
        }
        self.companions().chain(self.inner()).try_for_each(|node| node.link(root))
    }

    fn ends_within(&self, depth: usize, root: &SchemaNode) -> bool {
        depth > 0 && self.companions().chain(self.target(root)).all(|node| node.ends_within(depth - 1, root))
    }

    /// The nested schemas that apply to the same value as this one.
    pub fn companions(&self) -> impl Iterator<Item = &SchemaNode> {
        let single = [&self.not, &self.condition, &self.then, &self.otherwise].into_iter().flatten();
        let dependent = self.dependencies.values().filter_map(|dependency| match dependency {
            Dependency::Like(node) => Some(node),
            Dependency::Names(_) => None,
        });
        single.chain(dependent).map(Box::as_ref).chain(&self.all_of).chain(&self.any_of).chain(&self.one_of)
    }

    /// All the other nested schemas.
    fn inner(&self) -> impl Iterator<Item = &SchemaNode> {
        let single = [&self.items, &self.contains, &self.property_names].into_iter().flatten();
        let named = self.definitions.values().chain(self.properties.values());
        let patterned = self.pattern_properties.iter().map(|(_, node)| node);
        single
            .chain(named)
            .map(Box::as_ref)
            .chain(self.additional())
            .chain(patterned)
            .chain(&self.prefix_items)
    }

    /// The schema for properties that no name or pattern covers.
    pub fn additional(&self) -> Option<&SchemaNode> {
        match &self.additional_properties {
            Some(Additional::Like(node)) => Some(node),
            _ => None,
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.additional_properties, Some(Additional::Allowed(false)))
    }
}
