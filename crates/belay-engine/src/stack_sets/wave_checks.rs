//! One round of checks on the prepared stacks of a wave.

use std::time::Duration;

use belay_core::ids::Timestamp;
use belay_core::model::{Holder, Lifecycle};
use belay_core::provider::{Fault, FaultKind};
use belay_core::sets::{Bake, Rollout, Target, Waves};
use belay_core::verification::format_duration;
use belay_store::CheckRound;

use crate::context::{EngineContext, Error, Progress, Result, RunControl, in_parallel, locate};
use crate::driver::run_checks;
use crate::planning::find_alarm;

const LONGEST_READ: Duration = Duration::from_secs(10);
/// An alarm that cannot be read this often in a row cannot vouch for the wave.
const MOST_READS: usize = 3;

#[derive(Default)]
struct TargetCheck {
    bake_seconds: u64,
    cleared: Vec<String>,
    /// Why the time that nobody watched cannot be accounted for.
    unseen: Option<Fault>,
    failure: Option<Fault>,
}

/// Runs a round if one is due, or if the worker `is_new`, and records what it has found.
pub(super) async fn check_wave(
    cx: &EngineContext,
    rollout: &Rollout,
    is_new: bool,
    control: &RunControl,
) -> Result<()> {
    let now = cx.host.now();
    let Some(waves) = rollout
        .waves
        .as_ref()
        .filter(|waves| is_new || waves.bake.is_none_or(|bake| bake.next_round() <= now))
    else {
        return Ok(());
    };
    let missed = waves.bake.filter(|bake| bake.has_gap(now)).map(|bake| bake.watched);
    let targets = cx.retry_store(control, |store, _, _| store.prepared_targets(rollout)).await?;
    let checks = in_parallel(
        targets.iter().map(|target| check(cx, rollout, waves, target, missed)).collect(),
        control.parallel,
    )
    .await;
    let checks = checks.into_iter().collect::<Result<Vec<_>>>()?;
    let failed =
        targets.iter().zip(&checks).find_map(|(target, check)| Some((target, check.failure.as_ref()?)));
    let round = match failed {
        Some((target, fault)) => {
            let detail = fault.detail.iter().map(|detail| format!(": {}", detail.trim()));
            CheckRound::Failed(Box::new(target.clone()), format!("{fault}{}", detail.collect::<String>()))
        }
        None => {
            let unseen = checks.iter().find_map(|check| check.unseen.as_ref());
            if let Some(fault) = unseen {
                control.tell(Progress::Warning(&format!(
                    "nobody has watched the alarms for a while, and the wave bakes anew: {fault}"
                )));
            }
            let (began, seconds) = (
                waves.bake.filter(|_| unseen.is_none()).map(|bake| bake.began),
                checks.iter().map(|check| check.bake_seconds).max(),
            );
            let bake = Bake {
                began: began.unwrap_or(now),
                seconds: seconds.unwrap_or(0),
                watched: now,
                rested: cx.host.now(),
            };
            if began.is_none() && bake.seconds > 0 {
                control.tell(Progress::Note(&format!(
                    "wave {} of {} bakes for {}",
                    waves.current + 1,
                    waves.count,
                    format_duration(bake.seconds)
                )));
            }
            CheckRound::Passed { bake, cleared: checks.into_iter().flat_map(|check| check.cleared).collect() }
        }
    };
    cx.retry_store(control, |store, _, _| store.note_round(rollout, &round)).await
}

/// `missed` is the time since which nobody has looked.
async fn check(
    cx: &EngineContext,
    rollout: &Rollout,
    waves: &Waves,
    target: &Target,
    missed: Option<Timestamp>,
) -> Result<TargetCheck> {
    let record = target.stack_id.as_deref().map(|id| locate::by_id(cx, id)).transpose()?.flatten();
    // A stack that had nothing to change has nothing to verify.
    let Some(record) = record.filter(|it| it.stack.holder == Some(Holder::Rollout(rollout.key()))) else {
        return Ok(TargetCheck::default());
    };
    let (stack, policy) = (
        cx.store(|store, _| store.stack(&record.key))?,
        cx.store(|store, _| store.last_policy(&record.key))?,
    );
    let Some(held) = stack.held.as_ref().filter(|_| policy.verification.has_checks()) else {
        return Ok(TargetCheck::default());
    };
    let desired =
        cx.store(|store, _| store.revision(&record.key, held.revision))?.unwrap_or_default().desired;
    let objects = cx.store(|store, _| store.objects(&record.key))?;
    let made = |logical_id: &str| {
        objects
            .iter()
            .find(|it| it.logical_id() == logical_id && it.lifecycle == Lifecycle::Bound)?
            .physical_id()
    };
    let (cx, wanted) = (
        &cx.at_root().in_region(&target.instance_key.region).acting_for(&policy.request),
        &policy.verification,
    );

    let mut check = TargetCheck::default();
    // An earlier wave of an atomic rollout has had its checks, and its alarms still count.
    if target.wave == waves.current {
        check.bake_seconds = wanted.bake_seconds;
        check.failure = run_checks(cx, &stack, wanted, &desired, &held.outputs, Vec::new()).await.err();
    }
    for alarm in wanted.alarms.iter().filter(|_| check.failure.is_none()).collect::<Vec<_>>() {
        let key = format!("{}/{alarm}", target.instance_key.member_name());
        let is_excused = wanted.already_firing.contains(alarm) && !waves.cleared.contains(&key);
        let found = find_alarm(cx, alarm, &desired, &made).await?;
        let problem = match (state(found.as_ref()).await, found) {
            (Ok(Some(true)), _) if is_excused => continue,
            (Ok(Some(true)), _) => "is in ALARM".to_owned(),
            (Ok(Some(false)), Some((cx, name))) => {
                check.cleared.extend(is_excused.then_some(key));
                let Some(since) = missed else { continue };
                match within_time(cx.cloud().lookup.has_fired(&name, since)).await {
                    Ok(true) => "was in ALARM while nobody watched".to_owned(),
                    read => {
                        check.unseen = check.unseen.or(read.err());
                        continue;
                    }
                }
            }
            (Ok(_), _) => "does not exist".to_owned(),
            (Err(fault), _) => {
                check.failure = Some(Fault {
                    message: format!("the alarm `{alarm}` could not be read: {fault}"),
                    ..fault
                });
                break;
            }
        };
        check.failure = Some(Fault::permanent(format!("the alarm `{alarm}` {problem}")));
        break;
    }
    match check.failure.take_if(|fault| fault.kind == FaultKind::Expired) {
        // Such credentials could not roll the wave back either.
        Some(fault) => {
            Err(Error::Interrupted { stack: rollout.key().set_name().to_owned(), cause: fault.message })
        }
        None => Ok(check),
    }
}

async fn state(alarm: Option<&(EngineContext, String)>) -> std::result::Result<Option<bool>, Fault> {
    let Some((cx, name)) = alarm else { return Ok(None) };
    let mut reads = 1;
    loop {
        match within_time(cx.cloud().lookup.is_firing(name)).await {
            Err(_) if reads < MOST_READS => tokio::time::sleep(Duration::from_secs(1)).await,
            read => return read,
        }
        reads += 1;
    }
}

async fn within_time<T>(
    read: impl Future<Output = std::result::Result<T, Fault>>,
) -> std::result::Result<T, Fault> {
    tokio::time::timeout(LONGEST_READ, read)
        .await
        .unwrap_or_else(|_| Err(Fault::transient("CloudWatch did not answer in time")))
}
