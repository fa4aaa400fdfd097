//! `LifecycleConfiguration`

use async_trait::async_trait;
use aws_sdk_s3::operation::get_bucket_lifecycle_configuration::GetBucketLifecycleConfigurationOutput;
use aws_sdk_s3::types::{
    AbortIncompleteMultipartUpload, BucketLifecycleConfiguration, ExpirationStatus, LifecycleExpiration,
    LifecycleRule, LifecycleRuleAndOperator, LifecycleRuleFilter, NoncurrentVersionExpiration,
    NoncurrentVersionTransition, Transition, TransitionDefaultMinimumObjectSize, TransitionStorageClass,
};
use serde_json::{Value as Json, json};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::{AwsFailure, Result};
use crate::s3::shape::{INLINE, SdkShape, paths_at, structs, words};

words!(ExpirationStatus, TransitionDefaultMinimumObjectSize);
words!(TransitionStorageClass; str::to_uppercase);

structs! {
    GetBucketLifecycleConfigurationOutput {
        "Rules" => rules, set_rules;
        "TransitionDefaultMinimumObjectSize" =>
            transition_default_minimum_object_size, set_transition_default_minimum_object_size;
    }
    LifecycleRule {
        "AbortIncompleteMultipartUpload" => abort_incomplete_multipart_upload, set_abort_incomplete_multipart_upload;
        "Id" => id, set_id;
        "NoncurrentVersionExpiration" => noncurrent_version_expiration, set_noncurrent_version_expiration;
        "NoncurrentVersionTransitions" => noncurrent_version_transitions, set_noncurrent_version_transitions;
        "Status" => status, set_status;
        "Transitions" => transitions, set_transitions;
        INLINE => expiration, set_expiration;
        INLINE => filter, set_filter;
    }
    AbortIncompleteMultipartUpload {
        "DaysAfterInitiation" => days_after_initiation, set_days_after_initiation;
    }
    LifecycleExpiration {
        "ExpirationDate" => date, set_date;
        "ExpirationInDays" => days, set_days;
        "ExpiredObjectDeleteMarker" => expired_object_delete_marker, set_expired_object_delete_marker;
    }
    LifecycleRuleAndOperator {
        "ObjectSizeGreaterThan" => object_size_greater_than, set_object_size_greater_than;
        "ObjectSizeLessThan" => object_size_less_than, set_object_size_less_than;
        "Prefix" => prefix, set_prefix;
        "TagFilters" => tags, set_tags;
    }
    NoncurrentVersionExpiration {
        "NewerNoncurrentVersions" => newer_noncurrent_versions, set_newer_noncurrent_versions;
        "NoncurrentDays" => noncurrent_days, set_noncurrent_days;
    }
    NoncurrentVersionTransition {
        "NewerNoncurrentVersions" => newer_noncurrent_versions, set_newer_noncurrent_versions;
        "StorageClass" => storage_class, set_storage_class;
        "TransitionInDays" => noncurrent_days, set_noncurrent_days;
    }
    Transition {
        "StorageClass" => storage_class, set_storage_class;
        "TransitionDate" => date, set_date;
        "TransitionInDays" => days, set_days;
    }
}

/// S3 takes one condition by itself, and several only under `And`.
impl SdkShape for LifecycleRuleFilter {
    fn parse(json: &Json) -> Result<Option<Self>> {
        Ok(LifecycleRuleAndOperator::parse(json)?.and_then(|all| {
            let others = [
                all.prefix.is_some(),
                all.object_size_greater_than.is_some(),
                all.object_size_less_than.is_some(),
            ];
            let filter = match all.tags().len() + others.into_iter().filter(|&given| given).count() {
                0 => return None,
                1 => (Self::builder().set_tag(all.tags().first().cloned()).set_prefix(all.prefix))
                    .set_object_size_greater_than(all.object_size_greater_than)
                    .set_object_size_less_than(all.object_size_less_than),
                _ => Self::builder().and(all),
            };
            Some(filter.build())
        }))
    }

    fn show(&self) -> Json {
        let single = (LifecycleRuleAndOperator::builder().set_prefix(self.prefix.clone()))
            .set_tags(self.tag.clone().map(|tag| vec![tag]))
            .set_object_size_greater_than(self.object_size_greater_than)
            .set_object_size_less_than(self.object_size_less_than);
        self.and.as_ref().unwrap_or(&single.build()).show()
    }

    fn paths() -> Vec<String> {
        LifecycleRuleAndOperator::paths()
    }
}

type Modernize = fn(Json) -> Json;

/// A rule's older properties, each with its successor and how to turn it into that.
const OLDER: [(&str, &str, Modernize); 3] = [
    (
        "NoncurrentVersionExpirationInDays",
        "NoncurrentVersionExpiration",
        |days| json!({"NoncurrentDays": days}),
    ),
    ("NoncurrentVersionTransition", "NoncurrentVersionTransitions", |one| json!([one])),
    ("Transition", "Transitions", |one| json!([one])),
];

/// The configuration, which a template may write with the older properties.
pub struct LifecycleRules(GetBucketLifecycleConfigurationOutput);

impl SdkShape for LifecycleRules {
    fn parse(json: &Json) -> Result<Option<Self>> {
        let mut json = json.clone();
        let rules = json.get_mut("Rules").and_then(Json::as_array_mut).into_iter().flatten();
        for rule in rules.filter_map(Json::as_object_mut) {
            for (old, new, modernize) in OLDER {
                if let Some(value) = rule.remove(old)
                    && rule.insert(new.to_owned(), modernize(value)).is_some()
                {
                    return Err(AwsFailure::permanent(format!(
                        "a rule has both `{old}` and `{new}`: keep one"
                    )));
                }
            }
        }
        Ok(SdkShape::parse(&json)?.map(LifecycleRules))
    }

    fn show(&self) -> Json {
        self.0.show()
    }

    fn paths() -> Vec<String> {
        [
            GetBucketLifecycleConfigurationOutput::paths(),
            paths_at::<i32>("Rules.NoncurrentVersionExpirationInDays"),
            paths_at::<NoncurrentVersionTransition>("Rules.NoncurrentVersionTransition"),
            paths_at::<Transition>("Rules.Transition"),
        ]
        .concat()
    }
}

pub struct BucketLifecycle;

#[async_trait]
impl Setting for BucketLifecycle {
    const PROPERTY: &str = "LifecycleConfiguration";
    type Wire = LifecycleRules;

    fn means_reset(value: &Json) -> bool {
        value["Rules"].as_array().is_some_and(Vec::is_empty)
    }

    #[allow(deprecated, reason = "rules that others wrote may have S3's older form")]
    async fn get(bucket: &BucketCall<'_>) -> Result<Option<LifecycleRules>> {
        let answer = fetch!(bucket.get_bucket_lifecycle_configuration());
        let Some(mut answer) = answer.unless(&["NoSuchLifecycleConfiguration"]).await? else {
            return Ok(None);
        };
        for rule in answer.rules.iter_mut().flatten() {
            let prefix = rule.prefix.take();
            rule.filter.get_or_insert_with(|| LifecycleRuleFilter::builder().set_prefix(prefix).build());
        }
        Ok(Some(LifecycleRules(answer)))
    }

    async fn put(bucket: &BucketCall<'_>, LifecycleRules(mut wire): LifecycleRules) -> Result<()> {
        // S3 wants a filter even for a rule that covers everything.
        for rule in wire.rules.iter_mut().flatten() {
            rule.filter.get_or_insert_with(|| LifecycleRuleFilter::builder().prefix("").build());
        }
        let rules = BucketLifecycleConfiguration::builder().set_rules(wire.rules).build()?;
        let request = change!(
            bucket
                .put_bucket_lifecycle_configuration()
                .lifecycle_configuration(rules)
                .set_transition_default_minimum_object_size(wire.transition_default_minimum_object_size)
        );
        request.await.map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        change!(bucket.delete_bucket_lifecycle()).await.map(drop)
    }
}
