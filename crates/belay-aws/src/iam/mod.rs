//! AWS IAM.

mod access_key;
mod common;
mod inline;
mod managed_policy;
mod policy;
mod principal;
mod role;
mod role_policy;
mod user_to_group_addition;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![
        provider::<role::Role>(connection),
        provider::<managed_policy::ManagedPolicy>(connection),
        inline::provider::<policy::IamPolicy>(connection),
        inline::provider::<role_policy::RolePolicy>(connection),
        access_key::provider(connection),
        user_to_group_addition::provider(connection),
    ]
}
