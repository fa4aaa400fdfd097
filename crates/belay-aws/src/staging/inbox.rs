//! One key in the staging bucket, which others write to through a presigned URL.

use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::IdentityCache;
use aws_sdk_s3::presigning::PresigningConfig;
use aws_sdk_s3::types::BucketVersioningStatus;
use belay_core::provider::Fault;
use serde::{Deserialize, Serialize};

use super::bucket::{ANSWERS, Staging, owner_of};
use super::location::S3Location;
use super::object::{Fetched, fetch};
use crate::base::{AwsFailure, AwsSession, Result};

/// CloudFormation's limit on an answer or a signal.
const LARGEST_MESSAGE: usize = 4096;
const MISSING: &[&str] = &["NoSuchKey", "NoSuchVersion"];

type S3<'a> = AwsSession<'a, Client>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Inbox {
    pub bucket: String,
    key: String,
}

/// What was written: JSON, or else why it is not.
pub(crate) type InboxMessage = std::result::Result<serde_json::Value, String>;

impl Inbox {
    /// `name` must be unique. The bucket is made if need be.
    pub async fn open(staging: &Staging, name: &str) -> std::result::Result<Inbox, Fault> {
        let bucket = staging.bucket().await?;
        staging.prepare(&bucket).await?;
        Ok(Inbox { bucket, key: format!("{ANSWERS}{name}") })
    }

    /// `None` if it is not the URL of an inbox.
    pub fn at(url: &str, endpoint: Option<&str>) -> Option<Inbox> {
        let S3Location { bucket, key, .. } = S3Location::parse(url, endpoint)?;
        key.starts_with(ANSWERS).then_some(Inbox { bucket, key })
    }

    pub fn location(&self) -> String {
        format!("s3://{}/{}", self.bucket, self.key)
    }

    /// Only the host is signed, since handlers send headers of their own choosing.
    pub async fn url(&self, s: &S3<'_>, valid_for: Duration) -> Result<String> {
        let config = PresigningConfig::expires_in(valid_for)
            .map_err(|error| AwsFailure::permanent(format!("cannot sign a URL: {error}")))?;
        // A URL ends with the credentials that signed it, and the cached ones may have only seconds left.
        let fresh = Client::from_conf(
            s.client.config().to_builder().identity_cache(IdentityCache::no_cache()).build(),
        );
        let request = fresh.put_object().bucket(&self.bucket).key(&self.key).presigned(config).await?;
        Ok(request.uri().to_owned())
    }

    /// A version of what was written, or else the latest.
    pub async fn read(&self, s: &S3<'_>, version: Option<&str>) -> Result<Option<InboxMessage>> {
        let request = (s.client.get_object().bucket(&self.bucket).key(&self.key))
            .set_version_id(version.map(str::to_owned))
            .set_expected_bucket_owner(owner_of(&self.bucket, &s.place));
        let fetched = s.read(|| fetch(request.clone(), LARGEST_MESSAGE)).unless(MISSING).await;
        Ok(fetched.map_err(|failure| self.explain(failure))?.map(|fetched| match fetched {
            // The parser's error is left out, since it may quote a secret.
            Fetched::Body(bytes) => serde_json::from_slice(&bytes).map_err(|_| "it is not JSON".to_owned()),
            Fetched::TooLarge => Err(format!("it is larger than {LARGEST_MESSAGE} bytes")),
        }))
    }

    /// One for each write, oldest first. Without versioning there is only the last, as `null`.
    pub async fn versions(&self, s: &S3<'_>) -> Result<Vec<String>> {
        let mut request = (s.client.list_object_versions().bucket(&self.bucket).prefix(&self.key))
            .set_expected_bucket_owner(owner_of(&self.bucket, &s.place));
        let mut versions = Vec::new();
        loop {
            let page = s.read(|| request.clone().send()).await.map_err(|failure| self.explain(failure))?;
            let ours = page.versions().iter().filter(|version| version.key() == Some(&self.key));
            versions.extend(ours.map(|version| version.version_id().unwrap_or("null").to_owned()));
            if page.is_truncated != Some(true) || page.next_key_marker.is_none() {
                versions.reverse();
                return Ok(versions);
            }
            request = request
                .set_key_marker(page.next_key_marker)
                .set_version_id_marker(page.next_version_id_marker);
        }
    }

    pub async fn keeps_every_write(&self, s: &S3<'_>) -> Result<bool> {
        let request = (s.client.get_bucket_versioning().bucket(&self.bucket))
            .set_expected_bucket_owner(owner_of(&self.bucket, &s.place));
        Ok(s.read(|| request.clone().send()).await?.status == Some(BucketVersioningStatus::Enabled))
    }

    /// Deletes every version.
    pub async fn empty(&self, s: &S3<'_>) -> Result<()> {
        for version in self.versions(s).await? {
            let request = (s.client.delete_object().bucket(&self.bucket).key(&self.key).version_id(version))
                .set_expected_bucket_owner(owner_of(&self.bucket, &s.place));
            s.write(|| request.clone().send()).unless(MISSING).await?;
        }
        Ok(())
    }

    fn explain(&self, failure: AwsFailure) -> AwsFailure {
        failure.within(&format!("cannot read the staging bucket `{}`", self.bucket))
    }
}
