//! Drives one operation to its end: the only place where the journal is written and calls start.
//!
//! 1. A call starts only after its intent is durable. Whatever is ready shares one write.
//! 2. If the journal cannot be written, no further call starts.
//! 3. A call in flight is awaited, never dropped: dropping a future does not stop the cloud.

mod attempt;
mod context;
mod lease_guard;
mod publisher;
mod signals;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use belay_core::converge::answer_key;
use belay_core::ids::{ObjectId, Timestamp};
use belay_core::machine::{Entry, JournalError, Machine, Report, Start};
use belay_core::model::{Failure, Object, Outputs, Recipient};
use belay_core::provider::{Fault, Journaled, Outcome};
use belay_store::{Batch, LEASE_MILLIS, Lease, Line, OperationEnd};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::control::{Progress, RunControl};
use crate::engine::Engine;
use crate::error::{Error, Result};
use attempt::Approach;
pub(crate) use context::ReadOnlyContext;
use context::{CallContext, Message};
use lease_guard::LeaseGuard;
use publisher::SnsPublisher;
pub use signals::Signal;
use signals::SignalWaiter;

/// Bounds the memory that unwritten entries take, and the time between renewals of the lease.
const LARGEST_BATCH: usize = 4096;

pub(crate) const STOPPED: &str = "it was told to stop";

/// An operation whose lease this process has just taken.
pub(crate) struct OpenOperation {
    pub lease: Lease,
    pub start: Start,
    /// Its journal so far.
    pub entries: Vec<(Timestamp, Entry)>,
    pub turn_back: bool,
    /// Told the outcome, besides the operation's own.
    pub recipients: Vec<Recipient>,
}

/// Why this process cannot go on.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    Store(#[from] belay_store::Error),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("it waits for a server that has room")]
    NoRoom,
}

struct Driver<'a> {
    engine: &'a Engine,
    control: &'a RunControl,
    lease_guard: Arc<LeaseGuard>,
    machine: Machine,
    recipients: Vec<Recipient>,
    /// When a deployment that has not committed fails.
    deadline: Option<Timestamp>,
    timeout_minutes: Option<u32>,
    unwritten: Vec<Line>,
    /// Calls to start, and checkpoints to confirm, once `unwritten` is durable.
    due: Vec<(ObjectId, Approach)>,
    confirmations: Vec<oneshot::Sender<()>>,
    /// What the outcomes in `unwritten` leave behind if they cannot be written.
    strays: Vec<Object>,
    calls: JoinSet<()>,
    in_flight: usize,
    /// Cancelled when the calls in flight should no longer be retried.
    unwanted: CancellationToken,
    sender: mpsc::UnboundedSender<Message>,
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Engine {
    pub(crate) async fn drive(&self, opening: OpenOperation, control: &RunControl) -> Result<Report> {
        let OpenOperation { lease, start, entries, turn_back, recipients: more } = opening;
        let name = start.stack.name.clone();
        let mut policy = start.operation.policy.clone();
        policy.add_recipients(&more);
        let desired =
            start.operation.task.desired().or(start.revision.as_ref().map(|revision| &revision.desired));
        let engine = self.as_parent(&start.stack, &policy, &desired.cloned().unwrap_or_default(), control);
        let resources = desired.into_iter().flat_map(|desired| &desired.bound_template.resources);
        let types =
            resources.map(|each| &each.type_name).chain(start.objects.iter().map(|each| &each.type_name));
        let types = types.filter(|_| start.stack.place.is_some()).collect::<std::collections::BTreeSet<_>>();
        if let Err(fault) = engine.learn_types(types.into_iter().cloned().collect()).await {
            control.tell(Progress::Warning(&fault.message));
        }
        let publisher = SnsPublisher::of(self, &lease.key, &start);
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut driver = Driver {
            engine: &engine,
            deadline: None,
            timeout_minutes: policy.request.timeout_minutes,
            lease_guard: Arc::new(LeaseGuard::new(self.clone(), lease)),
            machine: Machine::new(start, engine.catalog.clone()),
            unwritten: Vec::new(),
            due: Vec::new(),
            confirmations: Vec::new(),
            strays: Vec::new(),
            calls: JoinSet::new(),
            in_flight: 0,
            unwanted: CancellationToken::new(),
            recipients: policy.recipients,
            control,
            sender,
            inbox,
        };
        let outcome = match publisher.filter(|_| !control.only_begins) {
            Some(publisher) => publisher.accompany(driver.run(entries, turn_back), control).await,
            None => driver.run(entries, turn_back).await,
        };
        match outcome {
            Ok(report) => {
                control.tell(Progress::Ended(&report));
                self.deliver_notices(Some(&name), control).await;
                Ok(report)
            }
            Err(halt) => {
                driver.wind_down().await;
                Err(Error::CutOff { stack: name, cause: halt.to_string() })
            }
        }
    }
}

impl Driver<'_> {
    async fn run(
        &mut self,
        entries: Vec<(Timestamp, Entry)>,
        turn_back: bool,
    ) -> std::result::Result<Report, Halt> {
        let is_resumed = !entries.is_empty();
        self.replay(entries, turn_back)?;
        // The write tells whether it was asked to stop while nobody ran it.
        if is_resumed || self.control.only_begins {
            self.flush().await?;
        }
        if self.control.only_begins {
            return Err(Halt::NoRoom);
        }
        let mut nudges = self.engine.nudge.subscribe();
        let mut renewal = tokio::time::interval(Duration::from_millis(LEASE_MILLIS as u64 / 4));
        renewal.set_missed_tick_behavior(MissedTickBehavior::Delay);
        renewal.reset();
        loop {
            self.decide().await?;
            self.flush().await?;
            if let Some(report) = self.machine.report() {
                return Ok(report);
            }
            self.launch();
            if self.must_stop() {
                continue;
            }
            tokio::select! {
                biased;
                () = self.control.stop.cancelled(), if self.machine.can_stop() => {}
                _ = renewal.tick() => self.lease_guard.renew().map(drop)?,
                Ok(()) = nudges.changed() => self.lease_guard.renew().map(drop)?,
                Some(message) = self.inbox.recv() => self.take(message)?,
            }
            while let Ok(message) = self.inbox.try_recv() {
                self.take(message)?;
            }
        }
    }

    fn replay(&mut self, entries: Vec<(Timestamp, Entry)>, turn_back: bool) -> std::result::Result<(), Halt> {
        let began = entries.first().map_or_else(|| self.engine.host.now(), |(time, _)| *time);
        self.deadline = self.timeout_minutes.map(|minutes| Timestamp(began.0 + i64::from(minutes) * 60_000));
        for (time, entry) in &entries {
            self.machine.apply(entry, *time)?;
        }
        // Those changes were written with their entries.
        self.machine.take_changes();
        self.due.extend(self.machine.open_objects().map(|object| (object.clone(), Approach::Settle)));
        self.record(if entries.is_empty() { Entry::Began } else { Entry::Resumed })?;
        if turn_back && self.machine.can_stop() {
            self.record(Entry::Stopped { reason: "it was interrupted, and told to go no further".into() })?;
        } else if turn_back && self.machine.is_committed() {
            self.control.tell(Progress::Warning("it was past its commit, so it can only be finished"));
        }
        Ok(())
    }

    fn must_stop(&self) -> bool {
        (self.control.stop.is_cancelled() || self.lease_guard.is_asked_to_stop()) && self.machine.can_stop()
    }

    /// Records everything that can happen without waiting.
    async fn decide(&mut self) -> std::result::Result<(), Halt> {
        if self.machine.is_advancing()
            && self.deadline.is_some_and(|deadline| deadline <= self.engine.host.now())
        {
            let fault = Fault::permanent("Stack creation time exceeded the specified timeout");
            self.record(Entry::Failed(Failure { logical_id: None, fault }))?;
        }
        loop {
            if self.must_stop() {
                self.record(Entry::Stopped { reason: STOPPED.into() })?;
            }
            let Some(mut entry) = self.machine.next(self.control.parallel) else { return Ok(()) };
            if let Entry::Committed { outputs } | Entry::Held { outputs } = &entry
                && let Some(fault) = self.reserve(outputs).await?
            {
                entry = Entry::Failed(Failure { logical_id: None, fault });
            }
            if self.unwritten.len() >= LARGEST_BATCH {
                self.flush().await?;
            }
            self.record(entry)?;
        }
    }

    /// Why the stack cannot commit with these outputs, if it cannot. A held one has reserved them already.
    async fn reserve(&mut self, outputs: &Outputs) -> std::result::Result<Option<Fault>, Halt> {
        let (stack, lease) = (self.machine.stack(), self.lease_guard.lease());
        let has_exports =
            outputs.values().chain(stack.outputs.values()).any(|each| !each.export_name.is_null());
        if !has_exports || stack.held.is_some() {
            return Ok(None);
        }
        match self
            .engine
            .retry_store(self.control, |store, _, _| store.reserve_exports(lease, stack, outputs))
            .await
        {
            Err(belay_store::Error::Export(cause)) => Ok(Some(Fault::permanent(cause))),
            reserved => Ok(reserved.map(|()| None)?),
        }
    }

    fn record(&mut self, entry: Entry) -> std::result::Result<(), Halt> {
        let (position, time) = (self.machine.length(), self.engine.host.now());
        let event = self.machine.apply(&entry, time)?;
        match &entry {
            // The machine answered it by itself.
            Entry::Ended { object, .. } => drop(self.due.pop_if(|(due, _)| due == object)),
            _ => self.due.extend(entry.opens().map(|object| (object.clone(), Approach::Perform))),
        }
        self.unwritten.push(Line { position, time, entry, event });
        Ok(())
    }

    async fn flush(&mut self) -> std::result::Result<(), Halt> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let (changes, report) = (self.machine.take_changes(), self.machine.report());
        let ending = report.as_ref().map(|report| OperationEnd {
            report,
            recipients: &self.recipients,
            notice: crate::notify::notice(report),
        });
        self.lease_guard
            .append(
                &Batch { stack_name: &self.machine.stack().name, lines: &self.unwritten, changes, ending },
                self.control,
            )
            .await?;
        self.strays.clear();
        for event in self.unwritten.drain(..).filter_map(|line| line.event) {
            self.control.tell(Progress::Event(&event));
        }
        // A call that has ended meanwhile no longer listens.
        for confirmation in self.confirmations.drain(..) {
            let _ = confirmation.send(());
        }
        Ok(())
    }

    fn launch(&mut self) {
        if !self.machine.wants_progress() {
            self.unwanted.cancel();
        } else if self.unwanted.is_cancelled() {
            self.unwanted = CancellationToken::new();
        }
        while self.calls.try_join_next().is_some() {}
        for (owner, questions) in self.machine.take_questions() {
            let (engine, sender) = (self.engine.clone(), self.sender.clone());
            self.calls.spawn(async move {
                let answers = engine.resolve(questions).await.map(|answers| {
                    answers.into_iter().map(|(question, value)| (answer_key(&question), value)).collect()
                });
                // A driver that has given up no longer listens.
                drop(sender.send(Message::Answered { owner, answers }));
            });
        }
        for (object, approach) in std::mem::take(&mut self.due) {
            let Some(open) = self.machine.open_call(&object) else { continue };
            let approach = if open.settle_only { Approach::SettleOnly } else { approach };
            let cx = CallContext {
                object,
                secrets: open.secrets,
                checkpoint: open.checkpoint.into(),
                lease_guard: self.lease_guard.clone(),
                unwanted: self.unwanted.clone(),
                sender: self.sender.clone(),
                logical_id: open.call.subject.marks.logical_id.clone(),
                control: self.control.clone(),
                pacer: ReadOnlyContext::new(self.engine),
            };
            let provider = self.engine.catalog.provider(&open.type_name);
            #[allow(clippy::disallowed_methods, reason = "`flush` has just made the intent durable")]
            let call = Journaled::assume_durable(open.call);
            let (key, serial) = (&self.lease_guard.lease().key, self.machine.stack().serial);
            let waiter = open.signals.map(|signals| SignalWaiter {
                engine: self.engine.clone(),
                key: key.clone(),
                serial,
                signals,
            });
            self.in_flight += 1;
            self.calls.spawn(async move {
                let began = tokio::time::Instant::now();
                let outcome = match provider {
                    Some(provider) => {
                        let attempts =
                            AssertUnwindSafe(attempt::until_known(&*provider, &call, &cx, approach));
                        attempts
                            .catch_unwind()
                            .await
                            .unwrap_or_else(|_| Outcome::Unknown(Fault::permanent("its provider crashed")))
                    }
                    None => attempt::without_provider(&open.type_name, approach),
                };
                cx.control.tell(Progress::Called { type_name: &open.type_name, took: began.elapsed() });
                cx.end(match (outcome, waiter) {
                    (Outcome::Applied(observed), Some(waiter)) => {
                        match waiter.keep(&call.subject.marks.logical_id, &cx, &cx.unwanted).await {
                            Ok(()) => Outcome::Applied(observed),
                            Err(fault) => Outcome::Partial(Some(observed), fault),
                        }
                    }
                    (outcome, _) => outcome,
                });
            });
        }
    }

    fn take(&mut self, message: Message) -> std::result::Result<(), Halt> {
        let entry = match message {
            Message::Checkpoint { object, data, confirmation } => {
                self.confirmations.push(confirmation);
                Entry::Checkpoint { object, data }
            }
            Message::Answered { owner, answers } => Entry::Answered { owner, answers },
            Message::Note { object, note } => Entry::Noted { object, note },
            Message::Ended { object, outcome } => {
                self.note_ending(&object, &outcome);
                Entry::Ended { object, outcome }
            }
        };
        self.record(entry)
    }

    fn note_ending(&mut self, object: &ObjectId, outcome: &Outcome) {
        self.in_flight -= 1;
        self.strays.extend(self.machine.stray(object, outcome, self.engine.host.now()));
    }

    /// Waits for the calls in flight. If another process has the stack by then, what they did is
    /// listed for it; otherwise recovery will settle them.
    async fn wind_down(&mut self) {
        self.lease_guard.end();
        self.unwanted.cancel();
        self.confirmations.clear();
        while self.in_flight > 0 {
            match self.inbox.recv().await {
                Some(Message::Ended { object, outcome }) => self.note_ending(&object, &outcome),
                Some(_) => {}
                None => break,
            }
        }
        if let Err(error) = self.lease_guard.hand_back(&self.machine.stack().name, &self.strays) {
            self.control.tell(Progress::Warning(&format!("the stack could not be released: {error}")));
        }
    }
}
