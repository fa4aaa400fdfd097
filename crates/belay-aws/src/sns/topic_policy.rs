//! `AWS::SNS::TopicPolicy`

use async_trait::async_trait;
use aws_sdk_sns::Client;
use belay_core::arn::Arn;
use serde_json::{Value as Json, json};

use super::attributes;
use crate::base::{AwsSession, Document, PolicyTarget, Result};

const POLICY: &str = "Policy";

pub struct TopicPolicy;

#[async_trait]
impl PolicyTarget for TopicPolicy {
    type Client = Client;

    const TYPE: &str = "AWS::SNS::TopicPolicy";
    const SETTERS: &[&str] = &[Self::TYPE, "AWS::SNS::TopicInlinePolicy"];
    const TARGETS: &str = "Topics";

    async fn get(s: &AwsSession<'_, Client>, arn: &str) -> Result<Option<String>> {
        Ok(attributes::of_topic(s, arn).await?.map(|mut all| all.remove(POLICY).unwrap_or_default()))
    }

    fn is_default(policy: &str) -> bool {
        let policy = json!(Document::parse(policy));
        let is_usual = |statement: &Json| {
            statement["Sid"] == "__default_statement_ID"
                && statement["Condition"]["StringEquals"]
                    .as_object()
                    .is_some_and(|it| it.keys().any(|key| key.contains(":Source")))
        };
        policy == ""
            || matches!(policy["Statement"].as_array().map(Vec::as_slice), Some([only]) if is_usual(only))
    }

    async fn put(s: &AwsSession<'_, Client>, arn: &str, policy: &str) -> Result<()> {
        let policy = if policy.is_empty() { &default_policy(s, arn) } else { policy };
        attributes::set_on_topic(s, arn, POLICY, policy).await.map(drop)
    }
}

/// A topic cannot be without a policy. This is the one that SNS gives a new topic.
fn default_policy(s: &AwsSession<'_, Client>, arn: &str) -> String {
    let owner = Arn::parse(arn).map_or(s.place.account.as_str(), |arn| arn.account);
    let statement = json!({
        "Sid": "__default_statement_ID",
        "Effect": "Allow",
        "Principal": {"AWS": "*"},
        "Action": [
            "SNS:GetTopicAttributes", "SNS:SetTopicAttributes", "SNS:AddPermission", "SNS:RemovePermission",
            "SNS:DeleteTopic", "SNS:Subscribe", "SNS:ListSubscriptionsByTopic", "SNS:Publish",
        ],
        "Resource": arn,
        "Condition": {"StringEquals": {"AWS:SourceOwner": owner}},
    });
    json!({"Version": "2008-10-17", "Id": "__default_policy_ID", "Statement": [statement]}).to_string()
}
