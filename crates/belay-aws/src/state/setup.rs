//! Makes a bucket fit for a store, or says what it lacks.

use aws_sdk_s3::types::{
    BucketLifecycleConfiguration, BucketVersioningStatus, ExpirationStatus, LifecycleExpiration,
    LifecycleRule, LifecycleRuleFilter, NoncurrentVersionExpiration, ServerSideEncryption,
    ServerSideEncryptionByDefault, ServerSideEncryptionConfiguration, ServerSideEncryptionRule,
};
use belay_core::provider::Fault;

use super::objects::S3State;
use super::url::BucketUrl;
use crate::base::Result;
use crate::staging::{OwnedBucket, step};

const OLD_VERSIONS_KEPT_DAYS: i32 = 30;

#[derive(Default)]
pub struct BucketSetup {
    pub changes: Vec<&'static str>,
    /// The settings that the service does not have.
    pub unserved: Vec<&'static str>,
    /// The KMS key that the bucket encrypts its objects with, if it names one.
    pub kms_key: Option<String>,
}

impl S3State {
    /// Says whether it had to.
    pub fn make_bucket(&self) -> std::result::Result<bool, Fault> {
        self.run(|state| async move {
            match state.keys(&state.url.prefix).await {
                Err(failure) if failure.is(&["NoSuchBucket"]) => {
                    if let Some(owner) = &state.url.owner
                        && state.connection.place().await?.account != *owner
                    {
                        let message =
                            format!("there is no such bucket, and the credentials are not those of {owner}");
                        return Err(Fault::permanent(message)
                            .with_detail("add a `role_arn` of that account to the URL")
                            .into());
                    }
                    let s3 = state.client();
                    OwnedBucket { s3: &s3, name: &state.url.bucket, owner: None }.create().await?;
                    step(|| state.keys(&state.url.prefix)).await.map(|_| true)
                }
                keys => keys.map(|_| false),
            }
        })
    }

    /// A setting of the whole bucket is changed only while that is empty.
    pub fn secure_bucket(&self) -> std::result::Result<BucketSetup, Fault> {
        self.run(|state| async move {
            let (s3, BucketUrl { bucket: name, owner, prefix, .. }) = (&state.client(), &*state.url);
            let (bucket, mut setup) = (OwnedBucket { s3, name, owner: owner.as_deref() }, BucketSetup::default());
            // A service other than Amazon's may not have each setting.
            let mut met = |name, answer: Result<bool>| match answer {
                Err(failure) if state.endpoint.is_some() && failure.is_unserved() => {
                    setup.unserved.push(name);
                    Ok(true)
                }
                answer => answer,
            };
            let encryption = encryption(&bucket).await;
            let kms_key = encryption.clone().ok().flatten().and_then(|it| it.kms_master_key_id);
            let is_private = met("blocking public access", is_private(&bucket).await)?;
            let is_encrypted = met("default encryption", encryption.map(|it| it.is_some()))?;
            let is_versioned = met("versioning", is_versioned(&bucket).await)?;
            let settings = [
                (is_private, "blocked public access", "does not block all public access"),
                (is_encrypted, "turned on encryption", "has no default encryption"),
                (is_versioned, "turned on versioning", "keeps no versions"),
            ];
            let unmet = || settings.iter().filter(|(is_met, ..)| !is_met);
            if unmet().next().is_some() && !state.keys("").await?.is_empty() {
                let lacks = Vec::from_iter(unmet().map(|(.., lack)| *lack)).join(", and ");
                let hint = "belay leaves the settings of a bucket that is in use alone: change them, or name a new bucket";
                return Err(Fault::permanent(format!("the bucket {lacks}")).with_detail(hint).into());
            }
            if !is_private {
                bucket.make_private().await?;
            }
            if !is_encrypted {
                encrypt(&bucket).await?;
            }
            if !is_versioned {
                bucket.keep_versions().await?;
            }
            let had_expiry = met("lifecycle rules", expire_old_versions(&bucket, prefix).await.map(|added| !added))?;
            let changes = unmet().map(|(_, change, _)| *change).chain((!had_expiry).then_some("made old versions expire"));
            Ok(BucketSetup { changes: changes.collect(), kms_key, ..setup })
        })
    }
}

async fn is_private(bucket: &OwnedBucket<'_>) -> Result<bool> {
    let request =
        bucket.s3.get_public_access_block().bucket(bucket.name).set_expected_bucket_owner(bucket.owner());
    let found = step(|| request.clone().send()).unless(&["NoSuchPublicAccessBlockConfiguration"]).await?;
    Ok(found.and_then(|found| found.public_access_block_configuration).is_some_and(|it| {
        [it.block_public_acls, it.block_public_policy, it.ignore_public_acls, it.restrict_public_buckets]
            == [Some(true); 4]
    }))
}

async fn encryption(bucket: &OwnedBucket<'_>) -> Result<Option<ServerSideEncryptionByDefault>> {
    let request =
        bucket.s3.get_bucket_encryption().bucket(bucket.name).set_expected_bucket_owner(bucket.owner());
    let found =
        step(|| request.clone().send()).unless(&["ServerSideEncryptionConfigurationNotFoundError"]).await?;
    let rules = found
        .and_then(|found| found.server_side_encryption_configuration)
        .into_iter()
        .flat_map(|it| it.rules);
    Ok(rules.filter_map(|rule| rule.apply_server_side_encryption_by_default).next())
}

async fn is_versioned(bucket: &OwnedBucket<'_>) -> Result<bool> {
    let request =
        bucket.s3.get_bucket_versioning().bucket(bucket.name).set_expected_bucket_owner(bucket.owner());
    Ok(step(|| request.clone().send()).await?.status == Some(BucketVersioningStatus::Enabled))
}

async fn encrypt(bucket: &OwnedBucket<'_>) -> Result<()> {
    let default =
        ServerSideEncryptionByDefault::builder().sse_algorithm(ServerSideEncryption::Aes256).build()?;
    let rule = ServerSideEncryptionRule::builder().apply_server_side_encryption_by_default(default).build();
    let request =
        (bucket.s3.put_bucket_encryption().bucket(bucket.name).set_expected_bucket_owner(bucket.owner()))
            .server_side_encryption_configuration(
                ServerSideEncryptionConfiguration::builder().rules(rule).build()?,
            );
    step(|| request.clone().send()).await.map(drop)
}

/// Adds a rule for the prefix alone, unless one covers it. Says whether it did.
async fn expire_old_versions(bucket: &OwnedBucket<'_>, prefix: &str) -> Result<bool> {
    let (s3, name) = (bucket.s3, bucket.name);
    let request =
        s3.get_bucket_lifecycle_configuration().bucket(name).set_expected_bucket_owner(bucket.owner());
    let found = step(|| request.clone().send()).unless(&["NoSuchLifecycleConfiguration"]).await?;
    let (rules, minimum) = found.map(|it| (it.rules, it.transition_default_minimum_object_size)).unzip();
    let mut rules = Vec::from_iter(rules.flatten().into_iter().flatten().map(with_filter));
    let covering = Vec::from_iter(
        rules.iter().filter(|rule| rule.status == ExpirationStatus::Enabled).filter_map(|rule| {
            let (own, is_narrowed) = scope(rule);
            (prefix.starts_with(own) || own.starts_with(prefix))
                .then_some((rule, prefix.starts_with(own) && !is_narrowed))
        }),
    );
    let is_harmful = |rule: &LifecycleRule| {
        let is_archive = |class: &str| matches!(class, "GLACIER" | "DEEP_ARCHIVE");
        rule.expiration().is_some_and(|it| it.days.is_some_and(|days| days > 0) || it.date.is_some())
            || rule
                .transitions()
                .iter()
                .filter_map(|it| it.storage_class())
                .any(|class| is_archive(class.as_str()))
    };
    if let Some((rule, _)) = covering.iter().find(|(rule, _)| is_harmful(rule) && !needs_tags(rule)) {
        let message = format!(
            "the bucket's lifecycle rule `{}` would remove its objects",
            rule.id().unwrap_or_default()
        );
        return Err(Fault::permanent(message).with_detail("keep that rule off the store's prefix").into());
    }
    if covering.iter().any(|(rule, is_whole)| *is_whole && rule.noncurrent_version_expiration.is_some()) {
        return Ok(false);
    }
    let id = format!("belay-store-{}", belay_core::ids::Digest::of(&[prefix]));
    rules.retain(|rule| rule.id() != Some(&id));
    let rule = (LifecycleRule::builder().id(id).status(ExpirationStatus::Enabled))
        .filter(LifecycleRuleFilter::builder().prefix(prefix).build())
        .expiration(LifecycleExpiration::builder().expired_object_delete_marker(true).build())
        .noncurrent_version_expiration(
            NoncurrentVersionExpiration::builder().noncurrent_days(OLD_VERSIONS_KEPT_DAYS).build(),
        );
    rules.push(rule.build()?);
    let request =
        (s3.put_bucket_lifecycle_configuration().bucket(name).set_expected_bucket_owner(bucket.owner()))
            .set_transition_default_minimum_object_size(minimum.flatten())
            .lifecycle_configuration(BucketLifecycleConfiguration::builder().set_rules(Some(rules)).build()?);
    step(|| request.clone().send()).await.map(|_| true)
}

/// S3 refuses a mix of rules with a filter and older ones, which have their prefix outside it.
#[expect(deprecated, reason = "it is read only to be replaced")]
fn with_filter(mut rule: LifecycleRule) -> LifecycleRule {
    let prefix = rule.prefix.take().unwrap_or_default();
    rule.filter.get_or_insert_with(|| LifecycleRuleFilter::builder().prefix(prefix).build());
    rule
}

/// The rule's prefix, and whether it asks more of an object than that.
fn scope(rule: &LifecycleRule) -> (&str, bool) {
    let Some(filter) = rule.filter() else { return ("", false) };
    let has_size = filter.object_size_greater_than.is_some() || filter.object_size_less_than.is_some();
    let prefix = filter.prefix().or(filter.and().and_then(|all| all.prefix())).unwrap_or_default();
    (prefix, has_size || filter.tag.is_some() || filter.and.is_some())
}

/// A store's objects have no tags.
fn needs_tags(rule: &LifecycleRule) -> bool {
    rule.filter().is_some_and(|it| it.tag.is_some() || it.and().is_some_and(|all| !all.tags().is_empty()))
}
