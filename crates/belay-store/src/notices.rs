//! Notifications that have yet to be delivered. Each is written with the outcome that it reports, and removed
//! only after delivery.

use belay_core::ids::{OperationId, Timestamp};
use belay_core::model::Recipient;
use belay_core::outside::{Host, Owner};

use crate::cipher::SecretCipher;
use crate::dialect::{Row, cells};
use crate::error::Result;
use crate::store::{Store, Tx, plain};

pub(crate) const RECIPIENT: &str = "a notification's recipient";
/// How long a process has a notice to itself after taking it, unless the process is seen to die.
const HOLD_MILLIS: i64 = 300_000;

#[derive(Clone, Debug)]
pub struct NoticeId(String);

#[derive(Clone, Debug)]
pub struct Notice {
    pub id: NoticeId,
    pub stack: String,
    pub time: Timestamp,
    pub recipient: Recipient,
    pub body: String,
}

impl Store {
    /// Takes the pending notices of one stack, or of all, that no live process is delivering. Oldest first.
    pub fn take_notices(&self, stack: Option<&str>, host: &dyn Host) -> Result<Vec<Notice>> {
        if self.read(|tx| tx.free_notices(stack, host))?.is_empty() {
            return Ok(Vec::new());
        }
        self.write(|tx| {
            let notices = tx.free_notices(stack, host)?;
            let (owner, until) = (plain(&host.owner())?, tx.db.now()?.0 + HOLD_MILLIS);
            for notice in &notices {
                let sql = "UPDATE notices SET owner = $2, held_until = $3 WHERE id = $1";
                tx.db.execute(sql, cells![&notice.id.0, &owner, until])?;
            }
            Ok(notices)
        })
    }

    /// Removes a notice that needs no further try, or else frees it for a later try.
    pub fn return_notice(&self, id: &NoticeId, is_done: bool) -> Result<()> {
        let sql = if is_done {
            "DELETE FROM notices WHERE id = $1"
        } else {
            "UPDATE notices SET owner = NULL WHERE id = $1"
        };
        self.write(|tx| tx.db.execute(sql, cells![&id.0]).map(drop))
    }
}

impl Tx<'_> {
    fn free_notices(&mut self, stack: Option<&str>, host: &dyn Host) -> Result<Vec<Notice>> {
        let (now, cipher) = (self.db.now()?, self.cipher);
        let sql = "SELECT id, stack_name, recipient, body, owner, held_until, time FROM notices
            WHERE stack_name = COALESCE($1, stack_name) ORDER BY time, id";
        let read = |row: Row<'_>| {
            let owner: Option<Owner> =
                row.maybe_text(4).map(|owner| SecretCipher::peek("a notification", owner)).transpose()?;
            if Timestamp(row.integer(5)?) > now && owner.is_some_and(|owner| !host.is_dead(&owner)) {
                return Ok(None);
            }
            let (id, stack, body) =
                (NoticeId(row.text(0)?.to_owned()), row.text(1)?.to_owned(), row.text(3)?.to_owned());
            Ok(Some(Notice {
                id,
                stack,
                time: Timestamp(row.integer(6)?),
                recipient: cipher.open(RECIPIENT, row.text(2)?)?,
                body,
            }))
        };
        Ok(self.rows(sql, cells![stack], read)?.into_iter().flatten().collect())
    }

    pub fn owe(
        &mut self,
        operation: &OperationId,
        stack: &str,
        recipients: &[Recipient],
        body: &str,
    ) -> Result<()> {
        let now = self.db.now()?;
        for (index, recipient) in recipients.iter().enumerate() {
            let (id, recipient) = (format!("{operation}-{index}"), self.cipher.seal(RECIPIENT, recipient)?);
            let sql =
                "INSERT INTO notices (id, stack_name, time, recipient, body) VALUES ($1, $2, $3, $4, $5)";
            self.db.execute(sql, cells![&id, stack, now, &recipient, body])?;
        }
        Ok(())
    }
}
