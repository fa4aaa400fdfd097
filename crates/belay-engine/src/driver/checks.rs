//! Runs a deployment's check commands.

use belay_core::Value;
use belay_core::model::{DesiredState, Outputs, Stack};
use belay_core::provider::{Context, Fault};
use belay_core::redact::Secrets;
use belay_core::verification::{CheckCommand, Verification};

use crate::context::{EngineContext, ReadOnlyContext};

/// Runs the commands once, in order, and stops at the first that fails. `environment` has variables besides the outputs.
pub(crate) fn run_checks(
    cx: &EngineContext,
    stack: &Stack,
    wanted: &Verification,
    desired: &DesiredState,
    outputs: &Outputs,
    mut environment: Vec<(String, Value)>,
) -> impl Future<Output = Result<(), Fault>> + use<> {
    let (cx, commands, parameters) =
        (cx.for_stack(stack), wanted.commands.clone(), desired.parameters.clone());
    environment.extend(outputs.iter().map(|(key, it)| (format!("BELAY_OUTPUT_{key}"), it.value.clone())));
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

/// The words of a secret script that may be tokens, which a shell's trace or a verbose client would print apart.
fn tokens_in(script: &Value) -> Value {
    let text = script.expose_text().filter(|_| script.has_secret()).unwrap_or_default();
    let words = text.split(|letter: char| letter.is_whitespace() || "'\"=&;:".contains(letter));
    Value::List(words.map(|word| Value::from(word).into_secret()).collect())
}
