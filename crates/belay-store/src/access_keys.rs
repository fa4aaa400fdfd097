//! The server's access keys. They have the shape of AWS's, and their secrets are encrypted rather
//! than hashed, because checking a SigV4 signature takes the secret itself.

use belay_core::ids::Timestamp;
use subtle::ConstantTimeEq;

use crate::dialect::{Row, cells};
use crate::error::Result;
use crate::store::Store;
use crate::vault::random;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessKey {
    pub id: String,
    pub name: Option<String>,
    pub is_read_only: bool,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
}

const COLUMNS: &str = "id, name, read_only, created, revoked";

fn read(row: Row<'_>) -> Result<AccessKey> {
    Ok(AccessKey {
        id: row.text(0)?.to_owned(),
        name: row.maybe_text(1).map(String::from),
        is_read_only: row.flag(2),
        created: Timestamp(row.integer(3)?),
        revoked: row.maybe_integer(4).map(Timestamp),
    })
}

fn context(id: &str) -> String {
    format!("the access key {id}")
}

impl Store {
    /// Gives the key and its secret, which nothing shows again.
    pub fn create_access_key(&self, name: Option<&str>, is_read_only: bool) -> Result<(AccessKey, String)> {
        let id = format!("BLAY{}", hex::encode_upper(random::<8>()?));
        let secret = hex::encode(random::<20>()?);
        self.write(|tx| {
            let (created, sealed) = (tx.db.now()?, tx.vault.seal_whole(&context(&id), secret.as_bytes())?);
            let sql = "INSERT INTO access_keys VALUES ($1, $2, $3, $4, NULL, $5)";
            tx.db.execute(sql, cells![&id, name, is_read_only, created, &sealed])?;
            Ok((AccessKey { id, name: name.map(String::from), is_read_only, created, revoked: None }, secret))
        })
    }

    /// Oldest first, revoked ones too.
    pub fn access_keys(&self) -> Result<Vec<AccessKey>> {
        self.read(|tx| tx.rows(&format!("SELECT {COLUMNS} FROM access_keys ORDER BY created, id"), &[], read))
    }

    /// Forgets the secret. The rest stays, since records name the key. `None` if there is no such key.
    pub fn revoke_access_key(&self, id: &str) -> Result<Option<AccessKey>> {
        let sql = format!(
            "UPDATE access_keys SET secret = NULL, revoked = COALESCE(revoked, $2) WHERE id = $1 RETURNING {COLUMNS}"
        );
        self.write(|tx| {
            let now = tx.db.now()?;
            tx.row(&sql, cells![id, now], read)
        })
    }

    /// The key, if it is in force and this is its secret.
    pub fn authenticate(&self, id: &str, secret: &str) -> Result<Option<AccessKey>> {
        let sql = format!("SELECT {COLUMNS}, secret FROM access_keys WHERE id = $1 AND revoked IS NULL");
        let check = |row: Row<'_>| {
            let expected = self.vault().open_whole(&context(id), row.text(5)?)?;
            bool::from(expected.ct_eq(secret.as_bytes())).then(|| read(row)).transpose()
        };
        Ok(self.read(|tx| tx.row(&sql, cells![id], check))?.flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::Sqlite;
    use crate::vault::{KeySource, Vault};

    #[test]
    fn a_key_works_only_with_its_own_secret_and_until_it_is_revoked() {
        let vault = Vault::new(KeySource::Hex("aa".repeat(32)));
        let store = Store::open(Box::new(Sqlite::in_memory().unwrap()), vault).unwrap();
        let (key, secret) = store.create_access_key(Some("ci"), true).unwrap();
        let (other, other_secret) = store.create_access_key(None, false).unwrap();
        assert_eq!(store.authenticate(&key.id, &secret).unwrap().as_ref(), Some(&key));
        for wrong in ["", &secret[..39], &other_secret] {
            assert_eq!(store.authenticate(&key.id, wrong).unwrap(), None);
        }
        assert!(store.revoke_access_key(&key.id).unwrap().unwrap().revoked.is_some());
        assert_eq!(store.authenticate(&key.id, &secret).unwrap(), None);
        assert!(store.authenticate(&other.id, &other_secret).unwrap().is_some());
        assert_eq!(store.revoke_access_key("nobody").unwrap(), None);
    }
}
