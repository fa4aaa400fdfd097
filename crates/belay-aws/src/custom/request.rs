//! What a custom resource's handler is sent, and how.

use std::time::Duration;

use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;
use belay_core::Value;
use belay_core::arn::Arn;
use belay_core::ids::Digest;
use belay_core::provider::{Action, Call, Fault};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::{AwsFailure, AwsSession, Result, is_too_new};

/// An idle function in a VPC needs new network interfaces first.
const WAKES_WITHIN: Duration = Duration::from_secs(600);

/// The ids that a response must repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RequestIds {
    pub request: String,
    pub stack: String,
    pub logical: String,
}

impl RequestIds {
    pub fn of(call: &Call) -> RequestIds {
        // Handlers expect the form of a UUID, and may use it as their own idempotency token.
        let mut request = Digest::of(&[call.token.as_str()]).to_string();
        for at in [20, 16, 12, 8] {
            request.insert(at, '-');
        }
        RequestIds {
            request,
            stack: call.subject.stack_id.clone(),
            logical: call.subject.marks.logical_id.clone(),
        }
    }
}

/// CloudFormation hands numbers and booleans over as strings, and handlers rely on that.
pub(super) fn stringify(value: Value) -> Value {
    match value {
        Value::List(items) => Value::List(items.into_iter().map(stringify).collect()),
        Value::Map(map) => map.into_iter().map(|(key, item)| (key, stringify(item))).collect(),
        Value::Secret(inner) => stringify(*inner).into_secret(),
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        other => other,
    }
}

pub(super) fn kind(action: &Action) -> &'static str {
    match action {
        Action::Create => "Create",
        Action::Update { .. } | Action::Finish => "Update",
        Action::Delete => "Delete",
    }
}

/// The properties that the call is to bring about.
pub(super) fn properties(call: &Call) -> &Value {
    if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs }
}

pub(super) fn body(
    call: &Call,
    type_name: &str,
    ids: &RequestIds,
    physical_id: Option<&str>,
    url: &str,
) -> String {
    let properties = properties(call).expose();
    let mut body = json!({
        "RequestType": kind(&call.action),
        "ServiceToken": properties["ServiceToken"],
        "ResponseURL": url,
        "StackId": ids.stack,
        "RequestId": ids.request,
        "LogicalResourceId": ids.logical,
        "ResourceType": type_name,
        "ResourceProperties": properties,
    });
    if let Some(physical_id) = physical_id {
        body["PhysicalResourceId"] = physical_id.into();
    }
    if let Action::Update { also, .. } = &call.action {
        // When a failed update is rolled back, the old properties are those that the update tried.
        body["OldResourceProperties"] = also.last().unwrap_or(&call.subject.inputs).expose();
    }
    body.to_string()
}

/// A `ServiceToken`.
pub(super) struct ServiceToken {
    arn: String,
    is_function: bool,
    pub region: String,
}

impl ServiceToken {
    pub fn of(properties: &Value) -> Option<ServiceToken> {
        let arn = properties.get("ServiceToken")?.expose_text()?;
        let Arn { service, region, resource, .. } = Arn::parse(&arn)?;
        let is_function = match service {
            "lambda" if resource.starts_with("function:") => true,
            "sns" if !resource.contains(':') => false,
            _ => return None,
        };
        Some(ServiceToken { is_function, region: region.to_owned(), arn: arn.to_string() })
    }

    /// Hands the request over, without waiting for the handler.
    pub async fn send(&self, s: &AwsSession<'_, aws_sdk_s3::Client>, body: String) -> Result<()> {
        if self.is_function {
            let lambda: aws_sdk_lambda::Client = s.connection.client().await?;
            let request = (lambda.invoke().function_name(&self.arn))
                .invocation_type(InvocationType::Event)
                .payload(Blob::new(body));
            let is_waking = |failure: &AwsFailure| failure.is(&["ResourceNotReadyException"]);
            let is_lagging = |failure: &AwsFailure| is_too_new(&Fault::from(failure.clone()).message);
            (s.write(|| request.clone().send()).retry_conflicts())
                .retry_while(is_waking, WAKES_WITHIN, "the function to wake up")
                .retry_during_lag(is_lagging, Duration::from_secs(120), "IAM to catch up")
                .await?;
        } else {
            let sns: aws_sdk_sns::Client = s.connection.client().await?;
            let request = (sns.publish().topic_arn(&self.arn))
                .subject("AWS CloudFormation custom resource request")
                .message(body);
            s.write(|| request.clone().send()).await?;
        }
        Ok(())
    }
}
