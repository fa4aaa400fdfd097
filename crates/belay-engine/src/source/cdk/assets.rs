//! An asset manifest: the files that a stack needs in S3, and the images that it needs in ECR.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::context::Result;
use belay_core::model::{ImageSource, Packaging, Upload};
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
    source: DockerSource,
    destinations: BTreeMap<String, ImageDestination>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DockerSource {
    directory: Option<PathBuf>,
    /// A command that makes the image, in place of all the rest.
    executable: Option<Vec<String>>,
    docker_file: Option<String>,
    docker_build_target: Option<String>,
    docker_build_ssh: Option<String>,
    network_mode: Option<String>,
    platform: Option<String>,
    docker_build_args: BTreeMap<String, String>,
    docker_build_contexts: BTreeMap<String, String>,
    docker_build_secrets: BTreeMap<String, String>,
    docker_outputs: Vec<String>,
    cache_disabled: bool,
    cache_from: Vec<DockerCache>,
    cache_to: Option<DockerCache>,
}

#[derive(Deserialize)]
struct DockerCache {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    params: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageDestination {
    repository_name: String,
    image_tag: String,
    region: Option<String>,
    assume_role_arn: Option<String>,
}

impl DockerSource {
    /// For `docker build`.
    fn options(&self) -> Vec<String> {
        let cache = |cache: &DockerCache| {
            let params: String = cache.params.iter().map(|(key, value)| format!(",{key}={value}")).collect();
            format!("type={}{params}", cache.kind)
        };
        let pairs = |map: &BTreeMap<String, String>| {
            map.iter().map(|(key, value)| format!("{key}={value}")).collect()
        };
        let one = |value: &Option<String>| Vec::from_iter(value.clone());
        let valued: [(&str, Vec<String>); 10] = [
            ("--file", one(&self.docker_file)),
            ("--target", one(&self.docker_build_target)),
            ("--network", one(&self.network_mode)),
            ("--platform", one(&self.platform)),
            ("--ssh", one(&self.docker_build_ssh)),
            ("--build-arg", pairs(&self.docker_build_args)),
            ("--build-context", pairs(&self.docker_build_contexts)),
            (
                "--secret",
                self.docker_build_secrets.iter().map(|(id, source)| format!("id={id},{source}")).collect(),
            ),
            ("--cache-from", self.cache_from.iter().map(cache).collect()),
            ("--cache-to", self.cache_to.iter().map(cache).collect()),
        ];
        let valued = valued
            .into_iter()
            .flat_map(|(option, values)| values.into_iter().flat_map(|value| [option.to_owned(), value]));
        let outputs = self.docker_outputs.iter().map(|output| format!("--output={output}"));
        valued.chain(outputs).chain(self.cache_disabled.then(|| "--no-cache".to_owned())).collect()
    }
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
    let mut uploads = Vec::new();
    for (id, Image { display_name, source, destinations }) in docker_images {
        let (path, image) = match (&source.directory, &source.executable) {
            (_, Some(command)) => (folder.clone(), ImageSource::Program(command.clone())),
            (Some(directory), _) => (
                folder.join(directory),
                ImageSource::Build {
                    name: format!("cdkasset-{}", id.to_lowercase()),
                    options: source.options(),
                },
            ),
            (None, None) => {
                refuse(format!("the image `{}` has no source", display_name.unwrap_or(id)), SYNTHESIZE_AGAIN);
                continue;
            }
        };
        uploads.extend(destinations.into_values().map(|to| Upload {
            path: path.clone(),
            packaging: Packaging::Zip,
            bucket: to.repository_name,
            key: to.image_tag,
            role_arn: to.assume_role_arn,
            region: to.region,
            sha256: None,
            image: Some(image.clone()),
        }));
    }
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
                image: None,
            })),
        }
    }
    Ok(uploads)
}
