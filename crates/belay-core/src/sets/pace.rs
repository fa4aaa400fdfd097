//! The rollout policy: which targets may start now.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Amount {
    Count(u32),
    /// Of the accounts that the operation targets in a region, rounded down.
    Percent(u32),
}

impl Amount {
    fn of(self, total: usize) -> usize {
        match self {
            Amount::Count(count) => count as usize,
            Amount::Percent(percent) => total * percent as usize / 100,
        }
    }
}

/// Each is `None` where the caller said nothing. The amounts hold for each region by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    pub tolerance: Option<Amount>,
    pub concurrency: Option<Amount>,
    /// Keeps the full concurrency, however near the tolerance is.
    pub is_soft: Option<bool>,
    pub regions_in_parallel: Option<bool>,
    pub region_order: Vec<String>,
}

/// How far one region is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionProgress {
    pub region: String,
    pub total: usize,
    pub pending: usize,
    pub running: usize,
    pub failed: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// How many more each region may start.
    Start(Vec<usize>),
    /// A region is past its tolerance, so nothing more starts anywhere.
    Exceeded,
}

impl Preferences {
    /// The regions, each once: those of `region_order` first, and the rest as they were given.
    pub fn order<'a>(&self, regions: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        let mut ordered = Vec::new();
        for region in regions {
            if !ordered.contains(&region) {
                ordered.push(region);
            }
        }
        ordered.sort_by_key(|region| {
            self.region_order.iter().position(|first| first == region).unwrap_or(usize::MAX)
        });
        ordered
    }

    /// `regions` are in the order in which they go.
    pub fn pace(&self, regions: &[RegionProgress]) -> Pace {
        let tolerance = |tally: &RegionProgress| self.tolerance.map_or(0, |amount| amount.of(tally.total));
        if regions.iter().any(|tally| tally.failed > tolerance(tally)) {
            return Pace::Exceeded;
        }
        let current = regions.iter().position(|tally| tally.pending + tally.running > 0);
        let starts = regions.iter().enumerate().map(|(index, tally)| {
            let concurrency = self.concurrency.map_or(1, |amount| amount.of(tally.total).max(1));
            // Strictly, even if all that run should fail, the failures pass the tolerance by one at most.
            let strict = concurrency.min(tolerance(tally) + 1 - tally.failed);
            let most = if self.is_soft == Some(true) { concurrency } else { strict };
            let is_its_turn = self.regions_in_parallel == Some(true) || current == Some(index);
            if is_its_turn { most.saturating_sub(tally.running).min(tally.pending) } else { 0 }
        });
        Pace::Start(starts.collect())
    }
}

#[cfg(test)]
mod tests {
    use Amount::{Count, Percent};

    use super::*;

    fn tally(total: usize, running: usize, failed: usize) -> RegionProgress {
        RegionProgress {
            total,
            pending: total - running - failed,
            running,
            failed,
            ..RegionProgress::default()
        }
    }

    fn preferences(concurrency: Amount, tolerance: Amount) -> Preferences {
        Preferences { concurrency: Some(concurrency), tolerance: Some(tolerance), ..Preferences::default() }
    }

    #[test]
    fn each_region_keeps_to_its_concurrency_and_its_tolerance() {
        let soft = Preferences { is_soft: Some(true), ..preferences(Count(10), Count(5)) };
        let cases = [
            (Preferences::default(), tally(10, 0, 0), Some(1)),
            (Preferences::default(), tally(10, 1, 0), Some(0)),
            (Preferences::default(), tally(10, 0, 1), None),
            (preferences(Percent(100), Count(0)), tally(10, 0, 0), Some(1)),
            (preferences(Percent(25), Percent(25)), tally(10, 0, 0), Some(2)),
            (preferences(Percent(25), Percent(25)), tally(10, 0, 2), Some(1)),
            (preferences(Percent(25), Percent(25)), tally(10, 0, 3), None),
            (preferences(Percent(10), Count(9)), tally(3, 0, 0), Some(1)),
            (preferences(Count(10), Count(5)), tally(20, 0, 0), Some(6)),
            (preferences(Count(10), Count(5)), tally(20, 0, 1), Some(5)),
            (preferences(Count(10), Count(5)), tally(20, 6, 1), Some(0)),
            (soft.clone(), tally(20, 0, 5), Some(10)),
            (soft.clone(), tally(20, 9, 6), None),
            (soft, tally(4, 1, 0), Some(3)),
        ];
        for (preferences, tally, starts) in cases {
            let expected = starts.map_or(Pace::Exceeded, |starts| Pace::Start(vec![starts]));
            assert_eq!(preferences.pace(std::slice::from_ref(&tally)), expected, "{preferences:?} {tally:?}");
        }
    }

    #[test]
    fn a_region_waits_for_the_one_before_unless_they_run_in_parallel() {
        let done = RegionProgress { total: 2, ..RegionProgress::default() };
        let last_is_running = RegionProgress { running: 1, ..done.clone() };
        let (serial, parallel) = (
            Preferences::default(),
            Preferences { regions_in_parallel: Some(true), ..Preferences::default() },
        );
        assert_eq!(serial.pace(&[last_is_running.clone(), tally(2, 0, 0)]), Pace::Start(vec![0, 0]));
        assert_eq!(serial.pace(&[done, tally(2, 0, 0), tally(2, 0, 0)]), Pace::Start(vec![0, 1, 0]));
        assert_eq!(parallel.pace(&[last_is_running, tally(2, 0, 0)]), Pace::Start(vec![0, 1]));
        assert_eq!(parallel.pace(&[tally(2, 0, 0), tally(2, 0, 1)]), Pace::Exceeded);
    }

    #[test]
    fn regions_come_once_and_in_the_order_asked() {
        let preferences =
            Preferences { region_order: vec!["c".into(), "x".into(), "b".into()], ..Preferences::default() };
        assert_eq!(preferences.order(["a", "b", "d", "a", "c"]), ["c", "b", "a", "d"]);
    }
}
