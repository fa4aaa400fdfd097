//! The updates that AWS cannot undo, for direct handlers and Cloud Control alike.

use belay_core::Value;
use belay_core::change::Grade::{self, Irreversible, LosesData};

use self::OneWayStep::{Changes, Custom, Falls, Rises, TurnsOff, TurnsOn};

const FOR_EVER: f64 = f64::INFINITY;

/// The change of a property that has no way back.
#[derive(Clone, Copy)]
enum OneWayStep {
    /// With the number that applies when the property is left out.
    Falls(f64),
    Rises,
    /// From one given value to another.
    Changes,
    TurnsOn,
    TurnsOff,
    Custom(fn(&Value, &Value) -> bool),
}

/// Types without `AWS::`, and the property's path.
type OneWayProperties = &'static [(&'static str, &'static str, OneWayStep)];

/// The worst grade comes first.
const ONE_WAY: &[(Grade, &str, OneWayProperties)] = &[
    (
        LosesData,
        "AWS deletes what is older than the shorter retention",
        &[
            ("CloudTrail::EventDataStore", "RetentionPeriod", Falls(366.0)),
            ("Events::Archive", "RetentionDays", Custom(shortens_unless_zero)),
            ("Kinesis::Stream", "RetentionPeriodHours", Falls(24.0)),
            ("KinesisVideo::Stream", "DataRetentionInHours", Falls(0.0)),
            ("Logs::LogGroup", "RetentionInDays", Falls(FOR_EVER)),
            ("SNS::Topic", "ArchivePolicy.MessageRetentionPeriod", Falls(0.0)),
            ("SQS::Queue", "MessageRetentionPeriod", Falls(345_600.0)),
            ("Timestream::Table", "RetentionProperties.MagneticStoreRetentionPeriodInDays", Falls(73_000.0)),
        ],
    ),
    (
        LosesData,
        "AWS deletes what the new rule lets expire",
        &[
            ("Cassandra::Table", "DefaultTimeToLive", Custom(shortens_unless_zero)),
            ("DynamoDB::GlobalTable", "TimeToLiveSpecification", Custom(expires_other_items)),
            ("DynamoDB::Table", "TimeToLiveSpecification", Custom(expires_other_items)),
            ("ECR::Repository", "LifecyclePolicy.LifecyclePolicyText", Custom(|_, new| !new.is_null())),
            ("S3::Bucket", "LifecycleConfiguration.Rules", Custom(expires_more_objects)),
            ("S3Express::DirectoryBucket", "LifecycleConfiguration.Rules", Custom(expires_more_objects)),
        ],
    ),
    (
        LosesData,
        "AWS deletes the backups that it no longer has to keep",
        &[
            ("Cassandra::Table", "PointInTimeRecoveryEnabled", TurnsOff),
            ("DocDB::DBCluster", "BackupRetentionPeriod", Falls(1.0)),
            ("DocDBElastic::Cluster", "BackupRetentionPeriod", Falls(1.0)),
            ("DynamoDB::GlobalTable", "Replicas", Custom(a_replica_keeps_fewer_backups)),
            ("DynamoDB::Table", "PointInTimeRecoverySpecification", Custom(keeps_fewer_backups)),
            ("ElastiCache::CacheCluster", "SnapshotRetentionLimit", Falls(0.0)),
            ("ElastiCache::ReplicationGroup", "SnapshotRetentionLimit", Falls(0.0)),
            ("ElastiCache::ServerlessCache", "SnapshotRetentionLimit", Falls(0.0)),
            ("Lightsail::Database", "BackupRetention", TurnsOff),
            ("MemoryDB::Cluster", "SnapshotRetentionLimit", Falls(0.0)),
            ("Neptune::DBCluster", "BackupRetentionPeriod", Falls(1.0)),
            ("RDS::DBCluster", "BackupRetentionPeriod", Falls(1.0)),
            ("RDS::DBInstance", "BackupRetentionPeriod", Falls(1.0)),
            ("Redshift::Cluster", "AutomatedSnapshotRetentionPeriod", Falls(1.0)),
        ],
    ),
    (
        LosesData,
        "an index is emptied, and serves no query for the hours that building it again can take",
        &[
            ("DynamoDB::GlobalTable", "GlobalSecondaryIndexes", Custom(rebuilds_an_index)),
            ("DynamoDB::Table", "GlobalSecondaryIndexes", Custom(rebuilds_an_index)),
        ],
    ),
    (
        Irreversible,
        "AWS cannot turn it off again",
        &[
            ("Backup::BackupVault", "LockConfiguration.ChangeableForDays", TurnsOn),
            ("EKS::Cluster", "EncryptionConfig", TurnsOn),
            ("Elasticsearch::Domain", "EncryptionAtRestOptions.Enabled", TurnsOn),
            ("OpenSearchService::Domain", "AdvancedSecurityOptions.Enabled", TurnsOn),
            ("OpenSearchService::Domain", "EncryptionAtRestOptions.Enabled", TurnsOn),
            ("OpenSearchService::Domain", "NodeToNodeEncryptionOptions.Enabled", TurnsOn),
            ("S3::Bucket", "ObjectLockConfiguration", TurnsOn),
            ("S3::Bucket", "ObjectLockEnabled", TurnsOn),
        ],
    ),
    (
        Irreversible,
        "objects that are written meanwhile stay locked",
        &[("S3::Bucket", "ObjectLockConfiguration.Rule", Custom(|_, new| !new.is_null()))],
    ),
    (
        Irreversible,
        "versioning can be suspended, but never removed",
        &[("S3::Bucket", "VersioningConfiguration", TurnsOn)],
    ),
    (
        Irreversible,
        "an advanced parameter cannot become a standard one again",
        &[("SSM::Parameter", "Tier", Custom(may_become_advanced))],
    ),
    (
        Irreversible,
        "a Cognito attribute can be neither changed nor removed",
        &[("Cognito::UserPool", "Schema", Custom(|_, new| !new.is_null()))],
    ),
    (
        Irreversible,
        "AWS cannot shrink it again",
        &[
            ("EC2::Volume", "Size", Rises),
            ("FSx::FileSystem", "StorageCapacity", Rises),
            ("MSK::Cluster", "BrokerNodeGroupInfo.StorageInfo.EBSStorageInfo.VolumeSize", Rises),
            ("MSK::Topic", "PartitionCount", Rises),
            ("RDS::DBCluster", "AllocatedStorage", Rises),
            ("RDS::DBInstance", "AllocatedStorage", Rises),
        ],
    ),
    (
        Irreversible,
        "AWS cannot go back to an earlier version",
        &[
            ("AmazonMQ::Broker", "EngineVersion", Changes),
            ("DocDB::DBCluster", "EngineVersion", Changes),
            ("EKS::Cluster", "Version", Changes),
            ("EKS::Nodegroup", "Version", Changes),
            ("ElastiCache::CacheCluster", "EngineVersion", Changes),
            ("ElastiCache::ReplicationGroup", "EngineVersion", Changes),
            ("ElastiCache::ServerlessCache", "MajorEngineVersion", Changes),
            ("Elasticsearch::Domain", "ElasticsearchVersion", Changes),
            ("MSK::Cluster", "KafkaVersion", Changes),
            ("MemoryDB::Cluster", "EngineVersion", Changes),
            ("Neptune::DBCluster", "EngineVersion", Changes),
            ("OpenSearchService::Domain", "EngineVersion", Changes),
            ("RDS::DBCluster", "EngineVersion", Changes),
            ("RDS::DBInstance", "EngineVersion", Changes),
            ("RDS::GlobalCluster", "EngineVersion", Changes),
        ],
    ),
    (
        Irreversible,
        "an index is deleted, and serves no query until it has been built again",
        &[
            ("DynamoDB::GlobalTable", "GlobalSecondaryIndexes", Custom(deletes_an_index)),
            ("DynamoDB::Table", "GlobalSecondaryIndexes", Custom(deletes_an_index)),
        ],
    ),
    (
        Irreversible,
        "a replica is deleted, and would have to be filled again",
        &[("DynamoDB::GlobalTable", "Replicas", Custom(|old, new| loses_item(old, new, &["Region"])))],
    ),
    (
        Irreversible,
        "the stream ends, and a new one has another ARN",
        &[
            ("DynamoDB::GlobalTable", "StreamSpecification.StreamViewType", Custom(|old, _| !old.is_null())),
            ("DynamoDB::Table", "StreamSpecification.StreamViewType", Custom(|old, _| !old.is_null())),
        ],
    ),
];

/// The grade of an update in place that cannot be undone, with every reason.
pub fn one_way_update(type_name: &str, old: &Value, new: &Value) -> Option<(Grade, String)> {
    let name = type_name.strip_prefix("AWS::")?;
    let mut found = Vec::new();
    for (grade, reason, properties) in ONE_WAY {
        for (_, path, step) in properties.iter().filter(|(of, ..)| *of == name) {
            let (old, new) = (at(old, path), at(new, path));
            if new.has_unknown() {
                found.push((Irreversible, format!("`{path}` is not known yet, and it may be that {reason}")));
            } else if !old.same_as(new) && step.is_taken(old, new) {
                found.push((*grade, format!("`{path}`: {reason}")));
            }
        }
    }
    let grade = found.iter().map(|(grade, _)| *grade).max()?;
    Some((grade, Vec::from_iter(found.into_iter().map(|(_, reason)| reason)).join("; ")))
}

impl OneWayStep {
    fn is_taken(self, old: &Value, new: &Value) -> bool {
        match self {
            Falls(usual) => number(new).unwrap_or(usual) < number(old).unwrap_or(usual),
            Rises => number(old).zip(number(new)).is_some_and(|(old, new)| new > old),
            Changes => !old.is_null() && !new.is_null(),
            TurnsOn => !is_on(old) && is_on(new),
            TurnsOff => is_on(old) && !is_on(new),
            Custom(is_taken) => is_taken(old, new),
        }
    }
}

fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, step| match value {
        Value::Unknown => value,
        _ => value.get(step).unwrap_or(&Value::Null),
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_list().unwrap_or_default()
}

fn number(value: &Value) -> Option<f64> {
    value.expose_text()?.parse().ok()
}

fn is_on(value: &Value) -> bool {
    !value.is_null() && value.expose_text().is_none_or(|text| text != "false")
}

fn agree(old: &Value, new: &Value, members: &[&str]) -> bool {
    members.iter().all(|member| at(old, member).same_as(at(new, member)))
}

/// Whether no item of `new` has the `members` of some item of `old`.
fn loses_item(old: &Value, new: &Value, members: &[&str]) -> bool {
    items(old).iter().any(|old| !items(new).iter().any(|new| agree(old, new, members)))
}

fn deletes_an_index(old: &Value, new: &Value) -> bool {
    loses_item(old, new, &["IndexName"])
}

fn rebuilds_an_index(old: &Value, new: &Value) -> bool {
    let differs =
        |old, new| agree(old, new, &["IndexName"]) && !agree(old, new, &["KeySchema", "Projection"]);
    items(old).iter().any(|old| items(new).iter().any(|new| differs(old, new)))
}

/// For a period in which 0 means for ever.
fn shortens_unless_zero(old: &Value, new: &Value) -> bool {
    let period = |value| number(value).filter(|&period| period > 0.0).unwrap_or(FOR_EVER);
    period(new) < period(old)
}

fn may_become_advanced(old: &Value, new: &Value) -> bool {
    !old.same_as(&"Advanced".into()) && !new.is_null() && !new.same_as(&"Standard".into())
}

fn expires_other_items(old: &Value, new: &Value) -> bool {
    is_on(at(new, "Enabled")) && !agree(old, new, &["Enabled", "AttributeName"])
}

fn keeps_fewer_backups(old: &Value, new: &Value) -> bool {
    let days = |backups| match is_on(at(backups, "PointInTimeRecoveryEnabled")) {
        true => number(at(backups, "RecoveryPeriodInDays")).unwrap_or(35.0),
        false => 0.0,
    };
    days(new) < days(old)
}

fn a_replica_keeps_fewer_backups(old: &Value, new: &Value) -> bool {
    const BACKUPS: &str = "PointInTimeRecoverySpecification";
    items(old).iter().any(|old| {
        let same = items(new).iter().find(|new| agree(old, new, &["Region"]));
        same.is_some_and(|new| keeps_fewer_backups(at(old, BACKUPS), at(new, BACKUPS)))
    })
}

/// Whether some new rule deletes objects that no old rule with its filter deleted as soon.
fn expires_more_objects(old: &Value, new: &Value) -> bool {
    const FILTER: &[&str] = &["Prefix", "TagFilters", "ObjectSizeGreaterThan", "ObjectSizeLessThan"];
    fn enabled(rules: &Value) -> impl Iterator<Item = &Value> {
        items(rules).iter().filter(|rule| at(rule, "Status").same_as(&"Enabled".into()))
    }
    let limits = |rule: &Value| {
        let limit = |path| number(at(rule, path));
        let noncurrent = limit("NoncurrentVersionExpiration.NoncurrentDays")
            .or(limit("NoncurrentVersionExpirationInDays"));
        let versions_kept =
            noncurrent.map(|_| limit("NoncurrentVersionExpiration.NewerNoncurrentVersions").unwrap_or(0.0));
        [limit("ExpirationInDays"), noncurrent, versions_kept].map(|limit| limit.unwrap_or(FOR_EVER))
    };
    enabled(new).any(|new| {
        let earlier = || enabled(old).filter(|old| agree(old, new, FILTER));
        let is_sooner = |(index, limit): (usize, f64)| {
            limit < earlier().map(|old| limits(old)[index]).fold(FOR_EVER, f64::min)
        };
        limits(new).into_iter().enumerate().any(is_sooner)
            || (!at(new, "ExpirationDate").is_null()
                && !earlier().any(|old| agree(old, new, &["ExpirationDate"])))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn grade(name: &str, old: Json, new: Json) -> Option<Grade> {
        one_way_update(&format!("AWS::{name}"), &old.into(), &new.into()).map(|(grade, _)| grade)
    }

    #[test]
    fn every_property_that_is_named_exists() {
        for (name, path, _) in ONE_WAY.iter().flat_map(|(.., properties)| *properties) {
            let schema = belay_schema::get(&format!("AWS::{name}")).expect(name);
            // A topic's archive policy is a document, of which the schema says no more.
            let steps = path.split('.').take(if *name == "SNS::Topic" { 1 } else { usize::MAX });
            assert!(schema.property(&Vec::from_iter(steps)).is_some(), "{name} {path}");
        }
    }

    #[test]
    fn only_the_direction_that_has_no_way_back_is_graded() {
        let rule = |days| json!({"LifecycleConfiguration": {"Rules": [{"Status": "Enabled", "ExpirationInDays": days}]}});
        let backups = json!({"PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": true}});
        for (name, old, new, expected) in [
            ("Logs::LogGroup", json!({}), json!({"RetentionInDays": 30}), LosesData),
            ("SQS::Queue", json!({"MessageRetentionPeriod": 1209600}), json!({}), LosesData),
            ("S3::Bucket", rule(30), rule(7), LosesData),
            ("S3::Bucket", json!({}), json!({"ObjectLockEnabled": true}), Irreversible),
            ("DynamoDB::Table", backups, json!({}), LosesData),
            (
                "DynamoDB::Table",
                json!({"GlobalSecondaryIndexes": [{"IndexName": "a"}]}),
                json!({}),
                Irreversible,
            ),
            ("SSM::Parameter", json!({}), json!({"Tier": "Advanced"}), Irreversible),
            ("EC2::Volume", json!({"Size": 8}), json!({"Size": "16"}), Irreversible),
        ] {
            assert_eq!(grade(name, old.clone(), new.clone()), Some(expected), "{name} {new}");
            assert_eq!(grade(name, new.clone(), old), None, "{name} {new}");
        }
    }
}
