//! Amazon EventBridge Scheduler.

mod schedule;

use std::sync::Arc;

use belay_core::provider::Provider;

use crate::base::{Connection, provider};

pub(crate) fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![provider::<schedule::SchedulerSchedule>(connection)]
}
