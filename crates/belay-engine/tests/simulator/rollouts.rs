//! Rollouts that fail, are stopped and crash, judged by what each account then holds.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::sets::{Amount, InstanceStatus, Preferences, RolloutStatus, TargetState};
use belay_engine::sets::RolloutOptions;
use fastrand::Rng;

use crate::cloud::Failure;
use crate::fleet::{Errand, last_in, spots};
use crate::process::Mishap;
use crate::story::simulate;
use crate::world::{Command, Ending, World};

/// One spot's things: each one's incarnation, and the generation that it has.
type Holding = BTreeMap<String, (u64, u32)>;

fn holdings(world: &World) -> Vec<Holding> {
    let cloud = world.cloud();
    assert_eq!(cloud.violations, Vec::<String>::new());
    let of_spot = |prefix: String| {
        let here = cloud.things.iter().filter_map(|(id, thing)| {
            Some((
                id.clone(),
                (thing.incarnation, thing.properties.value.strip_prefix(&prefix)?.parse().ok()?),
            ))
        });
        here.collect()
    };
    spots().iter().map(|instance_key| of_spot(format!("{instance_key}/"))).collect()
}

/// Runs the errand through its mishaps, and recovers until nothing is open. Says how many struck.
async fn persevere(world: &mut World, errand: Errand, mishaps: &[(usize, Mishap)]) -> usize {
    let (mut errand, mut struck) = (errand, 0);
    for doom in mishaps.iter().copied().map(Some).chain([None]) {
        match world.run(Command::Set(std::mem::replace(&mut errand, Errand::Recover)), doom).await {
            Ending::Struck => struck += 1,
            Ending::Returned(result) => drop(result.expect("nothing is in the way")),
        }
    }
    assert_eq!(world.engine().open_rollouts().expect("the store reads"), []);
    struck
}

/// Rolls a generation out and judges it. Gives how it ended, unless it never began.
async fn chapter(
    world: &mut World,
    generation: u32,
    run: RolloutOptions,
    failing: Option<usize>,
    mishaps: &[(usize, Mishap)],
) -> (usize, Option<RolloutStatus>) {
    let before = holdings(world);
    let count = |world: &mut World| {
        let engine = world.engine();
        let set = engine.all_sets().expect("the store reads").pop();
        set.map(|set| (engine.rollouts(&set).expect("the store reads"), set))
    };
    let earlier = count(world).map_or(0, |(rollouts, _)| rollouts.len());
    let is_partial = world.cloud().rng.bool();
    world.cloud().failure =
        failing.map(|instance_key| Failure { logical_id: last_in(instance_key), is_partial });
    let struck = persevere(world, Errand::Deploy(generation, run.clone()), mishaps).await;
    world.cloud().failure = None;
    let after = holdings(world);
    let Some((rollouts, set)) = count(world).filter(|(rollouts, _)| rollouts.len() > earlier) else {
        assert_eq!(after, before, "nothing was recorded, yet something changed");
        return (struck, None);
    };

    let (engine, rollout) = (world.engine(), &rollouts[0]);
    let (targets, instances) = (
        engine.targets(rollout, None, 9).expect("the store reads"),
        engine.instances(&set, None, 9).expect("the store reads"),
    );
    let mut moved = BTreeSet::new();
    for (number, instance_key) in spots().iter().enumerate() {
        let is_new = after[number].len() == 3 && after[number].values().all(|(_, has)| *has == generation);
        assert!(
            is_new || after[number] == before[number],
            "{instance_key} is neither new nor as it was: {:?}",
            after[number]
        );
        let state =
            targets.iter().find(|target| target.instance_key == *instance_key).map(|target| target.state);
        assert_eq!(state == Some(TargetState::Succeeded), is_new, "{instance_key} is reported as {state:?}");
        assert!(
            state != Some(TargetState::Failed) || failing == Some(number),
            "{instance_key} failed for no reason: {targets:?}"
        );
        let is_current = instances.iter().any(|each| {
            each.instance_key == *instance_key
                && each.status(set.definition.edition) == InstanceStatus::Current
        });
        assert!(is_current == is_new || (run.is_atomic && !is_new), "{instance_key} has the wrong status");
        moved.extend(is_new.then_some(number));
    }
    match rollout.status {
        RolloutStatus::Succeeded => assert_eq!(moved.len() + usize::from(failing.is_some()), 6),
        RolloutStatus::Stopped => assert!(mishaps.iter().any(|(_, mishap)| *mishap == Mishap::Signal)),
        _ => assert!(failing.is_some() && run.preferences.tolerance.is_none()),
    }
    if run.is_atomic {
        assert_eq!(moved.len(), if rollout.status == RolloutStatus::Succeeded { 6 } else { 0 });
    } else if rollout.status == RolloutStatus::Failed
        && failing < Some(3)
        && run.preferences.regions_in_parallel != Some(true)
    {
        assert!(
            moved.iter().all(|instance_key| *instance_key < 3),
            "a later region went ahead after a failure"
        );
    }
    (struck, Some(rollout.status))
}

/// Gives each way in which a rollout ended, with whether it was atomic.
pub fn run_at_random(seed: u64) -> Vec<(bool, String)> {
    simulate(async {
        let (mut world, rng, mut endings) =
            (World::new(Rng::with_seed(seed)), &mut Rng::with_seed(!seed), Vec::new());
        let mishaps = |rng: &mut Rng| -> Vec<_> {
            let kinds = [Mishap::Kill, Mishap::Kill, Mishap::DiskFull, Mishap::Signal];
            (0..rng.usize(..3)).map(|_| (rng.usize(..120), kinds[rng.usize(..kinds.len())])).collect()
        };
        for generation in 1..=3 {
            let is_atomic = rng.bool();
            let preferences = Preferences {
                tolerance: (!is_atomic && rng.bool()).then_some(Amount::Count(1)),
                concurrency: Some(Amount::Count(rng.u32(1..=3))),
                is_soft: Some(rng.bool()),
                regions_in_parallel: Some(rng.bool()),
                ..Preferences::default()
            };
            let (run, failing) =
                (RolloutOptions { id: None, preferences, is_atomic }, rng.bool().then(|| rng.usize(..6)));
            let (_, status) = chapter(&mut world, generation, run, failing, &mishaps(rng)).await;
            endings.extend(status.map(|status| (is_atomic, status.to_string())));
        }
        persevere(&mut world, Errand::Destroy, &mishaps(rng)).await;
        persevere(&mut world, Errand::Destroy, &[]).await;
        assert_eq!(world.cloud().things.len(), 0);
        assert_eq!(world.engine().orphans(None).expect("the store reads"), []);
        endings
    })
}

/// Odd seeds fail at the last instance, and half update where the others create. Says whether the crash struck.
pub fn crash_atomic_at(seed: u64, point: usize) -> bool {
    simulate(async {
        let mut world = World::new(Rng::with_seed(seed));
        let preferences = Preferences {
            concurrency: Some(Amount::Count(3)),
            is_soft: Some(true),
            ..Preferences::default()
        };
        let run = RolloutOptions { id: None, preferences, is_atomic: true };
        if seed % 4 >= 2 {
            chapter(&mut world, 1, RolloutOptions { is_atomic: false, ..run.clone() }, None, &[]).await;
        }
        chapter(&mut world, 2, run, (seed % 2 == 1).then_some(5), &[(point, Mishap::Kill)]).await.0 > 0
    })
}
