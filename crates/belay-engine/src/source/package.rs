//! Local paths where a resource wants a place in S3, and local images where it wants one in ECR.

use std::path::PathBuf;

use belay_core::Value;
use belay_core::converge::PlanDiagnostic;
use belay_core::model::{DesiredState, ImageSource, OperationPolicy, Packaging, Upload};
use belay_core::provider::Fault;
use belay_template::{Expr, Resource};

use super::files::{CONFINED, is_local};
use crate::context::EngineContext;

/// How a property names what was uploaded.
#[derive(Clone, Copy)]
enum LocationShape {
    /// The keys of the bucket and of the object.
    Map(&'static str, &'static str),
    Url,
    ImageUri,
}

/// The keys that lead to a property, and what it takes.
type Packaged = (&'static [&'static str], Packaging, LocationShape);

const CODE: LocationShape = LocationShape::Map("S3Bucket", "S3Key");
const OBJECT: LocationShape = LocationShape::Map("Bucket", "Key");

fn packaged(type_name: &str) -> &'static [Packaged] {
    use LocationShape::{ImageUri, Url};
    use Packaging::{File, Zip};
    match type_name.strip_prefix("AWS::").unwrap_or_default() {
        "Lambda::Function" => &[(&["Code"], Zip, CODE), (&["Code", "ImageUri"], Zip, ImageUri)],
        "Lambda::LayerVersion" => &[(&["Content"], Zip, CODE)],
        "ElasticBeanstalk::ApplicationVersion" => &[(&["SourceBundle"], Zip, CODE)],
        "ApiGateway::RestApi" | "ApiGatewayV2::Api" => &[(&["BodyS3Location"], File, OBJECT)],
        "StepFunctions::StateMachine" => &[(&["DefinitionS3Location"], File, OBJECT)],
        "AppSync::GraphQLSchema" => &[(&["DefinitionS3Location"], File, Url)],
        "AppSync::Resolver" | "AppSync::FunctionConfiguration" => &[
            (&["CodeS3Location"], File, Url),
            (&["RequestMappingTemplateS3Location"], File, Url),
            (&["ResponseMappingTemplateS3Location"], File, Url),
        ],
        "Glue::Job" => &[(&["Command", "ScriptLocation"], File, Url)],
        "CodeCommit::Repository" => &[(&["Code", "S3"], Zip, OBJECT)],
        "CloudFormation::StackSet" => &[(&["TemplateURL"], File, Url)],
        "CloudFormation::ModuleVersion" => &[(&["ModulePackage"], File, Url)],
        "CloudFormation::ResourceVersion" => &[(&["SchemaHandlerPackage"], File, Url)],
        _ => &[],
    }
}

/// Whether an image's name lacks a registry, as that of one which `sam build` has made does.
pub(super) fn is_local_image(name: &str) -> bool {
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    !name.is_empty() && !name.contains("{{") && name.split_once('/').is_none_or(|(first, _)| !is_host(first))
}

struct LocalPath {
    resource: usize,
    keys: &'static [&'static str],
    path: PathBuf,
    packaging: Packaging,
    shape: LocationShape,
    image: Option<ImageSource>,
}

fn literal<'a>(expr: &'a Expr, keys: &[&str]) -> Option<&'a str> {
    let value = match expr {
        Expr::Map(map) => return literal(map.get(*keys.first()?)?, &keys[1..]),
        Expr::Value(value) => keys.iter().try_fold(value, |value, key| value.get(key))?,
        _ => return None,
    };
    if let Value::String(text) = value { Some(text) } else { None }
}

fn literal_mut<'a>(expr: &'a mut Expr, keys: &[&str]) -> Option<&'a mut Value> {
    match expr {
        Expr::Map(map) => literal_mut(map.get_mut(*keys.first()?)?, &keys[1..]),
        Expr::Value(value) => keys.iter().try_fold(value, |value, key| match value {
            Value::Map(map) => map.get_mut(*key),
            _ => None,
        }),
        _ => None,
    }
}

pub(crate) fn has_local_paths(desired: &DesiredState) -> bool {
    !local_paths(desired).is_empty()
}

fn local_paths(desired: &DesiredState) -> Vec<LocalPath> {
    let mut found = Vec::new();
    for (resource, Resource { type_name, properties, .. }) in
        desired.bound_template.resources.iter().enumerate()
    {
        for &(keys, packaging, shape) in packaged(type_name) {
            let (path, image) = match (literal(properties, keys), shape) {
                (Some(name), LocationShape::ImageUri) if is_local_image(name) => {
                    (desired.folder.clone(), Some(ImageSource::Local(name.to_owned())))
                }
                (_, LocationShape::ImageUri) => continue,
                (Some(path), _) if is_local(path) && !path.starts_with('{') => {
                    (desired.folder.join(path), None)
                }
                _ => continue,
            };
            found.push(LocalPath { resource, keys, path, packaging, shape, image });
        }
    }
    found
}

impl LocalPath {
    fn rewrite(&self, desired: &mut DesiredState, location: Value) {
        if let Some(value) =
            literal_mut(&mut desired.bound_template.resources[self.resource].properties, self.keys)
        {
            *value = location;
        }
    }

    /// A path that was `reviewed` keeps its place, so it is deployed as it was then, or not at all.
    async fn locate(&self, cx: &EngineContext, reviewed: &[Upload]) -> Result<(Upload, Value), Fault> {
        if let Some(image) = &self.image {
            let (upload, uri) = cx.cloud().publisher.locate_image(&self.path, image.clone()).await?;
            let earlier =
                reviewed.iter().find(|it| it.image == upload.image).cloned().unwrap_or(upload.clone());
            let uri = uri.replace(&upload.key, &earlier.key);
            return Ok((earlier, uri.into()));
        }
        let is_same = |upload: &&Upload| {
            upload.sha256.is_some()
                && upload.image.is_none()
                && upload.path == self.path
                && upload.packaging == self.packaging
        };
        let upload = match reviewed.iter().find(is_same) {
            Some(upload) => upload.clone(),
            None => cx.cloud().publisher.locate(&self.path, self.packaging).await?,
        };
        let Upload { bucket, key, .. } = &upload;
        let location = match self.shape {
            LocationShape::Map(of_bucket, of_key) => {
                Value::from_iter([(of_bucket, bucket.as_str()), (of_key, key.as_str())])
            }
            LocationShape::Url | LocationShape::ImageUri => format!("s3://{bucket}/{key}").into(),
        };
        Ok((upload, location))
    }

    fn issue(&self, desired: &DesiredState, message: String, hint: Option<String>) -> PlanDiagnostic {
        let id = &desired.bound_template.resources[self.resource].logical_id;
        PlanDiagnostic::error(
            &[&["Resources", id, "Properties"], self.keys].concat(),
            format!("`{id}`: {message}"),
            hint,
        )
    }
}

/// For a check with no account: each path that exists becomes an unknown place.
pub(crate) fn package_offline(desired: &mut DesiredState, may_look: bool) -> Vec<PlanDiagnostic> {
    let mut issues = Vec::new();
    for local in local_paths(desired) {
        if may_look && !local.path.exists() {
            let hint = "a relative path starts at the template's folder".to_owned();
            issues.push(local.issue(desired, format!("{} does not exist", local.path.display()), Some(hint)));
        }
        local.rewrite(desired, Value::Unknown);
    }
    issues
}

/// Points each local path at the staging bucket, and lists it for upload. Nothing is uploaded yet.
pub async fn package(
    cx: &EngineContext,
    desired: &mut DesiredState,
    policy: &OperationPolicy,
    reviewed: &[Upload],
) -> Vec<PlanDiagnostic> {
    let mut issues = Vec::new();
    for local in local_paths(desired) {
        let located = match policy.api.is_confined {
            true => Err(Fault::permanent(CONFINED).with_detail("run `aws cloudformation package` first")),
            false => local.locate(cx, reviewed).await,
        };
        local.rewrite(desired, located.as_ref().map_or(Value::Unknown, |(_, location)| location.clone()));
        match located {
            Ok((upload, _)) if desired.uploads.contains(&upload) => {}
            Ok((upload, _)) => desired.uploads.push(upload),
            Err(fault) => issues.push(local.issue(desired, fault.message, fault.detail)),
        }
    }
    issues
}
