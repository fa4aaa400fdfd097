//! `Custom::*` and `AWS::CloudFormation::CustomResource`: what the planner needs to know of them.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Problem, Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_schema::Schema;

use super::exchange::{self, timeout};
use super::record;
use super::request::{ServiceToken, stringify};
use crate::staging::Staging;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    record::schema(
        r#"{
            "typeName": "AWS::CloudFormation::CustomResource",
            "properties": {"ServiceToken": {"type": "string"}, "ServiceTimeout": {}},
            "required": ["ServiceToken"],
            "additionalProperties": true
        }"#,
    )
});

pub(super) struct CustomResource {
    facts: TypeTraits,
    staging: Arc<Staging>,
}

impl CustomResource {
    pub fn new(type_name: &str, staging: &Arc<Staging>) -> CustomResource {
        // Handlers choose their ids freely, so equal ones in two stacks are not one resource.
        let facts = record::traits(type_name, Scope::Stack);
        let facts = TypeTraits { open_attributes: true, withholds_secrets: true, ..facts };
        CustomResource { facts, staging: staging.clone() }
    }

    fn has_valid_name(&self) -> bool {
        self.facts.type_name.strip_prefix("Custom::").is_none_or(|name| {
            (1..=60).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_@-".contains(&byte))
        })
    }
}

impl Rules for CustomResource {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &SCHEMA
    }

    /// The CDK's handlers empty only a bucket or a repository that still has their tag.
    fn empties(&self, dependency: &Value) -> bool {
        let key = match self.traits().type_name.as_str() {
            "Custom::S3AutoDeleteObjects" => "aws-cdk:auto-delete-objects",
            "Custom::ECRAutoDeleteImages" => "aws-cdk:auto-delete-images",
            _ => return false,
        };
        let tags = dependency.get("Tags").and_then(Value::as_list).unwrap_or_default();
        tags.iter().any(|tag| tag.get("Key") == Some(&key.into()))
    }

    fn normalize(&self, inputs: Value, _folder: &Path) -> Value {
        stringify(inputs)
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let is_known = |key: &str| inputs.get(key).is_some_and(|value| !value.has_unknown());
        let mut problems = Vec::new();
        if !self.has_valid_name() {
            problems
                .push(Problem::new(&[], "after `Custom::` come 1 to 60 letters, digits, `_`, `@` or `-`"));
        }
        if is_known("ServiceToken") && ServiceToken::of(inputs).is_none() {
            let message = "`ServiceToken` must be the ARN of a Lambda function or an SNS topic";
            let hint = "use `!GetAtt Function.Arn` or `!Ref Topic`";
            problems.push(Problem::new(&["ServiceToken"], message).with_hint(hint));
        }
        if is_known("ServiceTimeout") && timeout(inputs).is_none() {
            problems.push(Problem::new(&["ServiceTimeout"], "`ServiceTimeout` must be 1 to 3600 seconds"));
        }
        problems
    }

    fn site(&self, inputs: &Value) -> Value {
        inputs.get("ServiceToken").cloned().unwrap_or_default()
    }

    /// Any update may answer with other data, and with another id.
    fn foresee(&self, _inputs: &Value, _before: Option<&Observed>, _attribute: Option<&str>) -> Value {
        Value::Unknown
    }
}

#[async_trait]
impl Provider for CustomResource {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        Ok(record::as_recorded(subject))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        exchange::run(&self.staging, &self.facts.type_name, call, cx).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        if cx.checkpoint().is_null() {
            return Outcome::Refused(Fault::interrupted("it was interrupted before its handler was called"));
        }
        self.perform(call, cx).await
    }
}
