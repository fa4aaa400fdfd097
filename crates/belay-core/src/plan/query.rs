//! A resource that the planner needs previewed by its provider.

use belay_template::Value;

use crate::provider::{PendingWrite, Subject};
use crate::redact::Secrets;

/// A question for a provider's `preview`.
pub struct Query {
    pub logical_id: String,
    pub type_name: String,
    pub inputs: Value,
    pub(super) existing: Option<Subject>,
    pub(super) pending_writes: Vec<PendingWrite>,
    pub(super) has_call: bool,
}

impl Query {
    pub fn secrets(&self) -> Secrets {
        Secrets::within(self.existing.iter().map(|existing| &existing.inputs).chain([&self.inputs]))
    }
}
