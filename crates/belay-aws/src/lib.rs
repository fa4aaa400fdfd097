//! belay's AWS resource types: one folder a service, one file a type, all on one [`base`].

pub mod base;
mod dynamodb;
mod iam;
mod lambda;
mod logs;
mod s3;
mod sns;
mod sqs;
mod ssm;

use std::sync::Arc;

use async_trait::async_trait;
use aws_config::SdkConfig;
use belay_core::ids::Place;
use belay_core::outside::Accounts;
use belay_core::provider::{Fault, Provider};

use base::Connection;
pub use base::Settings;

/// One set of credentials in one region. Nothing is loaded or sent until something needs it.
pub struct Aws {
    connection: Arc<Connection>,
}

impl Aws {
    /// Finds the region, credentials and endpoint as the AWS CLI does.
    pub fn new(settings: Settings) -> Arc<Aws> {
        Arc::new(Aws { connection: Arc::new(Connection::new(settings, None)) })
    }

    /// Takes the region, credentials and endpoint from `config`, and assumes `role_arn` with them.
    pub fn with_config(config: SdkConfig, role_arn: Option<String>) -> Arc<Aws> {
        let settings = Settings { role_arn, ..Settings::default() };
        Arc::new(Aws { connection: Arc::new(Connection::new(settings, Some(config))) })
    }

    pub fn providers(&self) -> Vec<Arc<dyn Provider>> {
        let services = [
            dynamodb::providers,
            iam::providers,
            lambda::providers,
            logs::providers,
            s3::providers,
            sns::providers,
            sqs::providers,
            ssm::providers,
        ];
        services.into_iter().flat_map(|providers| providers(&self.connection)).collect()
    }
}

#[async_trait]
impl Accounts for Aws {
    /// Where the credentials lead. AWS is asked once.
    async fn place(&self) -> Result<Place, Fault> {
        self.connection.place().await
    }

    /// The partition and the region, found without the network.
    async fn region(&self) -> Result<(String, String), Fault> {
        self.connection.region().await
    }
}
