//! Access logs of belay's own requests.
//!
//! Setting up and deleting a logged bucket is itself logged, which would leave every log bucket
//! undeletable, even one that a failed create made a moment ago. These records are the only objects
//! that belay ever deletes, and only from a bucket that holds nothing else.

use aws_sdk_s3::Client;
use aws_sdk_s3::types::ObjectVersion;
use belay_core::provider::Note;

use crate::base::{APP_NAME, AwsSession, Result};

const LARGEST_LOG: i64 = 1 << 20;

/// The bucket's logs of this kind. `None` if it holds any other object, version or delete marker.
pub async fn alone(s: &AwsSession<'_, Client>, bucket: &str) -> Result<Option<Vec<ObjectVersion>>> {
    let listing = s.read(|| s.client.list_object_versions().bucket(bucket).send()).await?;
    let versions = listing.versions();
    // Judged by name and size first, so that nobody's data is even read.
    let look_like_logs = versions
        .iter()
        .all(|it| it.key().is_some_and(is_log_key) && it.size().is_some_and(|size| size <= LARGEST_LOG));
    if listing.is_truncated() == Some(true) || !listing.delete_markers().is_empty() || !look_like_logs {
        return Ok(None);
    }
    for version in versions {
        let request = s
            .client
            .get_object()
            .bucket(bucket)
            .set_key(version.key.clone())
            .set_version_id(version.version_id.clone());
        let body = s.read(|| request.clone().send()).await?.body.collect().await;
        if !body.is_ok_and(|body| is_all_ours(&String::from_utf8_lossy(&body.to_vec()))) {
            return Ok(None);
        }
    }
    Ok(Some(versions.to_vec()))
}

/// Empties the bucket if all that it holds are such logs. Returns whether it did.
pub async fn remove_if_alone(s: &AwsSession<'_, Client>, bucket: &str) -> Result<bool> {
    let Some(versions) = alone(s, bucket).await? else { return Ok(false) };
    for version in &versions {
        let request = s
            .client
            .delete_object()
            .bucket(bucket)
            .set_key(version.key.clone())
            .set_version_id(version.version_id.clone());
        s.write(|| request.clone().send()).await?;
    }
    s.cx.note(Note::Message(format!("deleted {} access logs of belay's own requests", versions.len())));
    Ok(true)
}

/// S3 ends each log's key with `YYYY-mm-DD-HH-MM-SS-` and a unique string.
fn is_log_key(key: &str) -> bool {
    let fields: Vec<_> = key.rsplitn(7, '-').collect();
    let is_two_digits = |field: &&str| field.len() == 2 && field.bytes().all(|byte| byte.is_ascii_digit());
    fields.len() == 7 && fields[1..6].iter().all(is_two_digits)
}

fn is_all_ours(log: &str) -> bool {
    let agent = format!("app/{APP_NAME}");
    let is_ours =
        |record: &str| record.contains(" REST.") && record.split([' ', '"']).any(|word| word == agent);
    !log.trim().is_empty() && log.trim().lines().all(is_ours)
}
