//! `AWS::S3::Bucket`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::types::{CreateBucketConfiguration, Tag, Tagging};
use belay_core::Value;
use belay_core::ids::Place;
use belay_core::provider::{Fault, FaultKind, NameSeed, Observed, Problem, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::requests::{self, NO_BUCKET};
use super::settings;
use super::{bucket_policy, own_logs};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, TagDiff, Tags,
};

const TYPE: &str = "AWS::S3::Bucket";
const NAME: &str = "BucketName";

pub struct Bucket;

#[derive(Deserialize)]
pub struct BucketProps {
    #[serde(rename = "BucketName")]
    name: String,
    #[serde(flatten)]
    settings: Json,
}

impl AwsType for Bucket {
    type Client = Client;

    /// Each setting checks its own nested properties.
    const HONOURED: &[&str] = &[
        "AccessControl",
        "BucketEncryption",
        NAME,
        "CorsConfiguration",
        "LifecycleConfiguration",
        "LoggingConfiguration",
        "NotificationConfiguration",
        "ObjectLockConfiguration",
        "ObjectLockEnabled",
        "OwnershipControls",
        "PublicAccessBlockConfiguration",
        "ReplicationConfiguration",
        "Tags",
        "VersioningConfiguration",
        "WebsiteConfiguration",
    ];

    fn traits() -> TypeTraits {
        TypeTraits { name_property: Some(NAME), ..TypeTraits::new(TYPE, Scope::Region) }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        settings::check(TYPE, inputs)
    }

    fn own_part(inputs: &Value, found: Value) -> Value {
        settings::own_part(inputs, found)
    }

    fn generate_name(seed: NameSeed<'_>, _inputs: &Value) -> String {
        let name = seed.standard(63).to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        name.trim_start_matches('-').to_owned()
    }
}

#[async_trait]
impl Handler for Bucket {
    type Props = BucketProps;
    type State = ();

    const PROOF: OwnershipProof = OwnershipProof::TagsAfterCreation;
    const TAKEN: &[&str] = &["BucketAlreadyExists", "BucketAlreadyOwnedByYou"];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &BucketProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<()>>> {
        let name = id.unwrap_or(&props.name);
        let request = s.client.get_bucket_tagging().bucket(name).expected_bucket_owner(&s.place.account);
        let tags = match s.read(|| request.clone().send()).await {
            Ok(answer) => answer.tag_set.into_iter().map(|tag| (tag.key, tag.value)).collect(),
            Err(failure) if failure.is(&["NoSuchTagSet"]) => Tags::new(),
            Err(failure) if failure.is(&[NO_BUCKET]) => return Ok(None),
            Err(failure) if id.is_none() => return Err(explain_if_taken(failure)),
            Err(failure) => return Err(failure),
        };
        Ok(Some(Existing::new(observed(&s.place, name), tags, ())))
    }

    async fn resolve(s: &AwsSession<'_, Client>, _: &BucketProps, given_id: &str) -> Result<Option<String>> {
        Ok(Some(requests::name_in(s, given_id).to_owned()))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &BucketProps, _: &Tags) -> Result<Observed> {
        // S3 refuses its default region as a constraint.
        let location = Some(s.place.region.as_str()).filter(|region| *region != "us-east-1");
        let location = location
            .map(|region| CreateBucketConfiguration::builder().location_constraint(region.into()).build());
        let request = (s.client.create_bucket().bucket(&props.name))
            .set_create_bucket_configuration(location)
            .set_object_lock_enabled_for_bucket(settings::asks_for_lock(&props.settings).then_some(true));
        let blocked = |failure: &AwsFailure| failure.is(&["OperationAborted"]);
        (s.write(|| request.clone().send()))
            .retry_while(blocked, Duration::from_secs(300), "the name of a deleted bucket to be free")
            .await?;
        Ok(observed(&s.place, &props.name))
    }

    async fn complete(s: &AwsSession<'_, Client>, props: &BucketProps, made: Observed) -> Result<Observed> {
        let change = PropsChange { to: &props.settings, earlier: vec![Json::Null], repair: false };
        settings::converge(s, &props.name, &change).await?;
        Ok(made)
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<()>,
        change: &PropsChange<'_, BucketProps>,
    ) -> Result<Observed> {
        let earlier = change.earlier.iter().map(|props| props.settings.clone()).collect();
        let change = PropsChange { to: &change.to.settings, earlier, repair: change.repair };
        settings::converge(s, &seen.observed.physical_id.to_string(), &change).await?;
        Ok(seen.observed.clone())
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        if diff.all.is_empty() {
            let request = s.client.delete_bucket_tagging().bucket(resource.physical_id.to_string());
            return requests::change(s, || request.clone().send()).await.map(drop);
        }
        let mut tagging = Tagging::builder();
        for (key, value) in &diff.all {
            tagging = tagging.tag_set(Tag::builder().key(key).value(value).build()?);
        }
        let request =
            s.client.put_bucket_tagging().bucket(resource.physical_id.to_string()).tagging(tagging.build()?);
        requests::change(s, || request.clone().send()).await?;
        Ok(())
    }

    async fn delete(s: &AwsSession<'_, Client>, _: &BucketProps, seen: &Existing<()>) -> Result<()> {
        let name = seen.observed.physical_id.to_string();
        let delete = || {
            s.write(|| s.client.delete_bucket().bucket(&name).send()).retry_conflicts().unless(&[NO_BUCKET])
        };
        let is_full = |failure: &AwsFailure| failure.is(&["BucketNotEmpty"]);
        let mut answer = delete().await;
        if answer.as_ref().is_err_and(is_full) && s.empties_buckets {
            super::emptying::empty(s, &name).await?;
            answer = delete().await;
        } else if answer.as_ref().is_err_and(is_full) && own_logs::remove_if_alone(s, &name).await? {
            answer = delete().await;
        }
        match answer {
            Err(failure) if is_full(&failure) => Err(AwsFailure::permanent(
                "the bucket is not empty, and belay deletes nobody's data: delete its objects, with their \
                 versions and delete markers, or destroy with `--empty-buckets`, or keep it with `DeletionPolicy: Retain`",
            )),
            answer => answer.map(drop),
        }
    }

    async fn is_empty(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<bool>> {
        match own_logs::alone(s, name).await {
            Err(failure) if requests::is_missing(&failure) => Ok(Some(true)),
            logs => Ok(Some(logs?.is_some())),
        }
    }

    async fn unmanaged(s: &AwsSession<'_, Client>, id: &str) -> Result<Vec<String>> {
        bucket_policy::unmanaged(s, id).await
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<()>) -> Result<Json> {
        let name = seen.observed.physical_id.to_string();
        let mut properties = settings::read(s, &name, &s.subject.inputs.expose()).await?;
        properties[NAME] = json!(name);
        Ok(properties)
    }
}

/// All accounts and regions share one set of names, and a bucket elsewhere cannot even be read.
fn explain_if_taken(failure: AwsFailure) -> AwsFailure {
    let cause = if failure.is(&["PermanentRedirect", "AuthorizationHeaderMalformed"]) {
        "a bucket in another region has this name: choose another `BucketName`"
    } else if failure.is(&["AccessDenied", "AllAccessDisabled"]) {
        "a bucket with this name exists and is another account's, or its tags may not be read: \
         choose another `BucketName`, or allow s3:GetBucketTagging"
    } else {
        return failure;
    };
    Fault::new(FaultKind::NotOurs, cause).with_detail(Fault::from(failure).message).into()
}

fn observed(place: &Place, name: &str) -> Observed {
    /// The oldest regions have a dash in their website hosts, where the others have a dot.
    const DASHED: [&str; 9] = [
        "ap-northeast-1",
        "ap-southeast-1",
        "ap-southeast-2",
        "eu-west-1",
        "sa-east-1",
        "us-east-1",
        "us-gov-west-1",
        "us-west-1",
        "us-west-2",
    ];
    let Place { partition, region, .. } = place;
    let domain = belay_template::dns_suffix(partition);
    let joint = if DASHED.contains(&region.as_str()) { '-' } else { '.' };
    Observed::new(name)
        .with("Arn", format!("arn:{partition}:s3:::{name}"))
        .with("DomainName", format!("{name}.s3.{domain}"))
        .with("DualStackDomainName", format!("{name}.s3.dualstack.{region}.{domain}"))
        .with("RegionalDomainName", format!("{name}.s3.{region}.{domain}"))
        .with("WebsiteURL", format!("http://{name}.s3-website{joint}{region}.{domain}"))
}
