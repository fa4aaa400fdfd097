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
    /// The text of another stack's output.
    StackOutput { stack: String, output: String, region: Option<String>, role_arn: Option<String> },
    /// The list of the ids of a parameter type's resources, or of one attribute of each. No `ids` means all.
    Resources { parameter_type: String, ids: Vec<String>, attribute: Option<String> },
    /// The JSON that a transform makes of a fragment.
    Transform(Box<TransformCall>),
}

/// A call of a macro, or of `AWS::Serverless`. All but the name is JSON, and may hold secrets.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransformCall {
    pub name: String,
    pub fragment: String,
    /// The call's own `Parameters`.
    pub params: String,
    /// The template's parameters, as far as they are known.
    pub parameter_values: String,
}

impl TransformCall {
    pub const SERVERLESS: &str = "AWS::Serverless-2016-10-31";
}

impl fmt::Debug for TransformCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransformCall").field("name", &self.name).finish_non_exhaustive()
    }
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
            _ => false,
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
            Question::StackOutput { stack, output, .. } => {
                write!(f, "the output {} of the stack {}", Quoted(output), Quoted(stack))
            }
            Question::Resources { parameter_type, .. } => {
                write!(f, "the account's {}", Quoted(parameter_type))
            }
            Question::Transform(call) => write!(f, "the transform {}", Quoted(&call.name)),
            Question::Document(location) => Quoted(location).fmt(f),
        }
    }
}
