//! Creates a resource once.
//!
//! 1. A name that the user chose is seen to be free first, where Cloud Control can show that.
//! 2. Another create is sent only when the last is known to have left nothing.
//! 3. The resource that a failed create names is ours only on [proof](super::leftover).

use belay_core::Value;
use belay_core::provider::{Fault, Outcome, Ownership};

use super::delete;
use super::leftover::{self, Leftover, identifier};
use super::model::{LiveResource, unread};
use super::quirks::{self, NAMED_BY};
use super::reader::{NameStatus, ResourceReader};
use super::request_error::Retries;
use super::requests::{RequestResult, RequestRunner, WriteRequest};
use crate::base::Result;

/// `Err` if there is no telling what exists.
pub async fn create(requests: &mut RequestRunner<'_>) -> Result<Outcome> {
    let reader = requests.reader;
    if !requests.is_open() && !reader.s.subject.named_by_belay {
        match settled_name(reader).await {
            Ok(NameStatus::Taken(live)) => return Ok(taken(reader, &live)),
            Ok(name) => requests.progress.was_absent = matches!(name, NameStatus::Free),
            Err(failure) => return Ok(Outcome::Refused(failure.into())),
        }
    }
    let state = desired_state(reader).expose().to_string();
    let mut retries = Retries::new(reader.s);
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
        let leftover = match leftover::after(requests, &request_error).await? {
            Leftover::Nothing => None,
            Leftover::Ours(identifier) => Some(identifier),

            Leftover::Foreign(fault) => {
                return Ok(Outcome::Refused(Fault {
                    message: format!("{}; {fault}", request_error.fault),
                    ..fault
                }));
            }
            Leftover::Unseen(named) => {
                let doubt = match named {
                    Some(identifier) => format!("nothing shows whether `{identifier}` is this create's work"),
                    None => "nothing shows whether the create left a resource".to_owned(),
                };
                let message = format!("{}; {doubt}, so nothing was deleted", request_error.fault);
                return Ok(Outcome::Unknown(Fault::permanent(message)));
            }
        };
        if let Err(fault) = retries.pause(request_error).await {
            return Ok(match leftover {
                Some(identifier) => Outcome::Partial(Some(unread(&identifier)), fault),
                None => Outcome::Refused(fault),
            });
        }
        requests.progress.leftover = leftover;
        requests.advance();
    }
}

/// A read may still show a resource that has just been deleted to make room.
async fn settled_name(reader: ResourceReader<'_>) -> Result<NameStatus> {
    let mut rereads = reader.s.rereads();
    loop {
        let name = reader.name().await?;
        if !matches!(name, NameStatus::Taken(_)) || !rereads.again().await? {
            return Ok(name);
        }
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
    let fault = match reader.find_new(&identifier).await {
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

/// Sending the create again could make a second resource, so only a read can settle it.
async fn settle_forgotten(requests: &mut RequestRunner<'_>) -> Result<Outcome> {
    const WHY: &str = "AWS no longer remembers the request that was to create it";
    let leftover = match identifier(requests) {
        Some(identifier) => leftover::at(requests, identifier).await?,
        // A failed create may have left an untagged resource.
        None => match leftover::search(requests.reader).await? {
            Leftover::Nothing => Leftover::Unseen(None),
            found => found,
        },
    };
    Ok(match leftover {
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
        Leftover::Unseen(_) => {
            Outcome::Unknown(Fault::permanent(format!("{WHY}: look for it in the account")))
        }
    })
}
