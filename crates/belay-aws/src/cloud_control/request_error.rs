//! Says what a failed request means, and whether to send another.

use std::time::Duration;

use aws_sdk_cloudcontrol::types::ProgressEvent;
use belay_core::provider::{BackoffKind, Context, Fault, Wait};

use crate::base::AwsFailure;

const IAM_CATCHES_UP_WITHIN: Duration = Duration::from_secs(60);
const PASSES_WITHIN: Duration = Duration::from_secs(120);

/// Only the message shows that a role or profile is too new to be known.
const TOO_NEW: &[&str] = &[
    "cannot be assumed",
    "could not assume",
    "invalid iam instance profile",
    "invalid iaminstanceprofile",
    "invalid principal",
    "not authorized to assume",
    "not authorized to perform",
    "role does not have permissions",
    "unable to assume",
];
/// A resource that has just been deleted can hold on to a subnet or security group for a while.
const STILL_IN_USE: &[&str] =
    &["dependencyviolation", "has a dependent object", "has dependencies and cannot be"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCause {
    Taken,
    Missing,
    NotUpdatable,
    /// The error is likely to pass.
    Busy,
    IamLags,
    /// The handler was interrupted, and does not know what it did.
    CutOff,
    /// The request is invalid, so an earlier attempt would have been refused too.
    Invalid,
    Other,
}

pub struct RequestError {
    pub cause: ErrorCause,
    pub fault: Fault,
    /// The request was accepted, so its handler may have changed something.
    pub began: bool,
}

impl RequestError {
    pub fn refusal(failure: AwsFailure) -> RequestError {
        let fault = Fault::from(failure.clone());
        RequestError {
            cause: cause(|code| failure.is(&[&format!("{code}Exception")]), &fault.message),
            fault,
            began: false,
        }
    }

    pub fn failure(event: &ProgressEvent) -> RequestError {
        let code = event.error_code().map(|code| code.as_str());
        let label = code.or(event.operation_status().map(|status| status.as_str())).unwrap_or_default();
        let words: Vec<_> =
            event.status_message().unwrap_or("no reason was given").split_whitespace().collect();
        let message = format!("Cloud Control reported {label}: {}", words.join(" "));
        RequestError {
            cause: cause(|it| Some(it) == code, &message),
            fault: Fault::permanent(message),
            began: true,
        }
    }
}

/// Cloud Control reports the same error as an exception of the call, or later as an event's error code.
fn cause(is: impl Fn(&str) -> bool, message: &str) -> ErrorCause {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let among = |codes: &[&str]| codes.iter().any(|code| is(code));
    let caller_is_denied = says(&["user: arn:"]) && says(&["not authorized to perform"]);
    match () {
        () if is("AlreadyExists") || says(&["already exist"]) => ErrorCause::Taken,
        () if says(TOO_NEW) && !caller_is_denied => ErrorCause::IamLags,
        () if among(&["NotFound", "ResourceNotFound"]) => ErrorCause::Missing,
        () if is("NotUpdatable") => ErrorCause::NotUpdatable,
        () if among(&["ResourceConflict", "ServiceInternalError", "Throttling"]) || says(STILL_IN_USE) => {
            ErrorCause::Busy
        }
        () if among(&["NetworkFailure", "ServiceTimeout"]) => ErrorCause::CutOff,
        () if among(&["InvalidRequest", "TypeNotFound", "UnsupportedAction", "Validation"]) => {
            ErrorCause::Invalid
        }
        () => ErrorCause::Other,
    }
}

/// The bounds on one call's further requests.
pub struct Retries {
    iam: Wait,
    busy: Wait,
}

impl Retries {
    pub fn new() -> Retries {
        Retries {
            iam: Wait::new(BackoffKind::Retry, IAM_CATCHES_UP_WITHIN, "IAM to catch up"),
            busy: Wait::new(BackoffKind::Retry, PASSES_WITHIN, "it to pass"),
        }
    }

    /// Waits until another request is worth sending, or gives the fault to report.
    pub async fn pause(&mut self, request_error: RequestError, cx: &dyn Context) -> Result<(), Fault> {
        let wait = match request_error.cause {
            ErrorCause::IamLags => &mut self.iam,
            ErrorCause::Busy | ErrorCause::CutOff => &mut self.busy,
            _ => return Err(request_error.fault),
        };
        cx.pause(wait).await.map_err(|stop| Fault::new(stop.kind, format!("{}; {stop}", request_error.fault)))
    }
}
