//! What this host has last seen of a store, by which it notices one that was swapped, or put back to an older state.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::head::Head;
use crate::error::{Error, Result};

pub(super) const IF_INTENDED: &str =
    "if that is intended, `belay store init --force` accepts it on this host";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sighting {
    id: String,
    seq: u64,
    commit: Option<String>,
}

impl Sighting {
    pub fn of(head: &Head) -> Sighting {
        Sighting { id: head.id.clone(), seq: head.seq, commit: head.id_of(head.seq).map(String::from) }
    }

    /// A file that a power loss has left empty counts as none.
    pub fn read(path: &Path) -> io::Result<Option<Sighting>> {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(serde_json::from_slice(&bytes?).ok()),
        }
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let draft = path.with_extension(std::process::id().to_string());
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, path)
    }

    /// Fails unless `head` has come from this one. `store` is the store's URL.
    pub fn check(&self, store: &str, head: &Head) -> Result<()> {
        let Sighting { id, seq, commit } = self;
        let problem = match head.id_of(*seq) {
            _ if head.id != *id => {
                format!("is another store than this host has seen there: {}, not {id}", head.id)
            }
            _ if head.seq < *seq => {
                format!("is older than this host has seen it: it is at commit {}, and was at {seq}", head.seq)
            }
            Some(now) if Some(now) != commit.as_deref() => {
                format!("has been put back to an older state since this host saw its commit {seq}")
            }
            _ => return Ok(()),
        };
        Err(Error::bucket(format!("the store at {store} {problem}"), IF_INTENDED))
    }
}
