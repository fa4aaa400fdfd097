//! A JSON document in a property, such as a policy.

use belay_core::arn::Arn;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

/// A template may give a document as an object or as JSON text. Two are equal if they are the same JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Json")]
pub struct Document(Json);

impl From<Json> for Document {
    fn from(json: Json) -> Document {
        match json {
            Json::String(text) => Document::parse(&text),
            json => Document(json),
        }
    }
}

impl Document {
    /// Text that is not JSON is kept as it is, for the service to judge.
    pub fn parse(text: &str) -> Document {
        Document(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }

    pub fn text(&self) -> String {
        self.0.as_str().map_or_else(|| self.0.to_string(), str::to_owned)
    }

    /// Whether both are one access policy, allowing for how services rewrite what they store.
    pub fn same_policy(&self, other: &Document) -> bool {
        canonical("", &self.0) == canonical("", &other.0)
    }
}

fn canonical(key: &str, json: &Json) -> Json {
    match json {
        Json::Array(items) => {
            let mut items: Vec<Json> = items.iter().map(|item| canonical(key, item)).collect();
            items.sort_by_cached_key(Json::to_string);
            items.dedup();
            if items.len() == 1 { items.remove(0) } else { items.into() }
        }
        Json::Object(map) => {
            let is_default = |key: &str, value: &Json| {
                matches!((key, value.as_str()), ("Version", Some("2008-10-17")) | ("Sid", Some("")))
            };
            let mut pairs: Vec<_> = map.iter().filter(|(key, value)| !is_default(key, value)).collect();
            pairs.sort_by_key(|(key, _)| *key);
            pairs.into_iter().map(|(key, value)| (key.clone(), canonical(key, value))).collect()
        }
        Json::String(text) if key == "Principal" && text == "*" => json!({"AWS": "*"}),
        // An account is stored as the ARN of its root user.
        Json::String(text) if key == "AWS" => Arn::root_account_of(text).unwrap_or(text).into(),
        Json::String(_) | Json::Null => json.clone(),
        Json::Bool(_) | Json::Number(_) => json.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_known_again_after_the_service_has_rewritten_it() {
        let sent = Document::from(json!({"Statement": [{
            "Action": ["b", "a"], "Principal": {"AWS": [123456789012_u64]}, "Condition": {"Bool": {"k": false}},
        }]}));
        let stored = r#"{"Version": "2008-10-17", "Statement": [{"Sid": "", "Action": ["a", "b"],
            "Principal": {"AWS": "arn:aws:iam::123456789012:root"}, "Condition": {"Bool": {"k": "false"}}}]}"#;
        assert!(sent.same_policy(&Document::parse(stored)));
        assert!(!sent.same_policy(&Document::parse(&stored.replace("false", "true"))));
    }
}
