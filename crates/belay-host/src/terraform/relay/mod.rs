//! Stands between Terraform and its providers for one run, while Terraform drives.
//!
//! belay starts the providers itself, and `TF_REATTACH_PROVIDERS` leads Terraform to belay's sockets. So once
//! belay has gone, Terraform can change no provider's resource.

mod changes;
mod connection;
mod grpc;
mod link;
mod lookup;
mod plans;
mod plugin;
mod pool;
mod schemas;
mod values;
mod wire;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use belay_core::provider::Fault;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::RwLock;
use tokio::task::JoinSet;

use crate::process::table;
use connection::RelayConnection;
pub use link::{Duties, Findings, PendingRecord};
pub use plugin::Surroundings;
use pool::PluginPool;
pub use schemas::ProviderSchemas;

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";

pub struct Relay {
    /// The value of [`REATTACH`].
    pub reattach: String,
    /// By the provider's address.
    pub schemas: BTreeMap<String, Arc<ProviderSchemas>>,
    clients: Arc<RelayClients>,
    listeners: JoinSet<()>,
    _sockets: TempDir,
}

struct RelayClients {
    duties: Arc<Duties>,
    changing: Arc<RwLock<()>>,
    /// The pid of belay's own Terraform, which connects before any provisioner can run.
    own: OnceLock<Option<i32>>,
    pools: Mutex<PluginPools>,
}

/// By the provider's address, and the pid of the Terraform unless that is belay's own.
type PluginPools = BTreeMap<(String, Option<i32>), Arc<PluginPool>>;

impl Relay {
    /// `programs` are the installed providers, by address.
    pub async fn start(
        programs: &BTreeMap<String, PathBuf>,
        within: Surroundings,
        duties: Arc<Duties>,
    ) -> Result<Relay, Fault> {
        let cannot_listen = |error: std::io::Error| {
            Fault::permanent(format!("cannot open a socket between Terraform and its providers: {error}"))
                .with_detail("set TMPDIR to a writable folder with a short path")
        };
        let mut private = tempfile::Builder::new();
        let private = private.prefix("belay").permissions(Permissions::from_mode(0o700));
        let sockets = private.tempdir().map_err(cannot_listen)?;
        let clients = Arc::new(RelayClients {
            duties,
            changing: Arc::default(),
            own: OnceLock::new(),
            pools: Mutex::default(),
        });
        let (mut reattach, mut schemas, mut listeners) =
            (serde_json::Map::new(), BTreeMap::new(), JoinSet::new());
        for (number, (address, program)) in programs.iter().enumerate() {
            let path = sockets.path().join(number.to_string());
            let listener = UnixListener::bind(&path).map_err(cannot_listen)?;
            let pool =
                Arc::new(PluginPool::open(program.clone(), within.clone(), sockets.path().into()).await?);
            let setting = json!({
                "Protocol": "grpc", "ProtocolVersion": pool.schemas.protocol as u8, "Pid": std::process::id(),
                "Test": true, "Addr": {"Network": "unix", "String": path.to_string_lossy()},
            });
            reattach.insert(address.clone(), setting);
            schemas.insert(address.clone(), pool.schemas.clone());
            clients.pools().insert((address.clone(), None), pool.clone());
            let (clients, address) = (clients.clone(), address.clone());
            listeners.spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((stream, _)) = listener.accept().await {
                    // A client that cannot be served finds its connection closed, and fails.
                    if let Some(connection) = clients.admit(&address, &pool, &stream) {
                        connections.spawn(connection.serve(stream));
                    }
                }
            });
        }
        Ok(Relay { reattach: json!(reattach).to_string(), schemas, clients, listeners, _sockets: sockets })
    }

    /// Waits for the changes in flight, and ends the providers.
    pub async fn end(mut self) {
        self.listeners.shutdown().await;
        let _quiet = self.clients.changing.write().await;
        let pools: Vec<_> = self.clients.pools().values().cloned().collect();
        for pool in pools {
            pool.end().await;
        }
    }
}

impl RelayClients {
    fn pools(&self) -> std::sync::MutexGuard<'_, PluginPools> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A Terraform that a provisioner starts inherits the sockets. Its providers get its own folder and
    /// credentials, and its changes are not the module's.
    fn admit(
        &self,
        address: &str,
        own_pool: &Arc<PluginPool>,
        stream: &UnixStream,
    ) -> Option<RelayConnection> {
        let pid = stream.peer_cred().ok()?.pid();
        let (pool, duties) = if *self.own.get_or_init(|| pid) == pid {
            (own_pool.clone(), Some(self.duties.clone()))
        } else {
            let (directory, environment) = table::surroundings(pid?)?;
            let new = || Arc::new(own_pool.elsewhere(Surroundings { directory, environment }));
            (self.pools().entry((address.to_owned(), pid)).or_insert_with(new).clone(), None)
        };
        Some(RelayConnection { pool, duties, changing: self.changing.clone(), configured: Mutex::default() })
    }
}
