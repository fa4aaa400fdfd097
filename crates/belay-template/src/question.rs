//! What a template reads from outside itself. Binding only lists the lookups, and its caller performs them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::quoted::Quoted;
use crate::value::Value;

const PARAMETER_TYPE: &str = "AWS::SSM::Parameter";
const SECRET_TYPES: &str = "AWS::SecretsManager::";

/// One lookup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    /// The text exported under this name.
    Export(String),
    /// The list of a region's availability zones. An empty name means the stack's own region.
    Zones(String),
    /// The text of an SSM parameter. The name may end in `:VERSION` or `:LABEL`.
    Parameter { name: String, is_secure: bool },
    /// The whole text of a Secrets Manager secret.
    Secret { id: String, stage: Option<String>, version: Option<String> },
    /// The text at an S3 location or a local path.
    Document(String),
}

/// `Err` says why the lookup failed. [`Value::Unknown`] says that it cannot be known yet.
pub type Answer = Result<Value, String>;
pub type Answers = BTreeMap<Question, Answer>;

impl Question {
    pub fn is_secure(&self) -> bool {
        matches!(self, Question::Secret { .. } | Question::Parameter { is_secure: true, .. })
    }

    /// Whether deploying a resource of this type may change the answer.
    pub fn is_written_by(&self, type_name: &str) -> bool {
        match self {
            Question::Parameter { .. } => type_name == PARAMETER_TYPE,
            Question::Secret { .. } => type_name.starts_with(SECRET_TYPES),
            Question::Export(_) | Question::Zones(_) | Question::Document(_) => false,
        }
    }

    /// Whether it may change the answer to any question.
    pub fn may_be_written_by(type_name: &str) -> bool {
        type_name == PARAMETER_TYPE || type_name.starts_with(SECRET_TYPES)
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Question::Export(name) => write!(f, "the export {}", Quoted(name)),
            Question::Zones(_) => f.write_str("the availability zones"),
            Question::Parameter { name, .. } => write!(f, "the SSM parameter {}", Quoted(name)),
            Question::Secret { id, .. } => write!(f, "the secret {}", Quoted(id)),
            Question::Document(location) => Quoted(location).fmt(f),
        }
    }
}
