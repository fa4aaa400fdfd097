//! Decides what a rollback makes of each resource that was there before. No I/O lives here.
//!
//! The old code is no undo: an argument that it leaves out means "keep what is there", and its lookups give
//! today's answers. So a resource that the update changed goes back to its recorded attributes, and any other
//! stays as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::attributes::{Attributes, Cty, distance, has_unknown, have_same_identity, plain};
use super::plan::SHORTEST_GENERATED;
use super::shape::Members;

/// A resource that was there before, and that uncommitted work has changed. It is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overwritten {
    pub provider: String,
    pub type_name: String,
    /// `None` if it had been deleted outside Terraform.
    pub before: Option<Attributes>,
    /// As the last call left it, or was to.
    pub after: Option<Attributes>,
    /// The attributes that an update changed.
    pub changed: BTreeSet<String>,
    /// The attributes that Terraform's plans masked.
    pub sensitive: BTreeSet<String>,
    /// It was deleted, so what is at its address now is another resource.
    pub is_remade: bool,
    /// An update wrote a write-only value. Another update would write yet another.
    pub is_one_way: bool,
    /// The last update may have been made, and the state does not show it.
    #[serde(default)]
    pub is_unanswered: bool,
}

impl Overwritten {
    /// Takes in what a later call did to the same resource.
    pub fn absorb(&mut self, later: Overwritten) {
        (self.after, self.is_unanswered) = (later.after, later.is_unanswered);
        self.changed.extend(later.changed);
        self.sensitive.extend(later.sensitive);
        self.is_remade |= later.is_remade;
        self.is_one_way |= later.is_one_way;
    }

    /// The settable attributes of `now` that are not as they were before.
    pub fn unrestored<'m>(
        &self,
        members: &'m Members,
        now: &Json,
        gone: &GoneValues,
        may_follow: bool,
    ) -> Vec<&'m String> {
        let Some(before) = self.before.as_ref().map(Attributes::to_json) else { return Vec::new() };
        let after = self.after.as_ref().map(Attributes::to_json);
        let differing = members.settable().filter(|(name, member)| {
            let has_stayed = after.as_ref().is_some_and(|after| member.shape.same(&after[name], &now[name]));
            // A new resource gets new values from its provider, and that is no difference.
            let counts =
                if self.is_remade { !member.is_computed || has_stayed } else { self.changed.contains(*name) };
            counts
                && !member.shape.same(&before[name], &now[name])
                && !gone.is_left_by(&before[name], &now[name], may_follow)
        });
        differing.map(|(name, _)| name).collect()
    }
}

/// The ids and other generated values of the resources that the work has deleted. Nothing may go back to those.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GoneValues(pub BTreeSet<String>);

impl GoneValues {
    /// Whether `old` refers to a deleted resource, and `new` no longer does. A short id may be there by chance, so it
    /// counts only in a resource that is known to depend on a deleted one, and so `may_follow`.
    pub fn is_left_by(&self, old: &Json, new: &Json, may_follow: bool) -> bool {
        let (old, new) = (old.to_string(), new.to_string());
        let mentions = |text: &str, value: &str| {
            let is_apart = |at: usize| {
                !text[..at].ends_with(char::is_alphanumeric)
                    && !text[at + value.len()..].starts_with(char::is_alphanumeric)
            };
            text.match_indices(value).any(|(at, _)| is_apart(at))
        };
        let mut telling = self.0.iter().filter(|value| may_follow || value.len() >= SHORTEST_GENERATED);
        telling.any(|value| mentions(&old, value) && !mentions(&new, value))
    }
}

pub enum Course {
    /// Plan no change.
    Keep,
    /// An attribute that has no aim is left to the old code.
    Aim(BTreeMap<String, Aim>),
}

pub struct Aim {
    value: Cty,
    /// The work changed it. Any other attribute must only stay as it is.
    is_restored: bool,
}

pub struct Steering {
    /// By type, each with its attributes as they were last seen.
    overwritten: BTreeMap<String, Vec<(Json, Overwritten)>>,
    /// By type: all that the old configuration is shown.
    recorded: BTreeMap<String, Vec<RecordedInstance>>,
    gone: GoneValues,
    decided: Mutex<BTreeMap<(String, Vec<u8>), SteeredResource>>,
}

pub struct RecordedInstance {
    pub attributes: Json,
    pub is_untouched: bool,
    pub may_follow: bool,
}

/// What the plan of a resource hands to its apply.
#[derive(Default)]
struct SteeredResource {
    /// The attributes that follow a resource which is being made again.
    following: BTreeSet<String>,
    values: Attributes,
}

impl Steering {
    pub fn new(
        all: impl IntoIterator<Item = Overwritten>,
        recorded: BTreeMap<String, Vec<RecordedInstance>>,
        gone: GoneValues,
    ) -> Steering {
        let mut overwritten: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resource in all {
            let last = resource.after.as_ref().or(resource.before.as_ref()).map(Attributes::to_json);
            overwritten
                .entry(resource.type_name.clone())
                .or_default()
                .push((last.unwrap_or_default(), resource));
        }
        Steering { overwritten, recorded, gone, decided: Mutex::default() }
    }

    /// `present` is the resource as it has just been read, and `config` what the old code makes of it.
    pub fn course(
        &self,
        type_name: &str,
        members: &Members,
        present: &Attributes,
        config: &Attributes,
    ) -> Course {
        let overwritten = self.find(type_name, present);
        if overwritten.is_some_and(|it| it.is_remade) {
            return Course::Aim(BTreeMap::new());
        }
        let overwritten = overwritten.filter(|it| !it.is_one_way);
        let may_follow = self.namesakes(type_name, &present.to_json()).any(|it| it.may_follow);
        let mut decided = self.decided();
        let following = &mut decided.entry((type_name.to_owned(), present.pack())).or_default().following;
        let (mut aims, mut is_kept) = (BTreeMap::new(), overwritten.is_none());
        for (name, _) in members.settable() {
            let before = overwritten.filter(|it| it.changed.contains(name)).and_then(|it| it.before.as_ref());
            let (value, given) = (before.unwrap_or(present).get(name), config.get(name));
            let has_moved =
                || !given.is_nil() && self.gone.is_left_by(&plain(value), &plain(given), may_follow);
            if !self.gone.0.is_empty() && (has_unknown(given) || has_moved()) {
                following.insert(name.clone());
            }
            if following.contains(name) {
                is_kept = false;
            } else {
                aims.insert(name.clone(), Aim { value: value.clone(), is_restored: before.is_some() });
            }
        }
        if is_kept { Course::Keep } else { Course::Aim(aims) }
    }

    /// A call does not say which address it is for, so a resource is known by its id, or else by its attributes.
    fn find(&self, type_name: &str, present: &Attributes) -> Option<&Overwritten> {
        let (all, present) = (self.overwritten.get(type_name)?, present.to_json());
        let apart = |(last, it): &&(Json, Overwritten)| {
            let first = it.before.as_ref().map(Attributes::to_json).unwrap_or_else(|| last.clone());
            distance(last, &present).min(distance(&first, &present))
        };
        let fits = |pair: &&(Json, Overwritten)| match present["id"].as_str() {
            Some(id) => {
                let before = pair.1.before.as_ref().filter(|before| before.text("id") == Some(id));
                have_same_identity(&pair.0, &present)
                    || before.is_some_and(|before| have_same_identity(&before.to_json(), &present))
            }
            None => apart(pair) == 0,
        };
        let nearest = all.iter().filter(fits).min_by_key(apart)?;
        // Under another configuration of the provider, one id is another resource. In a tie nothing is written.
        let mut untouched = self.namesakes(type_name, &present).filter(|it| it.is_untouched);
        (!untouched.any(|it| distance(&it.attributes, &present) <= apart(&nearest))).then_some(&nearest.1)
    }

    /// The recorded instances that `present` may be.
    fn namesakes(&self, type_name: &str, present: &Json) -> impl Iterator<Item = &RecordedInstance> {
        self.recorded.get(type_name).into_iter().flatten().filter(move |it| match present["id"].as_str() {
            Some(_) => have_same_identity(&it.attributes, present),
            None => distance(&it.attributes, present) == 0,
        })
    }

    /// Notes the values that were put into a resource's configuration for its plan.
    pub fn remember(&self, type_name: &str, present: &Attributes, values: Attributes) {
        self.decided().entry((type_name.to_owned(), present.pack())).or_default().values = values;
    }

    pub fn planned_with(&self, type_name: &str, present: &Attributes) -> Attributes {
        let decided = self.decided();
        decided.get(&(type_name.to_owned(), present.pack())).map(|it| it.values.clone()).unwrap_or_default()
    }

    fn decided(&self) -> MutexGuard<'_, BTreeMap<(String, Vec<u8>), SteeredResource>> {
        self.decided.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The aims that `planned` misses, with their values.
///
/// No attribute is steered that neither the work nor this plan changes: it may mirror a separate resource, as a
/// security group's `ingress` does its rules.
pub fn misses(
    members: &Members,
    aims: &BTreeMap<String, Aim>,
    present: &Attributes,
    planned: &Attributes,
) -> Attributes {
    let is_missed = |name: &String, aim: &Aim| {
        let (Some(member), value) = (members.0.get(name), planned.get(name)) else { return false };
        if has_unknown(value) {
            return aim.is_restored || !member.is_computed;
        }
        !member.shape.same(&plain(value), &plain(&aim.value))
            && (aim.is_restored || !member.shape.same(&plain(value), &plain(present.get(name))))
    };
    let missed = aims.iter().filter(|(name, aim)| is_missed(name, aim));
    Attributes(missed.map(|(name, aim)| (name.clone(), aim.value.clone())).collect())
}
