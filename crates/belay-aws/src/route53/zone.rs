//! Requests about one hosted zone.

use std::time::Duration;

use belay_core::Value;
use reqwest::Method;

use super::record::{DnsRecord, RecordKey, canonical};
use crate::base::{Api, AwsFailure, AwsSession, QueryClient, Result, Route, Xml};

const VERSION: &str = Api::ROUTE53.version;
const NAMESPACE: &str = "https://route53.amazonaws.com/doc/2013-04-01/";
const IN_SYNC_WITHIN: Duration = Duration::from_secs(1800);

pub struct Zone<'a> {
    s: &'a AwsSession<'a, QueryClient>,
    pub id: String,
}

impl<'a> Zone<'a> {
    /// `None` if no zone has the name that `inputs` give.
    pub async fn of(s: &'a AwsSession<'a, QueryClient>, inputs: &Value) -> Result<Option<Zone<'a>>> {
        let zone = |id: &str| Zone { s, id: id.rsplit('/').next().unwrap_or(id).to_owned() };
        let text = |name| inputs.get(name).and_then(Value::expose_text);
        let recorded =
            s.subject.observed.as_ref().and_then(|it| it.attributes.get("HostedZoneId")?.expose_text());
        if let Some(id) = text("HostedZoneId").or(recorded) {
            return Ok(Some(zone(&id)));
        }
        let name = canonical(&text("HostedZoneName").unwrap_or_default());
        let route = Route {
            method: Method::GET,
            path: &[VERSION, "hostedzonesbyname"],
            query: &[("dnsname", &name)],
        };
        let answer = s.read(|| s.client.rest_xml(Api::ROUTE53, "ListHostedZonesByName", &route, "")).await?;
        let named = answer
            .list("HostedZones")
            .iter()
            .filter(|it| it.text_of("Name").map(canonical).as_ref() == Some(&name));
        match named.filter_map(|it| it.text_of("Id")).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [id] => Ok(Some(zone(id))),
            _ => {
                Err(AwsFailure::permanent("several hosted zones have that name: give `HostedZoneId` instead"))
            }
        }
    }

    pub async fn find(&self, key: &RecordKey) -> Result<Option<DnsRecord>> {
        let s = self.s;
        let mut query = vec![("name", key.name.as_str()), ("type", &key.kind), ("maxitems", "100")];
        query.extend((!key.set.is_empty()).then_some(("identifier", key.set.as_str())));
        let route =
            Route { method: Method::GET, path: &[VERSION, "hostedzone", &self.id, "rrset"], query: &query };
        let request = s.read(|| s.client.rest_xml(Api::ROUTE53, "ListResourceRecordSets", &route, ""));
        let answer = request.unless(&["NoSuchHostedZone"]).await?;
        let listed = answer.iter().flat_map(|answer| answer.list("ResourceRecordSets"));
        Ok(listed.cloned().map(DnsRecord).find(|record| record.key() == *key))
    }

    /// Makes all of the changes or none, and waits until the name servers have them.
    pub async fn change(&self, changes: &[(&str, &DnsRecord)], inputs: &Value) -> Result<()> {
        let s = self.s;
        let change = |(action, record): &(&str, &DnsRecord)| {
            Xml::parent("Change", [Xml::leaf("Action", *action), record.0.clone()])
        };
        let comment =
            inputs.get("Comment").and_then(Value::expose_text).map(|text| Xml::leaf("Comment", text));
        let batch = comment.into_iter().chain([Xml::parent("Changes", changes.iter().map(change))]);
        let body = Xml::parent("ChangeResourceRecordSetsRequest", [Xml::parent("ChangeBatch", batch)])
            .document(NAMESPACE);
        let route =
            Route { method: Method::POST, path: &[VERSION, "hostedzone", &self.id, "rrset", ""], query: &[] };
        let mut answer =
            s.write(|| s.client.rest_xml(Api::ROUTE53, "ChangeResourceRecordSets", &route, &body)).await?;
        let id = answer.find("Id").and_then(|id| id.text.rsplit('/').next()).unwrap_or_default().to_owned();
        let route = Route { method: Method::GET, path: &[VERSION, "change", &id], query: &[] };
        // Route 53 takes five requests a second.
        let mut poll =
            s.poll(IN_SYNC_WITHIN, "the name servers").at_least(s.lag().of(Duration::from_secs(5)));
        while answer.find("Status").is_some_and(|status| status.text == "PENDING") {
            poll.pause().await?;
            answer = s.read(|| s.client.rest_xml(Api::ROUTE53, "GetChange", &route, "")).await?;
        }
        Ok(())
    }
}
