//! Deletes a resource with its service's own API, where Cloud Control would drop the options for that.

use std::time::Duration;

use belay_core::Value;
use reqwest::Method;
use serde_json::{Map, Value as Json, json};

use super::hazards::Hazard;
use super::quirks::{self, ByType};
use super::resource_type::CloudControlType;
use crate::base::{Api, AwsFailure, AwsSession, QueryClient, Result, Route};

const IDLE_WITHIN: Duration = Duration::from_secs(3600);
/// How services say that an earlier attempt has started the delete.
const UNDER_WAY: &[&str] =
    &["already being deleted", "deleting state", "is pending deletion", "state deleting"];

#[derive(Clone, Copy, PartialEq)]
enum DeleteProtocol {
    Json,
    Query,
    /// The query protocol. Through Cloud Control, RDS takes a final snapshot that nobody asked for.
    Database,
    Addon,
}

/// The action, and its name for the identifier.
const DELETES: ByType<(Api, DeleteProtocol, &str, &str)> = &[
    ("Athena::WorkGroup", (Api::ATHENA, DeleteProtocol::Json, "DeleteWorkGroup", "WorkGroup")),
    ("CodeBuild::ReportGroup", (Api::CODEBUILD, DeleteProtocol::Json, "DeleteReportGroup", "arn")),
    ("EKS::Addon", (Api::EKS, DeleteProtocol::Addon, "DeleteAddon", "")),
    (
        "ElastiCache::ServerlessCache",
        (Api::ELASTICACHE, DeleteProtocol::Query, "DeleteServerlessCache", "ServerlessCacheName"),
    ),
    ("FMS::Policy", (Api::FMS, DeleteProtocol::Json, "DeletePolicy", "PolicyId")),
    (
        "GameLift::GameServerGroup",
        (Api::GAMELIFT, DeleteProtocol::Json, "DeleteGameServerGroup", "GameServerGroupName"),
    ),
    ("KMS::Key", (Api::KMS, DeleteProtocol::Json, "ScheduleKeyDeletion", "KeyId")),
    ("KMS::ReplicaKey", (Api::KMS, DeleteProtocol::Json, "ScheduleKeyDeletion", "KeyId")),
    ("MemoryDB::Cluster", (Api::MEMORYDB, DeleteProtocol::Json, "DeleteCluster", "ClusterName")),
    ("RDS::DBCluster", (Api::RDS, DeleteProtocol::Database, "DeleteDBCluster", "DBClusterIdentifier")),
    ("RDS::DBInstance", (Api::RDS, DeleteProtocol::Database, "DeleteDBInstance", "DBInstanceIdentifier")),
    (
        "RedshiftServerless::Namespace",
        (Api::REDSHIFT_SERVERLESS, DeleteProtocol::Json, "DeleteNamespace", "namespaceName"),
    ),
];

#[cfg(test)]
pub fn is_possible(type_name: &str) -> bool {
    quirks::of(DELETES, type_name).is_some()
}

pub struct DirectDelete {
    api: Api,
    protocol: DeleteProtocol,
    action: &'static str,
    parameters: Map<String, Json>,
    identifier: String,
}

impl DirectDelete {
    /// `None` if Cloud Control's delete does all that `inputs` ask.
    pub fn of(resource_type: &CloudControlType, inputs: &Value, identifier: &str) -> Option<DirectDelete> {
        let (api, protocol, action, key) = quirks::of(DELETES, resource_type.type_name())?;
        let option = |(pointer, hazard): &(Vec<String>, Hazard)| match hazard {
            Hazard::DeleteOption(name) => Some(((*name).to_owned(), inputs.get(&pointer[0])?.expose())),
            _ => None,
        };
        let mut parameters: Map<_, _> = resource_type.hazards.iter().filter_map(option).collect();
        if protocol == DeleteProtocol::Database {
            parameters.insert("SkipFinalSnapshot".into(), json!(true));
        } else if parameters.values().all(|value| *value == false) {
            return None;
        }
        parameters.extend((!key.is_empty()).then(|| (key.to_owned(), json!(identifier))));
        Some(DirectDelete { api, protocol, action, parameters, identifier: identifier.to_owned() })
    }

    /// Starts the delete, unless it is under way.
    pub async fn send(&self, s: &AwsSession<'_, QueryClient>) -> Result<()> {
        self.leave_global_cluster(s).await?;
        let is_busy = |failure: &AwsFailure| {
            let states = ["InvalidClusterStateFault", "InvalidDBClusterStateFault", "InvalidDBInstanceState"];
            failure.is(&states)
                && !failure.mentions(UNDER_WAY)
                && !failure.mentions(&["still contains", "stopped"])
        };
        match s.write(|| self.attempt(&s.client)).retry_while(is_busy, IDLE_WITHIN, "it to be idle").await {
            Err(failure) if failure.mentions(UNDER_WAY) => Ok(()),
            sent => sent,
        }
    }

    async fn attempt(&self, client: &QueryClient) -> Result<()> {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
        let texts: Vec<_> =
            self.parameters.iter().map(|(name, value)| (name.as_str(), text(value))).collect();
        let pairs: Vec<_> = texts.iter().map(|(name, value)| (*name, value.as_str())).collect();
        match self.protocol {
            DeleteProtocol::Json => {
                client.send_json(self.api, self.action, &json!(self.parameters)).await.map(drop)
            }
            DeleteProtocol::Query | DeleteProtocol::Database => {
                client.send(self.api, self.action, &pairs).await.map(drop)
            }
            DeleteProtocol::Addon => {
                let (cluster, addon) = self.identifier.split_once('|').unwrap_or_default();
                let route = Route {
                    method: Method::DELETE,
                    path: &["clusters", cluster, "addons", addon],
                    query: &pairs,
                };
                client.rest_json(self.api, self.action, &route, None).await.map(drop)
            }
        }
    }

    /// RDS deletes no member of a global cluster.
    async fn leave_global_cluster(&self, s: &AwsSession<'_, QueryClient>) -> Result<()> {
        let global = s.subject.inputs.get("GlobalClusterIdentifier").and_then(Value::expose_text);
        let Some(global) = global.filter(|it| self.protocol == DeleteProtocol::Database && !it.is_empty())
        else {
            return Ok(());
        };
        let arn = s.arn("rds", &format!("cluster:{}", self.identifier));
        let parameters = [("GlobalClusterIdentifier", &*global), ("DbClusterIdentifier", &arn)];
        match s.write(|| s.client.send(Api::RDS, "RemoveFromGlobalCluster", &parameters)).await {
            // It may have left already. If it has not, the delete says so.
            Err(failure) if !failure.is_refusal() => Err(failure),
            _ => Ok(()),
        }
    }
}
