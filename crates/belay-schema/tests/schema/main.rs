//! The crate through its public face, on real types wherever one shows the behaviour.

#![cfg(test)]

mod conversion;
mod findings;
mod loading;

use belay_schema::{Finding, Schema};
use serde_json::{Value, json};

fn aws(name: &str) -> &'static Schema {
    belay_schema::get(&format!("AWS::{name}")).unwrap()
}

/// A type whose one property, `P`, has this schema.
fn with_property(schema: Value) -> Schema {
    Schema::parse(&json!({"typeName": "Test::Only::Thing", "properties": {"P": schema}}).to_string()).unwrap()
}

/// Conforms, and holds every case to the promise that a second time changes nothing.
fn conform(schema: &Schema, mut properties: Value) -> (Value, Vec<Finding>) {
    let findings = schema.conform(&mut properties);
    let mut again = properties.clone();
    assert_eq!(schema.conform(&mut again), findings);
    assert_eq!(again, properties);
    (properties, findings)
}
