//! A queue's attributes, which hold both its settings and its policy.

use std::collections::HashMap;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName;

use crate::base::{AwsRequest, AwsSession, Result};

/// SQS has two names for each error, from its two protocols.
pub const MISSING: &[&str] = &["QueueDoesNotExist", "NonExistentQueue"];

pub type QueueAttributes = HashMap<QueueAttributeName, String>;

/// `None` if there is no such queue.
pub async fn get(s: &AwsSession<'_, Client>, url: &str) -> Result<Option<QueueAttributes>> {
    let request = s.client.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All);
    let answer = s.read(|| request.clone().send()).unless(MISSING).await?;
    Ok(answer.map(|answer| answer.attributes.unwrap_or_default()))
}

pub fn set<'a>(
    s: &'a AwsSession<'_, Client>,
    url: &str,
    attributes: QueueAttributes,
) -> AwsRequest<'a, impl Send + use<>> {
    let request = s.client.set_queue_attributes().queue_url(url).set_attributes(Some(attributes));
    s.write(move || request.clone().send())
}

/// Puts back the policy of `earlier` if it has vanished: moto drops it when any other attribute is set.
pub async fn keep_policy(s: &AwsSession<'_, Client>, url: &str, earlier: &QueueAttributes) -> Result<()> {
    let policy = |attributes: &QueueAttributes| {
        attributes.get(&QueueAttributeName::Policy).filter(|policy| !policy.is_empty()).cloned()
    };
    if let Some(had) = policy(earlier)
        && get(s, url).await?.is_some_and(|now| policy(&now).is_none())
    {
        set(s, url, [(QueueAttributeName::Policy, had)].into()).await?;
    }
    Ok(())
}
