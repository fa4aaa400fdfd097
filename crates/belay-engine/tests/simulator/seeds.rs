//! Runs a test for many seeds, each on a clock of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// What `BELAY_SEEDS` is measured against. Every test's count grows and shrinks with it.
pub const USUAL_SEEDS: u64 = 1000;
/// What `scripts/test --quick` sets.
pub const QUICK_SEEDS: u64 = 200;

static ONE_SEED: LazyLock<Option<u64>> = LazyLock::new(|| setting("BELAY_SEED"));

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn is_replay() -> bool {
    ONE_SEED.is_some()
}

pub fn runs_at_least(least: u64) -> bool {
    !is_replay() && setting("BELAY_SEEDS").is_none_or(|seeds| seeds >= least)
}

/// Prints the line if one seed is being replayed.
pub fn trace(line: impl FnOnce() -> String) {
    if is_replay() {
        eprintln!("{}", line());
    }
}

/// Runs `test` for each seed, on all cores, and names the first seed that fails.
pub fn for_seeds(usual: u64, test: impl Fn(u64) + Sync) {
    let count = setting("BELAY_SEEDS").map_or(usual, |seeds| (seeds * usual).div_ceil(USUAL_SEEDS));
    let seeds = ONE_SEED.map_or(0..count, |seed| seed..seed + 1);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, SeqCst)).filter(|seed| seeds.contains(seed)) {
            if catch_unwind(AssertUnwindSafe(|| test(seed))).is_err() {
                next.store(seeds.end, SeqCst);
                return Some(seed);
            }
        }
        None
    };
    let failed = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().filter_map(|worker| worker.join().ok().flatten()).min()
    });
    if let Some(seed) = failed {
        panic!("seed {seed} fails: run this test again with BELAY_SEED={seed}");
    }
}

/// Time passes only when every task waits. Safe but stuck is a fault too, so a day is the limit.
pub fn simulate<T>(run: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let bounded = async { tokio::time::timeout(Duration::from_secs(86_400), Box::pin(run)).await };
    runtime.expect("a runtime starts").block_on(bounded).expect("belay finishes")
}
