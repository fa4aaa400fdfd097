//! Who is subscribed to a topic.

use aws_sdk_sns::Client;
use aws_sdk_sns::config::Region;
use belay_core::Value;
use belay_core::arn::Arn;
use belay_core::provider::{Note, Sharer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::attributes::{MISSING, SnsAttributes};
use crate::base::{AwsFailure, AwsSession, Result, parse};

/// A topic has one subscription at most for each of these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Subscriber {
    pub protocol: String,
    pub endpoint: Option<String>,
}

pub struct ListedSubscription {
    pub subscriber: Subscriber,
    /// `None` until the subscription is confirmed.
    pub arn: Option<String>,
}

/// A client for the region of a topic or subscription, which need not be the stack's.
pub fn client_for(s: &AwsSession<'_, Client>, arn: &str) -> Client {
    match Arn::region_of(arn).filter(|region| *region != s.place.region) {
        Some(region) => {
            Client::from_conf(s.client.config().to_builder().region(Region::new(region.to_owned())).build())
        }
        None => s.client.clone(),
    }
}

/// Empty if there is no such topic.
pub async fn list(s: &AwsSession<'_, Client>, topic: &str) -> Result<Vec<ListedSubscription>> {
    let client = client_for(s, topic);
    let of_topic = s.read(|| {
        client.list_subscriptions_by_topic().topic_arn(topic).into_paginator().items().send().try_collect()
    });
    let subscriptions = match of_topic.unless(MISSING).await {
        // Another account's topic may let us subscribe but not list. Our own subscriptions are enough.
        Err(failure) if failure.is(&["AuthorizationError"]) => {
            s.read(|| client.list_subscriptions().into_paginator().items().send().try_collect()).await?
        }
        answer => answer?.unwrap_or_default(),
    };
    // In place of an ARN, SNS lists `PendingConfirmation` or `Deleted`.
    let listed = (subscriptions.into_iter())
        .filter(|one| one.topic_arn() == Some(topic) && one.subscription_arn() != Some("Deleted"))
        .map(|one| ListedSubscription {
            subscriber: Subscriber { protocol: one.protocol.unwrap_or_default(), endpoint: one.endpoint },
            arn: one.subscription_arn.filter(|arn| arn.starts_with("arn:")),
        });
    Ok(listed.collect())
}

impl Subscriber {
    /// Whether both are the same subscriber to SNS, which ignores the case of a protocol.
    pub fn is(&self, other: &Subscriber) -> bool {
        self.protocol.eq_ignore_ascii_case(&other.protocol) && self.endpoint == other.endpoint
    }

    /// Whether SNS would list it as `listed`, in which the password of a URL is masked.
    pub fn is_listed_as(&self, listed: &Subscriber) -> bool {
        self.is(listed) || self.masked().is(listed)
    }

    fn masked(&self) -> Subscriber {
        let masked = |endpoint: &str| {
            let (scheme, rest) = endpoint.split_once("://")?;
            let (login, place) = rest.split_at(rest.split('/').next()?.rfind('@')?);
            Some(format!("{scheme}://{}:****{place}", login.split_once(':')?.0))
        };
        Subscriber {
            endpoint: self.endpoint.as_deref().and_then(masked).or(self.endpoint.clone()),
            ..self.clone()
        }
    }

    pub fn among<'a>(&self, listed: &'a [ListedSubscription]) -> Option<&'a ListedSubscription> {
        listed.iter().find(|one| self.is_listed_as(&one.subscriber))
    }

    /// The other resources that ask for this subscription. A topic's entry is given as a subscription's inputs.
    pub async fn sharers(&self, s: &AwsSession<'_, Client>, topic: &str) -> Result<Vec<Sharer>> {
        let name = topic.rsplit(':').next().unwrap_or(topic);
        let is_it = |entry: &Value| parse(entry).is_ok_and(|entry: Subscriber| entry.is(self));
        let asked = |sharer: &Sharer, inputs: &Value| match inputs.get("TopicArn") {
            Some(arn) if arn.same_as(&topic.into()) && is_it(inputs) => inputs.clone(),
            None if sharer.physical_id.same_as(&topic.into())
                && inputs
                    .get("Subscription")
                    .and_then(Value::as_list)
                    .unwrap_or_default()
                    .iter()
                    .any(is_it) =>
            {
                json!({"TopicArn": topic, "Protocol": self.protocol, "Endpoint": self.endpoint}).into()
            }
            _ => Value::Null,
        };
        let sharers = s.sharers(&["AWS::SNS::Subscription", "AWS::SNS::Topic"], name).await?.into_iter().map(
            |sharer| {
                let (inputs, applied) = (asked(&sharer, &sharer.inputs), asked(&sharer, &sharer.applied));
                Sharer { is_in_use: sharer.is_in_use && !inputs.is_null(), inputs, applied, ..sharer }
            },
        );
        Ok(sharers.filter(|sharer| sharer.is_in_use || !sharer.applied.is_null()).collect())
    }

    /// Returns the ARN, confirmed or not. It succeeds on a subscription that exists already.
    pub async fn subscribe(
        &self,
        s: &AwsSession<'_, Client>,
        topic: &str,
        attributes: SnsAttributes,
    ) -> Result<String> {
        let request = (client_for(s, topic).subscribe().topic_arn(topic).protocol(&self.protocol))
            .set_endpoint(self.endpoint.clone())
            .set_attributes(Some(attributes).filter(|attributes| !attributes.is_empty()))
            .return_subscription_arn(true);
        let answer = s.write(|| request.clone().send()).await?;
        answer.subscription_arn.ok_or_else(|| AwsFailure::permanent("Subscribe answered with no ARN"))
    }
}

/// Ends a subscription. For `None`, notes that an unconfirmed subscription cannot be deleted yet.
pub async fn unsubscribe(s: &AwsSession<'_, Client>, arn: Option<&str>) -> Result<()> {
    let Some(arn) = arn else {
        let message =
            "SNS cannot delete a subscription that awaits confirmation: it expires unless it is confirmed";
        s.cx.note(Note::Message(message.into()));
        return Ok(());
    };
    let client = client_for(s, arn);
    s.write(|| client.unsubscribe().subscription_arn(arn).send()).unless(MISSING).await.map(drop)
}
