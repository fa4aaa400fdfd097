//! The cloud's contents, and a log of every change to them. It knows nothing of belay's records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay_core::provider::OwnershipTags;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::design::{Kind, NOTHING};
use crate::faults::CloudFaults;
use crate::outside::Outside;
use crate::verification::Event;

/// The longest that a request travels.
pub const LATENCY: Duration = Duration::from_millis(400);
/// How long a new resource may stay invisible to reads: usually, and when reads are slow.
pub const USUAL_LAG: Duration = Duration::from_millis(1500);
pub const LONGEST_LAG: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Properties {
    pub address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub size: u32,
    pub value: String,
    /// No attribute shows it, so a change by hand reaches no other resource.
    pub label: String,
    pub uses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

impl Properties {
    pub fn references(&self) -> impl Iterator<Item = &String> {
        self.uses.iter().chain(&self.parent).filter(|id| *id != NOTHING)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CloudResource {
    pub kind: Kind,
    /// `None` for someone else's.
    pub tags: Option<OwnershipTags>,
    pub properties: Properties,
    /// A resource that is deleted and made again has another.
    pub incarnation: u64,
    pub has_data: bool,
    pub visible_from: Instant,
}

/// By physical id.
pub type Resources = BTreeMap<String, CloudResource>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Update,
    Delete,
}

/// One request that changed the cloud.
#[derive(Clone, Debug)]
pub struct Effect {
    pub action: Action,
    pub id: String,
    /// As the request left it, or as it was before a delete.
    pub resource: CloudResource,
    /// The references that the request broke, each from a user's id to a missing id.
    pub broken: Vec<(String, String)>,
}

pub struct Cloud {
    pub resources: Resources,
    pub log: Vec<Effect>,
    /// Since the operation was reviewed.
    pub timeline: Vec<(Instant, Event)>,
    pub outside: Outside,
    pub faults: CloudFaults,
    pub rng: Rng,
    /// The resource that each create token has made.
    pub tokens: BTreeMap<String, String>,
    pub notices: Vec<String>,
    /// The faults that have fired, and the shapes that have come up, since this was last emptied.
    pub seen: BTreeSet<&'static str>,
    incarnations: u64,
}

impl Cloud {
    pub fn new(rng: Rng) -> Cloud {
        Cloud {
            resources: Resources::new(),
            log: Vec::new(),
            timeline: Vec::new(),
            outside: Outside::default(),
            faults: CloudFaults::default(),
            rng,
            tokens: BTreeMap::new(),
            notices: Vec::new(),
            seen: BTreeSet::new(),
            incarnations: 0,
        }
    }

    pub fn visible(&self) -> impl Iterator<Item = (&String, &CloudResource)> {
        self.resources.iter().filter(|(_, resource)| resource.visible_from <= Instant::now())
    }

    pub fn note(&mut self, event: Event) {
        self.timeline.push((Instant::now(), event));
    }

    pub fn change_outside_if_due(&mut self) {
        if let Some((_, outside)) = self.faults.next_outside.take_if(|(left, _)| *left == 0) {
            self.outside = outside;
            self.seen.insert("outside changed");
        }
    }

    /// Makes someone else's resource, long ago.
    pub fn plant(&mut self, kind: Kind, properties: Properties) -> String {
        self.incarnations += 1;
        let id = properties.name.clone().unwrap_or_else(|| format!("id-{}", self.incarnations));
        let (incarnation, visible_from) = (self.incarnations, Instant::now());
        let has_data = kind.holds_data();
        let resource = CloudResource { kind, tags: None, properties, incarnation, has_data, visible_from };
        self.resources.insert(id.clone(), resource);
        id
    }

    /// Makes a resource, or overwrites the one that has the id already.
    pub fn put(
        &mut self,
        id: Option<String>,
        kind: Kind,
        tags: Option<OwnershipTags>,
        properties: Properties,
    ) -> String {
        self.incarnations += 1;
        let id = id.unwrap_or_else(|| format!("id-{}", self.incarnations));
        let lag = if self.faults.has_slow_reads { LONGEST_LAG } else { USUAL_LAG };
        let (action, incarnation, visible_from) = match self.resources.get(&id) {
            Some(old) => (Action::Update, old.incarnation, old.visible_from),
            None => (Action::Create, self.incarnations, Instant::now() + lag.mul_f64(self.rng.f64())),
        };
        let missing = properties.references().filter(|other| !self.resources.contains_key(*other));
        let broken = missing.map(|other| (id.clone(), other.clone())).collect();
        let has_data = self.resources.get(&id).is_some_and(|old| old.has_data);
        let resource = CloudResource { kind, tags, properties, incarnation, has_data, visible_from };
        if self.resources.insert(id.clone(), resource.clone()).as_ref() != Some(&resource) {
            self.note(Event::Written(resource.properties.address.clone()));
            self.log.push(Effect { action, id: id.clone(), resource, broken });
        }
        id
    }

    pub fn delete(&mut self, id: &str) {
        let Some(resource) = self.resources.remove(id) else { return };
        let users =
            self.resources.iter().filter(|(_, user)| user.properties.references().any(|used| used == id));
        let broken = users.map(|(user, _)| (user.clone(), id.to_owned())).collect();
        self.log.push(Effect { action: Action::Delete, id: id.to_owned(), resource, broken });
    }
}
