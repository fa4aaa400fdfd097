//! How long a plan's steps are likely to take, going by the stack's earlier operations.

use std::collections::HashMap;
use std::time::Duration;

use belay_core::change::ChangeKind;
use belay_core::model::Status;

use super::records::Records;
use crate::context::Result;
use crate::planning::Plan;

const OPERATIONS_READ: u64 = 6;

pub struct ForecastStep {
    pub logical_id: String,
    pub depends_on: Vec<String>,
    /// Zero for a resource that gets no call.
    pub takes: Duration,
}

impl Records {
    /// Each resource, after those that it depends on. `None` unless the stack has made each kind of call before.
    pub fn forecast(&self, plan: &Plan) -> Result<Option<Vec<ForecastStep>>> {
        // By logical id and by type, each with whether it was a create.
        let mut took = HashMap::new();
        for record in self.cx.store(|store, host| store.stacks(Some(&plan.stack), host))?.iter().take(2).rev()
        {
            for serial in record.stack.serial.saturating_sub(OPERATIONS_READ) + 1..=record.stack.serial {
                for span in self.timeline(record, serial)?.spans {
                    if matches!(span.status, Status::CreateComplete | Status::UpdateComplete) {
                        let (creates, time) = (span.status == Status::CreateComplete, span.milliseconds());
                        took.extend([span.logical_id, span.type_name].map(|name| ((name, creates), time)));
                    }
                }
            }
        }
        let kinds: HashMap<_, _> =
            plan.summary.changes.iter().map(|it| (it.logical_id.as_str(), it.kind)).collect();
        let resources = plan.desired().into_iter().flat_map(|desired| &desired.bound_template.resources);
        let steps = resources.map(|resource| {
            let millis = match kinds.get(resource.logical_id.as_str()) {
                None | Some(ChangeKind::Record) => 0,
                Some(kind) => {
                    let creates =
                        matches!(kind, ChangeKind::Create | ChangeKind::Replace | ChangeKind::MayReplace);
                    let known = |name: &String| took.get(&(name.clone(), creates)).copied();
                    known(&resource.logical_id).or_else(|| known(&resource.type_name))?
                }
            };
            let (logical_id, depends_on) = (resource.logical_id.clone(), resource.depends_on.clone());
            Some(ForecastStep { logical_id, depends_on, takes: Duration::from_millis(millis.unsigned_abs()) })
        });
        Ok(steps.collect())
    }
}
