//! One resource type's schema.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::finding::Finding;
use crate::kinds::Kinds;
use crate::node::Node;
use crate::path::Path;
use crate::walk;

/// The steps after `/properties`. `*` stands for any item of a list.
pub type Pointer = Vec<String>;

#[derive(Debug, thiserror::Error)]
#[error("invalid resource schema: {0}")]
pub struct ParseError(String);

#[derive(Debug)]
pub struct Schema {
    facts: Facts,
    root: Node,
    attributes: Vec<String>,
    holds_data: bool,
}

/// What a resource schema says beyond JSON Schema.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Facts {
    type_name: String,
    #[serde(default, deserialize_with = "pointers")]
    create_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    conditional_create_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    write_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    read_only_properties: Vec<Pointer>,
    replacement_strategy: Option<Replacement>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Replacement {
    CreateThenDelete,
    DeleteThenCreate,
}

fn pointers<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Pointer>, D::Error> {
    let pointer = |text: &String| match text.strip_prefix("/properties/") {
        Some(steps) => Ok(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()),
        None => Err(de::Error::custom(format!("`{text}` must start with `/properties/`"))),
    };
    Vec::<String>::deserialize(list)?.iter().map(pointer).collect()
}

impl Schema {
    /// Reads a schema in the format of AWS's registry. A property whose schema is `{}` takes anything.
    pub fn parse(json: &str) -> Result<Schema, ParseError> {
        let invalid = |error: serde_json::Error| ParseError(error.to_string());
        let facts: Facts = serde_json::from_str(json).map_err(invalid)?;
        let mut root: Node = serde_json::from_str(json).map_err(invalid)?;
        root.kinds = Some(Kinds::OBJECT);
        root.link(&root).map_err(ParseError)?;
        Ok(Schema {
            attributes: facts.read_only_properties.iter().map(|pointer| pointer.join(".")).collect(),
            holds_data: include_str!("../data/stateful.txt").lines().any(|name| name == facts.type_name),
            facts,
            root,
        })
    }

    pub fn type_name(&self) -> &str {
        &self.facts.type_name
    }

    /// Converts properties in place, as CloudFormation does, and reports everything wrong with them.
    ///
    /// Null means "not known yet": it counts as present and passes every check. So that no real null
    /// is taken for one, JSON text that holds a null stays text wherever text is allowed.
    /// Recursion follows the nesting of `properties`, which the caller bounds.
    pub fn conform(&self, properties: &mut Value) -> Vec<Finding> {
        let top = Path::Top(self.type_name());
        let mut findings = walk::conform(&self.root, properties, &top);
        let read_only = &self.facts.read_only_properties;
        let outermost =
            |pointer: &Pointer| !read_only.iter().any(|outer| outer != pointer && pointer.starts_with(outer));
        for pointer in read_only {
            if properties.get(&pointer[0]).is_some() && outermost(pointer) {
                warn_if_set(pointer, properties, &top, &mut findings);
            }
        }
        // Several of the schemas that apply to one value can make the same point.
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert(finding.clone()));
        findings
    }

    /// A change to one of these replaces the resource.
    pub fn create_only(&self) -> &[Pointer] {
        &self.facts.create_only_properties
    }

    /// A change to one of these may replace the resource.
    pub fn conditional_create_only(&self) -> &[Pointer] {
        &self.facts.conditional_create_only_properties
    }

    /// These cannot be read back.
    pub fn write_only(&self) -> &[Pointer] {
        &self.facts.write_only_properties
    }

    /// The read-only properties as `Fn::GetAtt` names them, such as `Endpoint.Address`.
    pub fn attributes(&self) -> &[String] {
        &self.attributes
    }

    /// Whether the top level declares this name, be it read-only or not.
    pub fn has_property(&self, name: &str) -> bool {
        self.root.properties.contains_key(name)
    }

    /// Whether a replacement must delete the old resource before it creates the new one.
    pub fn deletes_first(&self) -> bool {
        self.facts.replacement_strategy == Some(Replacement::DeleteThenCreate)
    }

    /// Whether deleting the resource loses data.
    pub fn holds_data(&self) -> bool {
        self.holds_data
    }
}

fn warn_if_set(read_only: &[String], value: &Value, at: &Path, findings: &mut Vec<Finding>) {
    match (read_only, value) {
        ([], _) => findings.push(at.warning("is read-only", Some("remove it".to_owned()))),
        ([step, rest @ ..], Value::Array(items)) if step == "*" => {
            for (index, item) in items.iter().enumerate() {
                warn_if_set(rest, item, &Path::Index(at, index), findings);
            }
        }
        ([step, rest @ ..], _) => {
            if let Some(member) = value.get(step) {
                warn_if_set(rest, member, &Path::Key(at, step), findings);
            }
        }
    }
}
