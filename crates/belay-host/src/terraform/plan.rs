//! A Terraform plan, as `show -json` gives it.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Grade, PropertyChange, differences};
use belay_core::provider::Fault;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::state::{TfAddress, TfKey};
use super::stored::from_json;

/// The attributes by which resources are commonly named.
const NAMING: [&str; 8] = ["id", "name", "filename", "path", "bucket", "key", "identifier", "function_name"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TfAction {
    Keep,
    Create,
    Update,
    Replace,
    Delete,
    /// Drop the instance from the state without destroying it.
    Forget,
}

#[derive(Deserialize)]
pub struct TfPlan {
    #[serde(default, rename = "resource_changes")]
    pub steps: Vec<TfChange>,
    #[serde(default)]
    output_changes: BTreeMap<String, Values>,
    #[serde(default)]
    variables: Json,
    #[serde(default)]
    configuration: Json,
    /// The plan file itself.
    #[serde(skip)]
    pub file: Vec<u8>,
}

#[derive(Clone, Deserialize)]
pub struct TfChange {
    #[serde(flatten)]
    pub slot: TfAddress,
    pub previous_address: Option<String>,
    pub deposed: Option<String>,
    pub provider_name: String,
    pub change: Values,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Values {
    actions: Vec<String>,
    before: Json,
    after: Json,
    after_unknown: Json,
    before_sensitive: Json,
    after_sensitive: Json,
    replace_paths: Vec<Vec<Json>>,
    importing: Json,
}

impl TfPlan {
    pub fn parse(json: &[u8], file: Vec<u8>) -> Result<TfPlan, Fault> {
        let mut plan: TfPlan = from_json(json, "Terraform's plan")?;
        plan.steps.retain(|step| step.slot.is_managed());
        Ok(TfPlan { file, ..plan })
    }

    pub fn has_work(&self) -> bool {
        self.steps.iter().any(TfChange::is_work)
            || self.output_changes.values().any(|output| output.actions != ["no-op"])
    }

    pub fn outputs(&self) -> Value {
        let kept = self.output_changes.iter().filter(|(_, output)| output.actions != ["delete"]);
        kept.map(|(name, output)| (name, output.after())).collect()
    }

    /// The values of sensitive variables, wherever they were set.
    pub fn secrets(&self) -> Vec<String> {
        let declared = self.configuration["root_module"]["variables"].as_object().into_iter().flatten();
        let sensitive = declared.filter(|(_, variable)| variable["sensitive"] == true);
        let value = |name: &str| Value::from(self.variables[name]["value"].clone()).into_secret();
        sensitive.flat_map(|(name, _)| value(name).expose_secrets()).collect()
    }
}

impl Values {
    pub fn after(&self) -> Value {
        marked(&self.after, &self.after_unknown, &self.after_sensitive)
    }
}

/// Each of the masks is `true` where it holds, and has the shape of `json` above that.
fn marked(json: &Json, unknown: &Json, sensitive: &Json) -> Value {
    let value = match json {
        _ if *unknown == true => return Value::Unknown,
        Json::Object(map) => {
            let names = map.keys().chain(unknown.as_object().into_iter().flat_map(|map| map.keys()));
            names.map(|name| (name, marked(&json[name], &unknown[name], &sensitive[name]))).collect()
        }
        Json::Array(items) => {
            Value::List((0..items.len()).map(|at| marked(&json[at], &unknown[at], &sensitive[at])).collect())
        }
        scalar => Value::from(scalar.clone()),
    };
    value.secret_if(*sensitive == true)
}

impl TfChange {
    pub fn verb(&self) -> TfAction {
        match self.change.actions.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["no-op" | "read"] => TfAction::Keep,
            ["create"] => TfAction::Create,
            ["update"] => TfAction::Update,
            ["delete"] => TfAction::Delete,
            ["forget"] => TfAction::Forget,
            // An action that belay does not know is treated as the most destructive.
            _ => TfAction::Replace,
        }
    }

    pub fn key(&self) -> TfKey {
        TfKey { address: self.slot.address(), deposed: self.deposed.clone() }
    }

    /// Where the instance is in the state before the plan's moves.
    pub fn former_key(&self) -> TfKey {
        TfKey { address: self.previous_address.clone().unwrap_or_else(|| self.slot.address()), ..self.key() }
    }

    pub fn is_import(&self) -> bool {
        !self.change.importing.is_null()
    }

    pub fn is_work(&self) -> bool {
        self.verb() != TfAction::Keep || self.is_import() || self.previous_address.is_some()
    }

    /// Whether the instance that this step creates seems to take the name of the one that `leaving` deletes.
    pub fn takes_name_of(&self, leaving: &TfChange) -> bool {
        let pairs = NAMING.iter().map(|&name| (&self.change.after[name], &leaving.change.before[name]));
        let pairs: Vec<_> = pairs.filter(|(new, old)| new.is_string() && old.is_string()).collect();
        (matches!(self.verb(), TfAction::Create | TfAction::Replace) || self.is_import())
            && self.slot.type_name == leaving.slot.type_name
            && !pairs.is_empty()
            && pairs.iter().all(|(new, old)| new == old)
    }

    /// What a reviewer is shown, if this step is applied before the commit.
    pub fn shown(&self) -> Change {
        let verb = self.verb();
        let kind = match verb {
            TfAction::Keep | TfAction::Update if self.is_import() => ChangeKind::Adopt,
            TfAction::Keep => ChangeKind::Record,
            TfAction::Create => ChangeKind::Create,
            TfAction::Update => ChangeKind::Update,
            TfAction::Replace => ChangeKind::Replace,
            TfAction::Delete => ChangeKind::Delete,
            TfAction::Forget => ChangeKind::Retain,
        };
        let mut change = Change::new(&self.slot.address(), &self.slot.type_name, kind);
        let before = marked(&self.change.before, &Json::Null, &self.change.before_sensitive);
        change.physical_id = before.get("id").cloned().unwrap_or_default();
        if matches!(verb, TfAction::Replace | TfAction::Delete) {
            change.grade = Grade::LosesData;
        } else if verb == TfAction::Update && self.is_import() {
            change.grade = Grade::Irreversible;
            change
                .notes
                .push("a rollback removes it from the state again, but does not undo this update".to_owned());
        }
        change.notes.extend(self.previous_address.iter().map(|former| format!("it moves from `{former}`")));
        change
            .notes
            .extend(self.deposed.iter().map(|_| "it is left over from an earlier replacement".to_owned()));
        if !matches!(verb, TfAction::Delete | TfAction::Forget) {
            change.properties = self.properties(before);
        }
        change
    }

    fn properties(&self, before: Value) -> Vec<PropertyChange> {
        let before = if before.is_null() { Value::Map(BTreeMap::new()) } else { before };
        let forces = |path: &[String]| {
            let same = |(step, name): (&Json, &String)| Value::from(step.clone()).to_string() == *name;
            self.change.replace_paths.iter().any(|forcing| forcing.iter().zip(path).all(same))
        };
        differences(&before, &self.change.after())
            .into_iter()
            // What a provider will fill in by itself tells a reviewer nothing.
            .filter(|found| !(found.old.is_null() && found.new == Value::Unknown))
            .map(|difference| PropertyChange { forces_replacement: forces(&difference.path), difference })
            .collect()
    }
}
