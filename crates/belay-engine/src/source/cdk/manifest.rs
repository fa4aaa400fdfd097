//! The parts of an assembly's `manifest.json` that a deployment needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::context::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::source::files;

pub const FILE: &str = "manifest.json";
pub const STACK: &str = "aws:cloudformation:stack";
pub const ASSETS: &str = "cdk:asset-manifest";
pub const NESTED: &str = "cdk:cloud-assembly";
pub const SYNTHESIZE_AGAIN: &str = "run `cdk synth` to write the assembly again";

/// A manifest may hold a stack trace for every construct.
const LARGEST: usize = 256 << 20;

#[derive(Deserialize)]
pub struct Manifest {
    #[serde(default)]
    pub artifacts: BTreeMap<String, Artifact>,
    #[serde(default)]
    pub missing: Vec<MissingContext>,
}

#[derive(Deserialize)]
pub struct MissingContext {
    pub key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    #[serde(rename = "type")]
    pub kind: String,
    pub display_name: Option<String>,
    pub environment: Option<String>,
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(default)]
    pub properties: Properties,
    #[serde(default)]
    pub metadata: Metadata,
    pub additional_metadata_file: Option<PathBuf>,
}

/// The properties of every kind of artifact that belay reads.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Properties {
    pub stack_name: Option<String>,
    pub template_file: Option<PathBuf>,
    pub parameters: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    pub notification_arns: Option<Vec<String>>,
    pub termination_protection: Option<bool>,
    pub assume_role_arn: Option<String>,
    pub cloud_formation_execution_role_arn: Option<String>,
    /// Of an asset manifest.
    pub file: Option<PathBuf>,
    /// Of a nested assembly.
    pub directory_name: Option<PathBuf>,
}

/// By the path of the construct.
pub type Metadata = BTreeMap<String, Vec<Annotation>>;

#[derive(Deserialize)]
pub struct Annotation {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub data: serde_json::Value,
}

/// One of the assembly's JSON files.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&files::read_text(path, LARGEST)?).map_err(|error| damaged(path, error))
}

pub fn damaged(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::refused(format!("{} is not as the CDK writes it: {problem}", path.display()), SYNTHESIZE_AGAIN)
}
