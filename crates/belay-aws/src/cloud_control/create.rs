//! Creates a resource once.
//!
//! 1. A name that the user chose is seen to be free first, where Cloud Control can show that.
//! 2. Another create is sent only when the last is known to have left nothing.
//! 3. The resource that a failed create names is ours only if its ownership tags or the journal prove it.

use belay_core::Value;
use belay_core::provider::{Fault, FaultKind, Outcome, Ownership};

use super::delete;
use super::model::{LiveResource, unread};
use super::quirks::{self, NAMED_BY};
use super::reader::{NameStatus, ResourceReader};
use super::request_error::{ErrorCause, RequestError, Retries};
use super::requests::{RequestResult, RequestRunner, WriteRequest};
use crate::base::Result;

/// What a create that did not succeed has left.
enum Leftover {
    Nothing,
    Ours(String),
    Foreign(Fault),
    Unseen,
}

/// `Err` if there is no telling what exists.
pub async fn create(requests: &mut RequestRunner<'_>) -> Result<Outcome> {
    let reader = requests.reader;
    if !requests.is_open() && !reader.s.subject.named_by_belay {
        match reader.name().await {
            Ok(NameStatus::Taken(live)) => return Ok(taken(reader, &live)),
            Ok(name) => requests.progress.was_absent = matches!(name, NameStatus::Free),
            Err(failure) => return Ok(Outcome::Refused(failure.into())),
        }
    }
    let state = desired_state(reader).expose().to_string();
    let mut retries = Retries::new();
    loop {
        if let Some(leftover) = requests.progress.leftover.clone() {
            if let Some(fault) = delete::remove(requests, &leftover).await?.fault() {
                let message = format!("the create failed, and what it left could not be deleted: {fault}");
                return Ok(Outcome::Partial(Some(unread(&leftover)), Fault::permanent(message)));
            }
            requests.progress.leftover = None;
            requests.advance();
        }
        let request_error = match requests.run(WriteRequest::Create { state: &state }).await? {
            RequestResult::Succeeded => return made(requests).await,
            RequestResult::Forgotten => return settle_forgotten(requests).await,
            RequestResult::Failed(request_error) => request_error,
        };
        let leftover = match leftover_after(requests, &request_error).await? {
            Leftover::Nothing => None,
            Leftover::Ours(identifier) => Some(identifier),
            Leftover::Foreign(fault) => return Ok(Outcome::Refused(fault)),
            Leftover::Unseen => return Ok(Outcome::Unknown(request_error.fault)),
        };
        if let Err(fault) = retries.pause(request_error, reader.s.cx).await {
            return Ok(match leftover {
                Some(identifier) => Outcome::Partial(Some(unread(&identifier)), fault),
                None => Outcome::Refused(fault),
            });
        }
        requests.progress.leftover = leftover;
        requests.advance();
    }
}

fn desired_state(ResourceReader { s, resource_type }: ResourceReader<'_>) -> Value {
    let mut state = s.subject.inputs.clone();
    let is_named_otherwise =
        quirks::of(NAMED_BY, resource_type.type_name()).is_some_and(|it| state.get(it).is_some());
    if let (Value::Map(map), Some(name)) = (&mut state, resource_type.facts.name_property)
        && is_named_otherwise
        && s.subject.named_by_belay
    {
        map.remove(name);
    }
    match resource_type.tags {
        Some(tags) => tags.adding(state, tags.entries_for(&s.subject.marks)),
        None => state,
    }
}

fn taken(ResourceReader { s, resource_type }: ResourceReader<'_>, live: &LiveResource) -> Outcome {
    match resource_type.marked(live, s.subject) {
        Ownership::Ours => Outcome::Partial(
            Some(unread(&live.identifier)),
            Fault::permanent("an earlier attempt left it behind"),
        ),
        ownership => Outcome::Refused(Fault::not_ours(&live.identifier, &ownership)),
    }
}

async fn made(requests: &RequestRunner<'_>) -> Result<Outcome> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let Some(identifier) = identifier(requests) else {
        return Ok(Outcome::Unknown(Fault::permanent(
            "Cloud Control reported success without an identifier",
        )));
    };
    let fault = match reader.find_consistent(&identifier).await {
        Ok(Some(live)) => {
            return Ok(match resource_type.marked(&live, s.subject) {
                // Some creates succeed by returning a resource that already exists, and this one did.
                ownership @ Ownership::Marked(_) => {
                    Outcome::Refused(Fault::not_ours(&identifier, &ownership))
                }
                _ => Outcome::Applied(resource_type.observed(&live, &s.subject.inputs)),
            });
        }
        Ok(None) => Fault::permanent("Cloud Control reported it created, but cannot find it"),
        Err(failure) => failure.into(),
    };
    Ok(Outcome::Partial(Some(unread(&identifier)), fault))
}

/// The identifier that Cloud Control reported, or else the one that the inputs decide.
fn identifier(requests: &RequestRunner<'_>) -> Option<String> {
    let ResourceReader { s, resource_type } = requests.reader;
    requests.progress.identifier.clone().or_else(|| resource_type.identifier(&s.subject.inputs, &s.place))
}

async fn leftover_after(requests: &RequestRunner<'_>, request_error: &RequestError) -> Result<Leftover> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let identifier = identifier(requests);
    if request_error.cause == ErrorCause::Taken {
        // The identifier names the resource that was there first.
        let live = match &identifier {
            Some(identifier) if resource_type.tags.is_some() => reader.guess(identifier).await?,
            _ => None,
        };
        return Ok(match live.filter(|live| resource_type.marked(live, s.subject) == Ownership::Ours) {
            Some(live) => Leftover::Ours(live.identifier),
            None => Leftover::Foreign(Fault::new(
                FaultKind::NotOurs,
                format!("{}; it was left alone", request_error.fault),
            )),
        });
    }
    let was_reported = requests.progress.identifier.is_some();
    match identifier {
        _ if !request_error.began => Ok(Leftover::Nothing),
        Some(identifier) if was_reported || request_error.cause != ErrorCause::Invalid => {
            leftover_of(requests, identifier).await
        }
        None if request_error.cause == ErrorCause::CutOff => Ok(Leftover::Unseen),
        _ => Ok(Leftover::Nothing),
    }
}

async fn leftover_of(requests: &RequestRunner<'_>, identifier: String) -> Result<Leftover> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let is_proven = requests.progress.was_absent
        || s.subject.named_by_belay
        || resource_type.identity(&s.subject.inputs).is_none();
    let ownership = match reader.find_consistent(&identifier).await {
        Ok(None) => return Ok(Leftover::Nothing),
        Ok(Some(live)) => resource_type.marked(&live, s.subject),
        // A half-made resource may be unreadable, and can still be deleted.
        Err(_) if is_proven => Ownership::Unmarked,
        Err(failure) => return Err(failure),
    };
    Ok(match ownership {
        Ownership::Marked(_) => Leftover::Foreign(Fault::not_ours(&identifier, &ownership)),
        Ownership::Unmarked if !is_proven => Leftover::Unseen,
        Ownership::Ours | Ownership::Unmarked => Leftover::Ours(identifier),
    })
}

/// Sending the create again could make a second resource, so only a read can settle it.
async fn settle_forgotten(requests: &mut RequestRunner<'_>) -> Result<Outcome> {
    const WHY: &str = "AWS no longer remembers the request that was to create it";
    let leftover_of = match identifier(requests) {
        Some(identifier) => leftover_of(requests, identifier).await?,
        None => search(requests.reader).await?,
    };
    Ok(match leftover_of {
        Leftover::Nothing => {
            requests.advance();
            requests.save().await?;
            Outcome::Refused(Fault::interrupted(format!("{WHY}, and it does not exist")))
        }
        Leftover::Ours(identifier) => Outcome::Partial(
            Some(unread(&identifier)),
            Fault::permanent(format!("{WHY}, so it may be half made")),
        ),
        Leftover::Foreign(fault) => Outcome::Refused(fault),
        Leftover::Unseen => Outcome::Unknown(Fault::permanent(format!("{WHY}: look for it in the account"))),
    })
}

/// Searches by the ownership tags. Finding nothing proves nothing, since a failed create may have left an
/// untagged resource.
async fn search(reader @ ResourceReader { s, resource_type }: ResourceReader<'_>) -> Result<Leftover> {
    if resource_type.tags.is_some() {
        for identifier in reader.identifiers().await? {
            let live = reader.guess(&identifier).await?;
            if live.is_some_and(|live| resource_type.marked(&live, s.subject) == Ownership::Ours) {
                return Ok(Leftover::Ours(identifier));
            }
        }
    }
    Ok(Leftover::Unseen)
}
