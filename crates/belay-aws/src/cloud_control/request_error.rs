//! Says what a failed request means, and whether to send another.

use std::time::Duration;

use aws_sdk_cloudcontrol::Client;
use aws_sdk_cloudcontrol::types::ProgressEvent;
use belay_core::provider::{BackoffKind, Fault, Wait};

use crate::base::{AwsFailure, AwsSession, IamRetries, is_throttling, is_too_new};

const PASSES_WITHIN: Duration = Duration::from_secs(120);
/// API Gateway deletes one API in 30 s.
const THROTTLED_FOR: Duration = Duration::from_secs(600);
/// Lambda can take 40 minutes to release a network interface, and a cancelled change as long to end.
const IN_USE_FOR: Duration = Duration::from_secs(45 * 60);
/// However little lag is allowed for.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(5);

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
    Throttled,
    /// Something else still uses the resource.
    InUse,
    IamLags,
    /// The handler was interrupted, and does not know what it did.
    CutOff,
    /// The handler began, and stopped for good half way.
    Unfinished,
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
    /// Whether the handler may have made a resource without saying so.
    pub fn may_have_left_something(&self) -> bool {
        self.began && matches!(self.cause, ErrorCause::Taken | ErrorCause::CutOff | ErrorCause::Unfinished)
    }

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
            cause: cause(|it| it == label, &message),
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
    match () {
        () if is("AlreadyExists") || says(&["already exist"]) => ErrorCause::Taken,
        () if is("Throttling") || is_throttling(&message) => ErrorCause::Throttled,
        () if is_too_new(&message) => ErrorCause::IamLags,
        () if among(&["NotFound", "ResourceNotFound"]) => ErrorCause::Missing,
        () if is("NotUpdatable") => ErrorCause::NotUpdatable,
        () if says(STILL_IN_USE) => ErrorCause::InUse,
        () if is("ResourceConflict") || says(&["concurrent modification"]) => ErrorCause::Busy,
        // A handler's own copy of the credentials can run out, and the next request gets a new one.
        () if among(&["InvalidCredentials", "NetworkFailure", "ServiceInternalError", "ServiceTimeout"]) => {
            ErrorCause::CutOff
        }
        () if among(&["CANCEL_COMPLETE", "InternalFailure", "NotStabilized"])
            || says(&["status code: 5"]) =>
        {
            ErrorCause::Unfinished
        }
        () if among(&["InvalidRequest", "TypeNotFound", "UnsupportedAction", "Validation"]) => {
            ErrorCause::Invalid
        }
        () => ErrorCause::Other,
    }
}

/// The bounds on one call's further requests.
pub struct Retries<'a> {
    s: &'a AwsSession<'a, Client>,
    is_delete: bool,
    iam: IamRetries,
    busy: Wait,
    throttled: Wait,
    in_use: Wait,
}

impl<'a> Retries<'a> {
    pub fn new(s: &'a AwsSession<'a, Client>) -> Retries<'a> {
        let wait =
            |limit, what| Wait::new(BackoffKind::Retry, s.lag().of(limit).max(SHORTEST_PATIENCE), what);
        Retries {
            s,
            is_delete: false,
            iam: IamRetries::new(s.lag(), s.cx),
            busy: wait(PASSES_WITHIN, "it to pass"),
            throttled: Wait::new(BackoffKind::Retry, THROTTLED_FOR, "AWS to stop throttling"),
            in_use: wait(IN_USE_FOR, "it to be free"),
        }
    }

    pub fn of_delete(s: &'a AwsSession<'a, Client>) -> Retries<'a> {
        Retries { is_delete: true, ..Retries::new(s) }
    }

    /// Waits until another request is worth sending, or gives the fault to report.
    pub async fn pause(&mut self, RequestError { cause, fault, .. }: RequestError) -> Result<(), Fault> {
        let wait = match cause {
            ErrorCause::Throttled => {
                self.s.slow_down();
                &mut self.throttled
            }
            ErrorCause::InUse if self.is_delete => &mut self.in_use,
            ErrorCause::Busy if self.s.undoing => &mut self.in_use,
            ErrorCause::Busy | ErrorCause::CutOff | ErrorCause::InUse => &mut self.busy,
            ErrorCause::Taken | ErrorCause::NotUpdatable | ErrorCause::Unfinished => return Err(fault),
            ErrorCause::Missing | ErrorCause::Invalid | ErrorCause::Other if self.is_delete => {
                return Err(fault);
            }
            _ => return if self.iam.pause(&fault, self.s.cx).await { Ok(()) } else { Err(fault) },
        };
        self.s.cx.pause(wait).await.map_err(|stop| Fault::new(stop.kind, format!("{fault}; {stop}")))
    }
}
