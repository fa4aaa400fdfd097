//! Runs Terraform's commands on one configuration in a working folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::Fault;
use belay_core::redact::Secrets;

use super::config::{Config, DEFAULT_WORKSPACE, Pins};
use super::declared;
use super::folder::{OVERRIDE_FILE, VARIABLE_FILES, WorkingFolder, lock};
use super::installation::Installation;
use super::log::failure;
use super::plan::TfPlan;
use super::relay::{Duties, Findings, ProviderSchemas, Relay};
use super::shell::TerraformShell;
use super::snapshot::LOCK_FILE;
use super::staging::remove;
use super::state::{BUILT_IN, TfState};
use super::steering::{GoneValues, Steering};
use crate::properties::sha256;
use crate::supervisor::{HeldJob, JobResult, absent_as_default, make_private_folder};

/// For commands that change nothing.
const READ_LIMIT: Duration = Duration::from_secs(6 * 3600);
pub const LOG_BYTES: u64 = 256 << 20;

/// A sensitive value shorter than this is too common to be searched for in other text.
const SHORTEST_SECRET: usize = 4;

/// `init` says this when the user's settings replace a provider's program.
const DEV_OVERRIDES: &str = "development overrides are in effect";

pub fn secrets(texts: impl IntoIterator<Item = String>) -> Secrets {
    let long = texts.into_iter().filter(|text| text.len() >= SHORTEST_SECRET);
    Secrets::within(&[Value::List(long.map(Value::from).collect()).into_secret()])
}

pub struct TerraformCli<'a> {
    pub folder: &'a WorkingFolder,
    pub config: Config,
    /// What is masked in all that Terraform says, now and later.
    pub sensitive: Vec<String>,
    /// Credentials and ephemeral values, which are masked too, and never stored.
    pub ephemeral: Vec<String>,
    pub is_undoing: bool,
    pub steering: Option<Arc<Steering>>,
    /// Lent to the relay for each command that changes nothing.
    pub findings: Findings,
    /// By the provider's address, once a command has run.
    pub schemas: BTreeMap<String, Arc<ProviderSchemas>>,
    shell: TerraformShell,
    installation: Arc<Installation>,
    /// Every type in the code or the state is among these.
    words: BTreeSet<String>,
}

impl<'a> TerraformCli<'a> {
    /// Puts `config` into the folder, in place of any other.
    pub fn new(
        folder: &'a WorkingFolder,
        config: Config,
        mut sensitive: Vec<String>,
    ) -> Result<TerraformCli<'a>, Fault> {
        let (shell, files) = (TerraformShell::new(folder, &config)?, config.variable_files()?);
        sensitive.extend(config.secrets());
        let mut ephemeral = config.ephemeral_secrets();
        ephemeral.extend(folder.credentials.iter().flat_map(|(_, value)| value.expose_secrets()));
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
        let (is_undoing, steering, findings, schemas, installation, words) = Default::default();
        Ok(TerraformCli {
            folder,
            config,
            sensitive,
            ephemeral,
            is_undoing,
            steering,
            findings,
            schemas,
            shell,
            installation,
            words,
        })
    }

    pub fn secrets(&self) -> Secrets {
        secrets(self.sensitive.iter().chain(&self.ephemeral).cloned())
    }

    /// Installs what the configuration and `state` need, at the versions of `pins`, and gives the
    /// versions in use. With `may_move`, a pin gives way if the configuration rules it out.
    pub async fn init(&mut self, state: &TfState, pins: &Pins, may_move: bool) -> Result<Pins, Fault> {
        let path = |name: &str| WorkingFolder::private_from_module(name);
        let backend = format!(
            "terraform {{\n  backend \"local\" {{\n    path = {:?}\n    workspace_dir = {:?}\n  }}\n}}\n",
            path(&format!("state/{DEFAULT_WORKSPACE}/terraform.tfstate")),
            path("state"),
        );
        self.write(&self.folder.stage.place(OVERRIDE_FILE), backend)?;
        self.write_state(state)?;
        let (mut pins, key) = (pins.clone(), self.installation_key()?);
        self.installation = match Installation::reuse(self.folder, &key, state, &pins)? {
            Some(installation) => installation,
            None => {
                self.install_pinned(&mut pins, may_move).await?;
                Installation::take(self.folder, key, &self.read_lock()?)?
            }
        };
        if !self.installation.programs.is_empty() {
            self.words = declared::words(self.folder)?;
            self.words.extend(state.instances.iter().map(|instance| instance.slot.type_name.clone()));
        }
        pins.extend(self.installation.versions.clone());
        Ok(pins)
    }

    fn installation_key(&self) -> Result<String, Fault> {
        let Config { files_digest, outline, .. } = &self.config;
        // OpenTofu lets variables choose the source of a child.
        let variables = outline.has_children.then(|| self.config.variable_files()).transpose()?;
        let shell = outline.has_children.then_some(&self.config.surroundings.variables);
        Ok(sha256(format!(
            "{:?}",
            (&self.folder.stage.home, &self.shell.binary, files_digest, variables, shell)
        )))
    }

    async fn install_pinned(&self, pins: &mut Pins, may_move: bool) -> Result<(), Fault> {
        loop {
            self.write_lock(&self.config.lock(pins))?;
            let fault = match self.install(&["-reconfigure"]).await {
                Ok(said) if said.contains(DEV_OVERRIDES) => {
                    return Err(Fault::permanent(
                        "belay runs the installed providers, so it cannot honour `dev_overrides`",
                    )
                    .with_detail(
                        "take the block out of your CLI configuration, or use a `filesystem_mirror`",
                    ));
                }
                Ok(_) => break,
                Err(fault) => fault,
            };
            let said = fault.detail.as_deref().unwrap_or_default().replace('\n', " ");
            let count = pins.len();
            pins.retain(|provider, _| !(may_move && said.contains(&format!("locked provider {provider} "))));
            if pins.len() == count {
                return Err(fault);
            }
        }
        self.config.outline.unreadable.as_ref().map_or(Ok(()), |place| {
            Err(Fault::permanent(format!("Terraform accepts the module, but belay cannot read {place}")))
        })
    }

    /// The state in the module's own backend, which this only reads.
    pub async fn pull_own_state(mut self) -> Result<Vec<u8>, Fault> {
        // Settings that the user gave to their own `init` are remembered here.
        let remembered = self.config.source.join(".terraform/terraform.tfstate");
        if let Ok(settings) = fs::read(remembered) {
            make_private_folder(&self.folder.stage.place(".terraform")).map_err(self.folder.io_fault())?;
            self.write(&self.folder.stage.place(".terraform/terraform.tfstate"), settings)?;
        }
        self.shell.keep("TF_CLI_ARGS_init");
        self.install(&["-lock=false"]).await?;
        self.read(&["state", "pull"], None).await
    }

    async fn install(&self, flags: &[&str]) -> Result<String, Fault> {
        // The cache is not safe for two installs at once.
        let _turn = lock(&self.shell.cache).await?;
        let said = self.read(&[&["init", "-input=false", "-no-color"], flags].concat(), None).await?;
        Ok(String::from_utf8_lossy(&said).into_owned())
    }

    pub async fn validate(&mut self) -> Result<(), Fault> {
        self.relayed(&["validate", "-no-color"]).await.map(drop)
    }

    pub async fn plan(&mut self, state: &TfState, flags: &[&str]) -> Result<TfPlan, Fault> {
        self.write_state(state)?;
        let (file, path) = (self.folder.private("plan"), WorkingFolder::private_from_module("plan"));
        let out = format!("-out={path}");
        let command = ["plan", "-json", "-input=false", "-lock=false", &out];
        self.relayed(&[&command, flags].concat()).await.map_err(|fault| self.with_ephemeral_hint(fault))?;
        let json = self.relayed(&["show", "-json", &path]).await?;
        let plan = TfPlan::parse(&json, fs::read(file).map_err(self.folder.io_fault())?)?;
        self.sensitive.extend(plan.secrets().into_iter().filter(|secret| !self.ephemeral.contains(secret)));
        let is_relayed = |provider: &String| provider == BUILT_IN || self.schemas.contains_key(provider);
        match plan.steps.iter().map(|step| &step.provider_name).find(|provider| !is_relayed(provider)) {
            Some(provider) => Err(Fault::permanent(format!(
                "belay cannot find the program of the provider `{provider}`, so it could not record its changes"
            ))),
            None => Ok(plan),
        }
    }

    /// A plan that is made only for its [readings](TfPlan::readings). OpenTofu's `-refresh-only` fails on a module
    /// with an ephemeral resource, so this is a plain plan that is steered to no change.
    pub async fn refresh(&mut self, state: &TfState) -> Result<TfPlan, Fault> {
        let steering =
            self.steering.replace(Arc::new(Steering::new([], Default::default(), GoneValues::default())));
        let plan = self.plan(state, &[]).await;
        self.steering = steering;
        plan
    }

    fn with_ephemeral_hint(&self, fault: Fault) -> Fault {
        let is_missing =
            |name: &&String| self.config.variables.get(name).is_none() && fault.message.contains(*name);
        let Some(name) = self.config.ephemeral().find(is_missing) else { return fault };
        fault.with_detail(format!("`{name}` is ephemeral, so belay has not stored it: set TF_VAR_{name}"))
    }

    /// `state` with the resource that has `id` added at `address`.
    pub async fn import(&mut self, state: &TfState, address: &str, id: &str) -> Result<TfState, Fault> {
        self.write_state(state)?;
        self.relayed(&["import", "-input=false", "-lock=false", "-no-color", "--", address, id]).await?;
        TfState::parse(&fs::read(self.state_path()).map_err(self.folder.io_fault())?)
    }

    /// What the relay has to do in any run of this configuration.
    pub fn duties(&self, findings: Findings) -> Duties {
        Duties {
            is_undoing: self.is_undoing,
            steering: self.steering.clone(),
            working_folder: self.folder.stage.home.clone(),
            findings: findings.into(),
            words: self.words.clone(),
            ..Duties::default()
        }
    }

    pub async fn relay(&self, duties: Arc<Duties>) -> Result<Relay, Fault> {
        Relay::start(&self.installation.programs, self.shell.surroundings(), duties).await
    }

    /// Sets up the apply of a plan that was made from `state`. Its output all goes to the job's log.
    pub fn hold_apply(&self, state: &TfState, plan: &[u8], relay: &Relay) -> Result<HeldJob, Fault> {
        self.write_state(state)?;
        self.write(&self.folder.private("plan"), plan)?;
        self.write(&self.folder.private("applying"), "")?;
        let command =
            ["apply", "-json", "-input=false", "-lock=false", &WorkingFolder::private_from_module("plan")];
        let launch = self.shell.launch(&command, Some(&relay.reattach), None);
        self.folder.job().hold(launch).map_err(self.folder.io_fault())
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

    /// As [`TerraformCli::read`], for a command that uses providers.
    async fn relayed(&mut self, command: &[&str]) -> Result<Vec<u8>, Fault> {
        let findings = std::mem::take(&mut self.findings);
        let duties = Arc::new(self.duties(findings));
        let relay = self.relay(duties.clone()).await?;
        let said = self.read(command, Some(&relay.reattach)).await;
        self.schemas = relay.schemas.clone();
        relay.end().await;
        self.findings = std::mem::take(&mut duties.findings());
        said
    }

    /// Runs a command that changes nothing outside the folder, and gives its stdout.
    async fn read(&self, command: &[&str], reattach: Option<&str>) -> Result<Vec<u8>, Fault> {
        let (job, io_fault) = (self.folder.job(), self.folder.io_fault());
        let held = job.hold(self.shell.launch(command, reattach, Some(Vec::new()))).map_err(&io_fault)?;
        self.folder.note_reader(held.id()).map_err(&io_fault)?;
        let ending = held.run(READ_LIMIT).await.map_err(&io_fault)?;
        let stdout = job.report(u64::MAX).map_err(&io_fault)?;
        if ending == JobResult::Exited(0) {
            return Ok(stdout);
        }
        // Without `-json` the errors are all on stderr, and `show` and `state` print secrets.
        let said = if command[0] == "plan" { stdout } else { Vec::new() };
        let log = [said, job.log(LOG_BYTES).map_err(&io_fault)?].concat();
        let name = format!("{} {}", self.shell.binary.file_name().unwrap_or_default().display(), command[0]);
        let secrets = self.secrets();
        Err(failure(&name, &String::from_utf8_lossy(&log), |text| secrets.mask(text)))
    }
}

pub fn state_path(folder: &WorkingFolder, workspace: &str) -> PathBuf {
    folder.private(&format!("state/{workspace}/terraform.tfstate"))
}
