//! An asset manifest: the files that a stack needs in S3.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::context::Result;
use belay_core::model::{Packaging, Upload};
use belay_template::Diagnostic;
use serde::Deserialize;

use super::manifest::{self, SYNTHESIZE_AGAIN};
use crate::source::files;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Assets {
    files: BTreeMap<String, File>,
    docker_images: BTreeMap<String, Image>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    display_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    display_name: Option<String>,
    source: FileSource,
    destinations: BTreeMap<String, Destination>,
}

#[derive(Deserialize)]
struct FileSource {
    /// Absent where a command makes the file.
    path: Option<PathBuf>,
    packaging: Option<Packaging>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Destination {
    bucket_name: String,
    object_key: String,
    region: Option<String>,
    assume_role_arn: Option<String>,
}

/// What to upload. An asset that belay cannot publish is added to `refusals`.
/// The stack's own `template` is left out, since only CloudFormation reads it from S3.
pub fn uploads(path: &Path, template: &Path, refusals: &mut Vec<Diagnostic>) -> Result<Vec<Upload>> {
    let Assets { files, docker_images } = manifest::read(path)?;
    let folder = files::resolved(path.parent().unwrap_or(Path::new(".")))?;
    let mut refuse = |message: String, hint: &str| {
        refusals.push(Diagnostic::error(message).with_hint(hint));
    };
    for (id, Image { display_name }) in docker_images {
        refuse(
            format!(
                "the asset `{}` is a Docker image, which belay does not build",
                display_name.unwrap_or(id)
            ),
            "push the image yourself, and refer to it by its repository and tag",
        );
    }
    let mut uploads = Vec::new();
    for (id, File { display_name, source, destinations }) in files {
        let name = display_name.unwrap_or(id);
        match source.path.map(|path| folder.join(path)) {
            None => refuse(
                format!("the asset `{name}` is made by a command, which belay does not run"),
                "build it first, and give the app its path",
            ),
            Some(path) if path == template => {}
            Some(path) if !path.exists() => {
                refuse(format!("the asset `{name}` is not at {}", path.display()), SYNTHESIZE_AGAIN);
            }
            Some(path) => uploads.extend(destinations.into_values().map(|to| Upload {
                path: path.clone(),
                packaging: source.packaging.unwrap_or(Packaging::File),
                bucket: to.bucket_name,
                key: to.object_key,
                role_arn: to.assume_role_arn,
                region: to.region,
                sha256: None,
            })),
        }
    }
    Ok(uploads)
}
