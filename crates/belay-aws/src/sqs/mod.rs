//! Amazon SQS.

mod attributes;
mod queue;
mod queue_policy;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, policy_provider, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<queue::Queue>(connection), policy_provider::<queue_policy::QueuePolicy>(connection)]
}
