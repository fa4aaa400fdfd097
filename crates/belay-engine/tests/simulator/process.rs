//! One run of belay: a host and a database connection that can die or freeze at any write.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::ids::Timestamp;
use belay_core::model::Recipient;
use belay_core::outside::{Host, Owner};
use belay_core::provider::Fault;
use belay_core::verification::CheckCommand;
use belay_store::{Access, BucketDialect, Cell, Dialect, Error, Result, Row, Sqlite};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::bucket::ModelBucket;
use crate::cloud::Cloud;
use crate::design::SECRET;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What outlives any process.
pub struct Shared {
    pub cloud: Mutex<Cloud>,
    pub database: Mutex<Sqlite>,
    /// Holds the store in the place of `database`, if it is set.
    pub bucket: Option<Arc<ModelBucket>>,
    pub dead: Mutex<Vec<u32>>,
    /// How many crash points all processes have passed.
    pub points: watch::Sender<usize>,
    pub epoch: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Kill,
    /// Writes fail, but the process lives to notice.
    DiskFull,
    /// The process freezes until its lease has long run out.
    Pause,
    /// Ctrl-C.
    Signal,
}

impl Interruption {
    pub fn name(self) -> &'static str {
        match self {
            Interruption::Kill => "kill",
            Interruption::DiskFull => "full disk",
            Interruption::Pause => "pause",
            Interruption::Signal => "signal",
        }
    }
}

pub struct Process {
    pub shared: Arc<Shared>,
    pub pid: u32,
    /// Strikes at this crash point: even ones are just before a write, odd ones just after.
    planted: Option<(usize, Interruption)>,
    pub struck: watch::Sender<Option<Interruption>>,
    pub is_paused: watch::Sender<bool>,
    points: AtomicUsize,
    is_writing: AtomicBool,
}

impl Process {
    pub fn new(shared: Arc<Shared>, pid: u32, planted: Option<(usize, Interruption)>) -> Process {
        Process {
            shared,
            pid,
            planted,
            struck: watch::Sender::new(None),
            is_paused: watch::Sender::new(false),
            points: AtomicUsize::new(0),
            is_writing: AtomicBool::new(false),
        }
    }

    /// Waits while the process is frozen, and for ever if it is dead.
    pub async fn awake(&self) {
        if *self.struck.borrow() == Some(Interruption::Kill) {
            std::future::pending::<()>().await;
        }
        self.is_paused.subscribe().wait_for(|is_paused| !is_paused).await.map(drop).unwrap_or_default();
    }

    pub fn points_passed(&self) -> usize {
        self.points.load(SeqCst)
    }

    fn check_store(&self) -> Result<()> {
        match *self.struck.borrow() {
            Some(Interruption::Kill | Interruption::DiskFull) => {
                Err(Error::Database("the simulated disk is gone".into()))
            }
            // The runtime goes on polling the tasks that a frozen process has spawned.
            _ if *self.is_paused.borrow() => Err(Error::Unreachable("the process is frozen".into())),
            _ => Ok(()),
        }
    }

    fn pass_crash_point(&self) -> Result<()> {
        let point = self.points.fetch_add(1, SeqCst);
        self.shared.points.send_modify(|points| *points += 1);
        if let Some((_, interruption)) = self.planted.filter(|&(at, _)| at == point) {
            self.struck.send_replace(Some(interruption));
        }
        self.check_store()
    }
}

#[async_trait]
impl Host for Process {
    fn owner(&self) -> Owner {
        Owner { host: "simulator".into(), pid: self.pid, proof: String::new() }
    }

    fn is_dead(&self, owner: &Owner) -> bool {
        lock(&self.shared.dead).contains(&owner.pid)
    }

    fn now(&self) -> Timestamp {
        Timestamp(1_800_000_000_000 + self.shared.epoch.elapsed().as_millis() as i64)
    }

    fn random(&self) -> u128 {
        lock(&self.shared.cloud).rng.u128(..)
    }

    async fn notify(&self, _recipient: &Recipient, body: &str) -> std::result::Result<(), Fault> {
        tokio::time::sleep(Duration::from_millis(20)).await;
        self.awake().await;
        lock(&self.shared.cloud).notices.push(body.to_owned());
        Ok(())
    }

    async fn check(
        &self,
        _command: &CheckCommand,
        environment: &[(String, Value)],
    ) -> std::result::Result<(), Fault> {
        tokio::time::sleep(Duration::from_millis(20)).await;
        self.awake().await;
        lock(&self.shared.cloud).run_check(environment)
    }
}

/// A real dialect, on the simulated clock and with the process's faults.
pub struct Connection(Arc<Process>, Option<BucketDialect>);

impl Connection {
    pub fn new(process: Arc<Process>) -> Connection {
        let own = process.shared.bucket.as_ref().map(ModelBucket::connect);
        Connection(process, own)
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut dyn Dialect) -> T) -> T {
        match &mut self.1 {
            Some(bucket) => work(bucket),
            None => work(&mut *lock(&self.0.shared.database)),
        }
    }
}

impl Dialect for Connection {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.0.check_store()?;
        self.0.is_writing.store(access != Access::Read, SeqCst);
        self.with(|db| db.begin(access))
    }

    fn commit(&mut self) -> Result<()> {
        let process = self.0.clone();
        let point = || if process.is_writing.load(SeqCst) { process.pass_crash_point() } else { Ok(()) };
        point()?;
        self.with(|db| db.commit())?;
        point()
    }

    fn refuse(&mut self) -> Result<()> {
        self.with(|db| db.refuse())
    }

    fn is_mirrored(&self) -> bool {
        self.1.is_some()
    }

    fn rollback(&mut self) -> Result<()> {
        self.with(|db| db.rollback())
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<usize> {
        let leak = parameters.iter().find(|cell| matches!(cell, Cell::Text(text) if text.contains(SECRET)));
        assert!(leak.is_none(), "a secret is stored in clear: {leak:?}");
        self.with(|db| db.execute(sql, parameters))
    }

    fn query(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.with(|db| db.query(sql, parameters, each))
    }

    fn now(&mut self) -> Result<Timestamp> {
        Ok(self.0.now())
    }

    fn version(&mut self) -> Result<i64> {
        self.with(|db| db.version())
    }

    fn set_version(&mut self, version: i64) -> Result<()> {
        self.with(|db| db.set_version(version))
    }
}
