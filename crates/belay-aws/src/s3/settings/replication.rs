//! `ReplicationConfiguration`

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::types::{
    AccessControlTranslation, DeleteMarkerReplication, DeleteMarkerReplicationStatus, Destination,
    EncryptionConfiguration, Metrics, MetricsStatus, OwnerOverride, ReplicaModifications,
    ReplicaModificationsStatus, ReplicationConfiguration, ReplicationRule, ReplicationRuleAndOperator,
    ReplicationRuleFilter, ReplicationRuleStatus, ReplicationTime, ReplicationTimeStatus,
    ReplicationTimeValue, SourceSelectionCriteria, SseKmsEncryptedObjects, SseKmsEncryptedObjectsStatus,
    StorageClass,
};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::{AwsFailure, Result};
use crate::s3::shape::{structs, words};

words!(
    DeleteMarkerReplicationStatus,
    MetricsStatus,
    OwnerOverride,
    ReplicaModificationsStatus,
    ReplicationRuleStatus,
    ReplicationTimeStatus,
    SseKmsEncryptedObjectsStatus,
    StorageClass,
);

structs! {
    ReplicationConfiguration {
        "Role" => role, set_role;
        "Rules" => rules, set_rules;
    }
    ReplicationRule {
        "DeleteMarkerReplication" => delete_marker_replication, set_delete_marker_replication;
        "Destination" => destination, set_destination;
        "Filter" => filter, set_filter;
        "Id" => id, set_id;
        "Prefix" => prefix, set_prefix;
        "Priority" => priority, set_priority;
        "SourceSelectionCriteria" => source_selection_criteria, set_source_selection_criteria;
        "Status" => status, set_status;
    }
    DeleteMarkerReplication {
        "Status" => status, set_status;
    }
    Destination {
        "AccessControlTranslation" => access_control_translation, set_access_control_translation;
        "Account" => account, set_account;
        "Bucket" => bucket, set_bucket;
        "EncryptionConfiguration" => encryption_configuration, set_encryption_configuration;
        "Metrics" => metrics, set_metrics;
        "ReplicationTime" => replication_time, set_replication_time;
        "StorageClass" => storage_class, set_storage_class;
    }
    AccessControlTranslation {
        "Owner" => owner, set_owner;
    }
    EncryptionConfiguration {
        "ReplicaKmsKeyID" => replica_kms_key_id, set_replica_kms_key_id;
    }
    Metrics {
        "EventThreshold" => event_threshold, set_event_threshold;
        "Status" => status, set_status;
    }
    ReplicationTime {
        "Status" => status, set_status;
        "Time" => time, set_time;
    }
    ReplicationTimeValue {
        "Minutes" => minutes, set_minutes;
    }
    ReplicationRuleFilter {
        "And" => and, set_and;
        "Prefix" => prefix, set_prefix;
        "TagFilter" => tag, set_tag;
    }
    ReplicationRuleAndOperator {
        "Prefix" => prefix, set_prefix;
        "TagFilters" => tags, set_tags;
    }
    SourceSelectionCriteria {
        "ReplicaModifications" => replica_modifications, set_replica_modifications;
        "SseKmsEncryptedObjects" => sse_kms_encrypted_objects, set_sse_kms_encrypted_objects;
    }
    ReplicaModifications {
        "Status" => status, set_status;
    }
    SseKmsEncryptedObjects {
        "Status" => status, set_status;
    }
}

pub struct Replication;

#[async_trait]
impl Setting for Replication {
    const PROPERTY: &str = "ReplicationConfiguration";
    type Wire = ReplicationConfiguration;

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer =
            fetch!(bucket.get_bucket_replication()).unless(&["ReplicationConfigurationNotFoundError"]);
        Ok(answer.await?.and_then(|answer| answer.replication_configuration))
    }

    #[allow(deprecated, reason = "a rule with no filter has S3's older form, which needs a prefix")]
    async fn put(bucket: &BucketCall<'_>, mut wire: Self::Wire) -> Result<()> {
        for rule in wire.rules.iter_mut().filter(|rule| rule.filter.is_none()) {
            rule.prefix.get_or_insert_default();
        }
        let not_ready =
            |failure: &AwsFailure| failure.mentions(&["versioning must be", "must have versioning"]);
        change!(bucket.put_bucket_replication().replication_configuration(wire))
            .retry_while(not_ready, Duration::from_secs(30), "versioning to take effect")
            .await
            .map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        change!(bucket.delete_bucket_replication()).await.map(drop)
    }
}
