//! The store blocks, so its calls run on a thread of their own, and never wait for one that waits for them.

use std::sync::{Arc, LazyLock, mpsc};

use belay_core::provider::Fault;
use tokio::runtime::{Builder, Runtime};

use crate::base::{ConfigSource, Connection, Settings};

/// Where a bucket or a key is looked for if nothing names a region.
const FIRST_REGION: &str = "us-east-1";

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_stack_size(16 << 20).enable_all().build()
});

pub(super) fn wait_for<T: Send + 'static>(
    work: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, Fault> {
    let runtime =
        RUNTIME.as_ref().map_err(|error| Fault::permanent(format!("cannot start a thread: {error}")))?;
    let (sender, receiver) = mpsc::channel();
    runtime.spawn(async move { drop(sender.send(work.await)) });
    receiver.recv().unwrap_or_else(|_| Err(Fault::transient("the call was cut short")))
}

/// A store needs no region to be set, since S3 and a key's ARN each say where they are.
pub(super) async fn connect(settings: &Settings) -> Arc<Connection> {
    let connection = Connection::new(settings.clone(), ConfigSource::Environment);
    if settings.region.is_some() || connection.config().await.is_ok() {
        return Arc::new(connection);
    }
    let settings = Settings { region: Some(FIRST_REGION.into()), ..settings.clone() };
    Arc::new(Connection::new(settings, ConfigSource::Environment))
}
