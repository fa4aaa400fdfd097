//! Wires an engine to this machine, the store and AWS, for one command.

use std::path::PathBuf;
use std::sync::Arc;

use belay_aws::{Aws, Settings};

use belay_core::provider::Catalog;
use belay_engine::{Engine, Error, Result, RunControl, offline_catalog};
use belay_host::machine::ThisMachine;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::Global;
use crate::exit::Exit;
use crate::location::Location;
use crate::{render, terminal};

pub struct Session {
    pub engine: Engine,
    pub control: RunControl,
    pub json: bool,
    pub timings: bool,
    yes: bool,
}

impl Session {
    /// For a command that only reads. It makes no store where there is none.
    pub fn reading(global: &Global) -> Result<Session> {
        Session::on(global, false)
    }

    /// For a command that may run operations. From here on a signal stops them in good order.
    pub fn changing(global: &Global) -> Result<Session> {
        let notice = "stopping: running steps are awaited, and what can be rolled back is. Signal again to leave at once";
        Session::stoppable(global, Some(notice))
    }

    /// For a server, which logs its own stopping.
    pub fn serving(global: &Global) -> Result<Session> {
        Session::stoppable(global, None)
    }

    fn stoppable(global: &Global, notice: Option<&'static str>) -> Result<Session> {
        let session = Session::on(global, true)?;
        watch_signals(session.control.stop.clone(), notice)
            .map_err(|error| cannot("listen for signals", &error))?;
        Ok(session)
    }

    fn on(global: &Global, changes: bool) -> Result<Session> {
        let location = Location::of(global.state.as_deref())?;
        let store = Arc::new(location.open(changes)?.with_lease_millis(lease_millis()?));
        if changes && matches!(location, Location::Url(_)) {
            store.check_key()?;
        }
        let host = Arc::new(ThisMachine::new().map_err(|error| cannot("identify this process", &error))?);
        let local = Arc::new(belay_host::providers(location.run_dir()?));
        let engine = Engine::new(store, local, host, aws(global).cloud()).on_any_host(global.any_host);
        let control = RunControl {
            parallel: global.parallel.into(),
            observer: Arc::new(render::progress),
            ..RunControl::default()
        };
        Ok(Session { engine, control, json: global.json, timings: global.timings, yes: global.yes })
    }

    pub async fn confirm(&self, question: &str) -> Result<()> {
        if self.yes { Ok(()) } else { self.control.unless_stopped(terminal::confirm(question)).await }
    }
}

fn lease_millis() -> Result<i64> {
    let Some(given) = std::env::var_os("BELAY_LEASE_SECONDS").filter(|given| !given.is_empty()) else {
        return Ok(belay_store::LEASE_MILLIS);
    };
    let seconds = given
        .to_str()
        .and_then(|text| text.parse::<i64>().ok())
        .filter(|seconds| (2..=3600).contains(seconds));
    let refused = || {
        Error::refused(
            "BELAY_LEASE_SECONDS is not a whole number from 2 to 3600",
            "unset it to use the default",
        )
    };
    seconds.map(|seconds| seconds * 1000).ok_or_else(refused)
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
    offline_catalog(vec![Arc::new(belay_host::providers(PathBuf::new())), aws(global).cloud().catalog])
}

fn cannot(what: &str, error: &std::io::Error) -> Error {
    Error::Refused { message: format!("cannot {what}: {error}"), hint: None }
}

fn watch_signals(stop: CancellationToken, notice: Option<&'static str>) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.is_cancelled() {
                render::board::end();
                terminal::warn("leaving at once; `belay recover` finishes what was under way");
                std::process::exit(Exit::NeedsAttention.code());
            }
            stop.cancel();
            notice.into_iter().for_each(terminal::warn);
        }
    });
    Ok(())
}
