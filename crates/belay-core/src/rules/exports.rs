//! Exports, and the stacks that import them. The messages are CloudFormation's, which clients match on.
//!
//! 1. An import is recorded in the write that begins its deployment, if the export is still as planned.
//! 2. An export is reserved before the commit that adds, changes or removes it, if nobody imports it.
//! 3. From then until the verdict nobody can import it, except the stacks that commit along with it.
//!    Within an app the importers need not stand back, since they are deployed with the new value.
//! 4. A stack exports nothing once its destroy has begun.

use std::collections::BTreeMap;

use belay_template::Value;

use super::rejection::Rejection;
use crate::model::{Outputs, Pending, Stack};

const LONGEST_NAME: usize = 255;

/// An export as the store has it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredExport {
    /// The ARN of the exporter's outermost stack.
    pub root: String,
    /// `None` if only the name is taken.
    pub value: Option<Value>,
    /// Set while the export is reserved: its value after the commit.
    pub next: Option<Option<Value>>,
}

impl StoredExport {
    /// What a stack under the outermost stack `root` gets by importing it.
    pub fn seen_from(&self, root: &str) -> Option<&Value> {
        self.next.as_ref().filter(|_| self.root == root).unwrap_or(&self.value).as_ref()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExportChange {
    Add(Value),
    Update(Value),
    Remove,
}

impl ExportChange {
    pub fn next(&self) -> Option<&Value> {
        match self {
            ExportChange::Add(value) | ExportChange::Update(value) => Some(value),
            ExportChange::Remove => None,
        }
    }

    /// `others` are the names of the other stacks that export the name, for an `Add`, or else import it.
    pub fn check(&self, name: &str, others: &[String]) -> Result<(), Rejection> {
        let Some(first) = others.first() else { return Ok(()) };
        let in_use =
            |verb| format!("Export {name} cannot be {verb} as it is in use by {}", others.join(", "));
        Err(Rejection::Export(match self {
            ExportChange::Add(_) => format!("Export with name {name} is already exported by stack {first}"),
            ExportChange::Update(_) => in_use("updated"),
            ExportChange::Remove => in_use("deleted"),
        }))
    }
}

/// Each export's name and value. One whose name is not known yet is left out.
fn declared(outputs: &Outputs) -> Result<BTreeMap<String, &Value>, Rejection> {
    let mut exports = BTreeMap::new();
    for (output_name, output) in outputs {
        let problem = match output.export_name.expose_text() {
            _ if output.export_name.has_secret() => {
                format!("The export name of the output {output_name} cannot be secret")
            }
            Some(name) if name.chars().count() > LONGEST_NAME => {
                format!(
                    "The export name of the output {output_name} is longer than {LONGEST_NAME} characters"
                )
            }
            Some(name) if exports.insert(name.to_string(), &output.value).is_some() => {
                format!("The Outputs section contains duplicate Export names: {name}")
            }
            _ => continue,
        };
        return Err(Rejection::Export(problem));
    }
    Ok(exports)
}

/// What committing `outputs` does to a stack's `live` exports, as far as the outputs are known.
pub fn changes(
    live: &BTreeMap<String, Value>,
    outputs: &Outputs,
) -> Result<Vec<(String, ExportChange)>, Rejection> {
    let wanted = declared(outputs)?;
    let are_names_known = outputs.values().all(|output| !output.export_name.has_unknown());
    let changed = live.iter().filter_map(|(name, value)| match wanted.get(name) {
        Some(next) if next.same_as(value) || next.has_unknown() => None,
        Some(&next) => Some((name.clone(), ExportChange::Update(next.clone()))),
        None => are_names_known.then(|| (name.clone(), ExportChange::Remove)),
    });
    let added = wanted.iter().filter(|(name, _)| !live.contains_key(*name));
    Ok(changed.chain(added.map(|(name, &value)| (name.clone(), ExportChange::Add(value.clone())))).collect())
}

/// Whether a stack under `root` may begin to import the value that it was `planned` with.
pub fn check_import(
    name: &str,
    planned: &Value,
    found: Option<&StoredExport>,
    root: &str,
) -> Result<(), Rejection> {
    let problem = match found.and_then(|export| Some((export, export.seen_from(root)?))) {
        None => "has been removed",
        Some((export, _)) if export.next.is_some() && export.root != root => "is being changed or removed",
        Some((_, value)) if !value.same_as(planned) => "has changed",
        Some(_) => return Ok(()),
    };
    Err(Rejection::StaleImport(format!("the export `{name}`, which it imports, {problem}")))
}

/// What the stack exports now. `None` while its reservations must stay as they are.
pub fn published(stack: &Stack) -> Result<Option<BTreeMap<String, &Value>>, Rejection> {
    match stack.pending {
        Some(Pending::Verdict) => Ok(None),
        // Any resource that an output names may be gone.
        Some(Pending::Destroy) => Ok(Some(BTreeMap::new())),
        _ => declared(&stack.outputs).map(Some),
    }
}

/// Whether the stack has a resource left that may use the export.
pub fn still_imports(stack: &Stack, name: &str) -> bool {
    let is_in_force = stack.revision.is_some() && !stack.is_deleted();
    stack.pending.is_some() || (is_in_force && stack.profile.imports.contains(name))
}
