//! The server's access keys. They have the shape of AWS's, and their secrets are encrypted rather
//! than hashed, because checking a SigV4 signature takes the secret itself.

use belay_core::ids::Timestamp;
use subtle::ConstantTimeEq;

use crate::cipher::random;
use crate::dialect::{Row, cells};
use crate::error::Result;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessKey {
    pub id: String,
    pub name: Option<String>,
    pub is_read_only: bool,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
    pub account_scope: Option<AccountScope>,
}

/// The one account that a key acts in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountScope {
    pub account: String,
    /// The name of the role that the server assumes there, unless that is its own account.
    pub role: String,
}

impl AccountScope {
    /// The role that AWS Organizations puts in each account that it creates.
    pub const USUAL_ROLE: &str = "OrganizationAccountAccessRole";

    pub fn is_account(text: &str) -> bool {
        text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
    }
}

const COLUMNS: &str = "id, name, read_only, created, revoked, account, role";

fn read(row: Row<'_>) -> Result<AccessKey> {
    Ok(AccessKey {
        id: row.text(0)?.to_owned(),
        name: row.maybe_text(1).map(String::from),
        is_read_only: row.flag(2),
        created: Timestamp(row.integer(3)?),
        revoked: row.maybe_integer(4).map(Timestamp),
        account_scope: row
            .maybe_text(5)
            .zip(row.maybe_text(6))
            .map(|(account, role)| AccountScope { account: account.into(), role: role.into() }),
    })
}

pub(crate) fn context(id: &str) -> String {
    format!("the access key {id}")
}

impl Store {
    /// Returns the key and its secret. The secret is never shown again.
    pub fn create_access_key(
        &self,
        name: Option<&str>,
        is_read_only: bool,
        account_scope: Option<AccountScope>,
    ) -> Result<(AccessKey, String)> {
        let id = format!("BLAY{}", hex::encode_upper(random::<8>()?));
        let secret = hex::encode(random::<20>()?);
        let created = self.write(|tx| {
            let (created, sealed) = (tx.db.now()?, tx.cipher.seal_whole(&context(&id), secret.as_bytes())?);
            let sql = "INSERT INTO access_keys VALUES ($1, $2, $3, $4, NULL, $5, $6, $7)";
            let (account, role) = account_scope
                .as_ref()
                .map(|account_scope| (&account_scope.account, &account_scope.role))
                .unzip();
            tx.db
                .execute(sql, cells![&id, name, is_read_only, created, &sealed, account, role])
                .map(|_| created)
        })?;
        Ok((
            AccessKey {
                id,
                name: name.map(String::from),
                is_read_only,
                created,
                revoked: None,
                account_scope,
            },
            secret,
        ))
    }

    /// Oldest first, revoked ones too.
    pub fn access_keys(&self) -> Result<Vec<AccessKey>> {
        self.read(|tx| tx.rows(&format!("SELECT {COLUMNS} FROM access_keys ORDER BY created, id"), &[], read))
    }

    /// Deletes the key's secret. The rest of its row stays, since records name the key. `None` if there is no
    /// such key.
    pub fn revoke_access_key(&self, id: &str) -> Result<Option<AccessKey>> {
        let sql = format!(
            "UPDATE access_keys SET secret = NULL, revoked = COALESCE(revoked, $2) WHERE id = $1 RETURNING {COLUMNS}"
        );
        self.write(|tx| {
            let now = tx.db.now()?;
            tx.row(&sql, cells![id, now], read)
        })
    }

    /// The key and its secret, unless it is revoked.
    pub fn access_key(&self, id: &str) -> Result<Option<(AccessKey, Vec<u8>)>> {
        let sql = format!("SELECT {COLUMNS}, secret FROM access_keys WHERE id = $1 AND revoked IS NULL");
        let open = |row: Row<'_>| Ok((read(row)?, self.cipher().open_whole(&context(id), row.text(7)?)?));
        self.read(|tx| tx.row(&sql, cells![id], open))
    }

    /// The key, if it is not revoked and this is its secret.
    pub fn authenticate(&self, id: &str, secret: &str) -> Result<Option<AccessKey>> {
        let found = self.access_key(id)?.filter(|(_, expected)| expected.ct_eq(secret.as_bytes()).into());
        Ok(found.map(|(key, _)| key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cipher::{KeySource, SecretCipher};
    use crate::sqlite::Sqlite;

    #[test]
    fn a_key_works_only_with_its_own_secret_and_until_it_is_revoked() {
        let cipher = SecretCipher::new(KeySource::Hex("aa".repeat(32)));
        let store = Store::open(Box::new(Sqlite::in_memory().unwrap()), cipher).unwrap();
        let (key, secret) = store.create_access_key(Some("ci"), true, None).unwrap();
        let (other, other_secret) = store.create_access_key(None, false, None).unwrap();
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
