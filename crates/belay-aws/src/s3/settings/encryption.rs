//! `BucketEncryption`

use async_trait::async_trait;
use aws_sdk_s3::types::{
    BlockedEncryptionTypes, EncryptionType, ServerSideEncryption, ServerSideEncryptionByDefault,
    ServerSideEncryptionConfiguration, ServerSideEncryptionRule,
};
use serde_json::{Value as Json, json};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::Result;
use crate::s3::shape::{structs, words};

const RULES: &str = "ServerSideEncryptionConfiguration";

words!(EncryptionType, ServerSideEncryption);

structs! {
    ServerSideEncryptionConfiguration {
        RULES => rules, set_rules;
    }
    ServerSideEncryptionRule {
        "BlockedEncryptionTypes" => blocked_encryption_types, set_blocked_encryption_types;
        "BucketKeyEnabled" => bucket_key_enabled, set_bucket_key_enabled;
        "ServerSideEncryptionByDefault" =>
            apply_server_side_encryption_by_default, set_apply_server_side_encryption_by_default;
    }
    BlockedEncryptionTypes {
        "EncryptionType" => encryption_type, set_encryption_type;
    }
    ServerSideEncryptionByDefault {
        "KMSMasterKeyID" => kms_master_key_id, set_kms_master_key_id;
        "SSEAlgorithm" => sse_algorithm, set_sse_algorithm;
    }
}

pub struct BucketEncryption;

#[async_trait]
impl Setting for BucketEncryption {
    const PROPERTY: &str = "BucketEncryption";
    type Wire = ServerSideEncryptionConfiguration;

    fn is_default(live: &Json, _: &Json) -> bool {
        live[RULES] == json!([{"ServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}])
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_bucket_encryption());
        let answer = answer.unless(&["ServerSideEncryptionConfigurationNotFoundError"]).await?;
        Ok(answer.and_then(|answer| answer.server_side_encryption_configuration))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_encryption().server_side_encryption_configuration(wire)).await.map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        change!(bucket.delete_bucket_encryption()).await.map(drop)
    }
}
