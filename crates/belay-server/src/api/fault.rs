//! An error, with its code on the wire.

use axum::http::StatusCode;
use belay_engine::{ApiErrorCode, Error, StoreError};

use super::wording;
use crate::problem::HttpError;

pub(super) type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub(super) struct Fault {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Fault {
        Fault { status, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Fault {
        Fault::new(StatusCode::BAD_REQUEST, "ValidationError", message)
    }

    pub fn access_denied(message: impl Into<String>) -> Fault {
        Fault::new(StatusCode::FORBIDDEN, "AccessDenied", message)
    }

    /// The cause names files and keys, so it is for the operator alone.
    pub fn internal(cause: &dyn std::fmt::Display) -> Fault {
        tracing::error!("{cause}");
        Fault::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "InternalFailure",
            "the server could not do this; its log says why",
        )
    }
}

impl From<HttpError> for Fault {
    fn from(problem: HttpError) -> Fault {
        Fault::new(problem.status, "InvalidRequest", problem.body["error"].as_str().unwrap_or_default())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        match &error {
            Error::Template(findings) => Fault::invalid(wording::refusal(findings)),
            Error::NoSuchStack(name) => Fault::invalid(format!("Stack [{name}] does not exist")),
            Error::Refused { message, hint: Some(hint) } if !hint.is_empty() => {
                Fault::invalid(format!("{message}; {hint}"))
            }
            Error::Capability(_) => {
                Fault::new(StatusCode::BAD_REQUEST, "InsufficientCapabilitiesException", error.to_string())
            }
            Error::Denied(denial, message) => {
                let (status, code) = on_the_wire(*denial);
                Fault::new(status, code, message)
            }
            Error::Store(StoreError::Protected { stack }) => Fault::invalid(format!(
                "Stack [{stack}] cannot be deleted while TerminationProtection is enabled"
            )),
            Error::Refused { .. }
            | Error::Store(
                StoreError::Busy { .. }
                | StoreError::Interrupted { .. }
                | StoreError::Stale(_)
                | StoreError::PlanUsed
                | StoreError::OtherHost { .. }
                | StoreError::Export(_),
            ) => Fault::invalid(error.to_string()),
            Error::Store(StoreError::Unreachable(_)) => Fault::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                "the server cannot reach its store; try again",
            ),
            Error::Store(_) | Error::CutOff { .. } => Fault::internal(&error),
        }
    }
}

fn on_the_wire(denial: ApiErrorCode) -> (StatusCode, &'static str) {
    let (bad, missing, conflict) = (StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::CONFLICT);
    match denial {
        ApiErrorCode::Invalid => (bad, "ValidationError"),
        ApiErrorCode::AlreadyExists => (bad, "AlreadyExistsException"),
        ApiErrorCode::TokenInUse => (bad, "TokenAlreadyExistsException"),
        ApiErrorCode::NoSuchChangeSet => (missing, "ChangeSetNotFound"),
        ApiErrorCode::ChangeSetStatus => (bad, "InvalidChangeSetStatus"),
        ApiErrorCode::NoSuchSet => (missing, "StackSetNotFoundException"),
        ApiErrorCode::NoSuchInstance => (missing, "StackInstanceNotFoundException"),
        ApiErrorCode::NoSuchOperation => (missing, "OperationNotFoundException"),
        ApiErrorCode::NoSuchStack => (missing, "StackNotFoundException"),
        ApiErrorCode::NameTaken => (conflict, "NameAlreadyExistsException"),
        ApiErrorCode::CreatedButModified => (conflict, "CreatedButModifiedException"),
        ApiErrorCode::OperationInProgress => (conflict, "OperationInProgressException"),
        ApiErrorCode::OperationIdTaken => (conflict, "OperationIdAlreadyExistsException"),
        ApiErrorCode::StaleRequest => (conflict, "StaleRequestException"),
        ApiErrorCode::SetNotEmpty => (conflict, "StackSetNotEmptyException"),
        ApiErrorCode::InvalidOperation => (bad, "InvalidOperationException"),
        ApiErrorCode::LimitExceeded => (bad, "LimitExceededException"),
    }
}
