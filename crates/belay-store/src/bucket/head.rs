//! `head`, the one object that says what the store is.
//!
//! Its first line has the format and a checksum, and the rest is JSON. It names blobs under `log/`, which never
//! change: a snapshot, and segments of the commits since. The latest commits are in `head` itself.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

pub(super) const HEAD: &str = "head";
pub(super) const LOG: &str = "log/";
const MAGIC: &str = "belay-store";
const FORMAT: i64 = 1;
const ID_DIGITS: usize = 12;
const KEPT_IDS: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// Tells this store from any other that has had its place.
    pub id: String,
    /// The number of the last commit.
    pub seq: u64,
    pub snapshot: Option<Blob>,
    /// A snapshot on its way. Naming it keeps it from being collected.
    pub reserved: Option<String>,
    pub segments: Vec<Blob>,
    /// The changes of the commits after the last segment, each in base64.
    pub recent: Vec<String>,
    /// A writer whose upload is slow asks the others to wait until then, or until its commit. Nothing rests on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_until: Option<i64>,
    /// The random ids of the last commits, end to end. By them a writer whose answer was lost finds out.
    commits: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Blob {
    pub key: String,
    pub sha256: String,
    /// The last commit that it holds.
    pub through: u64,
}

pub(super) fn checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The key for a blob that the commit `seq` is the first to name.
pub(super) fn blob_key(seq: u64, random: u64) -> String {
    format!("{LOG}{seq:012}-{random:016x}")
}

impl Head {
    pub fn new(id: String) -> Head {
        Head { id, ..Head::default() }
    }

    /// The head of the next commit, which has yet to be given its changes.
    pub fn next(&self, random: u64) -> Head {
        let kept = &self.commits[self.commits.len().saturating_sub(ID_DIGITS * (KEPT_IDS - 1))..];
        Head {
            seq: self.seq + 1,
            commits: format!("{kept}{:012x}", random >> 16),
            turn_until: None,
            ..self.clone()
        }
    }

    /// `None` for a commit that is too old, or yet to come.
    pub fn id_of(&self, seq: u64) -> Option<&str> {
        let since = usize::try_from(self.seq.checked_sub(seq)?).ok()?;
        let end = self.commits.len().checked_sub(since.checked_mul(ID_DIGITS)?)?;
        self.commits.get(end.checked_sub(ID_DIGITS)?..end)
    }

    pub fn push(&mut self, changes: &[u8]) {
        self.recent.push(BASE64.encode(changes));
    }

    /// Those of the recent commits that come after `seq`, end to end.
    pub fn recent_after(&self, seq: u64) -> Result<Vec<u8>> {
        let wanted = usize::try_from(self.seq.saturating_sub(seq)).unwrap_or(usize::MAX);
        let mut bytes = Vec::new();
        for each in &self.recent[self.recent.len().saturating_sub(wanted)..] {
            BASE64.decode_vec(each, &mut bytes).map_err(|error| Error::damaged("the store's head", error))?;
        }
        Ok(bytes)
    }

    /// Whether no head, from this one on, can name the blob. One for a later commit may be about to be named.
    pub fn is_garbage(&self, key: &str) -> bool {
        let seq = key.strip_prefix(LOG).and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
        let mut named =
            self.snapshot.iter().chain(&self.segments).map(|blob| &blob.key).chain(&self.reserved);
        seq.is_some_and(|seq| seq <= self.seq) && !named.any(|named| named == key)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let json = crate::store::plain(self)?;
        Ok(format!("{MAGIC} {FORMAT} {}\n{json}", checksum(json.as_bytes())).into_bytes())
    }

    /// `store` is the store's URL.
    pub fn decode(store: &str, bytes: &[u8]) -> Result<Head> {
        let text = String::from_utf8_lossy(bytes);
        let (first, json) = text.split_once('\n').unwrap_or((&text, ""));
        let damaged = |problem: &str| {
            Error::bucket(
                format!("the store at {store} is damaged: its `{HEAD}` {problem}"),
                "put back the object's last good version, and then run `belay store init --force`",
            )
        };
        let [MAGIC, format, sum] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(damaged("is not belay's"));
        };
        match format.parse() {
            Ok(found) if found > FORMAT => Err(Error::Newer { found, known: FORMAT }),
            _ if sum != checksum(json.as_bytes()) => Err(damaged("does not match its checksum")),
            _ => (serde_json::from_str::<Head>(json).ok().filter(|head| head.commits.is_ascii()))
                .ok_or_else(|| damaged("does not have the expected form")),
        }
    }
}
