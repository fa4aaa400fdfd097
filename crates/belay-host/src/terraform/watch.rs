//! Watches an apply while it runs: writes its journal, reports each resource, and stops it when asked.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use belay_core::provider::{Context, Fault};
use belay_core::redact::Secrets;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::journal::ApplyRecord;
use super::log::ResourceProgress;
use super::relay::{Duties, PendingRecord, Relay};
use super::stored::seal;
use crate::supervisor::{HeldJob, SupervisedJob};

/// How long a line of Terraform's may stay unrecorded.
const POLL: Duration = Duration::from_millis(25);

pub struct ApplyWatch<'a> {
    pub cx: &'a dyn Context,
    pub job: SupervisedJob,
    pub duties: &'a Duties,
    pub pending: UnboundedReceiver<PendingRecord>,
    pub journal: &'a mut Vec<ApplyRecord>,
    pub secrets: Secrets,
    /// False for the work of a rollback or a commit, which goes on whatever has stopped the deployment.
    pub may_be_stopped: bool,
}

impl ApplyWatch<'_> {
    /// Returns once Terraform has ended, and every call that it made.
    pub async fn run(mut self, mut held: HeldJob, relay: Relay) -> io::Result<()> {
        let (mut log, mut line) = (BufReader::new(File::open(self.job.log_path())?), Vec::new());
        let process = held.id().clone();
        let mut ended = pin!(async move {
            let ending = held.wait().await;
            relay.end().await;
            ending
        });
        let (mut unwanted, mut is_stopped) = (self.cx.unwanted(), false);
        loop {
            let (mut ending, mut waiting, mut must_stop) = (None, Vec::new(), false);
            tokio::select! {
                biased;
                () = &mut unwanted, if self.may_be_stopped && !is_stopped => must_stop = true,
                result = &mut ended => ending = Some(result),
                1.. = self.pending.recv_many(&mut waiting, usize::MAX) => {}
                () = sleep(POLL) => {}
            }
            // The lines come first, so that each call finds its address announced before it.
            let mut records = Vec::new();
            while log.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let progress = ResourceProgress::parse(&String::from_utf8_lossy(&line));
                if let Some(mut note) = progress.clone().and_then(ResourceProgress::note) {
                    self.secrets.redact_note(&mut note);
                    self.cx.note(note);
                }
                records.extend(progress.map(ApplyRecord::Progress));
                line.clear();
            }
            let (calls, confirmations): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
            records.extend(calls);
            let written = self.write(records).await;
            if (must_stop || written.is_err()) && !is_stopped {
                is_stopped = true;
                self.duties.is_stopping.store(true, Ordering::SeqCst);
                self.job.interrupt(&process, Duration::ZERO).await?;
            }
            // A call that has been given up no longer listens.
            confirmations.into_iter().for_each(|confirmation| drop(confirmation.send(written.clone())));
            if let Some(ending) = ending {
                return ending;
            }
        }
    }

    async fn write(&mut self, records: Vec<ApplyRecord>) -> Result<(), Fault> {
        if records.is_empty() {
            return Ok(());
        }
        let sealed = seal(&records);
        let starts_work = records.iter().any(|it| matches!(it, ApplyRecord::Asked(_) | ApplyRecord::Invoked));
        self.journal.extend(records);
        self.cx.append(sealed?).await?;
        if starts_work { self.cx.permit().await } else { Ok(()) }
    }
}
