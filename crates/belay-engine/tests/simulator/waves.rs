//! Rollouts in waves, and what they promise beyond any rollout's own.

use std::time::Duration;

use belay_core::sets::{Amount, TargetName, TargetState, WaveSpec};
use fastrand::Rng;
use tokio::time::Instant;

use crate::accounts::{ACCOUNTS, REGIONS};
use crate::engine::RolloutView;
use crate::expected::is_under;
use crate::rollouts::instances;
use crate::simulation::Ending;
use crate::verification::{Event, REJECTED, Verifier};

/// The bake is timed from the start of a round, and a check is noted at its end.
const LONGEST_ROUND: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct Staging {
    pub specs: Vec<WaveSpec>,
    pub verifier: Verifier,
    /// The paths of the instances in each wave, worked out without belay.
    waves: Vec<Vec<String>>,
}

impl Staging {
    pub fn random(rng: &mut Rng) -> Staging {
        let account = WaveSpec::Named(vec![TargetName::Account(ACCOUNTS[1].into())]);
        let region = WaveSpec::Named(vec![TargetName::Region(REGIONS[1].into())]);
        let (one, half) = (WaveSpec::Some(Amount::Count(1)), WaveSpec::Some(Amount::Percent(50)));
        let (specs, waves) = match rng.u8(..3) {
            0 => (vec![region], [1, 1, 1, 0, 0, 0]),
            1 => (vec![account, half], [1, 0, 1, 2, 0, 2]),
            _ => (vec![one, account], [0, 1, 2, 2, 1, 2]),
        };
        Staging::new(specs, waves, Verifier::random(rng, waves.len()))
    }

    pub fn two_waves() -> Staging {
        Staging::new(vec![WaveSpec::Some(Amount::Count(2))], [0, 0, 1, 1, 1, 1], Verifier::holding(true))
    }

    fn new(specs: Vec<WaveSpec>, wave_of_each: [usize; 6], verifier: Verifier) -> Staging {
        let mut waves = vec![Vec::new(); specs.len() + 1];
        instances().zip(wave_of_each).for_each(|(path, wave)| waves[wave].push(path));
        Staging { specs, verifier, waves }
    }

    /// Gives the shapes that came up.
    pub fn judge(&self, is_atomic: bool, ending: &Ending, rollout: &RolloutView) -> Vec<&'static str> {
        let (count, holds) = (self.waves.len(), self.verifier.holds);
        let is_committed = |path: &String| ending.committed.contains(path);
        let committed = self.waves.iter().take_while(|wave| wave.iter().all(is_committed)).count();
        let strays =
            Vec::from_iter(self.waves[committed..].iter().flatten().filter(|path| is_committed(path)));
        assert!(strays.is_empty(), "{strays:?} committed, though wave {committed} did not");
        for wave in 0..committed {
            self.assert_passed(wave, holds && (!is_atomic || wave + 1 == count), Instant::now(), ending);
        }

        let mut last_begun = 0;
        for (at, event) in &ending.timeline {
            let (Event::Written(address) | Event::Passed(address)) = event else { continue };
            let wave = self.wave_of(address);
            (0..wave).for_each(|earlier| self.assert_passed(earlier, holds && !is_atomic, *at, ending));
            last_begun = last_begun.max(wave);
        }

        let failed = ending.failed.as_ref().map(|address| self.wave_of(address));
        let rejected = self.verifier.rejected_wave.filter(|_| ending.seen.contains(REJECTED) && !is_atomic);
        let last_allowed = failed.into_iter().chain(rejected).min().unwrap_or(count);
        assert!(committed <= last_allowed, "wave {last_allowed} did not go back");
        assert!(last_begun <= last_allowed, "wave {last_begun} began, though wave {last_allowed} went back");
        for path in self.waves.iter().skip(last_allowed + 1).flatten() {
            assert_eq!(rollout.targets[path], TargetState::Cancelled, "{path} came after a failed wave");
        }
        if !is_atomic {
            assert!(committed >= last_begun, "wave {committed} went back after a later one had begun");
        }

        let shapes = [
            (committed == count && !is_atomic, "all waves committed"),
            (committed == count && is_atomic, "atomic waves committed"),
            (committed == 0 && last_begun > 0, "atomic waves went back from a later one"),
            ((1..count).contains(&committed), "only the earlier waves committed"),
            (last_allowed + 1 < count, "later wave cancelled"),
            (last_begun > 0 && self.verifier.bake_seconds > 0, "later wave followed a bake"),
            (last_begun > 0 && holds && !is_atomic, "later wave followed a hold"),
        ];
        crate::shapes::those_that_apply(shapes)
    }

    /// Of an instance's path, or of an address under it.
    fn wave_of(&self, address: &str) -> usize {
        let is_in = |wave: &Vec<String>| wave.iter().any(|path| path == address || is_under(address, path));
        self.waves.iter().position(is_in).expect("every instance is in a wave")
    }

    /// By that time, each instance of the wave had passed a check at the end of the bake.
    fn assert_passed(&self, wave: usize, needs_person: bool, by: Instant, ending: &Ending) {
        let events = || ending.timeline.iter().filter(move |(at, _)| *at <= by);
        let is_check = |event: &Event| matches!(event, Event::Passed(path) if self.wave_of(path) == wave);
        let (began, _) = events().find(|(_, event)| is_check(event)).expect("a wave went by unchecked");
        let baked = *began + Duration::from_secs(self.verifier.bake_seconds).saturating_sub(LONGEST_ROUND);
        for path in &self.waves[wave] {
            let has_passed =
                events().any(|(at, event)| *at >= baked && *event == Event::Passed(path.clone()));
            assert!(has_passed, "the rollout went on before {path} had passed");
        }
        let is_approved = events().any(|(_, event)| *event == Event::Approved(wave));
        assert!(is_approved || !needs_person, "the rollout went on before a person approved wave {wave}");
    }
}
