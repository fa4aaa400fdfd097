//! One property of a bucket that has requests of its own.

use async_trait::async_trait;
use aws_sdk_s3::Client;
use serde_json::Value as Json;

use crate::base::{AwsSession, Result};
use crate::s3::shape::SdkShape;

/// The bucket that a setting is read from or written to.
pub struct BucketCall<'a> {
    pub s: &'a AwsSession<'a, Client>,
    pub name: &'a str,
    /// All the properties that the bucket is to have.
    pub wanted: &'a Json,
}

#[async_trait]
pub trait Setting: Sync {
    const PROPERTY: &str;
    type Wire: SdkShape + Send;

    /// Whether a template's `value` is just a way to ask for a reset.
    fn means_reset(_value: &Json) -> bool {
        false
    }

    /// Whether `live` is what a bucket with the properties `wanted` has without this one.
    fn is_default(live: &Json, _wanted: &Json) -> bool {
        live.as_object().is_some_and(serde_json::Map::is_empty)
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>>;

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()>;

    /// Goes back to what a new bucket has, or as near as S3 allows.
    async fn reset(bucket: &BucketCall<'_>) -> Result<()>;
}

/// The request that reads a setting with the client's method `action`.
macro_rules! fetch {
    ($bucket:ident.$action:ident()) => {
        $bucket.s.read(|| $bucket.s.client.$action().bucket($bucket.name).send())
    };
}

/// The request that changes a setting, from the client's method and the calls that fill it in.
macro_rules! change {
    ($bucket:ident.$action:ident() $($rest:tt)*) => {{
        let request = $bucket.s.client.$action().bucket($bucket.name)$($rest)*;
        $crate::s3::requests::change($bucket.s, move || request.clone().send())
    }};
}

pub(super) use {change, fetch};
