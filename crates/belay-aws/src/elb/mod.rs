//! The load balancing types that Cloud Control cannot provision.

mod listener_certificate;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, DirectProvider};

pub(crate) fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![DirectProvider::<listener_certificate::ListenerCertificate>::provider(connection)]
}
