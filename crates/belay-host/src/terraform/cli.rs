//! Runs Terraform's commands on one configuration in a working folder.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use belay_core::Value;
use belay_core::provider::Fault;
use belay_core::redact::Secrets;

use super::config::{Config, DEFAULT_WORKSPACE, Pins};
use super::folder::{OVERRIDE_FILE, VARIABLE_FILES, WorkingFolder, lock};
use super::log::failure;
use super::plan::TfPlan;
use super::snapshot::LOCK_FILE;
use super::staging::remove;
use super::state::TfState;
use super::syntax::locked_versions;
use crate::supervisor::{HeldJob, JobResult, Launch, absent_as_default, make_private_folder};

/// For commands that change nothing.
const READ_LIMIT: Duration = Duration::from_secs(6 * 3600);
pub const LOG_BYTES: u64 = 256 << 20;

/// A sensitive value shorter than this is too common to be searched for in other text.
const SHORTEST_SECRET: usize = 4;

/// Settings that would make Terraform depart from the reviewed plan, or keep state elsewhere.
const DROPPED: [&str; 5] = ["TF_VAR_", "TF_CLI_ARGS", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_LOG_PATH"];

pub fn secrets(texts: impl IntoIterator<Item = String>) -> Secrets {
    let long = texts.into_iter().filter(|text| text.len() >= SHORTEST_SECRET);
    Secrets::within(&[Value::List(long.map(Value::from).collect()).into_secret()])
}

pub struct TerraformCli<'a> {
    pub folder: &'a WorkingFolder,
    pub config: Config,
    /// What is masked in all that Terraform says.
    pub sensitive: Vec<String>,
    binary: PathBuf,
}

impl<'a> TerraformCli<'a> {
    /// Puts `config` into the folder, in place of any other.
    pub fn new(
        folder: &'a WorkingFolder,
        config: Config,
        mut sensitive: Vec<String>,
    ) -> Result<TerraformCli<'a>, Fault> {
        let (binary, files) = (find_binary()?, config.variable_files()?);
        sensitive.extend(config.secrets());
        sensitive.extend(folder.credentials.iter().flat_map(|(_, value)| value.expose_secrets()));
        let stage = || {
            folder.clean()?;
            fs::create_dir_all(folder.module())?;
            make_private_folder(&folder.private(&format!("state/{}", config.surroundings.workspace)))?;
            folder.stage.put(&config.snapshot)?;
            VARIABLE_FILES
                .iter()
                .zip(&files)
                .try_for_each(|(name, text)| fs::write(folder.stage.place(name), text))
        };
        stage().map_err(folder.io_fault())?;
        Ok(TerraformCli { folder, config, sensitive, binary })
    }

    /// Installs what the configuration and `state` need, at the versions of `pins`, and gives the
    /// versions in use. With `may_move`, a pin gives way if the configuration rules it out.
    pub async fn init(&self, state: &TfState, pins: &Pins, may_move: bool) -> Result<Pins, Fault> {
        let path = |name: &str| WorkingFolder::private_from_module(name);
        let backend = format!(
            "terraform {{\n  backend \"local\" {{\n    path = {:?}\n    workspace_dir = {:?}\n  }}\n}}\n",
            path(&format!("state/{DEFAULT_WORKSPACE}/terraform.tfstate")),
            path("state"),
        );
        self.write(&self.folder.stage.place(OVERRIDE_FILE), backend)?;
        self.write_state(state)?;
        let mut pins = pins.clone();
        loop {
            self.write_lock(&self.config.lock(&pins))?;
            let Err(fault) = self.install(&["-reconfigure"]).await else { break };
            let said = fault.detail.as_deref().unwrap_or_default().replace('\n', " ");
            let count = pins.len();
            pins.retain(|provider, _| !(may_move && said.contains(&format!("locked provider {provider} "))));
            if pins.len() == count {
                return Err(fault);
            }
        }
        if let Some(place) = &self.config.outline.unreadable {
            return Err(Fault::permanent(format!(
                "Terraform accepts the module, but belay cannot read {place}"
            )));
        }
        pins.extend(locked_versions(&self.read_lock()?));
        Ok(pins)
    }

    /// The state in the module's own backend, which this only reads.
    pub async fn pull_own_state(&self) -> Result<Vec<u8>, Fault> {
        // Settings that the user gave to their own `init` are remembered here.
        let remembered = self.config.source.join(".terraform/terraform.tfstate");
        if let Ok(settings) = fs::read(remembered) {
            make_private_folder(&self.folder.stage.place(".terraform")).map_err(self.folder.io_fault())?;
            self.write(&self.folder.stage.place(".terraform/terraform.tfstate"), settings)?;
        }
        self.install(&["-lock=false"]).await?;
        self.read(&["state", "pull"]).await
    }

    async fn install(&self, flags: &[&str]) -> Result<(), Fault> {
        // The cache is not safe for two installs at once.
        let _turn = lock(&self.cache()).await?;
        self.read(&[&["init", "-input=false", "-no-color"], flags].concat()).await.map(drop)
    }

    pub async fn validate(&self) -> Result<(), Fault> {
        self.read(&["validate", "-no-color"]).await.map(drop)
    }

    pub async fn plan(&mut self, state: &TfState, flags: &[&str]) -> Result<TfPlan, Fault> {
        self.write_state(state)?;
        let (file, path) = (self.folder.private("plan"), WorkingFolder::private_from_module("plan"));
        let out = format!("-out={path}");
        let command = ["plan", "-json", "-input=false", "-lock=false", &out];
        self.read(&[&command, flags].concat()).await?;
        let json = self.read(&["show", "-json", &path]).await?;
        let plan = TfPlan::parse(&json, fs::read(file).map_err(self.folder.io_fault())?)?;
        self.sensitive.extend(plan.secrets());
        Ok(plan)
    }

    /// `state` with the resource that has `id` added at `address`.
    pub async fn import(&self, state: &TfState, address: &str, id: &str) -> Result<TfState, Fault> {
        self.write_state(state)?;
        self.read(&["import", "-input=false", "-lock=false", "-no-color", "--", address, id]).await?;
        TfState::parse(&fs::read(self.state_path()).map_err(self.folder.io_fault())?)
    }

    /// Sets up the apply of a plan that was made from `state`. Its output all goes to the job's log.
    pub fn hold_apply(&self, state: &TfState, plan: &[u8]) -> Result<HeldJob, Fault> {
        self.write_state(state)?;
        self.write(&self.folder.private("plan"), plan)?;
        self.write(&self.folder.private("applying"), "")?;
        self.hold(
            &["apply", "-json", "-input=false", "-lock=false", &WorkingFolder::private_from_module("plan")],
            None,
        )
    }

    pub fn read_lock(&self) -> Result<String, Fault> {
        absent_as_default(fs::read_to_string(self.folder.stage.place(LOCK_FILE)))
            .map_err(self.folder.io_fault())
    }

    pub fn write_lock(&self, lock: &str) -> Result<(), Fault> {
        self.write(&self.folder.stage.place(LOCK_FILE), lock)
    }

    fn state_path(&self) -> PathBuf {
        state_path(self.folder, &self.config.surroundings.workspace)
    }

    fn write_state(&self, state: &TfState) -> Result<(), Fault> {
        if state.is_blank() {
            return remove(&self.state_path()).map_err(self.folder.io_fault());
        }
        self.write(&self.state_path(), state.to_file()?)
    }

    fn write(&self, path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Fault> {
        fs::write(path, contents).map_err(self.folder.io_fault())
    }

    /// Runs a command that changes nothing outside the folder, and gives its stdout.
    async fn read(&self, command: &[&str]) -> Result<Vec<u8>, Fault> {
        let (job, io_fault) = (self.folder.job(), self.folder.io_fault());
        let held = self.hold(command, Some(Vec::new()))?;
        self.folder.note_reader(held.id()).map_err(&io_fault)?;
        let ending = held.run(READ_LIMIT).await.map_err(&io_fault)?;
        let stdout = job.report(u64::MAX).map_err(&io_fault)?;
        if ending == JobResult::Exited(0) {
            return Ok(stdout);
        }
        // Without `-json` the errors are all on stderr, and `show` and `state` print secrets.
        let said = if command[0] == "plan" { stdout } else { Vec::new() };
        let log = [said, job.log(LOG_BYTES).map_err(&io_fault)?].concat();
        let name = format!("{} {}", self.binary.file_name().unwrap_or_default().display(), command[0]);
        let secrets = secrets(self.sensitive.clone());
        Err(failure(&name, &String::from_utf8_lossy(&log), |text| secrets.mask(text)))
    }

    fn hold(&self, command: &[&str], input: Option<Vec<u8>>) -> Result<HeldJob, Fault> {
        let own = &self.config.surroundings;
        let mut environment: Vec<_> =
            own.variables.iter().map(|(name, value)| (format!("TF_VAR_{name}"), value.clone())).collect();
        let mut set = |name: &str, value: &str| environment.push((name.to_owned(), value.to_owned()));
        self.folder
            .credentials
            .iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(name, value)| set(name, &value.expose_text().unwrap_or_default()));
        set("CHECKPOINT_DISABLE", "1");
        set("TF_IN_AUTOMATION", "1");
        set("TF_WORKSPACE", &own.workspace);
        set("PWD", &self.folder.module().to_string_lossy());
        set("TF_PLUGIN_CACHE_DIR", &self.cache().to_string_lossy());
        // Terraform uses the cache only for hashes that it has locked, and belay's pins have none.
        if self.config.own_lock().is_none() {
            set("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
        }
        if let Some(file) = path_setting("TF_CLI_CONFIG_FILE") {
            set("TF_CLI_CONFIG_FILE", &file.to_string_lossy());
        }

        let is_own_init = command[0] == "init" && !self.folder.stage.place(OVERRIDE_FILE).exists();
        let mut program = vec!["/usr/bin/env".to_owned()];
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let is_kept = environment.iter().any(|(set, _)| *set == name)
                || (is_own_init && name == "TF_CLI_ARGS_init");
            let is_rival =
                self.folder.credentials.iter().any(|(unset, value)| *unset == name && value.is_null());
            if is_rival || (!is_kept && DROPPED.iter().any(|start| name.starts_with(start))) {
                program.extend(["-u".to_owned(), name]);
            }
        }
        program.push(self.binary.to_string_lossy().into_owned());
        program.extend(command.iter().map(|&word| word.to_owned()));
        let launch = Launch { program, environment, directory: self.folder.module(), input };
        self.folder.job().hold(launch).map_err(self.folder.io_fault())
    }

    fn cache(&self) -> PathBuf {
        path_setting("TF_PLUGIN_CACHE_DIR").unwrap_or_else(|| self.folder.shared.join("providers"))
    }
}

pub fn state_path(folder: &WorkingFolder, workspace: &str) -> PathBuf {
    folder.private(&format!("state/{workspace}/terraform.tfstate"))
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
