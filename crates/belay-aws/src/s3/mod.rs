//! Amazon S3.

mod bucket;
mod bucket_policy;
pub(crate) mod emptying;
mod own_logs;
mod requests;
mod settings;
mod shape;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<bucket::Bucket>(connection), provider::<bucket_policy::BucketPolicy>(connection)]
}
