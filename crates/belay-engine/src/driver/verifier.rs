//! Watches a deployment's alarms from its start, and runs its checks before the commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::ids::Timestamp;
use belay_core::machine::{Entry, Machine};
use belay_core::model::{DesiredState, Outputs};
use belay_core::provider::Fault;
use belay_core::verification::Verification;
use futures_util::future::try_join_all;

use super::checks::run_checks;
use crate::context::EngineContext;
use crate::planning::{WatchedAlarm, alarms_of_prepared, find_alarm};

/// The driver renews its lease between two looks, so none may take long.
const LONGEST_LOOK: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Verifier {
    pub wanted: Verification,
    desired: Arc<DesiredState>,
    is_in_wave: bool,
}

/// What one look at the alarms has found.
#[derive(Default)]
pub(super) struct AlarmLook {
    /// To be journaled.
    pub cleared: Vec<Entry>,
    pub reason_to_roll_back: Option<Fault>,
}

impl Verifier {
    pub fn of(wanted: Verification, desired: &Arc<DesiredState>, is_in_wave: bool) -> Verifier {
        Verifier { wanted, desired: desired.clone(), is_in_wave }
    }

    pub fn is_due_before_commit(&self) -> bool {
        (self.wanted.has_checks() || self.has_alarms()) && !self.is_in_wave
    }

    pub fn has_alarms(&self) -> bool {
        !self.wanted.alarms.is_empty()
            || self.desired.app.as_ref().is_some_and(|app| !app.watching.is_empty())
    }

    pub fn note(&mut self, entry: &Entry) {
        if let Entry::AlarmCleared { alarm } = entry {
            self.wanted.already_firing.remove(alarm);
        }
    }

    /// Until all changes are made, an alarm that is missing may be one that is still to come.
    pub async fn look(
        &self,
        cx: &EngineContext,
        machine: &Machine,
        is_all_made: bool,
    ) -> Result<AlarmLook, Fault> {
        let read = async {
            let watched = self.watched(cx, machine).await?;
            let states = watched.iter().map(|(_, found)| async move {
                let Some((cx, name)) = found else { return Ok(None) };
                cx.cloud().lookup.is_firing(name).await
            });
            let states = try_join_all(states.collect::<Vec<_>>()).await?;
            Ok(watched.into_iter().map(|(alarm, _)| alarm).zip(states))
        };
        let states = tokio::time::timeout(LONGEST_LOOK, read).await;
        let states = states.unwrap_or_else(|_| Err(Fault::transient("CloudWatch did not answer in time")));
        let states = states
            .map_err(|fault| Fault::new(fault.kind, format!("the alarms could not be read: {fault}")))?;
        let mut look = AlarmLook::default();
        for (alarm, is_firing) in states {
            let problem = match (is_firing, self.wanted.already_firing.contains(&alarm)) {
                (Some(true), false) => "is in ALARM",
                (None, _) if is_all_made => "does not exist",
                (Some(false), true) => {
                    look.cleared.push(Entry::AlarmCleared { alarm });
                    continue;
                }
                _ => continue,
            };
            look.reason_to_roll_back
                .get_or_insert(Fault::permanent(format!("the alarm `{alarm}` {problem}")));
        }
        Ok(look)
    }

    /// Each alarm as messages name it, with the credentials that read it and its name, once it is made.
    async fn watched(&self, cx: &EngineContext, machine: &Machine) -> Result<Vec<WatchedAlarm>, Fault> {
        let (made, mut watched) = (self.made(machine), Vec::new());
        for alarm in &self.wanted.alarms {
            let found =
                find_alarm(cx, alarm, &self.desired, &|logical_id| made.get(logical_id).cloned()).await?;
            watched.push((alarm.clone(), found));
        }
        // A stack that has passed its own checks is not committed yet, so its alarms still count.
        for key in self.desired.app.iter().flat_map(|app| &app.watching) {
            let Some(id) = made.get(key.as_str()) else { continue };
            let of_member = alarms_of_prepared(cx, id).await?.into_iter();
            watched.extend(of_member.map(|(alarm, found)| (format!("{key}.{alarm}"), found)));
        }
        Ok(watched)
    }

    /// The physical id of each resource that is an alarm to watch, or a stack that may have one.
    fn made(&self, machine: &Machine) -> BTreeMap<&str, String> {
        (self.desired.bound_template.resources.iter())
            .filter(|it| self.desired.app.is_some() || self.wanted.alarms.contains(&it.logical_id))
            .filter_map(|it| Some((it.logical_id.as_str(), machine.bound(&it.logical_id)?.physical_id()?)))
            .collect()
    }

    /// The first alarm that has fired since then. An error if no history accounts for that time.
    pub async fn fired_since(
        &self,
        cx: &EngineContext,
        machine: &Machine,
        since: Timestamp,
    ) -> Result<Option<String>, Fault> {
        if !self.has_alarms() && !self.wanted.commands.is_empty() {
            return Err(Fault::permanent("its checks did not run meanwhile"));
        }
        let read = async {
            for (alarm, found) in self.watched(cx, machine).await? {
                if let Some((cx, name)) = found
                    && cx.cloud().lookup.has_fired(&name, since).await?
                {
                    return Ok(Some(alarm));
                }
            }
            Ok(None)
        };
        tokio::time::timeout(LONGEST_LOOK, read)
            .await
            .unwrap_or_else(|_| Err(Fault::transient("the alarms' history could not be read in time")))
    }

    /// Each output of an app's stack, under the stack's key and under its name.
    fn outputs_of_members(&self, machine: &Machine) -> Vec<(String, Value)> {
        let Some(app) = &self.desired.app else { return Vec::new() };
        let mut variables = Vec::new();
        for key in app.stacks.keys() {
            let Some(observed) = machine.bound(key).and_then(|object| object.observed.as_ref()) else {
                continue;
            };
            let names =
                [format!("{}_", observed.reference), format!("{key}_")].map(|name| name.replace('-', "_"));
            let prefixes = names.into_iter().chain((app.named.as_ref() == Some(key)).then(String::new));
            let outputs =
                observed.attributes.as_map().into_iter().flatten().filter(|(name, _)| !name.contains(':'));
            for prefix in prefixes {
                variables.extend(
                    outputs
                        .clone()
                        .map(|(name, value)| (format!("BELAY_OUTPUT_{prefix}{name}"), value.clone())),
                );
            }
        }
        variables
    }

    pub fn run_commands(
        &self,
        cx: &EngineContext,
        machine: &Machine,
        outputs: &Outputs,
    ) -> impl Future<Output = Result<(), Fault>> + use<> {
        let more = self.outputs_of_members(machine);
        run_checks(cx, machine.stack(), &self.wanted, &self.desired, outputs, more)
    }
}
