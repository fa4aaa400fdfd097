"""What CloudFormation was seen to do, in the corners that the other API tests leave out."""

import json
import re

import pytest
from botocore.exceptions import ClientError

from support.api import body, pairs, refused
from support.templates import nested, parameter, ref, resource, value
from support.waiting import until

ONE = {"P": parameter("/p")}
SIGNALLED = {**parameter("/gate"), "CreationPolicy": {"ResourceSignal": {"Timeout": "PT5M"}}}


def failing(cloud, after=()):
    """A resource whose name someone else has."""
    cloud.ssm.put_parameter(Name="/taken", Value="theirs", Type="String", Overwrite=True)
    return {"Bad": parameter("/taken", DependsOn=[*after])}


def told_of(api, logical_id, name="app"):
    events = [each for each in api.events(name) if each["LogicalResourceId"] == logical_id]
    return [(each["ResourceStatus"], each["PhysicalResourceId"]) for each in events]


def switched(**resources):
    return {
        "Parameters": {"On": {"Type": "String"}},
        "Conditions": {"IsOn": {"Fn::Equals": [ref("On"), "yes"]}},
        "Resources": resources,
    }


def test_a_rollback_that_cannot_delete_says_what_is_left(api, cloud, proxy):
    proxy.deny("DeleteParameter")
    stack = api.create(ONE | failing(cloud, "P"), status="ROLLBACK_FAILED")
    assert stack["StackStatusReason"] == "The following resource(s) failed to delete: [P]. "
    assert ("DeletionTime" in stack, api.statuses()["P"]) == (True, "DELETE_FAILED")
    assert "DeletionTime" in api.delete(status="DELETE_FAILED")
    proxy.mend()
    api.delete()
    assert cloud.parameters() == {"/taken": "theirs"}


def test_a_failed_resource_that_has_an_id_is_deleted_too(api, cloud):
    api.create_stack(StackName="app", TemplateBody=body({"Gate": SIGNALLED}))
    until(cloud.parameters, "the gate to be made")
    api.signal_resource(StackName="app", LogicalResourceId="Gate", UniqueId="1", Status="FAILURE")
    api.settled(status="ROLLBACK_COMPLETE")
    assert told_of(api, "Gate")[-3:] == [
        (status, "/gate") for status in ("CREATE_FAILED", "DELETE_IN_PROGRESS", "DELETE_COMPLETE")
    ]
    assert cloud.parameters() == {}


def test_a_missing_property_fails_with_no_physical_id(api):
    api.create({"P": resource("AWS::SSM::Parameter", Type="String")}, status="ROLLBACK_COMPLETE")
    assert ("CREATE_FAILED", "") in told_of(api, "P")


def test_an_update_with_nothing_to_delete_still_cleans_up_and_passes_over_the_unchanged(api):
    api.create(ONE | {"Same": parameter("/same")})
    api.update({"P": parameter("/p", "2"), "Same": parameter("/same")})
    assert api.story()[1:] == [
        ("P", "UPDATE_IN_PROGRESS"),
        ("P", "UPDATE_COMPLETE"),
        ("app", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"),
        ("app", "UPDATE_COMPLETE"),
    ]
    assert api.statuses() == {"P": "UPDATE_COMPLETE", "Same": "CREATE_COMPLETE"}


def test_a_deletion_goes_against_the_references(api):
    api.create({"A": parameter("/a", ref("B")), "B": parameter("/b")})
    assert api.story(api.delete()["StackId"]) == [
        ("app", "DELETE_IN_PROGRESS", "User Initiated"),
        ("A", "DELETE_IN_PROGRESS"),
        ("A", "DELETE_COMPLETE"),
        ("B", "DELETE_IN_PROGRESS"),
        ("B", "DELETE_COMPLETE"),
        ("app", "DELETE_COMPLETE"),
    ]


def test_what_is_retained_has_one_event(api, cloud):
    kept = {"UpdateReplacePolicy": "Retain", "DeletionPolicy": "Retain"}
    api.create({"P": parameter("/old", **kept)})
    api.update({"P": parameter("/new", **kept)})
    told = told_of(api, "P", api.delete()["StackId"])
    assert [each for each in told if each[0].startswith("DELETE")] == [
        ("DELETE_SKIPPED", "/old"),
        ("DELETE_SKIPPED", "/new"),
    ]
    assert cloud.parameters() == {"/old": "1", "/new": "1"}


def test_events_and_rows_have_their_fields(api):
    stack = api.create({"B": parameter("/b"), "A": parameter("/a")})
    event = api.events()[-1]
    assert re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", event.pop("EventId"))
    assert event.pop("Timestamp")
    assert event.pop("OperationId") == stack["LastOperations"][0]["OperationId"]
    assert event == {
        "StackId": stack["StackId"],
        "StackName": "app",
        "LogicalResourceId": "app",
        "PhysicalResourceId": stack["StackId"],
        "ResourceType": "AWS::CloudFormation::Stack",
        "ResourceStatus": "CREATE_COMPLETE",
    }
    rows = api.describe_stack_resources(StackName="app")["StackResources"]
    assert [row["LogicalResourceId"] for row in rows] == ["A", "B"]
    assert rows[0]["DriftInformation"] == {"StackResourceDriftStatus": "NOT_CHECKED"}
    assert ("Timestamp" in rows[0], "ResourceStatusReason" in rows[0]) == (True, False)
    detail = api.describe_stack_resource(StackName="app", LogicalResourceId="A")
    assert detail["StackResourceDetail"]["Metadata"] == "{}"
    assert "LastUpdatedTimestamp" in detail["StackResourceDetail"]
    api.update(ONE)
    [row] = api.list_stacks()["StackSummaries"]
    assert row.keys() == {
        *("StackId", "StackName", "StackStatus"),
        *("CreationTime", "LastUpdatedTime", "DriftInformation"),
    }


def test_a_parameter_s_generated_name_is_cloudformation_s(api):
    api.create({"P": resource("AWS::SSM::Parameter", Type="String", Value="1")})
    assert re.fullmatch("CFN-P-[A-Za-z0-9]{12}", told_of(api, "P")[-1][1])


def test_a_bucket_s_generated_name_is_cloudformation_s(api):
    api.create({"Files": resource("AWS::S3::Bucket")})
    assert re.fullmatch("app-files-[a-z0-9]{12,13}", told_of(api, "Files")[-1][1])


def test_a_template_without_a_transform_comes_back_as_it_was_sent(api):
    text = "# kept\nResources:\n  V: {Type: Belay::Data::Value, Properties: {Value: !Sub a}}\n"
    api.create(text)
    for stage in ("Original", "Processed"):
        assert api.get_template(StackName="app", TemplateStage=stage)["TemplateBody"] == text
    summary = api.get_template_summary(StackName="app")
    assert (summary["Parameters"], "Metadata" in summary) == ([], False)


def test_a_condition_adds_and_removes_and_a_rename_does_both(api):
    template = switched(A=value("1"), P=parameter("/p", Condition="IsOn"))
    template["Outputs"] = {"O": {"Condition": "IsOn", "Value": ref("P")}}
    api.create(template, Parameters=pairs(On="no"))
    assert (api.statuses().keys(), api.outputs(), told_of(api, "P")) == ({"A"}, {}, [])

    def actions(template, on):
        changes = api.changes(api.change_set(template, Parameters=pairs(On=on)))
        return {name: change["Action"] for name, change in changes.items()}

    assert actions(template, "yes") == {"P": "Add"}
    api.update(template, Parameters=pairs(On="yes"))
    assert actions(template, "no") == {"P": "Remove"}
    same = parameter("/p", {"Fn::Join": ["", ["1"]]})
    assert actions(switched(B=value("1"), P=same), "yes") == {"A": "Remove", "B": "Add"}
    conditional = value("1", Condition="IsOn")
    assert actions(switched(A=conditional, P=same), "yes") == {}


def test_tags_metadata_and_a_new_property_are_told_apart(api):
    api.create({"P": parameter("/p", Tags={"a": "1"})})
    changed = parameter("/p", Tags={"a": "2"}, Description="new", Metadata={"b": "c"})
    change = api.changes(api.change_set({"P": changed}), IncludePropertyValues=True)["P"]
    targets = {each["Target"].get("Name"): each["Target"] for each in change["Details"]}
    assert change["Scope"] == ["Metadata", "Properties"]
    assert (targets["Tags"]["Attribute"], targets[None]["Attribute"]) == ("Properties", "Metadata")
    assert targets["Description"]["AttributeChangeType"] == "Add"
    assert "BeforeValue" not in targets["Description"]
    assert {"BeforeContext", "AfterContext"} <= change.keys()


def test_a_change_set_always_has_some_fields_and_a_missing_one_is_404(api):
    described = api.describe_change_set(ChangeSetName=api.change_set(ONE, ChangeSetType="CREATE"))
    always = ("Capabilities", "IncludeNestedStacks", "NotificationARNs", "RollbackConfiguration")
    assert [described[field] for field in always] == [[], False, [], {}]
    assert not {"Parameters", "Tags"} & described.keys()
    with pytest.raises(ClientError) as caught:
        api.describe_change_set(StackName="app", ChangeSetName="ghost")
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 404


def test_a_stack_in_review_can_be_deleted_and_its_arn_is_not_used_again(api):
    api.change_set(ONE, ChangeSetType="CREATE")
    stack_id = api.delete()["StackId"]
    with refused(f"Stack [{stack_id}] already exists and cannot be created again"):
        api.change_set(ONE, stack_id, ChangeSetType="CREATE")
    change_set = api.change_set(ONE, ChangeSetType="CREATE")
    api.execute_change_set(ChangeSetName=change_set)
    assert api.settled(status="CREATE_COMPLETE")["StackId"] != stack_id
    assert "ChangeSetId" not in api.delete()


def test_a_parameter_may_be_empty_and_change_its_type_and_secrecy(api):
    def declaring(**keys):
        return {"Parameters": {"X": {"Default": "1", **keys}}, "Resources": {"V": value(ref("X"))}}

    def shown(described):
        return described["Parameters"][0]["ParameterValue"]

    assert shown(api.create(declaring(Type="String"), Parameters=pairs(X=""))) == ""
    assert shown(api.update(declaring(Type="Number"), Parameters=pairs(X="60"))) == "60"
    change_set = api.change_set(declaring(Type="Number", NoEcho=True))
    assert shown(api.describe_change_set(ChangeSetName=change_set)) == "****"
    assert shown(api.stack()) == "60"


def test_a_policy_for_one_update_is_visible_during_it(api):
    api.create(ONE, StackPolicyBody="{}")
    statement = {"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"}
    allow = json.dumps({"Statement": [statement]})
    api.update_stack(
        StackName="app",
        TemplateBody=body(ONE | {"Gate": SIGNALLED}),
        StackPolicyDuringUpdateBody=allow,
    )
    assert api.get_stack_policy(StackName="app")["StackPolicyBody"] == allow
    api.cancel_update_stack(StackName="app")
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    assert api.get_stack_policy(StackName="app")["StackPolicyBody"] == "{}"


def test_a_child_follows_its_parent_even_when_it_has_failed(api, cloud):
    def parent(child):
        cloud.s3.put_object(Bucket="templates", Key="child.json", Body=body(child))
        return {"Child": nested("https://templates.s3.amazonaws.com/child.json")}

    cloud.s3.create_bucket(Bucket="templates")
    api.create(parent(ONE))
    api.update(parent({"P": parameter("/p", "2")}))
    assert cloud.parameters() == {"/p": "2"}
    api.delete()
    api.create(parent(ONE | failing(cloud, "P")), status="CREATE_FAILED", DisableRollback=True)
    assert [each["StackStatus"] for each in api.describe_stacks()["Stacks"]] == [
        "CREATE_FAILED"
    ] * 2
    api.delete()
    assert (api.describe_stacks()["Stacks"], cloud.parameters()) == ([], {"/taken": "theirs"})


@pytest.mark.slow
def test_a_creation_that_outlasts_its_timeout_is_rolled_back(api, cloud):
    stack = api.create({"Gate": SIGNALLED}, status="ROLLBACK_COMPLETE", TimeoutInMinutes=1)
    assert (stack["TimeoutInMinutes"], cloud.parameters()) == (1, {})
