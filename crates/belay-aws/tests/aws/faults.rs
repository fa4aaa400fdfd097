//! What calls answer when requests are throttled, refused or lost, and when reads lag.

use std::sync::atomic::{AtomicUsize, Ordering};

use belay_conformance::{TestContext, TestResource};
use belay_core::provider::{Action, Outcome};
use serde_json::json;

use crate::support::client;
use crate::support::proxy::{Fate, Proxy};

const NOT_FOUND: Fate = Fate::Fail(400, "ParameterNotFound");
const DENIED: Fate = Fate::Fail(400, "AccessDeniedException");

async fn parameter(name: &str, judge: fn(&str, usize) -> Fate) -> TestResource {
    Proxy::start(judge)
        .await
        .resource("AWS::SSM::Parameter", json!({"Name": name, "Type": "String", "Value": "1"}))
}

async fn value(name: &str) -> Option<String> {
    let answer = client::<aws_sdk_ssm::Client>().get_parameters().names(name).send().await.unwrap();
    answer.parameters().first().and_then(|parameter| parameter.value.clone())
}

/// Performs a call that must end as `Unknown`, and settles it.
async fn lose_and_settle(resource: &mut TestResource, action: Action) -> Outcome {
    let (call, cx) = (resource.call(action), TestContext::default());
    let outcome = resource.provider.perform(&call, &cx).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    let settled = resource.provider.settle(&call, &cx).await;
    resource.record(&call.action, &settled);
    settled
}

#[tokio::test]
async fn a_whole_life_succeeds_with_half_of_all_requests_throttled() {
    let count = AtomicUsize::new(0);
    let proxy = Proxy::start(move |_, _| match count.fetch_add(1, Ordering::SeqCst) % 4 {
        0 => Fate::Fail(400, "ThrottlingException"),
        1 => Fate::Fail(503, "RequestThrottled"),
        _ => Fate::Pass,
    })
    .await;
    let mut queue = proxy.resource("AWS::SQS::Queue", json!({"QueueName": "throttled"}));
    queue.must(Action::Create).await;
    queue.must(queue.update_to(json!({"QueueName": "throttled", "DelaySeconds": 1}))).await;
    queue.must(Action::Delete).await;
    assert!(client::<aws_sdk_sqs::Client>().get_queue_url().queue_name("throttled").send().await.is_err());
}

#[tokio::test]
async fn an_exclusive_create_or_a_generated_name_takes_one_request() {
    let proxy = Proxy::start(|_, _| Fate::Pass).await;
    let properties = json!({"Name": "one-request", "Type": "String", "Value": "1"});
    proxy.resource("AWS::SSM::Parameter", properties).must(Action::Create).await;
    proxy.resource("AWS::SQS::Queue", json!({})).must(Action::Create).await;
    assert_eq!(proxy.actions(), ["GetCallerIdentity", "PutParameter", "CreateQueue"]);
}

#[tokio::test]
async fn a_lost_reply_is_settled_by_the_tags_though_reads_lag_and_fail() {
    let mut resource = parameter("lost", |action, earlier| match (action, earlier) {
        ("PutParameter", 0) => Fate::LoseReply,
        ("GetParameter", 0..3) => NOT_FOUND,
        ("GetParameter", 3) => Fate::Fail(500, "InternalServerError"),
        ("GetParameter", 4) => Fate::LoseReply,
        _ => Fate::Pass,
    })
    .await;
    let settled = lose_and_settle(&mut resource, Action::Create).await;
    assert!(matches!(settled, Outcome::Applied(_)), "{settled:?}");
    assert_eq!(value("lost").await.as_deref(), Some("1"));
}

#[tokio::test]
async fn a_refused_replay_still_reports_what_the_first_attempt_made() {
    let mut resource = parameter("remains", |action, earlier| match (action, earlier) {
        ("PutParameter", 0) => Fate::LoseReply,
        ("PutParameter", _) => DENIED,
        ("GetParameter", 0..3) => NOT_FOUND,
        _ => Fate::Pass,
    })
    .await;
    let settled = lose_and_settle(&mut resource, Action::Create).await;
    assert!(matches!(settled, Outcome::Partial(Some(_), _)), "{settled:?}");
    resource.must(Action::Delete).await;
    assert_eq!(value("remains").await, None);
}

#[tokio::test]
async fn a_replay_is_refused_only_when_nothing_is_seen_to_remain() {
    let mut resource = parameter("never-made", |action, earlier| match (action, earlier) {
        ("PutParameter", 0) => Fate::Fail(500, "InternalServerError"),
        ("PutParameter", _) => DENIED,
        _ => Fate::Pass,
    })
    .await;
    let Outcome::Refused(fault) = lose_and_settle(&mut resource, Action::Create).await else {
        panic!("not refused")
    };
    assert_eq!(fault.message, "PutParameter failed: AccessDeniedException: planted");

    let mut blind = parameter("unseen", |action, _| match action {
        "PutParameter" => Fate::LoseReply,
        "GetParameter" => DENIED,
        _ => Fate::Pass,
    })
    .await;
    let settled = lose_and_settle(&mut blind, Action::Create).await;
    assert!(matches!(settled, Outcome::Unknown(_)), "{settled:?}");
}

#[tokio::test]
async fn a_delete_does_not_believe_the_first_not_found() {
    let lag =
        |action: &str, earlier| if action == "GetParameter" && earlier < 3 { NOT_FOUND } else { Fate::Pass };
    let mut resource = parameter("lagging", lag).await;
    resource.must(Action::Create).await;
    resource.must(Action::Delete).await;
    assert_eq!(value("lagging").await, None);
}

#[tokio::test]
async fn an_update_that_fails_is_partial_only_after_a_change() {
    let mut resource =
        parameter("half", |action, _| if action == "AddTagsToResource" { DENIED } else { Fate::Pass }).await;
    resource.must(Action::Create).await;
    let tagged = |value| json!({"Name": "half", "Type": "String", "Value": value, "Tags": {"a": "b"}});
    let outcome = resource.perform(resource.update_to(tagged("1"))).await;
    assert!(matches!(outcome, Outcome::Refused(_)), "{outcome:?}");
    let outcome = resource.perform(resource.update_to(tagged("2"))).await;
    assert!(matches!(outcome, Outcome::Partial(..)), "{outcome:?}");
    assert_eq!(value("half").await.as_deref(), Some("2"));
}
