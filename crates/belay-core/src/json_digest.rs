//! Compares JSON texts without building their trees, which take many times the memory of the text.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use sha2::{Digest, Sha256};

/// Equal for equal values, whatever their layout and the order of their keys.
#[derive(PartialEq, Eq)]
pub(crate) struct JsonDigest([u8; 32]);

impl<'de> Deserialize<'de> for JsonDigest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<JsonDigest, D::Error> {
        from.deserialize_any(Digester).map(|hash| JsonDigest(hash.finalize().into()))
    }
}

struct Digester;

fn begun(kind: &str, content: impl AsRef<[u8]>) -> Sha256 {
    Sha256::new().chain_update(kind).chain_update(":").chain_update(content)
}

impl<'de> Visitor<'de> for Digester {
    type Value = Sha256;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Sha256, E> {
        Ok(begun("null", []))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Sha256, E> {
        Ok(begun("bool", [u8::from(flag)]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Sha256, E> {
        Ok(begun("natural", number.to_be_bytes()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Sha256, E> {
        Ok(begun("negative", number.to_be_bytes()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Sha256, E> {
        Ok(begun("float", number.to_be_bytes()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Sha256, E> {
        Ok(begun("text", text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Sha256, A::Error> {
        let mut hash = begun("list", []);
        while let Some(JsonDigest(item)) = items.next_element()? {
            hash.update(item);
        }
        Ok(hash)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Sha256, A::Error> {
        let mut sorted = BTreeMap::new();
        while let Some((JsonDigest(key), JsonDigest(value))) = members.next_entry()? {
            sorted.insert(key, value);
        }
        Ok(sorted
            .into_iter()
            .fold(begun("map", []), |hash, (key, value)| hash.chain_update(key).chain_update(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_layout_and_the_order_of_keys_are_ignored() {
        let digest = |text| serde_json::from_str::<JsonDigest>(text).unwrap();
        assert!(digest(r#"{"a":1,"b":[null]}"#) == digest(r#"{ "b": [null], "\u0061": 1 }"#));
        let distinct = [
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            "[]",
            "{}",
            "null",
            "1",
            "-1",
            "1.5",
            r#""1""#,
            r#"{"a":"b"}"#,
            r#"{"b":"a"}"#,
        ];
        assert_eq!(
            std::collections::HashSet::<_>::from_iter(distinct.map(|text| digest(text).0)).len(),
            distinct.len()
        );
    }
}
