//! How this type keeps its records, and how it reports I/O errors.

use std::fmt::Display;
use std::path::Path;

use belay_core::Value;
use belay_core::provider::Fault;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A record as one secret string. The engine masks every secret of a call wherever it finds it, so
/// marking the record's small values one by one would mask each `5` and `true` that a user is shown.
pub fn seal(record: &impl Serialize) -> Result<Value, Fault> {
    Ok(Value::from(to_json(record)?).into_secret())
}

/// `None` for `Null`.
pub fn unseal<T: DeserializeOwned>(sealed: &Value) -> Result<Option<T>, Fault> {
    sealed.expose_text().map(|text| from_json(text.as_bytes(), "belay's record of the module")).transpose()
}

pub fn to_json(record: &impl Serialize) -> Result<String, Fault> {
    serde_json::to_string(record).map_err(|error| Fault::permanent(format!("cannot write JSON: {error}")))
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Fault> {
    // The parser's own message may quote a secret.
    serde_json::from_slice(bytes).map_err(|error| {
        Fault::permanent(format!("cannot understand {what}, at line {}:{}", error.line(), error.column()))
    })
}

/// For `map_err`.
pub fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> Fault {
    move |error| Fault::permanent(format!("cannot {verb} `{}`: {error}", path.display()))
}
