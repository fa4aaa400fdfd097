//! A Terraform plan, as `show -json` gives it.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Grade, PropertyChange, differences};
use belay_core::provider::Fault;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::named_types::{have_same_name, is_only_a_name, name_of};
use super::state::{BUILT_IN, TfAddress, TfKey};
use super::stored::from_json;

/// The attributes by which resources are commonly named.
const NAMING: [&str; 6] = ["name", "filename", "bucket", "key", "identifier", "function_name"];

/// A generated value shorter than this is too common to stand for its resource.
pub const SHORTEST_GENERATED: usize = 8;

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
    #[serde(default, rename = "action_invocations")]
    pub actions: Vec<ActionInvocation>,
    #[serde(default)]
    prior_state: Json,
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

#[derive(Deserialize)]
pub struct ActionInvocation {
    pub address: String,
    #[serde(rename = "type")]
    type_name: String,
    #[serde(default)]
    lifecycle_action_trigger: Json,
}

impl ActionInvocation {
    pub fn shown(&self) -> Change {
        let trigger =
            self.lifecycle_action_trigger["triggering_resource_address"].as_str().unwrap_or_default();
        Change {
            grade: Grade::Irreversible,
            notes: vec![format!(
                "the change to `{trigger}` runs this action, which a rollback neither undoes nor repeats"
            )],
            ..Change::new(&self.address, &self.type_name, ChangeKind::Create)
        }
    }
}

/// A change in a plan, with what it takes to tell which of a provider's calls are for it. It is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedStep {
    pub slot: TfAddress,
    pub deposed: Option<String>,
    pub verb: TfAction,
    pub creates_first: bool,
    pub provider: String,
    /// Tells the configurations of one provider apart.
    pub provider_config: String,
    pub before: Json,
    /// Without what is unknown.
    pub after: Json,
    pub sensitive: BTreeSet<String>,
    pub has_provisioner: bool,
    /// Known only for an instance that passes no relay.
    pub has_destroy_provisioner: bool,
}

impl PlannedStep {
    pub fn is_relayed(&self) -> bool {
        self.provider != BUILT_IN
    }
}

#[derive(Clone, Deserialize)]
pub struct TfChange {
    #[serde(flatten)]
    pub slot: TfAddress,
    pub previous_address: Option<String>,
    pub deposed: Option<String>,
    pub provider_name: String,
    pub change: Values,
    #[serde(default)]
    action_reason: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Values {
    actions: Vec<String>,
    pub before: Json,
    pub after: Json,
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
            || !self.actions.is_empty()
            || self.output_changes.values().any(|output| output.actions != ["no-op"])
    }

    /// The changes that call a provider.
    pub fn planned_steps(&self) -> Vec<PlannedStep> {
        let mut blocks = BTreeMap::new();
        resource_blocks(&self.configuration["root_module"], "", &mut blocks);
        let block = |step: &TfChange| blocks.get(&step.slot.block()).copied().unwrap_or(&Json::Null);
        let changing =
            self.steps.iter().filter(|step| !matches!(step.verb(), TfAction::Keep | TfAction::Forget));
        let planned = |step: &TfChange| PlannedStep {
            slot: step.slot.clone(),
            deposed: step.deposed.clone(),
            verb: step.verb(),
            creates_first: step.creates_first(),
            provider: step.provider_name.clone(),
            provider_config: block(step)["provider_config_key"].as_str().unwrap_or_default().to_owned(),
            has_provisioner: !block(step)["provisioners"].is_null(),
            before: step.change.before.clone(),
            after: step.change.after.clone(),
            sensitive: step.sensitive(),
            has_destroy_provisioner: false,
        };
        changing.map(planned).collect()
    }

    /// Each resource as the plan has read it, by address, with the names of its sensitive attributes.
    pub fn readings(&self) -> BTreeMap<&str, (&Json, BTreeSet<String>)> {
        let (mut modules, mut readings) = (vec![&self.prior_state["values"]["root_module"]], BTreeMap::new());
        while let Some(module) = modules.pop() {
            modules.extend(items(&module["child_modules"]));
            for resource in items(&module["resources"]).filter(|it| it["deposed_key"].is_null()) {
                let reading = (&resource["values"], masked_names(&resource["sensitive_values"]));
                readings.insert(resource["address"].as_str().unwrap_or_default(), reading);
            }
        }
        readings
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

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn resource_blocks<'a>(module: &'a Json, prefix: &str, blocks: &mut BTreeMap<String, &'a Json>) {
    for resource in items(&module["resources"]) {
        blocks.insert(format!("{prefix}{}", resource["address"].as_str().unwrap_or_default()), resource);
    }
    for (name, call) in module["module_calls"].as_object().into_iter().flatten() {
        resource_blocks(&call["module"], &format!("{prefix}module.{name}."), blocks);
    }
}

/// The attributes in which `mask` is true anywhere.
fn masked_names(mask: &Json) -> BTreeSet<String> {
    fn holds(mask: &Json) -> bool {
        *mask == true || items(mask).any(holds) || mask.as_object().is_some_and(|map| map.values().any(holds))
    }
    mask.as_object()
        .into_iter()
        .flatten()
        .filter(|(_, mask)| holds(mask))
        .map(|(name, _)| name.clone())
        .collect()
}

impl Values {
    pub fn before(&self) -> Value {
        marked(&self.before, &Json::Null, &self.before_sensitive)
    }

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

    /// Whether it is a replacement under `create_before_destroy`.
    pub fn creates_first(&self) -> bool {
        self.change.actions == ["create", "delete"]
    }

    /// The attributes that hold anything sensitive, before or after.
    pub fn sensitive(&self) -> BTreeSet<String> {
        &masked_names(&self.change.before_sensitive) | &masked_names(&self.change.after_sensitive)
    }

    pub fn is_of_tainted(&self) -> bool {
        self.action_reason == "replace_because_tainted"
    }

    /// Whether `replace_triggered_by` is the reason for it.
    pub fn is_triggered(&self) -> bool {
        self.action_reason == "replace_by_triggers"
    }

    /// The values by which other resources refer to the instance, and which would go with it.
    pub fn generated_values(&self) -> impl Iterator<Item = String> {
        let Values { before, after_unknown, .. } = &self.change;
        before.as_object().into_iter().flatten().filter_map(move |(name, value)| {
            let text = value.as_str().filter(|text| !text.is_empty())?;
            let is_generated = after_unknown[name] == true && text.len() >= SHORTEST_GENERATED;
            (name == "id" || name == "arn" || is_generated).then(|| text.to_owned())
        })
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
        let (type_name, new, old) = (&self.slot.type_name, &self.change.after, &leaving.change.before);
        let is_new = matches!(self.verb(), TfAction::Create | TfAction::Replace) || self.is_import();
        if !is_new || *type_name != leaving.slot.type_name {
            return false;
        }
        if name_of(type_name, old).is_some() {
            return have_same_name(type_name, new, old) && !is_only_a_name(type_name);
        }
        // A name that is not known yet will be generated.
        let mut names: Vec<_> = NAMING.into_iter().filter(|&name| old[name].is_string()).collect();
        if names.is_empty() {
            names.extend(old["id"].is_string().then_some("id"));
        }
        let is_elsewhere =
            new["region"].is_string() && old["region"].is_string() && new["region"] != old["region"];
        !names.is_empty() && !is_elsewhere && names.iter().all(|&name| new[name] == old[name])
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
        let before = self.change.before();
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
        change.before = before.clone();
        if !matches!(verb, TfAction::Delete | TfAction::Forget) {
            (change.properties, change.after) = (self.properties(before), self.change.after());
            change.hide_what_becomes_secret();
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
