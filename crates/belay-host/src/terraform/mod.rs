//! `Belay::Terraform::Module`: an unchanged module, run by the real `tofu` or `terraform`.
//!
//! The module's files travel in its inputs and its state in its memo, so a call needs nothing from
//! the user's folder. Modules import only those listed before them:
//!
//! | | |
//! |---|---|
//! | data | `data_types`, `named_types`, `stored`, `snapshot`, `syntax`, `attributes`, `shape`, `state`, `plan`, `log`, `view` |
//! | the relay | `journal`, `steering`, `relay` |
//! | the disk and the binary | `capture`, `config`, `staging`, `folder`, `declared`, `installation`, `shell`, `cli`, `existing_state` |
//! | planning | `record`, `intent`, `preview`, `drift` |
//! | one apply | `calls`, `replay`, `checkpoint`, `watch`, `session` |
//! | calls | `rescue`, `destroy`, `remake`, `forward`, `uncommitted`, `restore`, `read_back`, `undo`, `call` |

mod attributes;
mod call;
mod calls;
mod capture;
mod checkpoint;
mod cli;
mod config;
mod data_types;
mod declared;
mod destroy;
mod drift;
mod existing_state;
mod folder;
mod forward;
mod installation;
mod intent;
mod journal;
mod log;
mod named_types;
mod plan;
mod preview;
mod read_back;
mod record;
mod relay;
mod remake;
mod replay;
mod rescue;
mod restore;
mod session;
mod shape;
mod shell;
mod snapshot;
mod staging;
mod state;
mod steering;
mod stored;
mod syntax;
mod uncommitted;
mod undo;
mod view;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use belay_core::drift::Drift;
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Part, Preview, Problem, Proposal,
    Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_core::{Map, Value};
use belay_schema::Schema;

use crate::properties::{absolute, embedded_schema, path_problem, refuse, rewrite, text};
use call::ModuleMode;
use record::ModuleRecord;
use stored::{cannot, unseal};

pub const TYPE: &str = belay_core::model::MODULE_TYPE;

/// Whether `folder` holds Terraform configuration files.
pub fn is_module(folder: &Path) -> bool {
    matches!(capture::outline(folder), Ok(Some(_)))
}

/// The resource's `Properties` for the module in `folder`, with `parameters` as its variables. An ephemeral one
/// is not among them: this process alone keeps it.
pub fn properties(folder: &Path, parameters: &BTreeMap<String, String>) -> Result<Value, Fault> {
    let outline = capture::outline(folder)?.ok_or_else(|| capture::not_a_module(folder))?;
    let source = absolute(folder, ".").ok_or_else(|| cannot("use", folder)("its path is not UTF-8"))?;
    let mut variables = Map::new();
    for (name, value) in parameters {
        match config::declared(&outline, name)? {
            Some(variable) if variable.ephemeral => config::give_ephemeral(name, value),
            variable => {
                let is_sensitive = variable.is_none_or(|it| it.sensitive);
                variables.insert(name.clone(), Value::from(value.as_str()).secret_if(is_sensitive));
            }
        }
    }
    Ok(Value::from_iter([("Source", Value::from(source)), ("Variables", Value::Map(variables))]))
}

/// The variables that a stack keeps for the module in `folder`, each with whether it is sensitive.
pub fn variables(folder: &Path) -> Result<BTreeMap<String, bool>, Fault> {
    let outline = capture::outline(folder)?.ok_or_else(|| capture::not_a_module(folder))?;
    Ok(outline
        .variables
        .into_iter()
        .filter(|(_, variable)| !variable.ephemeral)
        .map(|(name, variable)| (name, variable.sensitive))
        .collect())
}

/// Runs Terraform's `init` and `validate` on a copy of the module in `folder`.
pub async fn validate(run_dir: &Path, folder: &Path) -> Result<(), Fault> {
    let captured = Module::new(run_dir.to_owned()).capture(&properties(folder, &BTreeMap::new())?).await?;
    preview::validate(run_dir, &captured).await
}

/// A module's state as a plain `terraform.tfstate`, with its secrets in clear.
pub fn export_state(observed: &Observed) -> Result<String, Fault> {
    Ok(ledger(observed)?.state.to_file()? + "\n")
}

/// Says which files a module has written by a relative path, and where they are, if it has any.
pub fn written_files(run_dir: &Path, observed: &Observed) -> Result<Option<String>, Fault> {
    let stage = ledger(observed)?.folder.stage(run_dir)?;
    stage.written().map_err(cannot("read", &stage.home))
}

fn ledger(observed: &Observed) -> Result<ModuleRecord, Fault> {
    unseal(&observed.memo)?
        .ok_or_else(|| Fault::permanent("no Terraform state is recorded for this resource"))
}

pub(crate) struct Module {
    facts: TypeTraits,
    schema: Schema,
    run_dir: PathBuf,
}

impl Module {
    pub fn new(run_dir: PathBuf) -> Module {
        let facts = TypeTraits {
            has_parts: true,
            is_portable: true,
            open_attributes: true,
            holds_data: true,
            is_readable: false,
            source_paths: &[&["Source"]],
            ..TypeTraits::new(TYPE, Scope::Stack)
        };
        Module { facts, schema: embedded_schema(include_str!("../../schemas/terraform.json")), run_dir }
    }
}

impl Rules for Module {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, mut inputs: Value, folder: &Path) -> Value {
        rewrite(&mut inputs, "Source", |path| absolute(folder, path));
        inputs
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let problem = match text(inputs, "Source") {
            Some(path) => path_problem(&path),
            None => Some("must be known when the plan is made, since the module's files are read then"),
        };
        problem.map(|problem| Problem::new(&["Source"], format!("`Source` {problem}"))).into_iter().collect()
    }

    /// A damaged snapshot is the preview's to report.
    fn variables(&self, captured: &Value) -> BTreeMap<String, bool> {
        let variables = config::Config::new(captured).into_iter().flat_map(|config| config.outline.variables);
        variables.map(|(name, variable)| (name, variable.sensitive)).collect()
    }

    fn part_holds_data(&self, part_type: &str) -> bool {
        data_types::holds_data(part_type)
    }

    fn changes_permissions(&self, observed: &Observed) -> bool {
        observed.parts.iter().any(|part| part.type_name.starts_with("aws_iam_"))
    }

    fn acts_on_aws(&self, inputs: &Value) -> bool {
        text(inputs, "Source").is_some_and(|source| capture::uses_aws(Path::new(&source)))
    }

    /// The preview predicts the outputs.
    fn foresee(&self, _inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let id = before.filter(|_| attribute.is_none());
        id.map_or(Value::Unknown, |before| before.physical_id.clone())
    }
}

#[async_trait]
impl Provider for Module {
    async fn drift_of_parts(&self, subject: &Subject, cx: &dyn Context) -> Result<Vec<(Part, Drift)>, Fault> {
        drift::drift(&self.run_dir, subject, cx).await
    }

    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let found =
            |observed| Found { ownership: Ownership::Ours, observed, properties: subject.inputs.clone() };
        Ok(subject.observed.clone().map(found))
    }

    async fn capture(&self, inputs: &Value) -> Result<Value, Fault> {
        refuse(self.check(inputs))?;
        let source = PathBuf::from(text(inputs, "Source").unwrap_or_default());
        let run_dir = std::path::absolute(&self.run_dir).map_err(cannot("find", &self.run_dir))?;
        let reading = tokio::task::spawn_blocking(move || config::capture(&source, &run_dir));
        reading.await.map_err(|error| Fault::permanent(format!("cannot read the module: {error}")))?
    }

    async fn preview(&self, proposal: Proposal<'_>, cx: &dyn Context) -> Result<Preview, Fault> {
        preview::preview(&self.run_dir, proposal, cx).await
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        call::drive(&self.run_dir, call, cx, ModuleMode::Perform).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        call::drive(&self.run_dir, call, cx, ModuleMode::Settle).await
    }
}
