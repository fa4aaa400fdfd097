//! A local file or folder that has to be in S3, or an image that has to be in ECR, before a deployment starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// Absolute.
    pub path: PathBuf,
    pub packaging: Packaging,
    /// In a CDK asset these three may hold `${AWS::AccountId}`, `${AWS::Region}` and `${AWS::Partition}`.
    pub bucket: String,
    pub key: String,
    /// The role to upload it under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<String>,
    /// The bucket's region, where that is not the stack's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The SHA-256 of the bytes to upload, where belay chose the key by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// For an image. `bucket` is then its repository, `key` its tag, and `path` the folder to work in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageSource {
    /// `docker build` with these options, under this local name.
    Build { name: String, options: Vec<String> },
    /// An image that Docker has, by its name or id.
    Local(String),
    /// A program that prints the name of such an image, and its arguments.
    Program(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Packaging {
    /// One file, as it is.
    File,
    /// A folder or a file, zipped. A `.zip` or `.jar` file goes as it is.
    Zip,
}
