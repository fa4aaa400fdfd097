//! Wires an engine to this machine, the store and AWS, for one command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_aws::{Aws, Settings};
use belay_core::outside::Visit;
use belay_core::provider::{Catalog, Catalogs};
use belay_engine::{Control, Engine, Error, Result};
use belay_host::machine::ThisMachine;
use belay_store::{KeySource, Sqlite, Store, Vault};
use etcetera::BaseStrategy;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::Global;
use crate::exit::Exit;
use crate::{render, terminal};

pub struct Session {
    pub engine: Engine,
    pub control: Control,
    pub json: bool,
    yes: bool,
}

impl Session {
    /// For a command that only reads. It makes no store where there is none.
    pub fn reading(global: &Global) -> Result<Session> {
        let path = state_path(global)?;
        let is_absent = path.try_exists().is_ok_and(|exists| !exists);
        Session::on(global, &path, if is_absent { Sqlite::in_memory() } else { Sqlite::open(&path) }?)
    }

    /// For a command that may run operations. From here on a signal stops them in good order.
    pub fn changing(global: &Global) -> Result<Session> {
        let path = state_path(global)?;
        let session = Session::on(global, &path, Sqlite::open(&path)?)?;
        watch_signals(session.control.stop.clone()).map_err(|error| cannot("listen for signals", &error))?;
        Ok(session)
    }

    fn on(global: &Global, path: &Path, database: Sqlite) -> Result<Session> {
        let key = match std::env::var_os("BELAY_KEY").filter(|key| !key.is_empty()) {
            Some(key) => KeySource::Hex(key.to_string_lossy().into_owned()),
            None => KeySource::File(path.with_added_extension("key")),
        };
        let store = Arc::new(Store::open(Box::new(database), Vault::new(key))?);
        let host = Arc::new(ThisMachine::new().map_err(|error| cannot("identify this process", &error))?);
        let local = Arc::new(belay_host::providers(run_dir(path)));
        let engine = Engine::new(store, local, host, aws(global).cloud());
        let control = Control {
            parallel: global.parallel.into(),
            observer: Arc::new(render::progress),
            ..Control::default()
        };
        Ok(Session { engine, control, json: global.json, yes: global.yes })
    }

    /// The same session in another region, if one is given.
    pub fn in_region(&self, region: Option<&str>) -> Session {
        let visit =
            |region: &str| self.engine.visiting(&Visit { region: Some(region.into()), role_arn: None });
        let engine = region.map_or_else(|| self.engine.clone(), visit);
        Session { engine, control: self.control.clone(), json: self.json, yes: self.yes }
    }

    pub async fn confirm(&self, question: &str) -> Result<()> {
        if self.yes { Ok(()) } else { self.unless_stopped(terminal::confirm(question)).await }
    }

    /// For work that changes nothing, and so can simply be dropped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped =
            || Err(Error::Refused { message: "stopped before the operation began".into(), hint: None });
        self.control.stop.run_until_cancelled(work).await.unwrap_or_else(stopped)
    }
}

fn aws(global: &Global) -> Arc<Aws> {
    Aws::new(Settings {
        region: global.region.clone(),
        profile: global.profile.clone(),
        role_arn: global.role_arn.clone(),
        staging_bucket: global.staging_bucket.clone(),
    })
}

/// For checking, which calls no provider, so that none needs a run folder.
pub fn catalog(global: &Global) -> Arc<dyn Catalog> {
    Arc::new(Catalogs(vec![Arc::new(belay_host::providers(PathBuf::new())), aws(global).cloud().catalog]))
}

/// Where running commands keep their records.
pub fn run_dir(state: &Path) -> PathBuf {
    state.with_added_extension("run")
}

pub fn state_path(global: &Global) -> Result<PathBuf> {
    let path = match global.state.as_ref().filter(|path| !path.as_os_str().is_empty()) {
        // The URL is not quoted: it may hold a password.
        Some(path) if path.to_string_lossy().contains("://") => {
            return Err(Error::refused(
                "this belay keeps its state in SQLite only, not PostgreSQL",
                "give `--state` a file's path",
            ));
        }
        Some(path) if path.is_dir() => path.join("state.db"),
        Some(path) => path.clone(),
        None => {
            let no_home = |error| {
                Error::refused(
                    format!("there is no data folder for the state: {error}"),
                    "pass `--state PATH`",
                )
            };
            etcetera::choose_base_strategy().map_err(no_home)?.data_dir().join("belay/state.db")
        }
    };
    // The key and the run folder lie beside the real file, whichever link leads to it.
    path.canonicalize()
        .or_else(|_| std::path::absolute(&path))
        .map_err(|error| cannot("find the state", &error))
}

fn cannot(what: &str, error: &std::io::Error) -> Error {
    Error::Refused { message: format!("cannot {what}: {error}"), hint: None }
}

fn watch_signals(stop: CancellationToken) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.is_cancelled() {
                terminal::warn("leaving at once; `belay recover` finishes what was under way");
                std::process::exit(Exit::NeedsAttention.code());
            }
            stop.cancel();
            terminal::warn(
                "stopping: running steps are awaited, and what can be rolled back is. Signal again to leave at once",
            );
        }
    });
    Ok(())
}
