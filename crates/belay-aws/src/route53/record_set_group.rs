//! `AWS::Route53::RecordSetGroup`: several records, changed in one batch. Each is proved as a single record is.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, Scope, TypeTraits};
use serde_json::json;

use super::record::DnsRecord;
use super::record_set::{UNREAD, WAS_ABSENT, require_own, require_unclaimed};
use super::zone::Zone;
use crate::base::{AwsFailure, AwsSession, AwsType, DirectCalls, QueryClient, Result, UpdateInputs};

const RECORDS: &str = "RecordSets";

pub struct RecordSetGroup;

impl AwsType for RecordSetGroup {
    type Client = QueryClient;

    const HONOURED: &[&str] = &["Comment", "HostedZoneId", "HostedZoneName", RECORDS];

    fn traits() -> TypeTraits {
        TypeTraits::new("AWS::Route53::RecordSetGroup", Scope::Account)
    }
}

#[async_trait]
impl DirectCalls for RecordSetGroup {
    type Kind = RecordSetGroup;

    async fn inspect(s: &AwsSession<'_, QueryClient>) -> Result<Option<Found>> {
        let inputs = &s.subject.inputs;
        let Some(zone) = Zone::of(s, inputs).await?.filter(|_| s.subject.observed.is_some()) else {
            return Ok(None);
        };
        let mut live = Vec::new();
        for record in records(inputs) {
            if let Some(found) = zone.find(&DnsRecord::of(record).key()).await? {
                require_unclaimed(s, record).await?;
                live.push(with_unread(found.properties(record), record));
            }
        }
        if live.is_empty() && !records(inputs).is_empty() {
            return Ok(None);
        }
        let properties = with_unread(json!({RECORDS: live}), inputs).into();
        Ok(Some(Found { ownership: s.ownership_by_record(), observed: observed(s, &zone), properties }))
    }

    async fn create(s: &AwsSession<'_, QueryClient>) -> Result<Observed> {
        let no_zone = || AwsFailure::permanent("no hosted zone has the name in `HostedZoneName`");
        let zone = Zone::of(s, &s.subject.inputs).await?.ok_or_else(no_zone)?;
        converge(s, &zone, &[], &s.subject.inputs).await
    }

    async fn update(s: &AwsSession<'_, QueryClient>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        let Some(zone) = Zone::of(s, &s.subject.inputs).await? else { return Ok(None) };
        converge(s, &zone, &update.earlier, update.to).await.map(Some)
    }

    async fn delete(s: &AwsSession<'_, QueryClient>) -> Result<()> {
        let Some(zone) = Zone::of(s, &s.subject.inputs).await?.filter(|_| s.subject.observed.is_some())
        else {
            return Ok(());
        };
        converge(s, &zone, &[&s.subject.inputs], &Value::Null).await.map(drop)
    }
}

/// `earlier` are the recorded inputs, and then those of any update that failed.
async fn converge(
    s: &AwsSession<'_, QueryClient>,
    zone: &Zone<'_>,
    earlier: &[&Value],
    to: &Value,
) -> Result<Observed> {
    let mut own: Vec<DnsRecord> = Vec::new();
    for (index, inputs) in earlier.iter().enumerate() {
        for record in records(inputs) {
            let key = DnsRecord::of(record).key();
            if own.iter().all(|it| it.key() != key) {
                own.extend(zone.find(&key).await?.filter(|live| index == 0 || live.answers_as(record)));
            }
        }
    }
    let was_absent = s.cx.checkpoint().same_as(&WAS_ABSENT.into());
    let wanted = Vec::from_iter(records(to).iter().map(DnsRecord::of));
    let mut changes = Vec::from_iter(
        own.iter().filter(|old| wanted.iter().all(|new| new.key() != old.key())).map(|old| ("DELETE", old)),
    );
    for (_, old) in &changes {
        let declared = earlier
            .iter()
            .flat_map(|inputs| records(inputs))
            .filter(|it| DnsRecord::of(it).key() == old.key());
        declared.map(|record| require_own(old, record)).reduce(Result::or).transpose()?;
    }
    for (record, declared) in wanted.iter().zip(records(to)) {
        match own.iter().find(|old| old.key() == record.key()) {
            Some(old) if old.answers_as(declared) => {}
            Some(_) => changes.push(("UPSERT", record)),
            None => match zone.find(&record.key()).await? {
                None => changes.push(("CREATE", record)),
                Some(live) if was_absent && live.answers_as(declared) => {}
                Some(_) => {
                    s.found_nothing();
                    return Err(Fault::not_ours(&record.key().name, &Ownership::Unmarked).into());
                }
            },
        }
    }
    let made = observed(s, zone);
    if changes.is_empty() {
        return Ok(made);
    }
    // A batch lands whole or not at all, so an earlier attempt has done nothing.
    s.found_nothing();
    s.cx.save(WAS_ABSENT.into()).await?;
    let changed = zone.change(&changes, to).await;
    match &changed {
        Err(_) if s.has_written() => s.report(made.clone()),
        Err(failure) if failure.is_refusal() && !was_absent => s.cx.save(Value::Null).await?,
        _ => {}
    }
    changed.map(|()| made)
}

fn records(inputs: &Value) -> &[Value] {
    inputs.get(RECORDS).and_then(Value::as_list).unwrap_or_default()
}

fn with_unread(mut properties: serde_json::Value, inputs: &Value) -> serde_json::Value {
    for (name, value) in UNREAD.iter().filter_map(|name| Some((name, inputs.get(name)?))) {
        properties[name] = value.expose();
    }
    properties
}

/// Route 53 knows of no group, so its id is made up.
fn observed(s: &AwsSession<'_, QueryClient>, zone: &Zone<'_>) -> Observed {
    s.made_up_id().with("HostedZoneId", zone.id.as_str())
}
