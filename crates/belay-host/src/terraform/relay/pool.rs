//! The processes of one provider for one Terraform. Each configuration gets its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};
use std::time::SystemTime;

use belay_core::provider::Fault;
use tokio::sync::Mutex;

use super::plugin::{Plugin, Surroundings};
use super::schemas::ProviderSchemas;
use super::wire::Rpc;
use crate::terraform::stored::cannot;

/// A schema can take tens of megabytes, and a server meets ever more versions.
const MOST_REMEMBERED: usize = 16;

/// By the program, and when it was written.
static SCHEMAS: std::sync::Mutex<BTreeMap<(PathBuf, SystemTime), Arc<ProviderSchemas>>> =
    std::sync::Mutex::new(BTreeMap::new());

pub struct PluginPool {
    pub schemas: Arc<ProviderSchemas>,
    program: PathBuf,
    within: Surroundings,
    sockets: PathBuf,
    started: Mutex<StartedPlugins>,
}

#[derive(Default)]
struct StartedPlugins {
    all: Vec<Arc<Plugin>>,
    /// This many of them, from the first on, have been configured.
    configured: usize,
}

impl PluginPool {
    /// Starts a process only if the provider's schemas are not known yet.
    pub async fn open(program: PathBuf, within: Surroundings, sockets: PathBuf) -> Result<PluginPool, Fault> {
        let written = program.metadata().and_then(|it| it.modified()).map_err(cannot("read", &program))?;
        let (key, mut started) = ((program.clone(), written), StartedPlugins::default());
        let remembered = || SCHEMAS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = remembered().get(&key).cloned();
        let schemas = match known {
            Some(schemas) => schemas,
            None => {
                let plugin = Plugin::start(&program, &within, &sockets).await?;
                let reply = plugin.call(Rpc::GetSchema, &[]).await?;
                let identities = plugin.try_call(Rpc::GetIdentitySchemas, &[]).await?;
                let schemas = Arc::new(ProviderSchemas::new(plugin.protocol, reply, identities)?);
                started.all.push(Arc::new(plugin));
                let mut remembered = remembered();
                if remembered.len() >= MOST_REMEMBERED {
                    remembered.clear();
                }
                remembered.insert(key, schemas.clone());
                schemas
            }
        };
        Ok(PluginPool { schemas, program, within, sockets, started: Mutex::new(started) })
    }

    /// The same provider, for a Terraform that runs elsewhere.
    pub fn elsewhere(&self, within: Surroundings) -> PluginPool {
        PluginPool {
            schemas: self.schemas.clone(),
            program: self.program.clone(),
            within,
            sockets: self.sockets.clone(),
            started: Mutex::default(),
        }
    }

    /// A process for a call that needs no configuration.
    pub async fn any(&self) -> Result<Arc<Plugin>, Fault> {
        self.nth(&mut *self.started.lock().await, 0).await
    }

    /// A process that no other configuration has.
    pub async fn claim(&self) -> Result<Arc<Plugin>, Fault> {
        let started = &mut *self.started.lock().await;
        let plugin = self.nth(started, started.configured).await?;
        started.configured += 1;
        Ok(plugin)
    }

    async fn nth(&self, started: &mut StartedPlugins, index: usize) -> Result<Arc<Plugin>, Fault> {
        if let Some(plugin) = started.all.get(index) {
            return Ok(plugin.clone());
        }
        let plugin = Arc::new(Plugin::start(&self.program, &self.within, &self.sockets).await?);
        if self.schemas.must_be_asked() {
            plugin.call(Rpc::GetSchema, &[]).await?;
        }
        started.all.push(plugin.clone());
        Ok(plugin)
    }

    pub async fn end(&self) {
        for plugin in &self.started.lock().await.all {
            plugin.end().await;
        }
    }
}
