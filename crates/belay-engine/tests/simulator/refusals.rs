//! Predicts, from the documented rules and without belay, whether a change is refused.

use std::collections::BTreeMap;

use belay_core::model::{Dangling, OperationPolicy};

use crate::cloud::CloudResource;
use crate::design::{Kind, NOTHING};
use crate::expected::{Expected, ExpectedResource, is_under};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    No,
    /// It hangs on a value that a plan may not know, so the change may be refused, stopped or let through.
    Maybe,
    Yes,
}

/// Whether the change is refused, and why.
pub type Refusal = (Certainty, &'static str);

pub const NO_REFUSAL: Refusal = (Certainty::No, "");

pub struct Forecast<'a> {
    pub now: &'a Snapshot,
    pub path: &'a str,
    pub old: &'a Expected,
    pub new: &'a Expected,
    pub policy: &'a OperationPolicy,
    /// The physical id to import for each logical id.
    pub imports: &'a BTreeMap<String, String>,
    /// Whether another stack imports this stack's export.
    pub is_export_in_use: bool,
    /// The paths of the children that have ever been retained.
    pub retained_paths: &'a [String],
}

impl Forecast<'_> {
    pub fn refusal(&self) -> Refusal {
        let resources = self.new.resources.iter().chain(&self.new.undecided);
        let refusals = resources.map(|(address, wanted)| {
            let (certainty, why) = self.for_name(address, wanted).max(self.for_delete_first(address, wanted));
            (certainty.min(self.is_declared(address)), why)
        });
        let refusal = refusals
            .chain([self.for_export(), self.for_rollback()])
            .max()
            .filter(|(certainty, _)| *certainty > Certainty::No)
            .unwrap_or(NO_REFUSAL);
        // This reason is so common that it would hide the rarer ones from the coverage check.
        let loss = self.old.resources.keys().map(|address| self.loses_data(address)).max();
        loss.filter(|loss| *loss > refusal.0).map_or(refusal, |loss| (loss, "refused: no consent"))
    }

    fn is_declared(&self, address: &str) -> Certainty {
        match (self.new.undecided.contains_key(address), self.new.resources.contains_key(address)) {
            (true, _) => Certainty::Maybe,
            (false, true) => Certainty::Yes,
            (false, false) => Certainty::No,
        }
    }

    /// Whether the resource at the address has data that nobody has given up. A destroy is its own consent.
    fn is_guarded(&self, address: &str) -> Certainty {
        let old = &self.old.resources[address];
        let has_data = self.now.at(address).is_some_and(|now| now.has_data);
        match () {
            () if !has_data || self.policy.allow_data_loss || self.new.version.is_none() => Certainty::No,
            // Which of the two policies applies hangs on the condition.
            () if self.new.undecided.contains_key(address) && old.retain != old.retain_replaced => {
                Certainty::Maybe
            }
            () if self.old.gives_up(address, self.new) => Certainty::No,
            () => Certainty::Yes,
        }
    }

    /// Whether guarded data is deleted after the commit. `for_name` sees to a resource whose name is wanted.
    fn loses_data(&self, address: &str) -> Certainty {
        let Some(now) = self.now.at(address) else { return Certainty::No };
        let has_its_name =
            |wanted: &ExpectedResource| wanted.name.is_some() && wanted.name == now.properties.name;
        let is_near_a_doubt = self
            .new
            .undecided
            .keys()
            .any(|other| other.rsplit_once('/').is_some_and(|(stack, _)| is_under(address, stack)));
        let goes = match self.new.resources.get(address) {
            _ if self.old.retains(address, self.new) || self.new.resources.values().any(has_its_name) => {
                Certainty::No
            }
            Some(wanted) => self.needs_replacing(now, wanted),
            None => Certainty::Yes,
        };
        let is_in_doubt = self.new.undecided.contains_key(address)
            || self.new.undecided.values().any(has_its_name)
            || (is_near_a_doubt && goes > Certainty::No);
        self.is_guarded(address).min(if is_in_doubt { Certainty::Maybe } else { goes })
    }

    fn for_name(&self, address: &str, wanted: &ExpectedResource) -> Refusal {
        let Some((id, holder)) = wanted.name.as_ref().and_then(|name| self.now.resources.get_key_value(name))
        else {
            return NO_REFUSAL;
        };
        let must_go = self.needs_replacing(holder, wanted);
        match self.now.address_of(id) {
            Some(other) if other != address && self.is_declared(other) > Certainty::No => {
                (self.is_declared(other), "refused: a name in use")
            }
            Some(other) if other != address && self.old.resources[other].retain => {
                (must_go, "refused: a retained name")
            }
            Some(other) if other == address && wanted.retain_replaced => {
                (must_go, "refused: a retained name")
            }
            // A plan that cannot tell whether it must go first does not look whether it is empty.
            Some(other)
                if must_go == Certainty::Maybe
                    && !self.policy.allow_data_loss
                    && !self.old.gives_up(other, self.new) =>
            {
                (must_go, "refused: no consent")
            }
            Some(other) => (must_go.min(self.is_guarded(other)), "refused: no consent"),
            None if self.imports.values().any(|imported| imported == id) => NO_REFUSAL,
            None if holder.tags.is_none() => (Certainty::Yes, "refused: someone else's name"),
            None if self.now.is_in_a_retained_stack(id) => (Certainty::Yes, "refused: another stack's name"),
            // A child that is made beside a retained one has another stack name, and so other leftovers.
            None if self.retained_paths.iter().any(|path| is_under(address, path)) => {
                (Certainty::Maybe, "refused: another stack's name")
            }
            None if self.policy.dangling == Some(Dangling::Delete) => NO_REFUSAL,
            None => (must_go, "refused: a leftover in the way"),
        }
    }

    fn for_delete_first(&self, address: &str, wanted: &ExpectedResource) -> Refusal {
        match self.now.at(address) {
            Some(old)
                if old.kind == Kind::DeleteFirst && wanted.kind == old.kind && wanted.retain_replaced =>
            {
                (self.needs_replacing(old, wanted), "refused: retained, but deleted first")
            }
            _ => NO_REFUSAL,
        }
    }

    /// A rollback brings a delete-first resource back under a new id, and has to replace what was built on it.
    fn for_rollback(&self) -> Refusal {
        let is_at_risk = |(address, old): (&String, &ExpectedResource)| {
            let goes_first = old.name.is_some() || old.kind == Kind::DeleteFirst;
            let is_guarded =
                goes_first && (old.retain_replaced || (old.name.is_some() && !self.policy.allow_data_loss));
            (is_guarded && old.parent.as_ref().is_some_and(|parent| self.may_get_new_id(parent)))
                || (!self.policy.allow_data_loss
                    && !self.old.children.is_empty()
                    && self.may_get_new_id(address))
        };
        if self.old.resources.iter().any(is_at_risk) {
            (Certainty::Maybe, "refused: a rollback would lose data")
        } else {
            NO_REFUSAL
        }
    }

    fn may_get_new_id(&self, address: &str) -> bool {
        let (Some(old), Some(now)) = (self.old.resources.get(address), self.now.at(address)) else {
            return false;
        };
        let wanted = self.new.resources.get(address).or(self.new.undecided.get(address));
        let goes_first = old.kind == Kind::DeleteFirst
            && wanted.is_some_and(|wanted| {
                wanted.kind == old.kind && self.needs_replacing(now, wanted) > Certainty::No
            });
        goes_first || old.parent.as_ref().is_some_and(|parent| self.may_get_new_id(parent))
    }

    fn for_export(&self) -> Refusal {
        let Some(old) = self.old.export.as_ref().filter(|_| self.is_export_in_use) else { return NO_REFUSAL };
        let changes =
            self.new.export.as_ref().map_or(Certainty::Yes, |new| self.differs(new, self.now.id_at(old)));
        (changes, "refused: an export in use")
    }

    fn needs_replacing(&self, old: &CloudResource, wanted: &ExpectedResource) -> Certainty {
        let chosen_name = old.properties.name.as_ref().filter(|name| name.contains('/'));
        let is_renamed = chosen_name != wanted.name.as_ref();
        match (&old.properties.parent, &wanted.parent) {
            _ if old.kind != wanted.kind || old.properties.size != wanted.size || is_renamed => {
                Certainty::Yes
            }
            (None, None) => Certainty::No,
            (Some(id), Some(address)) => self.differs(address, id),
            (None, Some(address)) if self.known_id(address).is_none() => Certainty::Maybe,
            _ => Certainty::Yes,
        }
    }

    fn differs(&self, address: &str, id: &str) -> Certainty {
        self.known_id(address)
            .map_or(Certainty::Maybe, |known| if known == id { Certainty::No } else { Certainty::Yes })
    }

    /// The physical id that the address will have, if every plan must know it.
    fn known_id<'s>(&'s self, address: &'s str) -> Option<&'s str> {
        if address == NOTHING || !is_under(address, self.path) {
            return Some(self.now.id_at(address));
        }
        let wanted = self.new.resources.get(address).or(self.new.undecided.get(address))?;
        let stays = || {
            wanted.kind != Kind::Scripted
                && self.now.at(address).is_some_and(|old| self.needs_replacing(old, wanted) == Certainty::No)
        };
        wanted.name.as_deref().or_else(|| stays().then(|| self.now.id_at(address)))
    }
}
