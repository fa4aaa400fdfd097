//! An error, with its code on the wire.

use axum::http::StatusCode;
use belay_engine::{ApiErrorCode, Error, Rejection, StoreError};

use super::wording;
use crate::problem::HttpError;

pub(super) type Result<T> = std::result::Result<T, ApiError>;

#[derive(Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> ApiError {
        ApiError { status, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, "ValidationError", message)
    }

    pub fn access_denied(message: impl Into<String>) -> ApiError {
        ApiError::new(StatusCode::FORBIDDEN, "AccessDenied", message)
    }

    /// The cause names files and keys, so it is for the operator alone.
    pub fn internal(cause: &dyn std::fmt::Display) -> ApiError {
        tracing::error!("{cause}");
        ApiError::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "InternalFailure",
            "the server could not do this; its log says why",
        )
    }
}

impl From<HttpError> for ApiError {
    fn from(problem: HttpError) -> ApiError {
        ApiError::new(problem.status, "InvalidRequest", problem.body["error"].as_str().unwrap_or_default())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> ApiError {
        match &error {
            Error::Template(findings) => ApiError::invalid(wording::refusal(findings)),
            Error::NoSuchStack(name) => ApiError::invalid(format!("Stack [{name}] does not exist")),
            Error::Refused { message, hint: Some(hint) } if !hint.is_empty() => {
                ApiError::invalid(format!("{message}; {hint}"))
            }
            Error::Capability(_) => {
                ApiError::new(StatusCode::BAD_REQUEST, "InsufficientCapabilitiesException", error.to_string())
            }
            Error::Denied(denial, message) => {
                let (status, code) = on_the_wire(*denial);
                ApiError::new(status, code, message)
            }
            Error::Rejected(Rejection::Protected { stack }) => ApiError::invalid(format!(
                "Stack [{stack}] cannot be deleted while TerminationProtection is enabled"
            )),
            Error::Rejected(rejection @ (Rejection::Nested { .. } | Rejection::Held { .. })) => {
                ApiError::invalid(format!("{rejection}; {}", rejection.hint().unwrap_or_default()))
            }
            Error::Refused { .. } | Error::Rejected(_) => ApiError::invalid(error.to_string()),
            Error::Store(StoreError::Unreachable(_)) => ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                "the server cannot reach its store; try again",
            ),
            Error::Store(_) | Error::Interrupted { .. } => ApiError::internal(&error),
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
