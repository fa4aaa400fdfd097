//! `AWS::CloudFormation::WaitConditionHandle`: a URL to send signals to.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use belay_core::provider::{
    Action, Call, Context, Fault, Found, Journaled, Observed, Outcome, Provider, Rules, Scope, Subject,
    TypeTraits,
};
use belay_schema::Schema;
use serde_json::json;

use super::record;
use crate::base::{AwsSession, Result};
use crate::staging::{Inbox, Staging};

const TYPE: &str = "AWS::CloudFormation::WaitConditionHandle";
/// The longest that S3 allows.
const URL_VALID_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Handle {
    facts: TypeTraits,
    schema: Schema,
    staging: Arc<Staging>,
}

impl Handle {
    pub fn new(staging: &Arc<Staging>) -> Handle {
        let schema = json!({"typeName": TYPE, "properties": {}, "additionalProperties": false});
        let schema = record::schema(&schema.to_string());
        Handle { facts: record::traits(TYPE, Scope::Region), schema, staging: staging.clone() }
    }

    async fn run(&self, call: &Call, cx: &dyn Context) -> Result<Outcome> {
        let s = AwsSession::open(&self.staging.connection, &call.subject, cx, false).await?;
        match (&call.action, &call.subject.observed) {
            (Action::Delete, None) => Ok(Outcome::Gone),
            (Action::Delete, Some(observed)) => {
                let Some(inbox) = record::from_record::<Inbox>(&observed.memo)? else {
                    return Ok(Outcome::Gone);
                };
                match inbox.empty(&s).await {
                    Err(failure) if !failure.is(&["NoSuchBucket"]) => {
                        Ok(Outcome::Partial(None, failure.into()))
                    }
                    _ => Ok(Outcome::Gone),
                }
            }
            // A new URL would change everything that refers to it.
            (_, Some(observed)) => Ok(Outcome::Applied(observed.clone())),
            (_, None) => {
                let inbox = Inbox::open(&self.staging, &format!("signals/{}", call.token)).await?;
                inbox.versions(&s).await?;
                let reference = inbox.url(&s, URL_VALID_FOR).await?.into();
                let memo = json!(inbox).into();
                Ok(Outcome::Applied(Observed { reference, memo, ..Observed::new(inbox.location()) }))
            }
        }
    }
}

impl Rules for Handle {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }
}

#[async_trait]
impl Provider for Handle {
    async fn inspect(&self, subject: &Subject, _: &dyn Context) -> std::result::Result<Option<Found>, Fault> {
        Ok(record::as_recorded(subject))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run(call, cx).await.unwrap_or_else(|failure| Outcome::Refused(failure.into()))
    }

    /// Signing a URL leaves nothing behind, and a delete can be repeated.
    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}
