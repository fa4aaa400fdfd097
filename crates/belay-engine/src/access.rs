//! Who may use the server, and whether it can serve.

use belay_store::AccessKey;

use crate::engine::Engine;
use crate::error::{Error, Result};

impl Engine {
    /// Gives the key and its secret, which nothing shows again.
    pub fn create_access_key(&self, name: Option<&str>, is_read_only: bool) -> Result<(AccessKey, String)> {
        Ok(self.store(|store, _| store.create_access_key(name, is_read_only))?)
    }

    /// Oldest first, revoked ones too.
    pub fn access_keys(&self) -> Result<Vec<AccessKey>> {
        Ok(self.store(|store, _| store.access_keys())?)
    }

    pub fn revoke_access_key(&self, id: &str) -> Result<AccessKey> {
        // The id is not quoted: a secret may have been pasted in its place.
        self.store(|store, _| store.revoke_access_key(id))?
            .ok_or_else(|| Error::refused("no access key has that id", "`belay key list` shows them"))
    }

    /// The key, if it is in force and this is its secret. Nothing is cached, so revoking acts at once.
    pub fn authenticate(&self, id: &str, secret: &str) -> Result<Option<AccessKey>> {
        Ok(self.store(|store, _| store.authenticate(id, secret))?)
    }

    /// Fails unless the store can be read, and its secrets opened.
    pub fn check_store(&self) -> Result<()> {
        Ok(self.store(|store, _| store.check_key())?)
    }
}
