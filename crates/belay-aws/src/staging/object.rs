//! Reads an S3 object of bounded size.

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::operation::get_object::builders::GetObjectFluentBuilder;

use crate::base::{AwsFailure, Result};

pub(crate) enum Fetched {
    Body(Vec<u8>),
    TooLarge,
}

/// One attempt, which includes the body, so that a read that breaks off is retried.
pub(crate) async fn fetch(request: GetObjectFluentBuilder, limit: usize) -> Result<Fetched> {
    body(request.send().await?, limit).await
}

pub(crate) async fn body(mut object: GetObjectOutput, limit: usize) -> Result<Fetched> {
    let mut bytes = Vec::new();
    while let Some(chunk) = object.body.next().await {
        let chunk = chunk.map_err(|error| AwsFailure::broken_off("GetObject", &error))?;
        if bytes.len() + chunk.len() > limit {
            return Ok(Fetched::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Fetched::Body(bytes))
}
