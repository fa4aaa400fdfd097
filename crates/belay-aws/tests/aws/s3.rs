//! Amazon S3.

use std::sync::atomic::{AtomicBool, Ordering};

use aws_config::Region;
use aws_sdk_s3::Client;
use belay_aws::Aws;
use belay_conformance::{Case, TestResource};
use belay_core::Value;
use belay_core::outside::Accounts;
use belay_core::provider::{Action, Catalog, Outcome};
use serde_json::{Value as Json, json};

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, config, created, output, properties, provider};

const BUCKET: &str = "AWS::S3::Bucket";
const POLICY: &str = "AWS::S3::BucketPolicy";

fn s3() -> Client {
    client()
}

async fn foreign_bucket(name: &str) {
    s3().create_bucket().bucket(name).send().await.unwrap();
}

async fn exists(name: &str) -> bool {
    s3().head_bucket().bucket(name).send().await.is_ok()
}

fn allowing(bucket: &str, action: &str) -> Json {
    json!({"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow", "Principal": {"Service": "logging.s3.amazonaws.com"}, "Action": action,
        "Resource": format!("arn:aws:s3:::{bucket}/*"),
    }]})
}

fn policy_for(bucket: &str, action: &str) -> Json {
    json!({"Bucket": bucket, "PolicyDocument": allowing(bucket, action)})
}

async fn policy(bucket: &str) -> Option<Json> {
    let answer = s3().get_bucket_policy().bucket(bucket).send().await.ok()?;
    serde_json::from_str(&answer.policy?).ok()
}

#[track_caller]
fn assert_refused(outcome: &Outcome, phrase: &str) {
    assert!(matches!(outcome, Outcome::Refused(fault) if fault.message.contains(phrase)), "{outcome:?}");
}

fn every_setting(name: &str, logs: &str) -> Json {
    let filter = json!({"S3Key": {"Rules": [{"Name": "suffix", "Value": ".jpg"}]}});
    let tag = json!({"Key": "k", "Value": "v"});
    json!({
        "BucketName": name,
        "AccessControl": "PublicRead",
        "BucketEncryption": {"ServerSideEncryptionConfiguration": [{
            "BucketKeyEnabled": true,
            "ServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "alias/k"},
        }]},
        "CorsConfiguration": {"CorsRules": [{
            "AllowedHeaders": ["*"], "AllowedMethods": ["GET", "PUT"], "AllowedOrigins": ["https://a.example"],
            "ExposedHeaders": ["Date"], "MaxAge": 60,
        }]},
        "LifecycleConfiguration": {"Rules": [
            {"Id": "all", "Status": "Enabled", "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 2}},
            {"Id": "one", "Status": "Disabled", "TagFilters": [tag], "ExpirationDate": "2030-01-01T00:00:00Z"},
            {
                "Id": "both", "Status": "Enabled", "Prefix": "tmp/", "TagFilters": [tag], "ExpirationInDays": 90,
                "Transitions": [{"StorageClass": "GLACIER", "TransitionInDays": 30}],
                "NoncurrentVersionExpiration": {"NoncurrentDays": 7},
            },
        ]},
        "LoggingConfiguration": {"DestinationBucketName": logs, "LogFilePrefix": "access/"},
        "NotificationConfiguration": {
            "LambdaConfigurations": [{
                "Event": "s3:ObjectCreated:Put", "Filter": filter,
                "Function": "arn:aws:lambda:us-east-1:123456789012:function:f",
            }],
            "QueueConfigurations": [{"Event": "s3:ObjectRemoved:*", "Queue": "arn:aws:sqs:us-east-1:123456789012:q"}],
            "TopicConfigurations": [{"Event": "s3:ObjectRestore:*", "Topic": "arn:aws:sns:us-east-1:123456789012:t"}],
        },
        "OwnershipControls": {"Rules": [{"ObjectOwnership": "ObjectWriter"}]},
        "PublicAccessBlockConfiguration": {"BlockPublicAcls": false, "BlockPublicPolicy": true},
        "ReplicationConfiguration": {
            "Role": "arn:aws:iam::123456789012:role/r",
            "Rules": [{"Status": "Enabled", "Destination": {"Bucket": format!("arn:aws:s3:::{logs}")}}],
        },
        "Tags": [tag],
        "VersioningConfiguration": {"Status": "Enabled"},
        "WebsiteConfiguration": {
            "IndexDocument": "index.html", "ErrorDocument": "error.html",
            "RoutingRules": [{
                "RedirectRule": {"HostName": "b.example", "Protocol": "https"},
                "RoutingRuleCondition": {"KeyPrefixEquals": "old/"},
            }],
        },
    })
}

#[tokio::test]
async fn a_bucket_conforms() {
    // Unlike S3, moto shows a new bucket with the tags of a deleted one of the same name.
    let untagged = AtomicBool::new(false);
    let proxy = Proxy::start(move |action, _| {
        match action {
            "PUT /conforms/" => untagged.store(true, Ordering::SeqCst),
            "PUT /conforms/?tagging" => untagged.store(false, Ordering::SeqCst),
            "GET /conforms/?tagging" if untagged.load(Ordering::SeqCst) => {
                return Fate::Fail(404, "NoSuchTagSet");
            }
            _ => {}
        }
        Fate::Pass
    })
    .await;
    let case = Case {
        provider: proxy.aws.providers().provider(BUCKET).unwrap(),
        first: json!({
            "BucketName": "conforms", "VersioningConfiguration": {"Status": "Enabled"},
            "Tags": [{"Key": "a", "Value": "1"}],
        }),
        updated: Some(json!({
            "BucketName": "conforms", "WebsiteConfiguration": {"IndexDocument": "index.html"},
            "Tags": [{"Key": "b", "Value": "2"}],
        })),
        successor: json!({"ObjectLockEnabled": true}),
    };
    case.run().await;
}

#[tokio::test]
async fn every_setting_is_set_read_back_and_reset() {
    created(BUCKET, json!({"BucketName": "full-logs", "AccessControl": "LogDeliveryWrite"})).await;
    let (s3, name, full) = (s3(), "full", every_setting("full", "full-logs"));
    let mut bucket = created(BUCKET, full.clone()).await;
    let read = properties(&bucket).await;
    for (property, given) in full.as_object().unwrap() {
        assert_eq!(&read[property], given, "{property}");
    }
    let rules = s3.get_bucket_lifecycle_configuration().bucket(name).send().await.unwrap().rules.unwrap();
    assert_eq!(rules[1].filter().unwrap().tag().unwrap().key, "k");
    assert_eq!(rules[2].filter().unwrap().and().unwrap().prefix(), Some("tmp/"));
    let logging = s3.get_bucket_logging().bucket(name).send().await.unwrap().logging_enabled.unwrap();
    assert_eq!([logging.target_bucket, logging.target_prefix], ["full-logs", "access/"]);

    bucket.must(bucket.update_to(json!({"BucketName": name}))).await;
    assert_eq!(properties(&bucket).await, json!({"BucketName": name}));
    assert!(s3.get_bucket_cors().bucket(name).send().await.is_err());
    assert!(s3.get_bucket_replication().bucket(name).send().await.is_err());
    assert_eq!(s3.get_bucket_acl().bucket(name).send().await.unwrap().grants().len(), 1);
    let versioning = s3.get_bucket_versioning().bucket(name).send().await.unwrap();
    assert_eq!(versioning.status.unwrap().as_str(), "Suspended");
    let block = s3.get_public_access_block().bucket(name).send().await.unwrap();
    assert_eq!(block.public_access_block_configuration.unwrap().block_public_acls, Some(true));

    bucket.must(bucket.update_to(full)).await;
    assert_eq!(properties(&bucket).await, read);
}

#[tokio::test]
async fn a_lifecycle_rule_may_use_the_older_properties() {
    let rule = json!({
        "Status": "Enabled", "NoncurrentVersionExpirationInDays": 3,
        "Transition": {"StorageClass": "Glacier", "TransitionInDays": 30},
    });
    let bucket = created(BUCKET, json!({"LifecycleConfiguration": {"Rules": [rule]}})).await;
    let request = s3().get_bucket_lifecycle_configuration().bucket(output(&bucket, None));
    let rule = request.send().await.unwrap().rules.unwrap().remove(0);
    assert_eq!(rule.transitions()[0].storage_class().unwrap().as_str(), "GLACIER");
    assert_eq!(rule.noncurrent_version_expiration.unwrap().noncurrent_days, Some(3));
}

#[tokio::test]
async fn a_lock_can_lose_its_retention_but_cannot_be_turned_off() {
    let retention = json!({"DefaultRetention": {"Mode": "COMPLIANCE", "Years": 1}});
    let locked = json!({
        "BucketName": "locked", "ObjectLockEnabled": true,
        "ObjectLockConfiguration": {"ObjectLockEnabled": "Enabled", "Rule": retention},
    });
    let mut bucket = created(BUCKET, locked.clone()).await;
    assert_eq!(properties(&bucket).await, locked);
    bucket.must(bucket.update_to(json!({"BucketName": "locked", "ObjectLockEnabled": true}))).await;
    let answer = s3().get_object_lock_configuration().bucket("locked").send().await.unwrap();
    assert_eq!(answer.object_lock_configuration.unwrap().rule, None);
    let outcome = bucket.perform(bucket.update_to(json!({"BucketName": "locked"}))).await;
    assert_refused(&outcome, "cannot turn a bucket's object lock off");
}

#[tokio::test]
async fn a_bucket_is_made_in_the_stacks_region_with_a_lower_case_name() {
    let aws = Aws::with_config(config().into_builder().region(Region::new("eu-central-1")).build(), None);
    let mut bucket = TestResource::new(aws.providers().provider(BUCKET).unwrap(), json!({}));
    bucket.subject.place = Some(aws.place().await.unwrap());
    bucket.must(Action::Create).await;
    let name = output(&bucket, None);
    assert!(name.starts_with("conformance-thing-") && name == name.to_lowercase(), "{name}");
    let location = s3().get_bucket_location().bucket(&name).send().await.unwrap();
    assert_eq!(location.location_constraint.unwrap().as_str(), "eu-central-1");
    for (attribute, expected) in [
        ("Arn", "arn:aws:s3:::NAME"),
        ("DomainName", "NAME.s3.amazonaws.com"),
        ("DualStackDomainName", "NAME.s3.dualstack.eu-central-1.amazonaws.com"),
        ("RegionalDomainName", "NAME.s3.eu-central-1.amazonaws.com"),
        ("WebsiteURL", "http://NAME.s3-website.eu-central-1.amazonaws.com"),
    ] {
        assert_eq!(output(&bucket, Some(attribute)), expected.replace("NAME", &name));
    }
}

#[tokio::test]
async fn a_foreign_bucket_is_never_taken_or_deleted() {
    foreign_bucket("foreign").await;
    let mut bucket = TestResource::new(provider(BUCKET), json!({"BucketName": "foreign"}));
    let update = bucket.update_to(json!({"BucketName": "foreign", "Tags": [{"Key": "a", "Value": "1"}]}));
    for action in [Action::Create, update, Action::Delete] {
        assert_not_ours(&bucket.perform(action).await);
    }
    assert!(exists("foreign").await);
    assert!(s3().get_bucket_tagging().bucket("foreign").send().await.is_err());
}

#[tokio::test]
async fn a_name_that_another_account_holds_is_refused() {
    let proxy = Proxy::start(|action, _| match action {
        "GET /theirs/?tagging" => Fate::Fail(403, "AccessDenied"),
        _ => Fate::Pass,
    })
    .await;
    assert_not_ours(&proxy.resource(BUCKET, json!({"BucketName": "theirs"})).perform(Action::Create).await);
    assert!(!exists("theirs").await);
}

#[tokio::test]
async fn a_bucket_that_could_not_be_tagged_is_still_deleted() {
    let proxy = Proxy::start(|action, _| match action {
        "PUT /untagged/?tagging" => Fate::Fail(403, "AccessDenied"),
        _ => Fate::Pass,
    })
    .await;
    let mut bucket = proxy.resource(BUCKET, json!({"BucketName": "untagged"}));
    let outcome = bucket.perform(Action::Create).await;
    assert!(matches!(outcome, Outcome::Partial(Some(_), _)), "{outcome:?}");
    bucket.must(Action::Delete).await;
    assert!(!exists("untagged").await);
}

#[tokio::test]
async fn a_bucket_with_objects_is_neither_emptied_nor_deleted() {
    let mut bucket = created(BUCKET, json!({"BucketName": "holds-data"})).await;
    s3().put_object().bucket("holds-data").key("k").send().await.unwrap();
    assert_refused(&bucket.perform(Action::Delete).await, "the bucket is not empty");
    s3().head_object().bucket("holds-data").key("k").send().await.unwrap();
    s3().delete_object().bucket("holds-data").key("k").send().await.unwrap();
    bucket.must(Action::Delete).await;
    assert!(!exists("holds-data").await);
}

#[test]
fn what_a_bucket_cannot_honour_is_refused_by_name() {
    let retention = Value::from_iter([("Days", Value::Unknown), ("DefaultEventHold", Value::Unknown)]);
    let rule = json!({"Status": "Enabled", "ExpirationDate": "tomorrow"});
    let inputs = Value::from_iter([
        ("AccelerateConfiguration", Value::Unknown),
        ("CorsConfiguration", Value::Unknown),
        ("LifecycleConfiguration", json!({"Rules": [rule]}).into()),
        (
            "ObjectLockConfiguration",
            Value::from_iter([("Rule", Value::from_iter([("DefaultRetention", retention)]))]),
        ),
    ]);
    let messages: Vec<_> =
        provider(BUCKET).check(&inputs).into_iter().map(|problem| problem.message).collect();
    assert_eq!(
        messages,
        [
            "belay does not support `AccelerateConfiguration` of AWS::S3::Bucket",
            "belay does not support `ObjectLockConfiguration.Rule.DefaultRetention.DefaultEventHold` of AWS::S3::Bucket",
            "`LifecycleConfiguration`: `Rules`: `ExpirationDate`: expected a time such as 2030-01-01T00:00:00Z",
        ]
    );
}

#[tokio::test]
async fn a_bucket_policy_conforms() {
    tokio::join!(foreign_bucket("policy-a"), foreign_bucket("policy-b"));
    let case = Case {
        provider: provider(POLICY),
        first: policy_for("policy-a", "s3:PutObject"),
        updated: Some(policy_for("policy-a", "s3:GetObject")),
        successor: json!({"Bucket": "policy-b", "PolicyDocument": allowing("policy-b", "s3:*").to_string()}),
    };
    case.run().await;
    assert_eq!([policy("policy-a").await, policy("policy-b").await], [None, None]);
}

#[tokio::test]
async fn a_policy_that_was_there_is_left_alone_even_if_its_bucket_shows_late() {
    foreign_bucket("guarded").await;
    let theirs = allowing("guarded", "s3:GetObject");
    s3().put_bucket_policy().bucket("guarded").policy(theirs.to_string()).send().await.unwrap();
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("GET /guarded/?policy", 0..3) => Fate::Fail(404, "NoSuchBucket"),
        _ => Fate::Pass,
    })
    .await;
    let mut resource = proxy.resource(POLICY, policy_for("guarded", "s3:PutObject"));
    for action in [Action::Create, Action::Delete] {
        assert_not_ours(&resource.perform(action).await);
    }
    assert_eq!(policy("guarded").await, Some(theirs));
}

#[tokio::test]
async fn a_log_bucket_its_policy_and_its_user_can_be_made_at_once() {
    let mut document = allowing("race-logs", "s3:PutObject");
    document["Statement"][0]["Resource"] = json!(["arn:aws:s3:::race-logs/*"]);
    let logging = json!({"DestinationBucketName": "race-logs"});
    tokio::join!(
        created(POLICY, json!({"Bucket": "race-logs", "PolicyDocument": document})),
        created(BUCKET, json!({"BucketName": "race", "LoggingConfiguration": logging})),
        created(BUCKET, json!({"BucketName": "race-logs"})),
    );
    assert_eq!(policy("race-logs").await, Some(allowing("race-logs", "s3:PutObject")));
    assert!(s3().get_bucket_logging().bucket("race").send().await.unwrap().logging_enabled.is_some());
}

#[tokio::test]
async fn a_policy_gives_up_on_a_bucket_that_never_comes() {
    let outcome =
        TestResource::new(provider(POLICY), policy_for("never", "s3:*")).perform(Action::Create).await;
    assert_refused(&outcome, "gave up waiting for the bucket to appear");
}

#[tokio::test]
async fn a_policy_goes_with_its_bucket_and_a_repair_puts_it_back() {
    foreign_bucket("remade").await;
    let mut resource = created(POLICY, policy_for("remade", "s3:PutObject")).await;
    s3().delete_bucket().bucket("remade").send().await.unwrap();
    resource.clone().must(Action::Delete).await;
    foreign_bucket("remade").await;
    resource
        .must(Action::Update { to: resource.subject.inputs.clone(), also: Vec::new(), repair: true })
        .await;
    assert_eq!(policy("remade").await, Some(allowing("remade", "s3:PutObject")));
}

#[tokio::test]
async fn a_policy_whose_bucket_goes_during_its_delete_is_gone() {
    foreign_bucket("halfway").await;
    let mut resource = created(POLICY, policy_for("halfway", "s3:PutObject")).await;
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("GET /halfway/?policy", 0) | ("GetCallerIdentity", _) => Fate::Pass,
        _ => Fate::Fail(404, "NoSuchBucket"),
    })
    .await;
    resource.provider = proxy.aws.providers().provider(POLICY).unwrap();
    resource.must(Action::Delete).await;
    assert!(proxy.actions().contains(&"DELETE /halfway/?policy".to_owned()));
}

#[tokio::test]
async fn a_log_bucket_goes_with_belays_own_logs_but_with_nobody_elses() {
    for (name, is_used) in [("unused", false), ("used", true)] {
        let target = format!("{name}-logs");
        let mut logs =
            created(BUCKET, json!({"BucketName": target, "AccessControl": "LogDeliveryWrite"})).await;
        let logging = json!({"DestinationBucketName": target});
        let mut logged = created(BUCKET, json!({"BucketName": name, "LoggingConfiguration": logging})).await;
        if is_used {
            s3().list_objects_v2().bucket(name).send().await.unwrap();
        }
        logged.must(Action::Delete).await;
        let count = || async { s3().list_objects_v2().bucket(&target).send().await.ok()?.key_count };
        let written = count().await;
        assert!(written > Some(0));
        logs.perform(Action::Delete).await;
        assert_eq!(count().await, written.filter(|_| is_used), "{name}");
    }
}
