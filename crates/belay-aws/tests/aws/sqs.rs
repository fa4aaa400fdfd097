//! Amazon SQS.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName;
use belay_conformance::{Case, TestContext, TestResource};
use belay_core::provider::{Action, Outcome};
use serde_json::{Value as Json, json};

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, created, output, properties, provider};

const QUEUE: &str = "AWS::SQS::Queue";
const POLICY: &str = "AWS::SQS::QueuePolicy";

async fn foreign_queue(name: &str) -> String {
    client::<Client>().create_queue().queue_name(name).send().await.unwrap().queue_url.unwrap()
}

async fn attribute(url: &str, name: &str) -> String {
    let request =
        client::<Client>().get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All);
    request.send().await.unwrap().attributes.unwrap().remove(&name.into()).unwrap_or_default()
}

fn allowing(action: &str) -> Json {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": action}]})
}

async fn policy(url: &str) -> Option<Json> {
    serde_json::from_str(&attribute(url, "Policy").await).ok()
}

async fn set_policy(url: &str, policy: &Json) {
    let request = client::<Client>().set_queue_attributes().queue_url(url);
    request.attributes(QueueAttributeName::Policy, policy.to_string()).send().await.unwrap();
}

#[tokio::test]
async fn a_queue_conforms() {
    let case = Case {
        provider: provider(QUEUE),
        first: json!({"QueueName": "conforms", "DelaySeconds": 5, "Tags": [{"Key": "a", "Value": "1"}]}),
        updated: Some(
            json!({"QueueName": "conforms", "VisibilityTimeout": 60, "Tags": [{"Key": "b", "Value": "2"}]}),
        ),
        successor: json!({"FifoQueue": true, "ContentBasedDeduplication": true}),
    };
    case.run().await;
}

#[tokio::test]
async fn a_queues_outputs_are_the_services() {
    let queue = created(QUEUE, json!({"FifoQueue": true})).await;
    let name = output(&queue, Some("QueueName"));
    assert!(name.starts_with("conformance-Thing-") && name.ends_with(".fifo"), "{name}");
    let url = client::<Client>().get_queue_url().queue_name(name).send().await.unwrap().queue_url.unwrap();
    assert_eq!([output(&queue, None), output(&queue, Some("QueueUrl"))], [url.as_str(); 2]);
    assert_eq!(output(&queue, Some("Arn")), attribute(&url, "QueueArn").await);
}

#[tokio::test]
async fn a_foreign_queue_is_never_taken_or_deleted() {
    let url = foreign_queue("foreign").await;
    let mut queue = TestResource::new(provider(QUEUE), json!({"QueueName": "foreign"}));
    for action in
        [Action::Create, queue.update_to(json!({"QueueName": "foreign", "DelaySeconds": 9})), Action::Delete]
    {
        assert_not_ours(&queue.perform(action).await);
    }
    assert_eq!(attribute(&url, "DelaySeconds").await, "0");
    let tags = client::<Client>().list_queue_tags().queue_url(&url).send().await.unwrap().tags;
    assert_eq!(tags.unwrap_or_default().len(), 0);
}

#[tokio::test]
async fn a_queue_that_someone_made_while_belay_was_down_is_not_taken() {
    let queue = TestResource::new(provider(QUEUE), json!({"QueueName": "meanwhile"}));
    // After the checkpoint that the name was free, and before the request.
    let (call, doomed) = (queue.call(Action::Create), TestContext::crashing_at(2));
    assert_eq!(doomed.run(queue.provider.perform(&call, &doomed)).await, None);
    foreign_queue("meanwhile").await;
    assert_not_ours(&queue.provider.settle(&call, &doomed.recovered()).await);
}

#[tokio::test]
async fn dropped_properties_go_back_to_their_defaults() {
    let plain = foreign_queue("plain").await;
    let full = json!({
        "QueueName": "resets", "DelaySeconds": 5, "MaximumMessageSize": 2048, "MessageRetentionPeriod": 600,
        "ReceiveMessageWaitTimeSeconds": 3, "VisibilityTimeout": 7, "KmsMasterKeyId": "alias/aws/sqs",
        "RedrivePolicy": {"deadLetterTargetArn": attribute(&plain, "QueueArn").await, "maxReceiveCount": 4},
    });
    let mut queue = created(QUEUE, full.clone()).await;
    let read = properties(&queue).await;
    queue.must(queue.update_to(json!({"QueueName": "resets"}))).await;
    for (name, given) in full.as_object().unwrap() {
        assert_eq!(&read[name], given, "{name}");
        let usual =
            if name == "MaximumMessageSize" { "262144".into() } else { attribute(&plain, name).await };
        assert_eq!(attribute(&output(&queue, None), name).await, usual, "{name}");
    }
    assert_eq!(properties(&queue).await, json!({"QueueName": "resets"}));
}

#[tokio::test]
async fn the_name_of_a_deleted_queue_is_waited_for() {
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("CreateQueue", 0..3) => Fate::Fail(400, "QueueDeletedRecently"),
        _ => Fate::Pass,
    })
    .await;
    proxy.resource(QUEUE, json!({"QueueName": "blocked"})).must(Action::Create).await;
    client::<Client>().get_queue_url().queue_name("blocked").send().await.unwrap();
}

#[test]
fn a_name_that_does_not_fit_the_kind_of_queue_is_refused() {
    let problems = provider(QUEUE).check(&json!({"QueueName": "orders", "FifoQueue": true}).into());
    assert_eq!(problems.iter().map(|problem| problem.path.join("/")).collect::<Vec<_>>(), ["QueueName"]);
}

#[tokio::test]
async fn a_queue_policy_conforms() {
    let [a, b, c, d] =
        futures_util::future::join_all(["pa", "pb", "pc", "pd"].map(foreign_queue)).await.try_into().unwrap();
    let case = Case {
        provider: provider(POLICY),
        first: json!({"Queues": [b, a], "PolicyDocument": allowing("sqs:SendMessage")}),
        updated: Some(json!({"Queues": [b, c], "PolicyDocument": allowing("sqs:*")})),
        successor: json!({"Queues": [d], "PolicyDocument": allowing("sqs:*").to_string()}),
    };
    case.run().await;
    for url in [a, b, c, d] {
        assert_eq!(policy(&url).await, None, "{url}");
    }
}

#[tokio::test]
async fn a_queue_gets_its_earlier_policy_back_unless_someone_has_set_another() {
    let urls = futures_util::future::join_all(["leaves", "stays", "changed"].map(foreign_queue)).await;
    let (earlier, ours, later) = (allowing("sqs:PurgeQueue"), allowing("sqs:SendMessage"), allowing("sqs:*"));
    for url in &urls {
        set_policy(url, &earlier).await;
    }
    let mut resource = created(POLICY, json!({"Queues": urls, "PolicyDocument": ours})).await;
    assert_eq!(policy(&urls[0]).await.as_ref(), Some(&ours));
    resource.must(resource.update_to(json!({"Queues": urls[1..], "PolicyDocument": ours}))).await;
    assert_eq!(policy(&urls[0]).await.as_ref(), Some(&earlier));

    set_policy(&urls[2], &later).await;
    resource.must(Action::Delete).await;
    assert_eq!(policy(&urls[1]).await, Some(earlier));
    assert_eq!(policy(&urls[2]).await, Some(later));
}

#[tokio::test]
async fn a_policy_update_that_failed_half_way_can_be_deleted() {
    let urls = futures_util::future::join_all(["half-a", "half-b"].map(foreign_queue)).await;
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("SetQueueAttributes", 2) => Fate::Fail(400, "AccessDenied"),
        _ => Fate::Pass,
    })
    .await;
    let mut resource =
        proxy.resource(POLICY, json!({"Queues": urls[1..], "PolicyDocument": allowing("sqs:SendMessage")}));
    resource.must(Action::Create).await;
    let outcome = resource
        .perform(resource.update_to(json!({"Queues": urls, "PolicyDocument": allowing("sqs:*")})))
        .await;
    assert!(matches!(outcome, Outcome::Partial(Some(_), _)), "{outcome:?}");
    assert_eq!(policy(&urls[0]).await, Some(allowing("sqs:*")));
    resource.must(Action::Delete).await;
    assert_eq!([policy(&urls[0]).await, policy(&urls[1]).await], [None, None]);
}
