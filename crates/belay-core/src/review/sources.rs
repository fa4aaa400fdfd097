//! What a plan read from outside its template. Planning again with these reads none of it anew.

use std::collections::{BTreeMap, BTreeSet};

use belay_template::{Question, Value};
use serde::{Deserialize, Serialize};

use super::upload::Upload;
use crate::ids::Digest;
use crate::stored::is_default;

/// The answers to one resource's dynamic references, by the digest of each question.
pub type Resolved = BTreeMap<Digest, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sources {
    /// Included files, SSM parameters, availability zones and exports.
    #[serde(skip_serializing_if = "is_default")]
    pub answers: RecordedAnswers,
    /// The names of the exports that came from this store.
    #[serde(skip_serializing_if = "is_default")]
    pub imports: BTreeSet<String>,
    /// The dynamic references, by logical id.
    #[serde(skip_serializing_if = "is_default")]
    pub resolved: BTreeMap<String, Resolved>,
    /// Nested templates and the files of modules, by logical id.
    #[serde(skip_serializing_if = "is_default")]
    pub captured: BTreeMap<String, Value>,
    /// Local code, each under the hash of its content.
    #[serde(skip_serializing_if = "is_default")]
    pub uploads: Vec<Upload>,
    /// The same for each stack inside: by logical id, or in a stack set by account and region.
    #[serde(skip_serializing_if = "is_default")]
    pub members: BTreeMap<String, Sources>,
}

impl Sources {
    /// Whether anything was read that may be different by now. An export in use cannot be.
    pub fn may_change(&self) -> bool {
        self.answers.0.values().any(|answer| !answer.is_export)
            || !(self.resolved.is_empty() && self.captured.is_empty() && self.uploads.is_empty())
            || self.members.values().any(Sources::may_change)
    }
}

/// The key under which a lookup's result is recorded. It is a digest, since the name may be secret.
pub fn answer_key(question: &Question) -> Digest {
    Digest::of(&[&serde_json::json!(question).to_string()])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedAnswers(BTreeMap<Digest, RecordedAnswer>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RecordedAnswer {
    value: Value,
    /// The value is marked secret only for storage.
    #[serde(default, skip_serializing_if = "is_default")]
    is_sealed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_export: bool,
}

impl RecordedAnswers {
    /// An answer carries no mark if only its use makes it secret, as with a `NoEcho` parameter of an
    /// SSM type, or a `NoEcho` default in a document. Such an answer is stored encrypted all the same.
    pub fn record(&mut self, question: &Question, value: Value, template_has_secrets: bool) {
        let may_be_secret =
            template_has_secrets || value.expose_text().is_some_and(|text| text.contains("NoEcho"));
        let (is_sealed, is_export) =
            (may_be_secret && !value.has_secret(), matches!(question, Question::Export(_)));
        self.0.insert(
            answer_key(question),
            RecordedAnswer { value: value.secret_if(is_sealed), is_sealed, is_export },
        );
    }

    /// The answer as the lookup gave it.
    pub fn get(&self, question: &Question) -> Option<Value> {
        let RecordedAnswer { value, is_sealed, .. } = self.0.get(&answer_key(question))?;
        Some(if *is_sealed { value.expose().into() } else { value.clone() })
    }

    pub fn extend(&mut self, more: RecordedAnswers) {
        self.0.extend(more.0);
    }

    pub fn forget_exports(&mut self) {
        self.0.retain(|_, answer| !answer.is_export);
    }
}
