//! The seeded simulator: the real planner, machine, driver and store, against a cloud that is slow,
//! lagging, not idempotent, and outlives the engine. Every verdict comes from the cloud's contents.
//!
//! `BELAY_SEEDS=1000000` runs more seeds, and `BELAY_SEED=N` replays one with its trace.

mod cloud;
mod design;
mod fleet;
mod judge;
mod process;
mod provider;
mod rollouts;
mod story;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};

use story::{Plot, Story};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs `test` for each seed, on all cores, and names the first seed that fails.
fn for_seeds(usual: u64, test: impl Fn(u64) + Sync) {
    let scaled = setting("BELAY_SEEDS").map_or(usual, |seeds| (seeds * usual).div_ceil(USUAL_SEEDS));
    let seeds = setting("BELAY_SEED").map_or(0..scaled, |seed| seed..seed + 1);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::SeqCst)).filter(|seed| seeds.contains(seed)) {
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(seed))).is_err() {
                next.store(seeds.end, Ordering::SeqCst);
                return Some(seed);
            }
        }
        None
    };
    let failed = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..std::thread::available_parallelism().map_or(1, usize::from))
            .map(|_| scope.spawn(work))
            .collect();
        workers.into_iter().filter_map(|worker| worker.join().ok().flatten()).min()
    });
    assert!(
        failed.is_none(),
        "seed {0} fails: run this test again with BELAY_SEED={0}",
        failed.unwrap_or_default()
    );
}

const USUAL_SEEDS: u64 = 2000;

#[test]
fn no_mix_of_faults_loses_duplicates_or_steals_anything() {
    let seen = story::Coverage::default();
    for_seeds(USUAL_SEEDS, |seed| seen.add(&Story::new(seed).run_at_random()));
    if setting("BELAY_SEED").is_none() && setting("BELAY_SEEDS").is_none() {
        seen.assert_complete();
    }
}

#[test]
fn failing_each_step_in_turn_leaves_things_as_they_were() {
    for_seeds(20, |seed| {
        let story = Story::new(seed);
        for plot in story.plots().into_iter().filter(|plot| plot.failure.is_some()) {
            story.run(&plot);
        }
    });
}

#[test]
fn a_crash_at_every_journal_write_is_recovered() {
    for_seeds(2, |seed| {
        let story = Story::new(seed);
        for plot in story.plots() {
            crash_everywhere(&story, &plot, 1);
        }
    });
}

#[test]
fn a_crash_at_every_write_of_the_recovery_is_recovered_too() {
    for_seeds(1, |seed| {
        let story = Story::small(seed);
        for plot in story.plots() {
            crash_everywhere(&story, &plot, 2);
        }
    });
}

#[test]
fn no_mix_of_faults_leaves_a_rollout_half_done_or_misreported() {
    let seen = std::sync::Mutex::new(std::collections::BTreeSet::new());
    for_seeds(100, |seed| {
        let endings = rollouts::run_at_random(seed);
        process::lock(&seen).extend(endings);
    });
    if setting("BELAY_SEED").is_none() && setting("BELAY_SEEDS").is_none() {
        assert_eq!(process::lock(&seen).len(), 6, "each of three endings, atomic and not: {seen:?}");
    }
}

#[test]
fn a_crash_at_every_write_of_an_atomic_rollout_leaves_all_or_nothing() {
    for_seeds(4, |seed| {
        assert!((0..).take_while(|&point| rollouts::crash_atomic_at(seed, point)).count() > 20)
    });
}

/// Adds a crash just before and just after each write in turn, until one comes too late to strike.
fn crash_everywhere(story: &Story, plot: &Plot, depth: usize) {
    for point in 0.. {
        let plot = Plot { crashes: [plot.crashes.clone(), vec![point]].concat(), ..plot.clone() };
        if story.run(&plot) < plot.crashes.len() {
            return;
        }
        if plot.crashes.len() < depth {
            crash_everywhere(story, &plot, depth);
        }
    }
}
