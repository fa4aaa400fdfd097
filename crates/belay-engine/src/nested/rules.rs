//! What the planner needs to know about nested stacks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use belay_core::Value;
use belay_core::model::STACK_TYPE;
use belay_core::provider::{Observed, Rules, Scope, TypeTraits};
use belay_schema::Schema;
use serde_json::json;

use super::children::Children;
use crate::context::{EngineContext, ParentContext};
use crate::source::files::is_local;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let tag =
        json!({"type": "object", "properties": {"Key": text, "Value": text}, "required": ["Key", "Value"]});
    let schema = json!({
        "typeName": STACK_TYPE,
        "additionalProperties": false,
        "required": ["TemplateURL"],
        "properties": {
            "TemplateURL": text,
            "Parameters": {"type": "object", "patternProperties": {".*": text}},
            "NotificationARNs": {"type": "array", "items": text},
            "Tags": {"type": "array", "items": tag},
            "TimeoutInMinutes": {"type": "integer", "minimum": 1},
        },
    });
    Schema::parse(&schema.to_string()).expect("the schema above is valid")
});

pub(crate) struct NestedStack {
    traits: TypeTraits,
    /// Without a parent it can be checked, but not deployed.
    pub(super) children: Option<Children>,
}

impl NestedStack {
    pub fn new(parent: Option<(EngineContext, ParentContext)>) -> NestedStack {
        let traits = TypeTraits::new(STACK_TYPE, Scope::Region);
        NestedStack {
            traits: TypeTraits {
                has_parts: true,
                has_members: true,
                open_attributes: true,
                is_readable: false,
                source_paths: &[&["TemplateURL"]],
                ..traits
            },
            children: parent.map(|(cx, parent)| Children { cx, parent }),
        }
    }
}

pub(super) fn tags_in(inputs: &Value) -> BTreeMap<String, String> {
    let tags = inputs.get("Tags").and_then(Value::as_list).unwrap_or_default();
    let text = |tag: &Value, key| Some(tag.get(key)?.expose_text()?.into_owned());
    tags.iter().filter_map(|tag| Some((text(tag, "Key")?, text(tag, "Value")?))).collect()
}

impl Rules for NestedStack {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        &SCHEMA
    }

    fn normalize(&self, mut inputs: Value, folder: &Path) -> Value {
        if let Value::Map(map) = &mut inputs
            && let Some(Value::String(location)) = map.get_mut("TemplateURL")
            && is_local(location)
        {
            *location =
                folder.join(&*location).components().collect::<std::path::PathBuf>().display().to_string();
        }
        inputs
    }

    fn with_tags(&self, mut inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        let own = tags_in(&inputs);
        if let Value::Map(map) = &mut inputs
            && let Value::List(list) = map.entry("Tags".to_owned()).or_insert(Value::List(Vec::new()))
        {
            let inherited = tags.iter().filter(|(key, _)| !own.contains_key(*key));
            list.extend(
                inherited.map(|(key, value)| Value::from_iter([("Key", key.as_str()), ("Value", value)])),
            );
        }
        inputs
    }

    fn check(&self, inputs: &Value) -> Vec<belay_core::provider::Problem> {
        let is_secret = |property: &&str| inputs.get(property).is_some_and(Value::has_secret);
        let problem = |property| {
            belay_core::provider::Problem::new(
                &[property],
                format!("`{property}` of a stack cannot be secret"),
            )
        };
        ["Tags", "NotificationARNs", "TemplateURL"].into_iter().filter(is_secret).map(problem).collect()
    }

    fn foresee(&self, _inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let id = before.filter(|_| attribute.is_none()).map(|before| before.physical_id.clone());
        id.unwrap_or(Value::Unknown)
    }
}
