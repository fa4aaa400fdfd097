//! `AWS::SNS::Topic`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sns::Client;
use aws_sdk_sns::types::Tag;
use belay_core::Value;
use belay_core::arn::Arn;
use belay_core::provider::{Fault, NameSeed, Observed, Ownership, Problem, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::attributes::{self, AttributeDefaults, GivenProperties, MISSING, SnsAttributes};
use super::subscribers::{self, Subscriber};
use super::topic_policy::TopicPolicy;
use crate::base::{
    AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, TagDiff, Tags,
    parse, unmanaged_policy,
};

const FIFO: &str = "FifoTopic";
const SUBSCRIPTIONS: &str = "Subscription";
/// The checkpoint that says that none of the subscribers that an update adds was subscribed.
const WERE_NOT_SUBSCRIBED: &str = "were-not-subscribed";

const SETTINGS: AttributeDefaults = AttributeDefaults(&[
    ("ContentBasedDeduplication", "false"),
    ("DisplayName", ""),
    ("FifoThroughputScope", "Topic"),
    ("KmsMasterKeyId", ""),
    ("SignatureVersion", "1"),
    ("TracingConfig", "PassThrough"),
]);

pub struct Topic;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TopicProps {
    topic_name: String,
    fifo_topic: bool,
    subscription: Vec<Subscriber>,
    #[serde(flatten)]
    settings: GivenProperties,
}

fn is_fifo(inputs: &Value) -> bool {
    inputs.get(FIFO).and_then(Value::expose_text).as_deref() == Some("true")
}

impl AwsType for Topic {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "ContentBasedDeduplication",
        "DisplayName",
        "FifoThroughputScope",
        "FifoTopic",
        "KmsMasterKeyId",
        "SignatureVersion",
        "Subscription.Endpoint",
        "Subscription.Protocol",
        "Tags",
        "TopicName",
        "TracingConfig",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("TopicName"),
            defaults: [vec![(FIFO, Value::Bool(false))], SETTINGS.defaults()].concat(),
            ..TypeTraits::new("AWS::SNS::Topic", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let name = inputs.get("TopicName").and_then(Value::expose_text);
        let disagree = name.is_some_and(|name| name.ends_with(".fifo") != is_fifo(inputs))
            && !inputs.get(FIFO).is_some_and(Value::has_unknown);
        let problem =
            || Problem::new(&["TopicName"], "a FIFO topic's name ends in `.fifo`, and no other's does");
        Vec::from_iter(disagree.then(|| problem().with_hint("make `TopicName` and `FifoTopic` agree")))
    }

    fn generate_name(seed: NameSeed<'_>, inputs: &Value) -> String {
        let ending = if is_fifo(inputs) { ".fifo" } else { "" };
        seed.standard(256 - ending.len()) + ending
    }
}

#[async_trait]
impl Handler for Topic {
    type Props = TopicProps;
    type State = SnsAttributes;

    const PROOF: OwnershipProof = OwnershipProof::TagsAtCreation;
    /// SNS has no code of its own for a taken name.
    const TAKEN: &[&str] = &[];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &TopicProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<SnsAttributes>>> {
        let arn = id.map_or_else(|| s.arn("sns", &props.topic_name), str::to_owned);
        let Some(attributes) = attributes::of_topic(s, &arn).await? else { return Ok(None) };
        let request = s.read(|| s.client.list_tags_for_resource().resource_arn(&arn).send());
        Ok(request.unless(MISSING).await?.map(|listed| {
            let tags = listed.tags.into_iter().flatten().map(|tag| (tag.key, tag.value));
            Existing::new(observed(&arn), tags.collect(), attributes)
        }))
    }

    async fn resolve(s: &AwsSession<'_, Client>, _: &TopicProps, given_id: &str) -> Result<Option<String>> {
        Ok(Some(if given_id.starts_with("arn:") { given_id.to_owned() } else { s.arn("sns", given_id) }))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &TopicProps, tags: &Tags) -> Result<Observed> {
        let mut attributes = SETTINGS.initial(&props.settings);
        attributes.extend(props.fifo_topic.then(|| (FIFO.to_owned(), "true".to_owned())));
        let request = (s.client.create_topic().name(&props.topic_name))
            .set_attributes(Some(attributes).filter(|attributes| !attributes.is_empty()))
            .set_tags(to_tags(tags)?);
        let stale = |failure: &AwsFailure| failure.is(&["StaleTag"]);
        let answer = (s.write(|| request.clone().send()))
            .retry_while(stale, Duration::from_secs(120), "the tags of the deleted topic to go")
            .retry_conflicts()
            .await?;
        answer
            .topic_arn()
            .map(observed)
            .ok_or_else(|| AwsFailure::permanent("CreateTopic answered with no ARN"))
    }

    async fn complete(s: &AwsSession<'_, Client>, props: &TopicProps, made: Observed) -> Result<Observed> {
        set_subscriptions(s, &made.physical_id.to_string(), &PropsChange::fresh(props)).await?;
        Ok(made)
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<SnsAttributes>,
        change: &PropsChange<'_, TopicProps>,
    ) -> Result<Observed> {
        let arn = seen.observed.physical_id.to_string();
        reserve_subscribers(s, &arn, change).await?;
        for (name, value) in SETTINGS.changes(change, |props| &props.settings, &seen.state) {
            attributes::set_on_topic(s, &arn, name, &value).await?;
        }
        set_subscriptions(s, &arn, change).await?;
        Ok(seen.observed.clone())
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let arn = resource.physical_id.to_string();
        if !diff.remove.is_empty() {
            let request =
                s.client.untag_resource().resource_arn(&arn).set_tag_keys(Some(diff.remove.clone()));
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        if !diff.set.is_empty() {
            let request = s.client.tag_resource().resource_arn(&arn).set_tags(to_tags(&diff.set)?);
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        Ok(())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        _: &TopicProps,
        seen: &Existing<SnsAttributes>,
    ) -> Result<()> {
        let arn = seen.observed.physical_id.to_string();
        s.write(|| s.client.delete_topic().topic_arn(&arn).send())
            .retry_conflicts()
            .unless(MISSING)
            .await
            .map(drop)
    }

    async fn unmanaged(s: &AwsSession<'_, Client>, id: &str) -> Result<Vec<String>> {
        unmanaged_policy::<TopicPolicy>(s, id).await
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<SnsAttributes>) -> Result<Json> {
        let arn = seen.observed.physical_id.to_string();
        let own = s.subject.inputs.get(SUBSCRIPTIONS).filter(|own| !own.has_unknown());
        let own: Vec<Subscriber> = own.map(parse).transpose()?.unwrap_or_default();
        let mut listed = subscribers::list(s, &arn).await?;
        listed.retain(|one| own.iter().any(|own| own.is_listed_as(&one.subscriber)));
        let as_given =
            |live: Subscriber| own.iter().find(|own| own.is_listed_as(&live)).cloned().unwrap_or(live);
        let mut subscribers: Vec<_> = listed.into_iter().map(|one| as_given(one.subscriber)).collect();
        subscribers.sort();

        let mut properties = SETTINGS.in_template_form(&seen.state);
        properties["TopicName"] = name_in(&arn).into();
        properties[FIFO] = json!(arn.ends_with(".fifo").then_some(true));
        properties[SUBSCRIPTIONS] = json!(Some(subscribers).filter(|subscribers| !subscribers.is_empty()));
        Ok(properties)
    }
}

fn name_in(arn: &str) -> &str {
    Arn::parse(arn).map_or(arn, |arn| arn.name())
}

fn observed(arn: &str) -> Observed {
    Observed::new(arn).with("TopicArn", arn).with("TopicName", name_in(arn))
}

fn to_tags(tags: &Tags) -> Result<Option<Vec<Tag>>> {
    tags.iter().map(|(key, value)| Ok(Some(Tag::builder().key(key).value(value).build()?))).collect()
}

/// Refuses an update that would take over a subscription which something else made.
async fn reserve_subscribers(
    s: &AwsSession<'_, Client>,
    arn: &str,
    change: &PropsChange<'_, TopicProps>,
) -> Result<()> {
    let mut added = Vec::new();
    for subscriber in change.added(|props| &props.subscription) {
        if subscriber.sharers(s, arn).await?.iter().all(|sharer| sharer.applied.is_null()) {
            added.push(subscriber);
        }
    }
    if added.is_empty() || s.cx.checkpoint() == WERE_NOT_SUBSCRIBED.into() {
        return Ok(());
    }
    let dropped = change.dropped(|props| &props.subscription);
    // An undo adds back a subscriber that was just removed, and a stale listing may still show it.
    let mut rereads = s.rereads();
    loop {
        let mut listed = subscribers::list(s, arn).await?;
        // A subscriber whose password changes is listed just like the one that it replaces.
        listed.retain(|one| !dropped.iter().any(|dropped| dropped.is_listed_as(&one.subscriber)));
        match added.iter().find_map(|subscriber| subscriber.among(&listed)?.arn.as_ref()) {
            None => return Ok(s.cx.save(WERE_NOT_SUBSCRIBED.into()).await?),
            Some(taken) if !rereads.again().await? => {
                return Err(Fault::not_ours(taken, &Ownership::Unmarked).into());
            }
            Some(_) => {}
        }
    }
}

async fn set_subscriptions(
    s: &AwsSession<'_, Client>,
    arn: &str,
    change: &PropsChange<'_, TopicProps>,
) -> Result<()> {
    let dropped = change.dropped(|props| &props.subscription);
    let (mut listed, mut rereads) = (Vec::new(), s.rereads());
    if change.repair || !dropped.is_empty() {
        listed = subscribers::list(s, arn).await?;
        while dropped.iter().any(|subscriber| subscriber.among(&listed).is_none()) && rereads.again().await? {
            listed = subscribers::list(s, arn).await?;
        }
    }
    for (subscriber, subscription) in dropped.iter().filter_map(|it| Some((it, it.among(&listed)?))) {
        if !subscriber.sharers(s, arn).await?.iter().any(|sharer| sharer.is_in_use) {
            subscribers::unsubscribe(s, subscription.arn.as_deref()).await?;
        }
    }
    for subscriber in &change.to.subscription {
        // Subscribing again would ask the endpoint's owner to confirm again, so a repair adds only what is
        // missing.
        if change.earlier.iter().any(|earlier| !earlier.subscription.contains(subscriber))
            || (change.repair && subscriber.among(&listed).is_none())
        {
            // SNS refuses to subscribe again with other attributes than a sharer has set.
            let is_shared = s.subject.observed.is_some()
                && subscriber.sharers(s, arn).await?.iter().any(|sharer| !sharer.applied.is_null());
            if !is_shared || subscriber.among(&subscribers::list(s, arn).await?).is_none() {
                subscriber.subscribe(s, arn, SnsAttributes::new()).await?;
            }
        }
    }
    Ok(())
}
