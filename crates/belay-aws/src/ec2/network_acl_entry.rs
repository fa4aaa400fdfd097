//! `AWS::EC2::NetworkAclEntry`

use std::time::Duration;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Observed, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::base::{
    Api, AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, QueryClient,
    Result, Tags, Xml,
};

/// The end of codes such as `InvalidNetworkAclID.NotFound`.
const MISSING: &[&str] = &["NotFound"];

pub struct NetworkAclEntry;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AclEntryProps {
    network_acl_id: String,
    rule_number: i64,
    #[serde(default)]
    egress: bool,
    #[serde(flatten)]
    rule: Json,
}

/// Each setting's place among the properties, and its name in a request.
const SETTINGS: [(&str, &str); 8] = [
    ("/CidrBlock", "CidrBlock"),
    ("/Icmp/Code", "Icmp.Code"),
    ("/Icmp/Type", "Icmp.Type"),
    ("/Ipv6CidrBlock", "Ipv6CidrBlock"),
    ("/PortRange/From", "PortRange.From"),
    ("/PortRange/To", "PortRange.To"),
    ("/Protocol", "Protocol"),
    ("/RuleAction", "RuleAction"),
];

impl AwsType for NetworkAclEntry {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[
        "CidrBlock",
        "Egress",
        "Icmp",
        "Ipv6CidrBlock",
        "NetworkAclId",
        "PortRange",
        "Protocol",
        "RuleAction",
        "RuleNumber",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            attachment: true,
            defaults: vec![("Egress", Value::Bool(false))],
            ..TypeTraits::new("AWS::EC2::NetworkAclEntry", Scope::Region)
        }
    }

    fn identity(inputs: &Value) -> Option<Value> {
        let egress = inputs.get("Egress").cloned().unwrap_or(Value::Bool(false));
        Some(Value::List(vec![
            inputs.get("NetworkAclId")?.clone(),
            egress,
            inputs.get("RuleNumber")?.clone(),
        ]))
    }
}

#[async_trait]
impl Handler for NetworkAclEntry {
    type Props = AclEntryProps;
    /// The ACL's id, and the entry.
    type State = (String, Xml);

    const PROOF: OwnershipProof = OwnershipProof::Untagged;
    const TAKEN: &[&str] = &["NetworkAclEntryAlreadyExists"];

    async fn find(
        s: &AwsSession<'_, QueryClient>,
        props: &AclEntryProps,
        _: Option<&str>,
    ) -> Result<Option<Existing<Self::State>>> {
        let parameters = [("NetworkAclId.1", props.network_acl_id.as_str())];
        let request = s.read(|| s.client.send(Api::EC2, "DescribeNetworkAcls", &parameters));
        let Some(answer) = request.unless(MISSING).await? else { return Ok(None) };
        let (number, egress) = (props.rule_number.to_string(), props.egress.to_string());
        let is_it = |entry: &&Xml| {
            entry.text_of("ruleNumber") == Some(&number) && entry.text_of("egress") == Some(&egress)
        };
        let entry = answer.list("entrySet").iter().find(is_it);
        Ok(entry.map(|entry| {
            Existing::new(observed(props), Tags::new(), (props.network_acl_id.clone(), entry.clone()))
        }))
    }

    async fn create(s: &AwsSession<'_, QueryClient>, props: &AclEntryProps, _: &Tags) -> Result<Observed> {
        put(s, "CreateNetworkAclEntry", props).await
    }

    async fn converge(
        s: &AwsSession<'_, QueryClient>,
        _: &Existing<Self::State>,
        change: &PropsChange<'_, AclEntryProps>,
    ) -> Result<Observed> {
        put(s, "ReplaceNetworkAclEntry", change.to).await
    }

    async fn delete(
        s: &AwsSession<'_, QueryClient>,
        props: &AclEntryProps,
        _: &Existing<Self::State>,
    ) -> Result<()> {
        let place = place(props);
        let parameters = borrowed(&place);
        let request = s.write(|| s.client.send(Api::EC2, "DeleteNetworkAclEntry", &parameters));
        request.unless(MISSING).await.map(drop)
    }

    async fn read(s: &AwsSession<'_, QueryClient>, seen: &Existing<Self::State>) -> Result<Json> {
        let (acl, entry) = &seen.state;
        let text = |name| entry.find(name).map(|it| it.text.as_str()).filter(|text| !text.is_empty());
        let number = |name| text(name).and_then(|text| text.parse::<i64>().ok());
        let declared = |name| s.subject.inputs.get(name).map(Value::expose);
        let is_egress = text("egress") == Some("true");
        let action = text("ruleAction").unwrap_or_default();
        let spelt =
            declared("RuleAction").filter(|it| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case(action)));
        // EC2 drops the ports and ICMP types of a protocol that has none.
        let (ports, icmp) = match number("protocol") {
            Some(6 | 17) => {
                (number("from").map(|from| json!({"From": from, "To": number("to")})), declared("Icmp"))
            }
            Some(1 | 58) => {
                (declared("PortRange"), number("type").map(|it| json!({"Type": it, "Code": number("code")})))
            }
            _ => (declared("PortRange"), declared("Icmp")),
        };
        Ok(json!({
            "NetworkAclId": acl,
            "RuleNumber": number("ruleNumber"),
            "Egress": (is_egress || declared("Egress").is_some()).then_some(is_egress),
            "Protocol": number("protocol"),
            "RuleAction": spelt.unwrap_or(action.into()),
            "CidrBlock": text("cidrBlock"),
            "Ipv6CidrBlock": text("ipv6CidrBlock"),
            "PortRange": ports,
            "Icmp": icmp,
        }))
    }
}

fn observed(props: &AclEntryProps) -> Observed {
    let direction = if props.egress { "egress" } else { "ingress" };
    let id = format!("{}|{direction}|{}", props.network_acl_id, props.rule_number);
    Observed::new(id.as_str()).with("Id", id)
}

fn place(props: &AclEntryProps) -> Vec<(&'static str, String)> {
    vec![
        ("NetworkAclId", props.network_acl_id.clone()),
        ("RuleNumber", props.rule_number.to_string()),
        ("Egress", props.egress.to_string()),
    ]
}

fn borrowed<'a>(parameters: &'a [(&'static str, String)]) -> Vec<(&'static str, &'a str)> {
    parameters.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

async fn put(s: &AwsSession<'_, QueryClient>, action: &str, props: &AclEntryProps) -> Result<Observed> {
    let mut all = place(props);
    all.extend(SETTINGS.iter().filter_map(|(pointer, name)| {
        let value = props.rule.pointer(pointer)?;
        Some((*name, value.as_str().map_or_else(|| value.to_string(), str::to_lowercase)))
    }));
    let parameters = borrowed(&all);
    let is_too_new = |failure: &AwsFailure| failure.is(MISSING);
    let request = s.write(|| s.client.send(Api::EC2, action, &parameters));
    request.retry_while(is_too_new, Duration::from_secs(10), "the network ACL to appear").await?;
    Ok(observed(props))
}
