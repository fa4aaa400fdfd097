//! Why the engine did not do what was asked.

use belay_core::model::Capability;
use belay_core::provider::Fault;
use belay_core::rules::Rejection;

use super::diagnostics::Diagnostics;

pub type Result<T> = std::result::Result<T, Error>;

/// All but `Interrupted` mean that the call changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} cannot be deployed", .0.name)]
    Template(Box<Diagnostics>),
    #[error("there is no stack `{0}`")]
    NoSuchStack(String),
    #[error("{message}")]
    Refused { message: String, hint: Option<String> },
    #[error("Requires capabilities : [{0}]")]
    Capability(Capability),
    /// In CloudFormation's words, which clients match on.
    #[error("{1}")]
    Denied(ApiErrorCode, String),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Store(belay_store::Error),
    /// The operation began, and this process cannot finish it.
    #[error("the operation on `{stack}` was interrupted: {cause}")]
    Interrupted { stack: String, cause: String },
}

/// The kinds of refusal that CloudFormation's API tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiErrorCode {
    Invalid,
    AlreadyExists,
    TokenInUse,
    NoSuchChangeSet,
    ChangeSetStatus,
    NoSuchSet,
    NoSuchInstance,
    NoSuchOperation,
    NoSuchStack,
    NameTaken,
    CreatedButModified,
    OperationInProgress,
    OperationIdTaken,
    StaleRequest,
    SetNotEmpty,
    InvalidOperation,
    LimitExceeded,
}

impl ApiErrorCode {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error::Denied(self, message.into())
    }
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Error {
        ApiErrorCode::Invalid.because(message)
    }

    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Error {
        Error::Refused { message: message.into(), hint: Some(hint.into()) }
    }

    pub(crate) fn stopped() -> Error {
        Error::Refused { message: "stopped before the operation began".into(), hint: None }
    }

    /// Whether another operation got to the stack first.
    pub fn is_race(&self) -> bool {
        matches!(self, Error::Rejected(rejection) if rejection.is_race())
    }

    /// As the fault of the resource that stands for the stack.
    pub(crate) fn into_fault(self) -> Fault {
        let Error::Template(findings) = &self else {
            return Fault::permanent(self.to_string()).with_detail(self.hint().unwrap_or_default());
        };
        let errors = findings.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        let lines: Vec<_> = errors.clone().map(|diagnostic| findings.brief(diagnostic)).collect();
        let hint = errors.take(1).filter_map(|diagnostic| diagnostic.hint.clone());
        let detail: Vec<_> = hint.chain(lines.iter().skip(1).cloned()).collect();
        Fault::permanent(lines.first().cloned().unwrap_or_else(|| self.to_string()))
            .with_detail(detail.join("\n"))
    }

    /// On one line, with a template's first faults.
    pub fn summary(&self) -> String {
        let Error::Template(findings) = self else { return self.to_string() };
        let errors = findings.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        errors.take(3).map(|error| findings.brief(error)).collect::<Vec<_>>().join("; ")
    }

    /// The way out.
    pub fn hint(&self) -> Option<String> {
        match self {
            Error::Template(_) | Error::Capability(_) | Error::Denied(..) => None,
            Error::NoSuchStack(_) => Some("`belay list` shows the stacks in this state".into()),
            Error::Refused { hint, .. } => hint.clone(),
            Error::Rejected(rejection) => rejection.hint(),
            Error::Store(error) => error.hint(),
            Error::Interrupted { stack, .. } => {
                Some(format!("nothing is lost: `belay recover {stack}` finishes it"))
            }
        }
    }
}

impl From<belay_store::Error> for Error {
    fn from(error: belay_store::Error) -> Error {
        match error {
            belay_store::Error::Rejected(rejection) => Error::Rejected(rejection),
            other => Error::Store(other),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error::Refused { message: fault.message, hint: fault.detail }
    }
}
