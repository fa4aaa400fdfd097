//! Amazon DynamoDB.

use std::sync::atomic::{AtomicBool, Ordering};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    AttributeValue, BillingMode, ProvisionedThroughput, TableDescription, TimeToLiveStatus,
};
use belay_conformance::Case;
use belay_core::Value;
use belay_core::provider::{Action, Outcome};
use serde_json::{Value as Json, json};

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, created, output, properties, provider, with};

const TABLE: &str = "AWS::DynamoDB::Table";

fn key(name: &str) -> Json {
    json!([{"AttributeName": name, "KeyType": "HASH"}])
}

fn strings(names: &[&str]) -> Json {
    names.iter().map(|name| json!({"AttributeName": name, "AttributeType": "S"})).collect()
}

fn units(count: i64) -> Json {
    json!({"ReadCapacityUnits": count, "WriteCapacityUnits": count})
}

fn table(name: &str, more: Json) -> Json {
    let base = json!({
        "TableName": name, "AttributeDefinitions": strings(&["id"]), "KeySchema": key("id"),
        "BillingMode": "PAY_PER_REQUEST",
    });
    with(base, more)
}

fn index(attribute: &str, projection: &str, count: Option<i64>) -> Json {
    let index = json!({
        "IndexName": format!("by-{attribute}"), "KeySchema": key(attribute),
        "Projection": {"ProjectionType": projection},
    });
    with(index, json!({"ProvisionedThroughput": count.map(units)}))
}

async fn live(name: &str) -> Option<TableDescription> {
    client::<Client>().describe_table().table_name(name).send().await.ok()?.table
}

/// Each global index, with its projection and read units.
async fn live_indexes(name: &str) -> Vec<String> {
    let mut indexes: Vec<_> = (live(name).await.unwrap().global_secondary_indexes.unwrap().into_iter())
        .map(|index| {
            let units = index.provisioned_throughput.unwrap().read_capacity_units.unwrap();
            format!(
                "{} {} {units}",
                index.index_name.unwrap(),
                index.projection.unwrap().projection_type.unwrap()
            )
        })
        .collect();
    indexes.sort();
    indexes
}

#[tokio::test]
async fn a_table_conforms() {
    let first = json!({
        "PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": true},
        "Tags": [{"Key": "a", "Value": "1"}],
    });
    let updated = json!({
        "BillingMode": "PROVISIONED", "ProvisionedThroughput": units(2),
        "AttributeDefinitions": strings(&["a", "id"]), "GlobalSecondaryIndexes": [index("a", "ALL", Some(1))],
        "TimeToLiveSpecification": {"Enabled": true, "AttributeName": "until"},
        "Tags": [{"Key": "b", "Value": "2"}],
    });
    let case = Case {
        provider: provider(TABLE),
        first: table("conforms", first),
        updated: Some(table("conforms", updated)),
        successor: table("", json!({"TableName": null})),
    };
    case.run().await;
}

#[tokio::test]
async fn a_table_reads_back_as_written_and_dropped_properties_reset() {
    let keys = |range| json!([key("id")[0], {"AttributeName": range, "KeyType": "RANGE"}]);
    let projection = json!({"ProjectionType": "INCLUDE", "NonKeyAttributes": ["x"]});
    let lasting = json!({
        "AttributeDefinitions": strings(&["at", "id", "rank"]), "KeySchema": keys("at"),
        "LocalSecondaryIndexes": [{"IndexName": "local", "KeySchema": keys("rank"), "Projection": projection}],
        "BillingMode": null, "ProvisionedThroughput": units(3), "SSESpecification": {"SSEEnabled": true},
    });
    let bare = table("resets", lasting);
    let settings = json!({
        "StreamSpecification": {"StreamViewType": "NEW_IMAGE"}, "DeletionProtectionEnabled": true,
        "TimeToLiveSpecification": {"Enabled": true, "AttributeName": "until"},
        "PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": true, "RecoveryPeriodInDays": 7},
        "Tags": [{"Key": "a", "Value": "1"}],
    });
    let full = with(bare.clone(), settings);
    let mut resource = created(TABLE, full.clone()).await;
    assert_eq!(properties(&resource).await, full);
    let made = live("resets").await.unwrap();
    let outputs = [None, Some("Arn"), Some("StreamArn")].map(|name| Some(output(&resource, name)));
    assert_eq!(outputs, [made.table_name, made.table_arn, made.latest_stream_arn]);

    let foresee = |to: Json| {
        resource.provider.foresee(&to.into(), resource.subject.observed.as_ref(), Some("StreamArn"))
    };
    assert_eq!(Some(foresee(full.clone()).to_string()), outputs[2]);
    let other_view = json!({"StreamSpecification": {"StreamViewType": "KEYS_ONLY"}});
    assert_eq!(foresee(with(full, other_view)), Value::Unknown);

    resource.must(resource.update_to(bare.clone())).await;
    assert_eq!(properties(&resource).await, bare);
    assert_eq!(live("resets").await.unwrap().stream_specification, None);
    let ttl = client::<Client>().describe_time_to_live().table_name("resets").send().await.unwrap();
    assert_eq!(ttl.time_to_live_description.unwrap().time_to_live_status, Some(TimeToLiveStatus::Disabled));
}

#[tokio::test]
async fn indexes_change_one_at_a_time_each_waited_out_and_items_stay() {
    // Two looks in three find every index still on its way.
    let proxy = Proxy::start(|action, earlier| match action {
        "DescribeTable" if earlier % 3 != 2 => {
            Fate::Rewrite(r#""IndexStatus": "ACTIVE""#, r#""IndexStatus": "UPDATING""#)
        }
        _ => Fate::Pass,
    })
    .await;
    let before = json!({
        "AttributeDefinitions": strings(&["a", "b", "c", "id"]),
        "GlobalSecondaryIndexes": [index("a", "ALL", None), index("b", "ALL", None), index("c", "ALL", None)],
    });
    let mut resource = proxy.resource(TABLE, table("indexed", before));
    resource.must(Action::Create).await;
    let item = || AttributeValue::S("1".into());
    client::<Client>().put_item().table_name("indexed").item("id", item()).send().await.unwrap();

    let after = |count| {
        let indexes =
            [index("a", "ALL", Some(count)), index("b", "KEYS_ONLY", Some(3)), index("d", "ALL", Some(4))];
        let more = json!({
            "BillingMode": null, "ProvisionedThroughput": units(1),
            "AttributeDefinitions": strings(&["a", "b", "d", "id"]), "GlobalSecondaryIndexes": indexes,
        });
        table("indexed", more)
    };
    resource.must(resource.update_to(after(2))).await;
    assert_eq!(live_indexes("indexed").await, ["by-a ALL 2", "by-b KEYS_ONLY 3", "by-d ALL 4"]);
    let billing = live("indexed").await.unwrap().billing_mode_summary.unwrap().billing_mode;
    assert_eq!(billing, Some(BillingMode::Provisioned));
    resource.must(resource.update_to(after(9))).await;
    assert_eq!(live_indexes("indexed").await[0], "by-a ALL 9");

    let actions = proxy.actions();
    let updates: Vec<_> = actions.windows(4).filter(|next| next[0] == "UpdateTable").collect();
    assert_eq!(updates.len(), 6, "two removals, the billing mode, two additions and a resize");
    assert!(updates.iter().all(|next| next[1..] == ["DescribeTable"; 3]), "{actions:?}");
    let kept = client::<Client>().get_item().table_name("indexed").key("id", item()).send().await.unwrap();
    assert!(kept.item.is_some());
}

#[tokio::test]
async fn capacity_that_auto_scaling_set_is_reset_only_by_a_repair() {
    let fixed = table("scaled", json!({"BillingMode": null, "ProvisionedThroughput": units(1)}));
    let mut resource = created(TABLE, fixed.clone()).await;
    let scaled =
        ProvisionedThroughput::builder().read_capacity_units(8).write_capacity_units(8).build().unwrap();
    client::<Client>()
        .update_table()
        .table_name("scaled")
        .provisioned_throughput(scaled)
        .send()
        .await
        .unwrap();
    let read_units =
        async || live("scaled").await.unwrap().provisioned_throughput.unwrap().read_capacity_units;

    resource
        .must(resource.update_to(with(fixed.clone(), json!({"Tags": [{"Key": "a", "Value": "1"}]}))))
        .await;
    assert_eq!(read_units().await, Some(8));
    resource.must(Action::Update { to: resource.inputs(fixed), also: Vec::new(), repair: true }).await;
    assert_eq!(read_units().await, Some(1));
}

#[tokio::test]
async fn a_protected_table_is_deleted_only_if_it_was_never_in_service() {
    let protected = json!({
        "DeletionProtectionEnabled": true, "TimeToLiveSpecification": {"Enabled": true, "AttributeName": "t"},
    });
    let mut resource = created(TABLE, table("protected", protected.clone())).await;
    let outcome = resource.perform(Action::Delete).await;
    assert!(
        matches!(&outcome, Outcome::Refused(f) if f.message.contains("deletion protection")),
        "{outcome:?}"
    );
    assert_eq!(live("protected").await.unwrap().deletion_protection_enabled, Some(true));
    resource.approval.undoing = true;
    resource.must(Action::Delete).await;
    assert_eq!(live("protected").await, None);

    let proxy = Proxy::start(|action, _| match action {
        "UpdateTimeToLive" => Fate::Fail(400, "AccessDeniedException"),
        _ => Fate::Pass,
    })
    .await;
    let mut resource = proxy.resource(TABLE, table("half-made", protected));
    let outcome = resource.perform(Action::Create).await;
    assert!(matches!(outcome, Outcome::Partial(Some(_), _)), "{outcome:?}");
    resource.must(Action::Delete).await;
    assert_eq!(live("half-made").await, None);
}

#[tokio::test]
async fn moving_the_time_to_live_is_refused_before_any_change() {
    let expiring = |name| json!({"TimeToLiveSpecification": {"Enabled": true, "AttributeName": name}});
    let mut resource = created(TABLE, table("expiring", expiring("a"))).await;
    let moved = with(expiring("b"), json!({"StreamSpecification": {"StreamViewType": "KEYS_ONLY"}}));
    let outcome = resource.perform(resource.update_to(table("expiring", moved))).await;
    assert!(
        matches!(&outcome, Outcome::Refused(f) if f.message.contains("another attribute")),
        "{outcome:?}"
    );
    assert_eq!(properties(&resource).await, table("expiring", expiring("a")));
}

#[tokio::test]
async fn a_create_waits_for_the_name_of_a_table_that_is_being_deleted() {
    let mut old = created(TABLE, table("going", json!({}))).await;
    let remade = AtomicBool::new(false);
    let proxy = Proxy::start(move |action, earlier| {
        remade.fetch_or(action == "CreateTable" && earlier == 1, Ordering::SeqCst);
        match action {
            "DescribeTable" if !remade.load(Ordering::SeqCst) => {
                Fate::Rewrite(r#""TableStatus": "ACTIVE""#, r#""TableStatus": "DELETING""#)
            }
            _ => Fate::Pass,
        }
    })
    .await;
    let mut new = proxy.resource(TABLE, table("going", json!({})));
    assert_eq!(new.inspect().await, None);
    let seen = proxy.actions().len();
    let finish_deleting = async {
        while proxy.actions().len() < seen + 6 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        old.must(Action::Delete).await;
    };
    let (outcome, ()) = tokio::join!(new.perform(Action::Create), finish_deleting);
    assert_eq!(proxy.actions().iter().filter(|action| *action == "CreateTable").count(), 2);
    assert!(matches!(outcome, Outcome::Applied(_)), "{outcome:?}");
    assert!(live("going").await.is_some());
}

#[tokio::test]
async fn a_table_without_belays_tags_is_left_alone() {
    let mut resource = created(TABLE, table("foreign", json!({}))).await;
    let untag = client::<Client>().untag_resource().resource_arn(output(&resource, Some("Arn")));
    untag.tag_keys("belay:stack").send().await.unwrap();
    for action in [Action::Create, Action::Delete] {
        assert_not_ours(&resource.perform(action).await);
    }
    assert!(live("foreign").await.is_some());
}

#[test]
fn keys_their_types_and_local_indexes_replace_but_global_indexes_do_not() {
    let (rules, old) = (provider(TABLE), table("t", json!({})));
    let replacing = |more| rules.replacing(&old.clone().into(), &with(old.clone(), more).into());
    let rekeyed = json!({"KeySchema": key("b"), "AttributeDefinitions": strings(&["b"])});
    assert_eq!(replacing(rekeyed), ["KeySchema"]);
    let retyped = json!({"AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "N"}]});
    assert_eq!(replacing(retyped), ["AttributeDefinitions"]);
    assert_eq!(
        replacing(json!({"LocalSecondaryIndexes": [index("a", "ALL", None)]})),
        ["LocalSecondaryIndexes"]
    );
    let indexed = json!({
        "AttributeDefinitions": strings(&["a", "id"]), "GlobalSecondaryIndexes": [index("a", "ALL", None)],
        "LocalSecondaryIndexes": [],
    });
    assert!(replacing(indexed).is_empty());
    let unknown =
        Value::from_iter([("KeySchema", key("id").into()), ("AttributeDefinitions", Value::Unknown)]);
    assert_eq!(rules.replacing(&old.into(), &unknown), ["AttributeDefinitions"]);
}

#[test]
fn what_a_table_cannot_honour_is_refused_by_name() {
    let more = json!({
        "WarmThroughput": {}, "StreamSpecification": {"StreamViewType": "KEYS_ONLY", "ResourcePolicy": {}},
        "GlobalSecondaryIndexes": [with(index("a", "ALL", Some(1)), json!({"ContributorInsightsSpecification": {}}))],
    });
    let problems = provider(TABLE).check(&table("t", more).into());
    let expected = [
        "GlobalSecondaryIndexes.0.ContributorInsightsSpecification",
        "StreamSpecification.ResourcePolicy",
        "WarmThroughput",
        "GlobalSecondaryIndexes.0.ProvisionedThroughput",
    ];
    assert_eq!(problems.iter().map(|problem| problem.path.join(".")).collect::<Vec<_>>(), expected);
    let problems = provider(TABLE).check(&table("t", json!({"BillingMode": null})).into());
    assert!(problems[0].message.contains("need `ProvisionedThroughput`"), "{problems:?}");
}
