//! Pulling and pushing a stack's state.

use belay_core::model::Object;
use belay_core::rules::StateFile;
use belay_store::Pushed;

use crate::context::locate::{self, check_name};
use crate::context::{EngineContext, Error, Result};

/// The stacks' states, as files.
#[derive(Clone)]
pub struct States {
    pub(crate) cx: EngineContext,
}

impl States {
    /// The state of the stack and of those nested in it as JSON, with its secrets encrypted; or the state that the push with the
    /// serial `overwritten_by` replaced.
    pub async fn pull(&self, name: &str, overwritten_by: Option<u64>) -> Result<String> {
        let state = match overwritten_by {
            None => self.state(name).await?,
            Some(serial) => {
                let record = locate::find(&self.cx, name).await?;
                self.cx.store(|store, _| store.overwritten(&record.key, serial))?.ok_or_else(|| {
                    let message = format!("no push overwrote a state of `{name}` at serial {serial}");
                    Error::refused(message, format!("`belay history {name}` lists its pushes"))
                })?
            }
        };
        Ok(self.cx.store(|store, _| store.write_state(&state))?)
    }

    /// The stack's objects, with their secrets, for handing them to another tool.
    pub async fn export(&self, name: &str) -> Result<Vec<Object>> {
        Ok(self.state(name).await?.objects)
    }

    pub fn read_state(&self, text: &str) -> Result<StateFile> {
        Ok(self.cx.store(|store, _| store.read_state(text))?)
    }

    pub fn push(&self, name: &str, file: &StateFile, force: bool) -> Result<Pushed> {
        if belay_core::model::AppName::parse(&file.name).is_some() {
            let hint = "`belay store copy` moves an app, with its stacks";
            return Err(Error::refused(
                "that is the record of an app, which is nothing without its stacks",
                hint,
            ));
        }
        check_name(name)?;
        let fresh = || (self.cx.fresh_id(), self.cx.fresh_lineage());
        Ok(self
            .cx
            .store(|store, host| store.push(name, file, force, &fresh, &self.cx.known_author(), host))?)
    }

    async fn state(&self, name: &str) -> Result<StateFile> {
        let record = locate::find(&self.cx, name).await?;
        if record.stack.is_deleted() {
            return Err(Error::NoSuchStack(name.to_owned()));
        }
        Ok(self.cx.store(|store, host| store.pull(&record.key, host))?)
    }
}
