//! A rollout in waves: each is prepared, verified and committed before the next starts.
//!
//! All that a bake needs is in the rollout's record, so any process can carry it on.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::instance::Target;
use super::pace::Amount;
use crate::ids::Timestamp;
use crate::organization::Organization;
use crate::verification::between_rounds;

/// A pause between two rounds that is this much longer than planned was not watched.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waves {
    pub count: usize,
    /// The first is 0.
    pub current: usize,
    /// How many have their verdict to commit.
    pub committed: usize,
    /// No wave commits until all have passed.
    pub is_atomic: bool,
    /// A person gives each commit.
    pub hold: bool,
    /// Whether any target of the current wave has been deployed, once one has ended.
    pub has_passed: Option<bool>,
    /// Of the current wave, from the first round of its checks.
    pub bake: Option<Bake>,
    /// The alarms that were firing before the deployment and have stopped since, each as `account/region/alarm`.
    pub cleared: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bake {
    pub began: Timestamp,
    pub seconds: u64,
    /// When the last round that passed began, and when it ended.
    pub watched: Timestamp,
    pub rested: Timestamp,
}

impl Waves {
    pub fn has_more(&self) -> bool {
        self.current + 1 < self.count
    }
}

impl Bake {
    pub fn ends(&self) -> Timestamp {
        after(self.began, Duration::from_secs(self.seconds))
    }

    /// The last round begins when the bake is over.
    pub fn is_over(&self) -> bool {
        self.watched >= self.ends()
    }

    pub fn next_round(&self) -> Timestamp {
        after(self.rested, between_rounds(self.seconds)).min(self.ends())
    }

    /// Whether nobody has looked at the alarms for longer than the rounds are apart.
    pub fn has_gap(&self, now: Timestamp) -> bool {
        now > after(self.rested, between_rounds(self.seconds) + SLACK)
    }
}

fn after(time: Timestamp, length: Duration) -> Timestamp {
    Timestamp(time.0.saturating_add(i64::try_from(length.as_millis()).unwrap_or(i64::MAX)))
}

/// The targets that `--wave` or `--override` names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetName {
    Region(String),
    Unit(String),
    Account(String),
}

impl TargetName {
    pub fn names(&self, target: &Target, organization: Option<&Organization>) -> bool {
        let key = &target.instance_key;
        match self {
            TargetName::Region(region) => *region == key.region,
            TargetName::Account(account) => *account == key.account,
            TargetName::Unit(unit) => organization.is_some_and(|known| {
                known.members.get(&key.account).is_some_and(|member| known.encloses(unit, &member.parent))
            }),
        }
    }
}

impl std::fmt::Display for TargetName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (TargetName::Region(name) | TargetName::Unit(name) | TargetName::Account(name)) = self;
        f.write_str(name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum WaveSpec {
    /// Those in any of its accounts and units, and in any of its regions.
    Named(Vec<TargetName>),
    /// Of the targets that are left. A share is rounded up.
    Some(Amount),
}

/// Gives each of the `targets`, which are in the order in which they go, its wave. Says how many waves there are.
pub fn assign_waves(
    specs: &[WaveSpec],
    targets: &mut [Target],
    organization: Option<&Organization>,
) -> Result<usize, String> {
    let names =
        specs.iter().flat_map(|spec| if let WaveSpec::Named(names) = spec { &names[..] } else { &[] });
    if let Some(name) =
        names.into_iter().find(|name| !targets.iter().any(|target| name.names(target, organization)))
    {
        return Err(format!("the rollout has no target in `{name}`"));
    }
    let (mut left, mut count) = (Vec::from_iter(targets.iter_mut()), 0);
    for spec in specs.iter().chain([&WaveSpec::Some(Amount::Percent(100))]) {
        let (before, mut room) = (
            left.len(),
            match spec {
                WaveSpec::Named(_) => usize::MAX,
                WaveSpec::Some(Amount::Count(count)) => *count as usize,
                WaveSpec::Some(Amount::Percent(percent)) => (left.len() * *percent as usize).div_ceil(100),
            },
        );
        left.retain_mut(|target| {
            let is_taken = room > 0 && is_in(spec, target, organization);
            (target.wave, room) = (count, room - usize::from(is_taken));
            !is_taken
        });
        count += usize::from(left.len() < before);
    }
    Ok(count.max(1))
}

fn is_in(spec: &WaveSpec, target: &Target, organization: Option<&Organization>) -> bool {
    let WaveSpec::Named(names) = spec else { return true };
    let (regions, accounts): (Vec<_>, Vec<_>) =
        names.iter().partition(|name| matches!(name, TargetName::Region(_)));
    [regions, accounts]
        .iter()
        .all(|names| names.is_empty() || names.iter().any(|name| name.names(target, organization)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sets::InstanceKey;

    #[test]
    fn each_wave_takes_from_what_the_earlier_ones_left() {
        let (account, region) =
            (|name: &str| TargetName::Account(name.into()), |name: &str| TargetName::Region(name.into()));
        let cases = [
            (vec![], Ok(vec![0; 6])),
            (vec![WaveSpec::Named(vec![account("b")])], Ok(vec![1, 0, 1, 1, 0, 1])),
            (
                vec![WaveSpec::Named(vec![account("b"), region("y")]), WaveSpec::Some(Amount::Percent(25))],
                Ok(vec![1, 1, 2, 2, 0, 2]),
            ),
            (
                vec![WaveSpec::Some(Amount::Count(4)), WaveSpec::Named(vec![account("a")])],
                Ok(vec![0, 0, 0, 0, 1, 1]),
            ),
            (
                vec![WaveSpec::Named(vec![account("a"), account("z")])],
                Err("the rollout has no target in `z`".to_owned()),
            ),
        ];
        for (specs, expected) in cases {
            let keys =
                ["x", "y"].into_iter().flat_map(|region| ["a", "b", "c"].map(|account| (account, region)));
            let mut targets = Vec::from_iter(keys.map(|(account, region)| {
                Target::new(InstanceKey { account: account.into(), region: region.into() })
            }));
            let waves = assign_waves(&specs, &mut targets, None)
                .map(|_| Vec::from_iter(targets.iter().map(|target| target.wave)));
            assert_eq!(waves, expected, "{specs:?}");
        }
    }
}
