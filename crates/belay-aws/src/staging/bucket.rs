//! The staging bucket: the user's, or else one that belay makes for each account and region.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{
    BucketLifecycleConfiguration, BucketVersioningStatus, CreateBucketConfiguration, ExpirationStatus,
    LifecycleExpiration, LifecycleRule, LifecycleRuleFilter, NoncurrentVersionExpiration,
    PublicAccessBlockConfiguration, VersioningConfiguration,
};
use belay_core::ids::Place;
use belay_core::provider::Fault;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::location::is_bucket_name;
use crate::base::{AwsFailure, AwsRequest, Connection, Result};

/// The prefix of uploaded code. It never expires, since a rollback to any earlier revision needs its code.
pub(crate) const CODE: &str = "belay/code/";
/// The prefix of responses and signals, which expire.
pub(super) const ANSWERS: &str = "belay/answers/";
const ANSWERS_KEPT_DAYS: i32 = 30;

pub(crate) struct Staging {
    pub connection: Arc<Connection>,
    /// Held while the bucket is checked, so that one process sets it up once.
    preparing: Mutex<()>,
}

impl Staging {
    pub fn new(connection: &Arc<Connection>) -> Arc<Staging> {
        Arc::new(Staging { connection: connection.clone(), preparing: Mutex::default() })
    }

    /// The bucket may not exist yet.
    pub async fn bucket(&self) -> std::result::Result<String, Fault> {
        let place = self.connection.place().await?;
        let named = self.connection.settings().staging_bucket.as_deref().filter(|name| !name.is_empty());
        match named.map(|name| fill_in(name, &place)) {
            None => Ok(own_bucket(&place)),
            Some(name) if is_bucket_name(&name) => Ok(name),
            Some(name) => Err(Fault::permanent(format!("`{name}` cannot be the name of a staging bucket"))
                .with_detail("give `--staging-bucket` a bucket's name alone, with no `s3://` and no path")),
        }
    }

    /// Puts a template where CloudFormation can read it, and gives its URL. It expires with the responses.
    pub async fn put_template(&self, text: &str) -> Result<String> {
        let (bucket, place) = (self.bucket().await?, self.connection.place().await?);
        self.prepare(&bucket).await?;
        let key = format!("{ANSWERS}{}.json", hex::encode(Sha256::digest(text)));
        let s3: Client = self.connection.client().await?;
        let put =
            || s3.put_object().bucket(&bucket).key(&key).set_expected_bucket_owner(owner_of(&bucket, &place));
        step(|| put().body(text.as_bytes().to_vec().into()).send()).await?;
        Ok(match self.connection.endpoint("S3").await? {
            Some(endpoint) => format!("{}/{bucket}/{key}", endpoint.trim_end_matches('/')),
            None => format!(
                "https://s3.{}.{}/{bucket}/{key}",
                place.region,
                belay_template::dns_suffix(&place.partition)
            ),
        })
    }

    /// Makes `bucket` ready to be written to, if it is belay's own. Any other is left as it is.
    pub async fn prepare(&self, bucket: &str) -> std::result::Result<(), Fault> {
        let place = self.connection.place().await?;
        if bucket != own_bucket(&place) {
            return Ok(());
        }
        let s3 = self.connection.client().await?;
        let _alone = self.preparing.lock().await;
        set_up(&s3, bucket, &place).await.map_err(|failure| {
            let may_be_foreign = failure.is(&["AccessDenied", "BucketAlreadyExists"]);
            let fault = Fault::from(failure);
            let why = if may_be_foreign { ", which may belong to another account" } else { "" };
            Fault::new(fault.kind, format!("cannot set up the staging bucket `{bucket}`{why}: {fault}"))
                .with_detail("name a bucket of your own with `--staging-bucket`")
        })
    }
}

fn own_bucket(place: &Place) -> String {
    format!("belay-staging-{}-{}", place.account, place.region)
}

/// The account that `bucket` must belong to. Anyone can guess and take a name that is made from an
/// account's id, as belay's and the CDK's are.
pub(crate) fn owner_of(bucket: &str, place: &Place) -> Option<String> {
    bucket.contains(&place.account).then(|| place.account.clone())
}

/// Replaces the placeholders that the CDK writes.
pub(crate) fn fill_in(text: &str, place: &Place) -> String {
    text.replace("${AWS::AccountId}", &place.account)
        .replace("${AWS::Region}", &place.region)
        .replace("${AWS::Partition}", &place.partition)
}

/// Every step can be repeated, and the expiry rule comes last. So a bucket that has one is ready,
/// and one that a killed or racing process left without is simply set up again.
async fn set_up(s3: &Client, bucket: &str, place: &Place) -> Result<()> {
    let owner = &place.account;
    let rules = s3.get_bucket_lifecycle_configuration().bucket(bucket).expected_bucket_owner(owner);
    match AwsRequest::read(None, || rules.clone().send()).await {
        Ok(_) => return Ok(()),
        Err(failure) if failure.is(&["NoSuchLifecycleConfiguration"]) => {}
        Err(failure) if failure.is(&["NoSuchBucket"]) => {
            // S3 refuses its default region as a constraint.
            let location = Some(place.region.as_str()).filter(|region| *region != "us-east-1");
            let location = location.map(|region| {
                CreateBucketConfiguration::builder().location_constraint(region.into()).build()
            });
            let create = s3.create_bucket().bucket(bucket).set_create_bucket_configuration(location);
            step(|| create.clone().send()).unless(&["BucketAlreadyOwnedByYou"]).await?;
        }
        Err(failure) => return Err(failure),
    }

    let private = (PublicAccessBlockConfiguration::builder().block_public_acls(true))
        .block_public_policy(true)
        .ignore_public_acls(true)
        .restrict_public_buckets(true);
    let request = (s3.put_public_access_block().bucket(bucket).expected_bucket_owner(owner))
        .public_access_block_configuration(private.build());
    step(|| request.clone().send()).await?;

    // Without versions, each signal to a wait condition's URL would overwrite the last.
    let versioned = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled);
    let request = (s3.put_bucket_versioning().bucket(bucket).expected_bucket_owner(owner))
        .versioning_configuration(versioned.build());
    step(|| request.clone().send()).await?;

    let rule = (LifecycleRule::builder().id("belay-answers").status(ExpirationStatus::Enabled))
        .filter(LifecycleRuleFilter::builder().prefix(ANSWERS).build())
        .expiration(LifecycleExpiration::builder().days(ANSWERS_KEPT_DAYS).build())
        .noncurrent_version_expiration(
            NoncurrentVersionExpiration::builder().noncurrent_days(ANSWERS_KEPT_DAYS).build(),
        );
    let request = (s3.put_bucket_lifecycle_configuration().bucket(bucket).expected_bucket_owner(owner))
        .lifecycle_configuration(BucketLifecycleConfiguration::builder().rules(rule.build()?).build()?);
    step(|| request.clone().send()).await?;
    Ok(())
}

/// A change that is safe to repeat, and so is retried as a read is.
fn step<'r, T, E, F>(send: impl Fn() -> F + Send + 'r) -> AwsRequest<'r, T>
where
    T: Send + 'r,
    E: Into<AwsFailure>,
    F: Future<Output = std::result::Result<T, E>> + Send + 'r,
{
    let is_missing = |failure: &AwsFailure| failure.is(&["NoSuchBucket"]);
    (AwsRequest::read(None, send).retry_conflicts()).retry_while(
        is_missing,
        Duration::from_secs(15),
        "the bucket to be visible",
    )
}
