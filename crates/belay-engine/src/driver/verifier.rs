//! Watches a deployment's alarms from its start, and runs its checks before the commit.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_core::Value;
use belay_core::machine::{Entry, Machine};
use belay_core::model::{DesiredState, Outputs, Stack};
use belay_core::provider::{Context, Fault};
use belay_core::redact::Secrets;
use belay_core::verification::{CheckCommand, Verification};
use futures_util::future::try_join_all;

use crate::context::{EngineContext, ReadOnlyContext};
use crate::planning::alarm_resources;

/// The driver renews its lease between two looks, so none may take long.
const LONGEST_LOOK: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Verifier {
    pub wanted: Verification,
    /// The logical ids among the alarms.
    own_alarms: BTreeSet<String>,
    parameters: Value,
}

/// What one look at the alarms has found.
#[derive(Default)]
pub(super) struct AlarmLook {
    /// To be journaled.
    pub cleared: Vec<Entry>,
    pub reason_to_roll_back: Option<Fault>,
}

impl Verifier {
    pub fn of(wanted: Verification, desired: &DesiredState) -> Verifier {
        let own_alarms =
            alarm_resources(desired).filter(|name| wanted.alarms.contains(*name)).cloned().collect();
        Verifier { wanted, own_alarms, parameters: desired.parameters.clone() }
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
        let state = async |alarm: &String| match self.own_alarms.contains(alarm) {
            false => cx.cloud().lookup.is_firing(alarm).await,
            true => match machine.bound(alarm).and_then(|object| object.physical_id()) {
                Some(name) => cx.cloud().lookup.is_firing(&name).await,
                None => Ok(None),
            },
        };
        let states =
            tokio::time::timeout(LONGEST_LOOK, try_join_all(self.wanted.alarms.iter().map(state))).await;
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

    /// Runs the commands once, in order, and stops at the first that fails.
    pub fn run_commands(
        &self,
        cx: &EngineContext,
        stack: &Stack,
        outputs: &Outputs,
    ) -> impl Future<Output = Result<(), Fault>> + use<> {
        let (cx, commands, parameters) =
            (cx.for_stack(stack), self.wanted.commands.clone(), self.parameters.clone());
        let mut environment =
            Vec::from_iter(outputs.iter().map(|(key, it)| (format!("BELAY_OUTPUT_{key}"), it.value.clone())));
        environment.push(("BELAY_STACK".to_owned(), stack.name.as_str().into()));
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
