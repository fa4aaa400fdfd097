//! `AWS::S3::BucketPolicy`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use belay_core::Value;
use belay_core::provider::{Fault, FaultKind, Observed, OwnershipTags, Scope, Sharer, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::requests::{self, NO_BUCKET};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Document, Existing, Handler, OwnershipProof, PropsChange, Result, Tags,
};

const NO_POLICY: &str = "NoSuchBucketPolicy";
const BUCKET_WITHIN: Duration = Duration::from_secs(120);

pub struct BucketPolicy;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BucketPolicyProps {
    bucket: String,
    #[serde(default)]
    policy_document: Document,
}

impl AwsType for BucketPolicy {
    type Client = Client;

    const HONOURED: &[&str] = &["Bucket", "PolicyDocument"];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new("AWS::S3::BucketPolicy", Scope::Region) }
    }

    fn identity(inputs: &Value) -> Option<Value> {
        inputs.get("Bucket").cloned()
    }
}

#[async_trait]
impl Handler for BucketPolicy {
    type Props = BucketPolicyProps;
    type State = Document;

    const PROOF: OwnershipProof = OwnershipProof::Untagged;
    const TAKEN: &[&str] = &[];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &BucketPolicyProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Document>>> {
        let bucket = id.unwrap_or(&props.bucket);
        let request = s.read(|| s.client.get_bucket_policy().bucket(bucket).send());
        let policy = request.unless(&[NO_BUCKET, NO_POLICY]).await?.and_then(|answer| answer.policy);
        Ok(policy.map(|policy| Existing::new(Observed::new(bucket), Tags::new(), Document::parse(&policy))))
    }

    /// If a template spells out the bucket's name, the bucket and its policy are created at the same time.
    async fn await_target(s: &AwsSession<'_, Client>, props: &BucketPolicyProps) -> Result<()> {
        (s.read(|| s.client.get_bucket_policy().bucket(&props.bucket).send()))
            .retry_while(requests::is_missing, BUCKET_WITHIN, "the bucket to appear")
            .unless(&[NO_POLICY])
            .await
            .map(drop)
    }

    async fn resolve(
        s: &AwsSession<'_, Client>,
        _: &BucketPolicyProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        Ok(Some(requests::name_in(s, given_id).to_owned()))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &BucketPolicyProps, _: &Tags) -> Result<Observed> {
        let request =
            s.client.put_bucket_policy().bucket(&props.bucket).policy(as_stored(&props.policy_document));
        let mut request = requests::change(s, || request.clone().send());
        // A block on public access that this operation has just lifted may still hold.
        if s.cx.recent_writes().dependency.is_some() && is_public(&props.policy_document) {
            let is_denied = |failure: &AwsFailure| failure.is(&["AccessDenied"]);
            request =
                request.retry_during_lag(is_denied, Duration::from_secs(60), "public access to be allowed");
        }
        request.await?;
        Ok(Observed::new(props.bucket.as_str()))
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<Document>,
        change: &PropsChange<'_, BucketPolicyProps>,
    ) -> Result<Observed> {
        if change.changed(|props| &props.policy_document) {
            Self::create(s, change.to, &Tags::new()).await?;
        }
        Ok(seen.observed.clone())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        props: &BucketPolicyProps,
        seen: &Existing<Document>,
    ) -> Result<()> {
        if !props.policy_document.same_policy(&seen.state) && !is_the_stacks_own(s, &props.bucket).await? {
            let message = format!(
                "someone has set another policy on `{}`, which is not this stack's bucket; it was left alone",
                props.bucket
            );
            return Err(Fault::new(FaultKind::NotOurs, message).into());
        }
        let request = s.client.delete_bucket_policy().bucket(seen.observed.physical_id.to_string());
        s.write(|| request.clone().send()).retry_conflicts().unless(&[NO_BUCKET, NO_POLICY]).await.map(drop)
    }

    async fn sharers(s: &AwsSession<'_, Client>, props: &BucketPolicyProps) -> Result<Vec<Sharer>> {
        setters(s, &props.bucket).await
    }

    /// Another policy could lift a denial on which the sharer relies.
    fn can_share(ours: &BucketPolicyProps, theirs: &BucketPolicyProps, seen: &Existing<Document>) -> bool {
        [ours, theirs].iter().all(|props| props.policy_document.same_policy(&seen.state))
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<Document>) -> Result<Json> {
        let declared =
            s.subject.inputs.get("PolicyDocument").map(|document| Document::from(document.expose()));
        let document = declared.as_ref().filter(|it| it.same_policy(&seen.state)).unwrap_or(&seen.state);
        Ok(json!({"Bucket": seen.observed.physical_id.to_string(), "PolicyDocument": document}))
    }
}

fn is_public(document: &Document) -> bool {
    let statements = json!(document)["Statement"].take();
    let statements = statements.as_array().map_or(std::slice::from_ref(&statements), Vec::as_slice);
    statements.iter().any(|it| it["Effect"] == "Allow" && it["Principal"].to_string().contains("\"*\""))
}

async fn setters(s: &AwsSession<'_, Client>, bucket: &str) -> Result<Vec<Sharer>> {
    let mut sharers = s.sharers(&["AWS::S3::BucketPolicy"], bucket).await?;
    sharers.retain(|sharer| sharer.inputs.get("Bucket").is_some_and(|it| it.same_as(&bucket.into())));
    Ok(sharers)
}

/// Names the bucket's policy if no resource of the store sets one.
pub async fn unmanaged(s: &AwsSession<'_, Client>, bucket: &str) -> Result<Vec<String>> {
    let policy =
        s.read(|| s.client.get_bucket_policy().bucket(bucket).send()).unless(&[NO_BUCKET, NO_POLICY]);
    let is_unmanaged = policy.await?.is_some() && setters(s, bucket).await?.is_empty();
    Ok(Vec::from_iter(is_unmanaged.then(|| "access policy".to_owned())))
}

async fn is_the_stacks_own(s: &AwsSession<'_, Client>, bucket: &str) -> Result<bool> {
    let request = s.read(|| s.client.get_bucket_tagging().bucket(bucket).send());
    let tags =
        request.unless(&[NO_BUCKET, "NoSuchTagSet"]).await?.into_iter().flat_map(|answer| answer.tag_set);
    Ok(tags.into_iter().any(|tag| tag.key == OwnershipTags::STACK && tag.value == s.subject.marks.stack))
}

/// The text of `document`, with a lone resource out of its list. S3 stores it that way, and moto recognizes a
/// grant to the logging service only in that form.
fn as_stored(document: &Document) -> String {
    let mut json = json!(document);
    let statements = json.get_mut("Statement").and_then(Json::as_array_mut).into_iter().flatten();
    for resource in statements.filter_map(|statement| statement.get_mut("Resource")) {
        if let Some([only]) = resource.as_array_mut().map(Vec::as_mut_slice) {
            *resource = only.take();
        }
    }
    Document::from(json).text()
}
