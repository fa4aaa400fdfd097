//! Updates a resource with a patch against its live properties.

use belay_core::provider::{Fault, FaultKind, Outcome};

use super::model::LiveResource;
use super::patch::{Patch, PatchInputs};
use super::reader::ResourceReader;
use super::request_error::{ErrorCause, Retries};
use super::requests::{RequestResult, RequestRunner, WriteRequest};
use crate::base::Result;

const REPLACE_IT: &str = "AWS cannot make this change in place, and belay replaces only what its plan says it will: \
    to replace the resource, give it a new logical id, and a new name if it has one";

/// `Err` if there is no telling what became of the resource.
pub async fn update(requests: &mut RequestRunner<'_>, change: &PatchInputs<'_>) -> Result<Outcome> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let Some(identifier) = reader.recorded() else {
        return Ok(Outcome::Refused(Fault::permanent("belay has no record of its identifier")));
    };
    let (mut retries, mut began) = (Retries::new(s), requests.progress.ended > 0);
    let stopped = |began, fault| if began { Outcome::Partial(None, fault) } else { Outcome::Refused(fault) };
    let applied = |live: &LiveResource| Outcome::Applied(resource_type.observed(live, change.to));
    loop {
        let (live, patch) = match prepare(reader, &identifier, change, requests.is_open()).await {
            Ok(Some(prepared)) => prepared,
            Ok(None) => return Ok(Outcome::Gone),
            Err(failure) if requests.is_open() => return Err(failure),
            Err(failure) => return Ok(stopped(began, failure.into())),
        };
        if !patch.is_needed && !requests.is_open() {
            return Ok(applied(&live));
        }
        match requests.run(WriteRequest::Update { identifier: &identifier, patch: &patch.text() }).await? {
            RequestResult::Succeeded => {
                return Ok(match reader.find_consistent(&identifier).await {
                    Ok(live) => live.as_ref().map_or(Outcome::Gone, applied),
                    Err(failure) => Outcome::Partial(None, failure.into()),
                });
            }
            RequestResult::Forgotten => began = true,
            RequestResult::Failed(request_error) if request_error.cause == ErrorCause::NotUpdatable => {
                if resource_type.may_replace(&s.subject.inputs, change.to) {
                    return Ok(Outcome::Partial(
                        None,
                        Fault { kind: FaultKind::NotUpdatable, ..request_error.fault },
                    ));
                }
                return Ok(stopped(
                    began || request_error.began,
                    request_error.fault.with_detail(REPLACE_IT),
                ));
            }
            RequestResult::Failed(request_error) => {
                // The missing resource may be another one, which this one refers to.
                if request_error.cause == ErrorCause::Missing
                    && reader.find_consistent(&identifier).await?.is_none()
                {
                    return Ok(Outcome::Gone);
                }
                began |= request_error.began;
                if let Err(fault) = retries.pause(request_error).await {
                    return Ok(stopped(began, fault));
                }
            }
        }
        requests.advance();
    }
}

/// The resource and its patch, or `None` if it is gone.
async fn prepare(
    reader: ResourceReader<'_>,
    identifier: &str,
    change: &PatchInputs<'_>,
    is_open: bool,
) -> Result<Option<(LiveResource, Patch)>> {
    let patch = |live: &LiveResource| Patch::new(reader.resource_type, &live.model, change);
    // The open request may itself have removed the ownership tags.
    let found = if is_open && change.marks.is_none() {
        reader.find_consistent(identifier).await
    } else {
        reader.ours(identifier).await
    };
    let mut live = found?;
    if !is_open && live.as_ref().map(patch).is_some_and(|patch| patch.may_be_hidden_by_lag()) {
        live = reader.find_until(identifier, |live| patch(live).is_needed).await?;
    }
    let patch = live.as_ref().map(patch);
    Ok(live.zip(patch))
}
