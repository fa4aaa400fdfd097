//! The cloud's contents and its rules. It knows nothing of belay's records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay_core::provider::OwnershipTags;
use fastrand::Rng;
use serde::Deserialize;
use tokio::time::Instant;

use crate::design::Kind;

/// The longest that a request travels, and that a new thing stays invisible to reads.
pub const LATENCY: Duration = Duration::from_millis(400);
pub const LAG: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Properties {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub size: u32,
    pub value: String,
    pub uses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

impl Properties {
    pub fn references(&self) -> impl Iterator<Item = &String> {
        self.uses.iter().chain(&self.parent)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thing {
    pub kind: Kind,
    /// `None` for someone else's.
    pub marks: Option<OwnershipTags>,
    pub properties: Properties,
    /// Stands for its data: a thing that is deleted and made again has another.
    pub incarnation: u64,
    pub visible_from: Instant,
}

pub type Things = BTreeMap<String, Thing>;

/// A failure planted on one resource's forward call.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub logical_id: String,
    /// Whether the call has its effect before it fails.
    pub is_partial: bool,
}

pub struct Cloud {
    pub things: Things,
    pub rng: Rng,
    /// Out of a hundred requests, how many are throttled, lost on the way, or lose their reply.
    pub flakiness: u8,
    /// After this many more requests no reply comes back, so that nothing can be settled.
    pub blackout_in: Option<usize>,
    pub failure: Option<Failure>,
    /// The logical id whose deletes and undoing are refused.
    pub jammed: Option<String>,
    /// Ids that may be deleted while in use: they are retained, or about to be made again.
    pub loose: BTreeSet<String>,
    /// Whether a call from an owner that was paused may have broken the order of things.
    pub is_disturbed: bool,
    pub tokens: BTreeMap<String, String>,
    pub violations: Vec<String>,
    /// The kinds of fault that have really fired.
    pub fired: BTreeSet<&'static str>,
    pub notices: Vec<String>,
    incarnations: u64,
}

impl Cloud {
    pub fn new(rng: Rng) -> Cloud {
        Cloud {
            things: Things::new(),
            rng,
            flakiness: 0,
            blackout_in: None,
            failure: None,
            jammed: None,
            loose: BTreeSet::new(),
            is_disturbed: false,
            tokens: BTreeMap::new(),
            violations: Vec::new(),
            fired: BTreeSet::new(),
            notices: Vec::new(),
            incarnations: 0,
        }
    }

    pub fn visible(&self) -> impl Iterator<Item = (&String, &Thing)> {
        self.things.iter().filter(|(_, thing)| thing.visible_from <= Instant::now())
    }

    /// Makes a thing, or overwrites the one that has the id already.
    pub fn put(
        &mut self,
        id: Option<String>,
        kind: Kind,
        marks: Option<OwnershipTags>,
        properties: Properties,
    ) -> String {
        self.incarnations += 1;
        let id = id.unwrap_or_else(|| format!("id-{}", self.incarnations));
        let missing = properties
            .references()
            .find(|other| !self.things.contains_key(*other) && !self.loose.contains(*other));
        if let Some(missing) = missing.filter(|_| !self.is_disturbed) {
            self.violations.push(format!("{id} was made to use {missing}, which does not exist"));
        }
        let (incarnation, visible_from) = match self.things.get(&id) {
            Some(old) => {
                if old.marks.is_none() {
                    self.violations.push(format!("{id} is someone else's, and was overwritten"));
                }
                (old.incarnation, old.visible_from)
            }
            None => (self.incarnations, Instant::now() + LAG.mul_f64(self.rng.f64())),
        };
        self.things.insert(id.clone(), Thing { kind, marks, properties, incarnation, visible_from });
        id
    }

    pub fn delete(&mut self, id: &str) {
        let Some(thing) = self.things.remove(id) else { return };
        if thing.marks.is_none() {
            self.violations.push(format!("{id} is someone else's, and was deleted"));
        }
        let uses_it = |(user, thing): &(&String, &Thing)| {
            !self.loose.contains(*user) && thing.properties.references().any(|other| other == id)
        };
        if let Some((user, _)) =
            self.things.iter().find(uses_it).filter(|_| !self.loose.contains(id) && !self.is_disturbed)
        {
            self.violations.push(format!("{id} was deleted while {user} used it"));
        }
    }
}
