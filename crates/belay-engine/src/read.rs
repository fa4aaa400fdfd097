//! Looking at stacks. Secrets come masked, so none of this needs the key.

use belay_core::model::{Event, Object, Standing};
use belay_store::{HistoryEntry, StackRecord};

use crate::engine::Engine;
use crate::error::{Error, Result};

pub struct Description {
    pub record: StackRecord,
    /// What belongs to the stack, or has yet to leave it, by logical id.
    pub resources: Vec<Object>,
}

impl Engine {
    /// Every stack that is not deleted, by name.
    pub fn list(&self) -> Result<Vec<StackRecord>> {
        let mut records = self.store(|store, host| store.stacks(None, host))?;
        records.retain(|record| !record.stack.is_deleted());
        Ok(records)
    }

    pub async fn describe(&self, name: &str) -> Result<Description> {
        let record = self.find(name).await?;
        if record.stack.is_deleted() {
            return Err(Error::NoSuchStack(name.to_owned()));
        }
        let mut resources = self.store(|store, _| store.objects(&record.key))?;
        resources.retain(|object| object.standing != Standing::Left);
        resources.sort_by_cached_key(|object| {
            (object.logical_id().to_owned(), object.standing != Standing::Bound)
        });
        Ok(Description { record, resources })
    }

    /// Oldest first. A deleted stack's stay readable until its name is used again.
    pub async fn events(&self, name: &str) -> Result<Vec<Event>> {
        let record = self.find(name).await?;
        Ok(self.store(|store, _| store.events(&record.key))?)
    }

    /// Oldest first.
    pub async fn history(&self, name: &str) -> Result<Vec<HistoryEntry>> {
        let record = self.find(name).await?;
        Ok(self.store(|store, _| store.history(&record.key))?)
    }
}
