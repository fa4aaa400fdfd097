//! AWS Lambda.

mod code;
mod configuration;
mod function;
mod permission;
mod vpc;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<function::LambdaFunction>(connection), provider::<permission::Permission>(connection)]
}
