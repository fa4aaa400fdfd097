//! `Belay::Exec::Command`: a resource that shell scripts create, update and delete, here or over ssh.

mod checkpoint;
mod log_limit;
mod probe;
mod runner;
mod session;
mod spec;
mod ssh;
mod transcript;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Problem, Provider, Rules, Scope, Subject,
    TypeTraits,
};
use belay_schema::Schema;

use crate::properties::{absolute, embedded_schema, import_id, rewrite};
use session::CommandMode;

pub struct ExecCommand {
    facts: TypeTraits,
    schema: Schema,
    run_dir: PathBuf,
}

impl ExecCommand {
    pub fn new(run_dir: PathBuf) -> ExecCommand {
        let facts = TypeTraits {
            open_attributes: true,
            source_paths: &[&["WorkingDirectory"], &["Ssh", "IdentityFile"], &["Ssh", "KnownHostsFile"]],
            ..TypeTraits::new("Belay::Exec::Command", Scope::Stack)
        };
        ExecCommand { facts, schema: embedded_schema(include_str!("../../schemas/command.json")), run_dir }
    }
}

impl Rules for ExecCommand {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, mut inputs: Value, folder: &Path) -> Value {
        let Value::Map(map) = &mut inputs else { return inputs };
        if let Some(ssh) = map.get_mut("Ssh") {
            for name in spec::SSH_FILES {
                // `ssh` expands a leading `~` itself.
                rewrite(ssh, name, |path| absolute(folder, path).filter(|_| !path.starts_with('~')));
            }
        } else {
            map.entry("WorkingDirectory".to_owned()).or_insert(".".into());
            rewrite(&mut inputs, "WorkingDirectory", |path| absolute(folder, path));
        }
        inputs
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        spec::problems(inputs)
    }

    fn site(&self, inputs: &Value) -> Value {
        match inputs.get("Ssh") {
            Some(Value::Map(ssh)) => {
                let part = |name| Some((name, ssh.get(name)?.clone()));
                ["Host", "Port", "User"].into_iter().filter_map(part).collect()
            }
            other => other.cloned().unwrap_or_default(),
        }
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        if self.site(old).same_as(&self.site(new)) { Vec::new() } else { vec!["Ssh".to_owned()] }
    }

    fn irreversible(&self, inputs: &Value) -> Option<String> {
        inputs.get("Delete").is_none().then(|| "it has no `Delete` to undo what it does".to_owned())
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let undisturbed = before.filter(|before| before.memo.same_as(&spec::digest(inputs)));
        undisturbed.and_then(|before| before.output(attribute)).cloned().unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for ExecCommand {
    /// A failing `Check` does not show the resource to be gone, so it reads as a changed `Check`.
    async fn inspect(&self, subject: &Subject, cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let Some(observed) = subject.observed.clone() else { return Ok(None) };
        if import_id(subject).is_some() {
            return Err(Fault::permanent(
                "a command cannot be imported: deploy it with a `Create` that accepts what is there",
            ));
        }
        let mut properties = subject.inputs.clone();
        match &mut properties {
            Value::Map(map) if map.contains_key("Check") => {
                if let Some(fault) = probe::check_failure(&self.run_dir, subject, cx).await? {
                    map.insert("Check".to_owned(), format!("({fault})").into());
                }
            }
            unchecked => *unchecked = Value::Unknown,
        }
        Ok(Some(Found { ownership: Ownership::Ours, observed, properties }))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        session::drive(&self.run_dir, call, cx, CommandMode::Perform).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        session::drive(&self.run_dir, call, cx, CommandMode::Settle).await
    }
}
