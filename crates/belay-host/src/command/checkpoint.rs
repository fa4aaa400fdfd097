//! How far a call on a command has got, and what follows each script. No I/O lives here.

use belay_core::provider::{Action, Call, Fault, Observed, Outcome};
use belay_core::{Map, Value};
use serde::{Deserialize, Serialize};

use super::spec::{CommandSpec, Script, digest};
use super::transcript::{ID, ScriptOutputs, Transcript};
use crate::process::ProcessId;
use crate::supervisor::JobResult;

/// What a call does next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CommandStage {
    /// Delete what an earlier try made, so that the next makes no duplicate.
    Clear,
    /// Run the script that the call is for.
    #[default]
    Main,
    Check,
    Done,
    Failed(Fault),
}

/// A call's checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CommandCheckpoint {
    pub stage: CommandStage,
    /// How many jobs have been set up, and so the number of the last.
    pub jobs: u32,
    /// The last job, until its result has been recorded.
    pub running: Option<ProcessId>,
    pub failures: u64,
    /// Why the last try failed, while another is still to come.
    #[serde(rename = "setback")]
    pub last_failure: Option<Fault>,
    /// The main script has run, at least in part.
    started: bool,
    /// The outputs that this call's scripts wrote.
    reported: ScriptOutputs,
}

/// The properties that a call's scripts come from.
pub fn inputs(call: &Call) -> &Value {
    if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs }
}

/// The script that a call is for. `None` if there is nothing to run.
pub fn main_script(call: &Call, spec: &CommandSpec<'_>) -> Option<Script> {
    match &call.action {
        Action::Create => Some(Script::Create),
        Action::Update { to, also, repair } => {
            let is_needed = *repair || !also.is_empty() || !digest(to).same_as(&digest(&call.subject.inputs));
            is_needed.then_some(if spec.has(Script::Update) { Script::Update } else { Script::Create })
        }
        Action::Delete => spec.has(Script::Delete).then_some(Script::Delete),
        Action::Finish => None,
    }
}

/// A resource's recorded outputs, in clear.
pub fn outputs_of(observed: Option<&Observed>) -> ScriptOutputs {
    let attributes = observed.and_then(|observed| observed.attributes.as_map()).into_iter().flatten();
    attributes.filter_map(|(key, value)| Some((key.clone(), value.expose_text()?.into_owned()))).collect()
}

impl CommandCheckpoint {
    pub fn resume(
        call: &Call,
        spec: &CommandSpec<'_>,
        checkpoint: &Value,
    ) -> Result<CommandCheckpoint, Fault> {
        if let Some(saved) = checkpoint.expose_text() {
            let damaged = |_| Fault::permanent("the command's checkpoint in the journal is damaged");
            return serde_json::from_str(&saved).map_err(damaged);
        }
        let stage = if main_script(call, spec).is_some() { CommandStage::Main } else { CommandStage::Done };
        Ok(CommandCheckpoint { stage, ..CommandCheckpoint::default() })
    }

    /// Outputs and faults may repeat any secret that a script was given, so the whole checkpoint is marked
    /// secret.
    pub fn to_checkpoint(&self, call: &Call) -> Result<Value, Fault> {
        let secret = inputs(call).has_secret()
            || call.subject.inputs.has_secret()
            || call.subject.observed.as_ref().is_some_and(|observed| observed.attributes.has_secret());
        let saved = serde_json::to_string(self).map_err(|error| Fault::permanent(error.to_string()))?;
        Ok(Value::from(saved).secret_if(secret))
    }

    /// The outputs that the next script is given.
    pub fn outputs(&self, call: &Call) -> ScriptOutputs {
        let is_about_new_thing = match self.stage {
            CommandStage::Main => call.action == Action::Create,
            _ => self.makes_new_resource(call),
        };
        let mut outputs = outputs_of(call.subject.observed.as_ref().filter(|_| !is_about_new_thing));
        outputs.extend(self.reported.clone());
        outputs
    }

    /// Records the result of the `Clear` or `Main` script, which ended by itself.
    pub fn advance(&mut self, call: &Call, spec: &CommandSpec<'_>, step: Script, transcript: &Transcript) {
        let fault = transcript.fault(step, spec);
        if self.stage == CommandStage::Clear {
            self.stage = match (fault, self.last_failure.take()) {
                (None, _) => {
                    self.reported.clear();
                    CommandStage::Main
                }
                (Some(fault), cause) => {
                    let cause = cause.unwrap_or_else(|| Fault::permanent("an earlier try did not finish"));
                    let message = format!("{cause}; it was not tried again, because {fault}");
                    CommandStage::Failed(Fault {
                        message,
                        detail: cause.detail.or(fault.detail),
                        kind: fault.kind,
                    })
                }
            };
            return;
        }
        match (fault, self.take_outputs(step, transcript)) {
            (Some(fault), _) => self.fail(call, spec, fault),
            (None, Some(wrong)) => {
                self.stage = CommandStage::Failed(Fault::permanent(format!("{step} {wrong}")))
            }
            (None, None) if step != Script::Delete && spec.has(Script::Check) => {
                self.stage = CommandStage::Check
            }
            (None, None) => self.stage = CommandStage::Done,
        }
    }

    /// Records the result of a script that an earlier belay started. An interruption uses up no retry.
    pub fn advance_recovered(
        &mut self,
        call: &Call,
        spec: &CommandSpec<'_>,
        step: Script,
        transcript: &Transcript,
    ) {
        match (&self.stage, transcript.ending) {
            (CommandStage::Check, JobResult::Exited(0)) => self.stage = CommandStage::Done,
            (CommandStage::Clear | CommandStage::Main, JobResult::Exited(_)) => {
                self.advance(call, spec, step, transcript)
            }
            (CommandStage::Main, JobResult::CutOff | JobResult::TimedOut) => {
                self.take_outputs(step, transcript);
                self.start_over(call, spec);
            }
            _ => {}
        }
    }

    /// Counts a failed try.
    pub fn fail(&mut self, call: &Call, spec: &CommandSpec<'_>, fault: Fault) {
        self.failures += 1;
        if self.failures > spec.retries {
            self.stage = CommandStage::Failed(fault);
        } else {
            self.last_failure = Some(fault);
            self.start_over(call, spec);
        }
    }

    /// The call's outcome, if it ends now with `fault`.
    pub fn outcome(&self, call: &Call, fault: Option<Fault>) -> Outcome {
        let is_delete = call.action == Action::Delete;
        match fault {
            Some(fault) if !self.started => Outcome::Refused(fault),
            Some(fault) => Outcome::Partial((!is_delete).then(|| self.observed(call, Value::Null)), fault),
            None if is_delete => Outcome::Gone,
            None if self.has_new_id(call) => Outcome::Replaced(self.observed(call, digest(inputs(call)))),
            None => Outcome::Applied(self.observed(call, digest(inputs(call)))),
        }
    }

    fn take_outputs(&mut self, step: Script, transcript: &Transcript) -> Option<String> {
        self.started = true;
        self.last_failure = None;
        if step == Script::Delete {
            return None;
        }
        let (outputs, wrong) = transcript.outputs();
        self.reported.extend(outputs);
        wrong
    }

    fn start_over(&mut self, call: &Call, spec: &CommandSpec<'_>) {
        let must_clear = self.makes_new_resource(call) && spec.has(Script::Delete);
        self.stage = if must_clear { CommandStage::Clear } else { CommandStage::Main };
    }

    /// A first `Id` is not a new id: deleting "the old resource" would then delete the only one.
    fn has_new_id(&self, call: &Call) -> bool {
        let old = outputs_of(call.subject.observed.as_ref());
        matches!(call.action, Action::Update { .. })
            && old.get(ID).zip(self.reported.get(ID)).is_some_and(|(old, new)| old != new)
    }

    fn makes_new_resource(&self, call: &Call) -> bool {
        call.action == Action::Create || self.has_new_id(call)
    }

    /// `memo` is the digest of the properties that are fully in effect, which `foresee` compares.
    fn observed(&self, call: &Call, memo: Value) -> Observed {
        let before = call.subject.observed.as_ref().filter(|_| !self.makes_new_resource(call));
        let mut outputs: Map =
            before.and_then(|before| before.attributes.as_map()).cloned().unwrap_or_default();
        for (key, value) in &self.reported {
            let value = Value::from(value.as_str());
            // A value that is reported again keeps its secret mark, though the secret input may be gone.
            if !outputs.get(key).is_some_and(|old| old.same_as(&value)) {
                outputs.insert(key.clone(), value);
            }
        }
        let id = outputs.get(ID).cloned().unwrap_or_else(|| call.subject.marks.object.as_str().into());
        let physical_id = before.map_or_else(|| id.clone(), |before| before.physical_id.clone());
        let reference = if outputs.contains_key(ID) && !id.same_as(&physical_id) { id } else { Value::Null };
        Observed { physical_id, reference, attributes: Value::Map(outputs), memo, ..Observed::default() }
    }
}
