//! What the cloud must hold after an operation, whichever way it went.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::change::Grade;
use belay_core::model::OrphanReason;

use crate::cloud::{Action, CloudResource, Effect, Properties, Resources};
use crate::expected::{Expected, is_under};
use crate::provider::NO_ANSWER;
use crate::review::Review;
use crate::snapshot::Snapshot;

pub struct Judge<'a> {
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub log: &'a [Effect],
    pub review: &'a Review,
    /// Whether the user consented to lose data.
    pub may_lose_data: bool,
    /// Whether the user asked to delete the leftovers that are in the way.
    pub may_delete_leftovers: bool,
    /// The ids of the resources that were filled after the review, so that no grade could tell of their data.
    pub filled_late: &'a [String],
}

impl Judge<'_> {
    /// What was reviewed is what runs, and it runs in the order of the references.
    pub fn assert_within_review(&self) {
        for effect in self.log {
            assert!(self.review.names(effect, self.before), "the plan did not name {effect:#?}");
            for (user, used) in &effect.broken {
                assert!(
                    self.may_break(effect.action, user, used),
                    "after the {:?} of {}, {user} used {used}, which did not exist",
                    effect.action,
                    effect.id
                );
            }
        }
    }

    fn may_break(&self, action: Action, user: &str, used: &str) -> bool {
        // What is retained goes on naming what it used, and undoing its adoption names that again.
        let is_left = |id| self.after.address_of(id).is_none() && self.after.resources.contains_key(id);
        let was_left = |id| self.before.address_of(id).is_none() && self.before.resources.contains_key(id);
        let was_gone =
            !self.before.resources.contains_key(used) && self.log.iter().all(|each| each.id != used);
        let is_retained = was_left(user)
            || (action == Action::Delete && (is_left(user) || self.review.swept.contains(user)));
        self.may_go_first(used) || is_retained || (was_gone && self.before.resources.contains_key(user))
    }

    /// Whether the plan graded the resource as deleted first. A rollback has to begin with what the failed
    /// work built on such a resource.
    fn may_go_first(&self, id: &str) -> bool {
        let deletes = self.log.iter().filter(|each| each.id == id && each.action == Action::Delete);
        deletes.map(|each| &each.resource).any(|resource| {
            let is_new = !self.before.resources.contains_key(id);
            self.review.is_graded(&resource.properties.address)
                || self.review.grade_of(id, resource) != Grade::Reversible
                || (resource.properties.parent.as_ref().is_some_and(|parent| self.may_go_first(parent))
                    && self.review.grades_stack_of(&resource.properties.address))
                || (is_new && resource.properties.references().any(|used| self.may_go_first(used)))
        })
    }

    /// Planted data is gone only with consent, whichever way the operation went.
    pub fn assert_data_is_kept(&self, path: &str, old: &Expected, new: &Expected) {
        let resources = self.before.resources.iter();
        for (id, was) in resources.filter(|(_, was)| was.has_data && is_under(&was.properties.address, path))
        {
            let has_consent = match self.before.address_of(id) {
                Some(_) => !self.is_guarded(id, old, new),
                None => self.may_delete_leftovers && was.tags.is_some(),
            };
            let is_kept = self.after.resources.get(id).is_some_and(|now| now.has_data);
            assert!(
                is_kept || has_consent || self.review.swept.contains(id),
                "{id} lost its data without consent"
            );
        }
    }

    /// A rollback goes back to what was there, and not to the template. One that it made again is graded.
    pub fn assert_changes_by_hand_are_kept(&self, path: &str, before: &Resources, after: &Resources) {
        for (id, was) in before.iter().filter(|(_, was)| is_under(&was.properties.address, path)) {
            let now = after.get(id).filter(|now| now.incarnation == was.incarnation);
            // belay reads only on the way forward, yet a rollback rewrites a record that was in doubt.
            let mut writes = self.log.iter().filter(|effect| effect.id == *id);
            let was_updated =
                writes.any(|effect| effect.resource.properties != self.before.resources[id].properties);
            if let Some(now) = now.filter(|_| was_updated && self.after.address_of(id).is_some()) {
                assert_eq!(now.properties.label, was.properties.label, "the rollback lost a change to {id}");
            }
        }
    }

    /// The change is in force, and it lost and left behind only what it said.
    pub fn assert_committed(&self, path: &str, old: &Expected, new: &Expected) {
        self.after.assert_holds(path, new);
        for address in &new.kept {
            let identity = |snapshot: &Snapshot| snapshot.at(address).map(|it| (it.incarnation, it.has_data));
            assert_eq!(identity(self.after), identity(self.before), "{address} is not the same resource");
        }
        for (address, id) in self.before.ids.iter().filter(|(address, _)| is_under(address, path)) {
            let (was, now) = (&self.before.resources[id], self.after.resources.get(id));
            if self.after.address_of(id).is_some() {
                if now.is_some_and(|now| now.incarnation != was.incarnation) {
                    self.assert_loss_was_graded(id, was, old, new);
                }
            } else if !old.retains(address, new) && !self.is_guarded(id, old, new) {
                assert!(now.is_none(), "{address} is left over as {id}");
            } else if !self.review.swept.contains(id) {
                assert_eq!(now.map(|now| now.incarnation), Some(was.incarnation), "{id} was to be retained");
            }
        }
        self.assert_nothing_new_is_left(path);
    }

    /// The very same resources are there, with the same properties, but for those that the plan graded.
    pub fn assert_rolled_back(&self, path: &str, old: &Expected, new: &Expected) {
        self.after.assert_holds(path, old);
        let resources = self.before.resources.iter().filter(|(id, _)| !self.review.swept.contains(*id));
        for (id, was) in resources.filter(|(_, was)| is_under(&was.properties.address, path)) {
            let now = self.after.resources.get(id).filter(|now| now.incarnation == was.incarnation);
            let address = self.before.address_of(id);
            match (now, address) {
                (Some(_), Some(address)) if self.after.id_at(address) == id => {}
                (Some(now), None) => {
                    assert_eq!(now.properties, was.properties, "{id} is not as it was");
                    assert_eq!(now.tags.is_some(), was.tags.is_some(), "{id} has changed hands");
                }
                (_, Some(address))
                    if self.has_new_parent(address, old)
                        && self.review.grades_stack_of(address)
                        && self.review.grade_of(id, was) == Grade::Reversible =>
                {
                    assert!(self.may_lose_data, "{address} was replaced without consent");
                }
                // It is out of use, but its data is safe.
                (Some(_), Some(_)) => {
                    assert_ne!(self.review.grade_of(id, was), Grade::Reversible, "{id} was replaced")
                }
                _ => self.assert_loss_was_graded(id, was, old, new),
            }
        }
        self.assert_nothing_new_is_left(path);
    }

    fn has_new_parent(&self, address: &str, old: &Expected) -> bool {
        let parent = old.resources[address].parent.as_ref();
        parent.is_some_and(|parent| self.before.id_at(parent) != self.after.id_at(parent))
    }

    /// Whether the resource was in use, with data that neither the user nor the template had given up.
    fn is_guarded(&self, id: &str, old: &Expected, new: &Expected) -> bool {
        self.before.resources[id].has_data
            && !self.may_lose_data
            && self.before.address_of(id).is_some_and(|address| !old.gives_up(address, new))
    }

    fn assert_loss_was_graded(&self, id: &str, was: &CloudResource, old: &Expected, new: &Expected) {
        let (grade, address) = (self.review.grade_of(id, was), &was.properties.address);
        assert_ne!(grade, Grade::Reversible, "{address} was {id}, which was lost though graded reversible");
        if was.has_data {
            let was_foreseen = !self.filled_late.iter().any(|filled| filled == id);
            assert!(grade == Grade::LosesData || !was_foreseen, "{address} lost its data, graded {grade:?}");
            assert!(!self.is_guarded(id, old, new), "{address} lost its data without consent");
        }
    }

    fn assert_nothing_new_is_left(&self, path: &str) {
        for id in self.after.leftovers() {
            let now = &self.after.resources[id];
            let is_old = self.before.resources.get(id).is_some_and(|was| was.incarnation == now.incarnation);
            assert!(is_old || !is_under(&now.properties.address, path), "{id} is left over: {now:?}");
        }
    }
}

impl Snapshot {
    /// Each address under the path has a resource of its own, just as the template says.
    pub fn assert_holds(&self, path: &str, expected: &Expected) {
        let ids: BTreeMap<_, _> = self.ids.iter().filter(|(address, _)| is_under(address, path)).collect();
        assert!(
            ids.keys().copied().eq(expected.resources.keys()),
            "{path} has {ids:#?}, not {:#?}",
            expected.resources.keys()
        );
        assert_eq!(ids.values().collect::<BTreeSet<_>>().len(), ids.len(), "two share a resource: {ids:?}");
        if !expected.members.is_empty() {
            assert_eq!(self.versions(path), expected.members, "the stacks of {path} are split");
        }
        for (address, wanted) in &expected.resources {
            let found = self.at(address).unwrap_or_else(|| panic!("{address} is not in the cloud"));
            let generated_name = found.properties.name.clone().filter(|name| !name.contains('/'));
            let properties = Properties {
                address: address.clone(),
                name: wanted.name.clone().or(generated_name),
                size: wanted.size,
                value: wanted.value.clone(),
                label: wanted.label.clone(),
                uses: wanted.uses.iter().map(|other| self.id_at(other).to_owned()).collect(),
                parent: wanted.parent.as_ref().map(|parent| self.id_at(parent).to_owned()),
            };
            assert_eq!(
                (found.kind, &found.properties),
                (wanted.kind, &properties),
                "{address} is not as declared"
            );
            let (stack, logical_id) = address.rsplit_once('/').expect("an address has a path");
            let tags = found.tags.as_ref().map(|tags| (&tags.stack, tags.logical_id.as_str()));
            let owner = match expected.homes.get(address) {
                Some(home) => (&home.stack, home.logical_id.as_str()),
                None => (&self.stacks[stack].name, logical_id),
            };
            assert_eq!(tags, Some(owner), "{address} has the wrong tags");
        }
    }

    /// Whatever belay made is in a stack or on the orphan list, and the list has only what a policy kept.
    pub fn assert_accounted_for(&self) {
        assert!(
            self.orphans.iter().all(|orphan| orphan.reason == OrphanReason::Retained),
            "{:#?}",
            self.orphans
        );
        let is_there = |id: &&str| self.resources.contains_key(*id);
        // An orphan whose delete was never answered stays listed, since doubt is not absence.
        let listed: BTreeSet<_> = (self.orphans.iter())
            .filter_map(|orphan| {
                orphan.physical_id.as_deref().filter(|id| is_there(id) || orphan.cause != NO_ANSWER)
            })
            .collect();
        let mut left = self.leftovers();
        // A retained child that someone has begun to deploy is a stack of its own.
        left.extend(
            self.retained_stacks.iter().filter(|stack| stack.has_parent).map(|stack| stack.arn.as_str()),
        );
        left.retain(|id| !self.is_in_a_retained_stack(id));
        assert_eq!(listed, left, "the orphan list differs from what is left over");
    }
}
