//! One run of belay: a host and a database connection that can die or freeze at any write.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use belay_core::ids::{Place, Timestamp};
use belay_core::model::Recipient;
use belay_core::model::{Packaging, Upload};
use belay_core::organization::{Gate, GateStatus, Organization};
use belay_core::outside::{Accounts, Host, Owner};
use belay_core::outside::{AssumeTarget, Lookup, Organizations, Publisher};
use belay_core::provider::Fault;
use belay_core::{Question, Value};
use belay_store::{Access, Cell, Dialect, Error, Result, Row, Sqlite};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cloud::Cloud;
use crate::design::SECRET;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What outlives any process.
pub struct Shared {
    pub cloud: Mutex<Cloud>,
    pub database: Mutex<Sqlite>,
    pub dead: Mutex<Vec<u32>>,
    pub epoch: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Kill,
    /// Writes fail, but the process lives to notice.
    DiskFull,
    Pause,
    /// Ctrl-C.
    Signal,
}

pub struct Process {
    pub shared: Arc<Shared>,
    pub pid: u32,
    /// Strikes at this point: even ones are just before a write, odd ones just after.
    pub doom: Option<(usize, Mishap)>,
    pub struck: watch::Sender<Option<Mishap>>,
    pub is_paused: watch::Sender<bool>,
    points: AtomicUsize,
    is_writing: AtomicBool,
}

impl Process {
    pub fn new(shared: Arc<Shared>, pid: u32, doom: Option<(usize, Mishap)>) -> Process {
        let (struck, is_paused) = (watch::Sender::new(None), watch::Sender::new(false));
        Process {
            shared,
            pid,
            doom,
            struck,
            is_paused,
            points: AtomicUsize::new(0),
            is_writing: AtomicBool::new(false),
        }
    }

    /// Waits while the process is frozen, and for ever if it is dead.
    pub async fn awake(&self) {
        if *self.struck.borrow() == Some(Mishap::Kill) {
            std::future::pending::<()>().await;
        }
        self.is_paused.subscribe().wait_for(|is_paused| !is_paused).await.map(drop).unwrap_or_default();
    }

    fn check(&self) -> Result<()> {
        match *self.struck.borrow() {
            Some(Mishap::Kill | Mishap::DiskFull) => {
                Err(Error::Database("the simulated disk is gone".into()))
            }
            _ => Ok(()),
        }
    }

    fn point(&self) -> Result<()> {
        let point = self.points.fetch_add(1, SeqCst);
        if let Some((_, mishap)) = self.doom.filter(|&(at, _)| at == point) {
            self.struck.send_replace(Some(mishap));
        }
        self.check()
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
}

/// A process's credentials, at one place. All places share one cloud.
pub struct Credentials(pub Arc<Process>, pub Place);

impl Credentials {
    pub fn at_home(process: Arc<Process>) -> Credentials {
        Credentials(
            process,
            Place { partition: "aws".into(), account: "123456789012".into(), region: "us-east-1".into() },
        )
    }
}

#[async_trait]
impl Accounts for Credentials {
    async fn place(&self) -> std::result::Result<Place, Fault> {
        Ok(self.1.clone())
    }

    async fn region(&self) -> std::result::Result<(String, String), Fault> {
        Ok(("aws".into(), self.1.region.clone()))
    }

    fn visit(&self, visit: &AssumeTarget) -> belay_core::outside::Cloud {
        let Credentials(process, home) = self;
        let account =
            visit.role_arn.as_ref().and_then(|arn| arn.split(':').nth(4)).unwrap_or(&home.account).to_owned();
        let place =
            Place { account, region: visit.region.clone().unwrap_or(home.region.clone()), ..home.clone() };
        belay_core::outside::Cloud {
            catalog: Arc::new(crate::provider::Simulated::all(process)),
            accounts: Arc::new(Credentials(process.clone(), place)),
            lookup: process.clone(),
            publisher: process.clone(),
            organizations: process.clone(),
        }
    }
}

#[async_trait]
impl Lookup for Process {
    async fn look_up(&self, _question: &Question) -> std::result::Result<Option<Value>, Fault> {
        Ok(None)
    }
}

#[async_trait]
impl Publisher for Process {
    async fn locate(&self, _path: &Path, _packaging: Packaging) -> std::result::Result<Upload, Fault> {
        unreachable!("no story has local files")
    }

    async fn upload(&self, _upload: &Upload) -> std::result::Result<(), Fault> {
        unreachable!("no story has local files")
    }

    async fn announce(&self, _topic: &str, _subject: &str, _message: &str) -> std::result::Result<(), Fault> {
        unreachable!("no story has topics")
    }
}

#[async_trait]
impl Organizations for Process {
    async fn management(&self) -> std::result::Result<Option<String>, Fault> {
        Ok(None)
    }

    async fn organization(&self) -> std::result::Result<Organization, Fault> {
        unreachable!("no story has an organization")
    }

    async fn trusts_stack_sets(&self) -> std::result::Result<bool, Fault> {
        Ok(false)
    }

    async fn is_delegate(&self, _account: &str) -> std::result::Result<bool, Fault> {
        Ok(false)
    }

    async fn gate(&self) -> Gate {
        Gate { status: GateStatus::Skipped, reason: None }
    }
}

/// The real SQLite dialect, on the simulated clock and the process's luck.
pub struct Connection(pub Arc<Process>);

impl Connection {
    fn database(&self) -> MutexGuard<'_, Sqlite> {
        lock(&self.0.shared.database)
    }
}

impl Dialect for Connection {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.0.check()?;
        self.0.is_writing.store(access != Access::Read, SeqCst);
        self.database().begin(access)
    }

    fn commit(&mut self) -> Result<()> {
        let point = || if self.0.is_writing.load(SeqCst) { self.0.point() } else { Ok(()) };
        point()?;
        self.database().commit()?;
        point()
    }

    fn rollback(&mut self) -> Result<()> {
        self.database().rollback()
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<usize> {
        let leak = parameters.iter().find(|cell| matches!(cell, Cell::Text(text) if text.contains(SECRET)));
        assert!(leak.is_none(), "a secret is stored in clear: {leak:?}");
        self.database().execute(sql, parameters)
    }

    fn query(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.database().query(sql, parameters, each)
    }

    fn now(&mut self) -> Result<Timestamp> {
        Ok(self.0.now())
    }

    fn version(&mut self) -> Result<i64> {
        self.database().version()
    }

    fn set_version(&mut self, version: i64) -> Result<()> {
        self.database().set_version(version)
    }
}
