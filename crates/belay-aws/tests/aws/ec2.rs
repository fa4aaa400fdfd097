//! Amazon EC2.

use belay_aws::base::{Api, QueryClient, Xml};
use belay_conformance::{Case, TestResource};
use belay_core::provider::Action;
use serde_json::{Value as Json, json};

use crate::support::{assert_not_ours, client, created, properties, provider, with};

const ENTRY: &str = "AWS::EC2::NetworkAclEntry";

async fn ec2(action: &str, parameters: &[(&str, &str)]) -> Xml {
    client::<QueryClient>().send(Api::EC2, action, parameters).await.unwrap()
}

async fn new_acl() -> String {
    let vpc = ec2("CreateVpc", &[("CidrBlock", "10.0.0.0/16")]).await;
    let acl = ec2("CreateNetworkAcl", &[("VpcId", &vpc.find("vpcId").unwrap().text)]).await;
    acl.find("networkAclId").unwrap().text.clone()
}

fn entry(acl: &str, more: Json) -> Json {
    let base = json!({
        "NetworkAclId": acl,
        "RuleNumber": 100,
        "Protocol": 6,
        "RuleAction": "allow",
        "CidrBlock": "10.0.0.0/8",
        "PortRange": {"From": 80, "To": 81},
    });
    with(base, more)
}

/// Each rule 100, as its direction, action and last port.
async fn rules(acl: &str) -> Vec<String> {
    let answer = ec2("DescribeNetworkAcls", &[("NetworkAclId.1", acl)]).await;
    let entries = answer.list("entrySet").iter().filter(|entry| entry.text_of("ruleNumber") == Some("100"));
    let words =
        |entry: &Xml| ["egress", "ruleAction", "to"].map(|name| entry.find(name).unwrap().text.clone());
    entries.map(|entry| words(entry).join(" ")).collect()
}

#[tokio::test]
async fn a_network_acl_entry_conforms() {
    let acl = new_acl().await;
    let case = Case {
        provider: provider(ENTRY),
        first: entry(&acl, json!({})),
        updated: Some(entry(&acl, json!({"RuleAction": "deny"}))),
        successor: entry(&acl, json!({"Egress": true})),
    };
    case.run().await;
}

#[tokio::test]
async fn an_entry_is_as_declared_and_another_cannot_take_its_number() {
    let acl = new_acl().await;
    let mut first = created(ENTRY, entry(&acl, json!({"RuleAction": "ALLOW"}))).await;
    assert_eq!(rules(&acl).await, ["false allow 81"]);
    assert_eq!(properties(&first).await, first.subject.inputs.expose());

    let mut second = TestResource::new(provider(ENTRY), entry(&acl, json!({"RuleAction": "deny"})));
    assert_not_ours(&second.perform(Action::Create).await);
    first.must(first.update_to(entry(&acl, json!({"PortRange": {"From": 80, "To": 90}})))).await;
    assert_eq!(rules(&acl).await, ["false allow 90"]);
    first.must(Action::Delete).await;
    assert_eq!(rules(&acl).await, [""; 0]);
}
