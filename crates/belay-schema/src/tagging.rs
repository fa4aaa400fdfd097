//! Where and how a type takes tags.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagShape {
    /// `[{Key: k, Value: v}]`
    List,
    /// `{k: v}`
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tagging<'a> {
    /// A top-level property.
    pub property: &'a str,
    pub shape: TagShape,
    /// The tags go on in the same step as the resource is made.
    pub on_create: bool,
    /// The tags can be changed without replacing the resource.
    pub updatable: bool,
}

/// A schema's `tagging`. Whatever it leaves out is true.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeclaredTagging {
    pub taggable: Option<bool>,
    pub tag_on_create: Option<bool>,
    pub tag_updatable: Option<bool>,
    pub tag_property: Option<String>,
}
