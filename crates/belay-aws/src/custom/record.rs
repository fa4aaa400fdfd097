//! Helpers for the types whose resources cannot be read back.

use belay_core::Value;
use belay_core::provider::{Fault, Found, Ownership, Scope, Subject, TypeTraits};
use belay_schema::Schema;
use serde::de::DeserializeOwned;

pub(super) fn traits(type_name: &str, scope: Scope) -> TypeTraits {
    TypeTraits { is_readable: false, ..TypeTraits::new(type_name, scope) }
}

pub(super) fn schema(json: &str) -> Schema {
    Schema::parse(json).expect("the schema is a constant, which the tests load")
}

/// Reports the resource as it was recorded, since nothing else is known.
pub(super) fn as_recorded(subject: &Subject) -> Option<Found> {
    let observed = subject.observed.clone()?;
    Some(Found { ownership: Ownership::Ours, observed, properties: subject.inputs.clone() })
}

/// A checkpoint or a memo, or `None` for `Null`.
pub(super) fn from_record<T: DeserializeOwned>(stored: &Value) -> Result<Option<T>, Fault> {
    serde_json::from_value(stored.expose())
        .map_err(|_| Fault::permanent("its record is damaged, or was written by a newer belay"))
}
