//! Takes one call to a known outcome: retries what may pass, and settles what is unknown.

use std::time::Duration;

use belay_core::provider::{BackoffKind, Context, Fault, Journaled, Outcome, Provider, Wait};

use super::call_context::CallContext;

/// The pauses between a call's retries add up to about this.
const RETRYING: Duration = Duration::from_secs(10);
/// And those between tries at settling it. After that its object is in doubt.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Approach {
    Perform,
    /// An earlier process may have begun it.
    Settle,
    /// And it is no longer wanted.
    SettleOnly,
}

pub(super) async fn until_known(
    provider: &dyn Provider,
    call: &Journaled,
    cx: &CallContext,
    approach: Approach,
) -> Outcome {
    let mut retrying = Wait::new(BackoffKind::Retry, RETRYING, "it to succeed");
    let mut settling = Wait::new(BackoffKind::Throttled, SETTLING, "its outcome");
    let mut is_unsettled = approach != Approach::Perform;
    // An earlier attempt may have created a resource, which a later refusal must not forget.
    let mut left = None;
    loop {
        let outcome = match (is_unsettled, cx.permit().await) {
            (true, Ok(())) => provider.settle(call, cx).await,
            (false, Ok(())) => provider.perform(call, cx).await,
            (true, Err(fault)) => Outcome::Unknown(fault),
            (false, Err(fault)) => Outcome::Refused(fault),
        };
        let outcome = match outcome {
            Outcome::Partial(observed, fault) => {
                let observed = observed.or(left.flatten());
                left = Some(observed.clone());
                Outcome::Partial(observed, fault)
            }
            Outcome::Refused(fault) if left.is_some() => Outcome::Partial(left.clone().flatten(), fault),
            outcome => outcome,
        };
        if cx.has_expired(&outcome).await {
            return outcome;
        }
        let wait = match &outcome {
            Outcome::Unknown(fault) if !is_unsettled || fault.may_pass() => &mut settling,
            Outcome::Refused(fault) | Outcome::Partial(_, fault)
                if fault.may_pass() && approach != Approach::SettleOnly =>
            {
                &mut retrying
            }
            _ => return outcome,
        };
        if cx.pause(wait).await.is_err() {
            return outcome;
        }
        is_unsettled = matches!(outcome, Outcome::Unknown(_));
    }
}

pub(super) fn without_provider(type_name: &str, approach: Approach) -> Outcome {
    let fault = Fault::permanent(format!("belay cannot act on a `{type_name}`"))
        .with_detail("deal with it yourself, then take it off the list with `belay orphans dismiss`");
    if approach == Approach::Perform { Outcome::Refused(fault) } else { Outcome::Unknown(fault) }
}
