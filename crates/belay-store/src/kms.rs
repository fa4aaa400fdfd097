//! A store that names a KMS key keeps its own key too, encrypted with that one.

use belay_core::state_services::WrappedKey;

use crate::cipher::SecretCipher;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::store::{Store, Tx, plain};

impl Store {
    /// From now on, whoever may decrypt with the KMS key needs no other. Gives that key's ARN.
    pub fn name_kms_key(&self, kms_key: &str) -> Result<String> {
        let (wrapped, ours) = (self.cipher().wrap(kms_key)?, self.cipher().load(None)?);
        self.write(|tx| match tx.key_id()? {
            Some(theirs) if theirs != ours => {
                Err(Error::Conflict("the store has got another key meanwhile".into()))
            }
            _ => tx.set_wrapped_key(Some(&wrapped)),
        })?;
        Ok(wrapped.kms_key)
    }

    /// Whether it has a key on record, without which it has no secret.
    pub fn has_key(&self) -> Result<bool> {
        Ok(self.read(|tx| tx.key_id())?.is_some())
    }
}

impl Tx<'_> {
    pub fn wrapped_key(&mut self) -> Result<Option<WrappedKey>> {
        let sql = "SELECT value FROM settings WHERE name = 'kms'";
        self.row(sql, &[], |row| SecretCipher::peek("the store's encrypted key", row.text(0)?))
    }

    pub fn set_wrapped_key(&mut self, wrapped: Option<&WrappedKey>) -> Result<()> {
        self.db.execute("DELETE FROM settings WHERE name = 'kms'", &[])?;
        let sql = "INSERT INTO settings VALUES ('kms', $1)";
        wrapped.into_iter().try_for_each(|wrapped| self.db.execute(sql, cells![&plain(wrapped)?]).map(drop))
    }
}
