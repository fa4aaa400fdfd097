//! A template with its arguments folded in. This is a stored format: fields may be added, with
//! defaults, but never renamed or given another meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::expr::Expr;

pub const VERIFY: &str = "Belay::Verify";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoundTemplate {
    /// Each after those it depends on, and otherwise in template order. With a cycle, all in
    /// template order. Resources that are switched off are left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<Resource>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<BoundOutput>,
    /// `Belay::Verify` of the template's `Metadata`. Null if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Expr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// A map. Unknown as a whole only after an error, or if it depends on a missing argument.
    #[serde(default = "no_properties", skip_serializing_if = "is_no_properties")]
    pub properties: Expr,
    /// Null if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Expr,
    /// Every edge, from references and from `DependsOn`: sorted, each once, all in this template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: Retention,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_replace_policy: Retention,
    /// `None` in a record of format 0.1, which did not keep this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub explicit_delete: Option<ExplicitDelete>,
    /// These two are null if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub creation_policy: Expr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_policy: Expr,
    /// What each top-level property's value came from, for those that are not literal.
    #[serde(default, skip_serializing_if = "is_default", with = "pairs")]
    pub origins: BTreeMap<String, Vec<Origin>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata_origins: Vec<Origin>,
    /// The top-level properties that have an `Fn::Sub` with no variables, whose text a change set shows in part.
    #[serde(default, skip_serializing_if = "is_default")]
    pub substituted: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    #[default]
    Delete,
    Retain,
    RetainExceptOnCreate,
    /// Deleted, but only once a snapshot of it has been taken.
    Snapshot,
}

/// Which policies the template spells out as `Delete`, and does not merely default to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExplicitDelete {
    #[serde(skip_serializing_if = "is_default")]
    pub on_removal: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub on_replacement: bool,
}

impl Resource {
    /// One that no template stands behind.
    pub fn new(logical_id: &str, type_name: &str, properties: Expr) -> Resource {
        Resource {
            logical_id: logical_id.to_owned(),
            type_name: type_name.to_owned(),
            properties,
            metadata: Expr::default(),
            depends_on: Vec::new(),
            deletion_policy: Retention::Delete,
            update_replace_policy: Retention::Delete,
            explicit_delete: None,
            creation_policy: Expr::default(),
            update_policy: Expr::default(),
            origins: BTreeMap::new(),
            metadata_origins: Vec::new(),
            substituted: Vec::new(),
        }
    }

    /// Gives a property that value, or removes it.
    pub fn set_property(&mut self, name: &str, value: Option<Expr>) {
        let mut properties = match std::mem::take(&mut self.properties) {
            Expr::Value(crate::Value::Map(map)) => {
                map.into_iter().map(|(key, value)| (key, Expr::Value(value))).collect()
            }
            Expr::Map(map) => map,
            unknown => return self.properties = unknown,
        };
        properties.remove(name);
        properties.extend(value.map(|value| (name.to_owned(), value)));
        self.properties = Expr::map(properties.into_iter().collect());
    }
}

impl Retention {
    pub fn retains(self) -> bool {
        matches!(self, Retention::Retain | Retention::RetainExceptOnCreate)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    Parameter(String),
    Ref(String),
    /// A resource and its attribute.
    Attribute(String, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoundOutput {
    pub name: String,
    pub value: Expr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub export_name: Option<Expr>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn no_properties() -> Expr {
    Expr::map(Vec::new())
}

fn is_no_properties(properties: &Expr) -> bool {
    *properties == no_properties()
}

/// A map as a list of pairs, so that no key that a user chose can pass for a mark such as `$secret`.
mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<V: Serialize, S: Serializer>(
        map: &BTreeMap<String, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, V: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<String, V>, D::Error> {
        Vec::deserialize(from).map(BTreeMap::from_iter)
    }
}
