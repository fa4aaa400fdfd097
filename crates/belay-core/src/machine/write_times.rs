//! When the operation wrote to each object. Replay rebuilds it, since the journal has each entry's time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::entry::Entry;
use super::state::{Purpose, State};
use crate::ids::{ObjectId, Timestamp};
use crate::provider::{Outcome, RecentWrites};

#[derive(Default)]
pub(super) struct WriteTimes {
    /// The end of each object's last create or update that succeeded.
    written: HashMap<ObjectId, Timestamp>,
    created: HashSet<ObjectId>,
    /// For each object that a call was opened on: the last change of permissions by it or its dependencies.
    permissions: HashMap<ObjectId, Option<Timestamp>>,
    pub last_permission_change: Option<Timestamp>,
}

impl WriteTimes {
    /// Before `state` takes the entry in, which closes the call.
    pub fn note_ending(&mut self, state: &State, entry: &Entry, now: Timestamp) {
        let Entry::Ended { object: id, outcome: Outcome::Applied(observed) } = entry else { return };
        self.written.insert(id.clone(), now);
        if state.open.get(id).is_some_and(|open| matches!(open.purpose, Purpose::Create)) {
            self.created.insert(id.clone());
        }
        let rules = state.objects.get(id).and_then(|object| state.catalog.provider(&object.type_name));
        if rules.is_some_and(|rules| rules.changes_permissions(observed)) {
            self.permissions.insert(id.clone(), Some(now));
            self.last_permission_change = Some(now);
        }
    }

    /// After `state` has taken the entry in.
    pub fn note_opening(&mut self, state: &State, entry: &Entry) {
        let Some(id) = entry.opens().filter(|_| self.last_permission_change.is_some()) else { return };
        let (mut latest, mut seen) = (None, HashSet::new());
        let mut waiting = Vec::from_iter(state.dependencies_of_call(id));
        while let Some(next) = waiting.pop() {
            match self.permissions.get(next) {
                Some(time) => latest = latest.max(*time),
                None if seen.insert(next) => waiting.extend(state.dependencies_of_call(next)),
                None => {}
            }
        }
        self.permissions.insert(id.clone(), latest);
    }

    pub fn before_call(&self, state: &State, id: &ObjectId, now: Timestamp) -> RecentWrites {
        // A clock that has been set back makes a write look new, which is the safe side.
        let age = |time: &Timestamp| Duration::from_millis(u64::try_from(now.0 - time.0).unwrap_or(0));
        let dependencies = || state.dependencies_of_call(id);
        let new = dependencies().filter(|edge| self.created.contains(*edge));
        RecentWrites {
            own: self.written.get(id).map(age),
            dependency: dependencies().filter_map(|edge| self.written.get(edge)).max().map(age),
            permissions: self.permissions.get(id).and_then(Option::as_ref).map(age),
            new_dependencies: new
                .filter_map(|edge| Some(state.objects.get(edge)?.observed.as_ref()?.physical_id.clone()))
                .collect(),
        }
    }
}
