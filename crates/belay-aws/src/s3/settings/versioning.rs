//! `VersioningConfiguration`, and the lock that rests on it. Once on, neither can be turned off:
//! versioning can only be suspended, and a lock only loses its default retention.

use async_trait::async_trait;
use aws_sdk_s3::types::{
    BucketVersioningStatus, DefaultRetention, ObjectLockConfiguration, ObjectLockEnabled,
    ObjectLockRetentionMode, ObjectLockRule, VersioningConfiguration,
};
use serde_json::Value as Json;

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::{AwsFailure, Result};
use crate::s3::shape::{structs, words};

words!(BucketVersioningStatus, ObjectLockEnabled, ObjectLockRetentionMode);

structs! {
    VersioningConfiguration {
        "Status" => status, set_status;
    }
    ObjectLockConfiguration {
        "ObjectLockEnabled" => object_lock_enabled, set_object_lock_enabled;
        "Rule" => rule, set_rule;
    }
    ObjectLockRule {
        "DefaultRetention" => default_retention, set_default_retention;
    }
    DefaultRetention {
        "Days" => days, set_days;
        "Mode" => mode, set_mode;
        "Years" => years, set_years;
    }
}

pub fn asks_for_lock(properties: &Json) -> bool {
    properties[ObjectLock::PROPERTY] == true || !properties[ObjectLockRetention::PROPERTY].is_null()
}

fn with_status(status: BucketVersioningStatus) -> VersioningConfiguration {
    VersioningConfiguration::builder().status(status).build()
}

pub struct Versioning;

impl Versioning {
    /// A lock turns versioning on by itself.
    fn usual(wanted: &Json) -> BucketVersioningStatus {
        if asks_for_lock(wanted) {
            BucketVersioningStatus::Enabled
        } else {
            BucketVersioningStatus::Suspended
        }
    }
}

#[async_trait]
impl Setting for Versioning {
    const PROPERTY: &str = "VersioningConfiguration";
    type Wire = VersioningConfiguration;

    fn is_default(live: &Json, wanted: &Json) -> bool {
        live["Status"] == Self::usual(wanted).as_str()
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        Ok(fetch!(bucket.get_bucket_versioning()).await?.status.map(with_status))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_versioning().versioning_configuration(wire)).await.map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        Self::put(bucket, with_status(Self::usual(bucket.wanted))).await
    }
}

pub struct ObjectLock;

#[async_trait]
impl Setting for ObjectLock {
    const PROPERTY: &str = "ObjectLockEnabled";
    type Wire = bool;

    fn means_reset(value: &Json) -> bool {
        *value == false
    }

    fn is_default(_: &Json, wanted: &Json) -> bool {
        asks_for_lock(wanted)
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<bool>> {
        Ok(ObjectLockRetention::get(bucket).await?.and_then(|lock| lock.object_lock_enabled).map(|_| true))
    }

    async fn put(bucket: &BucketCall<'_>, _: bool) -> Result<()> {
        if Self::get(bucket).await?.is_none() {
            Versioning::put(bucket, with_status(BucketVersioningStatus::Enabled)).await?;
            ObjectLockRetention::put(bucket, ObjectLockConfiguration::builder().build()).await?;
        }
        Ok(())
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        if !asks_for_lock(bucket.wanted) && Self::get(bucket).await?.is_some() {
            return Err(AwsFailure::permanent(
                "S3 cannot turn a bucket's object lock off: keep `ObjectLockEnabled: true`, \
                 or replace the bucket by giving it another `BucketName`",
            ));
        }
        Ok(())
    }
}

pub struct ObjectLockRetention;

#[async_trait]
impl Setting for ObjectLockRetention {
    const PROPERTY: &str = "ObjectLockConfiguration";
    type Wire = ObjectLockConfiguration;

    fn is_default(live: &Json, _: &Json) -> bool {
        live["Rule"].is_null()
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_object_lock_configuration());
        let answer = answer.unless(&["ObjectLockConfigurationNotFoundError"]).await?;
        Ok(answer.and_then(|answer| answer.object_lock_configuration))
    }

    async fn put(bucket: &BucketCall<'_>, mut wire: Self::Wire) -> Result<()> {
        wire.object_lock_enabled = Some(ObjectLockEnabled::Enabled);
        change!(bucket.put_object_lock_configuration().object_lock_configuration(wire)).await.map(drop)
    }

    /// The retention goes even where the lock cannot, so that an undo stops locking new objects.
    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        if ObjectLock::get(bucket).await?.is_some() {
            Self::put(bucket, ObjectLockConfiguration::builder().build()).await?;
        }
        ObjectLock::reset(bucket).await
    }
}
