//! Finds the state that a module has from before belay.

use std::fs;

use belay_core::Value;
use belay_core::provider::Fault;

use super::cli::TerraformCli;
use super::config::{Config, DEFAULT_WORKSPACE};
use super::folder::WorkingFolder;
use super::state::TfState;
use super::stored::cannot;
use super::syntax::BackendBlock;
use crate::supervisor::absent_as_default;

pub struct ExistingState {
    pub state: TfState,
    /// Completes "the state in ...".
    pub place: String,
}

/// `None` if there is no state, or none with a resource in it.
pub async fn find(folder: &WorkingFolder, inputs: &Value) -> Result<Option<ExistingState>, Fault> {
    let config = Config::new(inputs)?;
    let (path, workspace_dir) = match &config.outline.backend {
        Some(BackendBlock::Local { path, workspace_dir }) => (path.as_deref(), workspace_dir.as_deref()),
        _ => (None, None),
    };
    let file = config.source.join(match config.surroundings.workspace.as_str() {
        DEFAULT_WORKSPACE => path.unwrap_or("terraform.tfstate").to_owned(),
        name => format!("{}/{name}/terraform.tfstate", workspace_dir.unwrap_or("terraform.tfstate.d")),
    });
    if let Some(BackendBlock::Remote(kind)) = &config.outline.backend {
        let place = format!("its `{kind}` backend");
        let pulled =
            TerraformCli::new(folder, config, Vec::new())?.pull_own_state().await.map_err(|fault| Fault {
                message: format!("cannot tell whether the module has state in {place}: {}", fault.message),
                ..fault
            })?;
        if let Some(prior) = read(&pulled, place)? {
            return Ok(Some(prior));
        }
    }
    read(&absent_as_default(fs::read(&file)).map_err(cannot("read", &file))?, format!("`{}`", file.display()))
}

/// Fails if the module has state, since starting from none would make everything a second time.
pub async fn refuse(folder: &WorkingFolder, inputs: &Value, stack: &str) -> Result<(), Fault> {
    let Some(ExistingState { place, .. }) = find(folder, inputs).await? else { return Ok(()) };
    let source = inputs.get("Source").cloned().unwrap_or_default();
    let message =
        format!("the module already has state in {place}; starting from none would duplicate its resources");
    Err(Fault::permanent(message)
        .with_detail(format!("take the state over with `belay terraform adopt {stack} {source}`, giving the variables that it was applied with")))
}

fn read(bytes: &[u8], place: String) -> Result<Option<ExistingState>, Fault> {
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    let state = TfState::parse(bytes)
        .map_err(|fault| Fault::permanent(format!("cannot use the module's state in {place}: {fault}")))?;
    let holds_any = state.managed().next().is_some();
    Ok(holds_any.then_some(ExistingState { state, place }))
}
