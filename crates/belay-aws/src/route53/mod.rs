//! Amazon Route 53.

mod record;
mod record_set;
mod record_set_group;
mod zone;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, DirectProvider};

pub(crate) fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![
        DirectProvider::<record_set::RecordSet>::provider(connection),
        DirectProvider::<record_set_group::RecordSetGroup>::provider(connection),
    ]
}
