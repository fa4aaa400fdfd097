//! `AWS::SNS::Subscription`

use async_trait::async_trait;
use aws_sdk_sns::Client;
use belay_core::Value;
use belay_core::arn::Arn;
use belay_core::provider::{Observed, Problem, Scope, Sharer, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::attributes::{AttributeDefaults, GivenProperties, MISSING, SnsAttributes};
use super::subscribers::{self, Subscriber, client_for};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, Tags,
};

const SCOPE: &str = "FilterPolicyScope";
const REDRIVE: &str = "RedrivePolicy";
/// The properties that identify a subscription.
const IDENTITY: [&str; 3] = ["TopicArn", "Protocol", "Endpoint"];

const SETTINGS: AttributeDefaults = AttributeDefaults(&[
    ("DeliveryPolicy", ""),
    ("FilterPolicy", "{}"),
    (SCOPE, "MessageAttributes"),
    ("RawMessageDelivery", "false"),
    (REDRIVE, ""),
    ("SubscriptionRoleArn", ""),
]);

pub struct Subscription;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SubscriptionProps {
    topic_arn: String,
    #[serde(flatten)]
    subscriber: Subscriber,
    #[serde(flatten)]
    settings: GivenProperties,
}

impl AwsType for Subscription {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "DeliveryPolicy",
        "Endpoint",
        "FilterPolicy",
        "FilterPolicyScope",
        "Protocol",
        "RawMessageDelivery",
        "RedrivePolicy",
        "Region",
        "SubscriptionRoleArn",
        "TopicArn",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            attachment: true,
            defaults: SETTINGS.defaults(),
            ..TypeTraits::new("AWS::SNS::Subscription", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let text = |property| inputs.get(property).and_then(Value::expose_text);
        let differs = text("Region")
            .zip(text("TopicArn"))
            .is_some_and(|(region, arn)| Arn::region_of(&arn) != Some(&region));
        let problem = || Problem::new(&["Region"], "it is not the region in `TopicArn`");
        Vec::from_iter(differs.then(|| problem().with_hint("make them agree, or remove `Region`")))
    }

    fn identity(inputs: &Value) -> Option<Value> {
        Some(Value::List(IDENTITY.iter().filter_map(|part| inputs.get(part).cloned()).collect()))
    }
}

#[async_trait]
impl Handler for Subscription {
    type Props = SubscriptionProps;
    type State = SnsAttributes;

    const PROOF: OwnershipProof = OwnershipProof::Untagged;
    const TAKEN: &[&str] = &[];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &SubscriptionProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<SnsAttributes>>> {
        let arn = match id {
            Some(arn) => Some(arn.to_owned()),
            // A subscription that awaits confirmation does not count as taken, since nobody could delete it.
            None => {
                let listed = subscribers::list(s, &props.topic_arn).await?;
                let arn = props.subscriber.among(&listed).and_then(|listed| listed.arn.clone());
                match arn {
                    Some(arn) if has_other_password(s, props, &arn).await? => None,
                    arn => arn,
                }
            }
        };
        let Some(arn) = arn else { return Ok(None) };
        let client = client_for(s, &arn);
        let request = s.read(|| client.get_subscription_attributes().subscription_arn(&arn).send());
        let answer = request.unless(MISSING).await?;
        Ok(answer
            .map(|answer| Existing::new(observed(&arn), Tags::new(), answer.attributes.unwrap_or_default())))
    }

    async fn resolve(
        _: &AwsSession<'_, Client>,
        _: &SubscriptionProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        if !given_id.starts_with("arn:") {
            return Err(AwsFailure::permanent("a subscription is imported by its ARN"));
        }
        Ok(Some(given_id.to_owned()))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &SubscriptionProps, _: &Tags) -> Result<Observed> {
        let arn = props.subscriber.subscribe(s, &props.topic_arn, SETTINGS.initial(&props.settings)).await?;
        Ok(observed(&arn))
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<SnsAttributes>,
        change: &PropsChange<'_, SubscriptionProps>,
    ) -> Result<Observed> {
        let arn = seen.observed.physical_id.to_string();
        let client = client_for(s, &arn);
        let mut changes = SETTINGS.changes(change, |props| &props.settings, &seen.state);
        // A nested filter is valid only for the body, so that scope is set before the filter, and unset after
        // it.
        changes.sort_by_key(|(name, value)| !(*name == SCOPE && value == "MessageBody"));
        for (name, value) in changes {
            // SNS refuses an empty redrive policy, and removes it when given no value.
            let value = Some(value).filter(|value| name != REDRIVE || !value.is_empty());
            let request = client
                .set_subscription_attributes()
                .subscription_arn(&arn)
                .attribute_name(name)
                .set_attribute_value(value);
            s.write(|| request.clone().send()).await?;
        }
        Ok(seen.observed.clone())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        _: &SubscriptionProps,
        seen: &Existing<SnsAttributes>,
    ) -> Result<()> {
        let confirmed = (!Self::expires_by_itself(seen)).then(|| seen.observed.physical_id.to_string());
        subscribers::unsubscribe(s, confirmed.as_deref()).await
    }

    async fn sharers(s: &AwsSession<'_, Client>, props: &SubscriptionProps) -> Result<Vec<Sharer>> {
        props.subscriber.sharers(s, &props.topic_arn).await
    }

    fn can_share(ours: &SubscriptionProps, theirs: &SubscriptionProps, _: &Existing<SnsAttributes>) -> bool {
        let theirs = SETTINGS.initial(&theirs.settings);
        theirs.is_empty() || theirs == SETTINGS.initial(&ours.settings)
    }

    fn expires_by_itself(seen: &Existing<SnsAttributes>) -> bool {
        seen.state.get("PendingConfirmation").is_some_and(|pending| pending == "true")
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<SnsAttributes>) -> Result<Json> {
        let mut properties = SETTINGS.in_template_form(&seen.state);
        for part in IDENTITY {
            // These cannot change, and SNS folds a protocol's case and hides an endpoint's password.
            let given = s
                .subject
                .inputs
                .get(part)
                .filter(|_| s.subject.observed.is_some() && s.import_id().is_none());
            properties[part] = given.map_or_else(|| json!(seen.state.get(part)), Value::expose);
        }
        Ok(properties)
    }
}

fn observed(arn: &str) -> Observed {
    Observed::new(arn).with("Arn", arn)
}

/// A listing masks passwords, so only its record can tell the subscription that this one replaces from this one.
async fn has_other_password(
    s: &AwsSession<'_, Client>,
    props: &SubscriptionProps,
    arn: &str,
) -> Result<bool> {
    let Some(endpoint) =
        props.subscriber.endpoint.as_deref().filter(|it| it.contains("://") && it.contains('@'))
    else {
        return Ok(false);
    };
    let name = props.topic_arn.rsplit(':').next().unwrap_or_default();
    let sharers = s.sharers(&["AWS::SNS::Subscription"], name).await?;
    let mut holders = sharers.iter().filter(|sharer| sharer.physical_id.same_as(&arn.into()));
    Ok(holders.any(|holder| holder.applied.get("Endpoint").is_some_and(|it| !it.same_as(&endpoint.into()))))
}
