//! Deletes a resource that the subject provably owns.

use belay_core::provider::{Fault, Outcome, Ownership};

use belay_schema::HandlerKind;

use super::direct_delete::DirectDelete;
use super::reader::ResourceReader;
use super::request_error::{ErrorCause, Retries};
use super::requests::{RequestResult, RequestRunner, WriteRequest};
use super::shared_lists::lists_rule;
use crate::base::Result;
use crate::ec2::lambda_interfaces::clear_away;

/// `before` is what must succeed first. `Err` if there is no telling what became of the resource.
pub async fn delete(
    requests: &mut RequestRunner<'_>,
    before: impl Future<Output = Result<()>> + Send,
) -> Result<Outcome> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let Some(identifier) = reader.recorded() else {
        return Ok(Outcome::Refused(Fault::permanent("belay has no record of its identifier")));
    };
    if !requests.is_open() && !requests.progress.is_direct {
        let checked = async {
            if is_listed_by_its_group(reader).await? {
                return Ok(false);
            }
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
    match DirectDelete::of(resource_type, &s.subject.inputs, &identifier).filter(|_| !requests.is_open()) {
        Some(direct) => remove_directly(requests, &direct, &identifier).await,
        None => remove(requests, &identifier).await,
    }
}

/// A rule that is a resource of its own has to stay while its security group asks for it too.
async fn is_listed_by_its_group(ResourceReader { s, resource_type }: ResourceReader<'_>) -> Result<bool> {
    let (type_name, rule) = (resource_type.type_name(), &s.subject.inputs);
    let is_rule = ["AWS::EC2::SecurityGroupEgress", "AWS::EC2::SecurityGroupIngress"].contains(&type_name);
    let Some(id) = rule.get("GroupId").filter(|_| is_rule) else { return Ok(false) };
    let groups = s.sharers(&["AWS::EC2::SecurityGroup"], &id.expose_text().unwrap_or_default()).await?;
    Ok(groups
        .iter()
        .any(|it| it.is_in_use && it.physical_id.same_as(id) && lists_rule(&it.inputs, type_name, rule)))
}

async fn remove_directly(
    requests: &mut RequestRunner<'_>,
    direct: &DirectDelete,
    identifier: &str,
) -> Result<Outcome> {
    let reader @ ResourceReader { s, resource_type } = requests.reader;
    let is_replay = std::mem::replace(&mut requests.progress.is_direct, true);
    requests.save().await?;
    match direct.send(&s.with().await?).await {
        Err(failure) if failure.may_have_landed() => return Err(failure),
        Err(_) if reader.is_gone(identifier).await? => return Ok(Outcome::Gone),
        Err(failure) if is_replay => return Ok(Outcome::Partial(None, failure.into())),
        Err(failure) => return Ok(Outcome::Refused(failure.into())),
        Ok(()) => {}
    }
    let mut poll = s.poll(resource_type.schema.timeout(HandlerKind::Delete), "it to go");
    while reader.find(identifier).await?.is_some() {
        poll.pause().await?;
    }
    Ok(Outcome::Gone)
}

/// Sends deletes until the resource is gone, or one fails for good.
pub async fn remove(requests: &mut RequestRunner<'_>, identifier: &str) -> Result<Outcome> {
    let reader = requests.reader;
    let (mut retries, mut began) = (Retries::of_delete(reader.s), requests.progress.ended > 0);
    loop {
        match requests.run(WriteRequest::Delete { identifier }).await? {
            RequestResult::Succeeded => return Ok(Outcome::Gone),
            RequestResult::Forgotten => match reader.ours(identifier).await? {
                Some(_) => began = true,
                None => return Ok(Outcome::Gone),
            },
            RequestResult::Failed(mut request_error) => {
                // A delete can report a failure although the resource has gone.
                match reader.is_gone(identifier).await {
                    Ok(true) => return Ok(Outcome::Gone),
                    Err(failure) if request_error.cause == ErrorCause::Missing => return Err(failure),
                    _ => {}
                }
                if request_error.cause == ErrorCause::Missing {
                    request_error.cause = ErrorCause::Busy;
                } else if request_error.cause == ErrorCause::InUse {
                    let type_name = reader.resource_type.type_name();
                    if let Err(failure) = clear_away(&reader.s.with().await?, type_name, identifier).await {
                        let cause = Fault::from(failure);
                        request_error.fault.detail =
                            Some(format!("Lambda's network interfaces may be why: {cause}"));
                    }
                }
                began |= request_error.began;
                if let Err(fault) = retries.pause(request_error).await {
                    return Ok(if began { Outcome::Partial(None, fault) } else { Outcome::Refused(fault) });
                }
            }
        }
        requests.advance();
    }
}
