//! What has happened to a stack: its operations, and the events of their journals.

use std::ops::RangeInclusive;

use belay_core::ids::{Lineage, OperationId, Timestamp};
use belay_core::machine::{Entry, OperationResult};
use belay_core::model::{Event, Request, Status, TaskKind};
use serde::{Deserialize, Serialize};

use crate::cipher::SecretCipher;
use crate::dialect::{Row, cells};
use crate::error::{Error, Result};
use crate::stacks::StackKey;
use crate::store::{Store, Tx, plain};

const SUMMARY: &str = "an operation's summary";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub operation: OperationId,
    pub lineage: Lineage,
    pub serial: u64,
    pub kind: TaskKind,
    pub started: Timestamp,
    /// These three are `None` while it is open.
    pub ended: Option<Timestamp>,
    pub verdict: Option<OperationResult>,
    pub status: Option<Status>,
    /// The revision in force after it.
    pub revision: Option<u64>,
    pub cause: Option<String>,
    #[serde(default)]
    pub request: Request,
}

/// An event, with the journal entry that it reports. Secrets are masked.
pub struct Recorded {
    pub serial: u64,
    pub position: u64,
    pub event: Event,
    pub entry: Entry,
}

impl Store {
    /// Oldest first.
    pub fn history(&self, key: &StackKey) -> Result<Vec<HistoryEntry>> {
        self.history_of(key, 0..=u64::MAX)
    }

    /// Oldest first.
    pub fn events(&self, key: &StackKey) -> Result<Vec<Event>> {
        let sql =
            "SELECT event FROM journal WHERE stack = $1 AND event IS NOT NULL ORDER BY serial, position";
        self.read(|tx| tx.rows(sql, cells![&key.0], |row| SecretCipher::peek("an event", row.text(0)?)))
    }

    /// Of the operations with these serials, oldest first.
    pub fn history_of(&self, key: &StackKey, serials: RangeInclusive<u64>) -> Result<Vec<HistoryEntry>> {
        self.read(|tx| tx.history_of(key, serials.clone()))
    }

    /// The serials of the revisions that have not been pruned.
    pub fn kept_revisions(&self, key: &StackKey) -> Result<std::collections::BTreeSet<u64>> {
        let sql = "SELECT serial FROM revisions WHERE stack = $1";
        Ok(self.read(|tx| tx.rows(sql, cells![&key.0], |row| row.integer(0)))?.into_iter().collect())
    }

    /// The length of the journals of the operations with these serials.
    pub fn journal_length(&self, key: &StackKey, serials: RangeInclusive<u64>) -> Result<usize> {
        let sql = "SELECT COUNT(*) FROM journal WHERE stack = $1 AND serial BETWEEN $2 AND $3";
        let parameters = cells![&key.0, *serials.start(), *serials.end()];
        Ok(self.read(|tx| tx.row(sql, parameters, |row| row.integer(0)))?.unwrap_or(0))
    }

    /// Of the operations with these serials, oldest first.
    pub fn recorded(&self, key: &StackKey, serials: RangeInclusive<u64>) -> Result<Vec<Recorded>> {
        let sql = "SELECT serial, position, event, entry FROM journal
            WHERE stack = $1 AND serial BETWEEN $2 AND $3 AND event IS NOT NULL ORDER BY serial, position";
        let read = |row: Row<'_>| {
            let (event, entry) = (
                SecretCipher::peek("an event", row.text(2)?)?,
                SecretCipher::peek("the journal", row.text(3)?)?,
            );
            Ok(Recorded { serial: row.integer(0)?, position: row.integer(1)?, event, entry })
        };
        self.read(|tx| tx.rows(sql, cells![&key.0, *serials.start(), *serials.end()], read))
    }
}

impl Tx<'_> {
    pub fn history_of(&mut self, key: &StackKey, serials: RangeInclusive<u64>) -> Result<Vec<HistoryEntry>> {
        let sql =
            "SELECT summary FROM operations WHERE stack = $1 AND serial BETWEEN $2 AND $3 ORDER BY serial";
        let parameters = cells![&key.0, *serials.start(), *serials.end()];
        self.rows(sql, parameters, |row| SecretCipher::peek(SUMMARY, row.text(0)?))
    }

    pub fn is_recorded(&mut self, operation: &OperationId) -> Result<bool> {
        Ok(self
            .row("SELECT 1 FROM operations WHERE id = $1", cells![operation.as_str()], |_| Ok(()))?
            .is_some())
    }

    pub fn record_operation(
        &mut self,
        key: &StackKey,
        summary: &HistoryEntry,
        origin: Option<&str>,
        body: Option<&str>,
    ) -> Result<()> {
        let sql = "INSERT INTO operations VALUES ($1, $2, $3, $4, $5, $6)";
        let text = plain(summary)?;
        self.db
            .execute(sql, cells![summary.operation.as_str(), &key.0, summary.serial, &text, origin, body])
            .map(drop)
    }

    pub fn amend_operation(&mut self, id: &OperationId, amend: impl FnOnce(&mut HistoryEntry)) -> Result<()> {
        let sql = "SELECT summary FROM operations WHERE id = $1";
        let summary = self.row(sql, cells![id.as_str()], |row| SecretCipher::peek(SUMMARY, row.text(0)?))?;
        let mut summary = summary.ok_or_else(|| Error::damaged(SUMMARY, "it is missing"))?;
        amend(&mut summary);
        let sql = "UPDATE operations SET summary = $2 WHERE id = $1";
        self.db.execute(sql, cells![id.as_str(), &plain(&summary)?]).map(drop)
    }
}
