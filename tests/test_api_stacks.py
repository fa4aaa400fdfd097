"""Stacks through the CloudFormation API: the sequences, fields and errors that AWS gives."""

import json
import re
import signal

import pytest

from support.api import Api, body, client, pairs, refused
from support.templates import arn, export, imported, nested, parameter, queue, ref, resource, value
from support.waiting import until

USER = "User Initiated"
INITIATED = "Resource creation Initiated"
REPLACING = "Requested update requires the creation of a new physical resource; hence creating one."
ONE = {"P": parameter("/p")}
SIGNALLED = {**parameter("/gate"), "CreationPolicy": {"ResourceSignal": {"Timeout": "PT5M"}}}


def failing(cloud, after=()):
    """A resource whose name someone else has."""
    cloud.ssm.put_parameter(Name="/taken", Value="theirs", Type="String", Overwrite=True)
    return {"Bad": parameter("/taken", DependsOn=[*after])}


def await_gate(api, name="app"):
    until(lambda: api.statuses(name).get("Gate") == "CREATE_IN_PROGRESS", "the gate to wait")


def test_a_stack_tells_its_life_as_cloudformation_does(api, cloud):
    stack = api.create({"A": parameter("/a"), "B": parameter("/b"), "C": parameter("/c")})
    assert [each[1:] for each in api.story() if each[0] in ("app", "A")] == [
        ("CREATE_IN_PROGRESS", USER),
        ("CREATE_IN_PROGRESS",),
        ("CREATE_IN_PROGRESS", INITIATED),
        ("CREATE_COMPLETE",),
        ("CREATE_COMPLETE",),
    ]
    ours = [event for event in api.events() if event["LogicalResourceId"] == "A"]
    assert [event["PhysicalResourceId"] for event in ours] == ["", "/a", "/a"]
    assert json.loads(ours[0]["ResourceProperties"]) == {
        "Name": "/a",
        "Type": "String",
        "Value": "1",
    }
    assert re.fullmatch(r"A-CREATE_COMPLETE-[\d-]+T[\d:.]+Z", ours[-1]["EventId"])
    assert api.events()[0]["PhysicalResourceId"] == stack["StackId"]

    api.update({"A": parameter("/a2"), "B": parameter("/b", "2", DependsOn="A"), "D": value("1")})
    story = [each for each in api.story() if each[0] not in "CD"]
    assert story == [
        ("app", "UPDATE_IN_PROGRESS", USER),
        ("A", "UPDATE_IN_PROGRESS", REPLACING),
        ("A", "UPDATE_IN_PROGRESS", INITIATED),
        ("A", "UPDATE_COMPLETE"),
        ("B", "UPDATE_IN_PROGRESS"),
        ("B", "UPDATE_COMPLETE"),
        ("app", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"),
        ("A", "DELETE_IN_PROGRESS"),
        ("A", "DELETE_COMPLETE"),
        ("app", "UPDATE_COMPLETE"),
    ]
    ours = [event for event in api.events() if event["LogicalResourceId"] == "A"][3:]
    assert [event["PhysicalResourceId"] for event in ours] == ["/a", "/a2", "/a2", "/a", "/a"]
    assert "ResourceProperties" not in ours[-1]
    assert api.statuses() == {
        "A": "UPDATE_COMPLETE",
        "B": "UPDATE_COMPLETE",
        "D": "CREATE_COMPLETE",
    }
    with refused("Resource C does not exist for stack app", exactly=True):
        api.describe_stack_resource(StackName="app", LogicalResourceId="C")
    assert cloud.parameters() == {"/a2": "1", "/b": "2"}

    deleted = api.delete()
    assert "DeletionTime" in deleted
    assert "EnableTerminationProtection" not in deleted
    times = [event["Timestamp"] for event in api.events(stack["StackId"])]
    assert times == sorted(set(times))
    assert cloud.parameters() == {}
    assert api.create(ONE)["StackId"] != stack["StackId"]
    rows = api.list_stacks()["StackSummaries"]
    assert [row["StackStatus"] for row in rows] == ["CREATE_COMPLETE", "DELETE_COMPLETE"]


@pytest.mark.on_each_store
def test_a_description_has_only_the_fields_that_apply(api, cloud):
    stack = api.create(ONE)
    assert re.fullmatch(
        r"arn:aws:cloudformation:us-east-1:123456789012:stack/app/[\w-]{36}", stack.pop("StackId")
    )
    assert stack.pop("CreationTime")
    assert [it["OperationType"] for it in stack.pop("LastOperations")] == ["CREATE_STACK"]
    assert stack == {
        "StackName": "app",
        "StackStatus": "CREATE_COMPLETE",
        "DisableRollback": False,
        "EnableTerminationProtection": False,
        "Tags": [],
        "NotificationARNs": [],
        "RollbackConfiguration": {},
        "DriftInformation": {"StackDriftStatus": "NOT_CHECKED"},
    }
    cloud.ssm.put_parameter(Name="/source", Value="inside", Type="String")
    template = {
        "Description": "a <b> & \r\n c",
        "Parameters": {
            "Word": {"Type": "String", "NoEcho": True},
            "Size": {"Type": "Number", "Default": "1000.0"},
            "Looked": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/source"},
        },
        "Resources": {"P": parameter("/p", ref("Word"), Metadata={"Size": ref("Size")})},
        "Outputs": {"Out": {**export("name", ref("Size")), "Description": "d"}},
    }
    tags = [{"Key": "team", "Value": "ops"}]
    stack = api.update(template, Parameters=pairs(Word="hunter2"), Tags=tags)
    assert (stack["Description"], stack["Tags"]) == (template["Description"], tags)
    assert stack["Parameters"] == [
        {"ParameterKey": "Looked", "ParameterValue": "/source", "ResolvedValue": "inside"},
        {"ParameterKey": "Size", "ParameterValue": "1000.0"},
        {"ParameterKey": "Word", "ParameterValue": "****"},
    ]
    output = {"OutputKey": "Out", "OutputValue": "1000.0", "Description": "d", "ExportName": "name"}
    assert stack["Outputs"] == [output]
    assert "LastUpdatedTime" in stack
    assert "hunter2" not in str(api.events())
    assert (
        tags[0]
        in cloud.ssm.list_tags_for_resource(ResourceType="Parameter", ResourceId="/p")["TagList"]
    )
    detail = api.describe_stack_resource(StackName="app", LogicalResourceId="P")[
        "StackResourceDetail"
    ]
    assert json.loads(detail["Metadata"]) == {"Size": "1000.0"}
    assert (
        api.describe_stack_resources(PhysicalResourceId="/p")["StackResources"][0]["StackName"]
        == "app"
    )

    assert api.update(None, Parameters=pairs(Word=None, Size="2"))["Tags"] == tags
    assert cloud.parameters()["/p"] == "hunter2"
    assert api.update(None, Parameters=pairs(Word=None), Tags=[])["Tags"] == []
    assert api.outputs() == {"Out": "1000.0"}


@pytest.mark.on_each_store
def test_a_failed_create_stays_until_it_is_deleted_and_keeps_what_it_retains(api, cloud, belay):
    kept = {"Kept": parameter("/kept", DeletionPolicy="Retain"), "Gone": parameter("/gone")}
    stack = api.create(kept | failing(cloud, kept), status="ROLLBACK_COMPLETE")
    assert "DeletionTime" in stack
    assert "StackStatusReason" not in stack
    reason = "The following resource(s) failed to create: [Bad]. Rollback requested by user."
    assert ("app", "ROLLBACK_IN_PROGRESS", reason) in api.story()
    assert [each[1] for each in api.story() if each[0] == "Kept"][3:] == ["DELETE_SKIPPED"]
    assert cloud.parameters() == {"/taken": "theirs", "/kept": "1"}
    assert belay.orphans() == {"Kept": "retained"}
    assert api.get_template_summary(StackName="app")["ResourceTypes"]
    with refused("Resource Bad does not exist for stack app"):
        api.describe_stack_resource(StackName="app", LogicalResourceId="Bad")
    with refused("Stack [app] already exists", "AlreadyExistsException", exactly=True):
        api.create(kept)
    with refused("is in ROLLBACK_COMPLETE state and can not be updated."):
        api.update(kept)
    api.delete()
    api.create(kept)
    assert api.statuses() == {"Gone": "CREATE_COMPLETE", "Kept": "CREATE_COMPLETE"}
    assert belay.orphans() == {}


@pytest.mark.parametrize(
    ("how", "status", "left"),
    [
        ({"OnFailure": "DO_NOTHING"}, "CREATE_FAILED", True),
        ({"DisableRollback": True}, "CREATE_FAILED", True),
        ({"OnFailure": "DELETE", "RetainExceptOnCreate": True}, "DELETE_COMPLETE", False),
        ({"RetainExceptOnCreate": True}, "ROLLBACK_COMPLETE", False),
    ],
)
def test_what_follows_a_failed_create_can_be_chosen(api, cloud, how, status, left):
    api.create(
        {"P": parameter("/p", DeletionPolicy="Retain")} | failing(cloud, "P"), status=status, **how
    )
    assert ("/p" in cloud.parameters()) == left


def test_a_kept_failure_goes_forward_or_back(api, cloud):
    stack = api.create(ONE | failing(cloud, "P"), status="CREATE_FAILED", DisableRollback=True)
    assert stack["StackStatusReason"] == "The following resource(s) failed to create: [Bad]. "
    assert api.statuses() == {"P": "CREATE_COMPLETE", "Bad": "CREATE_FAILED"}
    with refused("non-terminal [CREATE_FAILED] state"):
        api.update(ONE)
    api.update(ONE, DisableRollback=True)
    api.update(
        {"P": parameter("/p", "2")} | failing(cloud, "P"),
        status="UPDATE_FAILED",
        DisableRollback=True,
    )
    assert cloud.parameters()["/p"] == "2"
    api.rollback_stack(StackName="app")
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    assert cloud.parameters()["/p"] == "1"
    assert api.statuses() == {"P": "UPDATE_COMPLETE"}
    with refused("RollbackStack cannot be called from current stack status"):
        api.rollback_stack(StackName="app")


def test_a_stuck_rollback_is_continued(api, cloud, proxy):
    api.create(ONE)
    proxy.rule = lambda call: (
        call.error(403, "AccessDenied")
        if call.action == "PutParameter" and '"1"' in call.text
        else proxy.forward(call)
    )
    bad = {
        "P": parameter("/p", "2"),
        "Bad": resource("AWS::SSM::Parameter", DependsOn="P", Type="String"),
    }
    stack = api.update(bad, status="UPDATE_ROLLBACK_FAILED")
    assert stack["StackStatusReason"] == "The following resource(s) failed to update: [P]. "
    missing = "Property validation failure: [The property {/Value} is required]"
    assert ("Bad", "CREATE_FAILED", missing) in api.story()
    proxy.mend()
    api.continue_update_rollback(StackName="app")
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    assert cloud.parameters() == {"/p": "1"}


@pytest.mark.parametrize(
    "how", [{"RetainResources": ["P"]}, {"DeletionMode": "FORCE_DELETE_STACK"}]
)
def test_what_cannot_be_deleted_can_be_left(api, cloud, proxy, belay, how):
    api.create(ONE)
    with refused("only when the stack is in the DELETE_FAILED state"):
        api.delete_stack(StackName="app", **how)
    proxy.deny("DeleteParameter")
    stack = api.delete(status="DELETE_FAILED")
    assert stack["StackStatusReason"] == "The following resource(s) failed to delete: [P]. "
    assert ("P", "DELETE_SKIPPED") in api.story(api.delete(**how)["StackId"])
    assert (cloud.parameters(), belay.orphans()) == ({"/p": "1"}, {"P": "delete-failed"})


@pytest.mark.on_each_store
def test_signals_cancelling_and_deleting_reach_a_running_operation(api, cloud):
    api.create_stack(StackName="app", TemplateBody=body({"Gate": SIGNALLED}))
    await_gate(api)
    with refused("is in CREATE_IN_PROGRESS state and can not be updated."):
        api.update(ONE)
    api.signal_resource(StackName="app", LogicalResourceId="Gate", UniqueId="i-1", Status="SUCCESS")
    api.settled(status="CREATE_COMPLETE")
    with refused("CancelUpdateStack cannot be called from current stack status"):
        api.cancel_update_stack(StackName="app")

    api.update(ONE)
    api.update_stack(
        StackName="app", TemplateBody=body({"P": parameter("/p", "2"), "Gate": SIGNALLED})
    )
    assert api.stack()["StackStatus"] == "UPDATE_IN_PROGRESS"
    await_gate(api)
    with refused("Stack [app] cannot be deleted while in status UPDATE_IN_PROGRESS"):
        api.delete_stack(StackName="app")
    api.cancel_update_stack(StackName="app")
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    assert cloud.parameters() == {"/p": "1"}

    api.create_stack(StackName="other", TemplateBody=body({"Gate": SIGNALLED}))
    await_gate(api, "other")
    api.delete("other")
    assert cloud.parameters() == {"/p": "1"}


def test_protection_and_stack_policies_hold(api, cloud):
    api.create(ONE, EnableTerminationProtection=True)
    with refused("Stack [app] cannot be deleted while TerminationProtection is enabled"):
        api.delete_stack(StackName="app")
    assert "StackPolicyBody" not in api.get_stack_policy(StackName="app")
    statement = {"Effect": "Deny", "Action": "Update:*", "Principal": "*", "Resource": "*"}
    deny, allow = (
        json.dumps({"Statement": [statement | {"Effect": it}]}) for it in ("Deny", "Allow")
    )
    for bad in ("{", json.dumps({"Statement": [statement | {"Principal": "me"}]})):
        with refused("Error validating stack policy: Invalid stack policy", exactly=True):
            api.set_stack_policy(StackName="app", StackPolicyBody=bad)
    with refused("You cannot specify both StackPolicyURL and StackPolicyBody", exactly=True):
        api.set_stack_policy(
            StackName="app", StackPolicyBody=deny, StackPolicyURL="https://a.test/b"
        )
    planned = api.change_set({"P": parameter("/p", "3")})
    api.set_stack_policy(StackName="app", StackPolicyBody=deny)
    api.execute_change_set(ChangeSetName=planned)
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    api.update({"P": parameter("/p", "2")}, status="UPDATE_ROLLBACK_COMPLETE")
    assert any(
        each[1] == "UPDATE_FAILED" and "Action denied by stack policy" in each[2]
        for each in api.story()
    )
    assert (api.statuses(), cloud.parameters()) == ({"P": "UPDATE_COMPLETE"}, {"/p": "1"})
    api.update({"P": parameter("/p", "2")}, StackPolicyDuringUpdateBody=allow)
    assert api.get_stack_policy(StackName="app")["StackPolicyBody"] == deny
    api.update_termination_protection(StackName="app", EnableTerminationProtection=False)
    api.delete()


@pytest.mark.on_each_store
def test_exports_are_listed_and_protected(api):
    source = {"Resources": ONE, "Outputs": {"Out": export("shared", ref("P"))}}
    stack = api.create(source)
    assert api.list_exports()["Exports"] == [
        {"ExportingStackId": stack["StackId"], "Name": "shared", "Value": "/p"}
    ]
    with refused("is not imported by any stack"):
        api.list_imports(ExportName="shared")
    api.create({"V": value(imported("shared"))}, "user")
    assert api.list_imports(ExportName="shared")["Imports"] == ["user"]
    assert "is in use by user" in api.delete(status="CREATE_COMPLETE")["StackStatusReason"]
    api.update({"Resources": ONE}, status="UPDATE_ROLLBACK_COMPLETE")
    api.create({**source, "Resources": {"P": parameter("/q")}}, "rival", status="ROLLBACK_COMPLETE")
    api.create({"V": value(imported("absent"))}, "lost", status="ROLLBACK_COMPLETE")
    assert "No export named absent found" in str(api.story("lost"))


def test_a_child_is_a_full_stack(api, cloud):
    cloud.s3.create_bucket(Bucket="templates")
    child = {"Resources": ONE, "Outputs": {"Name": {"Value": ref("P")}}}
    cloud.s3.put_object(Bucket="templates", Key="child.json", Body=json.dumps(child))
    outputs = {
        "Arn": {"Value": ref("Child")},
        "Name": {"Value": {"Fn::GetAtt": "Child.Outputs.Name"}},
    }
    parent = api.create(
        {
            "Resources": {"Child": nested("https://templates.s3.amazonaws.com/child.json")},
            "Outputs": outputs,
        }
    )
    inner = api.stack(api.outputs()["Arn"])
    assert (inner["StackStatus"], inner["ParentId"]) == ("CREATE_COMPLETE", parent["StackId"])
    assert inner["StackName"].startswith("app-Child-")
    assert api.outputs()["Name"] == "/p"
    api.delete()
    assert (api.stack(inner["StackId"])["StackStatus"], cloud.parameters()) == (
        "DELETE_COMPLETE",
        {},
    )


def test_topics_are_told_every_event(api, cloud):
    topic = cloud.sns.create_topic(Name="events")["TopicArn"]
    url = cloud.sqs.create_queue(QueueName="events")["QueueUrl"]
    cloud.sns.subscribe(
        TopicArn=topic, Protocol="sqs", Endpoint="arn:aws:sqs:us-east-1:123456789012:events"
    )
    api.create(ONE, NotificationARNs=[topic], ClientRequestToken="mine")
    told = []

    def has_all():
        received = cloud.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get(
            "Messages", []
        )
        told.extend(json.loads(message["Body"])["Message"] for message in received)
        return len(told) == len(api.events())

    until(has_all, "the topic to be told")
    assert "ResourceStatus='CREATE_COMPLETE'\n" in told[-1]
    assert "ClientRequestToken='mine'\n" in told[-1]


def test_a_repeated_token_starts_nothing_new(api):
    first = api.create(ONE, ClientRequestToken="one")
    assert api.create(ONE, ClientRequestToken="one") == first
    second = api.update({"P": parameter("/p", "2")}, ClientRequestToken="two")
    assert api.update({"P": parameter("/p", "2")}, ClientRequestToken="two") == second
    with refused("one", "TokenAlreadyExistsException"):
        api.update(ONE, ClientRequestToken="one")
    assert {event["ClientRequestToken"] for event in api.events()} == {"one", "two"}


def test_a_stack_keeps_its_role(api, cloud, proxy):
    role = "arn:aws:iam::123456789012:role/deployer"
    assert api.create(ONE, RoleARN=role)["RoleARN"] == role
    api.update({"P": parameter("/p", "2")})
    writes = [call for call in proxy.changes() if call.service == "ssm"]
    assert writes
    assert all("Credential=ASIA" in call.request.headers["authorization"] for call in writes)
    foreign = "arn:aws:iam::999999999999:role/deployer"
    with refused(f"Role {foreign} is invalid or cannot be assumed", exactly=True):
        api.update(ONE, RoleARN=foreign)


@pytest.mark.on_each_store
def test_drift_is_detected_and_remembered(api, cloud):
    api.create({"P": parameter("/p"), "Q": queue()})
    cloud.ssm.put_parameter(Name="/p", Value="edited", Type="String", Overwrite=True)
    found = api.detect_stack_resource_drift(StackName="app", LogicalResourceId="P")[
        "StackResourceDrift"
    ]
    difference = {
        "PropertyPath": "/Value",
        "ExpectedValue": "1",
        "ActualValue": "edited",
        "DifferenceType": "NOT_EQUAL",
    }
    assert (found["StackResourceDriftStatus"], found["PropertyDifferences"]) == (
        "MODIFIED",
        [difference],
    )
    detection = api.detect_stack_drift(StackName="app")["StackDriftDetectionId"]

    def status():
        return api.describe_stack_drift_detection_status(StackDriftDetectionId=detection)

    until(lambda: status()["DetectionStatus"] == "DETECTION_COMPLETE", "the detection")
    assert (status()["StackDriftStatus"], status()["DriftedStackResourceCount"]) == ("DRIFTED", 1)
    assert api.stack()["DriftInformation"]["StackDriftStatus"] == "DRIFTED"
    rows = api.describe_stack_resource_drifts(
        StackName="app", StackResourceDriftStatusFilters=["IN_SYNC"]
    )
    assert [row["LogicalResourceId"] for row in rows["StackResourceDrifts"]] == ["Q"]


@pytest.mark.on_each_store
def test_every_listing_has_pages(api):
    names = [f"V{number:03}" for number in range(120)]
    outputs = {name: export(name, name) for name in names}
    change_set = api.change_set(
        {"Resources": {name: value(name) for name in names}, "Outputs": outputs},
        ChangeSetType="CREATE",
    )
    api.execute_change_set(ChangeSetName=change_set)
    api.settled()
    for number in range(101):
        api.change_set({"V": value("1")}, f"s{number}", ChangeSetType="CREATE")
    listings = [
        (
            "describe_change_set",
            {"ChangeSetName": change_set},
            "Changes[].ResourceChange.LogicalResourceId",
            120,
        ),
        (
            "list_stack_resources",
            {"StackName": "app"},
            "StackResourceSummaries[].LogicalResourceId",
            120,
        ),
        ("describe_stack_events", {"StackName": "app"}, "StackEvents[].EventId", 363),
        ("list_exports", {}, "Exports[].Name", 120),
        ("list_stacks", {}, "StackSummaries[].StackId", 102),
        ("describe_stacks", {}, "Stacks[].StackId", 102),
    ]
    foreign = "junk"
    for action, arguments, path, count in listings:
        assert len(set(api.get_paginator(action).paginate(**arguments).search(path))) == count, (
            action
        )
        with refused("Invalid NextToken"):
            getattr(api, action)(NextToken=foreign, **arguments)
        foreign = getattr(api, action)(**arguments)["NextToken"]
    assert len(api.list_stacks(StackStatusFilter=["CREATE_COMPLETE"])["StackSummaries"]) == 1


def test_the_cli_and_the_api_share_stacks_by_account_and_region(api, belay, cloud):
    belay.deploy({"Q": queue(), "V": value(arn("Q"))}, stack="local")
    api.update({"Q": queue()}, "local")
    api.create(ONE)
    assert belay.show()["status"] == "CREATE_COMPLETE"
    elsewhere = client("cloudformation", api.url, "eu-west-1")
    assert elsewhere.describe_stacks()["Stacks"] == []
    with refused("does not exist"):
        elsewhere.describe_stacks(StackName=api.stack()["StackId"])
    belay.destroy()
    assert cloud.parameters() == {}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_server_that_ends_during_fifty_operations_finishes_them_on_its_next_start(
    api, belay, cloud, proxy, how
):
    proxy.rule = lambda call: call.throttled() if "/held" in call.text else proxy.forward(call)
    names = [f"s{number}" for number in range(50)]
    for name in names:
        # Its name is known only at run time, so planning does not look for it.
        held = parameter({"Fn::Sub": "/held/${Q.QueueName}"})
        resources = {"A": parameter(f"/a/{name}"), "Q": queue(), "B": held}
        api.create_stack(StackName=name, TemplateBody=body(resources))
    assert {stack["StackStatus"] for stack in api.describe_stacks()["Stacks"]} == {
        "CREATE_IN_PROGRESS"
    }
    api.run.process.send_signal(how)
    api.run.finish(0 if how == signal.SIGTERM else None)
    proxy.mend()
    again = Api(belay)
    for name in names:
        again.settled(name, "CREATE_COMPLETE")
    assert len(cloud.parameters()) == 100
    assert len(cloud.sqs.list_queues()["QueueUrls"]) == 50


def test_operations_beyond_the_capacity_wait_their_turn(belay, cloud):
    api = Api(belay, "--capacity", 1)
    api.create_stack(StackName="app", TemplateBody=body({"Gate": SIGNALLED}))
    await_gate(api)
    api.create_stack(StackName="next", TemplateBody=body(ONE))
    assert (api.stack("next")["StackStatus"], api.statuses("next")) == ("CREATE_IN_PROGRESS", {})
    api.signal_resource(StackName="app", LogicalResourceId="Gate", UniqueId="i-1", Status="FAILURE")
    api.settled("next", "CREATE_COMPLETE")
    assert cloud.parameters() == {"/p": "1"}
