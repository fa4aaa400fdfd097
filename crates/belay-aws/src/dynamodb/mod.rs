//! Amazon DynamoDB.

mod equivalence;
mod indexes;
mod live;
mod props;
mod rules;
mod settings;
mod table;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<table::DynamoTable>(connection)]
}
