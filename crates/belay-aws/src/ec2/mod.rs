//! The EC2 types that Cloud Control cannot provision.

pub(crate) mod lambda_interfaces;
pub(crate) mod listing;
mod network_acl_entry;
mod route_propagation;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub(crate) fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![
        provider::<network_acl_entry::NetworkAclEntry>(connection),
        provider::<route_propagation::RoutePropagation>(connection),
    ]
}
