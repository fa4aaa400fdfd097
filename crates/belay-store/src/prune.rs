//! Removes old journals, events and revisions. Objects, and so orphans, are never touched.

use belay_core::ids::Timestamp;
use belay_core::model::TaskKind;
use belay_core::outside::Host;

use crate::attachments::AttachmentKind;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::history::HistoryEntry;
use crate::stacks::StackRecord;
use crate::store::{Store, Tx};
use belay_core::rules::LeaseState;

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
            self.write_shared(|tx| {
                tx.db.lock(&stack.name)?;
                let record = tx.stack_record(&key, host)?;
                // Unfinished work may need any of the stack's history.
                let is_at_rest = record.work == LeaseState::Idle
                    && record.stack.pending.is_none()
                    && record.stack.serial == stack.serial;
                if is_at_rest { tx.prune(&record, &history, cutoff, &mut pruned) } else { Ok(()) }
            })?;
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
    fn prune(
        &mut self,
        record: &StackRecord,
        history: &[HistoryEntry],
        cutoff: Timestamp,
        pruned: &mut Pruned,
    ) -> Result<()> {
        let Some(last) =
            history.iter().take_while(|entry| entry.ended.is_some_and(|ended| ended < cutoff)).last()
        else {
            return Ok(());
        };
        let (key, in_force) = (&record.key.0, record.stack.revision.unwrap_or(0));
        pruned.journal_entries += self
            .db
            .execute("DELETE FROM journal WHERE stack = $1 AND serial <= $2", cells![key, last.serial])?;
        let sql = "DELETE FROM revisions WHERE stack = $1 AND serial <= $2 AND serial <> $3";
        pruned.revisions += self.db.execute(sql, cells![key, last.serial, in_force])?;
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
        Ok(())
    }
}
