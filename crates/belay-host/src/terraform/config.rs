//! One version of a module with its variables: all that Terraform needs but the state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use belay_core::Value;
use belay_core::provider::Fault;
use belay_template::nearest;
use serde::{Deserialize, Serialize};

use super::capture;
use super::snapshot::{LOCK_FILE, ModuleSnapshot};
use super::stored::{seal, to_json, unseal};
use super::syntax::{ModuleOutline, Variable, is_configuration, is_literal, locked_versions};
use crate::properties::{sha256, text};

pub const DEFAULT_WORKSPACE: &str = "default";

/// The ephemeral variables of this process's command line. Like its `TF_VAR_*`, they are never stored.
static EPHEMERAL: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// The version of each provider, by its address.
pub type Pins = BTreeMap<String, String>;

/// The environment that a module took from the shell that planned it.
#[derive(Serialize, Deserialize)]
pub struct ShellSettings {
    /// `TF_VAR_*`, by the variable's name.
    pub variables: BTreeMap<String, String>,
    pub workspace: String,
}

pub struct Config {
    pub source: PathBuf,
    pub snapshot: ModuleSnapshot,
    pub outline: ModuleOutline,
    pub surroundings: ShellSettings,
    pub variables: Value,
    /// A digest of the snapshot.
    pub files_digest: String,
}

pub fn give_ephemeral(name: &str, value: &str) {
    EPHEMERAL.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), value.to_owned());
}

fn present_value(name: &str) -> Option<String> {
    let given = EPHEMERAL.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
    given.or_else(|| env::var(format!("TF_VAR_{name}")).ok())
}

/// The inputs that are added to a module's properties.
pub fn capture(source: &Path, run_dir: &Path) -> Result<Value, Fault> {
    let snapshot = capture::snapshot(source, run_dir)?;
    let declared = ModuleOutline::of("", snapshot.files()).variables.into_iter();
    let declared = declared.filter(|(_, variable)| !variable.ephemeral).map(|(name, _)| name);
    let variables =
        declared.filter_map(|name| env::var(format!("TF_VAR_{name}")).ok().map(|set| (name, set)));
    let selected =
        env::var("TF_WORKSPACE").or_else(|_| fs::read_to_string(source.join(".terraform/environment")));
    let workspace = selected.ok().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    let workspace = workspace.unwrap_or(DEFAULT_WORKSPACE.to_owned());
    if workspace.contains('/') || workspace.starts_with('.') {
        return Err(Fault::permanent(format!("`{workspace}` cannot be the name of a Terraform workspace")));
    }
    Ok(Value::from_iter([
        ("Snapshot", Value::from(snapshot.pack()?).into_secret()),
        ("Environment", seal(&ShellSettings { variables: variables.collect(), workspace })?),
    ]))
}

/// A digest that is equal for inputs that Terraform cannot tell apart.
pub fn digest(inputs: &Value) -> String {
    sha256(inputs.expose().to_string())
}

/// `None` if a file could not be read, since the variable may be declared there.
pub fn declared<'a>(outline: &'a ModuleOutline, name: &str) -> Result<Option<&'a Variable>, Fault> {
    let variable = outline.variables.get(name);
    if variable.is_some() || outline.unreadable.is_some() {
        return Ok(variable);
    }
    let names: Vec<_> = outline.variables.keys().map(String::as_str).collect();
    let hint = match nearest(name, names.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if names.is_empty() => "it has no variables".to_owned(),
        None => format!("its variables are `{}`", names.join("`, `")),
    };
    Err(Fault::permanent(format!("the module declares no variable `{name}`")).with_detail(hint))
}

impl Config {
    pub fn new(inputs: &Value) -> Result<Config, Fault> {
        let missing = || Fault::permanent("the module's files were not captured when it was planned");
        let packed = text(inputs, "Snapshot").ok_or_else(missing)?;
        let snapshot = ModuleSnapshot::unpack(&packed)?;
        let mut config = Config {
            files_digest: sha256(packed),
            source: text(inputs, "Source").unwrap_or_default().into(),
            outline: ModuleOutline::of("", snapshot.files()),
            snapshot,
            surroundings: unseal(inputs.get("Environment").ok_or_else(missing)?)?.ok_or_else(missing)?,
            variables: inputs.get("Variables").cloned().unwrap_or_default(),
        };
        if config.outline.encrypts_state {
            return Err(Fault::permanent("the module's `encryption` block would hide its state from belay")
                .with_detail("remove the block: belay encrypts the state and the plan itself"));
        }
        config.renew_ephemeral(inputs);
        Ok(config)
    }

    pub fn ephemeral(&self) -> impl Iterator<Item = &String> {
        self.outline.variables.iter().filter(|(_, variable)| variable.ephemeral).map(|(name, _)| name)
    }

    /// Gives each ephemeral variable the value of the present command, or else the one in `latest` inputs.
    /// An earlier value may be a token that has expired.
    pub fn renew_ephemeral(&mut self, latest: &Value) {
        let mut variables = self.variables.as_map().cloned().unwrap_or_default();
        for name in self.ephemeral().cloned().collect::<Vec<_>>() {
            self.surroundings.variables.remove(&name);
            let in_template = || latest.get("Variables")?.get(&name).cloned();
            let value = present_value(&name).map(Value::from).or_else(in_template);
            variables.extend(value.map(|value| (name, value)));
        }
        self.variables = Value::Map(variables);
    }

    pub fn ephemeral_secrets(&self) -> Vec<String> {
        let values = self.ephemeral().filter_map(|name| self.variables.get(name));
        values.flat_map(|value| value.clone().into_secret().expose_secrets()).collect()
    }

    /// The variables as a `.tfvars.json` and a `.tfvars` file. Unknown variables are left out.
    pub fn variable_files(&self) -> Result<[String; 2], Fault> {
        let (mut values, mut expressions) = (serde_json::Map::new(), String::new());
        for (name, value) in self.variables.as_map().into_iter().flatten() {
            let kind = declared(&self.outline, name)?.and_then(|variable| variable.kind.as_deref());
            // As `-var` does, a string is read as HCL for any type that it cannot be converted to.
            let kind = kind.filter(|kind| !matches!(*kind, "string" | "number" | "bool"));
            match (value.expose(), kind) {
                _ if value.has_unknown() => {}
                (serde_json::Value::String(text), Some(_)) if is_literal(&text) => {
                    expressions.push_str(&format!("{name} = {}\n", text.trim()));
                }
                (serde_json::Value::String(_), Some(kind)) if kind != "any" => {
                    let kind = kind.split('(').next().unwrap_or(kind);
                    return Err(Fault::permanent(format!("the variable `{name}` is not a valid {kind}"))
                        .with_detail(
                            r#"write it as for `-var`, such as `["a", "b"]` or `{ key = "value" }`"#,
                        ));
                }
                (json, _) => drop(values.insert(name.clone(), json)),
            }
        }
        Ok([to_json(&values)?, expressions])
    }

    /// The values that were given for sensitive variables, or were secret already. None is ephemeral.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = self.variables.expose_secrets();
        for (name, _) in self.outline.variables.iter().filter(|(_, variable)| variable.sensitive) {
            secrets
                .extend(self.variables.get(name).cloned().unwrap_or_default().into_secret().expose_secrets());
            secrets.extend(self.surroundings.variables.get(name).cloned());
        }
        let ephemeral = self.ephemeral_secrets();
        secrets.retain(|secret| !ephemeral.contains(secret));
        secrets
    }

    pub fn own_lock(&self) -> Option<String> {
        let (_, bytes) = self.snapshot.files().find(|(path, _)| *path == LOCK_FILE)?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    /// The user's lock file, and `pins` for the providers that it leaves out. Those get no hashes,
    /// which would tie the stack to one platform.
    pub fn lock(&self, pins: &Pins) -> String {
        let mut lock = self.own_lock().unwrap_or_default();
        let locked = locked_versions(&lock);
        for (provider, version) in pins.iter().filter(|(provider, _)| !locked.contains_key(*provider)) {
            lock.push_str(&format!("\nprovider {provider:?} {{\n  version = {version:?}\n}}\n"));
        }
        lock
    }

    pub fn mentions(&self, text: &str) -> bool {
        let mut files = self.snapshot.files().filter(|(path, _)| is_configuration(path));
        files.any(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text))
    }
}
