//! belay's AWS resource types: one folder a service, one file a type, all on one [`base`].

mod appsync;
pub mod base;
mod catalog;
mod cloud_control;
mod cloudformation;
mod companion;
mod custom;
mod dynamodb;
mod ec2;
mod ecr;
mod elb;
mod iam;
mod images;
mod lambda;
mod logs;
mod lookup;
mod organizations;
mod publish;
mod route53;
mod s3;
mod scheduler;
mod selection;
mod sns;
mod sqs;
mod ssm;
mod staging;
mod state;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use aws_config::SdkConfig;
use belay_core::Value;
use belay_core::ids::Place;
use belay_core::outside::{Accounts, AssumeTarget, Cloud};
use belay_core::provider::{Catalogs, Fault, Provider};

use base::{ConfigSource, Connection};
pub use base::{Lag, Settings};
pub use state::{BucketSetup, BucketUrl, Kms, S3State};

/// How many connections to keep. Each has its own clients, and a rollout can cover thousands of accounts.
const MAX_CONNECTIONS: usize = 64;

/// One set of credentials in one region. Nothing is loaded or sent until something needs it.
pub struct Aws {
    connection: Arc<Connection>,
    /// Cached, so that a role is assumed once and not for each request.
    visited: Mutex<HashMap<AssumeTarget, Cloud>>,
}

impl Aws {
    /// Finds the region, credentials and endpoint as the AWS CLI does.
    pub fn new(settings: Settings) -> Arc<Aws> {
        Aws::on(Arc::new(Connection::new(settings, ConfigSource::Environment)))
    }

    /// Takes the region, credentials and endpoint from `config`, and assumes `role_arn` with them.
    pub fn with_config(config: SdkConfig, role_arn: Option<String>) -> Arc<Aws> {
        let settings = Settings { role_arn, ..Settings::default() };
        Aws::on(Arc::new(Connection::new(settings, ConfigSource::Given(Box::new(config)))))
    }

    fn on(connection: Arc<Connection>) -> Arc<Aws> {
        Arc::new(Aws { connection, visited: Mutex::default() })
    }

    /// The types that have a handler of their own.
    pub fn providers(&self) -> Vec<Arc<dyn Provider>> {
        catalog::direct(&self.connection)
    }

    /// All that the engine asks of AWS.
    pub fn cloud(self: &Arc<Aws>) -> Cloud {
        let staging = staging::Staging::new(&self.connection);
        let custom = Arc::new(custom::CustomTypes::new(&staging));
        let former = Arc::new(cloudformation::FormerStack::new(&staging));
        let own = Catalogs(vec![custom, former, catalog::catalog(&self.connection)]);
        Cloud {
            catalog: Arc::new(companion::WithCompanion::new(own, &staging)),
            accounts: self.clone(),
            organizations: Arc::new(organizations::AwsOrganizations(self.connection.clone())),
            lookup: Arc::new(lookup::AwsLookup::new(&self.connection)),
            publisher: Arc::new(publish::AwsPublisher::new(staging)),
        }
    }
}

#[async_trait]
impl Accounts for Aws {
    /// The account and region of the credentials. AWS is asked once.
    async fn place(&self) -> Result<Place, Fault> {
        self.connection.place().await
    }

    fn caller(&self) -> Option<String> {
        self.connection.caller.get().cloned()
    }

    /// The partition and the region, found without the network.
    async fn region(&self) -> Result<(String, String), Fault> {
        self.connection.region().await
    }

    async fn secret_of(&self, key_id: &str) -> Result<Option<Value>, Fault> {
        self.connection.secret_of(key_id).await
    }

    async fn expiry(&self) -> Option<Fault> {
        self.connection.expiry().await
    }

    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        self.connection.environment().await
    }

    async fn selection(&self) -> belay_core::outside::AwsSelection {
        selection::of(&self.connection).await
    }

    fn visit(&self, visit: &AssumeTarget) -> Cloud {
        let mut visited = self.visited.lock().unwrap_or_else(PoisonError::into_inner);
        if visited.len() >= MAX_CONNECTIONS && !visited.contains_key(visit) {
            visited.clear();
        }
        visited.entry(visit.clone()).or_insert_with(|| Aws::on(self.connection.visit(visit)).cloud()).clone()
    }
}
