//! Amazon Elastic Container Registry.

mod repository;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<repository::Repository>(connection)]
}
