//! Where and how a type takes tags.

use serde::Deserialize;

use crate::schema::Schema;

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
pub(crate) struct Declared {
    taggable: Option<bool>,
    tag_on_create: Option<bool>,
    tag_updatable: Option<bool>,
    tag_property: Option<String>,
}

pub(crate) fn of<'a>(schema: &'a Schema, declared: Option<&'a Declared>) -> Option<Tagging<'a>> {
    let holds = |flag: fn(&Declared) -> Option<bool>| declared.and_then(flag) != Some(false);
    let pointer = declared.and_then(|declared| declared.tag_property.as_deref());
    let property = pointer.map_or(Some("Tags"), |pointer| pointer.strip_prefix("/properties/"))?;
    let among = |pointers: &[Vec<String>]| pointers.iter().any(|pointer| pointer[0] == property);
    if !holds(|it| it.taggable) || !schema.has_property(property) || among(schema.read_only()) {
        return None;
    }
    let tags = schema.property(&[property])?;
    let shape = if tags.may_be_list() {
        let tag = tags.step("*")?;
        ["Key", "Value"].iter().all(|name| tag.members().any(|it| it == *name)).then_some(TagShape::List)?
    } else {
        (tags.may_be_object() && tags.members().next().is_none()).then_some(TagShape::Map)?
    };
    let updatable = holds(|it| it.tag_updatable) && schema.is_updatable() && !among(schema.create_only());
    Some(Tagging { property, shape, on_create: holds(|it| it.tag_on_create), updatable })
}
