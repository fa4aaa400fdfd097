//! AWS Lambda.

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::Connection;

pub fn providers(_connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    Vec::new()
}
