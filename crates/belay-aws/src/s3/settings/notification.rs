//! `NotificationConfiguration`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::types::{
    Event, EventBridgeConfiguration, FilterRule, FilterRuleName, LambdaFunctionConfiguration,
    NotificationConfiguration, NotificationConfigurationFilter, QueueConfiguration, S3KeyFilter,
    TopicConfiguration,
};
use serde_json::{Value as Json, json};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::{AwsFailure, Result};
use crate::s3::shape::{SdkShape, field, structs, words};

const ENABLED: &str = "EventBridgeEnabled";

words!(FilterRuleName; str::to_lowercase);

structs! {
    NotificationConfiguration {
        "EventBridgeConfiguration" => event_bridge_configuration, set_event_bridge_configuration;
        "LambdaConfigurations" => lambda_function_configurations, set_lambda_function_configurations;
        "QueueConfigurations" => queue_configurations, set_queue_configurations;
        "TopicConfigurations" => topic_configurations, set_topic_configurations;
    }
    LambdaFunctionConfiguration {
        "Event" => events, set_events;
        "Filter" => filter, set_filter;
        "Id" => id, set_id;
        "Function" => lambda_function_arn, set_lambda_function_arn;
    }
    QueueConfiguration {
        "Event" => events, set_events;
        "Filter" => filter, set_filter;
        "Id" => id, set_id;
        "Queue" => queue_arn, set_queue_arn;
    }
    TopicConfiguration {
        "Event" => events, set_events;
        "Filter" => filter, set_filter;
        "Id" => id, set_id;
        "Topic" => topic_arn, set_topic_arn;
    }
    NotificationConfigurationFilter {
        "S3Key" => key, set_key;
    }
    S3KeyFilter {
        "Rules" => filter_rules, set_filter_rules;
    }
    FilterRule {
        "Name" => name, set_name;
        "Value" => value, set_value;
    }
}

/// A template names one event where S3 has a list. A rule that someone else wrote may have several.
impl SdkShape for Vec<Event> {
    fn parse(json: &Json) -> Result<Option<Self>> {
        let events = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
        events.iter().map(|event| Ok(String::parse(event)?.map(|event| event.as_str().into()))).collect()
    }

    fn show(&self) -> Json {
        match self.as_slice() {
            [event] => event.as_str().into(),
            events => events.iter().map(Event::as_str).collect(),
        }
    }
}

/// For S3, an empty configuration turns EventBridge on.
impl SdkShape for EventBridgeConfiguration {
    fn parse(json: &Json) -> Result<Option<Self>> {
        Ok(field(json, ENABLED)?.unwrap_or(true).then(|| Self::builder().build()))
    }

    fn show(&self) -> Json {
        json!({ENABLED: true})
    }

    fn paths() -> Vec<String> {
        vec![ENABLED.to_owned()]
    }
}

pub struct Notification;

#[async_trait]
impl Setting for Notification {
    const PROPERTY: &str = "NotificationConfiguration";
    type Wire = NotificationConfiguration;

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_bucket_notification_configuration()).await?;
        let wire = NotificationConfiguration::builder()
            .set_event_bridge_configuration(answer.event_bridge_configuration)
            .set_lambda_function_configurations(answer.lambda_function_configurations)
            .set_queue_configurations(answer.queue_configurations)
            .set_topic_configurations(answer.topic_configurations);
        Ok(Some(wire.build()))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        // S3 tries each destination, and the permission to reach it may be too new to be known.
        let not_ready =
            |failure: &AwsFailure| failure.mentions(&["unable to validate the following destination"]);
        change!(bucket.put_bucket_notification_configuration().notification_configuration(wire))
            .retry_while(not_ready, Duration::from_secs(60), "the destinations to accept events")
            .await
            .map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        Self::put(bucket, NotificationConfiguration::builder().build()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_bridge_is_in_the_request_only_when_it_is_on() {
        for on in [true, false] {
            let wire = NotificationConfiguration::parse(&json!({"EventBridgeConfiguration": {ENABLED: on}}));
            assert_eq!(wire.unwrap().unwrap().event_bridge_configuration.is_some(), on);
        }
    }
}
