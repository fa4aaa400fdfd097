//! belay's resource types that live on the host: values, files, directories, commands and Terraform modules.

mod check;
mod command;
mod data;
mod local;
pub mod machine;
pub mod process;
mod properties;
mod supervisor;
pub mod terraform;

use std::path::PathBuf;
use std::sync::Arc;

use belay_core::provider::Provider;

/// The `Belay::*` providers. Nothing is read or written until one of them is called.
///
/// `run_dir` holds the records of running commands and the working folders of modules, so it must outlive a crash. It is made with
/// mode 0700 when first needed.
pub fn providers(run_dir: PathBuf) -> Vec<Arc<dyn Provider>> {
    vec![
        Arc::new(data::DataValue::new()),
        Arc::new(local::Local::new(local::EntryKind::File)),
        Arc::new(local::Local::new(local::EntryKind::Directory)),
        Arc::new(command::ExecCommand::new(run_dir.clone())),
        Arc::new(terraform::Module::new(run_dir)),
    ]
}
