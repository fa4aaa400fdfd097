//! Which Terraform is run, and with which environment.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use belay_core::provider::Fault;

use super::config::Config;
use super::folder::WorkingFolder;
use super::relay::{REATTACH, Surroundings};
use crate::supervisor::{Launch, is_for_belay_alone};

/// Settings that would make Terraform depart from the reviewed plan, keep state elsewhere, or pass the relay by.
const DROPPED: [&str; 6] =
    ["TF_VAR_", "TF_CLI_ARGS", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_LOG_PATH", REATTACH];

pub struct TerraformShell {
    pub binary: PathBuf,
    /// Where providers are kept for all modules.
    pub cache: PathBuf,
    directory: PathBuf,
    set: Vec<(String, String)>,
    unset: Vec<String>,
}

impl TerraformShell {
    pub fn new(folder: &WorkingFolder, config: &Config) -> Result<TerraformShell, Fault> {
        let own = &config.surroundings;
        let cache = path_setting("TF_PLUGIN_CACHE_DIR").unwrap_or_else(|| folder.shared.join("providers"));
        let mut environment: Vec<_> =
            own.variables.iter().map(|(name, value)| (format!("TF_VAR_{name}"), value.clone())).collect();
        let mut set = |name: &str, value: &str| environment.push((name.to_owned(), value.to_owned()));
        let (rivals, credentials): (Vec<_>, Vec<_>) =
            folder.credentials.iter().partition(|(_, it)| it.is_null());
        credentials.iter().for_each(|(name, value)| set(name, &value.expose_text().unwrap_or_default()));
        set("CHECKPOINT_DISABLE", "1");
        set("TF_IN_AUTOMATION", "1");
        set("TF_WORKSPACE", &own.workspace);
        set("PWD", &folder.module().to_string_lossy());
        set("TF_PLUGIN_CACHE_DIR", &cache.to_string_lossy());
        // Terraform uses the cache only for hashes that it has locked, and belay's pins have none.
        if config.own_lock().is_none() {
            set("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
        }
        if let Some(file) = path_setting("TF_CLI_CONFIG_FILE") {
            set("TF_CLI_CONFIG_FILE", &file.to_string_lossy());
        }
        let is_unwanted = |name: &String| {
            rivals.iter().any(|(rival, _)| rival == name)
                || (DROPPED.iter().any(|start| name.starts_with(start))
                    && !environment.iter().any(|(set, _)| set == name))
        };
        let unset =
            env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_unwanted).collect();
        Ok(TerraformShell {
            binary: find_binary()?,
            cache,
            directory: folder.module(),
            set: environment,
            unset,
        })
    }

    /// Lets a setting of the user's through after all.
    pub fn keep(&mut self, name: &str) {
        self.unset.retain(|unset| unset != name);
    }

    /// `reattach` leads Terraform to the relay.
    pub fn launch(&self, command: &[&str], reattach: Option<&str>, input: Option<Vec<u8>>) -> Launch {
        let unset = self.unset.iter().filter(|name| reattach.is_none() || *name != REATTACH);
        let binary = self.binary.to_string_lossy();
        let words = ["/usr/bin/env"].into_iter().chain(unset.flat_map(|name| ["-u", name]));
        let program = words.chain([&*binary]).chain(command.iter().copied()).map(String::from).collect();
        let mut environment = self.set.clone();
        environment.extend(reattach.map(|setting| (REATTACH.to_owned(), setting.to_owned())));
        Launch { program, environment, directory: self.directory.clone(), input }
    }

    /// What a provider would inherit from Terraform.
    pub fn surroundings(&self) -> Surroundings {
        let inherited = env::vars_os().filter(|(name, _)| {
            !is_for_belay_alone(name) && !self.unset.iter().any(|unset| name == unset.as_str())
        });
        let own = self.set.iter().map(|(name, value)| (name.into(), value.into()));
        Surroundings { directory: self.directory.clone(), environment: inherited.chain(own).collect() }
    }
}

/// Made absolute, since Terraform runs in another folder than the user's.
fn path_setting(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

fn find_binary() -> Result<PathBuf, Fault> {
    let find = |name: &str| {
        let folders = if name.contains('/') { ".".into() } else { env::var_os("PATH")? };
        let runs = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        std::path::absolute(env::split_paths(&folders).map(|folder| folder.join(name)).find(runs)?).ok()
    };
    let (found, message) = match env::var("BELAY_TERRAFORM").ok().filter(|name| !name.is_empty()) {
        Some(name) => (find(&name), format!("cannot find `{name}`, the program that BELAY_TERRAFORM names")),
        None => (
            find("tofu").or_else(|| find("terraform")),
            "cannot find `tofu` or `terraform` on PATH".to_owned(),
        ),
    };
    found.ok_or_else(|| {
        Fault::permanent(message)
            .with_detail("install OpenTofu or Terraform, or set BELAY_TERRAFORM to its path")
    })
}
