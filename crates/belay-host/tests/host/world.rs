//! A temporary folder for resources to be made in, and ways to see what became of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use belay_conformance::{TestContext, TestResource};
use belay_core::provider::{Catalog, Fault, Journaled, Outcome, Provider};
use belay_core::{Map, Value};
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::sshd::Sshd;

pub const COMMAND: &str = "Belay::Exec::Command";
pub const FILE: &str = "Belay::Local::File";
pub const DIRECTORY: &str = "Belay::Local::Directory";

/// Makes each of these functions of a `World` into two tests: here, and over ssh.
macro_rules! here_and_over_ssh {
    ($($name:ident),* $(,)?) => {
        mod here {
            $(#[tokio::test]
            async fn $name() {
                super::$name(crate::world::World::new()).await;
            })*
        }
        mod over_ssh {
            $(#[tokio::test]
            async fn $name() {
                super::$name(crate::world::World::with_ssh(crate::sshd::Sshd::start())).await;
            })*
        }
    };
}
pub(crate) use here_and_over_ssh;

pub struct World {
    root: TempDir,
    pub sshd: Option<Sshd>,
}

impl World {
    pub fn new() -> World {
        let world = World { root: tempfile::tempdir().unwrap(), sshd: None };
        fs::create_dir(world.folder()).unwrap();
        world
    }

    /// A world whose commands run through `sshd`.
    pub fn with_ssh(sshd: Sshd) -> World {
        World { sshd: Some(sshd), ..World::new() }
    }

    pub fn folder(&self) -> PathBuf {
        self.root.path().join("the world")
    }

    pub fn run_dir(&self) -> PathBuf {
        self.root.path().join("run")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// A file's text, or nothing if it is absent.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn names(&self) -> Vec<String> {
        names_in(&self.folder())
    }

    pub fn provider(&self, type_name: &str) -> Arc<dyn Provider> {
        belay_host::providers(self.run_dir()).provider(type_name).unwrap()
    }

    /// A command's `properties`, set to run in this world.
    pub fn placed(&self, mut properties: Json) -> Json {
        let map = properties.as_object_mut().unwrap();
        map.entry("WorkingDirectory").or_insert(self.folder().to_str().into());
        if let Some(sshd) = &self.sshd {
            map.entry("Ssh").or_insert(sshd.properties());
        }
        properties
    }

    pub fn command(&self, properties: Json) -> TestResource {
        TestResource::new(self.provider(COMMAND), self.placed(properties))
    }

    /// Drops `call` as a crash would, once its script has written `name`, and gives recovery's context.
    pub async fn crash_once_written(
        &self,
        resource: &TestResource,
        call: &Journaled,
        name: &str,
    ) -> TestContext {
        let cx = TestContext::default();
        tokio::select! {
            outcome = resource.provider.perform(call, &cx) => panic!("the call ended as {outcome:?}"),
            () = until(|| self.read(name).ends_with('\n')) => cx.recovered(),
        }
    }

    /// Whether the process whose pid is in the file `name` still runs.
    pub fn is_running(&self, name: &str) -> bool {
        let pid = self.read(name).trim().parse().unwrap();
        belay_host::process::ProcessId::of(pid)
            .is_ok_and(|id| id.liveness() == belay_host::process::Liveness::Alive)
    }

    pub fn assert_no_records_left(&self) {
        assert_eq!(names_in(&self.run_dir()), [""; 0]);
        if let Some(sshd) = &self.sshd {
            assert_eq!(names_in(&sshd.temporary_folder()), [""; 0]);
        }
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let items = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> = items.map(|item| item.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub async fn until(condition: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("what the test waits for never happened");
}

pub fn refusal(outcome: Outcome) -> Fault {
    let Outcome::Refused(fault) = outcome else { panic!("expected a refusal, not {outcome:?}") };
    fault
}

/// The outputs and the fault of an outcome that must be `Partial`.
pub fn partial(outcome: Outcome) -> (Json, Fault) {
    let Outcome::Partial(observed, fault) = outcome else { panic!("expected Partial, not {outcome:?}") };
    (observed.unwrap_or_default().attributes.expose(), fault)
}

/// `properties` with one more, which may be secret or unknown.
pub fn with(properties: impl Into<Value>, name: &str, value: impl Into<Value>) -> Value {
    let mut map: Map = properties.into().as_map().unwrap().clone();
    map.insert(name.to_owned(), value.into());
    Value::Map(map)
}

pub fn secret(text: &str) -> Value {
    Value::from(text).into_secret()
}
