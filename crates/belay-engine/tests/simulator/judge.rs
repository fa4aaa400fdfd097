//! What the cloud must hold after a change, whichever way it went.

use std::collections::{BTreeMap, BTreeSet};

use crate::cloud::{Properties, Thing, Things};
use crate::design::{Design, Kind};

/// A stack at rest.
#[derive(Clone, Debug, Default)]
pub struct Rest {
    pub design: Design,
    /// The physical id of each resource, as the stack's outputs give it.
    pub ids: BTreeMap<String, String>,
    pub things: Things,
}

impl Rest {
    /// What is belay's but in no resource's use.
    pub fn retained(&self) -> BTreeSet<String> {
        let is_spare = |(id, thing): &(&String, &Thing)| {
            thing.marks.is_some() && !self.ids.values().any(|used| used == *id)
        };
        self.things.iter().filter(is_spare).map(|(id, _)| id.clone()).collect()
    }

    /// What retained things still name, though it was deleted. Undoing their adoption names it again.
    pub fn long_gone(&self) -> impl Iterator<Item = String> {
        let named = self.things.values().flat_map(|thing| thing.properties.references());
        named.filter(|id| !self.things.contains_key(*id)).cloned()
    }

    /// The things that a change to `next` leaves behind on purpose, if it does not go on using them.
    pub fn to_retain(&self, next: &Design) -> BTreeSet<String> {
        let stays = |logical_id: &String| match next.0.get(logical_id) {
            Some(successor) => successor.retain_replaced,
            None => self.design.0[logical_id].retain,
        };
        self.ids
            .iter()
            .filter(|(logical_id, _)| stays(logical_id))
            .map(|(_, id)| id.clone())
            .chain(self.retained())
            .collect()
    }

    /// The things that a change to `next` may have to delete before its commit.
    pub fn may_clear(&self, next: &Design) -> BTreeSet<String> {
        let is_doomed = |(id, thing): &(&String, &Thing)| {
            let needs_its_name = |item: &crate::design::Item| {
                item.name.as_ref() == Some(id)
                    && (item.size != thing.properties.size || thing.properties.parent.is_some())
            };
            thing.marks.is_some() && (thing.kind == Kind::Exclusive || next.0.values().any(needs_its_name))
        };
        self.things.iter().filter(is_doomed).map(|(id, _)| id.clone()).collect()
    }

    /// Each resource has one thing, just as the design says, and someone else's things are untouched.
    pub fn assert_as_designed(&self, before: &Rest) {
        assert!(self.design.0.keys().eq(self.ids.keys()), "the outputs are {:?}", self.ids);
        assert_eq!(
            self.ids.values().collect::<BTreeSet<_>>().len(),
            self.ids.len(),
            "resources share a thing: {:?}",
            self.ids
        );
        for (logical_id, item) in &self.design.0 {
            let Some(thing) = self.things.get(&self.ids[logical_id]) else {
                panic!("{logical_id} has no thing")
            };
            let wanted = Properties {
                name: item.name.clone().or(thing
                    .properties
                    .name
                    .clone()
                    .filter(|name| !name.starts_with("name-"))),
                size: item.size,
                value: item.text(),
                uses: item.uses.iter().map(|other| self.ids[other].clone()).collect(),
                parent: item.parent.as_ref().map(|parent| self.ids[parent].clone()),
            };
            assert_eq!((thing.kind, &thing.properties), (item.kind, &wanted), "{logical_id}");
            assert_eq!(thing.marks.as_ref().map(|marks| &marks.logical_id), Some(logical_id));
        }
        let foreign = |rest: &Rest| {
            rest.things.clone().into_iter().filter(|(_, thing)| thing.marks.is_none()).collect::<Vec<_>>()
        };
        assert_eq!(foreign(self), foreign(before));
    }

    /// Nothing is left over but what was to be retained, and nothing that stayed lost its data.
    pub fn assert_committed(&self, before: &Rest, may_be_cleared: &BTreeSet<String>) {
        self.assert_as_designed(before);
        let is_used = |id: &String| self.ids.values().any(|used| used == id);
        let expected: BTreeSet<_> =
            before.to_retain(&self.design).into_iter().filter(|id| !is_used(id)).collect();
        assert_eq!(self.retained(), expected, "what is left over is not what was to be retained");
        for (id, thing) in self.things.iter().filter(|(id, _)| !may_be_cleared.contains(*id)) {
            assert!(
                before.things.get(id).is_none_or(|old| old.incarnation == thing.incarnation),
                "{id} lost its data"
            );
        }
    }

    /// The very same things are there, with the same properties, but for those that had to go first.
    pub fn assert_rolled_back(&self, before: &Rest, may_be_cleared: &BTreeSet<String>) {
        self.assert_as_designed(before);
        for (id, old) in before.things.iter().filter(|(id, _)| !may_be_cleared.contains(*id)) {
            let now = self.things.get(id).map(|thing| (thing.incarnation, &thing.properties));
            assert_eq!(now, Some((old.incarnation, &old.properties)), "{id} is not as it was");
        }
        for (logical_id, id) in before.ids.iter().filter(|(_, id)| !may_be_cleared.contains(*id)) {
            assert_eq!(&self.ids[logical_id], id, "{logical_id} is bound to another thing");
        }
        assert!(self.retained().is_subset(&before.retained()), "{:?} is left over", self.retained());
    }
}
