//! Runs one call's scripts, here or over ssh, as numbered jobs in a folder of the call's own.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::{Context, Fault, Note, OwnershipTags};
use belay_core::redact::Secrets;
use rustix::process::Signal;

use super::log_limit;
use super::spec::{CommandSpec, Script};
use super::ssh::{ANSWER_BYTES, Remote, SshReply};
use super::transcript::{LOG_BYTES, OUTPUTS_BYTES, ScriptOutputs, Transcript};
use crate::process::ProcessId;
use crate::supervisor::{
    HeldJob, JobResult, Launch, StopSignal, SupervisedJob, make_private_folder, remove_folder,
};

const STOP: StopSignal = StopSignal { signal: Signal::TERM, grace: Duration::from_secs(5) };

/// A script may have secrets substituted into it, so it never stands on a command line.
const RUN_SCRIPT: &str = "eval \"unset BELAY_SCRIPT; $BELAY_SCRIPT\"";

/// How long to try to get back to a host on which a script may be running.
const RECONNECT_LIMIT: Duration = Duration::from_secs(120);

/// How long to try to clean up on a host, which the script may well have shut down.
const FORGET_LIMIT: Duration = Duration::from_secs(3);

pub struct Runner<'a> {
    pub spec: CommandSpec<'a>,
    marks: &'a OwnershipTags,
    cx: &'a dyn Context,
    name: String,
    folder: PathBuf,
    /// The remote host may hold records of this call.
    pub has_been_remote: bool,
    /// The AWS keys that the last script was given.
    keys: Secrets,
}

impl<'a> Runner<'a> {
    /// `name` is unique to the call, and is safe in a path.
    pub fn new(
        spec: CommandSpec<'a>,
        marks: &'a OwnershipTags,
        cx: &'a dyn Context,
        run_dir: &Path,
        name: &str,
    ) -> Result<Runner<'a>, Fault> {
        let folder = std::path::absolute(run_dir.join(name))
            .map_err(|error| Fault::permanent(format!("cannot find `{}`: {error}", run_dir.display())))?;
        Ok(Runner {
            spec,
            marks,
            cx,
            name: name.to_owned(),
            folder,
            has_been_remote: false,
            keys: Secrets::default(),
        })
    }

    /// Sets up job `number`, which runs nothing until it is given to [`Runner::run`].
    pub async fn hold(
        &mut self,
        number: u32,
        step: Script,
        outputs: &ScriptOutputs,
    ) -> Result<HeldJob, Fault> {
        let script = self.spec.script(step).ok_or_else(|| Fault::permanent(format!("{step} is missing")))?;
        let mut environment = self.spec.environment();
        // Another host has its own credentials.
        let mut aws = if self.spec.target.is_none() { self.cx.environment().await? } else { Vec::new() };
        leave_to_script(&mut aws, &environment);
        self.keys = Secrets::within(aws.iter().map(|(_, value)| value));
        // In capitals too, as shell variables usually are, unless another key is spelled so.
        let capitals = outputs.iter().map(|(key, value)| (key.to_ascii_uppercase(), value));
        let capitals = capitals.filter(|(capitals, _)| !outputs.contains_key(capitals));
        let spellings = capitals.chain(outputs.iter().map(|(key, value)| (key.clone(), value)));
        environment.extend(spellings.map(|(key, value)| (format!("BELAY_OUTPUT_{key}"), value.clone())));
        environment.extend([
            ("BELAY_STACK".to_owned(), self.marks.stack.clone()),
            ("BELAY_LOGICAL_ID".to_owned(), self.marks.logical_id.clone()),
            ("BELAY_SCRIPT".to_owned(), script),
        ]);
        let job = self.job(number);
        let cannot_start = |error: io::Error| {
            Fault::permanent(format!("cannot start {step} from `{}`: {error}", self.folder.display()))
        };
        let launch = if let Some(remote) = self.remote(number) {
            let mut arguments = vec![self.directory().to_owned(), RUN_SCRIPT.to_owned()];
            arguments.extend(environment.iter().map(|(name, value)| format!("{name}={value}")));
            let input = Some(remote.request("run", &arguments));
            Launch { program: remote.program(), environment: Vec::new(), directory: ".".into(), input }
        } else {
            let mut directory = PathBuf::from(self.directory());
            if !directory.is_dir() {
                if step != Script::Delete {
                    return Err(self.spec.missing_directory(step));
                }
                directory = self.folder.join(format!("empty-{number}"));
                make_private_folder(&directory).map_err(cannot_start)?;
            }
            environment.push(("BELAY_OUTPUT".to_owned(), job.report_path().to_string_lossy().into_owned()));
            environment.push(("PWD".to_owned(), directory.to_string_lossy().into_owned()));
            let mut program = vec!["/usr/bin/env".to_owned()];
            for (name, value) in aws {
                match value.expose_text() {
                    Some(text) => environment.push((name, text.into_owned())),
                    None if std::env::var_os(&name).is_some() => program.extend(["-u".to_owned(), name]),
                    None => {}
                }
            }
            program.extend(["/bin/sh", "-c", RUN_SCRIPT].map(String::from));
            Launch { program, environment, directory, input: None }
        };
        job.hold(launch).map_err(cannot_start)
    }

    /// Waits until the host can take job `number`.
    pub async fn reach(&mut self, number: u32, step: Script) -> Result<(), Fault> {
        let Some(remote) = self.remote(number) else { return Ok(()) };
        let needed = if step == Script::Delete { "/" } else { self.directory() };
        if !remote.prepare(needed, self.spec.timeout, self.cx).await? {
            return Err(self.spec.missing_directory(step));
        }
        self.has_been_remote = true;
        Ok(())
    }

    /// An `Err` means that the script may still be running.
    pub async fn run(&self, number: u32, held: HeldJob) -> Result<Transcript, Fault> {
        let job = self.job(number);
        let ending = log_limit::while_running(&job, held, self.spec.timeout, self.cx).await;
        self.transcript(number, ending).await
    }

    /// Like [`Runner::run`], for a job that an earlier belay started. If it still runs, it is ended.
    pub async fn recover(&self, number: u32, id: &ProcessId) -> Result<Transcript, Fault> {
        self.transcript(number, self.job(number).recover(id).await).await
    }

    /// Removes every job's records, which may hold secrets that a script printed.
    pub async fn forget(&self) {
        if let Err(error) = remove_folder(&self.folder) {
            self.cx.note(Note::Message(format!("cannot remove `{}`: {error}", self.folder.display())));
        }
        if let Some(remote) = self.remote(0).filter(|_| self.has_been_remote)
            && let Err(fault) = remote.forget(FORGET_LIMIT, self.cx).await
        {
            let message =
                format!("`belay-{}` may be left in the host's temporary folder: {fault}", self.name);
            self.cx.note(Note::Message(message));
        }
    }

    async fn transcript(&self, number: u32, ending: io::Result<JobResult>) -> Result<Transcript, Fault> {
        let lost = |error: io::Error| Fault::permanent(format!("cannot tell how the command ended: {error}"));
        let job = self.job(number);
        let log = job.log(LOG_BYTES).map_err(lost)?;
        let Some(remote) = self.remote(number) else {
            let outputs = job.report(OUTPUTS_BYTES).map_err(lost)?;
            let log = self.keys.mask(&String::from_utf8_lossy(&log)).into_bytes();
            return Ok(Transcript { ending: ending.map_err(lost)?, outputs, log });
        };

        // Only the local `ssh` has ended. Even if its output is lost, the remote host knows how the script
        // ended.
        let answered =
            SshReply::parse(&job.report(ANSWER_BYTES).map_err(lost)?).map(SshReply::into_transcript);
        let mut transcript = match (&ending, answered) {
            (Ok(JobResult::NotStarted), _) => {
                Transcript { ending: JobResult::NotStarted, outputs: Vec::new(), log: Vec::new() }
            }
            (_, Some(success)) if success.ending == JobResult::Exited(0) => success,
            (_, answered) => remote
                .collect(RECONNECT_LIMIT.min(self.spec.timeout), self.cx)
                .await
                .map(|collected| answered.unwrap_or(collected))?,
        };
        match (transcript.ending, ending) {
            (JobResult::CutOff | JobResult::NotStarted, Ok(JobResult::TimedOut)) => {
                transcript.ending = JobResult::TimedOut
            }
            (JobResult::NotStarted, _) => transcript.log = log,
            _ => {}
        }
        Ok(transcript)
    }

    fn directory(&self) -> &str {
        self.spec.directory.as_deref().unwrap_or(".")
    }

    fn job(&self, number: u32) -> SupervisedJob {
        SupervisedJob::new(self.folder.join(number.to_string()), STOP)
    }

    fn remote(&self, job: u32) -> Option<Remote<'_>> {
        Some(Remote { target: self.spec.target.as_ref()?, call: &self.name, job, grace: STOP.grace })
    }
}

/// A script that sets its `own` region, or its own credentials, gets none of the stack's to mix with them.
fn leave_to_script(aws: &mut Vec<(String, Value)>, own: &[(String, String)]) {
    let is_region = |name: &str| name.ends_with("_REGION");
    let own: Vec<_> = own.iter().map(|(name, _)| name.as_str()).collect();
    let sets_region = own.contains(&"AWS_REGION") || own.contains(&"AWS_DEFAULT_REGION");
    let sets_credentials = own.contains(&"AWS_PROFILE") || own.contains(&"AWS_ACCESS_KEY_ID");
    aws.retain(|(name, _)| {
        !own.contains(&name.as_str()) && !if is_region(name) { sets_region } else { sets_credentials }
    });
}
