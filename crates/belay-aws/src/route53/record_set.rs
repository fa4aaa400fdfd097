//! `AWS::Route53::RecordSet`. Cloud Control's create can overwrite someone else's record, and it cannot turn an
//! address into a CNAME.
//!
//! A record takes no tags. One is the subject's if its place was free just before belay wrote it, and it says what
//! belay wrote.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, Scope, TypeTraits};
use serde_json::json;

use super::record::{DnsRecord, canonical};
use super::zone::Zone;
use crate::base::{AwsFailure, AwsSession, AwsType, DirectCalls, QueryClient, Result, UpdateInputs};

/// The checkpoint that says that the place was free just before the change.
pub(super) const WAS_ABSENT: &str = "was-absent";
/// The properties that Route 53 does not keep with a record.
pub(super) const UNREAD: [&str; 3] = ["Comment", "HostedZoneId", "HostedZoneName"];

pub struct RecordSet;

impl AwsType for RecordSet {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[
        "AliasTarget",
        "CidrRoutingConfig",
        "Comment",
        "Failover",
        "GeoLocation",
        "GeoProximityLocation",
        "HealthCheckId",
        "HostedZoneId",
        "HostedZoneName",
        "MultiValueAnswer",
        "Name",
        "Region",
        "ResourceRecords",
        "SetIdentifier",
        "TTL",
        "Type",
        "Weight",
    ];

    fn traits() -> TypeTraits {
        TypeTraits::new("AWS::Route53::RecordSet", Scope::Account)
    }

    fn identity(inputs: &Value) -> Option<Value> {
        let zone = inputs.get("HostedZoneId").or(inputs.get("HostedZoneName"))?;
        let set = inputs.get("SetIdentifier").cloned().unwrap_or_else(|| "".into());
        Some(Value::List(vec![name(inputs), zone.clone(), inputs.get("Type")?.clone(), set]))
    }

    /// The old name answers until the commit.
    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        Vec::from_iter((!name(old).same_as(&name(new))).then(|| "Name".to_owned()))
    }

    fn foresee(inputs: &Value, _: Option<&Observed>, attribute: Option<&str>) -> Option<Value> {
        inputs.get(attribute.unwrap_or("Name")).cloned()
    }
}

#[async_trait]
impl DirectCalls for RecordSet {
    type Kind = RecordSet;

    async fn inspect(s: &AwsSession<'_, QueryClient>) -> Result<Option<Found>> {
        let inputs = &s.subject.inputs;
        let Some(zone) = Zone::of(s, inputs).await? else { return Ok(None) };
        let Some(live) = zone.find(&DnsRecord::of(inputs).key()).await? else { return Ok(None) };
        require_unclaimed(s, inputs).await?;
        let mut properties = live.properties(inputs);
        for (name, value) in UNREAD.iter().filter_map(|name| Some((name, inputs.get(name)?))) {
            properties[name] = json!(value.expose());
        }
        let ownership =
            if s.subject.observed.is_some() { s.ownership_by_record() } else { Ownership::Unmarked };
        Ok(Some(Found { ownership, observed: observed(&zone, inputs), properties: properties.into() }))
    }

    async fn create(s: &AwsSession<'_, QueryClient>) -> Result<Observed> {
        let inputs = &s.subject.inputs;
        let no_zone = || AwsFailure::permanent("no hosted zone has the name in `HostedZoneName`");
        let zone = Zone::of(s, inputs).await?.ok_or_else(no_zone)?;
        put(s, &zone, None, inputs).await
    }

    async fn update(s: &AwsSession<'_, QueryClient>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        let Some(zone) = Zone::of(s, &s.subject.inputs).await? else { return Ok(None) };
        let mut current = None;
        for (index, earlier) in update.earlier.iter().enumerate() {
            // An update that failed may have failed because its place was someone else's.
            let live = zone.find(&DnsRecord::of(earlier).key()).await?;
            current = live.filter(|live| index == 0 || live.answers_as(earlier));
            if current.is_some() {
                break;
            }
        }
        let wanted = DnsRecord::of(update.to);
        match current {
            Some(current) if current.key() == wanted.key() => {
                s.settle(s.is_unsettled());
                zone.change(&[("UPSERT", &wanted)], update.to).await?;
                Ok(Some(observed(&zone, update.to)))
            }
            None if s.cx.checkpoint().is_null() => Ok(None),
            current => put(s, &zone, current.as_ref(), update.to).await.map(Some),
        }
    }

    async fn delete(s: &AwsSession<'_, QueryClient>) -> Result<()> {
        let inputs = &s.subject.inputs;
        let Some(zone) = Zone::of(s, inputs).await?.filter(|_| s.subject.observed.is_some()) else {
            return Ok(());
        };
        let key = DnsRecord::of(inputs).key();
        let Some(live) = zone.find(&key).await? else { return Ok(()) };
        s.settle(s.is_unsettled());
        require_own(&live, inputs)?;
        match zone.change(&[("DELETE", &live)], inputs).await {
            Err(failure) if failure.is_refusal() && zone.find(&key).await?.is_none() => Ok(()),
            deleted => deleted,
        }
    }
}

pub(super) fn require_own(live: &DnsRecord, inputs: &Value) -> Result<()> {
    if live.leads_as(inputs) {
        return Ok(());
    }
    let message = format!(
        "`{}` no longer leads where belay pointed it, so it may be someone else's, and was left alone",
        name(inputs)
    );
    Err(Fault::permanent(message).with_detail("delete the record by hand if it is yours, or skip it").into())
}

/// For an import. A record that a group holds has no claim of its own in the store.
pub(super) async fn require_unclaimed(s: &AwsSession<'_, QueryClient>, record: &Value) -> Result<()> {
    if s.import_id().is_none() {
        return Ok(());
    }
    let (key, zone) = (DnsRecord::of(record).key(), s.subject.inputs.get("HostedZoneId"));
    for other in s
        .sharers(&["AWS::Route53::RecordSet", "AWS::Route53::RecordSetGroup"], key.name.trim_end_matches('.'))
        .await?
    {
        let records = other
            .inputs
            .get("RecordSets")
            .and_then(Value::as_list)
            .unwrap_or(std::slice::from_ref(&other.inputs));
        let is_elsewhere =
            zone.zip(other.inputs.get("HostedZoneId")).is_some_and(|(ours, theirs)| !ours.same_as(theirs));
        if other.is_in_use && !is_elsewhere && records.iter().any(|it| DnsRecord::of(it).key() == key) {
            return Err(AwsFailure::permanent(format!(
                "`{}` belongs to the stack `{}`",
                key.name, other.stack
            )));
        }
    }
    Ok(())
}

/// Writes the record at a place that must be free, and removes `former` in the same change.
async fn put(
    s: &AwsSession<'_, QueryClient>,
    zone: &Zone<'_>,
    former: Option<&DnsRecord>,
    inputs: &Value,
) -> Result<Observed> {
    let (wanted, made) = (DnsRecord::of(inputs), observed(zone, inputs));
    let was_absent = s.cx.checkpoint().same_as(&WAS_ABSENT.into());
    match zone.find(&wanted.key()).await? {
        Some(live) if was_absent && former.is_none() && live.answers_as(inputs) => return Ok(made),
        Some(_) => {
            s.found_nothing();
            return Err(Fault::not_ours(&made.physical_id.to_string(), &Ownership::Unmarked).into());
        }
        None => s.found_nothing(),
    }
    s.cx.save(WAS_ABSENT.into()).await?;
    // A rollback goes back to a place that was its own, and has just seen it free.
    let write = if s.undoing && former.is_some() { "UPSERT" } else { "CREATE" };
    let changes: Vec<_> =
        former.map(|former| ("DELETE", former)).into_iter().chain([(write, &wanted)]).collect();
    let changed = zone.change(&changes, inputs).await;
    match &changed {
        Err(_) if s.has_written() => s.report(made.clone()),
        // Someone else may have taken the place first, and a replay must not mistake their record for ours.
        Err(failure) if failure.is_refusal() && !was_absent => s.cx.save(Value::Null).await?,
        _ => {}
    }
    changed.map(|()| made)
}

fn name(inputs: &Value) -> Value {
    let name = inputs.get("Name").unwrap_or(&Value::Unknown);
    name.expose_text()
        .map_or(Value::Unknown, |text| Value::from(canonical(&text)).secret_if(name.has_secret()))
}

/// The id has the form of Cloud Control's.
fn observed(zone: &Zone<'_>, inputs: &Value) -> Observed {
    let key = DnsRecord::of(inputs).key();
    let id = [key.name.as_str(), &zone.id, &key.kind, &key.set].join("|");
    let reference = inputs.get("Name").cloned().unwrap_or_default();
    let id = Value::from(id).secret_if(reference.has_secret());
    Observed { reference, ..Observed::new(id) }.with("HostedZoneId", zone.id.as_str())
}
