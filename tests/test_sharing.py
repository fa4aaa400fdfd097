"""What several resources ask for goes with the last of them, and what others put there stays."""

import json

import pytest

from support.every_type import TRUST
from support.templates import allow, nested, parameter, queue, ref, resource, then_failing

READ = allow("s3:GetObject", Resource="*")
POLICY = "arn:aws:iam::123456789012:policy/reading"
TOPIC = "arn:aws:sns:us-east-1:123456789012:news"
LINK = {"Protocol": "sqs", "Endpoint": "arn:aws:sqs:us-east-1:123456789012:jobs"}


def grant(action):
    return allow(action, Principal="*", Resource="*")


def role(**keys):
    return resource("AWS::IAM::Role", RoleName="worker", AssumeRolePolicyDocument=TRUST, **keys)


def policy(**keys):
    return resource(
        "AWS::IAM::ManagedPolicy", ManagedPolicyName="reading", PolicyDocument=READ, **keys
    )


def attached(cloud):
    policies = cloud.iam.list_attached_role_policies(RoleName="worker")["AttachedPolicies"]
    return [each["PolicyName"] for each in policies]


def inline(cloud):
    return sorted(cloud.iam.list_role_policies(RoleName="worker")["PolicyNames"])


def queue_action(cloud, url):
    attributes = cloud.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    text = attributes.get("Policy")
    return json.loads(text)["Statement"][0]["Action"] if text else None


@pytest.fixture
def targets(cloud, invariants):
    """One of each shared resource, on what the test has made, and a look at which are in effect."""
    invariants.may_change("jobs", "files", "crew*", "ann*", "worker*", f"{TOPIC}*", because="asked")
    url = cloud.sqs.create_queue(QueueName="jobs")["QueueUrl"]
    cloud.s3.create_bucket(Bucket="files")
    cloud.sns.create_topic(Name="news")
    cloud.iam.create_user(UserName="ann")
    cloud.iam.create_group(GroupName="crew")
    cloud.iam.create_role(RoleName="worker", AssumeRolePolicyDocument=json.dumps(TRUST))
    resources = {
        "Queue": resource("AWS::SQS::QueuePolicy", Queues=[url], PolicyDocument=grant("sqs:*")),
        "Bucket": resource(
            "AWS::S3::BucketPolicy", Bucket="files", PolicyDocument=grant("s3:Get*")
        ),
        "Link": resource("AWS::SNS::Subscription", TopicArn=TOPIC, **LINK),
        "Member": resource("AWS::IAM::UserToGroupAddition", GroupName="crew", Users=["ann"]),
        "Inline": resource(
            "AWS::IAM::Policy", PolicyName="read", Roles=["worker"], PolicyDocument=READ
        ),
    }

    def has_bucket_policy():
        try:
            return cloud.s3.get_bucket_policy(Bucket="files")
        except cloud.s3.exceptions.ClientError:
            return None

    def in_effect():
        found = {
            "Queue": queue_action(cloud, url),
            "Bucket": has_bucket_policy(),
            "Link": cloud.sns.list_subscriptions_by_topic(TopicArn=TOPIC)["Subscriptions"],
            "Member": cloud.iam.get_group(GroupName="crew")["Users"],
            "Inline": inline(cloud),
        }
        return {name for name, each in found.items() if each}

    return resources, in_effect


@pytest.mark.on_each_store
def test_what_two_stacks_ask_for_goes_with_the_second(belay, targets):
    resources, in_effect = targets
    for stack in ("first", "second"):
        belay.deploy(resources, stack=stack)
    belay("drift", "first").says("is in sync")
    belay.destroy(stack="first")
    assert in_effect() == set(resources)
    belay.destroy(stack="second")
    assert in_effect() == set()


def test_a_move_between_a_parent_and_its_child_removes_nothing(belay, targets):
    resources, in_effect = targets
    parent = {"Child": nested(belay.source(resources))}
    belay.deploy(resources)
    for template, code in ((then_failing(parent), 3), (parent, 0), (resources, 0)):
        belay.deploy(template, code=code)
        assert in_effect() == set(resources)
    belay.destroy()
    assert in_effect() == set()


def test_each_displaced_queue_policy_comes_back(belay, cloud, invariants):
    invariants.may_change("jobs", because="its policy is set")
    url = cloud.sqs.create_queue(QueueName="jobs")["QueueUrl"]
    cloud.sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": json.dumps(grant("sqs:A"))})
    for stack in "BCD":
        door = resource("AWS::SQS::QueuePolicy", Queues=[url], PolicyDocument=grant(f"sqs:{stack}"))
        belay.deploy({"Door": door}, stack=stack)
    for stack, left in ("DC", "BC", "CA"):
        belay.destroy(stack=stack)
        assert queue_action(cloud, url) == f"sqs:{left}"


def test_a_subscription_moves_out_of_its_topic_and_back(belay, cloud):
    within = {"Topic": resource("AWS::SNS::Topic", TopicName="news", Subscription=[LINK])}
    apart = {
        "Topic": resource("AWS::SNS::Topic", TopicName="news"),
        "Link": resource(
            "AWS::SNS::Subscription", TopicArn=ref("Topic"), RawMessageDelivery=True, **LINK
        ),
    }
    steps = (
        (within, 0, False),
        (then_failing(apart), 3, False),
        (apart, 0, True),
        (within, 0, False),
    )
    for template, code, is_raw in steps:
        belay.deploy(template, code=code)
        [link] = cloud.sns.list_subscriptions_by_topic(TopicArn=TOPIC)["Subscriptions"]
        live = cloud.sns.get_subscription_attributes(SubscriptionArn=link["SubscriptionArn"])
        assert (live["Attributes"].get("RawMessageDelivery") == "true") == is_raw


def test_an_attachment_that_both_sides_list_goes_with_the_second(belay, cloud):
    belay.deploy({"Policy": policy()}, stack="policy")
    belay.deploy({"Role": role(ManagedPolicyArns=[POLICY])})
    belay.deploy({"Policy": policy(Roles=["worker"])}, stack="policy")
    belay.deploy({"Role": role()})
    assert attached(cloud) == ["reading"]
    belay.deploy({"Policy": policy()}, stack="policy")
    assert attached(cloud) == []


def test_a_rollback_leaves_an_attachment_that_was_there_before(belay, cloud):
    belay.deploy({"Role": role()})
    cloud.iam.create_policy(PolicyName="reading", PolicyDocument=json.dumps(READ))
    cloud.iam.attach_role_policy(RoleName="worker", PolicyArn=POLICY)
    belay.deploy(then_failing({"Role": role(ManagedPolicyArns=[POLICY])}), code=3)
    assert attached(cloud) == ["reading"]


def test_a_replaced_role_and_policy_keep_what_others_put_on_them(belay, cloud):
    belay.deploy({"Role": role(), "Policy": policy(Description="one")})
    theirs = resource("AWS::IAM::Policy", PolicyName="read", Roles=["worker"], PolicyDocument=READ)
    belay.deploy({"Theirs": theirs}, stack="other")
    cloud.iam.attach_role_policy(RoleName="worker", PolicyArn=POLICY)
    moved = {"Role": role(Path="/moved/"), "Policy": policy(Description="two", DependsOn="Role")}
    for template, code in ((then_failing(moved), 3), (moved, 0)):
        belay.deploy(template, code=code)
        assert (inline(cloud), attached(cloud)) == (["read"], ["reading"])
    belay("drift", "other").says("is in sync")
    belay.destroy(stack="other")
    assert inline(cloud) == []


def test_drift_names_the_grants_that_no_stack_asks_for_and_a_refresh_leaves_them(belay, cloud):
    template = {"Role": role(), "Queue": queue(QueueName="jobs")}
    belay.deploy(template)
    belay.deploy({"Policy": policy(Roles=["worker"])}, stack="other")
    belay("drift", "app").says("is in sync")
    url = cloud.sqs.get_queue_url(QueueName="jobs")["QueueUrl"]
    cloud.sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": json.dumps(grant("sqs:*"))})
    cloud.iam.put_role_policy(RoleName="worker", PolicyName="hand", PolicyDocument=json.dumps(READ))
    belay("drift", "app", code=5).says("inline policy hand", "access policy")
    belay.deploy(template, "--refresh").says("No changes")
    assert inline(cloud) == ["hand"]


def test_an_import_leaves_the_settings_that_the_template_omits(belay, cloud, invariants):
    invariants.may_change("jobs", "/logs", because="they are imported")
    made = cloud.sqs.create_queue(
        QueueName="jobs", Attributes={"DelaySeconds": "7"}, tags={"a": "1"}
    )
    cloud.logs.create_log_group(logGroupName="/logs")
    cloud.logs.put_retention_policy(logGroupName="/logs", retentionInDays=30)
    template = {
        "Queue": queue(QueueName="jobs", VisibilityTimeout=5, Tags=[{"Key": "b", "Value": "2"}]),
        "Logs": resource("AWS::Logs::LogGroup", LogGroupName="/logs"),
    }
    for resources, code, timeout in ((then_failing(template), 3, "30"), (template, 0, "5")):
        source = belay.source(resources)
        belay("import", "app", source, "Queue=jobs", "Logs=/logs", "--yes", code=code)
        live = cloud.sqs.get_queue_attributes(QueueUrl=made["QueueUrl"], AttributeNames=["All"])
        assert live["Attributes"]["DelaySeconds"] == "7"
        assert live["Attributes"]["VisibilityTimeout"] == timeout
        assert cloud.sqs.list_queue_tags(QueueUrl=made["QueueUrl"])["Tags"]["a"] == "1"
        assert cloud.logs.describe_log_groups()["logGroups"][0]["retentionInDays"] == 30


def test_a_variable_that_was_set_by_hand_is_named_and_its_value_is_nowhere(belay, cloud):
    function = resource(
        "AWS::Lambda::Function",
        FunctionName="work",
        Role={"Fn::GetAtt": ["Role", "Arn"]},
        Runtime="python3.12",
        Handler="index.handler",
        Code={"ZipFile": "pass"},
        Environment={"Variables": {"STAGE": "live"}},
    )
    template = {"Role": role(), "Function": function}
    belay.deploy(template)
    variables = {"STAGE": "live", "DSN": "zq7secretzq7"}
    cloud.functions.update_function_configuration(
        FunctionName="work", Environment={"Variables": variables}
    )
    belay("drift", "app", code=5).says("DSN")
    belay.plan(template, "--refresh").says("DSN")
    function["Properties"]["Environment"] = {"Variables": {"STAGE": "next"}}
    belay.deploy(then_failing(template), code=3)
    live = cloud.functions.get_function_configuration(FunctionName="work")
    assert live["Environment"]["Variables"] == variables
    assert belay.files_holding(variables["DSN"]) == []


def test_a_parameter_outlives_a_change_of_its_slash(belay, cloud):
    for name in ("plain", "/plain", "plain"):
        belay.deploy({"Setting": parameter(name)})
        assert len(cloud.parameters()) == 1


def test_the_secret_name_of_a_queue_with_a_policy_is_not_stored_in_clear(belay, cloud):
    door = resource("AWS::SQS::QueuePolicy", Queues=[ref("Queue")], PolicyDocument=grant("sqs:*"))
    template = {
        "Parameters": {"Name": {"Type": "String", "NoEcho": True}},
        "Resources": {"Queue": queue(QueueName=ref("Name")), "Door": door},
    }
    belay.deploy(template, "-p", "Name=zq7secretzq7")
    assert belay.files_holding("zq7secretzq7") == []
    belay.destroy()
    assert cloud.contents() == {}


def test_a_rollback_puts_back_a_buckets_rules_with_their_ids(belay, cloud):
    def bucket(**keys):
        return {"Bucket": resource("AWS::S3::Bucket", BucketName="files", **keys)}

    def rules():
        return (
            cloud.s3.get_bucket_notification_configuration(Bucket="files")["QueueConfigurations"],
            cloud.s3.get_bucket_lifecycle_configuration(Bucket="files")["Rules"],
        )

    cloud.sqs.create_queue(QueueName="jobs")
    belay.deploy(bucket())
    events = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]
    notice = {"Id": "theirs", "QueueArn": LINK["Endpoint"], "Events": events}
    cloud.s3.put_bucket_notification_configuration(
        Bucket="files", NotificationConfiguration={"QueueConfigurations": [notice]}
    )
    rule = {"ID": "tidy", "Status": "Enabled", "Filter": {"Prefix": "a"}, "Expiration": {"Days": 3}}
    cloud.s3.put_bucket_lifecycle_configuration(
        Bucket="files", LifecycleConfiguration={"Rules": [rule]}
    )
    before = rules()
    ours = bucket(
        NotificationConfiguration={
            "QueueConfigurations": [{"Queue": LINK["Endpoint"], "Event": events[0]}]
        },
        LifecycleConfiguration={"Rules": [{"Status": "Enabled", "ExpirationInDays": 9}]},
    )
    belay.deploy(then_failing(ours), code=3)
    assert rules() == before
