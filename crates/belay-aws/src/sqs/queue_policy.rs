//! `AWS::SQS::QueuePolicy`

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName::Policy;

use super::attributes;
use crate::base::{AwsSession, PolicyTarget, Result};

pub struct QueuePolicy;

#[async_trait]
impl PolicyTarget for QueuePolicy {
    type Client = Client;

    const TYPE: &str = "AWS::SQS::QueuePolicy";
    const SETTERS: &[&str] = &[Self::TYPE, "AWS::SQS::QueueInlinePolicy"];
    const TARGETS: &str = "Queues";

    async fn get(s: &AwsSession<'_, Client>, url: &str) -> Result<Option<String>> {
        Ok(attributes::get(s, url).await?.map(|mut all| all.remove(&Policy).unwrap_or_default()))
    }

    async fn put(s: &AwsSession<'_, Client>, url: &str, policy: &str) -> Result<()> {
        attributes::set(s, url, [(Policy, policy.to_owned())].into()).await?;
        Ok(())
    }
}
