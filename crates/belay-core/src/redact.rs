//! The one place where text that comes back from outside is searched for secrets.
//!
//! Inside belay a secret is marked as secret. A command or a service knows nothing of the mark, and may
//! repeat what it was sent, so its response is marked here as it enters.

use belay_template::{MASK, Value};

use crate::provider::{Action, Call, Fault, Note, Observed, Outcome};

/// Text shorter than this is too common to stand for a secret.
const DISTINCTIVE: usize = 6;

/// The secrets that one call sent to a command or a service.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn within<'a>(values: impl IntoIterator<Item = &'a Value>) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(values, 1);
        secrets
    }

    /// Adds secrets that the call was not given, leaving out any so short that a match would mean nothing.
    pub fn add_distinctive<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) {
        self.add(values, DISTINCTIVE);
    }

    fn add<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>, shortest: usize) {
        let forms = &mut self.0;
        for secret in
            values.into_iter().flat_map(Value::expose_secrets).filter(|secret| secret.len() >= shortest)
        {
            forms.extend(
                secret.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE).map(String::from),
            );
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            forms.push(quoted[1..quoted.len() - 1].to_owned());
            forms.push(secret);
        }
        // Longest first, so that a secret inside another does not leave the rest of that one showing.
        forms.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        forms.dedup();
    }

    pub fn of_call(call: &Call) -> Secrets {
        let mut values = vec![&call.subject.inputs];
        values.extend(
            call.subject.observed.iter().flat_map(|observed| [&observed.physical_id, &observed.attributes]),
        );
        values.extend(&call.subject.predecessors);
        values.extend(call.subject.siblings.iter().map(|sibling| &sibling.inputs));
        if let Action::Update { to, also, .. } = &call.action {
            values.push(to);
            values.extend(also);
        }
        Secrets::within(values)
    }

    pub fn mask(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    /// Marks each scalar that repeats a secret.
    pub fn mark(&self, value: &mut Value) {
        match value {
            Value::List(items) => items.iter_mut().for_each(|item| self.mark(item)),
            Value::Map(map) => map.values_mut().for_each(|item| self.mark(item)),
            Value::String(text) if self.0.iter().any(|secret| text.contains(secret)) => {
                *value = std::mem::take(value).into_secret();
            }
            Value::Number(number) if self.0.contains(&number.to_string()) => {
                *value = std::mem::take(value).into_secret();
            }
            _ => {}
        }
    }

    pub fn mark_observed(&self, observed: &mut Observed) {
        if !self.0.is_empty() {
            let Observed { physical_id, reference, attributes, memo, parts, .. } = observed;
            parts.iter_mut().for_each(|part| self.mark(&mut part.physical_id));
            [physical_id, reference, attributes, memo].into_iter().for_each(|value| self.mark(value));
        }
    }

    pub fn mask_fault(&self, fault: &mut Fault) {
        fault.message = self.mask(&fault.message);
        fault.detail = fault.detail.as_deref().map(|detail| self.mask(detail));
    }

    pub fn redact_note(&self, note: &mut Note) {
        let (part, text) = match note {
            Note::Message(message) => (None, Some(message)),
            Note::Part { part, reason, .. } => (Some(part), reason.as_mut()),
            Note::InDoubt { part, cause } => (Some(part), Some(cause)),
            // A reading is marked where it is compared.
            Note::Read(_) | Note::ReadBack { .. } => (None, None),
            // These are addresses and ids that the service chose.
            Note::Attributes { .. } => (None, None),
        };
        part.into_iter().for_each(|part| self.mark(&mut part.physical_id));
        text.into_iter().for_each(|text| *text = self.mask(text));
    }

    pub fn redact(&self, outcome: &mut Outcome) {
        match outcome {
            Outcome::Applied(observed) | Outcome::Replaced(observed) => self.mark_observed(observed),
            Outcome::Partial(observed, fault) => {
                observed.iter_mut().for_each(|observed| self.mark_observed(observed));
                self.mask_fault(fault);
            }
            Outcome::Refused(fault) | Outcome::Unknown(fault) => self.mask_fault(fault),
            Outcome::Gone => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_whole_by_the_line_and_escaped() {
        let key = Value::from("-----BEGIN-----\nMIIE\"vQIBADAN\n-----END-----").into_secret();
        let secrets = Secrets::within([&key]);
        assert_eq!(secrets.mask("bad key: MIIE\"vQIBADAN"), "bad key: ****");
        assert_eq!(secrets.mask(&format!("got {}", key.expose())), "got \"****\"");
    }

    #[test]
    fn only_the_outputs_that_repeat_a_secret_are_marked() {
        let secrets = Secrets::within([&Value::from("hunter2").into_secret()]);
        let mut observed = Observed::new("db-1").with("Url", "postgres://me:hunter2@db").with("Port", "5432");
        secrets.mark_observed(&mut observed);
        assert_eq!(observed.attributes.masked(), serde_json::json!({"Url": MASK, "Port": "5432"}));
        assert!(!observed.physical_id.has_secret());
    }
}
