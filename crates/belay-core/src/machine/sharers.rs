//! The stack's own sharers, of which the store knows less while calls are in flight.

use super::Machine;
use super::state::Purpose;
use crate::provider::{Sharer, SharerQuery};

impl Machine {
    pub fn sharers(&self, query: &SharerQuery) -> Vec<Sharer> {
        let state = &self.state;
        let sharers = state.objects.iter().filter_map(|object| {
            let mut sharer = query.sharer(&state.stack.name, object)?;
            match state.open.get(&object.id).map(|open| (&open.purpose, &open.checkpoint)) {
                Some((Purpose::Delete, _)) => sharer.is_in_use = false,
                Some((purpose, checkpoint)) => {
                    sharer.checkpoint = checkpoint.clone();
                    if let Purpose::Update { spec, .. } = purpose {
                        sharer.inputs = spec.inputs.clone();
                    }
                }
                None => {}
            }
            Some(sharer)
        });
        sharers.collect()
    }
}
