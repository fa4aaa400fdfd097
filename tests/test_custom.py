"""Custom resources and wait conditions, judged by what their handlers are sent."""

import json
import urllib.request

import pytest

from support.authorship import Scope
from support.cloud import OTHER_REGION, Cloud
from support.ministack import ministack
from support.templates import allow, arn, command, parameter, ref, resource, then_failing
from support.waiting import until

STAGING = "belay-staging-123456789012-us-east-1"

# It keeps a file for each thing, and logs every request beside them.
HANDLER = """
import json, pathlib, time
import cfnresponse

def handler(event, context):
    props, kind = event["ResourceProperties"], event["RequestType"]
    folder = pathlib.Path(props["Folder"])
    with (folder / "requests").open("a") as log:
        print(json.dumps(event), file=log)
    while (folder / "hold").exists():
        time.sleep(0.02)
    name = event["PhysicalResourceId"] if kind == "Delete" else props["Name"]
    thing = folder / f"{name}.thing"
    if kind == "Delete":
        thing.unlink(missing_ok=True)
    else:
        thing.write_text(props["Size"])
    status = "FAILED" if props.get("Fail") == kind else "SUCCESS"
    data = {"Double": 2 * int(props["Size"])}
    cfnresponse.send(event, context, status, data, name, reason="planted failure")
"""


class Things:
    def __init__(self, folder):
        self.folder = folder
        self.seen = 0
        folder.mkdir()
        (folder / "requests").touch()

    def template(self, name, size, **more):
        trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
        return {
            "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust),
            "Handler": resource(
                "AWS::Lambda::Function",
                Code={"ZipFile": HANDLER},
                Handler="index.handler",
                Role=arn("Role"),
                Runtime="python3.12",
                Timeout=120,
            ),
            "Thing": resource(
                "Custom::Thing",
                ServiceToken=arn("Handler"),
                Folder=str(self.folder),
                Name=name,
                Size=size,
                **more,
            ),
        }

    def existing(self):
        return {path.stem: path.read_text() for path in self.folder.glob("*.thing")}

    def requests(self):
        """Those since this was last asked: the kind, the id, and the old and new size."""
        lines = (self.folder / "requests").read_text().split("\n")[self.seen : -1]
        self.seen += len(lines)
        return [
            (
                event["RequestType"],
                event.get("PhysicalResourceId"),
                event.get("OldResourceProperties", {}).get("Size"),
                event["ResourceProperties"]["Size"],
            )
            for event in map(json.loads, lines)
        ]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with ministack(tmp_path_factory.mktemp("ministack")) as port:
        yield Cloud(port, account="000000000000")


@pytest.fixture
def on_runner(belay, runner, invariants):
    """No proxy sees its calls. What earlier tests left on the runner counts as planted."""
    belay.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{runner.port}"
    invariants.watch(runner)
    for service in ("iam", "lambda", "ssm"):
        for writer in ("test", "belay"):
            invariants.authorship.ledger(Scope.of(service, runner.account, runner.region)).pass_to(
                writer
            )
    return belay


@pytest.fixture
def things(tmp_path, invariants):
    things = Things(tmp_path / "things")
    watched = invariants.watch_other(
        "handler", things.existing, lambda record, name, _: record.physical_id == name
    )
    watched.pass_to("belay")
    return things


@pytest.mark.xdist_group("ministack")
def test_a_python_handler_creates_updates_replaces_and_deletes(on_runner, runner, things):
    def template(name, size):
        uses = {"Fn::Sub": "${Thing} ${Thing.Double}"}
        return {**things.template(name, size), "User": parameter("/user", uses)}

    on_runner.deploy(template("a", 1))
    assert runner.parameters() == {"/user": "a 2"}
    on_runner.deploy(template("a", "1")).says("No changes")
    on_runner("drift", "app", "--json", code=None).says("NOT_CHECKED")
    on_runner.deploy(template("a", 2))
    on_runner.deploy(template("b", 3))
    assert runner.parameters() == {"/user": "b 6"}
    assert things.existing() == {"b": "3"}

    on_runner.deploy(then_failing(template("c", 4)), code=3)
    assert runner.parameters() == {"/user": "b 6"}
    assert things.existing() == {"b": "3"}

    on_runner.destroy()
    assert things.existing() == {}
    assert things.requests() == [
        ("Create", None, None, "1"),
        ("Update", "a", "1", "2"),
        ("Update", "a", "2", "3"),
        ("Delete", "a", None, "2"),
        ("Update", "b", "3", "4"),
        ("Delete", "c", None, "4"),
        ("Delete", "b", None, "3"),
    ]


@pytest.mark.xdist_group("ministack")
def test_what_a_failing_handler_did_is_undone(on_runner, things):
    on_runner.deploy(things.template("a", 1, Fail="Create"), code=3).says("planted failure")
    assert things.requests() == [("Create", None, None, "1"), ("Delete", "a", None, "1")]
    assert things.existing() == {}

    on_runner.deploy(things.template("a", 1))
    on_runner.deploy(things.template("a", 2, Fail="Update"), code=3)
    assert things.requests()[1:] == [("Update", "a", "1", "2"), ("Update", "a", "2", "1")]
    assert things.existing() == {"a": "1"}

    on_runner.deploy(things.template("a", 1, Fail="Delete"))
    on_runner.destroy(code=4)
    assert on_runner.orphans()["Thing"] == "delete-failed"


@pytest.mark.xdist_group("ministack")
def test_an_answer_that_comes_while_belay_is_dead_is_found(on_runner, things):
    (things.folder / "hold").touch()
    run = on_runner.deploying(things.template("a", 1))
    until(things.requests, "the handler to be asked")
    run.kill()
    (things.folder / "hold").unlink()
    until(things.existing, "the handler to finish")
    on_runner("recover", "--yes")
    assert things.requests() == []
    on_runner.destroy()
    assert things.requests() == [("Delete", "a", None, "1")]


def put(url, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": ""}, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


class Topic:
    """A topic whose handler is the test itself."""

    def __init__(self, cloud):
        self.sqs = cloud.sqs
        self.arn = cloud.sns.create_topic(Name="requests")["TopicArn"]
        self.queue = cloud.sqs.create_queue(QueueName="requests")["QueueUrl"]
        queue = self.arn.replace(":sns:", ":sqs:")
        cloud.sns.subscribe(TopicArn=self.arn, Protocol="sqs", Endpoint=queue)

    def thing(self, **more):
        return resource("AWS::CloudFormation::CustomResource", ServiceToken=self.arn, **more)

    def receive(self, seconds=0):
        got = self.sqs.receive_message(QueueUrl=self.queue, WaitTimeSeconds=seconds)
        for message in got.get("Messages", []):
            self.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=message["ReceiptHandle"])
            self.last = json.loads(json.loads(message["Body"])["Message"])
        return "Messages" in got

    def expect(self, kind):
        until(lambda: self.receive(1), f"a request to {kind}")
        assert self.last["RequestType"] == kind
        return self.last


def answer(request, **more):
    echoed = {key: request[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    put(request["ResponseURL"], {**echoed, "Status": "SUCCESS", "PhysicalResourceId": "p", **more})


@pytest.fixture
def topic(cloud):
    return Topic(cloud)


def test_a_topic_is_sent_strings_and_its_secret_data_stays_secret(belay, cloud, topic):
    secure = "{{resolve:secretsmanager:absent}}"
    template = {
        "Resources": {
            "Thing": topic.thing(Nested=[{"On": True, "Port": 80}], Secure=secure),
            "User": parameter("/user", {"Fn::GetAtt": ["Thing", "Password"]}),
        },
        "Outputs": {"Password": {"Value": {"Fn::GetAtt": ["Thing", "Password"]}}},
    }
    run = belay.deploying(template)
    request = topic.expect("Create")
    assert request["StackId"].startswith("arn:aws:cloudformation:us-east-1:123456789012:stack/app/")
    assert request["ResourceProperties"] == {
        "ServiceToken": topic.arn,
        "Nested": [{"On": "true", "Port": "80"}],
        "Secure": secure,
    }
    assert "X-Amz-SignedHeaders=host&" in request["ResponseURL"]
    answer(request, NoEcho=True, Data={"Password": "hunter2hunter2"})
    result = run.finish()
    assert cloud.parameters() == {"/user": "hunter2hunter2"}
    assert "hunter2" not in result.out + result.err
    assert not any(b"hunter2" in path.read_bytes() for path in belay.home.glob("state.db*"))
    assert "Versions" not in cloud.s3.list_object_versions(Bucket=STAGING)

    template["Resources"]["Thing"]["Properties"]["ServiceToken"] += "-other"
    belay.deploy(template, code=3).says("`ServiceToken` cannot be changed")
    belay.destroy(*OTHER_REGION, code=1)
    assert not topic.receive()


def test_a_siblings_failure_does_not_abandon_the_wait(belay, topic, tmp_path):
    failing = command(Create="until [ -e asked ]; do sleep 0.02; done; exit 1", Delete=":")
    run = belay.deploying({"Thing": topic.thing(), "Other": failing})
    create = topic.expect("Create")
    (tmp_path / "asked").touch()
    run.await_saying("CREATE_FAILED")
    answer(create, PhysicalResourceId="late")
    delete = topic.expect("Delete")
    assert delete["PhysicalResourceId"] == "late"
    answer(delete)
    run.finish(3)


def test_an_invalid_answer_or_none_fails_the_create_and_a_delete_follows(belay, proxy, topic):
    run = belay.deploying({"Thing": topic.thing()})
    put(topic.expect("Create")["ResponseURL"], b"x" * 5000)
    answer(topic.expect("Delete"))
    run.finish(3).says("larger than 4096 bytes")

    run = belay.deploying({"Thing": topic.thing(ServiceTimeout=1)})
    topic.expect("Create")
    assert topic.expect("Delete")["PhysicalResourceId"].startswith("app-Thing-")
    run.finish(4).says("did not answer the Create within 1 s")


def test_a_create_whose_reply_is_lost_is_not_sent_again(belay, proxy, topic):
    def lose_reply(call):
        reply = proxy.forward(call)
        return None if call.action == "Publish" else reply

    proxy.rule = lose_reply
    run = belay.deploying({"Thing": topic.thing()})
    run.await_saying("may have been asked")
    answer(topic.expect("Create"))
    run.finish()
    assert not topic.receive()


def test_a_request_that_is_turned_down_needs_no_delete(belay, proxy, topic):
    proxy.deny("Publish")
    belay.deploy({"Thing": topic.thing()}, code=3).says("AccessDenied")
    assert belay.orphans() == {}


def test_what_cannot_be_a_custom_resource_is_refused_offline(belay):
    wrong = resource("Custom::Thing", ServiceToken="handler", ServiceTimeout=3601)
    belay("validate", belay.source({"Thing": wrong}), code=1).says("ServiceToken", "1 to 3600")


def waiting(**properties):
    return {
        "Handle": resource("AWS::CloudFormation::WaitConditionHandle"),
        "Url": parameter("/url", ref("Handle")),
        "Wait": resource(
            "AWS::CloudFormation::WaitCondition",
            **{"Handle": ref("Handle"), "Timeout": "300", "DependsOn": "Url", **properties},
        ),
        "Data": parameter("/data", {"Fn::GetAtt": ["Wait", "Data"]}),
    }


def signal(cloud, *signals):
    until(lambda: "/url" in cloud.parameters(), "the handle")
    url = cloud.parameters()["/url"]
    for unique, status in signals:
        put(url, {"Status": status, "UniqueId": unique, "Data": unique * 2, "Reason": "planted"})


def test_a_wait_condition_counts_each_sender_once_across_a_crash(belay, cloud):
    run = belay.deploying(waiting(Count=2))
    signal(cloud, ("a", "SUCCESS"), ("a", "SUCCESS"), ("c", "nonsense"))
    run.await_saying("a signal does not count")
    run.kill()
    assert "/data" not in cloud.parameters()
    signal(cloud, ("b", "SUCCESS"))
    belay("recover", "--yes")
    assert json.loads(cloud.parameters()["/data"]) == {"a": "aa", "b": "bb"}
    belay.plan(waiting(Count=2), "--check")
    belay.destroy()
    assert "Versions" not in cloud.s3.list_object_versions(Bucket=STAGING)


def test_a_wait_ends_on_a_failure_signal_a_timeout_or_a_siblings_failure(belay, cloud):
    run = belay.deploying(waiting())
    signal(cloud, ("a", "FAILURE"))
    run.finish(3).says("`a` signalled FAILURE: planted")
    belay.deploy(waiting(Timeout=1), code=3).says("0 of 1 signals came within 1 s")
    failing = command(Create="sleep 0.3; exit 1", Delete=":", DependsOn="Url")
    belay.deploy({**waiting(), "Other": failing}, code=3)
    assert cloud.parameters() == {}


def test_a_bucket_without_versions_serves_for_one_signal_only(belay, cloud):
    cloud.s3.create_bucket(Bucket="mine")
    mine = ("--staging-bucket", "mine")
    belay.deploy(waiting(Count=2), *mine, code=3).says("needs versioning")
    run = belay.deploying(waiting(), *mine)
    signal(cloud, ("a", "SUCCESS"))
    run.finish()
    belay.destroy()
    assert "Contents" not in cloud.s3.list_objects_v2(Bucket="mine")
