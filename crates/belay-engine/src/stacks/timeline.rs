//! Where an operation's time went.

use std::collections::HashMap;

use belay_core::ids::{ObjectId, Timestamp};
use belay_core::machine::Entry;
use belay_core::model::Status;
use belay_store::{Recorded, StackRecord};
use serde::Serialize;

use super::records::Records;
use crate::context::Result;

/// One call. Its times are in milliseconds from the operation's start.
#[derive(Clone, Debug, Serialize)]
pub struct CallSpan {
    pub logical_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub status: Status,
    pub start: i64,
    /// `None` while it runs.
    pub end: Option<i64>,
    /// The call is on the critical path.
    pub is_critical: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Timeline {
    pub milliseconds: i64,
    /// By their starts.
    pub spans: Vec<CallSpan>,
}

impl CallSpan {
    pub fn milliseconds(&self) -> i64 {
        self.end.map_or(0, |end| end - self.start)
    }
}

impl Records {
    /// Of the operation with that serial.
    pub fn timeline(&self, record: &StackRecord, serial: u64) -> Result<Timeline> {
        let recorded = self.cx.store(|store, _| store.recorded(&record.key, serial..=serial))?;
        let is_open = record.stack.serial == serial && record.work != belay_core::rules::LeaseState::Idle;
        Ok(timeline(recorded, is_open.then(|| self.cx.host.now())))
    }
}

fn timeline(recorded: Vec<Recorded>, now: Option<Timestamp>) -> Timeline {
    let Some((began, ended)) =
        recorded.first().zip(recorded.last()).map(|(first, last)| (first.event.time, last.event.time))
    else {
        return Timeline::default();
    };
    let (mut spans, mut causes) = (Vec::<CallSpan>::new(), Vec::new());
    let (mut open, mut last_of) =
        (HashMap::<ObjectId, usize>::new(), HashMap::<ObjectId, (usize, usize)>::new());
    let mut latest = None;
    for (position, Recorded { event, entry, .. }) in recorded.into_iter().enumerate() {
        let at = event.time.0 - began.0;
        if let Some(object) = entry.opens() {
            let edges = match &entry {
                Entry::Create(object) => object.spec.edges.as_slice(),
                Entry::Update { spec, .. } => spec.edges.as_slice(),
                _ => &[],
            };
            // The call waited for the last of its dependencies, or else for its phase or for a free slot.
            causes.push(
                edges.iter().filter_map(|edge| last_of.get(edge)).max().map(|(_, span)| *span).or(latest),
            );
            open.insert(object.clone(), spans.len());
            spans.push(CallSpan {
                logical_id: event.logical_id,
                type_name: event.type_name,
                status: event.status,
                start: at,
                end: None,
                is_critical: false,
            });
        } else if let Entry::Ended { object, .. } = entry
            && let Some(index) = open.remove(&object)
        {
            (spans[index].status, spans[index].end, latest) = (event.status, Some(at), Some(index));
            last_of.insert(object, (position, index));
        }
    }
    let last = open.into_values().min().filter(|_| now.is_some()).or(latest);
    std::iter::successors(last, |&index| causes[index]).for_each(|index| spans[index].is_critical = true);
    Timeline { milliseconds: now.unwrap_or(ended).0 - began.0, spans }
}
