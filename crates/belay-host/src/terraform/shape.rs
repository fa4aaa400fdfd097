//! What a provider's schema says about a value, and when two values mean the same.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::attributes::{Attributes, Cty};

#[derive(Clone, Default)]
pub enum TfShape {
    /// A scalar, a tuple, or a value of dynamic type.
    #[default]
    Other,
    List(Box<TfShape>),
    Set(Box<TfShape>),
    Map(Box<TfShape>),
    Object(Members),
}

#[derive(Clone, Default)]
pub struct TfMember {
    pub shape: TfShape,
    /// A configuration may give it a value.
    pub is_settable: bool,
    /// The provider may give it a value.
    pub is_computed: bool,
    pub is_sensitive: bool,
    pub is_write_only: bool,
    pub is_block: bool,
}

/// The attributes and blocks of a resource, or of an object in it.
#[derive(Clone, Default)]
pub struct Members(pub BTreeMap<String, TfMember>);

impl TfShape {
    /// From a type in Terraform's JSON notation.
    pub fn of_type(kind: &Json) -> TfShape {
        let item = || Box::new(TfShape::of_type(&kind[1]));
        match (kind[0].as_str(), kind[1].as_object()) {
            (Some("list"), _) => TfShape::List(item()),
            (Some("set"), _) => TfShape::Set(item()),
            (Some("map"), _) => TfShape::Map(item()),
            (Some("object"), Some(members)) => {
                let member = |kind| TfMember { shape: TfShape::of_type(kind), ..TfMember::default() };
                TfShape::Object(Members(
                    members.iter().map(|(name, it)| (name.clone(), member(it))).collect(),
                ))
            }
            _ => TfShape::Other,
        }
    }

    /// Ignores the order of a set, the layout of a JSON document, and null against empty.
    pub fn same(&self, one: &Json, other: &Json) -> bool {
        one == other || self.essence(one) == self.essence(other)
    }

    fn essence(&self, value: &Json) -> Json {
        match value {
            Json::String(text) if text.trim_start().starts_with(['{', '[']) => {
                serde_json::from_str(text).unwrap_or_else(|_| value.clone())
            }
            Json::Array(items) => {
                let mut items: Vec<_> = items.iter().map(|item| self.inside("").essence(item)).collect();
                if matches!(self, TfShape::Set(_)) {
                    items.sort_by_cached_key(Json::to_string);
                }
                let is_blank = items.iter().all(Json::is_null) && (items.is_empty() || self.item().is_some());
                if is_blank { Json::Null } else { items.into() }
            }
            Json::Object(map) => {
                let pairs = map.iter().map(|(name, item)| (name.clone(), self.inside(name).essence(item)));
                // A key of a map counts even if its value is empty.
                let map: serde_json::Map<_, _> =
                    pairs.filter(|(_, item)| !item.is_null() || matches!(self, TfShape::Map(_))).collect();
                if map.is_empty() { Json::Null } else { map.into() }
            }
            // The older SDK cannot tell these from null.
            _ if *value == "" || *value == false || *value == 0 => Json::Null,
            _ => value.clone(),
        }
    }

    fn inside(&self, name: &str) -> &TfShape {
        match self {
            TfShape::List(item) | TfShape::Set(item) | TfShape::Map(item) => item,
            TfShape::Object(members) => members.0.get(name).map_or(&TfShape::Other, |it| &it.shape),
            TfShape::Other => self,
        }
    }

    /// The members of the objects in a list or a set.
    pub fn item(&self) -> Option<&Members> {
        match (self, self.inside("")) {
            (TfShape::List(_) | TfShape::Set(_), TfShape::Object(members)) => Some(members),
            _ => None,
        }
    }

    fn has_write_only(&self, value: &Cty) -> bool {
        match (self, value) {
            (TfShape::Object(members), _) => {
                members.0.iter().any(|(name, it)| it.holds(&value[name.as_str()]))
            }
            (TfShape::Other, _) => false,
            (_, Cty::Array(items)) => items.iter().any(|item| self.inside("").has_write_only(item)),
            (_, Cty::Map(pairs)) => pairs.iter().any(|(_, item)| self.inside("").has_write_only(item)),
            _ => false,
        }
    }
}

impl TfMember {
    fn holds(&self, value: &Cty) -> bool {
        !value.is_nil() && (self.is_write_only || self.shape.has_write_only(value))
    }

    /// Whether the member, or anything in it, is sensitive.
    pub fn has_sensitive(&self) -> bool {
        let members = match &self.shape {
            TfShape::Object(members) => Some(members),
            TfShape::Map(item) => {
                if let TfShape::Object(members) = &**item {
                    Some(members)
                } else {
                    None
                }
            }
            shape => shape.item(),
        };
        self.is_sensitive || members.is_some_and(|members| members.0.values().any(TfMember::has_sensitive))
    }
}

impl Members {
    /// Whether `config` gives a value that no state will ever hold.
    pub fn has_write_only(&self, config: &Attributes) -> bool {
        self.0.iter().any(|(name, member)| member.holds(config.get(name)))
    }

    /// The configuration that sets nothing.
    pub fn blank(&self) -> Attributes {
        let blank = |member: &TfMember| match member.shape {
            TfShape::List(_) | TfShape::Set(_) if member.is_block => Cty::Array(Vec::new()),
            TfShape::Map(_) if member.is_block => Cty::Map(Vec::new()),
            _ => Cty::Nil,
        };
        Attributes(self.0.iter().map(|(name, member)| (name.clone(), blank(member))).collect())
    }

    /// The members that a rollback can aim at. The older SDK calls `id` optional, and no configuration may set it.
    pub fn settable(&self) -> impl Iterator<Item = (&String, &TfMember)> {
        self.0.iter().filter(|(name, member)| member.is_settable && !member.is_write_only && *name != "id")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_compared_by_meaning() {
        let rule = json!(["object", {"port": "number", "note": "string", "hosts": ["list", "string"]}]);
        let (set, tags) =
            (TfShape::of_type(&json!(["set", rule])), TfShape::of_type(&json!(["map", "string"])));
        assert!(set.same(&json!([{"port": 1, "note": ""}, {"port": 2}]), &json!([{"port": 2}, {"port": 1}])));
        assert!(set.same(&json!([{"note": null, "hosts": []}]), &Json::Null));
        assert!(set.same(&json!([{"note": "{\"a\": 1}"}]), &json!([{"note": "{\"a\":1}"}])));
        assert!(!set.same(&json!([{"hosts": ["a", "b"]}]), &json!([{"hosts": ["b", "a"]}])));
        assert!(!set.same(&json!([{"port": 22}]), &json!([])));
        assert!(!tags.same(&json!({"flag": ""}), &json!({})));
    }
}
