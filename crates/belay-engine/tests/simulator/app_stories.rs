//! Short deployments of one app, for the runs that crash at every write.
//!
//! `data` has a table and a network, `service` imports both, and `edge`, in another region, is given the network and
//! the service as parameters.

use fastrand::Rng;

use crate::accounts::REGIONS;
use crate::apps::AppLife;
use crate::design::{Kind, Link, Resource};
use crate::exhaustive::failing;
use crate::faults::{Faults, no_faults};
use crate::layout::{Home, Layout, Member, RENAMED, SHOP};
use crate::simulation::Ending;
use crate::verification::Verifier;

const TABLE: &str = "R0";
const NETWORK: &str = "R1";
const SERVICE: &str = "R2";
const EDGE: &str = "R3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    /// The network is replaced, and the other stacks follow.
    Update,
    UpdateFailingLast,
    /// The same update, with `data` on its own until then.
    Join,
    /// The table moves to `service`.
    Move,
    /// The update and the move at once, held for a person.
    HeldCommit,
    HeldRollback,
}

fn using(kind: Kind, keys: &[&str]) -> Resource {
    Resource { uses: keys.iter().map(|key| Link::Resource((*key).into())).collect(), ..Resource::new(kind) }
}

impl Story {
    pub const ALL: [Story; 6] = [
        Story::Update,
        Story::UpdateFailingLast,
        Story::Join,
        Story::Move,
        Story::HeldCommit,
        Story::HeldRollback,
    ];

    pub fn faults(self) -> Faults {
        failing((self == Story::UpdateFailingLast).then_some(2), true)
    }

    /// Only the story's last deployment gets the faults.
    pub async fn tell(self, seed: u64, faults: &Faults) -> Ending {
        let (mut life, mut layout) = (AppLife::new(seed), Layout::default());
        layout.members.insert("data".into(), Member::new("Data", 1));
        layout.add("data", TABLE, Resource::new(Kind::Named));
        layout.add("data", NETWORK, Resource::new(Kind::Anonymous));
        if self == Story::Join {
            life.attempt(life.deploying_alone(&layout, "data"), layout.clone(), no_faults).await;
        }
        layout.members.insert("service".into(), Member { imports: true, ..Member::new("Service", 1) });
        layout.members.insert("edge".into(), Member { region: REGIONS[1], ..Member::new("Edge", 1) });
        layout.add("service", SERVICE, using(Kind::Tokened, &[TABLE, NETWORK]));
        layout.add("edge", EDGE, using(Kind::Anonymous, &[NETWORK, SERVICE]));
        if self != Story::Join {
            life.attempt(life.deploying_app(&layout, true), layout.clone(), no_faults).await;
        }
        life.simulation.world.cloud().plant_data(&mut Rng::with_seed(seed), 1);

        let is_held = matches!(self, Story::HeldCommit | Story::HeldRollback);
        layout.members.values_mut().for_each(|member| member.version = 2);
        if self != Story::Move {
            layout.add("data", NETWORK, Resource { size: 2, ..Resource::new(Kind::Anonymous) });
        }
        if self == Story::Move || is_held {
            let home = Home { stack: "service".into(), logical_id: format!("{TABLE}{RENAMED}") };
            layout.homes.insert(TABLE.into(), home);
        }
        let verifier =
            if is_held { Verifier::holding(self == Story::HeldCommit) } else { Verifier::default() };
        let operation = life.deploying_app(&layout, true).verified_by(verifier);
        let ending = life.attempt(operation, layout, |_| faults.clone()).await;
        if ending.has_begun && self == Story::UpdateFailingLast {
            assert_eq!(ending.failed, Some(format!("{SHOP}/{EDGE}")), "the last stack was to fail");
        }
        ending
    }
}
