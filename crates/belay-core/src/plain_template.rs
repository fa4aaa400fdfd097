//! Writes values into a template for CloudFormation. A secret goes as a `NoEcho` parameter, never as text.

use std::collections::BTreeMap;

use belay_template::Value;
use serde_json::{Map, Value as Json, json};

use crate::provider::Observed;

/// CloudFormation takes 4,096 bytes for a parameter.
const LONGEST: usize = 4000;

#[derive(Default)]
pub struct SecretParameters(pub BTreeMap<String, String>);

impl SecretParameters {
    pub fn declaration() -> Json {
        json!({"Type": "String", "NoEcho": true})
    }

    /// The names of the parameters begin with `prefix`, and end in a number.
    pub fn write(&mut self, value: &Value, prefix: &str) -> Json {
        match value {
            Value::List(items) => items.iter().map(|item| self.write(item, prefix)).collect(),
            Value::Map(map) => {
                map.iter().map(|(key, value)| (key.clone(), self.write(value, prefix))).collect()
            }
            Value::Secret(_) => {
                let text = value.expose_text().unwrap_or_default();
                let (mut rest, mut pieces) = (&*text, Vec::new());
                while pieces.is_empty() || !rest.is_empty() {
                    let piece;
                    (piece, rest) = rest.split_at(rest.floor_char_boundary(LONGEST));
                    let name = format!("{prefix}{}", self.0.len());
                    pieces.push(json!({"Ref": name}));
                    self.0.insert(name, piece.to_owned());
                }
                if pieces.len() == 1 { pieces.remove(0) } else { json!({"Fn::Join": ["", pieces]}) }
            }
            plain => plain.expose(),
        }
    }
}

/// The `ResourceIdentifier` for an import. `None` for a type that CloudFormation cannot import.
pub fn import_identifier(type_name: &str, observed: &Observed) -> Option<Json> {
    let schema = belay_schema::get(type_name).filter(|schema| schema.is_provisionable())?;
    let (pointers, physical_id) = (schema.primary_identifier(), observed.physical_id.expose_text()?);
    let parts = Vec::from_iter(physical_id.splitn(pointers.len(), '|'));
    let part = |(position, pointer): (usize, &Vec<String>)| {
        let name = pointer.join("/");
        let own = observed.output(Some(&name)).and_then(|value| value.expose_text().map(String::from));
        let listed = (parts.len() == pointers.len()).then(|| parts[position].to_owned());
        Some((name, json!(own.or(listed)?)))
    };
    pointers.iter().enumerate().map(part).collect::<Option<Map<_, _>>>().map(Json::Object)
}
