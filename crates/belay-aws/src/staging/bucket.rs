//! The staging bucket: the user's, or else one that belay makes for each account and region.

use std::sync::Arc;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{
    BucketLifecycleConfiguration, ExpirationStatus, LifecycleExpiration, LifecycleRule, LifecycleRuleFilter,
    NoncurrentVersionExpiration,
};
use belay_core::ids::Place;
use belay_core::provider::Fault;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::location::is_bucket_name;
use super::owned_bucket::{OwnedBucket, step};
use crate::base::{AwsRequest, Connection, Result};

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
    let own = OwnedBucket { s3, name: bucket, owner: Some(owner) };
    let rules = s3.get_bucket_lifecycle_configuration().bucket(bucket).expected_bucket_owner(owner);
    match AwsRequest::read(None, || rules.clone().send()).await {
        Ok(_) => return Ok(()),
        Err(failure) if failure.is(&["NoSuchLifecycleConfiguration"]) => {}
        Err(failure) if failure.is(&["NoSuchBucket"]) => own.create().await?,
        Err(failure) => return Err(failure),
    }
    own.make_private().await?;
    // Without versions, each signal to a wait condition's URL would overwrite the last.
    own.keep_versions().await?;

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
