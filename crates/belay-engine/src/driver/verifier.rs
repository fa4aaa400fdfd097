//! Watches a deployment's alarms from its start, and runs its checks before the commit.

use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::machine::{Entry, Machine};
use belay_core::model::{DesiredState, Outputs};
use belay_core::provider::{Context, Fault};
use belay_core::redact::Secrets;
use belay_core::verification::{CheckCommand, Verification};
use futures_util::future::try_join_all;

use crate::context::{EngineContext, ReadOnlyContext};
use crate::planning::alarm_state;

/// The driver renews its lease between two looks, so none may take long.
const LONGEST_LOOK: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Verifier {
    pub wanted: Verification,
    desired: Arc<DesiredState>,
}

/// What one look at the alarms has found.
#[derive(Default)]
pub(super) struct AlarmLook {
    /// To be journaled.
    pub cleared: Vec<Entry>,
    pub reason_to_roll_back: Option<Fault>,
}

impl Verifier {
    pub fn of(wanted: Verification, desired: &Arc<DesiredState>) -> Verifier {
        Verifier { wanted, desired: desired.clone() }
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
        let made: std::collections::BTreeMap<_, _> = (self.desired.bound_template.resources.iter())
            .filter(|it| self.desired.app.is_some() || self.wanted.alarms.contains(&it.logical_id))
            .filter_map(|it| Some((it.logical_id.as_str(), machine.bound(&it.logical_id)?.physical_id()?)))
            .collect();
        let physical_id = |logical_id: &str| made.get(logical_id).cloned();
        let state = |alarm| alarm_state(cx, alarm, &self.desired, &physical_id);
        let states =
            tokio::time::timeout(LONGEST_LOOK, try_join_all(self.wanted.alarms.iter().map(String::as_str).map(state).collect::<Vec<_>>())).await;
        let states = states.unwrap_or_else(|_| Err(Fault::transient("CloudWatch did not answer in time")));
        let states = states
            .map_err(|fault| Fault::new(fault.kind, format!("the alarms could not be read: {fault}")))?;
        let mut look = AlarmLook::default();
        for (alarm, is_firing) in self.wanted.alarms.iter().zip(states) {
            let problem = match (is_firing, self.wanted.already_firing.contains(alarm)) {
                (Some(true), false) => "is in ALARM",
                (None, _) if is_all_made => "does not exist",
                (Some(false), true) => {
                    look.cleared.push(Entry::AlarmCleared { alarm: alarm.clone() });
                    continue;
                }
                _ => continue,
            };
            look.reason_to_roll_back
                .get_or_insert(Fault::permanent(format!("the alarm `{alarm}` {problem}")));
        }
        Ok(look)
    }

    /// Each output of an app's stack, under the stack's key and under its name.
    fn outputs_of_members(&self, machine: &Machine) -> Vec<(String, Value)> {
        let Some(app) = &self.desired.app else { return Vec::new() };
        let mut variables = Vec::new();
        for key in app.stacks.keys() {
            let Some(observed) = machine.bound(key).and_then(|object| object.observed.as_ref()) else { continue };
            let names = [format!("{}_", observed.reference), format!("{key}_")].map(|name| name.replace('-', "_"));
            let prefixes = names.into_iter().chain((app.named.as_ref() == Some(key)).then(String::new));
            let outputs = observed.attributes.as_map().into_iter().flatten().filter(|(name, _)| !name.contains(':'));
            for prefix in prefixes {
                variables.extend(outputs.clone().map(|(name, value)| (format!("BELAY_OUTPUT_{prefix}{name}"), value.clone())));
            }
        }
        variables
    }

    /// Runs the commands once, in order, and stops at the first that fails.
    pub fn run_commands(
        &self,
        cx: &EngineContext,
        machine: &Machine,
        outputs: &Outputs,
    ) -> impl Future<Output = Result<(), Fault>> + use<> {
        let stack = machine.stack();
        let (cx, commands, parameters) =
            (cx.for_stack(stack), self.wanted.commands.clone(), self.desired.parameters.clone());
        let mut environment =
            Vec::from_iter(outputs.iter().map(|(key, it)| (format!("BELAY_OUTPUT_{key}"), it.value.clone())));
        environment.extend(self.outputs_of_members(machine));
        let name = stack.app_name().map_or(stack.name.as_str(), |name| name.bare());
        environment.push(("BELAY_STACK".to_owned(), name.into()));
        async move {
            if commands.is_empty() {
                return Ok(());
            }
            environment.extend(ReadOnlyContext::new(&cx).environment().await?);
            for command @ CheckCommand { script, label, .. } in &commands {
                if let Err(mut fault) = cx.host.check(command, &environment).await {
                    let mut secrets = Secrets::within(environment.iter().map(|(_, value)| value));
                    secrets.add_distinctive([&parameters, script, &tokens_in(script)]);
                    secrets.mask_fault(&mut fault);
                    return Err(Fault { message: format!("the check {label} failed: {fault}"), ..fault });
                }
            }
            Ok(())
        }
    }
}

/// The words of a secret script that may be tokens, which a shell's trace or a verbose client would print apart.
fn tokens_in(script: &Value) -> Value {
    let text = script.expose_text().filter(|_| script.has_secret()).unwrap_or_default();
    let words = text.split(|letter: char| letter.is_whitespace() || "'\"=&;:".contains(letter));
    Value::List(words.map(|word| Value::from(word).into_secret()).collect())
}
