//! Replaces dynamic references with their recorded values, and notes which values are missing.

use belay_template::{Question, Value, resolve_dynamic_references};

use crate::model::DesiredState;
use crate::review::answer_key;

/// The logical id under which the lookups of a template's outputs are recorded. No real logical id is empty.
pub const OUTPUTS: &str = "";

/// A reference that has no value yet becomes unknown, and its lookup is added to `missing`.
pub(super) fn resolve(
    value: &mut Value,
    desired: &DesiredState,
    owner: &str,
    withholds_secrets: bool,
    missing: &mut Vec<Question>,
) -> Result<(), String> {
    resolve_dynamic_references(value, &mut |question| {
        if withholds_secrets && question.is_secure() {
            return None;
        }
        let answer = desired.resolved.get(owner).and_then(|answers| answers.get(&answer_key(question)));
        if answer.is_none() && !missing.contains(question) {
            missing.push(question.clone());
        }
        Some(Ok(answer.cloned().unwrap_or(Value::Unknown)))
    })
}
