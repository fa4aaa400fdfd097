//! Which resources need CloudFormation. No I/O lives here.

use belay_core::Value;
use belay_core::companion::{CompanionNeed, Declaration};
use belay_core::provider::Provider;
use belay_core::update_policy;

use super::template::{WAIT_CONDITION, decoded};
use crate::base::is_unhonoured;

const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
const INSTANCE: &str = "AWS::EC2::Instance";
const FLEET: &str = "AWS::AppStream::Fleet";
const LAUNCHERS: [&str; 2] = ["AWS::AutoScaling::LaunchConfiguration", "AWS::EC2::LaunchTemplate"];
/// The types on which CloudFormation honours an `UpdatePolicy`.
const UPDATED_BY_POLICY: [&str; 6] = [
    FLEET,
    GROUP,
    "AWS::ElastiCache::ReplicationGroup",
    "AWS::Elasticsearch::Domain",
    "AWS::Lambda::Alias",
    "AWS::OpenSearchService::Domain",
];
/// The types of which CloudFormation takes a snapshot, and belay does not.
const SNAPSHOTTED: [&str; 5] = [
    "AWS::DocDB::DBCluster",
    "AWS::ElastiCache::CacheCluster",
    "AWS::ElastiCache::ReplicationGroup",
    "AWS::Neptune::DBCluster",
    "AWS::Redshift::Cluster",
];

/// `own` is the provider that the type has otherwise.
pub(super) fn of(
    type_name: &str,
    own: Option<&dyn Provider>,
    declared: &Declaration,
) -> Option<CompanionNeed> {
    let need = |reason: &str| {
        Some(CompanionNeed { reason: reason.to_owned(), goes_last: type_name == WAIT_CONDITION })
    };
    let Some(own) = own else { return need("no other route has its type") };
    let is_machine = [GROUP, INSTANCE].contains(&type_name);
    let is_launcher = LAUNCHERS.contains(&type_name);
    let policy = &declared.creation_policy;
    let waits = policy.get("ResourceSignal").is_some()
        || (type_name == WAIT_CONDITION
            && policy.as_map().is_some()
            && declared.properties.get("Handle").is_none());
    // Clients of a server send their signals there, and ask it for metadata.
    if !declared.has_signal_server {
        if waits && (is_machine || type_name == WAIT_CONDITION) {
            return need("its `CreationPolicy` waits for signals");
        }
        if (is_machine || is_launcher) && declared.metadata.get("AWS::CloudFormation::Init").is_some() {
            return need("`cfn-init` asks CloudFormation for its metadata");
        }
    }
    if type_name == FLEET && policy.get("StartFleet").is_some() {
        return need("its `CreationPolicy` starts it");
    }
    if let Some(key) = update_policy::beyond_belay(&declared.update_policy)
        .first()
        .filter(|_| UPDATED_BY_POLICY.contains(&type_name))
    {
        return need(&format!("its `UpdatePolicy` has `{key}`"));
    }
    if declared.is_snapshotted && SNAPSHOTTED.contains(&type_name) {
        return need("its policy asks for a snapshot");
    }
    if let Some(name) = dropped_property(own, &declared.properties) {
        return need(&format!("no other route honours its `{name}`"));
    }
    match declared.is_beside_companion {
        true if is_machine => need("CloudFormation answers only its own stack's instances"),
        true if is_launcher && may_name_stack(&declared.properties) => {
            need("its user data may name the stack by its id")
        }
        _ => None,
    }
}

/// A property that the schema has, and the type's own provider would refuse.
pub(super) fn dropped_property(own: &dyn Provider, properties: &Value) -> Option<String> {
    let dropped = own.check(properties).into_iter().filter(is_unhonoured);
    dropped.filter_map(|problem| problem.path.into_iter().next()).find(|name| own.schema().has_property(name))
}

fn may_name_stack(properties: &Value) -> bool {
    let data = properties.get("LaunchTemplateData").unwrap_or(properties).get("UserData");
    data.is_some_and(|data| data.has_unknown() || decoded(data).is_some_and(|text| text.contains(":stack/")))
}
