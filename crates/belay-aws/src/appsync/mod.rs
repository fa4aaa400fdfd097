//! The AppSync types that Cloud Control cannot provision.

mod schema;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, DirectProvider};

pub(crate) fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![DirectProvider::<schema::GraphQlSchema>::provider(connection)]
}
