//! What people do behind belay's back: they fill resources with data, and change a property by hand.

use fastrand::Rng;

use crate::cloud::{Cloud, Properties};
use crate::design::Kind;
use crate::snapshot::Snapshot;

/// Goes before the declared label, so that the change can be told and taken back.
const BY_HAND: &str = "by hand, once ";

impl Properties {
    pub fn is_changed_by_hand(&self) -> bool {
        self.label.starts_with(BY_HAND)
    }

    pub fn take_back_change_by_hand(&mut self) {
        self.label = self.label.trim_start_matches(BY_HAND).to_owned();
    }
}

impl Cloud {
    /// Puts data in one of `chances` empty resources, and gives their ids.
    pub fn plant_data(&mut self, rng: &mut Rng, chances: u8) -> Vec<String> {
        let mut filled = Vec::new();
        for (id, resource) in &mut self.resources {
            if resource.kind.holds_data() && !resource.has_data && rng.u8(..chances) == 0 {
                resource.has_data = true;
                filled.push(id.clone());
            }
        }
        filled
    }

    /// Changes the label of some resources that are in use. belay does not read what a script made.
    pub fn change_by_hand(&mut self, rng: &mut Rng, now: &Snapshot) {
        for (id, resource) in &mut self.resources {
            if resource.kind != Kind::Scripted && now.address_of(id).is_some() && rng.bool() {
                resource.properties.label.insert_str(0, BY_HAND);
            }
        }
    }

    /// A change by hand lasts for one operation, so that the cloud can then be held to the templates.
    pub fn take_back_changes_by_hand(&mut self) {
        let logged = self.log.iter_mut().map(|effect| &mut effect.resource);
        for resource in self.resources.values_mut().chain(logged) {
            resource.properties.take_back_change_by_hand();
        }
    }
}
