//! One resource type's schema.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::finding::Finding;
use crate::kinds::Kinds;
use crate::node::SchemaNode;
use crate::path::Path;
use crate::property::Property;
use crate::tagging::{DeclaredTagging, TagShape, Tagging};
use crate::walk;

/// The steps after `/properties`. `*` stands for any item of a list.
pub type Pointer = Vec<String>;

/// What the registry allows a handler that names no limit of its own.
const DEFAULT_TIMEOUT_MINUTES: u32 = 120;

/// What a resource type's handlers can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandlerKind {
    Create,
    Read,
    Update,
    Delete,
}

#[derive(Debug, thiserror::Error)]
#[error("invalid resource schema: {0}")]
pub struct ParseError(String);

#[derive(Debug)]
pub struct Schema {
    registry: RegistryFields,
    root: SchemaNode,
    attributes: Vec<String>,
    holds_data: bool,
}

/// What a resource schema says beyond JSON Schema.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct RegistryFields {
    type_name: String,
    #[serde(default, deserialize_with = "pointers")]
    create_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    conditional_create_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    write_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    read_only_properties: Vec<Pointer>,
    #[serde(default, deserialize_with = "pointers")]
    primary_identifier: Vec<Pointer>,
    replacement_strategy: Option<ReplacementStrategy>,
    #[serde(default)]
    handlers: Handlers,
    #[serde(default)]
    property_transform: BTreeMap<String, IgnoredAny>,
    tagging: Option<DeclaredTagging>,
    /// The older form of `tagging`.
    taggable: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
struct Handlers {
    create: Option<HandlerSpec>,
    read: Option<HandlerSpec>,
    update: Option<HandlerSpec>,
    delete: Option<HandlerSpec>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HandlerSpec {
    timeout_in_minutes: Option<u32>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReplacementStrategy {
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
        let registry: RegistryFields = serde_json::from_str(json).map_err(invalid)?;
        let mut root: SchemaNode = serde_json::from_str(json).map_err(invalid)?;
        root.kinds = Some(Kinds::OBJECT);
        root.link(&root).map_err(ParseError)?;
        Ok(Schema {
            attributes: registry.read_only_properties.iter().map(|pointer| pointer.join(".")).collect(),
            holds_data: include_str!("../data/stateful.txt").lines().any(|name| name == registry.type_name),
            registry,
            root,
        })
    }

    pub fn type_name(&self) -> &str {
        &self.registry.type_name
    }

    /// Converts properties in place, as CloudFormation does, and reports everything wrong with them.
    ///
    /// Null means "not known yet": it counts as present and passes every check. So that no real null
    /// is taken for one, JSON text that holds a null stays text wherever text is allowed.
    /// Recursion follows the nesting of `properties`, which the caller bounds.
    pub fn conform(&self, properties: &mut Value) -> Vec<Finding> {
        let top = Path::Top(self.type_name());
        let mut findings = walk::conform(&self.root, properties, &top);
        let read_only = &self.registry.read_only_properties;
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
        &self.registry.create_only_properties
    }

    /// A change to one of these may replace the resource.
    pub fn conditional_create_only(&self) -> &[Pointer] {
        &self.registry.conditional_create_only_properties
    }

    /// These cannot be read back.
    pub fn write_only(&self) -> &[Pointer] {
        &self.registry.write_only_properties
    }

    /// Only the service sets these.
    pub fn read_only(&self) -> &[Pointer] {
        &self.registry.read_only_properties
    }

    /// The properties whose values, joined with `|`, identify a resource.
    pub fn primary_identifier(&self) -> &[Pointer] {
        &self.registry.primary_identifier
    }

    fn handler(&self, operation: HandlerKind) -> Option<&HandlerSpec> {
        let Handlers { create, read, update, delete } = &self.registry.handlers;
        match operation {
            HandlerKind::Create => create.as_ref(),
            HandlerKind::Read => read.as_ref(),
            HandlerKind::Update => update.as_ref(),
            HandlerKind::Delete => delete.as_ref(),
        }
    }

    /// Whether Cloud Control can create, read and delete the resource.
    pub fn is_provisionable(&self) -> bool {
        [HandlerKind::Create, HandlerKind::Read, HandlerKind::Delete]
            .into_iter()
            .all(|it| self.handler(it).is_some())
    }

    /// Whether Cloud Control can change the resource in place.
    pub fn is_updatable(&self) -> bool {
        self.handler(HandlerKind::Update).is_some()
    }

    /// How long the handler may take.
    pub fn timeout(&self, operation: HandlerKind) -> Duration {
        let minutes = self.handler(operation).and_then(|handler| handler.timeout_in_minutes);
        Duration::from_secs(60 * u64::from(minutes.unwrap_or(DEFAULT_TIMEOUT_MINUTES)))
    }

    /// `None` unless it has tags as a top-level list of pairs or a map.
    pub fn tagging(&self) -> Option<Tagging<'_>> {
        let declared = self.registry.tagging.as_ref();
        let holds = |flag: fn(&DeclaredTagging) -> Option<bool>| declared.and_then(flag) != Some(false);
        let pointer = declared.and_then(|declared| declared.tag_property.as_deref());
        let property = pointer.map_or(Some("Tags"), |pointer| pointer.strip_prefix("/properties/"))?;
        let among = |pointers: &[Vec<String>]| pointers.iter().any(|pointer| pointer[0] == property);
        let is_taggable = holds(|it| it.taggable) && self.registry.taggable != Some(false);
        if !is_taggable || !self.has_property(property) || among(self.read_only()) {
            return None;
        }
        let tags = self.property(&[property])?;
        let shape = if tags.may_be_list() {
            let tag = tags.step("*")?;
            ["Key", "Value"]
                .iter()
                .all(|name| tag.members().any(|it| it == *name))
                .then_some(TagShape::List)?
        } else {
            (tags.may_be_object() && tags.members().next().is_none()).then_some(TagShape::Map)?
        };
        let updatable = holds(|it| it.tag_updatable) && self.is_updatable() && !among(self.create_only());
        Some(Tagging { property, shape, on_create: holds(|it| it.tag_on_create), updatable })
    }

    /// What the schema says of the value at `path`. A step into a list is an index or `*`.
    pub fn property(&self, path: &[impl AsRef<str>]) -> Option<Property<'_>> {
        path.iter().try_fold(Property::top(&self.root), |property, step| property.step(step.as_ref()))
    }

    /// Whether the order of the list at `path` means nothing.
    pub fn is_unordered(&self, path: &[impl AsRef<str>]) -> bool {
        self.property(path).is_some_and(|property| property.is_unordered())
    }

    /// What the service assumes when the value at `path` is left out.
    pub fn default_at(&self, path: &[impl AsRef<str>]) -> Option<&Value> {
        self.property(path)?.default()
    }

    /// Whether the service may store the value at `path` in another form than it was given.
    pub fn is_transformed(&self, path: &[impl AsRef<str>]) -> bool {
        // Schemas differ on whether a list adds a step.
        let is_name = |step: &&str| *step != "*" && step.parse::<usize>().is_err();
        self.registry.property_transform.keys().any(|pointer| {
            let steps = pointer.trim_start_matches('/').split('/').skip(1);
            steps.filter(is_name).eq(path.iter().map(AsRef::as_ref).filter(is_name))
        })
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
        self.registry.replacement_strategy == Some(ReplacementStrategy::DeleteThenCreate)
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
