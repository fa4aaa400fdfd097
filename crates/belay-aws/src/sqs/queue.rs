//! `AWS::SQS::Queue`

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName;
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Problem, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::attributes::{self, MISSING, QueueAttributes};
use super::queue_policy::QueuePolicy;
use crate::base::{
    AwsFailure, AwsSession, AwsType, Document, Existing, Handler, OwnershipProof, PropsChange, Result,
    TagDiff, Tags, unmanaged_policy,
};

const FIFO: &str = "FifoQueue";
const KMS_KEY: &str = "KmsMasterKeyId";
const MANAGED_KEY: &str = "SqsManagedSseEnabled";

/// CloudFormation resets this to what was SQS's default once, though a new queue gets more.
const SIZE_WHEN_DROPPED: (&str, &str) = ("MaximumMessageSize", "262144");

/// The properties that are attributes of the same name and can change, with their defaults.
const SETTINGS: [(&str, &str); 13] = [
    ("ContentBasedDeduplication", "false"),
    ("DeduplicationScope", "queue"),
    ("DelaySeconds", "0"),
    ("FifoThroughputLimit", "perQueue"),
    ("KmsDataKeyReusePeriodSeconds", "300"),
    (KMS_KEY, ""),
    ("MaximumMessageSize", "1048576"),
    ("MessageRetentionPeriod", "345600"),
    ("ReceiveMessageWaitTimeSeconds", "0"),
    ("RedriveAllowPolicy", ""),
    ("RedrivePolicy", ""),
    (MANAGED_KEY, "true"),
    ("VisibilityTimeout", "30"),
];

pub struct Queue;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueueProps {
    queue_name: String,
    #[serde(default)]
    fifo_queue: bool,
    #[serde(flatten)]
    settings: BTreeMap<String, Document>,
}

impl QueueProps {
    fn setting(&self, name: &str) -> Option<String> {
        self.settings.get(name).map(Document::text)
    }
}

/// A queue has one kind of key at most, so a KMS key turns SQS's own off.
fn defaults(has_kms_key: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    SETTINGS
        .into_iter()
        .map(move |(name, usual)| (name, if name == MANAGED_KEY && has_kms_key { "false" } else { usual }))
}

fn is_fifo(inputs: &Value) -> bool {
    inputs.get(FIFO).and_then(Value::expose_text).is_some_and(|flag| flag == "true")
}

impl AwsType for Queue {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "ContentBasedDeduplication",
        "DeduplicationScope",
        "DelaySeconds",
        "FifoQueue",
        "FifoThroughputLimit",
        "KmsDataKeyReusePeriodSeconds",
        "KmsMasterKeyId",
        "MaximumMessageSize",
        "MessageRetentionPeriod",
        "QueueName",
        "ReceiveMessageWaitTimeSeconds",
        "RedriveAllowPolicy",
        "RedrivePolicy",
        "SqsManagedSseEnabled",
        "Tags",
        "VisibilityTimeout",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("QueueName"),

            defaults: (SETTINGS.into_iter().filter(|(name, _)| *name != MANAGED_KEY))
                .map(|(name, usual)| (name, usual.into()))
                .chain([(FIFO, Value::Bool(false))])
                .collect(),
            ..TypeTraits::new("AWS::SQS::Queue", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let name = inputs.get("QueueName").and_then(Value::expose_text);
        let known = !inputs.get(FIFO).is_some_and(Value::has_unknown);
        if known && name.is_some_and(|name| name.ends_with(".fifo") != is_fifo(inputs)) {
            let problem =
                Problem::new(&["QueueName"], "a FIFO queue's name ends in `.fifo`, and no other's does");
            return vec![problem.with_hint("make `QueueName` and `FifoQueue` agree")];
        }
        Vec::new()
    }

    fn generate_name(seed: NameSeed<'_>, inputs: &Value) -> String {
        let ending = if is_fifo(inputs) { ".fifo" } else { "" };
        seed.standard(80 - ending.len()) + ending
    }
}

#[async_trait]
impl Handler for Queue {
    type Props = QueueProps;
    type State = QueueAttributes;

    const PROOF: OwnershipProof = OwnershipProof::TagsAtCreation;
    const TAKEN: &[&str] = &["QueueNameExists", "QueueAlreadyExists"];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &QueueProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<QueueAttributes>>> {
        let url = match id {
            Some(url) => Some(url.to_owned()),
            None => url_of(s, &props.queue_name).await?,
        };
        let Some(url) = url else { return Ok(None) };
        let Some(attributes) = attributes::get(s, &url).await? else { return Ok(None) };
        let listed = s.read(|| s.client.list_queue_tags().queue_url(&url).send()).unless(MISSING).await?;
        Ok(listed.map(|listed| {
            Existing::new(observed(s, &url), listed.tags.into_iter().flatten().collect(), attributes)
        }))
    }

    async fn resolve(s: &AwsSession<'_, Client>, _: &QueueProps, given_id: &str) -> Result<Option<String>> {
        let name = given_id.rsplit(['/', ':']).next().unwrap_or(given_id);
        if let Some((_, rest)) = given_id.split_once("://") {
            let region = rest.strip_prefix("sqs.").and_then(|host| host.split('.').next());
            if region.is_some_and(|region| region != s.place.region)
                || !rest.ends_with(&format!("/{}/{name}", s.place.account))
            {
                return Err(AwsFailure::permanent(format!(
                    "`{given_id}` is not a queue in {}, where the stack is",
                    s.place
                )));
            }
        }
        url_of(s, name).await
    }

    async fn create(s: &AwsSession<'_, Client>, props: &QueueProps, tags: &Tags) -> Result<Observed> {
        let given = SETTINGS.iter().filter_map(|&(name, _)| Some((name.into(), props.setting(name)?)));
        // SQS refuses `FifoQueue` when it is false.
        let fifo = props.fifo_queue.then(|| (QueueAttributeName::FifoQueue, "true".to_owned()));
        let attributes: QueueAttributes = given.chain(fifo).collect();
        let request = (s.client.create_queue().queue_name(&props.queue_name))
            .set_attributes(Some(attributes).filter(|attributes| !attributes.is_empty()))
            .set_tags(Some(tags.clone().into_iter().collect()));
        let blocked = |failure: &AwsFailure| failure.is(&["QueueDeletedRecently"]);
        let answer = (s.write(|| request.clone().send()))
            .retry_while(blocked, Duration::from_secs(120), "the name of the deleted queue to be free")
            .await?;
        let url =
            answer.queue_url.ok_or_else(|| AwsFailure::permanent("CreateQueue answered with no URL"))?;
        Ok(observed(s, &url))
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<QueueAttributes>,
        change: &PropsChange<'_, QueueProps>,
    ) -> Result<Observed> {
        let dropped = change.dropped(|props| props.settings.keys().map(String::as_str));
        let mut attributes = QueueAttributes::new();
        for (name, default) in defaults(change.to.setting(KMS_KEY).is_some_and(|key| !key.is_empty())) {
            let given = change.to.setting(name);
            // Not every queue takes every attribute, so a default is sent only where it is needed.
            let needed = if given.is_some() {
                change.repair || change.earlier.iter().any(|earlier| earlier.setting(name) != given)
            } else {
                dropped.contains(&name)
                    || (name == MANAGED_KEY && dropped.contains(&KMS_KEY))
                    || (change.repair && seen.state.get(&name.into()).is_some_and(|live| live != default))
            };
            let is_reset = name == SIZE_WHEN_DROPPED.0 && dropped.contains(&name) && !s.undoing;
            let default = if is_reset { SIZE_WHEN_DROPPED.1 } else { default };
            if needed {
                attributes.insert(name.into(), given.unwrap_or_else(|| default.to_owned()));
            }
        }
        if !attributes.is_empty() {
            let url = seen.observed.physical_id.to_string();
            attributes::set(s, &url, attributes).await?;
            attributes::keep_policy(s, &url, &seen.state).await?;
        }
        Ok(seen.observed.clone())
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let url = resource.physical_id.to_string();
        if !diff.remove.is_empty() {
            s.write(|| s.client.untag_queue().queue_url(&url).set_tag_keys(Some(diff.remove.clone())).send())
                .await?;
        }
        if !diff.set.is_empty() {
            let request =
                s.client.tag_queue().queue_url(&url).set_tags(Some(diff.set.clone().into_iter().collect()));
            s.write(|| request.clone().send()).await?;
        }
        Ok(())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        _: &QueueProps,
        seen: &Existing<QueueAttributes>,
    ) -> Result<()> {
        let url = seen.observed.physical_id.to_string();
        s.write(|| s.client.delete_queue().queue_url(&url).send()).unless(MISSING).await?;
        Ok(())
    }

    async fn is_empty(s: &AwsSession<'_, Client>, url: &str) -> Result<Option<bool>> {
        let counts = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesDelayed,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        let live = attributes::get(s, url).await?;
        Ok(Some(
            live.is_none_or(|live| {
                counts.iter().all(|name| live.get(name).is_some_and(|count| count == "0"))
            }),
        ))
    }

    async fn unmanaged(s: &AwsSession<'_, Client>, id: &str) -> Result<Vec<String>> {
        unmanaged_policy::<QueuePolicy>(s, id).await
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<QueueAttributes>) -> Result<Json> {
        let live = |name: &str| seen.state.get(&name.into()).filter(|text| !text.is_empty());
        let mut properties = json!({"QueueName": name_in(&seen.observed.physical_id.to_string())});
        for (name, default) in defaults(live(KMS_KEY).is_some()).chain([(FIFO, "false")]) {
            // This default depends on another property, so it is shown wherever the template spells it out.
            let is_spelt_out = name == MANAGED_KEY && s.subject.inputs.get(name).is_some();
            let text = live(name).map_or(default, String::as_str);
            let is_usual = text == default
                || ((name, text) == SIZE_WHEN_DROPPED && s.subject.inputs.get(name).is_none());
            properties[name] = json!((is_spelt_out || !is_usual).then(|| Document::parse(text)));
        }
        Ok(properties)
    }
}

async fn url_of(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<String>> {
    let answer = s.read(|| s.client.get_queue_url().queue_name(name).send()).unless(MISSING).await?;
    Ok(answer.and_then(|answer| answer.queue_url))
}

fn name_in(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

fn observed(s: &AwsSession<'_, Client>, url: &str) -> Observed {
    let name = name_in(url);
    Observed::new(url).with("Arn", s.arn("sqs", name)).with("QueueName", name).with("QueueUrl", url)
}
