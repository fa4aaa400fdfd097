//! `AWS::CDK::Metadata`: the CDK's note of which constructs it used. It is only recorded.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, Observed, Outcome, Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_schema::Schema;

use super::record;

const SCHEMA: &str = r#"{"typeName": "AWS::CDK::Metadata", "properties": {"Analytics": {}, "Modules": {}}}"#;

pub(super) struct CdkMetadata {
    facts: TypeTraits,
    schema: Schema,
}

impl CdkMetadata {
    pub fn new() -> CdkMetadata {
        CdkMetadata {
            facts: record::traits("AWS::CDK::Metadata", Scope::Record),
            schema: record::schema(SCHEMA),
        }
    }
}

impl Rules for CdkMetadata {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The type has no attributes, and its `Ref` stands for nothing.
    fn foresee(&self, _inputs: &Value, _before: Option<&Observed>, _attribute: Option<&str>) -> Value {
        "CDKMetadata".into()
    }
}

#[async_trait]
impl Provider for CdkMetadata {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        Ok(record::as_recorded(subject))
    }

    async fn perform(&self, call: &Journaled, _cx: &dyn Context) -> Outcome {
        match call.action {
            Action::Delete => Outcome::Gone,
            _ => Outcome::Applied(Observed {
                reference: self.foresee(&call.subject.inputs, None, None),
                ..Observed::new(call.subject.marks.object.as_str())
            }),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}
