"""Change sets: their life, and why they say that each property changes."""

import json

import pytest

from support.api import pairs, refused
from support.templates import arn, export, imported, parameter, queue, ref, resource, value

ONE = {"P": parameter("/p")}
UNKNOWN = "{{changeSet:KNOWN_AFTER_APPLY}}"
VALUES = {"IncludePropertyValues": True}


def state(api, change_set, **more):
    described = api.describe_change_set(ChangeSetName=change_set, **more)
    return described["Status"], described["ExecutionStatus"]


def causes(change):
    return {
        (each["Evaluation"], each["ChangeSource"], each.get("CausingEntity"))
        for each in change["Details"]
    }


@pytest.mark.on_each_store
def test_a_change_set_runs_once_and_makes_the_others_obsolete(api, cloud):
    tags = [{"Key": "team", "Value": "ops"}]
    first = api.change_set(ONE, ChangeSetName="first", ChangeSetType="CREATE", Tags=tags)
    second = api.change_set({"P": parameter("/other")}, ChangeSetType="CREATE")
    stack = api.stack()
    assert (stack["StackStatus"], stack["StackStatusReason"], stack["Tags"]) == (
        "REVIEW_IN_PROGRESS",
        "User Initiated",
        [],
    )
    assert api.changes(first) == {
        "P": {
            "Action": "Add",
            "LogicalResourceId": "P",
            "ResourceType": "AWS::SSM::Parameter",
            "Scope": [],
            "Details": [],
        }
    }
    with refused("GetTemplateSummary cannot be called on REVIEW_IN_PROGRESS stacks.", exactly=True):
        api.get_template_summary(StackName="app")
    with refused("already exists", "AlreadyExistsException"):
        api.change_set(ONE, ChangeSetName="first", ChangeSetType="CREATE")
    assert (state(api, "first", StackName="app"), cloud.parameters()) == (
        ("CREATE_COMPLETE", "AVAILABLE"),
        {},
    )

    api.execute_change_set(ChangeSetName=first)
    done = api.settled(status="CREATE_COMPLETE")
    assert (done["StackId"], done["ChangeSetId"], done["Tags"]) == (stack["StackId"], first, tags)
    assert "LastUpdatedTime" in done
    assert api.events()[0]["ResourceStatus"] == "REVIEW_IN_PROGRESS"
    assert [state(api, each)[1] for each in (first, second)] == ["EXECUTE_COMPLETE", "OBSOLETE"]
    assert [each["ChangeSetId"] for each in api.list_change_sets(StackName="app")["Summaries"]] == [
        second
    ]
    for spent in (first, second):
        with refused("cannot be executed", "InvalidChangeSetStatus"):
            api.execute_change_set(ChangeSetName=spent)
    with refused(
        "Stack [app] already exists and cannot be created again with the changeSet [x].",
        exactly=True,
    ):
        api.change_set(ONE, ChangeSetName="x", ChangeSetType="CREATE")

    idle = api.change_set({"Metadata": {"a": "b"}, "Resources": ONE}, ChangeSetName="first")
    assert (state(api, idle), api.changes(idle)) == (("FAILED", "UNAVAILABLE"), {})
    assert "didn't contain changes" in api.describe_change_set(ChangeSetName=idle)["StatusReason"]
    with refused(
        f"ChangeSet [{idle}] cannot be executed in its current status of [FAILED]",
        "InvalidChangeSetStatus",
        True,
    ):
        api.execute_change_set(ChangeSetName=idle)
    outputs = api.change_set({"Resources": ONE, "Outputs": {"O": {"Value": "1"}}})
    assert (state(api, outputs)[1], api.changes(outputs)) == ("AVAILABLE", {})
    assert "ChangeSetId" not in api.update({"P": parameter("/p", "2")})

    api.delete()
    assert state(api, first)[1] == "EXECUTE_COMPLETE"
    with refused(
        f"Stack:{stack['StackId']} is in DELETE_COMPLETE state and can not be updated.",
        exactly=True,
    ):
        api.change_set(ONE, stack["StackId"])
    api.delete_change_set(ChangeSetName=first)
    with refused(f"ChangeSet [{first}] does not exist", "ChangeSetNotFound", exactly=True):
        state(api, first)


def test_a_stack_in_review_can_be_created_directly_or_with_nothing_in_it(api):
    pending = api.change_set(ONE, ChangeSetType="CREATE")
    assert api.stack()["StackId"] == api.create(ONE)["StackId"]
    assert state(api, pending)[1] == "OBSOLETE"
    off = {
        "Conditions": {"No": {"Fn::Equals": [True, False]}},
        "Resources": {"V": value("1", Condition="No")},
    }
    empty = api.change_set(off, "empty", ChangeSetType="CREATE")
    assert api.changes(empty) == {}
    api.execute_change_set(ChangeSetName=empty)
    api.settled("empty", "CREATE_COMPLETE")
    with refused("Unresolved resource dependencies [Ghost]"):
        api.change_set({"V": value(ref("Ghost"))}, "broken", ChangeSetType="CREATE")
    with refused("does not exist"):
        api.stack("broken")


def template(name="one", literal="a", delay=0, **more):
    resources = {
        "Replaced": queue(QueueName=name),
        "Modified": queue(QueueName="steady", DelaySeconds=delay),
        "Literal": parameter("/literal", literal),
        "Given": parameter("/given", {"Fn::Sub": "x${Word}"}),
        "Looked": parameter("/looked", ref("Stored")),
        "RefReplaced": parameter("/ref-replaced", ref("Replaced")),
        "AttReplaced": parameter("/att-replaced", arn("Replaced")),
        "RefModified": parameter("/ref-modified", ref("Modified")),
        "AttModified": parameter("/att-modified", arn("Modified")),
        "Chained": parameter("/chained", {"Fn::GetAtt": "AttModified.Value"}),
    }
    stored = {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/stored"}
    return {
        "Parameters": {"Word": {"Type": "String"}, "Stored": stored},
        "Resources": resources | more,
    }


@pytest.mark.smoke
def test_each_change_names_its_cause(api, cloud):
    cloud.ssm.put_parameter(Name="/stored", Value="1", Type="String")
    old = {
        "Old": parameter("/old", ref("Modified")),
        "Noted": parameter("/noted"),
        "Waits": parameter("/waits"),
    }
    api.create(template(**old), Parameters=pairs(Word="1"))
    cloud.ssm.put_parameter(Name="/stored", Value="2", Type="String", Overwrite=True)
    new = {
        "New": parameter("/new", {"Fn::Sub": "at ${Replaced}"}, Description=arn("Modified")),
        "Noted": parameter("/noted", Metadata={"a": "b"}),
        "Waits": parameter("/waits", DependsOn="Literal"),
    }
    change_set = api.change_set(template("two", "b", 5, **new), Parameters=pairs(Word="2"))

    plain, direct = api.changes(change_set), ("Static", "DirectModification", None)
    dynamic = ("Dynamic", "DirectModification", None)
    assert {name: causes(change) for name, change in plain.items()} == {
        "Replaced": {direct},
        "Modified": {direct},
        "Literal": {direct},
        "Looked": {direct},
        "Noted": {direct},
        "Given": {("Static", "ParameterReference", "Word"), dynamic},
        "RefReplaced": {("Static", "ResourceReference", "Replaced")},
        "AttReplaced": {("Static", "ResourceAttribute", "Replaced.Arn")},
        "AttModified": {("Dynamic", "ResourceAttribute", "Modified.Arn")},
        "Chained": {("Dynamic", "ResourceAttribute", "AttModified.Value")},
        "New": set(),
        "Old": set(),
    }
    replaced = plain["Replaced"]
    assert (replaced["Replacement"], replaced["PolicyAction"], replaced["Scope"]) == (
        "True",
        "ReplaceAndDelete",
        ["Properties"],
    )
    assert replaced["Details"][0]["Target"] == {
        "Attribute": "Properties",
        "Name": "QueueName",
        "RequiresRecreation": "Always",
    }
    assert (plain["Literal"]["Replacement"], plain["Literal"]["PhysicalResourceId"]) == (
        "False",
        "/literal",
    )
    assert plain["Noted"]["Details"][0]["Target"] == {
        "Attribute": "Metadata",
        "RequiresRecreation": "Never",
    }
    assert (plain["Old"]["Action"], plain["Old"]["PolicyAction"], plain["Old"]["Scope"]) == (
        "Remove",
        "Delete",
        [],
    )

    valued = api.changes(change_set, **VALUES)
    assert plain.keys() - valued.keys() == {"AttModified", "Chained"}
    assert causes(valued["RefReplaced"]) == {("Static", "ResourceReference", "Replaced"), dynamic}
    target = valued["Modified"]["Details"][0]["Target"]
    shown = [target[key] for key in ("Path", "BeforeValue", "AfterValue", "AttributeChangeType")]
    assert shown == ["/Properties/DelaySeconds", "0", "5", "Modify"]
    after = json.loads(valued["New"]["AfterContext"])["Properties"]
    assert (after["Value"], after["Description"]) == (
        f"at {UNKNOWN}",
        "arn:aws:sqs:us-east-1:123456789012:steady",
    )
    assert json.loads(valued["Old"]["BeforeContext"])["Properties"]["Value"] == UNKNOWN


def test_secrets_stay_masked_in_a_change_set(api):
    secret = {"Parameters": {"Word": {"Type": "String", "NoEcho": True, "Default": "swordfish"}}}
    secret["Resources"] = {"P": parameter("/p", ref("Word"))}
    api.create(secret)
    change_set = api.change_set(secret, Parameters=pairs(Word="hunter2"))
    answers = [
        api.describe_change_set(ChangeSetName=change_set, **VALUES),
        api.get_template(ChangeSetName=change_set),
    ]
    assert api.changes(change_set).keys() == {"P"}
    assert "hunter2" not in str(answers)
    assert "swordfish" not in str(answers)


def test_imports_are_resolved_when_it_runs(api, cloud):
    user = {"P": parameter("/copy", imported("late"))}
    early, patient = (
        api.change_set(user, name, ChangeSetType="CREATE") for name in ("early", "app")
    )
    assert state(api, early) == ("CREATE_COMPLETE", "AVAILABLE")
    reason = api.describe_change_set(ChangeSetName=early, **VALUES)["StatusReason"]
    assert reason.endswith(
        "ChangeSet creation failed for resource [P] because: No export named late"
    )
    api.execute_change_set(ChangeSetName=early)
    assert "ChangeSetId" not in api.settled("early", "ROLLBACK_COMPLETE")
    api.create(
        {"Resources": {"V": value("here")}, "Outputs": {"O": export("late", ref("V"))}}, "source"
    )
    api.execute_change_set(ChangeSetName=patient)
    api.settled(status="CREATE_COMPLETE")
    assert cloud.parameters() == {"/copy": "here"}


def test_an_import_change_set_takes_an_object_over(api, cloud, invariants):
    invariants.may_change("/p", because="it is imported")
    cloud.ssm.put_parameter(Name="/p", Value="1", Type="String")
    wanted = {
        "ResourceType": "AWS::SSM::Parameter",
        "LogicalResourceId": "P",
        "ResourceIdentifier": {"Name": "/p"},
    }
    change_set = api.change_set(ONE, ChangeSetType="IMPORT", ResourcesToImport=[wanted])
    assert api.changes(change_set)["P"]["Action"] == "Import"
    api.execute_change_set(ChangeSetName=change_set)
    api.settled(status="IMPORT_COMPLETE")
    api.delete()
    assert cloud.parameters() == {}


def test_a_transform_that_fails_makes_a_failed_change_set(api):
    include = {
        "Fn::Transform": {"Name": "AWS::Include", "Parameters": {"Location": "s3://absent/x"}}
    }
    change_set = api.change_set(
        {"Q": resource("AWS::SQS::Queue", **include)}, ChangeSetType="CREATE"
    )
    described = api.describe_change_set(ChangeSetName=change_set)
    assert (described["Status"], described["ExecutionStatus"]) == ("FAILED", "UNAVAILABLE")
    assert (
        described["StatusReason"]
        == "Transform AWS::Include failed with: S3 bucket [absent] does not exist."
    )
