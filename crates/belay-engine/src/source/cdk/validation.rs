//! The verdict of the app's validation plugins. An assembly is written even if they reject it.

use std::path::Path;

use crate::context::{Error, Result};
use serde::Deserialize;

use super::manifest;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ValidationReport {
    plugin_reports: Vec<PluginReport>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginReport {
    plugin_name: String,
    conclusion: String,
}

pub fn require_success(folder: &Path) -> Result<()> {
    let path = folder.join("validation-report.json");
    if !path.exists() {
        return Ok(());
    }
    let ValidationReport { plugin_reports } = manifest::read(&path)?;
    match plugin_reports.iter().find(|plugin| plugin.conclusion == "failure") {
        None => Ok(()),
        Some(plugin) => Err(Error::refused(
            format!("the app failed its validation by `{}`", plugin.plugin_name),
            format!("fix or acknowledge what {} lists, and run `cdk synth` again", path.display()),
        )),
    }
}
