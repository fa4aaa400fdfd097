//! The Terraform state backend. Its states are apart from the stacks, even where the names agree.

use belay_core::backend::{BackendRefusal, Lock};
use belay_store::{BackendResult, BackendState, RejectedWrite, StateVersion, Writer};

use crate::context::EngineContext;
use crate::context::{Error, Result};

/// A name that is safe in a URL and on a command line.
#[derive(Clone, Debug)]
pub struct StateName(String);

impl std::str::FromStr for StateName {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<StateName, &'static str> {
        let is_valid = name.len() <= 128
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char));
        let rule = "a state's name starts with a letter or digit, and has at most 128 letters, digits, `-`, `_` and `.`";
        if is_valid { Ok(StateName(name.to_owned())) } else { Err(rule) }
    }
}

impl std::fmt::Display for StateName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The states that plain Terraform keeps here.
#[derive(Clone)]
pub struct TerraformBackend {
    pub(crate) cx: EngineContext,
}

impl TerraformBackend {
    pub fn read(&self, name: &StateName) -> Result<Option<Vec<u8>>> {
        Ok(self.cx.store(|store, _| store.backend_body(&name.0, None))?)
    }

    /// Makes `body` the state, or else keeps it aside. `is_intact` tells whether it arrived as it was sent.
    pub fn write(
        &self,
        name: &StateName,
        body: &[u8],
        is_intact: bool,
        writer: Writer<'_>,
    ) -> Result<std::result::Result<(), RejectedWrite>> {
        Ok(self.cx.store(|store, _| store.backend_write(&name.0, body, is_intact, writer))?)
    }

    pub fn delete(&self, name: &StateName, writer: Writer<'_>) -> Result<BackendResult<()>> {
        Ok(self.cx.store(|store, _| store.backend_delete(&name.0, writer))?)
    }

    pub fn lock(&self, name: &StateName, lock: &Lock) -> Result<BackendResult<()>> {
        Ok(self.cx.store(|store, _| store.backend_lock(&name.0, lock))?)
    }

    /// Releases the lock `id`, or with none whichever is held. Gives the one that it released.
    pub fn unlock(&self, name: &StateName, id: Option<&str>) -> Result<BackendResult<Option<Lock>>> {
        Ok(self.cx.store(|store, _| store.backend_unlock(&name.0, id))?)
    }

    pub fn states(&self) -> Result<Vec<BackendState>> {
        Ok(self.cx.store(|store, _| store.backend_states(None))?)
    }

    pub fn state(&self, name: &StateName) -> Result<BackendState> {
        self.cx.store(|store, _| store.backend_states(Some(&name.0)))?.pop().ok_or_else(|| {
            Error::refused(format!("there is no Terraform state `{name}`"), "`belay backend list` shows them")
        })
    }

    /// Oldest first, refused bodies too.
    pub fn versions(&self, name: &StateName) -> Result<Vec<StateVersion>> {
        self.state(name)?;
        Ok(self.cx.store(|store, _| store.backend_versions(&name.0))?)
    }

    /// A version's body as it was sent, by default the current one's.
    pub fn pull(&self, name: &StateName, version: Option<u64>) -> Result<Vec<u8>> {
        self.state(name)?;
        self.cx.store(|store, _| store.backend_body(&name.0, version))?.ok_or_else(|| no_body(name, version))
    }

    /// Makes a version the state again, as a new one.
    pub fn restore(&self, name: &StateName, version: u64) -> Result<StateVersion> {
        let judged = self.cx.store(|store, _| store.backend_restore(&name.0, version))?;
        judged.ok_or_else(|| no_body(name, Some(version)))?.map_err(|refusal| {
            let hint = match refusal {
                BackendRefusal::Locked(_) => {
                    format!("wait for that run to end; if it is dead, run `belay backend unlock {name}`")
                }
                _ => format!("`belay backend pull {name} --version {version}` prints it"),
            };
            Error::refused(format!("version {version} of `{name}` cannot be restored: {refusal}"), hint)
        })
    }
}

fn no_body(name: &StateName, version: Option<u64>) -> Error {
    let when = version.map_or("now".to_owned(), |version| format!("at version {version}"));
    Error::refused(
        format!("`{name}` has no state {when}"),
        format!("`belay backend versions {name}` lists what is kept"),
    )
}
