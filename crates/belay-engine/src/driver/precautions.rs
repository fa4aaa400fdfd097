//! Looks before a call for data that it would lose, and reads a resource around its update.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_core::Value;
use belay_core::drift::Drift;
use belay_core::machine::{AtRisk, Precautions};
use belay_core::provider::{
    Action, BackoffKind, Call, Catalog, Context, Fault, FaultKind, Journaled, Note, Outcome, Provider,
    Subject, Unrestored, Wait,
};

use super::attempt::{Approach, until_known};
use super::call_context::CallContext;

/// A read may lag behind the write for about this long.
const READ_LAG: Duration = Duration::from_secs(3);

pub(super) struct CarefulCall<'a> {
    pub catalog: &'a dyn Catalog,
    pub provider: &'a dyn Provider,
    pub call: &'a Journaled,
    pub cx: &'a CallContext,
}

impl CarefulCall<'_> {
    pub async fn run(&self, precautions: &Precautions, approach: Approach) -> Outcome {
        if let Err(fault) = self.before(precautions, approach).await {
            let outcome = Outcome::Refused(fault);
            self.cx.has_expired(&outcome).await;
            return outcome;
        }
        // The earlier process may have died before it read, and settling may make the update.
        if precautions.reads_first
            && approach != Approach::Perform
            && let Err(fault) = self.read_first(false, true).await
        {
            return Outcome::Unknown(fault);
        }
        let outcome = until_known(self.provider, self.call, self.cx, approach).await;
        if let (Outcome::Applied(observed), Action::Update { to, .. }, true) =
            (&outcome, &self.call.action, precautions.reads_back)
        {
            let subject =
                Subject { inputs: to.clone(), observed: Some(observed.clone()), ..self.call.subject.clone() };
            self.cx.note(self.read_back(&subject).await);
        }
        outcome
    }

    async fn before(&self, precautions: &Precautions, approach: Approach) -> Result<(), Fault> {
        // Only a delete that was interrupted can still be called off.
        let is_first = approach == Approach::Perform;
        for resource in precautions.at_risk.iter().filter(|_| is_first || self.call.action == Action::Delete)
        {
            self.require_empty(resource, is_first).await?;
        }
        if precautions.reads_first && is_first {
            self.read_first(precautions.must_exist, false).await
        } else {
            Ok(())
        }
    }

    async fn require_empty(&self, resource: &AtRisk, is_first: bool) -> Result<(), Fault> {
        let Some(provider) = self.catalog.provider(&resource.type_name) else { return Ok(()) };
        let logical_id = &resource.subject.marks.logical_id;
        let finding = match provider.is_empty(&resource.subject, self.cx).await {
            Ok(Some(true)) => return Ok(()),
            Ok(Some(false)) => "holds data".to_owned(),
            // An interrupted delete may be half way, and cannot be reported as not made.
            _ if resource.is_new || !is_first => return Ok(()),
            Ok(None) => "may hold data".to_owned(),
            Err(fault) if fault.may_pass() => return Err(fault),
            Err(fault) => format!("may hold data ({fault})"),
        };
        let message = format!("`{logical_id}` {finding}, and nobody consented to its loss");
        let hint = format!("pass `--allow-data-loss-for {logical_id}` to accept that");
        Err(Fault::new(FaultKind::HoldsData, message).with_detail(hint))
    }

    async fn read(&self, subject: &Subject) -> Drift {
        let answer = self.provider.inspect(subject, self.cx).await;
        Drift::judge_exactly(self.provider, &subject.marks, &subject.inputs, answer, &self.cx.secrets())
    }

    async fn read_first(&self, must_exist: bool, may_have_begun: bool) -> Result<(), Fault> {
        let (actual, mut differences) = match self.read(&self.call.subject).await {
            Drift::Modified { actual, differences } => (actual, differences),
            Drift::Deleted if must_exist => {
                let message = "it has been deleted outside belay, and the plan did not show a new, empty one";
                return Err(Fault::permanent(message)
                    .with_detail("restore it, or deploy with `--refresh` to make it anew"));
            }
            _ => (Value::Null, Vec::new()),
        };
        if let Action::Update { to, .. } = &self.call.action
            && may_have_begun
            && !differences.is_empty()
        {
            // What already has its new value may be the update's own work.
            let updated = Subject { inputs: to.clone(), ..self.call.subject.clone() };
            let remaining = match self.read(&updated).await {
                Drift::Modified { differences, .. } => differences,
                _ => Vec::new(),
            };
            differences.retain(|each| remaining.iter().any(|other| other.path == each.path));
        }
        let schema = self.provider.schema();
        // A reading lacks the write-only values that were given, and a create-only one differs only in spelling.
        let is_fixed = |name: &String| {
            let given =
                schema.write_only().iter().filter(|pointer| has_value_at(&self.call.subject.inputs, pointer));
            given.chain(schema.create_only()).any(|pointer| pointer.first() == Some(name))
        };
        // Even what this update leaves alone is kept: if it fails half way, the rollback writes everything.
        let drifted = differences.iter().filter_map(|difference| difference.path.first());
        let restorable = drifted.filter(|name| schema.has_property(name) && !is_fixed(name));
        let mut before: belay_template::Map =
            restorable.map(|name| (name.clone(), actual.get(name).cloned().unwrap_or_default())).collect();
        // With a checkpoint, what is there may be the update's own work.
        if let Action::Update { to, .. } = &self.call.action
            && self.cx.checkpoint().is_null()
        {
            before.extend(self.provider.displaced(&self.call.subject, to, self.cx).await?);
        }
        let is_needed = !before.is_empty();
        self.cx.note(Note::Read(before));
        // A checkpoint makes the note durable before anything is overwritten.
        if is_needed { self.cx.save(self.cx.checkpoint()).await } else { Ok(()) }
    }

    async fn read_back(&self, restored: &Subject) -> Note {
        let (written, mut wait) =
            (written_properties(self.call), Wait::new(BackoffKind::Poll, READ_LAG, "it to read back"));
        let unrestored = |path, before, now| Unrestored {
            logical_id: restored.marks.logical_id.clone(),
            path,
            before,
            now,
        };
        loop {
            let differences = match self.read(restored).await {
                Drift::InSync => Vec::new(),
                Drift::Modified { differences, .. } => (differences.into_iter())
                    .filter(|each| each.path.first().is_some_and(|name| written.contains(name.as_str())))
                    .map(|each| unrestored(each.path, each.old, each.new))
                    .collect(),
                Drift::Deleted => vec![unrestored(Vec::new(), restored.inputs.clone(), Value::Null)],
                Drift::NotChecked(_) | Drift::Failed(_) => {
                    return Note::ReadBack { differences: Vec::new(), is_complete: false };
                }
            };
            if differences.is_empty() || self.cx.pause(&mut wait).await.is_err() {
                return Note::ReadBack { differences, is_complete: true };
            }
        }
    }
}

/// In a schema's pointer, `*` stands for any item of a list.
fn has_value_at(value: &Value, pointer: &[String]) -> bool {
    match (pointer.split_first(), value) {
        (None, _) => true,
        (Some((_, rest)), Value::List(items)) => items.iter().any(|item| has_value_at(item, rest)),
        (Some((step, rest)), _) => value.get(step).is_some_and(|inner| has_value_at(inner, rest)),
    }
}

/// The top-level properties that an update changes.
fn written_properties(call: &Call) -> BTreeSet<&str> {
    let Action::Update { to, also, .. } = &call.action else { return BTreeSet::new() };
    let mut written = BTreeSet::new();
    for from in also.iter().chain([&call.subject.inputs]) {
        let names = [from, to].into_iter().filter_map(Value::as_map).flat_map(|map| map.keys());
        let is_same =
            |name: &str| from.get(name).zip(to.get(name)).is_some_and(|(old, new)| old.same_as(new));
        written.extend(names.map(String::as_str).filter(|name| !is_same(name)));
    }
    written
}
