//! Reading and normalizing properties, for all of this crate's types.

use std::path::{Component, Path, PathBuf};

use belay_core::Value;
use belay_core::provider::{Fault, Problem, Subject};
use belay_schema::Schema;
use sha2::{Digest, Sha256};

pub fn embedded_schema(json: &str) -> Schema {
    Schema::parse(json).expect("every test loads the embedded schemas")
}

/// A property's text, in clear. `None` if it is absent or not known yet.
pub fn text(inputs: &Value, name: &str) -> Option<String> {
    Some(inputs.get(name)?.expose_text()?.into_owned())
}

pub fn is_secret(inputs: &Value, name: &str) -> bool {
    inputs.get(name).is_some_and(Value::has_secret)
}

/// Changes a known property's text and keeps its secret mark. `None` leaves it as it is.
pub fn rewrite(inputs: &mut Value, name: &str, change: impl FnOnce(&str) -> Option<String>) {
    let changed = text(inputs, name).and_then(|old| change(&old));
    let secret = is_secret(inputs, name);
    if let (Some(changed), Value::Map(map)) = (changed, inputs) {
        map.insert(name.to_owned(), Value::from(changed).secret_if(secret));
    }
}

/// `path` from `folder`, without `.` or `..`. Links are not resolved, since it may not exist yet.
pub fn absolute(folder: &Path, path: &str) -> Option<String> {
    if path.is_empty() {
        return None;
    }
    let mut clean = PathBuf::new();
    for component in std::path::absolute(folder.join(path)).ok()?.components() {
        match component {
            Component::ParentDir => drop(clean.pop()),
            other => clean.push(other),
        }
    }
    clean.into_os_string().into_string().ok()
}

/// What is wrong with a path that [`absolute`] has normalized.
pub fn path_problem(path: &str) -> Option<&'static str> {
    match path {
        "" => Some("is empty"),
        _ if path.contains('\0') => Some("contains a NUL character"),
        _ if !path.starts_with('/') => Some("cannot be made absolute from the template's folder"),
        _ => None,
    }
}

/// For a call whose inputs should have been refused by `check`.
pub fn refuse(problems: Vec<Problem>) -> Result<(), Fault> {
    problems.into_iter().next().map_or(Ok(()), |problem| Err(Fault::permanent(problem.message)))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The id that the user gave for an import. `None` for a recorded resource, which has more than an id.
pub fn import_id(subject: &Subject) -> Option<String> {
    let observed = subject.observed.as_ref()?;
    let is_bare = observed.attributes.is_null() && observed.memo.is_null();
    observed.physical_id.expose_text().filter(|_| is_bare).map(String::from)
}
