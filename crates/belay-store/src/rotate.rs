//! Encrypts every secret anew, under another key, in one transaction.

use belay_core::outside::Host;

use crate::cipher::SecretCipher;
use crate::dialect::{Access, Cell, cells};
use crate::error::{Error, Result};

use crate::store::Store;
use crate::tables::{OwnedCell, TABLES, TableRow};
use crate::{access_keys, backend, exports, journal, notices, objects, rollouts, sets, stacks, transfer};
use belay_core::rules::LeaseState;

enum Sealing {
    /// JSON with secrets inside, under this context.
    Within(String),
    Whole(String),
}

fn sealing(row: &TableRow<'_>, column: &str) -> Option<Sealing> {
    let context = match (row.table.name, column) {
        ("stacks", "body") => stacks::STACK,
        ("objects", "body" | "base") => &objects::context(row.text("id")),
        ("revisions", "body") => stacks::REVISION,
        ("operations", "origin") if *row.get("body") == OwnedCell::Null => transfer::STATE,
        ("operations", "origin" | "body") => journal::OPERATION,
        ("journal", "entry") => journal::JOURNAL,
        ("exports", "value" | "next") => exports::EXPORT,
        ("attachments", "body") => row.text("shelf"),
        ("stack_sets", "body") => sets::SET,
        ("instances", "body") => sets::INSTANCE,
        ("rollouts" | "errands", "body") => rollouts::ROLLOUT,
        ("targets", "body") => rollouts::TARGET,
        ("notices", "recipient") => notices::RECIPIENT,
        ("backend_versions", "body") => {
            return Some(Sealing::Whole(backend::context(row.text("name"), row.integer("number") as u64)));
        }
        ("access_keys", "secret") => return Some(Sealing::Whole(access_keys::context(row.text("id")))),
        _ => return None,
    };
    Some(Sealing::Within(context.to_owned()))
}

impl Store {
    /// Gives the number of records that it rewrote. From then on this `Store`, like every other
    /// that has the old key, can neither read a secret nor write one. The store names `kms_key`, or none.
    pub fn rotate_key(&self, next: &SecretCipher, kms_key: Option<&str>, host: &dyn Host) -> Result<usize> {
        self.check_key()?;
        let wrapped = kms_key.map(|kms_key| next.wrap(kms_key)).transpose()?;
        let (cipher, new_id) = (self.cipher(), next.load(None)?);
        let old_id = format!("\"{}:", cipher.key_id().unwrap_or_default());
        self.transact(Access::Write, |tx| {
            if let Some(busy) =
                tx.open_stacks(host)?.into_iter().find(|record| matches!(record.work, LeaseState::Running(_)))
            {
                return busy.require_idle().map(|()| 0);
            }
            tx.set_wrapped_key(wrapped.as_ref())?;
            let mut count = 0;
            for table in TABLES {
                tx.each_row(table, |tx, row| {
                    for column in table.columns() {
                        let resealed = match (row.text(column), sealing(&row, column)) {
                            ("", _) => continue,
                            (text, Some(Sealing::Whole(context))) => {
                                next.seal_whole(&context, &cipher.open_whole(&context, text)?)?
                            }
                            (text, Some(Sealing::Within(context))) if SecretCipher::is_sealed(text) => {
                                cipher.reseal(&context, text, next)?
                            }
                            (text, None) if SecretCipher::is_sealed(text) && text.contains(&old_id) => {
                                return Err(Error::Conflict(format!(
                                    "{}.{column} holds a secret that belay cannot encrypt anew",
                                    table.name
                                )));
                            }
                            _ => continue,
                        };
                        count += tx.db.execute(
                            &table.update(column),
                            &[row.key(), vec![Cell::Text(&resealed)]].concat(),
                        )?;
                    }
                    Ok(())
                })?;
            }
            tx.db.execute("UPDATE settings SET value = $1 WHERE name = 'key'", cells![new_id]).map(|_| count)
        })
    }
}
