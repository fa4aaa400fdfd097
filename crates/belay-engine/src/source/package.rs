//! Local paths where a resource wants a place in S3.

use std::path::PathBuf;

use belay_core::Value;
use belay_core::converge::PlanDiagnostic;
use belay_core::model::{DesiredState, OperationPolicy, Packaging, Upload};
use belay_template::{Expr, Resource};

use super::files::{CONFINED, is_local};
use crate::context::EngineContext;

/// How a property names an S3 object.
#[derive(Clone, Copy)]
enum LocationShape {
    /// The keys of the bucket and of the object.
    Map(&'static str, &'static str),
    Url,
}

const CODE: (Packaging, LocationShape) = (Packaging::Zip, LocationShape::Map("S3Bucket", "S3Key"));
const DEFINITION: (Packaging, LocationShape) = (Packaging::File, LocationShape::Map("Bucket", "Key"));
const SCRIPT: (Packaging, LocationShape) = (Packaging::File, LocationShape::Url);
const MAPPINGS: &[&str] =
    &["CodeS3Location", "RequestMappingTemplateS3Location", "ResponseMappingTemplateS3Location"];

fn packaged(type_name: &str) -> Option<(&'static [&'static str], (Packaging, LocationShape))> {
    Some(match type_name {
        "AWS::Lambda::Function" => (&["Code"], CODE),
        "AWS::Lambda::LayerVersion" => (&["Content"], CODE),
        "AWS::ElasticBeanstalk::ApplicationVersion" => (&["SourceBundle"], CODE),
        "AWS::ApiGateway::RestApi" | "AWS::ApiGatewayV2::Api" => (&["BodyS3Location"], DEFINITION),
        "AWS::StepFunctions::StateMachine" => (&["DefinitionS3Location"], DEFINITION),
        "AWS::AppSync::Resolver" | "AWS::AppSync::FunctionConfiguration" => (MAPPINGS, SCRIPT),
        _ => return None,
    })
}

pub(crate) struct LocalPath {
    resource: usize,
    property: &'static str,
    path: PathBuf,
    packaging: Packaging,
    shape: LocationShape,
}

fn literal<'a>(resource: &'a Resource, property: &str) -> Option<&'a str> {
    let value = match &resource.properties {
        Expr::Value(properties) => properties.get(property)?,
        Expr::Map(properties) => match properties.get(property)? {
            Expr::Value(value) => value,
            _ => return None,
        },
        _ => return None,
    };
    if let Value::String(text) = value { Some(text) } else { None }
}

pub(crate) fn local_paths(desired: &DesiredState) -> Vec<LocalPath> {
    let mut found = Vec::new();
    for (index, resource) in desired.bound_template.resources.iter().enumerate() {
        let Some((properties, (packaging, shape))) = packaged(&resource.type_name) else { continue };
        for &property in properties {
            let is_path = |text: &&str| is_local(text) && !text.starts_with('{');
            let path = literal(resource, property).filter(is_path).map(|path| desired.folder.join(path));
            found.extend(path.map(|path| LocalPath { resource: index, property, path, packaging, shape }));
        }
    }
    found
}

impl LocalPath {
    /// `None` stands for a place that is not known.
    fn rewrite(&self, desired: &mut DesiredState, upload: Option<&Upload>) {
        let value = upload.map_or(Value::Unknown, |Upload { bucket, key, .. }| match self.shape {
            LocationShape::Map(of_bucket, of_key) => {
                Value::from_iter([(of_bucket, bucket.as_str()), (of_key, key.as_str())])
            }
            LocationShape::Url => format!("s3://{bucket}/{key}").into(),
        });
        match &mut desired.bound_template.resources[self.resource].properties {
            Expr::Value(Value::Map(properties)) => drop(properties.insert(self.property.to_owned(), value)),
            Expr::Map(properties) => drop(properties.insert(self.property.to_owned(), Expr::Value(value))),
            _ => {}
        }
    }

    fn issue(&self, desired: &DesiredState, message: String, hint: Option<String>) -> PlanDiagnostic {
        let id = &desired.bound_template.resources[self.resource].logical_id;
        PlanDiagnostic::error(
            &["Resources", id, "Properties", self.property],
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
        local.rewrite(desired, None);
    }
    issues
}

/// Points each local path at the staging bucket, and lists it for upload. Nothing is uploaded yet.
/// A path that was `reviewed` keeps its place, so it is deployed as it was then, or not at all.
pub async fn package(
    cx: &EngineContext,
    desired: &mut DesiredState,
    policy: &OperationPolicy,
    reviewed: &[Upload],
) -> Vec<PlanDiagnostic> {
    let mut issues = Vec::new();
    for local in local_paths(desired) {
        let is_same = |upload: &&Upload| {
            upload.sha256.is_some() && upload.path == local.path && upload.packaging == local.packaging
        };
        let located = match reviewed.iter().find(is_same) {
            _ if policy.api.is_confined => {
                Err((CONFINED.to_owned(), Some("run `aws cloudformation package` first".to_owned())))
            }
            Some(upload) => Ok(upload.clone()),
            None => (cx.cloud().publisher.locate(&local.path, local.packaging).await)
                .map_err(|fault| (fault.message, fault.detail)),
        };
        local.rewrite(desired, located.as_ref().ok());
        match located {
            Ok(upload) if desired.uploads.contains(&upload) => {}
            Ok(upload) => desired.uploads.push(upload),
            Err((message, hint)) => issues.push(local.issue(desired, message, hint)),
        }
    }
    issues
}
