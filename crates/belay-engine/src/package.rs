//! Local paths where a resource wants a place in S3.

use std::path::PathBuf;

use belay_core::Value;
use belay_core::converge::Objection;
use belay_core::model::{Goal, Packaging, Policy, Upload};
use belay_template::{Expr, Resource};

use crate::answers::{CONFINED, is_local};
use crate::engine::Engine;

/// How a property names an S3 object.
#[derive(Clone, Copy)]
enum Shape {
    /// The keys of the bucket and of the object.
    Map(&'static str, &'static str),
    Url,
}

const CODE: (Packaging, Shape) = (Packaging::Zip, Shape::Map("S3Bucket", "S3Key"));
const DEFINITION: (Packaging, Shape) = (Packaging::File, Shape::Map("Bucket", "Key"));
const SCRIPT: (Packaging, Shape) = (Packaging::File, Shape::Url);
const MAPPINGS: &[&str] =
    &["CodeS3Location", "RequestMappingTemplateS3Location", "ResponseMappingTemplateS3Location"];

fn packaged(type_name: &str) -> Option<(&'static [&'static str], (Packaging, Shape))> {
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
    shape: Shape,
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

pub(crate) fn local_paths(goal: &Goal) -> Vec<LocalPath> {
    let mut found = Vec::new();
    for (index, resource) in goal.blueprint.resources.iter().enumerate() {
        let Some((properties, (packaging, shape))) = packaged(&resource.type_name) else { continue };
        for &property in properties {
            let is_path = |text: &&str| is_local(text) && !text.starts_with('{');
            let path = literal(resource, property).filter(is_path).map(|path| goal.folder.join(path));
            found.extend(path.map(|path| LocalPath { resource: index, property, path, packaging, shape }));
        }
    }
    found
}

impl LocalPath {
    /// `None` stands for a place that is not known.
    fn rewrite(&self, goal: &mut Goal, upload: Option<&Upload>) {
        let value = upload.map_or(Value::Unknown, |Upload { bucket, key, .. }| match self.shape {
            Shape::Map(of_bucket, of_key) => {
                Value::from_iter([(of_bucket, bucket.as_str()), (of_key, key.as_str())])
            }
            Shape::Url => format!("s3://{bucket}/{key}").into(),
        });
        match &mut goal.blueprint.resources[self.resource].properties {
            Expr::Value(Value::Map(properties)) => drop(properties.insert(self.property.to_owned(), value)),
            Expr::Map(properties) => drop(properties.insert(self.property.to_owned(), Expr::Value(value))),
            _ => {}
        }
    }

    fn objection(&self, goal: &Goal, message: String, hint: Option<String>) -> Objection {
        let id = &goal.blueprint.resources[self.resource].logical_id;
        Objection::error(&["Resources", id, "Properties", self.property], format!("`{id}`: {message}"), hint)
    }
}

/// For a check with no account: each path that exists becomes an unknown place.
pub(crate) fn package_offline(goal: &mut Goal, may_look: bool) -> Vec<Objection> {
    let mut objections = Vec::new();
    for local in local_paths(goal) {
        if may_look && !local.path.exists() {
            let hint = "a relative path starts at the template's folder".to_owned();
            objections.push(local.objection(
                goal,
                format!("{} does not exist", local.path.display()),
                Some(hint),
            ));
        }
        local.rewrite(goal, None);
    }
    objections
}

impl Engine {
    /// Points each local path at the staging bucket, and lists it for upload. Nothing is uploaded yet.
    pub(crate) async fn package(&self, goal: &mut Goal, policy: &Policy) -> Vec<Objection> {
        let mut objections = Vec::new();
        for local in local_paths(goal) {
            let located = match policy.is_confined {
                true => Err((CONFINED.to_owned(), Some("run `aws cloudformation package` first".to_owned()))),
                false => (self.cloud.publisher.locate(&local.path, local.packaging).await)
                    .map_err(|fault| (fault.message, fault.detail)),
            };
            local.rewrite(goal, located.as_ref().ok());
            match located {
                Ok(upload) if goal.uploads.contains(&upload) => {}
                Ok(upload) => goal.uploads.push(upload),
                Err((message, hint)) => objections.push(local.objection(goal, message, hint)),
            }
        }
        objections
    }
}
