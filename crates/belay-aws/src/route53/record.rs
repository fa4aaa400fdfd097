//! A record set, in a template and in Route 53's XML. No I/O lives here.

use belay_core::Value;
use serde_json::{Value as Json, json};

use crate::base::Xml;

const VALUES: &str = "ResourceRecords";
/// Route 53 takes the members of each element only in this order.
const ORDER: &[&str] = &[
    "Name",
    "Type",
    "SetIdentifier",
    "Weight",
    "Region",
    "GeoLocation",
    "Failover",
    "MultiValueAnswer",
    "TTL",
    VALUES,
    "AliasTarget",
    "HealthCheckId",
    "CidrRoutingConfig",
    "GeoProximityLocation",
];
const INNER_ORDER: &[&str] = &[
    "HostedZoneId",
    "DNSName",
    "EvaluateTargetHealth",
    "ContinentCode",
    "CountryCode",
    "SubdivisionCode",
    "CollectionId",
    "LocationName",
    "AWSRegion",
    "LocalZoneGroup",
    "Coordinates",
    "Latitude",
    "Longitude",
    "Bias",
];

#[derive(Clone)]
pub struct DnsRecord(pub Xml);

/// A zone has one record set at most for each of these.
#[derive(PartialEq)]
pub struct RecordKey {
    pub name: String,
    pub kind: String,
    pub set: String,
}

/// A name as Route 53 compares it.
pub fn canonical(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.').to_lowercase().replace("\\052", "*").replace("\\100", "@"))
}

impl DnsRecord {
    pub fn of(inputs: &Value) -> DnsRecord {
        let mut properties = inputs.expose();
        if let Some(Json::Object(alias)) = properties.get_mut("AliasTarget") {
            alias.entry("EvaluateTargetHealth").or_insert(json!(false));
        }
        if let Some(Json::String(name)) = properties.get_mut("Name") {
            *name = canonical(name);
        }
        DnsRecord(element("ResourceRecordSet", &properties, ORDER))
    }

    pub fn key(&self) -> RecordKey {
        let text = |name| self.0.text_of(name).unwrap_or_default();
        RecordKey {
            name: canonical(text("Name")),
            kind: text("Type").to_owned(),
            set: text("SetIdentifier").to_owned(),
        }
    }

    /// Whether it gives the answers that `inputs` ask for.
    pub fn answers_as(&self, inputs: &Value) -> bool {
        let (declared, read) = (inputs.expose(), self.properties(inputs));
        ORDER.iter().all(|name| declared[name] == read[name])
    }

    /// Whether it leads where `inputs` say. One that does not is someone else's, whatever its name.
    pub fn leads_as(&self, inputs: &Value) -> bool {
        let (declared, read) = (inputs.expose(), self.properties(inputs));
        let values = |record: &Json| record[VALUES].as_array().cloned().unwrap_or_default();
        let is_alias = !declared["AliasTarget"].is_null();
        let target = |record: &Json| {
            canonical(&text(&record["AliasTarget"]["DNSName"])).trim_start_matches("dualstack.").to_owned()
        };
        if is_alias {
            target(&declared) == target(&read)
        } else {
            values(&declared)
                .iter()
                .any(|value| values(&read).iter().any(|it| text(it).eq_ignore_ascii_case(&text(value))))
        }
    }

    /// In template form, and spelt as in `inputs` wherever Route 53 has only rewritten a value.
    pub fn properties(&self, inputs: &Value) -> Json {
        members(&self.0, &inputs.expose())
    }
}

fn text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn element(name: &str, value: &Json, order: &[&str]) -> Xml {
    match value {
        Json::Object(members) => {
            let given = order
                .iter()
                .filter_map(|name| Some((name, members.get(*name).filter(|it| **it != json!([]))?)));
            Xml::parent(name, given.map(|(name, value)| element(name, value, INNER_ORDER)))
        }
        Json::Array(items) => Xml::parent(
            name,
            items.iter().map(|it| Xml::parent("ResourceRecord", [Xml::leaf("Value", text(it))])),
        ),
        scalar => Xml::leaf(name, text(scalar)),
    }
}

fn members(element: &Xml, declared: &Json) -> Json {
    let member = |child: &Xml| {
        let (name, declared) = (child.name.as_str(), &declared[&child.name]);
        let value = match name {
            VALUES => values(child, declared),
            "EvaluateTargetHealth" if declared.is_null() && child.text == "false" => Json::Null,
            _ if !child.children.is_empty() => members(child, declared),
            "Name" | "DNSName" if canonical(&child.text) == canonical(&text(declared)) => declared.clone(),
            _ if child.text == text(declared) => declared.clone(),
            "Bias" | "EvaluateTargetHealth" | "MultiValueAnswer" | "Weight" => {
                child.text.parse().unwrap_or_default()
            }
            _ => json!(child.text),
        };
        (!value.is_null()).then(|| (name.to_owned(), value))
    };
    Json::Object(element.children.iter().filter_map(member).collect())
}

/// Their order means nothing.
fn values(element: &Xml, declared: &Json) -> Json {
    let mut live: Vec<_> =
        element.children.iter().filter_map(|it| it.text_of("Value")).map(String::from).collect();
    let mut given: Vec<_> = declared.as_array().into_iter().flatten().map(text).collect();
    live.sort();
    given.sort();
    if live == given { declared.clone() } else { json!(live) }
}
