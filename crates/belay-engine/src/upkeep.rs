//! Looking after the store as a whole.

use belay_core::ids::Timestamp;
use belay_store::{Copied, Pruned, SecretCipher, Store};

use crate::engine::Engine;
use crate::error::Result;

impl Engine {
    pub fn copy_store(&self, destination: &Store, is_backup: bool) -> Result<Copied> {
        Ok(self.store(|store, host| store.copy_to(destination, is_backup, host))?)
    }

    pub fn prune(&self, days: u32) -> Result<Pruned> {
        Ok(self
            .store(|store, host| store.prune(Timestamp(host.now().0 - i64::from(days) * 86_400_000), host))?)
    }

    /// Gives the number of records that were encrypted anew.
    pub fn rotate_key(&self, next: &SecretCipher) -> Result<usize> {
        Ok(self.store(|store, host| store.rotate_key(next, host))?)
    }
}
