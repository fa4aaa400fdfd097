//! Amazon CloudWatch Logs.

use aws_sdk_cloudwatchlogs::Client;
use aws_sdk_cloudwatchlogs::types::LogGroup;
use belay_conformance::{Case, TestResource};
use belay_core::provider::Action;
use serde_json::json;

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, created, output, properties, provider};

const GROUP: &str = "AWS::Logs::LogGroup";

async fn live(name: &str) -> LogGroup {
    let groups = client::<Client>().describe_log_groups().log_group_name_prefix(name).send().await.unwrap();
    groups.log_groups.unwrap().into_iter().find(|group| group.log_group_name() == Some(name)).unwrap()
}

#[tokio::test]
async fn a_log_group_conforms() {
    let case = Case {
        provider: provider(GROUP),
        first: json!({"LogGroupName": "/conforms", "RetentionInDays": 7, "Tags": [{"Key": "a", "Value": "1"}]}),
        // The key stays the same, since moto gives a new group the tags of a deleted namesake.
        updated: Some(json!({"LogGroupName": "/conforms", "Tags": [{"Key": "a", "Value": "2"}]})),
        successor: json!({"LogGroupName": "/conforms/longer", "LogGroupClass": "INFREQUENT_ACCESS"}),
    };
    case.run().await;
}

#[tokio::test]
async fn a_log_groups_outputs_and_settings_are_the_services() {
    let key = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab";
    let mut group =
        created(GROUP, json!({"RetentionInDays": 14, "KmsKeyId": key, "Tags": [{"Key": "a", "Value": "1"}]}))
            .await;
    let name = output(&group, None);
    assert!(name.starts_with("conformance-Thing-"), "{name}");
    let made = live(&name).await;
    assert_eq!((made.retention_in_days, made.kms_key_id()), (Some(14), Some(key)));
    assert_eq!(made.arn, Some(output(&group, Some("Arn"))));
    assert_eq!(output(&group, Some("Arn")), output(&group, Some("LogGroupArn")) + ":*");
    assert_eq!(properties(&group).await, group.subject.inputs.expose());

    group.must(group.update_to(json!({"KmsKeyId": key}))).await;
    assert_eq!(live(&name).await.retention_in_days, None);
    let request =
        client::<Client>().list_tags_for_resource().resource_arn(output(&group, Some("LogGroupArn")));
    assert!(request.send().await.unwrap().tags.unwrap().keys().all(|key| key.starts_with("belay:")));
}

/// moto has neither request, so only what is sent can be judged.
#[tokio::test]
async fn a_changed_key_is_associated_and_a_dropped_one_disassociated() {
    let proxy = Proxy::start(|action, _| match action.ends_with("KmsKey") {
        true => Fate::Fail(400, "AccessDeniedException"),
        false => Fate::Pass,
    })
    .await;
    let mut group = proxy.resource(GROUP, json!({"KmsKeyId": "first"}));
    group.must(Action::Create).await;
    for (to, action) in
        [(json!({"KmsKeyId": "second"}), "AssociateKmsKey"), (json!({}), "DisassociateKmsKey")]
    {
        let outcome = group.perform(group.update_to(to)).await;
        assert!(outcome.fault().unwrap().message.starts_with(action), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_foreign_log_group_is_never_taken_or_deleted() {
    client::<Client>().create_log_group().log_group_name("/foreign").send().await.unwrap();
    let mut group =
        TestResource::new(provider(GROUP), json!({"LogGroupName": "/foreign", "RetentionInDays": 1}));
    for action in [Action::Create, Action::Delete] {
        assert_not_ours(&group.perform(action).await);
    }
    assert_eq!(live("/foreign").await.retention_in_days, None);
}

#[test]
fn only_another_class_replaces_a_log_group() {
    let replacing =
        |class| provider(GROUP).replacing(&json!({}).into(), &json!({"LogGroupClass": class}).into());
    assert_eq!(replacing("STANDARD"), [""; 0]);
    assert_eq!(replacing("INFREQUENT_ACCESS"), ["LogGroupClass"]);
}
