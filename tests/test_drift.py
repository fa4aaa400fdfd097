"""`drift` finds what boto3 changed behind belay's back, and `deploy --refresh` puts it back."""

import io
import json
import zipfile

import pytest

from support.cloud import OTHER_ACCOUNT, likeness
from support.every_type import TRUST, every_type, parts
from support.site import chain
from support.templates import (
    allow,
    arn,
    command,
    file,
    parameter,
    queue,
    ref,
    resource,
    then_failing,
    value,
)

OPEN = json.dumps(allow("*", Principal="*", Resource="*"))
ANYTHING = json.dumps(allow("*", Resource="*"))


def drift(belay, code=5):
    """What is not in sync: the paths that differ, or else the status."""
    return {
        each["logical_id"]: sorted(it["path"] for it in each["differences"]) or each["status"]
        for each in belay.json("drift", "app", code=code)["resources"]
        if each["status"] != "IN_SYNC"
    }


def ids(belay):
    return {each["logical_id"]: each["physical_id"] for each in belay.show()["resources"]}


def test_what_was_just_deployed_is_in_sync_and_looking_changes_nothing(belay, cloud, proxy):
    for version in (1, 2):
        belay.deploy(every_type(version))
        proxy.changes()
        assert drift(belay, code=0) == {}
        assert proxy.changes() == []
    belay("drift", "app").says("`app` is in sync")
    belay("drift", "app", *OTHER_ACCOUNT, code=1).says("but the credentials lead to")
    belay("drift", "other", code=1).says("there is no stack `other`")


def test_defaults_spellings_and_what_siblings_attach_are_no_drift(belay, cloud):
    statement = {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["*"]}
    inbox = "arn:aws:sqs:us-east-1:123456789012:"
    redrive = {"deadLetterTargetArn": arn("Dead"), "maxReceiveCount": "5"}
    rule = {
        "Status": "Enabled",
        "NoncurrentVersionExpirationInDays": 30,
        "Transition": {"StorageClass": "GLACIER", "TransitionInDays": 7},
    }
    belay.deploy(
        {
            "Dead": queue(SqsManagedSseEnabled=True, DelaySeconds=0, FifoQueue=False, Tags=[]),
            "Queue": queue(VisibilityTimeout="30", RedrivePolicy=redrive),
            "Setting": parameter("/a", 1, Tier="Standard", DataType="text", Description=""),
            "Logs": resource("AWS::Logs::LogGroup", LogGroupClass="STANDARD"),
            "Role": resource(
                "AWS::IAM::Role",
                AssumeRolePolicyDocument=json.dumps(TRUST),
                Path="/",
                MaxSessionDuration=3600,
                Tags=[{"Key": "z", "Value": 1}, {"Key": "a", "Value": ""}],
                Policies=[
                    {"PolicyName": name, "PolicyDocument": {**TRUST, "Statement": statement}}
                    for name in ("z", "a")
                ],
            ),
            "Managed": resource(
                "AWS::IAM::ManagedPolicy", Roles=[ref("Role")], PolicyDocument=ANYTHING, Users=[]
            ),
            "Topic": resource(
                "AWS::SNS::Topic",
                SignatureVersion=1,
                Subscription=[{"Protocol": "sqs", "Endpoint": inbox + name} for name in "za"],
            ),
            "Subscription": resource(
                "AWS::SNS::Subscription",
                TopicArn=ref("Topic"),
                Protocol="sqs",
                Endpoint=inbox + "other",
                Region="us-east-1",
                FilterPolicyScope="MessageAttributes",
                FilterPolicy='{"kind": ["b", "a"]}',
            ),
            "Bucket": resource(
                "AWS::S3::Bucket",
                AccessControl="Private",
                ObjectLockEnabled=False,
                LifecycleConfiguration={"Rules": [rule]},
            ),
            "Table": resource(
                "AWS::DynamoDB::Table",
                AttributeDefinitions=[{"AttributeName": it, "AttributeType": "S"} for it in "za"],
                KeySchema=[
                    {"AttributeName": "z", "KeyType": "HASH"},
                    {"AttributeName": "a", "KeyType": "RANGE"},
                ],
                BillingMode="PAY_PER_REQUEST",
                TableClass="STANDARD",
                DeletionProtectionEnabled=False,
                SSESpecification={"SSEEnabled": False},
                TimeToLiveSpecification={"Enabled": False, "AttributeName": "ttl"},
                PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": False},
            ),
            "Function": resource(
                "AWS::Lambda::Function",
                Role=arn("Role"),
                Runtime="python3.12",
                Handler="index.handler",
                Code={"ZipFile": "pass"},
                Timeout=3,
                MemorySize=128,
                Architectures=["x86_64"],
                TracingConfig={"Mode": "PassThrough"},
                Environment={"Variables": {"PORT": 80}},
            ),
        }
    )
    assert drift(belay, code=0) == {}


def meddle(cloud, of):
    tags = {"version": "changed", "added": ""}
    pairs = [{"Key": key, "Value": text} for key, text in tags.items()]
    cloud.ssm.put_parameter(Name=of["Setting"], Value="other", Type="String", Overwrite=True)
    cloud.sqs.set_queue_attributes(QueueUrl=of["Queue"], Attributes={"DelaySeconds": "9"})
    cloud.sqs.tag_queue(QueueUrl=of["Queue"], Tags=tags)
    cloud.sqs.untag_queue(QueueUrl=of["Queue"], TagKeys=["old"])
    cloud.sqs.set_queue_attributes(QueueUrl=of["Guarded"], Attributes={"Policy": OPEN})
    cloud.sns.tag_resource(ResourceArn=of["Topic"], Tags=pairs[:1])
    cloud.sns.set_topic_attributes(
        TopicArn=of["Topic"], AttributeName="Policy", AttributeValue=OPEN
    )
    cloud.sns.set_subscription_attributes(
        SubscriptionArn=of["Subscription"],
        AttributeName="RawMessageDelivery",
        AttributeValue="false",
    )
    cloud.s3.put_bucket_policy(Bucket=of["Bucket"], Policy=OPEN)
    cloud.s3.delete_bucket_cors(Bucket=of["Bucket"])
    cloud.iam.update_role(RoleName=of["Role"], Description="Version 1", MaxSessionDuration=7200)
    cloud.iam.detach_role_policy(RoleName=of["Role"], PolicyArn=of["ManagedPolicy"])
    cloud.iam.create_policy_version(
        PolicyArn=of["ManagedPolicy"], PolicyDocument=ANYTHING, SetAsDefault=True
    )
    for name in ("shared", "own-1"):
        cloud.iam.put_role_policy(RoleName=of["Role"], PolicyName=name, PolicyDocument=ANYTHING)
    cloud.logs.delete_retention_policy(logGroupName=of["Logs"])
    units = {"ReadCapacityUnits": 9, "WriteCapacityUnits": 1}
    cloud.dynamodb.update_table(TableName=of["Table"], ProvisionedThroughput=units)
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("index.py", "other")
    cloud.functions.update_function_code(FunctionName=of["Function"], ZipFile=code.getvalue())
    cloud.functions.update_function_configuration(FunctionName=of["Function"], Timeout=99)


def test_each_change_is_found_and_a_refresh_puts_it_back(belay, cloud):
    belay.deploy(every_type(1))
    belay.deploy(every_type(1), "--refresh").says("No changes")
    meddle(cloud, before := ids(belay))
    action = ["PolicyDocument.Statement.0.Action"]
    assert drift(belay) == {
        "Setting": ["Value"],
        "Queue": ["DelaySeconds", "Tags.0.Value", "Tags.1", "Tags.2"],
        "QueuePolicy": [*action, "PolicyDocument.Statement.0.Resource"],
        "Topic": ["Tags.0.Value"],
        "TopicPolicy": [*action, "PolicyDocument.Statement.0.Resource"],
        "Subscription": ["RawMessageDelivery"],
        "Bucket": ["CorsConfiguration"],
        "BucketPolicy": action,
        "Role": ["ManagedPolicyArns", "MaxSessionDuration"],
        "ManagedPolicy": action,
        "Policy": action,
        "RolePolicy": action,
        "Logs": ["RetentionInDays"],
        "Table": ["ProvisionedThroughput.ReadCapacityUnits"],
        "Function": ["CodeSha256", "Timeout"],
    }
    belay("drift", "app", code=5).says("MODIFIED Function", "Timeout: 10 -> 99", "--refresh")
    belay.deploy(every_type(1)).says("No changes")

    belay.deploy(every_type(1), "--refresh")
    assert drift(belay, code=0) == {}
    assert ids(belay) == before
    assert cloud.parameters()["/app/setting"] == "1"
    assert "added" not in cloud.sqs.list_queue_tags(QueueUrl=before["Queue"])["Tags"]
    assert '"Action": "*"' not in " ".join(likeness(cloud.contents())).replace("\\", "")
    assert (
        cloud.functions.get_function(FunctionName=before["Function"])["Configuration"]["Timeout"]
        == 10
    )


def test_deleted_attachments_and_deleted_things_are_found_and_made_again(belay, cloud):
    template = {name: each for name, each in every_type(1).items() if name != "Table"}
    belay.deploy(template)
    of, whole = ids(belay), likeness(cloud.contents())
    cloud.sns.unsubscribe(SubscriptionArn=of["Subscription"])
    cloud.sqs.set_queue_attributes(QueueUrl=of["Guarded"], Attributes={"Policy": ""})
    cloud.s3.delete_bucket_policy(Bucket=of["Bucket"])
    cloud.iam.delete_role_policy(RoleName=of["Role"], PolicyName="shared")
    cloud.iam.delete_role_policy(RoleName=of["Role"], PolicyName="own-1")
    cloud.functions.remove_permission(FunctionName=of["Function"], StatementId=of["Permission"])
    gone = ["Subscription", "QueuePolicy", "BucketPolicy", "Policy", "RolePolicy", "Permission"]
    assert drift(belay) == dict.fromkeys(gone, "DELETED")
    belay.deploy(template, "--refresh")
    assert drift(belay, code=0) == {}

    cloud.reset()
    assert drift(belay) == dict.fromkeys(template, "DELETED")
    belay.deploy(template, "--refresh")
    assert likeness(cloud.contents()) == whole


def test_a_name_that_someone_else_has_taken_is_not_in_sync_and_is_left_alone(belay, cloud):
    template = {"Setting": parameter("/taken")}
    belay.deploy(template)
    # moto keeps the tags of a parameter that is only deleted.
    cloud.reset()
    cloud.ssm.put_parameter(Name="/taken", Value="1", Type="String")
    theirs = cloud.contents("ssm")
    assert drift(belay) == {"Setting": ["(owner)"]}
    assert belay.deploying(template, "--refresh").finish(None).says("left alone").code != 0
    assert cloud.contents("ssm") == theirs


def test_what_cannot_be_read_is_not_checked(belay, cloud, proxy):
    belay.deploy({**parts(1)["logs",], "Blind": command(Create=":", Delete=":"), "Value": value(1)})
    result = belay("drift", "app").says("NOT_CHECKED Blind", "no `Check`", "not be checked in full")
    assert "is in sync" not in result.out
    proxy.deny("DescribeLogGroups")
    assert drift(belay, code=1) == {"Blind": "NOT_CHECKED", "Logs": "NOT_CHECKED"}
    assert belay.json("drift", "app", code=1)["status"] == "NOT_CHECKED"
    belay("drift", "app", code=1).says("AccessDenied", "1 resource could not be read")


@pytest.mark.parametrize("replaces", [False, True], ids=["in-place", "as-editors-do"])
def test_files_directories_and_commands_are_checked_and_repaired(belay, tmp_path, replaces):
    template = {
        "Edited": file("edited"),
        "Removed": file("removed"),
        "Folder": resource("Belay::Local::Directory", Path="folder", Mode="0750"),
        "Service": command(Create="touch up", Check="test -e up", Delete="rm -f up"),
    }
    belay.deploy(template)
    assert drift(belay, code=0) == {}
    for name in ["removed", "up", *["edited"] * replaces]:
        (tmp_path / name).unlink()
    (tmp_path / "edited").write_text("theirs")
    (tmp_path / "edited").chmod(0o644)
    (tmp_path / "folder").chmod(0o777)
    found = {"Edited": ["Content"], "Removed": "DELETED", "Folder": ["Mode"], "Service": ["Check"]}
    assert drift(belay) == found

    belay.deploy(template, "--refresh")
    assert [(tmp_path / name).read_text() for name in ("edited", "removed")] == ["ours", "ours"]
    assert (tmp_path / "folder").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "up").exists()
    assert drift(belay, code=0) == {}


def test_neither_a_secret_nor_what_replaced_it_is_shown(belay, cloud):
    template = {
        "Parameters": {"Token": {"Type": "String", "NoEcho": True}},
        "Resources": {"Secret": parameter("/secret", ref("Token")), "Plain": parameter("/plain")},
    }
    belay.deploy(template, "-p", "Token=first-token")
    for name, text in {"/secret": "second-token", "/plain": "first-token"}.items():
        cloud.ssm.put_parameter(Name=name, Value=text, Type="String", Overwrite=True)
    results = [belay("drift", "app", code=5), belay("drift", "app", "--json", code=5)]
    results.append(belay.deploy(template, "-p", "Token=first-token", "--refresh"))
    for result in results:
        assert "-token" not in result.says("****").out + result.err
    assert cloud.parameters() == {"/secret": "first-token", "/plain": "1"}


def test_a_stack_that_is_being_changed_is_not_read(belay, site):
    site.hold("create-A")
    run = belay.deploying(chain("A"))
    site.await_step("create-A")
    belay("drift", "app", code=1).says("`app` is being changed by", str(run.process.pid))
    site.release()
    run.finish()


def test_a_refresh_that_fails_leaves_the_stack_as_its_revision_says(belay, cloud):
    template = {"Changed": parameter("/changed"), "Deleted": parameter("/deleted")}
    belay.deploy(template)
    cloud.ssm.put_parameter(Name="/changed", Value="other", Type="String", Overwrite=True)
    cloud.ssm.delete_parameter(Name="/deleted")
    belay.deploy(then_failing(template), "--refresh", code=3)
    assert cloud.parameters() == {"/changed": "1", "/deleted": "1"}
    belay.destroy()
    assert cloud.parameters() == {}
