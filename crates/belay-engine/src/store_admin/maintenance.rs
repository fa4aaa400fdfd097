//! Looking after the store as a whole.

use belay_core::ids::Timestamp;
use belay_store::{Copied, Pruned, SecretCipher, Store};

use crate::context::EngineContext;
use crate::context::Result;

/// The store as a whole.
#[derive(Clone)]
pub struct Maintenance {
    pub(crate) cx: EngineContext,
}

impl Maintenance {
    /// Fails unless the store can be read, and its secrets opened.
    pub fn check(&self) -> Result<()> {
        Ok(self.cx.store(|store, _| store.check_key())?)
    }

    pub fn copy(&self, destination: &Store, is_backup: bool) -> Result<Copied> {
        Ok(self.cx.store(|store, host| store.copy_to(destination, is_backup, host))?)
    }

    pub fn prune(&self, days: u32) -> Result<Pruned> {
        Ok(self
            .cx
            .store(|store, host| store.prune(Timestamp(host.now().0 - i64::from(days) * 86_400_000), host))?)
    }

    /// Gives the number of records that were encrypted anew.
    pub fn rotate_key(&self, next: &SecretCipher, kms_key: Option<&str>) -> Result<usize> {
        Ok(self.cx.store(|store, host| store.rotate_key(next, kms_key, host))?)
    }
}
