//! One resource type's schema.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::finding::{Finding, Severity};

/// The steps after `/properties`. `*` stands for any item of a list.
pub type Pointer = Vec<String>;

#[derive(Debug, thiserror::Error)]
#[error("invalid resource schema: {0}")]
pub struct ParseError(#[from] serde_json::Error);

#[derive(Debug)]
pub struct Schema {
    type_name: String,
    properties: BTreeMap<String, IgnoredAny>,
    required: Vec<String>,
    create_only: Vec<Pointer>,
    conditional_create_only: Vec<Pointer>,
    write_only: Vec<Pointer>,
    attributes: Vec<String>,
    deletes_first: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    type_name: String,
    properties: BTreeMap<String, IgnoredAny>,
    required: Vec<String>,
    create_only_properties: Vec<String>,
    conditional_create_only_properties: Vec<String>,
    write_only_properties: Vec<String>,
    read_only_properties: Vec<String>,
    replacement_strategy: String,
}

fn pointers(texts: &[String]) -> Vec<Pointer> {
    texts.iter().map(|text| text.split('/').skip(2).map(String::from).collect()).collect()
}

impl Schema {
    pub fn parse(json: &str) -> Result<Schema, ParseError> {
        let document: Document = serde_json::from_str(json)?;
        Ok(Schema {
            type_name: document.type_name,
            properties: document.properties,
            required: document.required,
            create_only: pointers(&document.create_only_properties),
            conditional_create_only: pointers(&document.conditional_create_only_properties),
            write_only: pointers(&document.write_only_properties),
            attributes: pointers(&document.read_only_properties).iter().map(|p| p.join(".")).collect(),
            deletes_first: document.replacement_strategy == "delete_then_create",
        })
    }

    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// Reports missing top-level properties.
    pub fn conform(&self, properties: &mut Value) -> Vec<Finding> {
        let missing =
            self.required.iter().filter(|name| !properties.is_null() && properties.get(name).is_none());
        let finding = |name| Finding {
            path: Vec::new(),
            severity: Severity::Error,
            message: format!("missing required property `{name}`"),
            hint: None,
        };
        missing.map(finding).collect()
    }

    pub fn create_only(&self) -> &[Pointer] {
        &self.create_only
    }

    pub fn conditional_create_only(&self) -> &[Pointer] {
        &self.conditional_create_only
    }

    pub fn write_only(&self) -> &[Pointer] {
        &self.write_only
    }

    pub fn attributes(&self) -> &[String] {
        &self.attributes
    }

    pub fn has_property(&self, name: &str) -> bool {
        self.properties.contains_key(name)
    }

    pub fn deletes_first(&self) -> bool {
        self.deletes_first
    }

    pub fn holds_data(&self) -> bool {
        include_str!("../data/stateful.txt").lines().any(|name| name == self.type_name)
    }
}
