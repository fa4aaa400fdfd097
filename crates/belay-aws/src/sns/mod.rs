//! Amazon SNS.

mod attributes;
mod subscribers;
mod subscription;
mod topic;
mod topic_policy;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, policy_provider, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![
        provider::<topic::Topic>(connection),
        provider::<subscription::Subscription>(connection),
        policy_provider::<topic_policy::TopicPolicy>(connection),
    ]
}
