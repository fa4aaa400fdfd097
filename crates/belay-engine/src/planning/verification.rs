//! Gathers what a deployment is to verify, and looks at its alarms before anything changes.

use belay_core::converge::PlanDiagnostic;
use belay_core::model::{DesiredState, Lifecycle, Object, OperationPolicy};
use belay_core::provider::Fault;
use belay_template::{Severity, VERIFY};

use crate::context::{EngineContext, Error, Result, locate};
use crate::source::files::CONFINED;

const ALARM_TYPES: [&str; 2] = ["AWS::CloudWatch::Alarm", "AWS::CloudWatch::CompositeAlarm"];

/// The logical ids of the template's alarms.
pub(crate) fn alarm_resources(desired: &DesiredState) -> impl Iterator<Item = &String> {
    let alarms =
        desired.bound_template.resources.iter().filter(|it| ALARM_TYPES.contains(&it.type_name.as_str()));
    alarms.map(|alarm| &alarm.logical_id)
}

fn is_own_alarm(desired: &DesiredState, alarm: &str) -> bool {
    alarm_resources(desired).any(|own| own == alarm)
        || desired.app.as_ref().is_some_and(|app| app.alarms.contains_key(alarm))
}

/// Whether the alarm is firing, or `None` if it does not exist. `physical_id` gives that of a logical id.
async fn alarm_state(
    cx: &EngineContext,
    alarm: &str,
    desired: &DesiredState,
    physical_id: &(dyn Fn(&str) -> Option<String> + Sync),
) -> std::result::Result<Option<bool>, Fault> {
    let Some((cx, name)) = find_alarm(cx, alarm, desired, physical_id).await? else { return Ok(None) };
    cx.cloud().lookup.is_firing(&name).await
}

/// The credentials that read the alarm, and its name or ARN. `None` for one that is yet to be made.
pub(crate) async fn find_alarm(
    cx: &EngineContext,
    alarm: &str,
    desired: &DesiredState,
    physical_id: &(dyn Fn(&str) -> Option<String> + Sync),
) -> std::result::Result<Option<(EngineContext, String)>, Fault> {
    let (cx, name) = match desired.app.as_ref().and_then(|app| app.alarms.get(alarm)) {
        Some((key, logical_id)) => {
            let member =
                physical_id(key).map(|id| locate::by_id(cx, &id)).transpose().map_err(Error::into_fault)?;
            let Some(member) = member.flatten() else { return Ok(None) };
            let objects = cx
                .store(|store, _| store.objects(&member.key))
                .map_err(|error| Error::from(error).into_fault())?;
            let made =
                objects.iter().find(|it| it.logical_id() == logical_id && it.lifecycle == Lifecycle::Bound);
            (cx.reaching_member(&member.stack).await, made.and_then(Object::physical_id))
        }
        None if is_own_alarm(desired, alarm) => (cx.clone(), physical_id(alarm)),
        None => (cx.clone(), Some(alarm.to_owned())),
    };
    Ok(name.map(|name| (cx, name)))
}

/// An alarm as it was given, and what [`find_alarm`] makes of it.
pub(crate) type WatchedAlarm = (String, Option<(EngineContext, String)>);

/// Those that the stack with this ARN has watched, if it waits for its verdict.
pub(crate) async fn alarms_of_prepared(
    cx: &EngineContext,
    id: &str,
) -> std::result::Result<Vec<WatchedAlarm>, Fault> {
    let read = || -> Result<_> {
        let Some(record) = locate::by_id(cx, id)?.filter(|it| it.stack.awaits_verdict()) else {
            return Ok(None);
        };
        let key = &record.key;
        let (policy, desired, objects) = cx.store(|store, _| {
            belay_store::Result::Ok((
                store.last_policy(key)?,
                store.last_desired_state(key)?,
                store.objects(key)?,
            ))
        })?;
        Ok(desired.map(|desired| (record.stack, policy.verification, desired, objects)))
    };
    let Some((stack, wanted, desired, objects)) = read().map_err(Error::into_fault)? else {
        return Ok(Vec::new());
    };
    let made = |logical_id: &str| {
        objects
            .iter()
            .find(|it| it.logical_id() == logical_id && it.lifecycle == Lifecycle::Bound)?
            .physical_id()
    };
    let (cx, mut watched) = (cx.reaching_member(&stack).await, Vec::new());
    for alarm in wanted.alarms.difference(&wanted.already_firing) {
        watched.push((alarm.clone(), find_alarm(&cx, alarm, &desired, &made).await?));
    }
    Ok(watched)
}

/// Adds the template's checks and the API's rollback triggers to the options'. Gives the template's faults.
pub(super) fn gather(desired: &DesiredState, policy: &mut OperationPolicy) -> Option<PlanDiagnostic> {
    if policy.skips_checks {
        return None;
    }
    let (wanted, triggers) = (&mut policy.verification, &policy.request.rollback_configuration);
    wanted.alarms.extend(triggers.rollback_triggers.iter().flatten().map(|trigger| trigger.arn.clone()));
    wanted.bake_seconds =
        wanted.bake_seconds.max(60 * u64::from(triggers.monitoring_time_in_minutes.unwrap_or(0)));
    let problem = match wanted.add_declared(&desired.bound_template.verify, &desired.folder) {
        Ok(()) if policy.api.is_confined && !wanted.commands.is_empty() => {
            format!("`{VERIFY}` has commands, and {CONFINED}")
        }
        Ok(()) => return None,
        Err(problem) => problem,
    };
    Some(PlanDiagnostic::error(&["Metadata", VERIFY], problem, None))
}

/// Notes the alarms that are firing already, and warns of each. One that cannot be read or found is refused.
pub(super) async fn look_at_alarms(
    cx: &EngineContext,
    desired: &DesiredState,
    in_service: Vec<&Object>,
    policy: &mut OperationPolicy,
) -> Result<Vec<PlanDiagnostic>> {
    let wanted = &mut policy.verification;
    let made = |logical_id: &str| in_service.iter().find(|it| it.logical_id() == logical_id)?.physical_id();
    wanted.already_firing.clear();
    for alarm in &wanted.alarms {
        match alarm_state(cx, alarm, desired, &made).await {
            Ok(Some(true)) => drop(wanted.already_firing.insert(alarm.clone())),
            Ok(Some(false)) => {}
            // Through the API it fails the operation, and the template may be about to make it.
            _ if policy.api.fails_late => {}
            Ok(None) if is_own_alarm(desired, alarm) || may_be_named(desired, alarm) => {}
            Ok(None) => {
                let hint = "give a CloudWatch alarm's name or ARN, or the logical id of one in the template";
                return Err(Error::refused(format!("there is no alarm `{alarm}` to watch"), hint));
            }
            Err(fault) => {
                return Err(Error::refused(
                    format!("the alarm `{alarm}` cannot be read: {fault}"),
                    "watching it needs `cloudwatch:DescribeAlarms`",
                ));
            }
        }
    }
    let warning = |alarm| {
        let message = format!("the alarm `{alarm}` is firing already, so it counts only once it has stopped");
        PlanDiagnostic { severity: Severity::Warning, ..PlanDiagnostic::error(&[], message, None) }
    };
    Ok(wanted.already_firing.iter().map(warning).collect())
}

/// Whether the template gives an alarm a name that may turn out to be this one.
fn may_be_named(desired: &DesiredState, alarm: &str) -> bool {
    let alarms =
        desired.bound_template.resources.iter().filter(|it| ALARM_TYPES.contains(&it.type_name.as_str()));
    let mut properties =
        alarms.filter_map(|it| it.properties.evaluate(&|_| Ok(belay_core::Value::Unknown)).ok());
    let is_it = |name: &str| alarm == name || alarm.ends_with(&format!(":alarm:{name}"));
    properties
        .any(|it| it.get("AlarmName").is_some_and(|name| name.expose_text().is_none_or(|name| is_it(&name))))
}
