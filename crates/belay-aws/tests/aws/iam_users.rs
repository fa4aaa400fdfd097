//! Access keys and group memberships.

use aws_sdk_iam::Client;
use belay_conformance::{Case, TestContext};
use belay_core::provider::{Action, Outcome};
use serde_json::json;

use crate::support::proxy::{Fate, Proxy};
use crate::support::{client, created, output, provider};

const KEY: &str = "AWS::IAM::AccessKey";
const ADDITION: &str = "AWS::IAM::UserToGroupAddition";

async fn foreign(users: &[&str], groups: &[&str]) {
    for &name in users {
        client::<Client>().create_user().user_name(name).send().await.unwrap();
    }
    for &name in groups {
        client::<Client>().create_group().group_name(name).send().await.unwrap();
    }
}

async fn keys(user: &str) -> Vec<String> {
    let answer = client::<Client>().list_access_keys().user_name(user).send().await.unwrap();
    answer.access_key_metadata.into_iter().filter_map(|key| key.access_key_id).collect()
}

async fn members(group: &str) -> Vec<String> {
    let answer = client::<Client>().get_group().group_name(group).send().await.unwrap();
    let mut names: Vec<_> = answer.users.into_iter().map(|user| user.user_name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn access_keys_conform_and_no_crash_leaves_one_behind() {
    foreign(&["keyed"], &[]).await;
    Case {
        provider: provider(KEY),
        first: json!({"UserName": "keyed"}),
        updated: Some(json!({"UserName": "keyed", "Status": "Inactive"})),
        successor: json!({"UserName": "keyed", "Serial": 2, "Status": "Inactive"}),
    }
    .run()
    .await;
    assert_eq!(keys("keyed").await, [""; 0]);
}

#[tokio::test]
async fn a_key_whose_answer_was_lost_is_deleted_and_an_older_one_stays() {
    foreign(&["unlucky"], &[]).await;
    client::<Client>().create_access_key().user_name("unlucky").send().await.unwrap();
    let mut expected = keys("unlucky").await;
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("CreateAccessKey", 0) => Fate::LoseReply,
        ("DeleteAccessKey", 0) => Fate::Fail(403, "AccessDenied"),
        _ => Fate::Pass,
    })
    .await;
    let mut key = proxy.resource(KEY, json!({"UserName": "unlucky"}));
    let (call, cx) = (key.call(Action::Create), TestContext::default());
    let outcome = key.provider.perform(&call, &cx).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");

    let outcome = key.provider.settle(&call, &cx).await;
    key.record(&call.action, &outcome);
    expected.push(output(&key, None));
    assert_eq!(keys("unlucky").await, expected);
    assert_eq!(output(&key, Some("SecretAccessKey")), "****");
}

#[tokio::test]
async fn additions_conform() {
    foreign(&["ann", "bob", "cy"], &["crew", "guests"]).await;
    Case {
        provider: provider(ADDITION),
        first: json!({"GroupName": "crew", "Users": ["ann"]}),
        updated: Some(json!({"GroupName": "guests", "Users": ["ann", "bob"]})),
        successor: json!({"GroupName": "crew", "Users": ["cy"]}),
    }
    .run()
    .await;
    assert_eq!(members("crew").await, [""; 0]);
}

#[tokio::test]
async fn a_member_who_was_there_before_stays() {
    foreign(&["veteran", "dropped"], &["club"]).await;
    client::<Client>().add_user_to_group().group_name("club").user_name("veteran").send().await.unwrap();
    let mut addition = created(ADDITION, json!({"GroupName": "club", "Users": ["veteran", "dropped"]})).await;
    addition.must(Action::Delete).await;
    assert_eq!(members("club").await, ["veteran"]);
}
