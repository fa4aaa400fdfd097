//! One call's checkpoint, and the applies that it runs.
//!
//! 1. No apply starts before a checkpoint names its process and all that it may create.
//! 2. No apply's files are removed before a checkpoint holds the state that it left.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::{Call, Context, Fault, Part};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::cli::{LOG_BYTES, TerraformCli, state_path};
use super::config::{Config, Pins};
use super::folder::WorkingFolder;
use super::log::{ProgressKind, ResourceProgress, failure};
use super::record::ModuleRecord;
use super::state::{TfInstance, TfKey, TfState};
use super::stored::seal;
use super::view::StateView;
use crate::process::ProcessId;
use crate::supervisor::{HeldJob, JobResult, absent_as_default};

/// How long Terraform has to save its state once it is interrupted.
const GRACE: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub struct ModuleCheckpoint {
    pub ledger: ModuleRecord,
    pub running: Option<RunningApply>,
    /// The instances that a killed Terraform created, or began to create, and never saved.
    pub lost: Vec<UnsavedInstance>,
    /// Whether anything may have changed.
    pub touched: bool,
    /// How the call ended, once that is certain.
    pub verdict: Option<Result<(), Fault>>,
}

/// An apply whose state has not been picked up yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunningApply {
    process: ProcessId,
    workspace: String,
    /// The serial of the state that Terraform was given. Terraform raises it whenever it saves a change.
    serial: Option<u64>,
    apply: Apply,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Apply {
    pub view: StateView,
    /// The instances that the apply is to create or recreate.
    pub making: Vec<Part>,
    /// The apply's result is the call's result.
    pub is_last: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnsavedInstance {
    pub part: Part,
    /// Whether Terraform is known to have started on the instance.
    pub begun: bool,
}

pub struct ModuleSession<'a> {
    pub call: &'a Call,
    pub cx: &'a dyn Context,
    pub folder: &'a WorkingFolder,
    pub record: ModuleCheckpoint,
}

impl<'a> ModuleSession<'a> {
    pub async fn save(&self) -> Result<(), Fault> {
        self.cx.save(seal(&self.record)?).await
    }

    pub fn state(&self) -> &TfState {
        &self.record.ledger.state
    }

    /// Terraform for `inputs`, ready to plan, with the versions of the providers in use.
    pub async fn tool(
        &self,
        inputs: &Value,
        pins: &Pins,
        may_move: bool,
    ) -> Result<(TerraformCli<'a>, Pins), Fault> {
        let tool = self.stage(Config::new(inputs)?)?;
        let pins = tool.init(self.state(), pins, may_move).await?;
        Ok((tool, pins))
    }

    pub fn stage(&self, config: Config) -> Result<TerraformCli<'a>, Fault> {
        if self.record.running.is_some() || !self.record.lost.is_empty() {
            return Err(Fault::interrupted(
                "Terraform was interrupted, and its state has yet to be collected",
            ));
        }
        TerraformCli::new(self.folder, config, self.record.ledger.secret_texts())
    }

    /// Applies `plan`, which was made from `shown`, and takes the result into the ledger.
    pub async fn apply(
        &mut self,
        tool: &TerraformCli<'_>,
        shown: &TfState,
        plan: &[u8],
        apply: Apply,
    ) -> Result<(), Fault> {
        self.cx.permit().await?;
        let mut held = tool.hold_apply(shown, plan)?;
        let workspace = tool.config.surroundings.workspace.clone();
        let serial = (!shown.is_blank()).then(|| shown.serial());
        self.record.running = Some(RunningApply { process: held.id().clone(), workspace, serial, apply });
        self.record.ledger.sensitive.extend(tool.sensitive.iter().cloned());
        self.record.touched = true;
        let permitted = async {
            self.save().await?;
            self.cx.permit().await
        }
        .await;
        if let Err(fault) = permitted {
            self.record.running = None;
            return Err(fault);
        }
        self.watch(&mut held).await.map_err(self.folder.io_fault())?;
        self.collect().await
    }

    /// Waits for the apply, and reports each resource as Terraform does.
    async fn watch(&self, held: &mut HeldJob) -> io::Result<()> {
        let secrets = self.record.ledger.secrets();
        let (mut log, mut line) = (BufReader::new(File::open(self.folder.job().log_path())?), Vec::new());
        let mut ended = std::pin::pin!(held.wait());
        loop {
            let ending = tokio::select! {
                ending = &mut ended => Some(ending),
                () = sleep(Duration::from_millis(50)) => None,
            };
            while log.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                if let Some(mut note) =
                    ResourceProgress::parse(&String::from_utf8_lossy(&line)).and_then(ResourceProgress::note)
                {
                    secrets.redact_note(&mut note);
                    self.cx.note(note);
                }
                line.clear();
            }
            if let Some(ending) = ending {
                return ending;
            }
        }
    }

    /// Ends the running apply, if there is one, collects the state that it left, and returns its result.
    pub async fn collect(&mut self) -> Result<(), Fault> {
        let Some(RunningApply { process, workspace, serial, apply }) = self.record.running.clone() else {
            return Ok(());
        };
        let job = self.folder.job();
        let lost = |error| Fault::permanent(format!("cannot tell how Terraform ended: {error}"));
        job.interrupt(&process, GRACE).await.map_err(lost)?;
        let status = job.last_status().map_err(lost)?.filter(|status| matches!(status, 0 | 1));
        // A Terraform that was killed leaves its providers and provisioners running.
        let never_ran =
            status.is_none() && job.recover(&process).await.map_err(lost)? == JobResult::NotStarted;
        let log = String::from_utf8_lossy(&job.log(LOG_BYTES).map_err(lost)?).into_owned();
        let lines: Vec<_> = log.lines().filter_map(ResourceProgress::parse).collect();

        // Terraform writes `errored.tfstate` when it cannot write the other.
        let mut result = None;
        for path in [state_path(self.folder, &workspace), self.folder.stage.place("errored.tfstate")] {
            result = TfState::parse(&absent_as_default(fs::read(path)).map_err(lost)?).ok().or(result);
        }
        let before = self.state().clone();
        let result = result.filter(|result| Some(result.serial()) > serial);
        // A power cut can keep the status and lose the state.
        let is_sound = never_ran
            || (status.is_some() && (result.is_some() || process.is_of_this_boot().map_err(lost)?));
        if let Some(result) = result {
            self.record.ledger.state = apply.view.merge(&before, result);
        }
        if !is_sound {
            let is_log_whole = job.log_path().exists() && process.is_of_this_boot().map_err(lost)?;
            self.record.lost =
                reconcile(&mut self.record.ledger.state, &before, &apply, &lines, is_log_whole);
        }

        let secrets = self.record.ledger.secrets();
        let ended = match status {
            Some(0) if is_sound => Ok(()),
            Some(_) if is_sound && !job.was_stopped().map_err(lost)? => {
                Err(failure("terraform apply", &log, |text| secrets.mask(text)))
            }
            _ => Err(Fault::interrupted("Terraform was interrupted before it had finished")),
        };
        if apply.is_last && !ended.as_ref().is_err_and(Fault::may_pass) {
            self.record.verdict = Some(ended.clone());
        }
        let running = self.record.running.take();
        if let Err(fault) = self.save().await {
            self.record.running = running;
            return Err(fault);
        }
        ended
    }
}

/// Drops from `state` the instances that the log shows as deleted. Returns those that the log shows as
/// created and `state` lacks.
fn reconcile(
    state: &mut TfState,
    before: &TfState,
    apply: &Apply,
    lines: &[ResourceProgress],
    is_log_whole: bool,
) -> Vec<UnsavedInstance> {
    let before = before.without(&apply.view.hidden);
    let old = |address: &str| before.current(address).map(|old| old.own.get("attributes"));
    let is_old = |instance: &TfInstance, address: &str| {
        instance.slot.address() == address && Some(instance.own.get("attributes")) == old(address)
    };
    let deleted = lines.iter().filter(|line| line.action == "delete" && line.stage == ProgressKind::Complete);
    for address in deleted.map(|line| &line.part.address).collect::<BTreeSet<_>>() {
        state.instances.retain(|instance| !is_old(instance, address));
    }
    let mut lost = Vec::new();
    for part in &apply.making {
        let last = lines.iter().rfind(|line| line.action == "create" && line.part.address == part.address);
        let is_saved = state.current(&part.address).is_some_and(|now| !is_old(now, &part.address));
        if is_saved && !last.is_some_and(|line| line.stage == ProgressKind::Complete) {
            // Terraform may save an instance as untainted while its provisioners are still running.
            let key = TfKey { address: part.address.clone(), deposed: None };
            state.instances.iter_mut().filter(|it| it.key() == key).for_each(|it| it.set_tainted(true));
        } else if !is_saved && (last.is_some() || !is_log_whole) {
            lost.push(UnsavedInstance {
                part: last.map_or(part, |line| &line.part).clone(),
                begun: last.is_some(),
            });
        }
    }
    lost
}
