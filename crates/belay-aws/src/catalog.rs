//! Which provider each AWS resource type has.

use std::sync::Arc;

use belay_core::provider::{Catalog, Provider};

use crate::base::Connection;
use crate::cloud_control::Registry;
use crate::{appsync, dynamodb, ec2, ecr, elb, iam, lambda, logs, route53, s3, scheduler, sns, sqs, ssm};

/// The types that have a handler of their own.
pub(crate) fn direct(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    let services = [
        appsync::providers,
        dynamodb::providers,
        ec2::providers,
        ecr::providers,
        elb::providers,
        iam::providers,
        lambda::providers,
        logs::providers,
        route53::providers,
        s3::providers,
        scheduler::providers,
        sns::providers,
        sqs::providers,
        ssm::providers,
    ];
    services.into_iter().flat_map(|providers| providers(connection)).collect()
}

/// The direct types, and all that Cloud Control can provision.
pub(crate) fn catalog(connection: &Arc<Connection>) -> Arc<dyn Catalog> {
    Arc::new(Registry::new(connection, direct(connection)))
}
