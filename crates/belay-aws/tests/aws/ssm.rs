//! AWS Systems Manager.

use aws_sdk_ssm::Client;
use aws_sdk_ssm::types::{ParameterType, ResourceTypeForTagging, Tag};
use belay_conformance::{Case, TestResource};
use belay_core::Value;
use belay_core::provider::{Action, Outcome};
use serde_json::json;

use crate::support::{assert_not_ours, client, created, output, properties, provider};

const PARAMETER: &str = "AWS::SSM::Parameter";

#[tokio::test]
async fn a_parameter_conforms() {
    let case = Case {
        provider: provider(PARAMETER),
        first: json!({"Name": "/conforms/a", "Type": "String", "Value": "1", "Tags": {"a": "1"}}),
        updated: Some(json!({
            "Name": "/conforms/a", "Type": "String", "Value": "2", "Description": "two", "Tags": {"b": "2"},
        })),
        successor: json!({"Type": "StringList", "Value": "a,b"}),
    };
    case.run().await;
}

#[tokio::test]
async fn a_parameters_outputs_are_the_services_and_are_foreseen() {
    let mut resource = created(PARAMETER, json!({"Type": "String", "Value": "1"})).await;
    let name = output(&resource, None);
    assert!(name.starts_with("CFN-Thing-"), "{name}");
    let to = resource.inputs(json!({"Type": "String", "Value": "2"}));
    let asked = [None, Some("Arn"), Some("Type"), Some("Value")];
    let foreseen = asked
        .map(|name| resource.provider.foresee(&to, resource.subject.observed.as_ref(), name).to_string());
    resource.must(resource.update_to(to)).await;
    assert_eq!(asked.map(|name| output(&resource, name)), foreseen);
    let live = client::<Client>().get_parameter().name(&name).send().await.unwrap().parameter.unwrap();
    assert_eq!([live.name.unwrap(), live.arn.unwrap(), "String".into(), live.value.unwrap()], foreseen);
}

#[tokio::test]
async fn dropped_properties_reset_and_foreign_tags_stay() {
    let full = json!({
        "Name": "resets", "Type": "String", "Value": "1",
        "Description": "d", "AllowedPattern": "\\d+", "Tags": {"ours": "1"},
    });
    let mut resource = created(PARAMETER, full.clone()).await;
    assert_eq!(properties(&resource).await, full);
    let ssm = client::<Client>();
    let add =
        ssm.add_tags_to_resource().resource_type(ResourceTypeForTagging::Parameter).resource_id("resets");
    add.tags(Tag::builder().key("theirs").value("2").build().unwrap()).send().await.unwrap();

    resource.must(resource.update_to(json!({"Name": "resets", "Type": "String", "Value": "x"}))).await;
    let left = json!({"Name": "resets", "Type": "String", "Value": "x", "Tags": {"theirs": "2"}});
    assert_eq!(properties(&resource).await, left);
    let list =
        ssm.list_tags_for_resource().resource_type(ResourceTypeForTagging::Parameter).resource_id("resets");
    let mut keys: Vec<_> =
        list.send().await.unwrap().tag_list.unwrap().into_iter().map(|tag| tag.key).collect();
    keys.sort();
    assert_eq!(keys, ["belay:logical-id", "belay:object", "belay:stack", "theirs"]);
}

#[tokio::test]
async fn a_parameter_that_others_deleted_and_made_again_is_left_alone() {
    let ssm = client::<Client>();
    let with = |value| json!({"Name": "remade", "Type": "String", "Value": value});
    let mut resource = created(PARAMETER, with("ours")).await;
    ssm.delete_parameter().name("remade").send().await.unwrap();
    assert_eq!(resource.perform(resource.update_to(with("new"))).await, Outcome::Gone);

    let mut other = created(PARAMETER, with("another object's")).await;
    assert_eq!(resource.perform(resource.update_to(with("new"))).await, Outcome::Gone);
    assert_eq!(resource.perform(Action::Delete).await, Outcome::Gone);
    assert_eq!(properties(&other).await, with("another object's"));
    other.must(Action::Delete).await;

    ssm.put_parameter().name("remade").r#type(ParameterType::String).value("theirs").send().await.unwrap();
    for action in [Action::Create, resource.update_to(with("new")), Action::Delete] {
        assert_not_ours(&resource.perform(action).await);
    }
    let live = ssm.get_parameter().name("remade").send().await.unwrap().parameter.unwrap();
    assert_eq!(live.value(), Some("theirs"));
}

#[tokio::test]
async fn properties_that_cannot_be_used_are_refused_without_showing_a_secret() {
    let secret = Value::from(json!(987654)).into_secret();
    let mut resource = TestResource::new(
        provider(PARAMETER),
        Value::from_iter([("Type", "String".into()), ("Value", secret)]),
    );
    let outcome = resource.perform(Action::Create).await;
    assert!(matches!(&outcome, Outcome::Refused(fault) if !fault.message.contains("987654")), "{outcome:?}");
}
