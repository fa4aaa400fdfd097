//! One stack of an assembly, and the source that it makes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::context::{Diagnostics, Error, Result};
use crate::source::input::Source;
use belay_template::{Diagnostic, Kind};

use super::assets;
use super::manifest::{self, Annotation, Artifact, Metadata, damaged};
use super::roles::AssemblyRoles;
use crate::source::files;

pub struct AssemblyStack {
    /// The artifact's id, by which others depend on it.
    pub id: String,
    /// Where it is in the app, such as `Prod/Service`.
    pub path: String,
    /// The stack's name.
    pub name: String,
    /// `None` where the app leaves it to the credentials.
    pub account: Option<String>,
    pub region: Option<String>,
    /// The ids of the stacks to deploy before it.
    pub needs: Vec<String>,
    folder: PathBuf,
    template: PathBuf,
    asset_manifests: Vec<PathBuf>,
    artifact: Artifact,
}

impl AssemblyStack {
    /// The stacks among the artifacts of the assembly in `folder`.
    pub(super) fn all_in(folder: &Path, artifacts: BTreeMap<String, Artifact>) -> Result<Vec<AssemblyStack>> {
        let damaged = |problem: String| damaged(&folder.join(manifest::FILE), problem);
        let (stacks, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            artifacts.into_iter().partition(|(_, artifact)| artifact.kind == manifest::STACK);
        let ids: Vec<String> = stacks.keys().cloned().collect();
        let stack = |(id, artifact): (String, Artifact)| {
            let (mut needs, mut asset_manifests) = (Vec::new(), Vec::new());
            for needed in &artifact.dependencies {
                match others.get(needed) {
                    Some(other) if other.kind == manifest::ASSETS => {
                        let lacks = || damaged(format!("`{needed}` has no `file`"));
                        asset_manifests.push(folder.join(other.properties.file.as_ref().ok_or_else(lacks)?));
                    }
                    Some(_) => {}
                    None if ids.contains(needed) => needs.push(needed.clone()),
                    None => return Err(damaged(format!("`{id}` depends on `{needed}`, which is not in it"))),
                }
            }
            let (account, region) = (artifact.environment.as_deref())
                .and_then(|environment| environment.strip_prefix("aws://")?.split_once('/'))
                .ok_or_else(|| damaged(format!("the `environment` of `{id}` is not aws://ACCOUNT/REGION")))?;
            let pinned = |text: &str| (!text.starts_with("unknown-")).then(|| text.to_owned());
            let template = artifact.properties.template_file.clone();
            Ok(AssemblyStack {
                path: artifact.display_name.clone().unwrap_or_else(|| id.clone()),
                name: artifact.properties.stack_name.clone().unwrap_or_else(|| id.clone()),
                account: pinned(account),
                region: pinned(region),
                template: template.ok_or_else(|| damaged(format!("`{id}` has no `templateFile`")))?,
                folder: folder.to_owned(),
                id,
                needs,
                asset_manifests,
                artifact,
            })
        };
        stacks.into_iter().map(stack).collect()
    }

    pub fn is_protected(&self) -> Option<bool> {
        self.artifact.properties.termination_protection
    }

    pub fn roles(&self) -> AssemblyRoles {
        let properties = &self.artifact.properties;
        AssemblyRoles {
            deploy: properties.assume_role_arn.clone(),
            execution: properties.cloud_formation_execution_role_arn.clone(),
        }
    }

    /// Its template, with all that the assembly says of it.
    pub fn source(&self) -> Result<Source> {
        let (path, folder) = (self.folder.join(&self.template), files::resolved(&self.folder)?);
        let name = path.display().to_string();
        let (mut diagnostics, mut uploads) = (self.annotated_errors()?, Vec::new());
        for manifest in &self.asset_manifests {
            uploads.extend(assets::uploads(manifest, &folder.join(&self.template), &mut diagnostics)?);
        }
        if !diagnostics.is_empty() {
            return Err(Error::Template(Box::new(Diagnostics {
                name,
                diagnostics,
                ..Diagnostics::default()
            })));
        }
        let properties = &self.artifact.properties;
        let bytes = files::read(&path, belay_template::MAX_BYTES)?;
        let source = Source::template(name, &bytes, folder, properties.parameters.clone());
        let source =
            source.map_err(Error::Template)?.with_uploads(uploads).with_tags(properties.tags.clone());
        Ok(match &properties.notification_arns {
            Some(topics) => source.with_topics(topics.clone()),
            None => source,
        })
    }

    /// An app writes its assembly even if a construct has reported an error.
    fn annotated_errors(&self) -> Result<Vec<Diagnostic>> {
        let more: Metadata = match &self.artifact.additional_metadata_file {
            Some(file) => manifest::read(&self.folder.join(file))?,
            None => Metadata::new(),
        };
        let mut errors = Vec::new();
        for (construct, annotations) in self.artifact.metadata.iter().chain(&more) {
            errors.extend(annotations.iter().filter_map(|Annotation { kind, data }| match kind.as_str() {
                "aws:cdk:error" => {
                    let text = data.as_str().map_or_else(|| data.to_string(), str::to_owned);
                    Some(Diagnostic::error(format!("the app reports an error at {construct}: {text}")))
                }
                "aws:cdk:asset" => {
                    let message =
                        format!("belay does not publish the `LegacyStackSynthesizer` asset of {construct}");
                    Some(Diagnostic::error(message).with_hint("use `DefaultStackSynthesizer`"))
                }
                _ => None,
            }));
        }
        Ok(errors)
    }
}

/// Where the bootstrap version cannot be read, says how to get one.
pub fn advise_bootstrap(mut error: Error) -> Error {
    let Error::Template(findings) = &mut error else { return error };
    let unread = Kind::UnresolvedParameter { parameter: "BootstrapVersion".into() };
    for diagnostic in findings.diagnostics.iter_mut().filter(|diagnostic| diagnostic.kind == unread) {
        diagnostic.hint = Some("run `cdk bootstrap` for the stack's account and region".into());
    }
    error
}
