//! Amazon SNS.

use std::collections::HashMap;

use aws_sdk_sns::Client;
use aws_sdk_sns::config::Region;
use belay_aws::Aws;
use belay_conformance::{Case, TestResource};
use belay_core::provider::{Action, Catalog, Outcome};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, config, config_for, created, output, properties, provider};

const TOPIC: &str = "AWS::SNS::Topic";
const SUBSCRIPTION: &str = "AWS::SNS::Subscription";
const POLICY: &str = "AWS::SNS::TopicPolicy";

fn sns() -> Client {
    client()
}

fn queue(name: &str) -> String {
    format!("arn:aws:sqs:us-east-1:123456789012:{name}")
}

fn inline(names: &[&str]) -> Json {
    names.iter().map(|name| json!({"Protocol": "sqs", "Endpoint": queue(name)})).collect()
}

fn subscription(topic: &str, name: &str) -> Json {
    json!({"TopicArn": topic, "Protocol": "sqs", "Endpoint": queue(name)})
}

async fn foreign_topic(name: &str) -> String {
    sns().create_topic().name(name).send().await.unwrap().topic_arn.unwrap()
}

async fn foreign_subscription(topic: &str, name: &str) {
    sns().subscribe().topic_arn(topic).protocol("sqs").endpoint(queue(name)).send().await.unwrap();
}

async fn attributes(topic: &str) -> HashMap<String, String> {
    sns().get_topic_attributes().topic_arn(topic).send().await.unwrap().attributes.unwrap()
}

async fn subscribed(topic: &str) -> Vec<String> {
    let listed = sns().list_subscriptions_by_topic().topic_arn(topic).send().await.unwrap();
    let mut endpoints: Vec<_> =
        listed.subscriptions().iter().map(|one| one.endpoint.clone().unwrap()).collect();
    endpoints.sort();
    endpoints
}

async fn policy(topic: &str) -> Json {
    serde_json::from_str(&attributes(topic).await["Policy"]).unwrap()
}

fn allowing(action: &str) -> Json {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": action}]})
}

#[tokio::test]
async fn a_topic_conforms() {
    let tags = json!([{"Key": "a", "Value": "1"}]);
    let case = Case {
        provider: provider(TOPIC),
        first: json!({"TopicName": "conforms", "DisplayName": "12", "Subscription": inline(&["a", "b"])}),
        updated: Some(json!({"TopicName": "conforms", "Subscription": inline(&["b", "c"]), "Tags": tags})),
        successor: json!({"FifoTopic": true}),
    };
    case.run().await;
}

#[tokio::test]
async fn a_topic_reads_back_as_given_and_its_dropped_properties_are_reset() {
    let full = json!({"FifoTopic": true, "ContentBasedDeduplication": true, "DisplayName": "12", "KmsMasterKeyId": "alias/aws/sns"});
    let mut topic = created(TOPIC, full).await;
    assert_eq!(properties(&topic).await, topic.subject.inputs.expose());
    let (arn, name) = (output(&topic, None), output(&topic, Some("TopicName")));
    assert!(name.starts_with("conformance-Thing-") && name.ends_with(".fifo"), "{name}");
    assert_eq!(output(&topic, Some("TopicArn")), format!("arn:aws:sns:us-east-1:123456789012:{name}"));

    topic.must(topic.update_to(json!({"FifoTopic": true}))).await;
    let live = attributes(&arn).await;
    let names = ["FifoTopic", "ContentBasedDeduplication", "DisplayName", "KmsMasterKeyId"];
    assert_eq!(names.map(|name| live.get(name).map_or("", String::as_str)), ["true", "false", "", ""]);
}

#[tokio::test]
async fn a_foreign_topic_is_never_taken_or_deleted() {
    let arn = foreign_topic("foreign").await;
    let mut topic =
        TestResource::new(provider(TOPIC), json!({"TopicName": "foreign", "Subscription": inline(&["a"])}));
    for action in
        [Action::Create, topic.update_to(json!({"TopicName": "foreign", "DisplayName": "x"})), Action::Delete]
    {
        assert_not_ours(&topic.perform(action).await);
    }
    assert_eq!((attributes(&arn).await["DisplayName"].as_str(), subscribed(&arn).await.len()), ("", 0));
}

#[tokio::test]
async fn a_topic_update_neither_ends_nor_takes_the_subscriptions_of_others() {
    let mut topic = created(TOPIC, json!({"Subscription": inline(&["own"])})).await;
    let arn = output(&topic, None);
    foreign_subscription(&arn, "theirs").await;
    assert_eq!(properties(&topic).await["Subscription"], inline(&["own"]));
    assert_not_ours(&topic.perform(topic.update_to(json!({"Subscription": inline(&["theirs"])}))).await);
    topic.must(topic.update_to(json!({"Subscription": inline(&["new"])}))).await;
    assert_eq!(subscribed(&arn).await, ["new", "theirs"].map(queue));
}

#[tokio::test]
async fn a_subscription_conforms() {
    let topic = foreign_topic("subscribed").await;
    let (mut first, mut updated) = (subscription(&topic, "a"), subscription(&topic, "a"));
    first["RawMessageDelivery"] = true.into();
    updated["FilterPolicy"] = json!({"order": {"kind": ["new"]}});
    updated["FilterPolicyScope"] = "MessageBody".into();
    updated["RedrivePolicy"] = json!({"deadLetterTargetArn": queue("dead")}).to_string().into();
    let successor = subscription(&topic, "b");
    Case { provider: provider(SUBSCRIPTION), first, updated: Some(updated), successor }.run().await;
    assert_eq!(subscribed(&topic).await, [""; 0]);
}

#[tokio::test]
async fn a_subscriptions_settings_reach_the_service() {
    let mut given = subscription(&foreign_topic("settings").await, "a");
    given["RawMessageDelivery"] = true.into();
    given["FilterPolicy"] = json!({"kind": ["new"]});
    given["RedrivePolicy"] = json!({"deadLetterTargetArn": queue("dead")});
    let resource = created(SUBSCRIPTION, given.clone()).await;
    let request = sns().get_subscription_attributes().subscription_arn(output(&resource, Some("Arn")));
    let live = request.send().await.unwrap().attributes.unwrap();
    for name in ["RawMessageDelivery", "FilterPolicy", "RedrivePolicy"] {
        assert_eq!(serde_json::from_str::<Json>(&live[name]).unwrap(), given[name], "{name}");
    }
    assert_eq!(properties(&resource).await, given);
}

#[tokio::test]
async fn a_foreign_subscription_is_never_taken_or_deleted() {
    let topic = foreign_topic("theirs").await;
    foreign_subscription(&topic, "a").await;
    let mut resource = TestResource::new(provider(SUBSCRIPTION), subscription(&topic, "a"));
    for action in [Action::Create, Action::Delete] {
        assert_not_ours(&resource.perform(action).await);
    }
    assert_eq!(subscribed(&topic).await, [queue("a")]);
}

#[tokio::test]
async fn a_subscription_goes_with_its_topic() {
    let topic = foreign_topic("short-lived").await;
    let mut resource = created(SUBSCRIPTION, subscription(&topic, "a")).await;
    sns().delete_topic().topic_arn(&topic).send().await.unwrap();
    assert_eq!(resource.perform(Action::Delete).await, Outcome::Gone);
}

#[tokio::test]
async fn a_repair_subscribes_to_a_remade_topic_unless_someone_else_has() {
    let topic = foreign_topic("remade").await;
    let mut ours = created(SUBSCRIPTION, subscription(&topic, "a")).await;
    let mut overtaken = created(SUBSCRIPTION, subscription(&topic, "b")).await;
    sns().delete_topic().topic_arn(&topic).send().await.unwrap();
    foreign_subscription(&foreign_topic("remade").await, "b").await;

    let repair = |resource: &TestResource| Action::Update {
        to: resource.subject.inputs.clone(),
        also: Vec::new(),
        repair: true,
    };
    ours.must_survive_crash(repair(&ours), usize::MAX).await;
    assert_not_ours(&overtaken.perform(repair(&overtaken)).await);
    assert_eq!(subscribed(&topic).await, ["a", "b"].map(queue));
    ours.must(Action::Delete).await;
    overtaken.must(Action::Delete).await;
    assert_eq!(subscribed(&topic).await, [queue("b")]);
}

#[tokio::test]
async fn a_subscription_is_made_in_the_region_of_its_topic() {
    let far = Client::new(&config().to_builder().region(Region::new("eu-west-1")).build());
    let topic = far.create_topic().name("far").send().await.unwrap().topic_arn.unwrap();
    let count = async || far.list_subscriptions().send().await.unwrap().subscriptions().len();
    let mut given = subscription(&topic, "a");
    given["Region"] = "eu-west-1".into();
    let mut resource = created(SUBSCRIPTION, given.clone()).await;
    assert_eq!(count().await, 1);
    resource.must(Action::Delete).await;
    assert_eq!(count().await, 0);
    given["Region"] = "us-east-1".into();
    assert_eq!(resource.provider.check(&given.into())[0].path, ["Region"]);
}

#[tokio::test]
async fn a_topic_that_may_not_be_listed_is_subscribed_to_only_once() {
    let topic = foreign_topic("unlisted").await;
    let proxy = Proxy::start(|action, _| match action {
        "ListSubscriptionsByTopic" => Fate::Fail(403, "AuthorizationError"),
        _ => Fate::Pass,
    })
    .await;
    let resource = || proxy.resource(SUBSCRIPTION, subscription(&topic, "a"));
    resource().must(Action::Create).await;
    assert_not_ours(&resource().perform(Action::Create).await);
    assert_eq!(subscribed(&topic).await, [queue("a")]);
}

/// moto confirms every subscription at once. This stand-in for SNS has one that stays pending, and
/// refuses to end it.
async fn serve_a_pending_subscription(listener: TcpListener) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let mut request = String::new();
        while !request.contains("&Version=") {
            let mut chunk = [0; 4096];
            let length = stream.read(&mut chunk).await.unwrap();
            assert_ne!(length, 0);
            request += &String::from_utf8_lossy(&chunk[..length]);
        }
        let action = request.split("Action=").nth(1).unwrap().split('&').next().unwrap();
        let (status, result) = match action {
            "GetCallerIdentity" => {
                (200, "<Account>123456789012</Account><Arn>arn:aws:iam::123456789012:root</Arn>")
            }
            "GetSubscriptionAttributes" => (
                200,
                "<Attributes><entry><key>PendingConfirmation</key><value>true</value></entry></Attributes>",
            ),
            _ => (400, ""),
        };
        let body = format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>");
        let reply = format!("HTTP/1.1 {status} Planted\r\nconnection: close\r\n\r\n{body}");
        stream.write_all(reply.as_bytes()).await.unwrap();
    }
}

#[tokio::test]
async fn a_subscription_that_awaits_confirmation_does_not_hold_up_a_delete() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let aws = Aws::with_config(config_for(listener.local_addr().unwrap().port()), None);
    tokio::spawn(serve_a_pending_subscription(listener));
    let mut resource = created(SUBSCRIPTION, subscription(&foreign_topic("pending").await, "a")).await;
    resource.provider = aws.providers().provider(SUBSCRIPTION).unwrap();
    assert_eq!(resource.perform(Action::Delete).await, Outcome::Gone);
}

#[tokio::test]
async fn a_topic_policy_conforms_and_leaves_the_default_behind() {
    let [a, b, c] = [foreign_topic("pa").await, foreign_topic("pb").await, foreign_topic("pc").await];
    let defaults = [policy(&a).await, policy(&b).await, policy(&c).await];
    let case = Case {
        provider: provider(POLICY),
        first: json!({"Topics": [a], "PolicyDocument": allowing("sns:Publish")}),
        updated: Some(json!({"Topics": [b], "PolicyDocument": allowing("sns:Subscribe")})),
        successor: json!({"Topics": [c], "PolicyDocument": allowing("sns:Publish").to_string()}),
    };
    case.run().await;
    assert_eq!([policy(&a).await, policy(&b).await, policy(&c).await], defaults);

    let mut resource = created(POLICY, case.first).await;
    assert_eq!(policy(&a).await, allowing("sns:Publish"));
    // With no note of what the topic had, it gets what a new one has.
    resource.subject.observed.as_mut().unwrap().memo = Json::Null.into();
    resource.must(Action::Delete).await;
    assert_eq!(policy(&a).await, defaults[0]);
}
