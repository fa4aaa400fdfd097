//! The applies that one call runs.
//!
//! 1. No apply starts before a checkpoint names its process and all that it may create.
//! 2. No apply's files are removed before a checkpoint holds the state that it left.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::{Action, Call, Context, Fault};
use belay_core::redact::Secrets;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::calls::tie;
use super::checkpoint::{Apply, ModuleCheckpoint, RunningApply};
use super::cli::{LOG_BYTES, TerraformCli, secrets, state_path};
use super::config::{Config, Pins};
use super::folder::WorkingFolder;
use super::journal::ApplyRecord;
use super::log::{ResourceProgress, failure};
use super::named_types::is_listed;
use super::relay::{Duties, Findings};
use super::replay::{replay_calls, replay_lines};
use super::state::TfState;
use super::stored::seal;
use super::watch::ApplyWatch;
use crate::process::Liveness;
use crate::supervisor::{JobResult, absent_as_default};

/// How long a Terraform that has lost its belay has to save its state once it is interrupted.
const GRACE: Duration = Duration::from_secs(300);

pub struct ModuleSession<'a> {
    pub call: &'a Call,
    pub cx: &'a dyn Context,
    pub folder: &'a WorkingFolder,
    pub record: ModuleCheckpoint,
    /// The credentials and ephemeral values that an apply has been given.
    pub ephemeral: Vec<String>,
}

/// What is left of a Terraform that has ended.
#[derive(Default)]
struct Remains {
    /// Its exit status, if it ended by itself.
    status: Option<i32>,
    /// The state that it saved, if that is newer than the one that it was given.
    state: Option<TfState>,
    /// It has saved every result that reached it.
    is_sound: bool,
    was_stopped: bool,
    /// `None` if some of it may be missing.
    log: Option<String>,
}

impl<'a> ModuleSession<'a> {
    pub async fn save(&self) -> Result<(), Fault> {
        self.cx.save(seal(&self.record)?).await
    }

    pub fn state(&self) -> &TfState {
        &self.record.ledger.state
    }

    pub fn secrets(&self) -> Secrets {
        secrets(self.record.ledger.secret_texts().into_iter().chain(self.ephemeral.iter().cloned()))
    }

    /// Terraform for `inputs`, ready to plan, with the versions of the providers in use.
    pub async fn tool(
        &self,
        inputs: &Value,
        pins: &Pins,
        may_move: bool,
    ) -> Result<(TerraformCli<'a>, Pins), Fault> {
        let mut tool = self.stage(inputs)?;
        let pins = tool.init(self.state(), pins, may_move).await?;
        Ok((tool, pins))
    }

    pub fn stage(&self, inputs: &Value) -> Result<TerraformCli<'a>, Fault> {
        if self.record.running.is_some() || !self.record.lost.is_empty() {
            return Err(Fault::interrupted(
                "Terraform was interrupted, and its state has yet to be collected",
            ));
        }
        let (mut config, ledger) = (Config::new(inputs)?, &self.record.ledger);
        match (&self.call.action, ledger.layers.last()) {
            (Action::Update { to, .. }, _) if !self.call.approval.undoing => config.renew_ephemeral(to),
            (_, Some(latest)) => config.renew_ephemeral(&latest.inputs),
            (_, None) => {}
        }
        let mut tool = TerraformCli::new(self.folder, config, ledger.secret_texts())?;
        tool.is_undoing = self.call.approval.undoing;
        Ok(tool)
    }

    /// Applies `plan`, which was made from `shown`, and takes the result into the ledger.
    pub async fn apply(
        &mut self,
        tool: &TerraformCli<'_>,
        shown: &TfState,
        plan: &[u8],
        apply: Apply,
    ) -> Result<(), Fault> {
        let may_be_stopped = !self.call.approval.undoing && self.call.action != Action::Finish;
        if may_be_stopped && timeout(Duration::ZERO, self.cx.unwanted()).await.is_ok() {
            return Err(Fault::interrupted("Terraform was not started, since the deployment is stopping"));
        }
        self.cx.permit().await?;
        let listed = self.state().managed().filter(|instance| is_listed(&instance.slot.type_name));
        let held = listed.map(|instance| (instance.slot.type_name.clone(), instance.attributes())).collect();
        let (journal, pending) = mpsc::unbounded_channel();
        let duties = Arc::new(Duties {
            journal: Some(journal),
            ..tool.duties(Findings { held, ..Findings::default() })
        });
        let relay = tool.relay(duties.clone()).await?;
        let held = tool.hold_apply(shown, plan, &relay)?;
        self.record.running = Some(RunningApply {
            process: held.id().clone(),
            workspace: tool.config.surroundings.workspace.clone(),
            serial: (!shown.is_blank()).then(|| shown.serial()),
            apply,
            needs_relay: !relay.schemas.is_empty(),
        });
        self.record.ledger.sensitive.extend(tool.sensitive.iter().cloned());
        self.ephemeral.extend(tool.ephemeral.iter().cloned());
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
        let (cx, job, secrets) = (self.cx, self.folder.job(), self.secrets());
        let journal = &mut self.record.journal;
        let watch = ApplyWatch { cx, job, duties: &duties, pending, journal, secrets, may_be_stopped };
        watch.run(held, relay).await.map_err(self.folder.io_fault())?;
        self.collect(true).await
    }

    /// Ends the running apply, if there is one, takes in what it did, and returns its result.
    pub async fn collect(&mut self, was_watched: bool) -> Result<(), Fault> {
        let Some(running) = self.record.running.clone() else { return Ok(()) };
        let lost = |error| Fault::permanent(format!("cannot tell how Terraform ended: {error}"));
        let remains = self.remains(&running).await.map_err(lost)?;
        let secrets_before = self.record.ledger.secret_texts();
        self.take_in(&running.apply, &remains);

        let secrets =
            secrets([secrets_before, self.record.ledger.secret_texts(), self.ephemeral.clone()].concat());
        // A Terraform that lost its relay has failed for that reason alone.
        let has_failed = remains.is_sound && !remains.was_stopped && (was_watched || !running.needs_relay);
        let ended = match remains.status {
            Some(0) if remains.is_sound => Ok(()),
            Some(_) if has_failed => {
                Err(failure("terraform apply", remains.log.as_deref().unwrap_or_default(), |text| {
                    secrets.mask(text)
                }))
            }
            _ => Err(Fault::interrupted("Terraform was interrupted before it had finished")),
        };
        if running.apply.is_last && !ended.as_ref().is_err_and(Fault::may_pass) {
            self.record.verdict = Some(ended.clone());
        }
        self.record.running = None;
        if let Err(fault) = self.save().await {
            self.record.running = Some(running);
            return Err(fault);
        }
        self.record.journal.clear();
        ended
    }

    async fn remains(&self, running: &RunningApply) -> std::io::Result<Remains> {
        let (job, process) = (self.folder.job(), &running.process);
        // Wherever that Terraform is, it has no relay any more, so the journal has all that its providers did.
        if process.liveness() == Liveness::Elsewhere && !job.log_path().exists() {
            return Ok(Remains::default());
        }
        job.interrupt(process, GRACE).await?;
        let status = job.last_status()?.filter(|status| matches!(status, 0 | 1));
        // A Terraform that was killed leaves its provisioners running.
        let never_ran = status.is_none() && job.recover(process).await? == JobResult::NotStarted;
        // Terraform writes `errored.tfstate` when it cannot write the other.
        let mut state = None;
        for path in [state_path(self.folder, &running.workspace), self.folder.stage.place("errored.tfstate")]
        {
            state = TfState::parse(&absent_as_default(fs::read(path))?).ok().or(state);
        }
        let state = state.filter(|state| Some(state.serial()) > running.serial);
        // A power cut can keep the status, and lose the state or the end of the log.
        let is_whole = process.is_of_this_boot()?;
        let is_sound = never_ran || (status.is_some() && (state.is_some() || is_whole));
        let log = String::from_utf8_lossy(&job.log(LOG_BYTES)?).into_owned();
        let log = (is_sound || (is_whole && job.log_path().exists())).then_some(log);
        Ok(Remains { status, state, is_sound, was_stopped: job.was_stopped()?, log })
    }

    fn take_in(&mut self, apply: &Apply, remains: &Remains) {
        let ModuleCheckpoint { ledger, lost, journal, .. } = &mut self.record;
        let (calls, shown) = (tie(&apply.steps, journal), apply.view.show(&ledger.state));
        if let Some(layer) = ledger.layers.last_mut() {
            apply.note_calls(&calls, layer);
            layer.has_run_action |= journal.iter().any(|record| matches!(record, ApplyRecord::Invoked));
        }
        let mut result = remains.state.clone().unwrap_or_else(|| shown.clone());
        if remains.status != Some(0) || !remains.is_sound {
            *lost = replay_calls(&mut result, &calls, remains.is_sound);
        }
        if !remains.is_sound {
            let steps: BTreeMap<_, _> = apply.steps.iter().map(|step| (step.slot.address(), step)).collect();
            let logged: Vec<_> =
                remains.log.iter().flat_map(|log| log.lines().filter_map(ResourceProgress::parse)).collect();
            let recorded = journal
                .iter()
                .filter_map(|it| if let ApplyRecord::Progress(line) = it { Some(line) } else { None });
            let is_unrelayed = |address: &String| steps.get(address).is_none_or(|step| !step.is_relayed());
            let lines: Vec<_> =
                recorded.chain(&logged).filter(|line| is_unrelayed(&line.part.address)).collect();
            // Terraform does not wait for its lines to be recorded. One that is missed matters only if the
            // instance has something to clean up.
            let counts_unseen = |address: &String| {
                remains.log.is_none() && steps.get(address).is_none_or(|step| step.has_destroy_provisioner)
            };
            let making = apply.making.iter().filter(|part| is_unrelayed(&part.address));
            let making: Vec<_> = making.map(|part| (part, counts_unseen(&part.address))).collect();
            lost.extend(replay_lines(&mut result, &shown, &making, &lines));
        }
        if !result.is_blank() {
            ledger.state = apply.view.merge(&ledger.state, result);
        }
    }
}
