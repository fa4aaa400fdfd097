//! A resource's attributes as they pass between Terraform and a provider, in msgpack.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_core::provider::Fault;
pub use rmpv::Value as Cty;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

/// By name. It is stored as msgpack, which keeps every digit, and what is unknown.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Attributes(pub BTreeMap<String, Cty>);

impl Attributes {
    /// `None` for a null object, which stands for a resource that does not exist.
    pub fn unpack(mut bytes: &[u8]) -> Result<Option<Attributes>, Fault> {
        let wrong = || Fault::permanent("cannot understand the attributes of a Terraform resource");
        match rmpv::decode::read_value(&mut bytes).map_err(|_| wrong())? {
            Cty::Nil => Ok(None),
            Cty::Map(pairs) => {
                let named = pairs.into_iter().map(|(name, value)| Some((name.as_str()?.to_owned(), value)));
                named.collect::<Option<_>>().map(|map| Some(Attributes(map))).ok_or_else(wrong)
            }
            _ => Err(wrong()),
        }
    }

    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        // Writing to memory cannot fail.
        drop(rmpv::encode::write_value(&mut bytes, &self.to_cty()));
        bytes
    }

    pub fn to_cty(&self) -> Cty {
        Cty::Map(self.0.iter().map(|(name, value)| (name.as_str().into(), value.clone())).collect())
    }

    pub fn get(&self, name: &str) -> &Cty {
        self.0.get(name).unwrap_or(&Cty::Nil)
    }

    /// A string that is known, and not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_str().filter(|text| !text.is_empty())
    }

    /// As a state file has them. What is unknown is null.
    pub fn to_state(&self) -> Json {
        to_json(&self.to_cty(), true)
    }

    /// As a plan shows them. What is unknown is null.
    pub fn to_json(&self) -> Json {
        plain(&self.to_cty())
    }

    /// With null for all that is unknown.
    pub fn known(&self) -> Attributes {
        Attributes(self.0.iter().map(|(name, value)| (name.clone(), known(value))).collect())
    }
}

impl From<Attributes> for String {
    fn from(attributes: Attributes) -> String {
        STANDARD.encode(attributes.pack())
    }
}

impl TryFrom<String> for Attributes {
    type Error = Fault;

    fn try_from(text: String) -> Result<Attributes, Fault> {
        let bytes = STANDARD.decode(text).map_err(|error| Fault::permanent(error.to_string()))?;
        Ok(Attributes::unpack(&bytes)?.unwrap_or_default())
    }
}

pub fn has_unknown(value: &Cty) -> bool {
    match value {
        Cty::Ext(..) => true,
        Cty::Array(items) => items.iter().any(has_unknown),
        Cty::Map(pairs) => pairs.iter().any(|(_, value)| has_unknown(value)),
        _ => false,
    }
}

fn known(value: &Cty) -> Cty {
    match value {
        Cty::Ext(..) => Cty::Nil,
        Cty::Array(items) => Cty::Array(items.iter().map(known).collect()),
        Cty::Map(pairs) => Cty::Map(pairs.iter().map(|(key, value)| (key.clone(), known(value))).collect()),
        other => other.clone(),
    }
}

/// As a plan shows the value.
pub fn plain(value: &Cty) -> Json {
    to_json(value, false)
}

/// A value of dynamic type travels beside its type, and a state file keeps both.
fn to_json(value: &Cty, with_types: bool) -> Json {
    let inner = |value| to_json(value, with_types);
    match value {
        Cty::Nil | Cty::Ext(..) | Cty::Binary(_) => Json::Null,
        Cty::Boolean(flag) => json!(flag),
        Cty::Integer(number) => number.as_i64().map_or_else(|| json!(number.as_u64()), Json::from),
        Cty::F32(number) => json!(number),
        Cty::F64(number) => json!(number),
        Cty::String(text) => json!(text.as_str()),
        Cty::Array(items) => match items.as_slice() {
            [Cty::Binary(kind), value] if with_types => {
                json!({"type": serde_json::from_slice::<Json>(kind).unwrap_or_default(), "value": inner(value)})
            }
            [Cty::Binary(_), value] => inner(value),
            _ => items.iter().map(inner).collect(),
        },
        Cty::Map(pairs) => {
            pairs.iter().map(|(key, value)| (key.as_str().unwrap_or_default(), inner(value))).collect()
        }
    }
}

/// Whether two sets of attributes, of one type, are of the same resource. An id is unique only within an
/// account and a region, and for some types only within a parent.
pub fn have_same_identity(one: &Json, other: &Json) -> bool {
    const PLACING: [&str; 5] = ["arn", "region", "bucket", "filename", "function_name"];
    let agree = |name: &&str| match (one[name].as_str(), other[name].as_str()) {
        (Some(one), Some(other)) => one == other || one.is_empty() || other.is_empty(),
        _ => true,
    };
    one["id"].is_string() && one["id"] == other["id"] && PLACING.iter().all(agree)
}

/// How many of the known top-level values of `expected` are otherwise in `actual`.
pub fn distance(expected: &Json, actual: &Json) -> usize {
    let known = expected.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.filter(|(name, value)| actual[name] != **value).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stored_comes_back_with_its_unknowns_and_dynamic_types() {
        let dynamic = Cty::Array(vec![Cty::Binary(br#""number""#.to_vec()), 7.into()]);
        let attributes = Attributes([("a".into(), dynamic), ("b".into(), Cty::Ext(0, vec![0]))].into());
        let read: Attributes = serde_json::from_value(json!(attributes)).unwrap();
        assert!(read == attributes && has_unknown(read.get("b")));
        assert_eq!(read.to_state(), json!({"a": {"type": "number", "value": 7}, "b": null}));
        assert_eq!(read.to_json(), json!({"a": 7, "b": null}));
    }
}
