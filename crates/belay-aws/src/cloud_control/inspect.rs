//! Finds the resource that a subject names, for a plan, a drift check or an import.

use belay_core::arn::Arn;
use belay_core::provider::Found;

use super::identifier::has_part;
use super::model::LiveResource;
use super::reader::{NameStatus, ResourceReader};
use super::resource_type::{at, keys};
use crate::base::Result;

pub async fn inspect(reader: ResourceReader<'_>) -> Result<Option<Found>> {
    let (subject, resource_type) = (reader.s.subject, reader.resource_type);
    // A resource that this provider has read always has attributes.
    let was_read = subject.observed.as_ref().is_some_and(|observed| !observed.attributes.is_null());
    let live = match reader.recorded() {
        Some(identifier) if was_read => reader.find(&identifier).await?,
        Some(given) => as_given(reader, &given).await?,
        None => match reader.name().await? {
            NameStatus::Taken(live) => Some(live),
            NameStatus::Free | NameStatus::Unseen => None,
        },
    };
    Ok(live.map(|live| Found {
        ownership: resource_type.ownership(&live, subject),
        observed: resource_type.observed(&live, &subject.inputs),
        properties: resource_type.properties(&live, subject),
    }))
}

/// `given` may be the identifier, what `Ref` gives, or the ARN.
async fn as_given(reader: ResourceReader<'_>, given: &str) -> Result<Option<LiveResource>> {
    let (s, resource_type) = (reader.s, reader.resource_type);
    if let Some(identifier) = resource_type.completed(given, &s.subject.inputs, &s.place) {
        return reader.find(&identifier).await;
    }
    let pointers = resource_type.schema.primary_identifier();
    if let Some(mut live) = reader.guess(given).await? {
        // Some handlers take a name for an ARN, and one resource must have one physical id.
        if let [pointer] = pointers
            && let Some(own) = at(&live.model, pointer).and_then(|value| value.expose_text())
        {
            live.identifier = own.into_owned();
        }
        return Ok(Some(live));
    }
    if pointers.len() > 1 && !given.contains('|') {
        let matching: Vec<_> =
            reader.identifiers().await?.into_iter().filter(|it| has_part(it, given)).collect();
        return match &matching[..] {
            [only] => reader.find(only).await,
            _ => Ok(None),
        };
    }
    let Some(name) = Arn::parse(given).map(|arn| arn.name()) else {
        return Ok(None);
    };
    // The ARN may name a resource with the same name in another account or region.
    let has_arn = |live: &LiveResource| {
        keys([&live.model]).into_iter().any(|key| live.model.get(key) == Some(&given.into()))
    };
    Ok(reader.guess(name).await?.filter(has_arn))
}
