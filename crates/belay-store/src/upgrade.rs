//! The part of a migration that SQL cannot do. It edits records as JSON, and so needs no key.

use belay_core::model::{Operation, RolloutId, Stack, Task};
use belay_core::sets::Rollout;
use serde_json::{Value as Json, json};

use crate::cipher::SecretCipher;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::store::Tx;

const RECORD: &str = "a record of format 0.1";

impl Tx<'_> {
    /// Format 0.1 recorded that a stack was prepared, but not for whom.
    pub fn name_holders(&mut self) -> Result<()> {
        let sql = "SELECT id, body, open_serial FROM stacks WHERE deleted = 0";
        let stacks = self.rows(sql, &[], |row| {
            Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned(), row.maybe_integer(2).is_some()))
        })?;
        for (key, body, is_open) in stacks {
            match self.name_holder(&key, &body, is_open) {
                // A damaged record is reported when its stack is used, and must not block the others.
                Ok(()) | Err(Error::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn name_holder(&mut self, key: &str, body: &str, is_open: bool) -> Result<()> {
        let stack: Stack = SecretCipher::peek(RECORD, body)?;
        if stack.pending.is_none() && !is_open {
            return Ok(());
        }
        let sql = "SELECT serial FROM operations WHERE stack = $1 AND body IS NOT NULL ORDER BY serial DESC";
        let mut holder = None;
        for serial in self.rows(sql, cells![key], |row| row.integer::<i64>(0))? {
            let sql = "SELECT body FROM operations WHERE stack = $1 AND serial = $2";
            let text = self.row(sql, cells![key, serial], |row| row.text(0).map(String::from))?;
            let text = text.ok_or_else(|| Error::damaged(RECORD, "it is missing"))?;
            let Operation { task, mut policy, .. } = SecretCipher::peek(RECORD, &text)?;
            if matches!(task, Task::Sweep { .. } | Task::Dismiss { .. } | Task::Decline { .. }) {
                continue;
            }
            if policy.membership.hold && policy.membership.parent.is_none() {
                policy.membership.rollout = self.rollout_with_token(policy.request.token.as_deref())?;
                let text =
                    edited(&text, |json| json["policy"]["rollout"] = json!(policy.membership.rollout))?;
                self.db.execute(
                    "UPDATE operations SET body = $3 WHERE stack = $1 AND serial = $2",
                    cells![key, serial, &text],
                )?;
            }
            holder = policy.membership.holder().filter(|_| policy.membership.hold);
            break;
        }
        let Some(holder) = holder else { return Ok(()) };
        let group = holder.group(&stack);
        let with_holder = |text: &str| edited(text, |json| json["holder"] = json!(holder));
        self.db.execute(
            "UPDATE stacks SET body = $2, holder = $3 WHERE id = $1",
            cells![key, &with_holder(body)?, &group],
        )?;
        // An open operation is replayed from the stack as it found it.
        let sql = "SELECT origin FROM operations WHERE stack = $1 AND serial = $2 AND body IS NOT NULL";
        if let Some(origin) = self.row(sql, cells![key, stack.serial], |row| with_holder(row.text(0)?))? {
            self.db.execute(
                "UPDATE operations SET origin = $3 WHERE stack = $1 AND serial = $2",
                cells![key, stack.serial, &origin],
            )?;
        }
        Ok(())
    }

    fn rollout_with_token(&mut self, token: Option<&str>) -> Result<Option<RolloutId>> {
        let rollouts = self.rows("SELECT body FROM rollouts", &[], |row| {
            SecretCipher::peek::<Rollout>(RECORD, row.text(0)?)
        })?;
        Ok(rollouts.iter().find(|rollout| Some(rollout.token().as_str()) == token).map(Rollout::key))
    }
}

/// `text` has been read as a record already, so it is a JSON object.
fn edited(text: &str, edit: impl FnOnce(&mut Json)) -> Result<String> {
    let mut json = serde_json::from_str(text).map_err(|error| Error::damaged(RECORD, error))?;
    edit(&mut json);
    Ok(json.to_string())
}
