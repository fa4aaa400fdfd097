//! Pulling and pushing a stack's state.

use belay_core::model::Object;
use belay_store::{Pushed, StateFile};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::locate::check_name;

impl Engine {
    /// The stack's state as JSON, with its secrets encrypted; or the state that the push with the
    /// serial `overwritten_by` replaced.
    pub async fn pull(&self, name: &str, overwritten_by: Option<u64>) -> Result<String> {
        let state = match overwritten_by {
            None => self.state(name).await?,
            Some(serial) => {
                let record = self.find(name).await?;
                self.store(|store, _| store.overwritten(&record.key, serial))?.ok_or_else(|| {
                    let message = format!("no push overwrote a state of `{name}` at serial {serial}");
                    Error::refused(message, format!("`belay history {name}` lists its pushes"))
                })?
            }
        };
        Ok(self.store(|store, _| state.write(store.cipher()))?)
    }

    /// The stack's objects, with their secrets, for handing them to another tool.
    pub async fn export(&self, name: &str) -> Result<Vec<Object>> {
        Ok(self.state(name).await?.objects)
    }

    pub fn read_state(&self, text: &str) -> Result<StateFile> {
        Ok(self.store(|store, _| StateFile::read(text, store.cipher()))?)
    }

    pub fn push(&self, name: &str, file: &StateFile, force: bool) -> Result<Pushed> {
        check_name(name)?;
        let fresh = (self.fresh_id(), self.fresh_lineage());
        Ok(self.store(|store, host| store.push(name, file, force, fresh, host))?)
    }

    async fn state(&self, name: &str) -> Result<StateFile> {
        let record = self.find(name).await?;
        if record.stack.is_deleted() {
            return Err(Error::NoSuchStack(name.to_owned()));
        }
        Ok(self.store(|store, host| store.pull(&record.key, host))?)
    }
}
