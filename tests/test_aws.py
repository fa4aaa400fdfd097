"""Deployments to AWS, judged by what the services report."""

import json

import pytest

from support.cloud import OTHER_ACCOUNT, OTHER_REGION, likeness
from support.every_type import every_type
from support.templates import allow, parameter, queue, ref, resource, then_failing


@pytest.mark.smoke
def test_every_type_is_created_updated_and_destroyed(belay, cloud, proxy):
    assert len({each["Type"] for each in every_type(1).values()}) == 16
    belay.deploy(every_type(1))
    first = cloud.contents()
    assert {name.split()[0] for name in first} == {
        *("dynamodb", "iam", "lambda", "logs", "s3", "sns", "sqs", "ssm")
    }
    proxy.changes()
    belay.plan(every_type(1), "--check")
    belay.deploy(every_type(1)).says("No changes")
    assert proxy.changes() == []

    belay.plan(every_type(2), "--check", code=5)
    belay.deploy(every_type(2))
    belay.plan(every_type(2), "--check")
    updated = cloud.contents()
    assert cloud.parameters() == {"/app/setting": "2", "/app/added": "/app/setting"}

    belay.destroy()
    assert cloud.contents() == {}
    assert belay.orphans() == {}

    belay.deploy(every_type(2))
    assert likeness(cloud.contents()) == likeness(updated)


def test_a_failed_create_of_every_type_leaves_nothing(belay, cloud):
    belay.deploy(then_failing(every_type(1)), code=3).says("planted failure")
    assert cloud.contents() == {}
    assert belay.orphans() == {}


@pytest.mark.smoke
def test_a_failed_update_of_every_type_leaves_the_same_objects_as_they_were(belay, cloud):
    belay.deploy(every_type(1))
    before = cloud.contents()
    belay.deploy(then_failing(every_type(2)), code=3)
    assert cloud.contents() == before
    assert belay.show()["status"] == "UPDATE_ROLLBACK_COMPLETE"
    belay.plan(every_type(1), "--check")


def test_120_chained_parameters_listed_in_reverse_are_each_created_once(belay, cloud, proxy):
    names = [f"/chain/{at}" for at in range(120)]
    chain = {f"P{at}": parameter(names[at], ref(f"P{at - 1}") if at else "x") for at in range(120)}
    belay.deploy(dict(reversed(chain.items())))
    assert cloud.parameters() == dict(zip(names, ["x", *names], strict=False))
    assert [json.loads(call.text)["Name"] for call in proxy.changes()] == names
    belay.destroy()
    assert [json.loads(call.text)["Name"] for call in proxy.changes()] == names[::-1]
    assert cloud.parameters() == {}


def test_a_failed_update_keeps_the_replaced_queue_with_its_messages(belay, cloud):
    belay.deploy({"Queue": queue(QueueName="first"), "Setting": parameter("/kept")})
    url = cloud.sqs.get_queue_url(QueueName="first")["QueueUrl"]
    cloud.sqs.send_message(QueueUrl=url, MessageBody="an order")
    before = cloud.contents("sqs", "ssm")
    belay.deploy(then_failing({"Queue": queue(QueueName="second")}), "--allow-data-loss", code=3)
    assert cloud.contents("sqs", "ssm") == before
    assert cloud.sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "an order"


def test_a_replacement_reaches_its_dependents_before_the_original_goes(belay, cloud, proxy):
    def stack(name):
        name_of_queue = {"Fn::GetAtt": ["Queue", "QueueName"]}
        return {"Queue": queue(QueueName=name), "Pointer": parameter("/queue", name_of_queue)}

    belay.deploy(stack("first"))
    proxy.changes()
    belay.plan(stack("second")).says('"first" -> "second"', "forces replacement", "[reversible]")
    belay.deploy(stack("second"))
    assert [call.action for call in proxy.changes()] == [
        "CreateQueue",
        "PutParameter",
        "DeleteQueue",
    ]
    assert cloud.parameters() == {"/queue": "second"}
    assert list(cloud.contents("sqs")) == ["sqs second"]


@pytest.mark.parametrize(
    ("ours", "make_theirs"),
    [
        (queue(QueueName="taken"), lambda cloud: cloud.sqs.create_queue(QueueName="taken")),
        (
            resource("AWS::SNS::Topic", TopicName="taken"),
            lambda cloud: cloud.sns.create_topic(Name="taken"),
        ),
        (
            resource("AWS::S3::Bucket", BucketName="taken"),
            lambda cloud: cloud.s3.create_bucket(Bucket="taken"),
        ),
    ],
    ids=["queue", "topic", "bucket"],
)
@pytest.mark.parametrize("when", ["before-the-plan", "after-the-plan"])
def test_what_someone_else_made_is_never_taken_over(belay, cloud, ours, make_theirs, when):
    template = {"Setting": parameter("/ours"), "Thing": {**ours, "DependsOn": "Setting"}}
    if when == "after-the-plan":
        belay.plan(template, "--out", "plan")
    make_theirs(cloud)
    before = cloud.contents()
    if when == "after-the-plan":
        belay("apply", "plan", code=3).says("taken")
    else:
        belay.deploy(template, code=1).says("taken")
    belay.destroy()
    belay("sweep", "--retained", "--yes")
    assert cloud.contents() == before


@pytest.mark.smoke
def test_a_replacement_that_loses_data_needs_consent(belay, cloud):
    def table(key):
        properties = {
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"}],
            "KeySchema": [{"AttributeName": key, "KeyType": "HASH"}],
            "BillingMode": "PAY_PER_REQUEST",
        }
        return {"Orders": resource("AWS::DynamoDB::Table", TableName="orders", **properties)}

    belay.deploy(table("id"))
    cloud.dynamodb.put_item(TableName="orders", Item={"id": {"S": "1"}})
    assert belay.changes(table("key"))["Orders"]["grade"] == "loses-data"
    belay.deploy(table("key"), code=1).says("--allow-data-loss")
    belay.plan(table("key"), "--out", "plan")
    belay("apply", "plan", code=1).says("--allow-data-loss")
    assert cloud.dynamodb.scan(TableName="orders")["Count"] == 1

    belay.deploy(table("key"), "--allow-data-loss")
    made = cloud.dynamodb.describe_table(TableName="orders")["Table"]
    assert (made["KeySchema"][0]["AttributeName"], made["ItemCount"]) == ("key", 0)


@pytest.mark.parametrize("elsewhere", [OTHER_ACCOUNT, OTHER_REGION], ids=["account", "region"])
def test_credentials_for_another_place_never_touch_a_stack(belay, cloud, proxy, elsewhere):
    belay.deploy({"Queue": queue(), "Kept": parameter("/kept", DeletionPolicy="Retain")})
    belay.deploy({"Queue": queue()})
    proxy.changes()
    belay.destroy(*elsewhere, code=1).says("123456789012", "us-east-1")
    belay("rollback", "app", "--to", 1, "--yes", *elsewhere, code=1)
    belay("sweep", "app", "--retained", "--yes", *elsewhere, code=1)
    assert proxy.changes() == []
    assert belay.orphans() == {"Kept": "retained"}


def test_a_namesake_in_another_region_is_another_stack(belay, cloud):
    belay.deploy({"Setting": parameter("/setting", ref("AWS::Region"))})
    belay.deploy({"Other": parameter("/other")}, *OTHER_REGION)
    assert sorted(stack["region"] for stack in belay.json("list")) == ["eu-west-1", "us-east-1"]
    belay.destroy(*OTHER_REGION)
    assert cloud.parameters() == {"/setting": "us-east-1"}


def test_a_refusal_by_the_service_is_the_cause_that_is_reported(belay, cloud, proxy):
    proxy.deny("CreateQueue")
    template = {"Setting": parameter("/setting"), "Queue": queue(DependsOn="Setting")}
    belay.deploy(template, code=3).says("`Queue` failed", "AccessDenied", "deleted: Setting")
    assert cloud.contents("sqs", "ssm") == {}


def test_an_update_stopped_half_way_by_a_missing_permission_is_undone(belay, cloud, proxy):
    belay.deploy({"Queue": queue(DelaySeconds=1)})
    before = cloud.contents("sqs")
    proxy.deny("TagQueue")
    changed = queue(DelaySeconds=2, Tags=[{"Key": "team", "Value": "a"}])
    belay.deploy({"Queue": changed}, code=3)
    assert "SetQueueAttributes" in [call.action for call in proxy.changes()]
    assert cloud.contents("sqs") == before


def test_a_create_whose_later_request_always_gets_a_500_is_rolled_back(belay, cloud, proxy):
    proxy.rule = lambda call: (
        call.error(500, "InternalError")
        if call.action == "SetQueueAttributes"
        else proxy.forward(call)
    )
    document = allow("sqs:SendMessage", Principal="*", Resource="*")
    policy = resource("AWS::SQS::QueuePolicy", Queues=[ref("Queue")], PolicyDocument=document)
    belay.deploy({"Queue": queue(), "Policy": policy}, code=3)
    assert cloud.contents("sqs") == {}


def test_an_unknown_type_is_refused_by_name_where_there_is_no_registry(belay, cloud, proxy):
    proxy.deny("DescribeType")
    misspelt = {"Q": resource("AWS::SQS::Queu")}
    belay.deploy(misspelt, code=1).says("cannot look AWS::SQS::Queu up", "`AWS::SQS::Queue`")
