//! Which types hold data, and which properties protect a resource from deletion.
//!
//! A resource of such a type counts as full unless its handler's `is_empty` sees that it is not.

use belay_core::Value;

/// Types that hold data, besides those that AWS's schemas list. Types are named without `AWS::`.
const HOLDS_DATA: &[&str] = &[
    "ACMPCA::CertificateAuthority",
    "APS::Workspace",
    "AmazonMQ::Broker",
    "CloudHSM::Cluster",
    "Cognito::IdentityPool",
    "Cognito::UserPoolUser",
    "Connect::Instance",
    "CustomerProfiles::Domain",
    "DirectoryService::MicrosoftAD",
    "DirectoryService::SimpleAD",
    "EC2::Instance",
    "EKS::Cluster",
    "Glue::Table",
    "Grafana::Workspace",
    "IoTAnalytics::Channel",
    "Kendra::Index",
    "Lightsail::Disk",
    "Lightsail::Instance",
    "Location::GeofenceCollection",
    "Location::Tracker",
    "MediaStore::Container",
    "PaymentCryptography::Key",
    "QBusiness::Index",
    "Rekognition::Collection",
    "SES::ContactList",
    "SageMaker::Domain",
    "SageMaker::FeatureGroup",
    "SageMaker::NotebookInstance",
    "SageMaker::Space",
    "WorkSpaces::Workspace",
];

/// The services whose job is to store. Each of their types holds data, unless it is among [`SETTINGS`].
const STORING_SERVICES: &[&str] = &[
    "Backup",
    "Cassandra",
    "CodeArtifact",
    "CodeCommit",
    "DSQL",
    "DocDB",
    "DocDBElastic",
    "DynamoDB",
    "ECR",
    "EFS",
    "ElastiCache",
    "Elasticsearch",
    "FSx",
    "HealthImaging",
    "HealthLake",
    "KMS",
    "Kinesis",
    "KinesisVideo",
    "Logs",
    "MSK",
    "MemoryDB",
    "Neptune",
    "NeptuneGraph",
    "ODB",
    "OpenSearchServerless",
    "OpenSearchService",
    "QLDB",
    "RDS",
    "Redshift",
    "RedshiftServerless",
    "S3",
    "S3Express",
    "S3Files",
    "S3Outposts",
    "S3Tables",
    "S3Vectors",
    "SDB",
    "SQS",
    "SecretsManager",
    "StorageGateway",
    "Timestream",
];

/// In any service, a third party's too, a type whose name ends like this holds data.
const STORES: &[&str] = &[
    "Archive",
    "Backup",
    "Bucket",
    "Database",
    "Datastore",
    "FileSystem",
    "Ledger",
    "Repository",
    "Snapshot",
    "Store",
    "Vault",
    "Volume",
];

/// The endings of the types that their properties describe in full.
const SETTINGS: &[&str] = &[
    "ACL",
    "AccessGrantsInstance",
    "AccessGrantsLocation",
    "AccessPoint",
    "Alias",
    "AnomalyDetector",
    "Application",
    "Association",
    "Attachment",
    "Authorization",
    "BatchScramSecret",
    "Cassandra::Type",
    "CodeRepository",
    "Config",
    "Configuration",
    "Connection",
    "Consumer",
    "DBProxy",
    "Delivery",
    "DeliverySource",
    "Destination",
    "Endpoint",
    "EndpointAccess",
    "Exclusion",
    "Filter",
    "Framework",
    "Grant",
    "Ingress",
    "LensGroup",
    "MountTarget",
    "OptionGroup",
    "PackageGroup",
    "ParameterGroup",
    "Peer",
    "Plan",
    "Policy",
    "QueryDefinition",
    "Replicator",
    "Rule",
    "Schedule",
    "ScheduledAction",
    "ScheduledQuery",
    "SecurityGroup",
    "Selection",
    "SignalingChannel",
    "StorageLens",
    "SubnetGroup",
    "Subscription",
    "TargetGroup",
    "Template",
    "Transformer",
    "TrustStore",
    "UsageLimit",
    "User",
    "UserGroup",
    "Workgroup",
];

const PROTECTIONS: &[&str] = &[
    "DeleteProtection",
    "DeletionProtected",
    "DeletionProtection",
    "DeletionProtectionEnabled",
    "DisableApiTermination",
    "TerminationProtectionEnabled",
];

/// Whether deleting a resource of the type can lose what its properties cannot bring back.
pub fn holds_data(type_name: &str) -> bool {
    let name = type_name.strip_prefix("AWS::").unwrap_or(type_name);
    let ends_like = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let stores = name.split_once("::").is_some_and(|(service, _)| STORING_SERVICES.contains(&service));
    HOLDS_DATA.contains(&name)
        || ((stores || ends_like(STORES)) && !ends_like(SETTINGS))
        || belay_schema::get(type_name).is_some_and(belay_schema::Schema::holds_data)
}

pub fn is_of_iam(type_name: &str) -> bool {
    type_name.starts_with("AWS::IAM::")
}

/// The property that makes the service refuse a delete, if `inputs` turn it on.
pub fn deletion_protection(inputs: &Value) -> Option<String> {
    let is_on = |value: &Value| {
        let text = value.get("Mode").unwrap_or(value).expose_text();
        text.is_some_and(|text| ["true", "ACTIVE", "ENABLED", "prevent-all-deletion"].contains(&&*text))
    };
    let protects = |item: &Value| match item.get("Key") {
        Some(key) => {
            key.same_as(&"deletion_protection.enabled".into()) && item.get("Value").is_some_and(is_on)
        }
        None => item.get("DeletionProtectionEnabled").is_some_and(is_on),
    };
    let (property, _) = inputs.as_map()?.iter().find(|(property, value)| match property.as_str() {
        "LoadBalancerAttributes" | "Replicas" => value.as_list().unwrap_or_default().iter().any(protects),
        property => PROTECTIONS.contains(&property) && is_on(value),
    })?;
    Some(property.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_of_a_storing_service_holds_data_until_it_is_classified() {
        for name in ["AWS::SQS::Queue", "AWS::RDS::NextYearsEngine", "AWS::Events::Archive", "A::B::Database"]
        {
            assert!(holds_data(name), "{name}");
        }
        for name in ["AWS::SQS::QueuePolicy", "AWS::RDS::DBSubnetGroup", "AWS::KMS::Alias", "AWS::IAM::Role"]
        {
            assert!(!holds_data(name), "{name}");
        }
        for name in HOLDS_DATA {
            assert!(belay_schema::get(&format!("AWS::{name}")).is_some(), "{name}");
        }
    }

    #[test]
    fn protection_is_found_in_each_of_its_spellings() {
        let attributes = json!([{"Key": "deletion_protection.enabled", "Value": "true"}]);
        for (property, value, is_on) in [
            ("DeletionProtectionEnabled", json!(true), true),
            ("DeletionProtection", json!("ACTIVE"), true),
            ("DeletionProtection", json!("INACTIVE"), false),
            ("DeletionProtection", json!(false), false),
            ("LoadBalancerAttributes", attributes, true),
        ] {
            let found = deletion_protection(&json!({property: value}).into());
            assert_eq!(found.as_deref(), is_on.then_some(property), "{property}");
        }
    }
}
