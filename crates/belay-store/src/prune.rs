//! Removes old journals, events and revisions. Objects, and so orphans, are never touched.

use belay_core::ids::Timestamp;
use belay_core::model::{Stack, TaskKind};
use belay_core::outside::Host;

use crate::attachments::AttachmentKind;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::history::HistoryEntry;
use crate::stacks::{StackKey, StackRecord};
use crate::store::{Store, Tx};
use belay_core::rules::LeaseState;

const KEPT_OPERATIONS: usize = 50;
const DELETED_KEPT_MILLIS: i64 = 30 * 86_400_000;

#[derive(Debug, Default, serde::Serialize)]
pub struct Pruned {
    pub journal_entries: usize,
    pub revisions: usize,
    pub set_results: usize,
}

impl Store {
    /// Of the operations that ended before `cutoff`, only the summaries stay. One stack is one transaction.
    pub fn prune(&self, cutoff: Timestamp, host: &dyn Host) -> Result<Pruned> {
        let (mut pruned, mut damage) = (Pruned::default(), None);
        for StackRecord { key, stack, .. } in self.stacks(None, host)? {
            let history = match self.history(&key) {
                Err(Error::Damaged { what, problem }) => {
                    damage = Some(Error::damaged(format!("in the stack `{}`, {what}", stack.name), problem));
                    continue;
                }
                history => history?,
            };
            let old =
                history.iter().take_while(|entry| entry.ended.is_some_and(|ended| ended < cutoff)).count();
            let (journal_entries, revisions) = self.write_shared(|tx| {
                tx.db.lock(&stack.name)?;
                let record = tx.stack_record(&key, host)?;
                let is_same = record.work == LeaseState::Idle && record.stack.serial == stack.serial;
                if is_same { tx.prune(&key, &record.stack, &history, old) } else { Ok((0, 0)) }
            })?;
            pruned.journal_entries += journal_entries;
            pruned.revisions += revisions;
        }
        for set in self.sets(None)? {
            for rollout in self
                .rollouts(&set.id)?
                .iter()
                .skip(1)
                .filter(|rollout| rollout.ended.is_some_and(|ended| ended < cutoff))
            {
                let remove = |tx: &mut Tx<'_>, table| {
                    tx.db.execute(
                        &format!("DELETE FROM {table} WHERE stack_set = $1 AND number = $2"),
                        cells![&set.id, rollout.number],
                    )
                };
                pruned.set_results +=
                    self.write_shared(|tx| remove(tx, "errands").and(remove(tx, "targets")))?;
            }
        }
        damage.map_or(Ok(pruned), Err)
    }
}

impl Tx<'_> {
    /// Keeps a store small that every process downloads. `stack` has just ended an operation.
    pub fn prune_by_itself(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        if !self.db.is_mirrored() {
            return Ok(());
        }
        let sql = "SELECT min(serial) FROM journal WHERE stack = $1";
        let oldest = self.row(sql, cells![&key.0], |row| Ok(row.integer::<u64>(0).ok()))?.flatten();
        // Ten at a time, so that most operations read no history.
        if oldest.is_some_and(|oldest| oldest + KEPT_OPERATIONS as u64 + 10 <= stack.serial) {
            let history = self.history_of(key, 0..=u64::MAX)?;
            self.prune(key, stack, &history, history.len().saturating_sub(KEPT_OPERATIONS))?;
        }
        if !stack.is_deleted() {
            return Ok(());
        }
        let sql = "SELECT id FROM stacks WHERE deleted = 1 AND open_serial IS NULL
            AND NOT EXISTS (SELECT 1 FROM objects WHERE stack = stacks.id)
            AND (SELECT time FROM journal WHERE stack = stacks.id ORDER BY serial DESC LIMIT 1) < $1";
        let cutoff = self.db.now()?.0 - DELETED_KEPT_MILLIS;
        for id in self.rows(sql, cells![cutoff], |row| row.text(0).map(String::from))? {
            for sql in [
                "DELETE FROM journal WHERE stack = $1",
                "DELETE FROM revisions WHERE stack = $1",
                "UPDATE operations SET origin = NULL, body = NULL WHERE stack = $1",
            ] {
                self.db.execute(sql, cells![&id])?;
            }
        }
        Ok(())
    }

    /// The same for a set whose operation has just ended.
    pub fn prune_set_by_itself(&mut self, set: &str) -> Result<()> {
        if !self.db.is_mirrored() {
            return Ok(());
        }
        for table in ["errands", "targets"] {
            let sql = format!(
                "DELETE FROM {table} WHERE stack_set = $1 AND number IN (SELECT number FROM rollouts
                WHERE stack_set = $1 AND is_open = 0 ORDER BY number DESC LIMIT -1 OFFSET {KEPT_OPERATIONS})"
            );
            self.db.execute(&sql, cells![set])?;
        }
        Ok(())
    }

    /// Prunes the first `old` operations of `history`. Gives the journal entries and the revisions that it removed.
    fn prune(
        &mut self,
        key: &StackKey,
        stack: &Stack,
        history: &[HistoryEntry],
        old: usize,
    ) -> Result<(usize, usize)> {
        // Unfinished work may need any of the stack's history.
        let Some(last) = history[..old].last().filter(|_| stack.pending.is_none()) else { return Ok((0, 0)) };
        let (key, in_force) = (&key.0, stack.revision.unwrap_or(0));
        let journal_entries = self
            .db
            .execute("DELETE FROM journal WHERE stack = $1 AND serial <= $2", cells![key, last.serial])?;
        let sql = "DELETE FROM revisions WHERE stack = $1 AND serial <= $2 AND serial <> $3";
        let revisions = self.db.execute(sql, cells![key, last.serial, in_force])?;
        // The last deployment's record says what the stack was asked to be, even if that never committed.
        let deployed = history
            .iter()
            .rfind(|entry| matches!(entry.kind, TaskKind::Create | TaskKind::Update | TaskKind::Import));
        let sql = "UPDATE operations SET origin = NULL, body = NULL WHERE stack = $1 AND serial <= $2 AND serial < $3";
        self.db.execute(sql, cells![key, last.serial, deployed.map_or(0, |entry| entry.serial)])?;
        // A change set from before that operation has run, or is obsolete. So are the others.
        for kind in [
            AttachmentKind::ChangeSet,
            AttachmentKind::ChangeSetPlan,
            AttachmentKind::Signal,
            AttachmentKind::Detection,
            AttachmentKind::EventCheckpoint,
        ] {
            let sql = "DELETE FROM attachments WHERE shelf = $1 AND stack = $2 AND time < $3";
            self.db.execute(sql, cells![kind.name(), key, last.started])?;
        }
        Ok((journal_entries, revisions))
    }
}
