//! Finds what a SAM template takes from this machine. The translator refuses local paths, and a function's
//! version is named after the place of its code, so these are located first.

use std::path::{Path, PathBuf};

use belay_core::model::{ImageSource, Packaging};
use serde_json::{Value as Json, json};

use crate::source::files::is_local;
use crate::source::package::is_local_image;

pub(super) struct LocalArtifact {
    /// The keys that lead to it, from the top of the template.
    pub keys: Vec<String>,
    pub path: PathBuf,
    pub kind: ArtifactKind,
}

pub(super) enum ArtifactKind {
    Files(Packaging),
    Image(ImageSource),
}

impl LocalArtifact {
    /// A fault in the translator's words, by which it is given its line.
    pub fn fault(&self, cause: &str) -> String {
        let (logical_id, property) = (&self.keys[1], &self.keys[self.keys.len() - 1]);
        format!("Resource with id [{logical_id}] is invalid. {property}: {}", cause.replace('\n', " "))
    }
}

/// The types with a single local path.
fn packaged(noun: &str) -> Option<(&'static str, Packaging)> {
    Some(match noun {
        "Function" | "WebFunction" => ("CodeUri", Packaging::Zip),
        "LayerVersion" => ("ContentUri", Packaging::Zip),
        "Api" | "HttpApi" | "StateMachine" => ("DefinitionUri", Packaging::File),
        "GraphQLApi" => ("SchemaUri", Packaging::File),
        _ => return None,
    })
}

fn members(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

pub(super) fn local_artifacts(template: &Json, folder: &Path) -> Vec<LocalArtifact> {
    let mut found = Vec::new();
    for (logical_id, resource) in members(&template["Resources"]) {
        let noun = resource["Type"].as_str().and_then(|name| name.strip_prefix("AWS::Serverless::"));
        let (Some(noun), properties @ Json::Object(_)) = (noun, &resource["Properties"]) else { continue };
        let given = |name: &str| {
            [&properties[name], &template["Globals"][noun][name]].into_iter().find(|it| !it.is_null())
        };
        let mut add = |keys: &[&str], path: &str, kind| {
            let keys = ["Resources", logical_id, "Properties"]
                .into_iter()
                .chain(keys.iter().copied())
                .map(String::from);
            found.push(LocalArtifact {
                keys: keys.collect(),
                path: folder.join(path).components().collect(),
                kind,
            });
        };
        if noun == "Function" && given("PackageType") == Some(&json!("Image")) {
            if let Some((context, image)) = image(logical_id, given("ImageUri"), &resource["Metadata"]) {
                add(&["ImageUri"], context, ArtifactKind::Image(image));
            }
            continue;
        }
        let Some((property, packaging)) = packaged(noun) else { continue };
        let path = match given(property) {
            Some(location) => location.as_str().filter(|location| is_local(location)),
            // As `sam package` has it, code that is named nowhere is the template's whole folder.
            None => (packaging == Packaging::Zip && given("InlineCode").is_none()).then_some("."),
        };
        if let Some(path) = path.filter(|_| properties["InlineCode"].is_null()) {
            add(&[property], path, ArtifactKind::Files(packaging));
        }
        let functions = members(&properties["Functions"]).map(|(name, it)| (vec!["Functions", name], it));
        let resolvers = members(&properties["Resolvers"]).flat_map(|(on, fields)| {
            members(fields).map(move |(field, it)| (vec!["Resolvers", on, field], it))
        });
        for (mut keys, holder) in functions.chain(resolvers) {
            if let Some(path) = holder["CodeUri"].as_str().filter(|location| is_local(location)) {
                keys.push("CodeUri");
                add(&keys, path, ArtifactKind::Files(Packaging::File));
            }
        }
    }
    found
}

/// The image that `sam build` has left in Docker, or else the one that it would build, with its folder.
fn image<'a>(logical_id: &str, uri: Option<&Json>, metadata: &'a Json) -> Option<(&'a str, ImageSource)> {
    if let Some(uri) = uri {
        return uri
            .as_str()
            .filter(|uri| is_local_image(uri))
            .map(|name| (".", ImageSource::Local(name.to_owned())));
    }
    let context = metadata["DockerContext"].as_str()?;
    let mut options = Vec::new();
    for (key, option) in [("Dockerfile", "--file"), ("DockerBuildTarget", "--target")] {
        options.extend(metadata[key].as_str().map(|value| format!("{option}={value}")));
    }
    for (name, value) in members(&metadata["DockerBuildArgs"]) {
        options.push(format!(
            "--build-arg={name}={}",
            value.as_str().map_or_else(|| value.to_string(), String::from)
        ));
    }
    Some((context, ImageSource::Build { name: logical_id.to_lowercase(), options }))
}
