//! `CorsConfiguration`

use async_trait::async_trait;
use aws_sdk_s3::types::{CorsConfiguration, CorsRule};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::Result;
use crate::s3::shape::structs;

structs! {
    CorsConfiguration {
        "CorsRules" => cors_rules, set_cors_rules;
    }
    CorsRule {
        "AllowedHeaders" => allowed_headers, set_allowed_headers;
        "AllowedMethods" => allowed_methods, set_allowed_methods;
        "AllowedOrigins" => allowed_origins, set_allowed_origins;
        "ExposedHeaders" => expose_headers, set_expose_headers;
        "Id" => id, set_id;
        "MaxAge" => max_age_seconds, set_max_age_seconds;
    }
}

pub struct Cors;

#[async_trait]
impl Setting for Cors {
    const PROPERTY: &str = "CorsConfiguration";
    type Wire = CorsConfiguration;

    fn means_reset(value: &serde_json::Value) -> bool {
        value["CorsRules"].as_array().is_some_and(Vec::is_empty)
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_bucket_cors()).unless(&["NoSuchCORSConfiguration"]).await?;
        let Some(rules) = answer.and_then(|answer| answer.cors_rules) else { return Ok(None) };
        Ok(Some(CorsConfiguration::builder().set_cors_rules(Some(rules)).build()?))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_cors().cors_configuration(wire)).await.map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        change!(bucket.delete_bucket_cors()).await.map(drop)
    }
}
