//! Deletes a resource that the subject provably owns.

use belay_core::provider::{Fault, Outcome, Ownership};

use super::reader::ResourceReader;
use super::request_error::{ErrorCause, Retries};
use super::requests::{RequestResult, RequestRunner, WriteRequest};
use crate::base::Result;

/// `before` is what must succeed first. `Err` if there is no telling what became of the resource.
pub async fn delete(
    requests: &mut RequestRunner<'_>,
    before: impl Future<Output = Result<()>> + Send,
) -> Result<Outcome> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let Some(identifier) = reader.recorded() else {
        return Ok(Outcome::Refused(Fault::permanent("belay has no record of its identifier")));
    };
    if !requests.is_open() {
        let checked = async {
            let exists = resource_type.tags.is_none() || reader.ours(&identifier).await?.is_some();
            if exists { before.await.map(|()| true) } else { Ok(false) }
        };
        match checked.await {
            Ok(true) => {}
            Ok(false) => return Ok(Outcome::Gone),
            Err(failure) => return Ok(Outcome::Refused(failure.into())),
        }
    } else if resource_type.tags.is_some()
        && let Some(live) = reader.guess(&identifier).await?
        // A service can drop the tags before the resource, so only another object's tags prove that ours is
        // gone.
        && matches!(resource_type.marked(&live, s.subject), Ownership::Marked(_))
    {
        return Ok(Outcome::Gone);
    }
    remove(requests, &identifier).await
}

/// Sends deletes until the resource is gone, or one fails for good.
pub async fn remove(requests: &mut RequestRunner<'_>, identifier: &str) -> Result<Outcome> {
    let reader = requests.reader;
    let (mut retries, mut began) = (Retries::new(), requests.progress.ended > 0);
    loop {
        match requests.run(WriteRequest::Delete { identifier }).await? {
            RequestResult::Succeeded => return Ok(Outcome::Gone),
            RequestResult::Forgotten => match reader.ours(identifier).await? {
                Some(_) => began = true,
                None => return Ok(Outcome::Gone),
            },
            RequestResult::Failed(mut request_error) => {
                if request_error.cause == ErrorCause::Missing {
                    if reader.find_consistent(identifier).await?.is_none() {
                        return Ok(Outcome::Gone);
                    }
                    request_error.cause = ErrorCause::Busy;
                }
                began |= request_error.began;
                if let Err(fault) = retries.pause(request_error, reader.s.cx).await {
                    return Ok(if began { Outcome::Partial(None, fault) } else { Outcome::Refused(fault) });
                }
            }
        }
        requests.advance();
    }
}
