//! Runs belay's commands as processes that come and go, in one world with one store.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use belay_core::Value;
use belay_core::machine::Report;
use belay_core::model::{OperationPolicy, Recipient};
use belay_core::outside::{Accounts, AssumeTarget};
use belay_engine::{Engine, Error, Plan, Progress, Recovery, Result, RunControl, Source};
use belay_store::{KeySource, LEASE_MILLIS, SecretCipher, Sqlite, Store};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::cloud::Cloud;
use crate::design::{Design, SECRET};
use crate::process::{Connection, Credentials, Mishap, Process, Shared, lock};

pub const STACK: &str = "story";

#[derive(Clone, Debug)]
pub enum Command {
    Deploy(Design, OperationPolicy),
    Destroy,
    Recover { rollback: bool },
    Sweep { retained: bool },
    Set(crate::fleet::Errand),
}

pub struct World {
    shared: Arc<Shared>,
    pub parallel: usize,
    pids: u32,
    /// Processes that were paused, and what they were doing.
    sleepers: Vec<(Arc<Process>, Running)>,
}

type Running = Pin<Box<dyn Future<Output = Result<Option<Report>>>>>;

#[expect(clippy::large_enum_variant, reason = "one is made for each command")]
pub enum Ending {
    Returned(Result<Option<Report>>),
    Struck,
}

pub fn trace(line: impl FnOnce() -> String) {
    if std::env::var_os("BELAY_SEED").is_some() {
        eprintln!("{}", line());
    }
}

impl World {
    pub fn new(rng: Rng) -> World {
        let database = Mutex::new(Sqlite::in_memory().expect("SQLite opens"));
        let shared = Arc::new(Shared {
            cloud: Mutex::new(Cloud::new(rng)),
            database,
            dead: Mutex::default(),
            epoch: Instant::now(),
        });
        let mut world = World { shared, parallel: 64, pids: 0, sleepers: Vec::new() };
        world.engine();
        world
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        lock(&self.shared.cloud)
    }

    fn spawn(&mut self, doom: Option<(usize, Mishap)>) -> (Arc<Process>, Engine) {
        self.pids += 1;
        let process = Arc::new(Process::new(self.shared.clone(), self.pids, doom));
        let vault = SecretCipher::new(KeySource::Hex("ab".repeat(32)));
        let store = Store::open(Box::new(Connection(process.clone())), vault).expect("the store opens");
        let cloud = Credentials::at_home(process.clone()).visit(&AssumeTarget::default());
        (process.clone(), Engine::new(Arc::new(store), Arc::new(Vec::new()), process, cloud))
    }

    /// For reading.
    pub fn engine(&mut self) -> Engine {
        self.spawn(None).1
    }

    pub async fn plan(&mut self, design: &Design, policy: OperationPolicy) -> Result<Plan> {
        plan(&self.engine(), design, policy, &RunControl::default()).await
    }

    pub async fn run(&mut self, command: Command, doom: Option<(usize, Mishap)>) -> Ending {
        trace(|| format!("--- {command:?}, doomed at {doom:?}"));
        let (process, engine) = self.spawn(doom);
        let observer = Arc::new(|progress: Progress<'_>| {
            if let Progress::Event(event) = progress {
                assert!(!format!("{event:?}").contains(SECRET), "a secret shows in {event:?}");
                trace(|| {
                    format!(
                        "{} {} {:?} {:?}",
                        event.logical_id, event.status, event.physical_id, event.reason
                    )
                });
            }
        });
        let control = RunControl { parallel: self.parallel, observer, ..RunControl::default() };
        let mut running: Running = Box::pin(execute(engine, command, control.clone()));
        let mut struck = process.struck.subscribe();
        let mishap = tokio::select! {
            biased;
            result = &mut running => {
                lock(&self.shared.dead).push(process.pid);
                return if process.struck.borrow().is_some() { Ending::Struck } else { Ending::Returned(result) };
            }
            mishap = async { *struck.wait_for(Option::is_some).await.expect("the process is held") } => mishap,
        };
        match mishap {
            Some(Mishap::Pause) => {
                process.is_paused.send_replace(true);
                self.sleepers.push((process, running));
                sleep(Duration::from_millis(3 * LEASE_MILLIS as u64)).await;
                return Ending::Struck;
            }
            Some(Mishap::Signal) => {
                control.stop.cancel();
                drop(running.await);
            }
            Some(Mishap::DiskFull) => drop(running.await),
            Some(Mishap::Kill) | None => drop(running),
        }
        lock(&self.shared.dead).push(process.pid);
        Ending::Struck
    }

    /// Lets the paused processes run to their ends. Answers whether there were any.
    pub async fn wake(&mut self) -> bool {
        let sleepers = std::mem::take(&mut self.sleepers);
        let any = !sleepers.is_empty();
        self.cloud().is_disturbed |= any;
        for (process, running) in sleepers {
            process.is_paused.send_replace(false);
            let result = running.await;
            trace(|| {
                format!(
                    "--- woke: {:?}",
                    result.as_ref().map(|report| report.as_ref().map(|report| report.verdict))
                )
            });
            self.cloud().fired.extend(matches!(result, Err(Error::CutOff { .. })).then_some("fenced"));
            lock(&self.shared.dead).push(process.pid);
        }
        any
    }
}

fn told(policy: OperationPolicy) -> OperationPolicy {
    OperationPolicy { recipients: vec![Recipient::Url(Value::from("http://hook").into_secret())], ..policy }
}

async fn plan(
    engine: &Engine,
    design: &Design,
    policy: OperationPolicy,
    control: &RunControl,
) -> Result<Plan> {
    let source = Source::template("story".into(), design.template().as_bytes(), "/".into(), BTreeMap::new())
        .map_err(Error::Template)?;
    let prepared = engine.prepare(STACK, source, control).await?;
    Ok(engine.plan(prepared, told(policy), control).await?.0)
}

async fn execute(engine: Engine, command: Command, control: RunControl) -> Result<Option<Report>> {
    let mut last = None;
    match command {
        Command::Deploy(design, policy) => {
            last = engine.apply(plan(&engine, &design, policy, &control).await?, &control).await?
        }
        Command::Destroy => {
            if let Some(destruction) = engine.plan_destroy(STACK, told(OperationPolicy::default())).await? {
                last = Some(engine.destroy(destruction, &control).await?);
            }
        }
        Command::Recover { rollback } => {
            engine.deliver_notices(None, &control).await;
            for record in engine.unfinished(None).await? {
                last =
                    engine.recover(&record, &Recovery { rollback, ..Recovery::default() }, &control).await?;
            }
        }
        Command::Set(errand) => errand.run(&engine, &control).await?,
        Command::Sweep { retained } => {
            for sweep in engine.plan_sweep(None, retained)? {
                last = engine.sweep(&sweep, told(OperationPolicy::default()), &control).await?.pop();
            }
        }
    }
    Ok(last)
}
