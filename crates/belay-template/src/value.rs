//! The data that flows from a template to a provider and back, with its secret mark.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use crate::limits::NODE_BYTES;

/// What stands in for a secret in all output.
pub const MASK: &str = "****";

/// In serialized form a secret is `{"$secret": value}`, which the store encrypts.
pub const SECRET_KEY: &str = "$secret";
const UNKNOWN_KEY: &str = "$unknown";

pub type Map = BTreeMap<String, Value>;

/// JSON, plus values that are secret or not known yet.
///
/// `Debug` and `Display` mask secrets. `Serialize` does not: it is the stored form, so output for
/// people and scripts goes through [`Value::masked`].
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// Only a number that prints as it was written. `3.10` and `0123` are strings, so no digit is lost.
    Number(serde_json::Number),
    String(String),
    List(Vec<Value>),
    Map(Map),
    /// Always wraps a scalar, so that lists and maps can be walked without minding the mark.
    Secret(Box<Value>),
    /// Known only once some resource has been deployed.
    Unknown,
}

impl Value {
    /// Marks every scalar in this value as secret.
    #[must_use]
    pub fn into_secret(self) -> Value {
        match self {
            Value::List(items) => Value::List(items.into_iter().map(Value::into_secret).collect()),
            Value::Map(map) => Value::Map(map.into_iter().map(|(k, v)| (k, v.into_secret())).collect()),
            Value::Null | Value::Secret(_) | Value::Unknown => self,
            scalar => Value::Secret(Box::new(scalar)),
        }
    }

    #[must_use]
    pub fn secret_if(self, secret: bool) -> Value {
        if secret { self.into_secret() } else { self }
    }

    /// With every number and boolean as its text, which is how CloudFormation holds them.
    #[must_use]
    pub fn into_text(self) -> Value {
        match self {
            Value::Bool(flag) => flag.to_string().into(),
            Value::Number(number) => number.to_string().into(),
            Value::List(items) => Value::List(items.into_iter().map(Value::into_text).collect()),
            Value::Map(map) => Value::Map(map.into_iter().map(|(k, v)| (k, v.into_text())).collect()),
            Value::Secret(inner) => inner.into_text().into_secret(),
            Value::Null | Value::String(_) | Value::Unknown => self,
        }
    }

    pub fn has_secret(&self) -> bool {
        self.any(&|value| matches!(value, Value::Secret(_)))
    }

    pub fn has_unknown(&self) -> bool {
        self.any(&|value| matches!(value, Value::Unknown))
    }

    /// Whether it is nested at most `depth` levels deep, and takes at most about `bytes` to write.
    pub fn fits(&self, depth: usize, mut bytes: usize) -> bool {
        fn spend(value: &Value, depth: usize, bytes: &mut usize) -> Option<()> {
            *bytes = bytes.checked_sub(16 + value.expose_text().map_or(0, |text| text.len()))?;
            match value {
                Value::List(items) => {
                    items.iter().try_for_each(|item| spend(item, depth.checked_sub(1)?, bytes))
                }
                Value::Map(map) => {
                    map.values().try_for_each(|item| spend(item, depth.checked_sub(1)?, bytes))
                }
                _ => Some(()),
            }
        }
        spend(self, depth, &mut bytes).is_some()
    }

    /// Roughly the memory that a copy takes.
    pub fn weight(&self) -> usize {
        NODE_BYTES
            + match self {
                Value::String(text) => text.len(),
                Value::Secret(inner) => inner.weight(),
                Value::List(items) => items.iter().map(Value::weight).sum(),
                Value::Map(map) => {
                    map.iter().map(|(key, value)| NODE_BYTES + key.len() + value.weight()).sum()
                }
                _ => 0,
            }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    fn any(&self, test: &dyn Fn(&Value) -> bool) -> bool {
        match self {
            Value::List(items) => items.iter().any(|item| item.any(test)),
            Value::Map(map) => map.values().any(|item| item.any(test)),
            scalar => test(scalar),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Value::Map(map) = self { Some(map) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Value::List(items) = self { Some(items) } else { None }
    }

    /// A scalar's text, in clear even if it is secret. Whatever is built from it must take the secret mark.
    pub fn expose_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Value::Bool(flag) => Some(Cow::Borrowed(if *flag { "true" } else { "false" })),
            Value::Number(number) => Some(Cow::Owned(number.to_string())),
            Value::String(text) => Some(Cow::Borrowed(text)),
            Value::Secret(inner) => inner.expose_text(),
            Value::Null | Value::List(_) | Value::Map(_) | Value::Unknown => None,
        }
    }

    /// Plain JSON with secrets in clear, for a request to a provider. Unknowns become `null`.
    pub fn expose(&self) -> Json {
        self.to_json(&Value::expose)
    }

    /// Plain JSON with secrets masked, for output. Unknowns become `null`.
    pub fn masked(&self) -> Json {
        self.to_json(&|_| Json::from(MASK))
    }

    fn to_json(&self, secret: &dyn Fn(&Value) -> Json) -> Json {
        match self {
            Value::Null | Value::Unknown => Json::Null,
            Value::Bool(flag) => Json::Bool(*flag),
            Value::Number(number) => Json::Number(number.clone()),
            Value::String(text) => Json::String(text.clone()),
            Value::List(items) => items.iter().map(|item| item.to_json(secret)).collect(),
            Value::Map(map) => map.iter().map(|(k, v)| (k.clone(), v.to_json(secret))).collect(),
            Value::Secret(inner) => secret(inner),
        }
    }

    /// The text of every secret in this value.
    pub fn expose_secrets(&self) -> Vec<String> {
        match self {
            Value::List(items) => items.iter().flat_map(Value::expose_secrets).collect(),
            Value::Map(map) => map.values().flat_map(Value::expose_secrets).collect(),
            Value::Secret(inner) => inner.expose_text().map(Cow::into_owned).into_iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether a provider would see no difference. Marks are ignored; an unknown equals nothing.
    pub fn same_as(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Unknown, _) | (_, Value::Unknown) => false,
            (Value::Secret(inner), other) | (other, Value::Secret(inner)) => inner.same_as(other),
            (Value::List(a), Value::List(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_as(b))
            }
            (Value::Map(a), Value::Map(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.same_as(b.1))
            }
            (a, b) => a == b,
        }
    }

    /// `json`, which was derived from this value, with this value's marks and unknowns put back.
    pub fn remark(&self, json: Json) -> Value {
        match (self, json) {
            (Value::Unknown, _) => Value::Unknown,
            (Value::List(old), Json::Array(new)) if old.len() == new.len() => {
                Value::List(old.iter().zip(new).map(|(old, new)| old.remark(new)).collect())
            }
            (Value::Map(old), Json::Object(new)) => Value::Map(
                new.into_iter()
                    .map(|(key, new)| {
                        let value = old.get(&key).unwrap_or(&Value::Null).remark(new);
                        (key, value)
                    })
                    .collect(),
            ),
            (old, _) if old.has_unknown() => Value::Unknown,
            (old, new) => Value::from(new).secret_if(old.has_secret()),
        }
    }

    fn from_stored(json: Json) -> Value {
        match json {
            Json::Array(items) => Value::List(items.into_iter().map(Value::from_stored).collect()),
            Json::Object(mut map) => {
                if let Some(inner) = map.remove(SECRET_KEY) {
                    return Value::from_stored(inner).into_secret();
                }
                if map.contains_key(UNKNOWN_KEY) {
                    return Value::Unknown;
                }
                let unescape = |key: String| key.strip_prefix('$').map(str::to_owned).unwrap_or(key);
                Value::Map(map.into_iter().map(|(k, v)| (unescape(k), Value::from_stored(v))).collect())
            }
            scalar => Value::from(scalar),
        }
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(number) => Value::Number(number),
            Json::String(text) => Value::String(text),
            Json::Array(items) => Value::List(items.into_iter().map(Value::from).collect()),
            Json::Object(map) => Value::Map(map.into_iter().map(|(k, v)| (k, Value::from(v))).collect()),
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::String(text.to_owned())
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Value {
        Value::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(flag) => flag.serialize(serializer),
            Value::Number(number) => number.serialize(serializer),
            Value::String(text) => text.serialize(serializer),
            Value::List(items) => items.serialize(serializer),
            Value::Secret(inner) => serializer.collect_map([(SECRET_KEY, inner)]),
            Value::Unknown => serializer.collect_map([(UNKNOWN_KEY, true)]),
            Value::Map(map) => {
                let mut out = serializer.serialize_map(Some(map.len()))?;
                for (key, value) in map {
                    // A doubled `$` keeps users' keys apart from the marks.
                    if key.starts_with('$') {
                        out.serialize_entry(&format!("${key}"), value)?;
                    } else {
                        out.serialize_entry(key, value)?;
                    }
                }
                out.end()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        Json::deserialize(deserializer).map(Value::from_stored)
    }
}

/// JSON on one line, with secrets masked.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index: usize| if index == 0 { "" } else { ", " };
        match self {
            Value::Secret(_) => f.write_str(MASK),
            Value::Unknown => f.write_str("(known after deploy)"),
            Value::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item:?}", separator(index))?;
                }
                f.write_str("]")
            }
            Value::Map(map) => {
                f.write_str("{")?;
                for (index, (key, item)) in map.iter().enumerate() {
                    write!(f, "{}{}: {item:?}", separator(index), Json::from(key.as_str()))?;
                }
                f.write_str("}")
            }
            scalar => write!(f, "{}", scalar.masked()),
        }
    }
}

/// Like `Debug`, but a string stands without quotes.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::String(text) => f.write_str(text),
            other => write!(f, "{other:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample() -> Value {
        Value::from_iter([
            ("password", Value::from("hunter2").into_secret()),
            ("later", Value::Unknown),
            ("$secret", Value::from(json!({"$unknown": 1, "$$x": [true, 2.5]}))),
        ])
    }

    #[test]
    fn the_stored_form_keeps_marks_apart_from_keys_that_look_like_them() {
        let stored = serde_json::to_string(&sample()).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&stored).unwrap(), sample());
    }

    #[test]
    fn no_way_of_printing_shows_a_secret() {
        let printed = format!("{0} {0:?} {1}", sample(), sample().masked());
        assert!(!printed.contains("hunter2"), "{printed}");
        assert_eq!(sample().expose()["password"], "hunter2");
    }

    #[test]
    fn marks_survive_a_conversion_that_changes_the_shape() {
        let text = Value::from_iter([("policy", Value::from(r#"{"a": 1}"#).into_secret())]);
        assert_eq!(text.remark(json!({"policy": {"a": 1}})).masked(), json!({"policy": {"a": MASK}}));
    }

    #[test]
    fn sameness_ignores_marks_and_never_trusts_an_unknown() {
        assert!(Value::from("a").same_as(&Value::from("a").into_secret()));
        assert!(!Value::Unknown.same_as(&Value::Unknown));
    }
}
