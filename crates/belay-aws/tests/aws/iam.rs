//! AWS IAM.

use aws_sdk_iam::Client;
use belay_conformance::{Case, TestContext, TestResource};
use belay_core::provider::{Action, Outcome};
use serde_json::{Value as Json, json};

use crate::support::proxy::{Fate, Proxy};
use crate::support::{assert_not_ours, client, created, output, properties, provider};

const ROLE: &str = "AWS::IAM::Role";
const ROLE_POLICY: &str = "AWS::IAM::RolePolicy";
const POLICY: &str = "AWS::IAM::Policy";
const MANAGED: &str = "AWS::IAM::ManagedPolicy";
const EXECUTE: &str = "arn:aws:iam::aws:policy/AWSLambdaExecute";
const STORAGE: &str = "arn:aws:iam::aws:policy/AmazonS3FullAccess";

fn iam() -> Client {
    client()
}

fn trusting(service: &str) -> Json {
    let principal = json!({"Service": format!("{service}.amazonaws.com")});
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}]})
}

fn allowing(action: &str) -> Json {
    let resource = "arn:aws:s3:::bucket/a b+c%20d";
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": action, "Resource": resource}]})
}

fn policy(name: &str, action: &str) -> Json {
    json!({"PolicyName": name, "PolicyDocument": allowing(action)})
}

fn with(mut properties: Json, more: Json) -> Json {
    properties.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    properties
}

fn role(name: &str, more: Json) -> Json {
    with(json!({"RoleName": name, "AssumeRolePolicyDocument": trusting("ec2")}), more)
}

fn on_roles(roles: &[&str], name: &str, action: &str) -> Json {
    with(policy(name, action), json!({"Roles": roles}))
}

async fn foreign_roles(names: &[&str]) {
    for &name in names {
        let request = iam().create_role().role_name(name);
        request.assume_role_policy_document(trusting("ec2").to_string()).send().await.unwrap();
    }
}

async fn foreign_user_and_group(name: &str) {
    iam().create_user().user_name(name).send().await.unwrap();
    iam().create_group().group_name(name).send().await.unwrap();
}

async fn put(role: &str, name: &str, action: &str) {
    let request = iam().put_role_policy().role_name(role).policy_name(name);
    request.policy_document(allowing(action).to_string()).send().await.unwrap();
}

/// Each of a role's inline policies, as `name=action`.
async fn inline(role: &str) -> String {
    let mut policies = Vec::new();
    for name in iam().list_role_policies().role_name(role).send().await.unwrap().policy_names {
        let text =
            iam().get_role_policy().role_name(role).policy_name(&name).send().await.unwrap().policy_document;
        let document: Json =
            serde_json::from_slice(&Vec::from_iter(percent_encoding::percent_decode_str(&text))).unwrap();
        policies.push(format!("{name}={}", document["Statement"][0]["Action"].as_str().unwrap()));
    }
    policies.sort();
    policies.join(" ")
}

async fn attached(role: &str) -> Vec<String> {
    let answer = iam().list_attached_role_policies().role_name(role).send().await.unwrap();
    answer.attached_policies().iter().map(|policy| policy.policy_arn().unwrap().to_owned()).collect()
}

/// Undoes a failed update to `failed`, as the engine would.
async fn undo(resource: &mut TestResource, failed: Json) {
    let (to, also) = (resource.subject.inputs.clone(), vec![resource.inputs(failed)]);
    resource.must(Action::Update { to, also, repair: true }).await;
}

#[tokio::test]
async fn a_role_conforms() {
    let updated = json!({
        "AssumeRolePolicyDocument": trusting("lambda").to_string(), "Policies": [policy("b", "s3:*")],
        "Description": "text", "PermissionsBoundary": EXECUTE, "Tags": [{"Key": "a", "Value": "1"}],
    });
    let case = Case {
        provider: provider(ROLE),
        first: role("conforms", json!({"Policies": [policy("a", "s3:*")], "ManagedPolicyArns": [EXECUTE]})),
        updated: Some(role("conforms", updated)),
        successor: json!({"AssumeRolePolicyDocument": trusting("ec2"), "Path": "/other/"}),
    };
    case.run().await;
}

#[tokio::test]
async fn a_role_reads_back_as_given_and_its_dropped_properties_are_reset() {
    let full = role(
        "resets",
        json!({
            "Description": "text", "MaxSessionDuration": 7200, "PermissionsBoundary": STORAGE,
            "ManagedPolicyArns": [EXECUTE], "Policies": [policy("a", "s3:*")], "Tags": [{"Key": "a", "Value": "1"}],
        }),
    );
    let mut resource = created(ROLE, full.clone()).await;
    assert_eq!(properties(&resource).await, full);
    resource.must(resource.update_to(role("resets", json!({})))).await;

    let live = iam().get_role().role_name("resets").send().await.unwrap().role.unwrap();
    assert_eq!((live.description().unwrap_or_default(), live.max_session_duration), ("", Some(3600)));
    assert_eq!((live.permissions_boundary(), live.tags().len()), (None, 3));
    assert_eq!((inline("resets").await, attached("resets").await), (String::new(), Vec::new()));
    let outputs = [None, Some("Arn"), Some("RoleId")].map(|attribute| output(&resource, attribute));
    assert_eq!(outputs, [live.role_name, live.arn, live.role_id]);
}

#[tokio::test]
async fn a_role_is_deleted_by_name_or_arn_with_its_policies_but_not_out_of_a_foreign_profile() {
    for (name, id) in [("by-name", None), ("by-arn", Some("Arn"))] {
        let mut resource = created(ROLE, role(name, json!({"Path": "/deep/path/"}))).await;
        put(name, "added", "s3:*").await;
        iam().attach_role_policy().role_name(name).policy_arn(EXECUTE).send().await.unwrap();
        iam().create_instance_profile().instance_profile_name(name).send().await.unwrap();
        iam()
            .add_role_to_instance_profile()
            .instance_profile_name(name)
            .role_name(name)
            .send()
            .await
            .unwrap();

        resource.subject.observed.as_mut().unwrap().physical_id = output(&resource, id).into();
        assert!(resource.perform(Action::Delete).await.fault().unwrap().message.contains("instance profile"));
        let removal = iam().remove_role_from_instance_profile().instance_profile_name(name).role_name(name);
        removal.send().await.unwrap();
        resource.must(Action::Delete).await;
        let error = iam().get_role().role_name(name).send().await.unwrap_err();
        assert!(error.into_service_error().is_no_such_entity_exception());
    }
}

#[tokio::test]
async fn a_foreign_role_is_never_taken_or_deleted() {
    foreign_roles(&["foreign"]).await;
    put("foreign", "theirs", "s3:*").await;
    let mut resource =
        TestResource::new(provider(ROLE), role("foreign", json!({"Policies": [policy("ours", "sqs:*")]})));
    for action in [Action::Create, resource.update_to(role("foreign", json!({}))), Action::Delete] {
        assert_not_ours(&resource.perform(action).await);
    }
    assert_eq!(inline("foreign").await, "theirs=s3:*");
}

#[tokio::test]
async fn a_role_update_neither_removes_nor_overwrites_what_others_added() {
    let own = json!({"Policies": [policy("own", "s3:*")], "ManagedPolicyArns": [EXECUTE]});
    let mut resource = created(ROLE, role("shared", own)).await;
    put("shared", "added", "sqs:*").await;
    iam().attach_role_policy().role_name("shared").policy_arn(STORAGE).send().await.unwrap();

    let clashing = role("shared", json!({"Policies": [policy("added", "sns:*")]}));
    assert_not_ours(&resource.perform(resource.update_to(clashing.clone())).await);
    undo(&mut resource, clashing).await;
    assert_eq!(inline("shared").await, "added=sqs:* own=s3:*");
    resource.must(resource.update_to(role("shared", json!({})))).await;
    assert_eq!(
        (inline("shared").await, attached("shared").await),
        ("added=sqs:*".into(), vec![STORAGE.into()])
    );
}

#[tokio::test]
async fn adopting_a_role_can_be_undone_from_what_was_read() {
    let mut resource = created(ROLE, role("adopted", json!({"Policies": [policy("old", "s3:*")]}))).await;
    put("adopted", "old", "s3:GetObject").await;
    put("adopted", "added", "sqs:*").await;
    iam().update_role().role_name("adopted").description("by hand").send().await.unwrap();

    let read = resource.inspect().await.unwrap().properties;
    resource.subject.inputs = read.clone();
    let to = resource.inputs(role("adopted", json!({"Policies": [policy("new", "sns:*")]})));
    resource.must(Action::Update { to, also: Vec::new(), repair: true }).await;
    assert_eq!(inline("adopted").await, "added=sqs:* new=sns:*");
    resource.must(Action::Update { to: read, also: Vec::new(), repair: true }).await;
    assert_eq!(inline("adopted").await, "added=sqs:* old=s3:GetObject");
    let live = iam().get_role().role_name("adopted").send().await.unwrap().role.unwrap();
    assert_eq!(live.description(), Some("by hand"));
}

#[tokio::test]
async fn a_repair_of_a_deleted_role_says_that_it_is_gone() {
    let mut resource = created(ROLE, role("vanished", json!({}))).await;
    iam().delete_role().role_name("vanished").send().await.unwrap();
    let to = resource.subject.inputs.clone();
    assert_eq!(resource.perform(Action::Update { to, also: Vec::new(), repair: true }).await, Outcome::Gone);
    iam().get_role().role_name("vanished").send().await.unwrap_err();
}

#[test]
fn names_that_differ_only_in_case_are_one_name() {
    let roles = provider(ROLE);
    let identity = |name| roles.identity(&role(name, json!({})).into()).unwrap();
    assert_eq!(identity("Worker"), identity("worker"));
    let twice = role("worker", json!({"Policies": [policy("a", "s3:*"), policy("A", "s3:*")]}));
    assert_eq!(roles.check(&twice.into())[0].path, ["Policies", "1", "PolicyName"]);
}

#[tokio::test]
async fn a_role_policy_conforms() {
    foreign_roles(&["rp-a", "rp-b"]).await;
    let on = |role: &str, action| with(policy("p", action), json!({"RoleName": role}));
    let case = Case {
        provider: provider(ROLE_POLICY),
        first: on("rp-a", "s3:*"),
        updated: Some(on("rp-a", "sqs:*")),
        successor: on("rp-b", "s3:*"),
    };
    case.run().await;
    assert_eq!([inline("rp-a").await, inline("rp-b").await], ["", ""]);
    assert_eq!(output(&created(ROLE_POLICY, on("rp-a", "s3:*")).await, None), "p|rp-a");
    assert_eq!(inline("rp-a").await, "p=s3:*");
}

#[tokio::test]
async fn a_policy_conforms() {
    foreign_roles(&["p-a", "p-b"]).await;
    foreign_user_and_group("p-a").await;
    let case = Case {
        provider: provider(POLICY),
        first: with(on_roles(&["p-a"], "p", "s3:*"), json!({"Users": ["p-a"]})),
        updated: Some(with(on_roles(&["p-a"], "q", "sqs:*"), json!({"Groups": ["p-a"]}))),
        successor: json!({"Roles": ["p-b"], "PolicyName": "p", "PolicyDocument": allowing("s3:*").to_string()}),
    };
    case.run().await;
    assert_eq!([inline("p-a").await, inline("p-b").await], ["", ""]);
    assert_eq!(iam().list_user_policies().user_name("p-a").send().await.unwrap().policy_names, [""; 0]);
    assert_eq!(iam().list_group_policies().group_name("p-a").send().await.unwrap().policy_names, [""; 0]);
}

#[tokio::test]
async fn one_policy_name_can_serve_two_resources_but_not_on_one_role() {
    foreign_roles(&["two-a", "two-b"]).await;
    let mut first = created(POLICY, on_roles(&["two-a"], "p", "s3:*")).await;
    let second = created(POLICY, on_roles(&["two-b"], "p", "s3:*")).await;
    assert_ne!(output(&first, None), output(&second, None));
    assert_not_ours(&first.perform(first.update_to(on_roles(&["two-a", "two-b"], "p", "sqs:*"))).await);
    assert_eq!(inline("two-a").await, "p=s3:*");
    first.must(Action::Delete).await;
    assert_eq!([inline("two-a").await, inline("two-b").await], ["", "p=s3:*"]);
}

#[tokio::test]
async fn a_policy_update_that_failed_half_way_can_be_undone_or_deleted() {
    foreign_roles(&["half-a", "half-b", "half-c"]).await;
    let proxy = Proxy::start(|action, earlier| match (action, earlier) {
        ("PutRolePolicy", 2 | 5) => Fate::Fail(403, "AccessDenied"),
        _ => Fate::Pass,
    })
    .await;
    let mut resource = proxy.resource(POLICY, on_roles(&["half-a"], "old", "s3:*"));
    resource.must(Action::Create).await;
    let moved = on_roles(&["half-b", "half-c"], "new", "sqs:*");
    for deletes in [false, true] {
        let outcome = resource.perform(resource.update_to(moved.clone())).await;
        assert!(matches!(outcome, Outcome::Partial(Some(_), _)), "{outcome:?}");
        assert_eq!([inline("half-a").await, inline("half-b").await], ["old=s3:*", "new=sqs:*"]);
        if deletes {
            put("half-c", "new", "sns:*").await;
            resource.must(Action::Delete).await;
        } else {
            undo(&mut resource, moved.clone()).await;
        }
        let left = [inline("half-a").await, inline("half-b").await, inline("half-c").await];
        assert_eq!(left, if deletes { ["", "", "new=sns:*"] } else { ["old=s3:*", "", ""] });
    }
}

#[tokio::test]
async fn a_policy_that_someone_put_while_belay_was_down_is_not_taken() {
    foreign_roles(&["meanwhile"]).await;
    let mut resource = TestResource::new(provider(POLICY), on_roles(&["meanwhile"], "p", "s3:*"));
    // After the checkpoint that the name was free, and before the request.
    let (call, doomed) = (resource.call(Action::Create), TestContext::crashing_at(2));
    assert_eq!(doomed.run(resource.provider.perform(&call, &doomed)).await, None);
    put("meanwhile", "p", "sqs:*").await;
    let outcome = resource.provider.settle(&call, &doomed.recovered()).await;
    assert!(outcome.fault().is_some(), "{outcome:?}");
    resource.record(&call.action, &outcome);
    resource.must(Action::Delete).await;
    assert_eq!(inline("meanwhile").await, "p=sqs:*");
}

#[tokio::test]
async fn a_policy_goes_with_its_role_and_a_repair_puts_it_on_the_next() {
    let mut holder = created(ROLE, role("remade", json!({}))).await;
    let mut repaired = created(POLICY, on_roles(&["remade"], "p", "s3:*")).await;
    let mut stale = created(POLICY, on_roles(&["remade"], "q", "s3:*")).await;
    holder.must(Action::Delete).await;
    stale.clone().must(Action::Delete).await;

    foreign_roles(&["remade"]).await;
    put("remade", "q", "s3:*").await;
    stale.must(Action::Delete).await;
    let to = repaired.subject.inputs.clone();
    repaired.must(Action::Update { to, also: Vec::new(), repair: true }).await;
    assert_eq!(inline("remade").await, "p=s3:* q=s3:*");
}

#[tokio::test]
async fn a_managed_policy_conforms() {
    foreign_roles(&["m-a"]).await;
    foreign_user_and_group("m-a").await;
    let named =
        |more| with(json!({"ManagedPolicyName": "conforms", "Path": "/a/", "Description": "text"}), more);
    let case = Case {
        provider: provider(MANAGED),
        first: named(json!({"PolicyDocument": allowing("s3:*"), "Roles": ["m-a"], "Users": ["m-a"]})),
        updated: Some(named(json!({"PolicyDocument": allowing("sqs:*"), "Groups": ["m-a"]}))),
        successor: json!({"PolicyDocument": allowing("s3:*").to_string(), "Roles": ["m-a"]}),
    };
    case.run().await;
    assert_eq!(attached("m-a").await, [""; 0]);
}

#[tokio::test]
async fn a_managed_policy_keeps_its_five_newest_versions_and_stays_while_an_outsider_has_it() {
    foreign_roles(&["m-own", "m-added"]).await;
    let version = |n: u8| json!({"PolicyDocument": allowing(&format!("s3:Get{n}"))});
    let mut resource = created(MANAGED, with(version(1), json!({"Roles": ["m-own"]}))).await;
    let arn = output(&resource, None);
    iam().attach_role_policy().role_name("m-added").policy_arn(&arn).send().await.unwrap();
    assert_eq!([attached("m-own").await, attached("m-added").await], [[arn.clone()], [arn.clone()]]);
    for n in 2..=7 {
        resource.must(resource.update_to(version(n))).await;
    }
    let versions = iam().list_policy_versions().policy_arn(&arn).send().await.unwrap().versions.unwrap();
    let ids: Vec<_> = versions.iter().map(|version| version.version_id().unwrap()).collect();
    assert_eq!(ids, ["v3", "v4", "v5", "v6", "v7"]);
    assert_eq!(output(&resource, Some("DefaultVersionId")), "v7");
    assert_eq!(properties(&resource).await["PolicyDocument"], allowing("s3:Get7"));
    assert_eq!([attached("m-own").await.len(), attached("m-added").await.len()], [0, 1]);

    let refused = resource.perform(Action::Delete).await;
    assert!(refused.fault().unwrap().message.contains("m-added"), "{refused:?}");
    assert_eq!(attached("m-added").await, [arn.as_str()]);
    iam().detach_role_policy().role_name("m-added").policy_arn(&arn).send().await.unwrap();
    resource.must(Action::Delete).await;
    let error = iam().get_policy().policy_arn(&arn).send().await.unwrap_err();
    assert!(error.into_service_error().is_no_such_entity_exception());
}
