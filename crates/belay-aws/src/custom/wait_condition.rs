//! `AWS::CloudFormation::WaitCondition`: waits for signals to a handle's URL.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Action, BackoffKind, Call, Context, Fault, Found, Journaled, Note, Observed, Outcome, Problem, Provider,
    Rules, Scope, Subject, TypeTraits,
};
use belay_schema::Schema;
use serde::Deserialize;
use serde_json::json;

use super::deadline::Deadline;
use super::record;
use super::signals::{SignalCount, WaitSignal};
use crate::base::{AwsFailure, AwsSession, Result, parse};
use crate::staging::{Inbox, Staging};

/// Any change replaces the resource, and so waits again.
const SCHEMA: &str = r#"{
    "typeName": "AWS::CloudFormation::WaitCondition",
    "properties": {
        "Count": {"type": "integer", "minimum": 0},
        "Data": {"type": "string"},
        "Handle": {"type": "string"},
        "Timeout": {"type": "integer", "minimum": 1, "maximum": 43200}
    },
    "additionalProperties": false,
    "createOnlyProperties": ["/properties/Count", "/properties/Handle", "/properties/Timeout"],
    "readOnlyProperties": ["/properties/Data"]
}"#;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WaitConditionProps {
    count: Option<u64>,
    handle: String,
    timeout: u64,
}

pub(super) struct WaitCondition {
    facts: TypeTraits,
    schema: Schema,
    staging: Arc<Staging>,
}

impl WaitCondition {
    pub fn new(staging: &Arc<Staging>) -> WaitCondition {
        let schema = record::schema(SCHEMA);
        let facts = record::traits(schema.type_name(), Scope::Region);
        let facts = TypeTraits { defaults: vec![("Count", json!(1).into())], ..facts };
        WaitCondition { facts, schema, staging: staging.clone() }
    }

    async fn wait(&self, call: &Call, cx: &dyn Context) -> Result<SignalCount> {
        let mut signal_count = SignalCount::default();
        // Without a handle the signals are its `CreationPolicy`'s, which the engine waits for.
        if call.subject.inputs.get("Handle").is_none() {
            return Ok(signal_count);
        }
        let WaitConditionProps { count, handle, timeout } = parse(&call.subject.inputs)?;
        let count = count.unwrap_or(1);
        let s = AwsSession::open(&self.staging.connection, &call.subject, cx, false).await?;
        let inbox = self.inbox(&s, &handle, count).await?;
        let deadline = record::from_record(&cx.checkpoint())?.unwrap_or_else(|| Deadline::after(timeout));
        cx.save(json!(deadline).into()).await?;

        let mut wait = deadline.wait(BackoffKind::Retry, "its signals");
        let mut seen = HashSet::new();
        loop {
            let is_last_look = deadline.left().is_zero();
            for version in inbox.versions(&s).await? {
                // Without versioning each write has the same id, so that one is read every time.
                if !seen.insert(version.clone()) && version != "null" {
                    continue;
                }
                match inbox.read(&s, Some(&version)).await?.map(WaitSignal::read) {
                    Some(Ok(WaitSignal::Success { id, data })) => signal_count.add(id, data),
                    Some(Ok(WaitSignal::Failure { id, reason })) => {
                        return Err(AwsFailure::permanent(format!("`{id}` signalled FAILURE: {reason}")));
                    }
                    Some(Err(cause)) => cx.note(Note::Message(format!("a signal does not count: {cause}"))),
                    None => {}
                }
            }
            if signal_count.count() >= count {
                return Ok(signal_count);
            }
            if is_last_look {
                let message = format!("{} of {count} signals came within {timeout} s", signal_count.count());
                return Err(AwsFailure::permanent(message));
            }
            cx.pause(&mut wait).await?;
        }
    }

    async fn inbox(&self, s: &AwsSession<'_, aws_sdk_s3::Client>, handle: &str, count: u64) -> Result<Inbox> {
        let endpoint = self.staging.connection.endpoint("S3").await?;
        let Some(inbox) = Inbox::at(handle, endpoint.as_deref()) else {
            return Err(AwsFailure::permanent("`Handle` must be the `Ref` of a handle that belay created"));
        };
        if count > 1 && !inbox.keeps_every_write(s).await? {
            let message = format!("a `Count` above 1 needs versioning on the bucket `{}`", inbox.bucket);
            let hint =
                "without it each signal overwrites the last: turn it on, or leave out `--staging-bucket`";
            return Err(Fault::permanent(message).with_detail(hint).into());
        }
        Ok(inbox)
    }
}

impl Rules for WaitCondition {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let lacks_timeout = inputs.get("Handle").is_some() && inputs.get("Timeout").is_none();
        lacks_timeout.then(|| Problem::new(&["Handle"], "`Handle` needs a `Timeout`")).into_iter().collect()
    }
}

#[async_trait]
impl Provider for WaitCondition {
    async fn inspect(&self, subject: &Subject, _: &dyn Context) -> std::result::Result<Option<Found>, Fault> {
        Ok(record::as_recorded(subject))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match (&call.action, &call.subject.observed) {
            (Action::Delete, _) => Outcome::Gone,
            (_, Some(observed)) => Outcome::Applied(observed.clone()),
            (_, None) => match self.wait(call, cx).await {
                Ok(signal_count) => {
                    Outcome::Applied(Observed::new(call.token.as_str()).with("Data", signal_count.data()))
                }
                // Waiting creates nothing, so there is nothing to roll back.
                Err(failure) => Outcome::Refused(failure.into()),
            },
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match call.action {
            Action::Create => {
                Outcome::Refused(Fault::interrupted("the wait for its signals was interrupted"))
            }
            _ => self.perform(call, cx).await,
        }
    }
}
