//! One change at a time, for the services that refuse or drop parallel ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    /// Waits until no other call of this process has a turn at `target`.
    pub async fn take(&self, target: String) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(&target).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(target, Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}
