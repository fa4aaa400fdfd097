//! Stacks that only a change set stands behind.

use belay_core::ids::{OperationId, Timestamp};
use belay_core::machine::Entry;
use belay_core::model::{Event, STACK_TYPE, Stack, Status};
use belay_core::outside::Host;
use belay_core::rules::LeaseState;

use crate::dialect::cells;
use crate::error::Result;
use crate::stacks::{STACK, StackKey, StackRecord, current};
use crate::store::{Store, Tx, plain};

impl Store {
    /// Records `stack` as waiting for a change set, unless its name and place have a stack already.
    pub fn add_review(&self, stack: Stack, id: &OperationId, host: &dyn Host) -> Result<StackRecord> {
        self.write_shared(|tx| {
            tx.db.lock(&stack.name)?;
            let lives = tx.lives(&stack.name, host)?;
            if let Some(record) =
                current(&lives, stack.place.as_ref()).filter(|record| !record.stack.is_deleted())
            {
                return Ok(record.clone());
            }
            let (key, time, status) = (StackKey(id.to_string()), stack.created, Status::ReviewInProgress);
            let stack = Stack { status, ..stack.clone() };
            tx.put_stack(&key, &stack)?;
            let (logical_id, type_name) = (stack.name.clone(), STACK_TYPE.to_owned());
            let event = plain(&Event {
                time,
                logical_id,
                type_name,
                physical_id: None,
                status,
                reason: None,
                is_of_stack: true,
                is_cancellation: false,
            })?;
            let sql = "INSERT INTO journal VALUES ($1, 0, 0, $2, $3, $4, 0)";
            tx.db.execute(sql, cells![&key.0, time, &event, &plain(&Entry::Began)?])?;
            Ok(StackRecord { key, stack, work: LeaseState::Idle })
        })
    }

    /// Deletes the stack if it is still only waiting.
    pub fn discard_review(&self, key: &StackKey, host: &dyn Host) -> Result<()> {
        self.write(|tx| {
            let StackRecord { stack, work, .. } = tx.stack_record(key, host)?;
            if stack.is_in_review() && work == LeaseState::Idle {
                tx.discard_review(key, stack, host.now())
            } else {
                Ok(())
            }
        })
    }
}

impl Tx<'_> {
    /// Any operation on `root` makes its change sets obsolete, so the nested stacks that waited for them go.
    pub fn discard_reviews_under(&mut self, root: &Stack, now: Timestamp) -> Result<()> {
        let sql = "SELECT id, body FROM stacks WHERE holder = $1 AND status = $2 AND open_serial IS NULL";
        let (cipher, status) = (self.cipher, Status::ReviewInProgress.to_string());
        let waiting = self.rows(sql, cells![&root.id(None), &status], |row| {
            Ok((StackKey(row.text(0)?.to_owned()), cipher.open(STACK, row.text(1)?)?))
        })?;
        waiting.into_iter().try_for_each(|(key, stack)| self.discard_review(&key, stack, now))
    }

    fn discard_review(&mut self, key: &StackKey, stack: Stack, now: Timestamp) -> Result<()> {
        let status = Status::DeleteComplete;
        self.put_stack(
            key,
            &Stack { status, holder: None, changed: now, deletion_started: Some(now), ..stack },
        )
    }
}
