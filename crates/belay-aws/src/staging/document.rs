//! Reads a template or a snippet from S3. A URL only names the object: it is never fetched.

use belay_core::Value;
use belay_core::provider::Fault;
use belay_template::MAX_BYTES;

use super::location::S3Location;
use super::object::{Fetched, body};
use crate::base::{AwsFailure, AwsRequest, Connection, Result};

enum GetObjectReply {
    Here(Fetched),
    InRegion(String),
}

pub(crate) async fn read(connection: &Connection, url: &str) -> Result<Option<Value>> {
    // The URL is not quoted, since it may hold a password or a signature.
    let location = S3Location::parse(url, connection.endpoint("S3").await?.as_deref()).ok_or_else(|| {
        Fault::new(
            belay_core::provider::FaultKind::UnsupportedUrl,
            "not an S3 URL: belay reads documents only from S3",
        )
        .with_detail("write it as s3://BUCKET/KEY or https://BUCKET.s3.REGION.amazonaws.com/KEY")
    })?;
    let mut reply = get(connection, &location).await?;
    if let Some(GetObjectReply::InRegion(region)) = reply {
        reply = get(&connection.in_region(&region).await?, &location).await?;
    }
    match reply {
        None => Ok(None),
        Some(GetObjectReply::Here(Fetched::Body(bytes))) => match belay_template::decode(&bytes) {
            Ok(text) => Ok(Some(text.into())),
            Err(diagnostic) => Err(AwsFailure::permanent(diagnostic.message)),
        },
        Some(GetObjectReply::Here(Fetched::TooLarge)) => {
            Err(AwsFailure::permanent(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)))
        }
        Some(GetObjectReply::InRegion(_)) => {
            Err(AwsFailure::permanent("S3 names one region after another for its bucket"))
        }
    }
}

async fn get(
    connection: &Connection,
    S3Location { bucket, key, version }: &S3Location,
) -> Result<Option<GetObjectReply>> {
    let (_, own_region) = connection.region().await?;
    let s3: aws_sdk_s3::Client = connection.client().await?;
    let request = s3.get_object().bucket(bucket).key(key).set_version_id(version.clone());
    let attempt = || async {
        let error = match request.clone().send().await {
            Ok(object) => return body(object, MAX_BYTES).await.map(GetObjectReply::Here),
            Err(error) => error,
        };
        let region = error.raw_response().and_then(|raw| raw.headers().get("x-amz-bucket-region"));
        match region.filter(|region| *region != own_region) {
            Some(region) => Ok(GetObjectReply::InRegion(region.to_owned())),
            None => Err(AwsFailure::from(error)),
        }
    };
    match AwsRequest::read(None, attempt).unless(&["NoSuchKey", "NoSuchVersion"]).await {
        Err(failure) if failure.is(&["NoSuchBucket"]) => {
            Err(AwsFailure::permanent(format!("S3 bucket [{bucket}] does not exist.")))
        }
        reply => reply,
    }
}
