//! Who may use the server, and whether it can serve.

use belay_store::{AccessKey, AccountScope};

use crate::context::EngineContext;
use crate::context::{Error, Result};

/// The keys that the server accepts.
#[derive(Clone)]
pub struct AccessKeys {
    pub(crate) cx: EngineContext,
}

impl AccessKeys {
    /// Gives the key and its secret, which nothing shows again.
    pub fn create(
        &self,
        name: Option<&str>,
        is_read_only: bool,
        account_scope: Option<AccountScope>,
    ) -> Result<(AccessKey, String)> {
        Ok(self.cx.store(|store, _| store.create_access_key(name, is_read_only, account_scope))?)
    }

    /// Oldest first, revoked ones too.
    pub fn list(&self) -> Result<Vec<AccessKey>> {
        Ok(self.cx.store(|store, _| store.access_keys())?)
    }

    pub fn revoke(&self, id: &str) -> Result<AccessKey> {
        // The id is not quoted: a secret may have been pasted in its place.
        self.cx
            .store(|store, _| store.revoke_access_key(id))?
            .ok_or_else(|| Error::refused("no access key has that id", "`belay key list` shows them"))
    }

    /// The key, if it is in force and this is its secret. Nothing is cached, so revoking acts at once.
    pub fn authenticate(&self, id: &str, secret: &str) -> Result<Option<AccessKey>> {
        Ok(self.cx.store(|store, _| store.authenticate(id, secret))?)
    }

    /// The secret that a request under `id` must be signed with, and its key unless it is this
    /// process's own AWS key.
    pub async fn signing_secret(&self, id: &str) -> Result<Option<(Option<AccessKey>, String)>> {
        if let Some((key, secret)) = self.cx.store(|store, _| store.access_key(id))? {
            return Ok(Some((Some(key), String::from_utf8_lossy(&secret).into_owned())));
        }
        // Without credentials of its own, the server has none to accept.
        let own = self.cx.cloud().accounts.secret_of(id).await.unwrap_or_default();
        Ok(own.and_then(|secret| Some((None, secret.expose_text()?.into_owned()))))
    }
}
