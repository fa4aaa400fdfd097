//! `Belay::Local::File` and `Belay::Local::Directory`.

mod change;
mod disk;
mod entry;

use std::path::Path;

use async_trait::async_trait;
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Problem, Provider, Rules, Scope, Subject,
    TypeTraits,
};
use belay_core::{Map, Value};
use belay_schema::Schema;

use crate::properties::{absolute, embedded_schema, import_id, is_secret, rewrite, sha256, text};
use change::PathCall;
use disk::DiskEntry;
pub use entry::EntryKind;
use entry::{LocalEntry, mode_text, parse_mode};

pub struct Local {
    kind: EntryKind,
    facts: TypeTraits,
    schema: Schema,
}

impl Local {
    pub fn new(kind: EntryKind) -> Local {
        let (type_name, schema) = match kind {
            EntryKind::File => ("Belay::Local::File", include_str!("../../schemas/file.json")),
            EntryKind::Directory => ("Belay::Local::Directory", include_str!("../../schemas/directory.json")),
        };
        Local { kind, facts: TypeTraits::new(type_name, Scope::Host), schema: embedded_schema(schema) }
    }
}

impl Rules for Local {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, mut inputs: Value, folder: &Path) -> Value {
        rewrite(&mut inputs, "Path", |path| absolute(folder, path));
        rewrite(&mut inputs, "Mode", |mode| parse_mode(mode).map(mode_text));
        inputs
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        entry::problems(inputs)
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        inputs.get("Path").cloned()
    }

    fn foresee(&self, inputs: &Value, _before: Option<&Observed>, attribute: Option<&str>) -> Value {
        match attribute {
            None => self.identity(inputs).unwrap_or(Value::Unknown),
            Some("Sha256")
                if self.kind == EntryKind::File && !inputs.get("Content").is_some_and(Value::has_unknown) =>
            {
                let digest = sha256(text(inputs, "Content").unwrap_or_default());
                Value::from(digest).secret_if(is_secret(inputs, "Content"))
            }
            Some(_) => Value::Unknown,
        }
    }
}

/// Whether `typed` is the entry's path: whole, from here, or as the template writes it.
fn is_path_of(entry: &LocalEntry, given_id: &str) -> bool {
    let from_here = std::env::current_dir().ok().and_then(|here| absolute(&here, given_id));
    (!given_id.is_empty() && entry.path.ends_with(given_id))
        || from_here.is_some_and(|path| entry.path == Path::new(&path))
}

/// Refuses what a rollback could not put back.
fn check_importable(entry: &LocalEntry, found: &DiskEntry) -> Result<(), Fault> {
    let is_text = found.content.as_ref().is_some_and(|bytes| str::from_utf8(bytes).is_ok());
    let wrong = match entry.kind {
        EntryKind::Directory if found.kind != Some(EntryKind::Directory) => "it is not a directory",
        EntryKind::File if found.kind != Some(EntryKind::File) => "it is not a plain file",
        EntryKind::File if !is_text => {
            "it is not text that belay can read, so a rollback could not restore it"
        }
        _ => return Ok(()),
    };
    Err(Fault::permanent(format!("`{}` cannot be imported: {wrong}", entry.name)))
}

#[async_trait]
impl Provider for Local {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let entry = LocalEntry::new(self.kind, &subject.inputs)?;
        let given_id = import_id(subject);
        if given_id.as_ref().is_some_and(|given_id| !is_path_of(&entry, given_id)) {
            return Err(Fault::permanent(format!("it is imported by its `Path`, which is `{}`", entry.name)));
        }
        let Some(found) = change::look(&entry).await? else { return Ok(None) };
        if given_id.is_some() {
            check_importable(&entry, &found)?;
        }
        let is_ours = change::is_ours(self.kind, subject, &[], &found);
        let is_given = |name| subject.inputs.get(name).is_some();
        let is_taken_over = subject.is_imported && given_id.is_some();
        let mut properties = Map::from([("Path".to_owned(), entry.name.clone())]);
        if is_given("Mode") || given_id.is_some() || found.mode != entry.mode {
            properties.insert("Mode".into(), mode_text(found.mode).into());
        }
        if let Some(content) = found.content.as_ref().filter(|bytes| is_given("Content") || !bytes.is_empty())
        {
            // The content of someone else's private file must not appear in a plan.
            let secret = entry.secret || (!is_ours && found.mode & 0o004 == 0);
            let content = Value::from(String::from_utf8_lossy(content).into_owned());
            properties.insert("Content".into(), content.secret_if(secret));
        }
        Ok(Some(Found {
            ownership: if is_ours || is_taken_over { Ownership::Ours } else { Ownership::Unmarked },
            observed: change::observed(&entry, &found.fingerprint, found.content.as_deref()),
            properties: Value::Map(properties),
        }))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match PathCall::new(self.kind, call, cx) {
            Ok(change) => change.perform().await,
            Err(fault) => Outcome::Refused(fault),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match PathCall::new(self.kind, call, cx) {
            Ok(change) => change.settle().await,
            Err(fault) => Outcome::Refused(fault),
        }
    }
}
