//! Drives one call on a command. `perform` and `settle` run the same loop from the last checkpoint.
//!
//! 1. No script starts before a checkpoint names its process.
//! 2. No job's records are removed before a checkpoint holds their contents.

use std::path::Path;
use std::time::Duration;

use belay_core::provider::{BackoffKind, Call, Context, Fault, FaultKind, Note, Outcome, Wait};
use tokio::time::Instant;

use super::checkpoint::{CommandCheckpoint, CommandStage, inputs, main_script};
use super::runner::Runner;
use super::spec::{CommandSpec, Script};
use super::transcript::Transcript;
use crate::supervisor::JobResult;

/// How long to keep trying a script that is dropped before it starts, as a busy `sshd` does.
const START_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandMode {
    Perform,
    /// Run nothing but `Check`.
    Settle,
}

/// Why a call stops short of its end.
enum StoppedEarly {
    /// No script of the call is running.
    Idle(Fault),
    /// A script may still be running.
    InDoubt(Fault),
}

struct CommandSession<'a> {
    call: &'a Call,
    cx: &'a dyn Context,
    runner: Runner<'a>,
    progress: CommandCheckpoint,
}

pub async fn drive(run_dir: &Path, call: &Call, cx: &dyn Context, purpose: CommandMode) -> Outcome {
    let runner = CommandSpec::new(inputs(call))
        .and_then(|spec| Runner::new(spec, &call.subject.marks, cx, run_dir, call.token.as_str()));
    let mut runner = match runner {
        Ok(runner) => runner,
        Err(fault) if cx.checkpoint().is_null() => return Outcome::Refused(fault),
        Err(fault) => return Outcome::Unknown(fault),
    };
    let progress = match CommandCheckpoint::resume(call, &runner.spec, &cx.checkpoint()) {
        Ok(progress) => progress,
        Err(fault) => return Outcome::Unknown(fault),
    };
    runner.has_been_remote = progress.jobs > 0;
    let mut session = CommandSession { call, cx, runner, progress };
    let fault = match session.walk(purpose).await {
        Ok(()) => None,
        Err(StoppedEarly::Idle(fault)) => Some(fault),
        Err(StoppedEarly::InDoubt(fault)) => return Outcome::Unknown(fault),
    };
    // Without the checkpoint, the next belay has only the job's records, so they must stay.
    if session.progress.jobs == 0 || session.save().await.is_ok() {
        session.runner.forget().await;
    }
    session.progress.outcome(call, fault)
}

impl CommandSession<'_> {
    async fn walk(&mut self, purpose: CommandMode) -> Result<(), StoppedEarly> {
        if let Some(id) = self.progress.running.take() {
            let transcript =
                self.runner.recover(self.progress.jobs, &id).await.map_err(StoppedEarly::InDoubt)?;
            self.progress.advance_recovered(self.call, &self.runner.spec, self.step(), &transcript);
        }
        // `Retries` is the bound.
        let mut retries = Wait::new(BackoffKind::Retry, Duration::MAX, "another try");
        loop {
            match &self.progress.stage {
                CommandStage::Done => return Ok(()),
                CommandStage::Failed(fault) => return Err(StoppedEarly::Idle(fault.clone())),
                CommandStage::Check => self.await_check().await?,
                CommandStage::Clear | CommandStage::Main if purpose == CommandMode::Settle => {
                    let cut_off = Fault::interrupted("belay stopped before the command had finished");
                    let fault = self.progress.last_failure.clone().unwrap_or(cut_off);
                    return Err(StoppedEarly::Idle(Fault { kind: FaultKind::Interrupted, ..fault }));
                }
                CommandStage::Clear | CommandStage::Main => {
                    if self.pause_before_retry(&mut retries).await {
                        let transcript = self.run().await?;
                        self.progress.advance(self.call, &self.runner.spec, self.step(), &transcript);
                    }
                }
            }
        }
    }

    /// Pauses before a retry. If the operation no longer wants one, the last failure stands.
    async fn pause_before_retry(&mut self, retries: &mut Wait) -> bool {
        let Some(last_failure) = self.progress.last_failure.clone() else { return true };
        if self.cx.pause(retries).await.is_err() {
            self.progress.stage = CommandStage::Failed(last_failure);
            return false;
        }
        let (retry, retries) = (self.progress.failures, self.runner.spec.retries);
        self.cx.note(Note::Message(format!("the command failed; retry {retry} of {retries}")));
        true
    }

    /// Polls `Check` until it passes or its time is up.
    async fn await_check(&mut self) -> Result<(), StoppedEarly> {
        let limit = self.runner.spec.check_limit;
        let mut wait = Wait::new(BackoffKind::Poll, limit, "`Check` to pass");
        if let Some(interval) = self.runner.spec.check_interval {
            wait = wait.between(interval, interval);
        }
        let began = Instant::now();
        while let Some(fault) = self.run().await?.fault(Script::Check, &self.runner.spec) {
            let paused =
                if began.elapsed() < limit { self.cx.pause(&mut wait).await } else { Err(fault.clone()) };
            match paused {
                Ok(()) => {}
                Err(stop) if stop.may_pass() => return Err(StoppedEarly::Idle(stop)),
                Err(_) => {
                    let message = format!("{fault} (it had {} s to pass)", limit.as_secs());
                    self.progress.fail(self.call, &self.runner.spec, Fault { message, ..fault });
                    return Ok(());
                }
            }
        }
        self.progress.stage = CommandStage::Done;
        Ok(())
    }

    /// Runs the script of the current stage.
    async fn run(&mut self) -> Result<Transcript, StoppedEarly> {
        let step = self.step();
        let mut wait = Wait::new(BackoffKind::Retry, START_LIMIT, format!("{step} to start"));
        loop {
            let transcript = self.run_job(step).await;
            self.progress.running = None;
            let transcript = transcript?;
            match transcript.fault(step, &self.runner.spec) {
                Some(fault) if transcript.ending == JobResult::NotStarted => {
                    self.cx.pause(&mut wait).await.map_err(|_| StoppedEarly::Idle(fault))?;
                }
                _ => return Ok(transcript),
            }
        }
    }

    async fn run_job(&mut self, step: Script) -> Result<Transcript, StoppedEarly> {
        // A belay that has lost the stack's lease must not touch the new holder's next job folder.
        self.cx.permit().await.map_err(StoppedEarly::Idle)?;
        let number = self.progress.jobs + 1;
        let held = self
            .runner
            .hold(number, step, &self.progress.outputs(self.call))
            .await
            .map_err(StoppedEarly::Idle)?;
        self.progress.jobs = number;
        self.progress.running = Some(held.id().clone());
        self.save().await.map_err(StoppedEarly::Idle)?;
        self.runner.reach(number, step).await.map_err(StoppedEarly::Idle)?;
        self.cx.permit().await.map_err(StoppedEarly::Idle)?;
        self.runner.run(number, held).await.map_err(StoppedEarly::InDoubt)
    }

    fn step(&self) -> Script {
        match (&self.progress.stage, main_script(self.call, &self.runner.spec)) {
            (CommandStage::Clear, _) => Script::Delete,
            (CommandStage::Main, Some(step)) => step,
            _ => Script::Check,
        }
    }

    async fn save(&self) -> Result<(), Fault> {
        self.cx.save(self.progress.to_checkpoint(self.call)?).await
    }
}
