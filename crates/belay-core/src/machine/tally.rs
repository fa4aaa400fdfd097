//! Counts what an operation did, for its report.

use super::report::Undo;
use super::state::State;
use crate::converge::Direction;
use crate::ids::ObjectId;
use crate::model::{Namespace, Status};

#[derive(Clone, Copy)]
pub(super) enum Counted {
    Made,
    Updated,
    Deleted,
}

impl State {
    /// A resource whose parts have been counted is not counted again.
    pub fn count(&mut self, id: &ObjectId, deed: Counted) {
        let is_real = self.objects.get(id).is_some_and(|object| object.namespace != Namespace::Record);
        if self.pass.direction == Direction::Back && is_real && !matches!(deed, Counted::Deleted) {
            self.read_back.entry(id.clone()).or_insert(false);
        }
        let Some(object) = self.objects.get(id).filter(|_| !self.counted_by_parts.contains(id)) else {
            return;
        };
        let (name, is_forgotten) = (object.logical_id().to_owned(), object.spec.irreversible);
        match (self.pass.direction, deed) {
            (Direction::Back, Counted::Deleted) if is_forgotten => self.undone.push((name, Undo::Forgotten)),
            (Direction::Forward, Counted::Made) if self.pass.previous.bindings.contains_key(&name) => {
                self.tally.replaced += 1
            }
            // That is the other half of a replacement.
            (Direction::Forward, Counted::Deleted) if self.pass.position(&name).is_some() => {}
            _ => self.add(name, deed),
        }
    }

    pub fn count_part(&mut self, within: &ObjectId, name: &str, status: Status) {
        self.counted_by_parts.insert(within.clone());
        match status {
            Status::CreateComplete => self.add(name.to_owned(), Counted::Made),
            Status::UpdateComplete => self.add(name.to_owned(), Counted::Updated),
            Status::DeleteComplete => self.add(name.to_owned(), Counted::Deleted),
            _ => {}
        }
    }

    fn add(&mut self, name: String, deed: Counted) {
        match (self.pass.direction, deed) {
            (Direction::Forward, Counted::Made) => self.tally.created += 1,
            (Direction::Forward, Counted::Updated) => self.tally.updated += 1,
            (Direction::Forward, Counted::Deleted) => self.tally.deleted += 1,
            (Direction::Back, Counted::Made) => self.undone.push((name, Undo::Recreated)),
            (Direction::Back, Counted::Updated) => self.undone.push((name, Undo::Restored)),
            (Direction::Back, Counted::Deleted) => self.undone.push((name, Undo::Deleted)),
        }
    }
}
