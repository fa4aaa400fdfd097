//! Whether a change of inputs needs a replacement.

use std::collections::BTreeSet;

use belay_template::Value;

use crate::change::differences;
use crate::provider::Rules;

/// The properties that force a replacement.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Effect {
    pub replacing: BTreeSet<String>,
    /// False if the properties only *may* differ, once their values are known.
    pub certain: bool,
}

impl Effect {
    pub fn is_in_place(&self) -> bool {
        self.replacing.is_empty()
    }
}

pub(crate) fn effect(rules: &dyn Rules, old: &Value, new: &Value) -> Effect {
    let mut effect = Effect::default();
    if old.same_as(new) {
        return effect;
    }
    let traits = rules.traits();
    let name = traits.name_property.map(|name| vec![name.to_owned()]);
    for pointer in rules.schema().create_only().iter().chain(&name) {
        let Some((property, rest)) = pointer.split_first() else { continue };
        let default = traits.defaults.iter().find(|(name, _)| name == property).map(|(_, value)| value);
        let pick = |inputs: &Value| select(inputs.get(property).or(default).unwrap_or(&Value::Null), rest);
        let changed = differences(&pick(old), &pick(new));
        if !changed.is_empty() {
            effect.certain |= changed.iter().any(|difference| difference.new != Value::Unknown);
            effect.replacing.insert(property.clone());
        }
    }
    for property in rules.replacing(old, new) {
        effect.certain |= !new.get(&property).is_some_and(Value::has_unknown);
        effect.replacing.insert(property);
    }
    effect
}

/// The changed properties that replace the resource only if its service refuses to update them.
pub(crate) fn conditional_effect(rules: &dyn Rules, old: &Value, new: &Value) -> Effect {
    let pointers = rules.schema().conditional_create_only().iter();
    let changed = pointers.filter(|pointer| !select(old, pointer).same_as(&select(new, pointer)));
    Effect { replacing: changed.filter_map(|pointer| pointer.first().cloned()).collect(), certain: false }
}

/// What a schema pointer selects, where `*` is every item of a list.
fn select(value: &Value, pointer: &[String]) -> Value {
    match (pointer.split_first(), value) {
        (None, _) | (_, Value::Unknown) => value.clone(),
        (Some((step, rest)), Value::List(items)) if step == "*" => {
            let selected: Vec<_> =
                items.iter().map(|item| select(item, rest)).filter(|v| !v.is_null()).collect();
            if selected.is_empty() { Value::Null } else { Value::List(selected) }
        }
        (Some((step, rest)), _) => value.get(step).map_or(Value::Null, |inner| select(inner, rest)),
    }
}

#[cfg(test)]
mod tests {
    use belay_schema::Schema;
    use serde_json::json;

    use super::*;
    use crate::provider::{Scope, TypeTraits};

    struct Sample(TypeTraits, Schema);

    impl Rules for Sample {
        fn traits(&self) -> &TypeTraits {
            &self.0
        }

        fn schema(&self) -> &Schema {
            &self.1
        }
    }

    fn replacing(old: serde_json::Value, new: Value) -> (Vec<String>, bool) {
        let schema = json!({
            "typeName": "Test::Thing",
            "properties": {"Path": {}, "Disks": {}},
            "createOnlyProperties": ["/properties/Path", "/properties/Disks/*/Kind"],
        });
        let traits = TypeTraits {
            defaults: vec![("Path", "/".into())],
            ..TypeTraits::new("Test::Thing", Scope::Stack)
        };
        let effect = effect(&Sample(traits, Schema::parse(&schema.to_string()).unwrap()), &old.into(), &new);
        (effect.replacing.into_iter().collect(), effect.certain)
    }

    #[test]
    fn only_the_create_only_part_of_a_property_replaces() {
        let old = json!({"Disks": [{"Kind": "ssd", "Size": 1}]});
        assert!(replacing(old.clone(), json!({"Disks": [{"Kind": "ssd", "Size": 2}]}).into()).0.is_empty());
        assert_eq!(replacing(old, json!({"Disks": [{"Kind": "hdd"}]}).into()), (vec!["Disks".into()], true));
    }

    #[test]
    fn spelling_out_a_default_replaces_nothing() {
        assert!(replacing(json!({}), json!({"Path": "/"}).into()).0.is_empty());
    }

    #[test]
    fn an_unknown_may_replace() {
        let new = Value::from_iter([("Path", Value::Unknown)]);
        assert_eq!(replacing(json!({"Path": "/a/"}), new), (vec!["Path".into()], false));
    }
}
