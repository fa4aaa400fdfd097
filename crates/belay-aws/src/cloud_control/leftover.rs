//! Finds out what a create that did not succeed has left.
//!
//! The identifier that Cloud Control reports may name a resource that was there before, so it proves nothing. These
//! do: the ownership tags, a name that belay generated, a look before the create, and a parent that is new itself.

use belay_core::Value;
use belay_core::provider::{Fault, FaultKind, Ownership};

use super::model::LiveResource;
use super::reader::ResourceReader;
use super::request_error::{ErrorCause, RequestError};
use super::requests::RequestRunner;
use super::resource_type::is_equivalent;
use crate::base::Result;

/// Reading more resources than this, to find one by its tags, would hold the rollback up for too long.
const MOST_SEARCHED: usize = 500;

pub enum Leftover {
    Nothing,
    Ours(String),
    Foreign(Fault),
    /// There is no telling. It may be the resource with this identifier.
    Unseen(Option<String>),
}

/// The identifier that Cloud Control reported, or else the one that the inputs decide.
pub fn identifier(requests: &RequestRunner<'_>) -> Option<String> {
    let ResourceReader { s, resource_type } = requests.reader;
    requests.progress.identifier.clone().or_else(|| resource_type.identifier(&s.subject.inputs, &s.place))
}

pub async fn after(requests: &RequestRunner<'_>, error: &RequestError) -> Result<Leftover> {
    if error.cause == ErrorCause::Taken {
        return after_taken(requests, error).await;
    }
    let was_reported = requests.progress.identifier.is_some();
    let was_refused =
        matches!(error.cause, ErrorCause::Invalid | ErrorCause::IamLags | ErrorCause::Throttled);
    match identifier(requests) {
        _ if !error.began => Ok(Leftover::Nothing),
        Some(identifier) if was_reported || error.cause != ErrorCause::Invalid => {
            at(requests, identifier).await
        }
        _ if was_refused => Ok(Leftover::Nothing),
        _ => Ok(match search(requests.reader).await? {
            Leftover::Unseen(_) if !error.may_have_left_something() => Leftover::Nothing,
            found => found,
        }),
    }
}

/// A handler that retries inside can make its resource, and then find the name taken by that.
async fn after_taken(requests: &RequestRunner<'_>, error: &RequestError) -> Result<Leftover> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let foreign = || Leftover::Foreign(Fault::new(FaultKind::NotOurs, "it was left alone"));
    let identifier = identifier(requests);
    let live = match &identifier {
        Some(identifier) => reader.guess(identifier).await?,
        None => None,
    };
    let Some(live) = live else {
        return Ok(match if error.began { search(reader).await? } else { Leftover::Nothing } {
            Leftover::Nothing => foreign(),
            found => found,
        });
    };
    let is_named_as_ours =
        s.subject.named_by_belay && identifier == resource_type.identifier(&s.subject.inputs, &s.place);
    Ok(match resource_type.marked(&live, s.subject) {
        Ownership::Ours => Leftover::Ours(live.identifier),
        Ownership::Unmarked if error.began && is_named_as_ours => Leftover::Ours(live.identifier),
        Ownership::Unmarked
            if error.began && resource_type.tags.is_none() && !contradicts(&live, &s.subject.inputs) =>
        {
            Leftover::Unseen(identifier)
        }
        _ => foreign(),
    })
}

pub async fn at(requests: &RequestRunner<'_>, identifier: String) -> Result<Leftover> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let foreseen = resource_type.identifier(&s.subject.inputs, &s.place);
    let is_the_one_asked_for = foreseen.is_none_or(|foreseen| foreseen.eq_ignore_ascii_case(&identifier));
    let is_proven = is_the_one_asked_for && (requests.progress.was_absent || s.subject.named_by_belay);
    let shows_tags = |live: &LiveResource| {
        is_proven
            || resource_type.tags.is_none()
            || resource_type.marked(live, s.subject) != Ownership::Unmarked
    };
    let live = match reader.find_until(&identifier, shows_tags).await {
        Ok(Some(live)) => live,
        Ok(None) => return Ok(Leftover::Nothing),
        // A half-made resource may be unreadable, and can still be deleted.
        Err(failure) if failure.is_refusal() && is_proven => return Ok(Leftover::Ours(identifier)),
        Err(failure) => return Err(failure),
    };
    Ok(match resource_type.marked(&live, s.subject) {
        Ownership::Ours => Leftover::Ours(identifier),
        Ownership::Unmarked if !contradicts(&live, &s.subject.inputs) => {
            if is_proven || has_new_parent(reader, &live) {
                Leftover::Ours(identifier)
            } else {
                Leftover::Unseen(Some(identifier))
            }
        }
        Ownership::Unmarked if s.subject.named_by_belay => Leftover::Unseen(Some(identifier)),
        ownership => Leftover::Foreign(Fault::not_ours(&identifier, &ownership)),
    })
}

/// Whether the resource refers to other resources than the inputs do.
fn contradicts(live: &LiveResource, inputs: &Value) -> bool {
    let mut references = inputs.as_map().into_iter().flatten().filter(|(name, _)| name.ends_with("Id"));
    references.any(|(name, declared)| {
        // An alias comes back as the ARN that it stands for.
        let read =
            live.model.get(name).filter(|it| it.expose_text().is_some_and(|text| !text.starts_with("arn:")));
        read.is_some_and(|read| !is_equivalent(read, declared))
    })
}

/// What can only ever belong to a resource that this operation has created was not there before.
fn has_new_parent(ResourceReader { s, resource_type }: ResourceReader<'_>, live: &LiveResource) -> bool {
    let new = s.cx.recent_writes().new_dependencies;
    let mut fixed =
        resource_type.schema.create_only().iter().filter_map(|pointer| live.model.get(&pointer[0]));
    fixed.any(|parent| new.iter().any(|id| id.same_as(parent)))
}

/// Searches by the ownership tags.
pub async fn search(reader @ ResourceReader { s, resource_type }: ResourceReader<'_>) -> Result<Leftover> {
    if resource_type.tags.is_none() {
        return Ok(Leftover::Unseen(None));
    }
    let identifiers = match reader.identifiers().await {
        Ok(identifiers) if identifiers.len() <= MOST_SEARCHED => identifiers,
        Err(failure) if !failure.is_refusal() => return Err(failure),
        _ => return Ok(Leftover::Unseen(None)),
    };
    for identifier in identifiers {
        let live = reader.guess(&identifier).await?;
        if live.is_some_and(|live| resource_type.marked(&live, s.subject) == Ownership::Ours) {
            return Ok(Leftover::Ours(identifier));
        }
    }
    let is_born_tagged = resource_type.schema.tagging().is_some_and(|tagging| tagging.on_create);
    Ok(if is_born_tagged { Leftover::Nothing } else { Leftover::Unseen(None) })
}
