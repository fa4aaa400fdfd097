//! Carries what the rollbacks of members have read back to their holder's report.

use std::sync::{Arc, Mutex, PoisonError};

use belay_core::machine::Report;
use belay_core::provider::{Call, Context, Note, Unrestored};

/// Whether a member's rollback was verified, and the differences that it found.
type Reading = (bool, Vec<Unrestored>);

#[derive(Clone, Default)]
pub(crate) struct MemberReadings(Arc<Mutex<Vec<Reading>>>);

impl MemberReadings {
    pub fn add(&self, report: &Report) {
        let reading = report.is_verified.map(|is_verified| (is_verified, report.differences.clone()));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(reading);
    }

    /// Tells the holder, if the call was part of its rollback.
    pub fn report(&self, call: &Call, cx: &dyn Context) {
        let readings = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if !call.approval.undoing {
            return;
        }
        let is_complete = readings.iter().all(|(is_verified, _)| *is_verified);
        let under_holder = |each: Unrestored| Unrestored {
            logical_id: format!("{}/{}", call.subject.marks.logical_id, each.logical_id),
            ..each
        };
        let differences =
            readings.into_iter().flat_map(|(_, differences)| differences).map(under_holder).collect();
        cx.note(Note::ReadBack { differences, is_complete });
    }
}
