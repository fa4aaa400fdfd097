//! `LoggingConfiguration`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::types::{
    BucketLoggingStatus, LoggingEnabled, PartitionDateSource, PartitionedPrefix, SimplePrefix,
    TargetObjectKeyFormat,
};
use serde_json::Value as Json;

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::{AwsFailure, Result};
use crate::s3::shape::{SdkShape, field, object, paths_at, structs, words};

const DESTINATION: &str = "DestinationBucketName";
const PREFIX: &str = "LogFilePrefix";
const FORMAT: &str = "TargetObjectKeyFormat";

words!(PartitionDateSource);

structs! {
    TargetObjectKeyFormat {
        "PartitionedPrefix" => partitioned_prefix, set_partitioned_prefix;
        "SimplePrefix" => simple_prefix, set_simple_prefix;
    }
    PartitionedPrefix {
        "PartitionDateSource" => partition_date_source, set_partition_date_source;
    }
    SimplePrefix {}
}

/// S3 requires a destination and a prefix, and a template neither. Empty text stands for one left out.
impl SdkShape for LoggingEnabled {
    fn parse(json: &Json) -> Result<Option<Self>> {
        let text = |key| field::<String>(json, key).map(Option::unwrap_or_default);
        let logging = Self::builder().target_bucket(text(DESTINATION)?).target_prefix(text(PREFIX)?);
        Ok(Some(logging.set_target_object_key_format(field(json, FORMAT)?).build()?))
    }

    fn show(&self) -> Json {
        object([
            (DESTINATION, self.target_bucket.show()),
            (PREFIX, self.target_prefix.show()),
            (FORMAT, self.target_object_key_format.show()),
        ])
    }

    fn paths() -> Vec<String> {
        [vec![DESTINATION.to_owned(), PREFIX.to_owned()], paths_at::<TargetObjectKeyFormat>(FORMAT)].concat()
    }
}

pub struct BucketLogging;

#[async_trait]
impl Setting for BucketLogging {
    const PROPERTY: &str = "LoggingConfiguration";
    type Wire = LoggingEnabled;

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let mut logging = fetch!(bucket.get_bucket_logging()).await?.logging_enabled;
        if let Some(logging) = &mut logging
            && logging.target_bucket == bucket.name
            && bucket.wanted[Self::PROPERTY][DESTINATION].is_null()
        {
            logging.target_bucket.clear();
        }
        Ok(logging)
    }

    async fn put(bucket: &BucketCall<'_>, mut wire: Self::Wire) -> Result<()> {
        if wire.target_bucket.is_empty() {
            wire.target_bucket = bucket.name.to_owned();
        }
        let status = BucketLoggingStatus::builder().logging_enabled(wire).build();
        // The policy that lets logs in is a resource of its own, which templates seldom wait for.
        let not_ready = |failure: &AwsFailure| failure.is(&["InvalidTargetBucketForLogging"]);
        change!(bucket.put_bucket_logging().bucket_logging_status(status))
            .retry_while(not_ready, Duration::from_secs(30), "the destination to accept logs")
            .await
            .map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        let off = BucketLoggingStatus::builder().build();
        change!(bucket.put_bucket_logging().bucket_logging_status(off)).await.map(drop)
    }
}
