//! Amazon Route 53.

use belay_aws::base::{Api, QueryClient, Route};
use belay_conformance::Case;
use serde_json::{Value as Json, json};

use crate::support::{client, provider, with};

async fn zone(name: &str) -> String {
    let route = Route { method: "POST".parse().unwrap(), path: &["2013-04-01", "hostedzone"], query: &[] };
    let body = format!(
        "<CreateHostedZoneRequest xmlns=\"https://route53.amazonaws.com/doc/2013-04-01/\"><Name>{name}</Name>\
         <CallerReference>{name}</CallerReference></CreateHostedZoneRequest>"
    );
    let made = client::<QueryClient>().rest_xml(Api::ROUTE53, "CreateHostedZone", &route, &body).await;
    made.unwrap().find("Id").unwrap().text.rsplit('/').next().unwrap().to_owned()
}

fn address(name: &str, value: &str) -> Json {
    json!({"Name": name, "Type": "A", "TTL": "60", "ResourceRecords": [value]})
}

#[tokio::test]
async fn a_record_set_conforms() {
    let zone = json!({"HostedZoneId": zone("one.test").await});
    let case = Case {
        provider: provider("AWS::Route53::RecordSet"),
        first: with(address("a.one.test", "192.0.2.1"), zone.clone()),
        updated: Some(with(address("a.one.test", "192.0.2.2"), zone.clone())),
        successor: with(address("b.one.test", "192.0.2.1"), zone),
    };
    case.run().await;
}
