"""Stack sets through the API, on moto, which gives each account its own resources."""

import json

import pytest

from support.api import Api, body, client, pairs, refused
from support.loopback import Reply
from support.sets import (
    ACCOUNTS,
    AUTO,
    EAST,
    REGIONS,
    SET,
    TEMPLATE,
    WEST,
    A,
    B,
    C,
    Organization,
    aimed,
    ended,
    hold,
    instance,
    instances,
    results,
    rolled_out,
    words,
)
from support.templates import resource
from support.waiting import until


def test_resources_land_in_their_accounts_and_regions_with_their_overrides(api, belay, cloud):
    rolled_out(api, regions=[*REGIONS, EAST])
    assert words(cloud) == words(cloud, region=WEST) == ["usual"] * 3
    assert cloud.parameters() == {}
    assert set(instances(api).values()) == {("CURRENT", "SUCCEEDED")}
    inside = client("cloudformation", api.url, WEST, belay.json("key", "create", "--account", B))
    [stack] = inside.describe_stacks()["Stacks"]
    assert stack["StackId"] == instance(api, B, WEST)["StackId"]
    assert stack["StackName"].startswith("StackSet-base-")

    some = {"Accounts": [A, B], "Regions": [EAST], **SET}
    ended(api, api.update_stack_instances(ParameterOverrides=pairs(Word="own"), **some))
    ended(api, api.update_stack_instances(ParameterOverrides=pairs(Word=None), **some))
    ended(
        api,
        api.update_stack_set(
            UsePreviousTemplate=True,
            Parameters=pairs(Word="new"),
            Accounts=[B, C],
            Regions=[EAST],
            **SET,
        ),
    )
    assert (words(cloud), words(cloud, region=WEST)) == (["own", "own", "new"], ["usual"] * 3)
    assert {spot for spot, (status, _) in instances(api).items() if status == "CURRENT"} == {
        (B, EAST),
        (C, EAST),
    }
    ended(api, api.update_stack_instances(ParameterOverrides=[], **some))
    assert words(cloud) == ["new"] * 3
    with refused("Parameters: [Odd] do not exist"):
        api.update_stack_instances(ParameterOverrides=pairs(Odd="1"), **some)
    assert api.get_template_summary(**SET)["ResourceTypes"] == ["AWS::SSM::Parameter"]

    with refused(code="StackSetNotEmptyException"):
        api.delete_stack_set(**SET)
    ended(
        api,
        api.delete_stack_instances(Accounts=ACCOUNTS, Regions=[EAST], RetainStacks=False, **SET),
    )
    ended(
        api, api.delete_stack_instances(Accounts=ACCOUNTS, Regions=[WEST], RetainStacks=True, **SET)
    )
    assert (words(cloud), words(cloud, region=WEST)) == ([None] * 3, ["usual"] * 3)
    set_id = api.describe_stack_set(**SET)["StackSet"]["StackSetId"]
    api.delete_stack_set(**SET)
    api.delete_stack_set(**SET)
    assert api.describe_stack_set(StackSetName=set_id)["StackSet"]["Status"] == "DELETED"
    with refused("StackSet base not found", "StackSetNotFoundException", exactly=True):
        api.create_stack_instances(**some)


def test_a_failure_past_the_tolerance_cancels_the_rest_and_the_next_update_makes_it_good(
    api, cloud
):
    cloud.at(B, EAST).ssm.put_parameter(Name="/p", Value="theirs", Type="String")
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    started = api.create_stack_instances(
        Accounts=ACCOUNTS, Regions=REGIONS, ParameterOverrides=pairs(Word="own"), **SET
    )
    assert ended(api, started, "FAILED")["StatusDetails"]["FailedStackInstancesCount"] == 1
    found = results(api, started)
    assert (found.pop((A, EAST)), found.pop((B, EAST)), set(found.values())) == (
        "SUCCEEDED",
        "FAILED",
        {"CANCELLED"},
    )
    cancelled = instance(api, A, WEST)
    assert cancelled["StatusReason"] == "Cancelled since failure tolerance has exceeded"
    assert (cancelled["ParameterOverrides"], "StackId" in cancelled) == (pairs(Word="own"), False)
    assert (words(cloud), words(cloud, region=WEST)) == (["own", "theirs", None], [None] * 3)
    failed = api.list_stack_instances(
        Filters=[{"Name": "DETAILED_STATUS", "Values": "FAILED"}], **SET
    )
    assert [row["Account"] for row in failed["Summaries"]] == [B]

    cloud.at(B, EAST).ssm.delete_parameter(Name="/p")
    ended(api, api.update_stack_set(UsePreviousTemplate=True, **SET))
    assert words(cloud) == words(cloud, region=WEST) == ["own"] * 3


@pytest.mark.on_each_store
def test_a_stop_waits_for_what_runs_and_a_restart_carries_on(api, belay, cloud, proxy):
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    hold(proxy)
    targets = {"Accounts": ACCOUNTS, "Regions": [EAST], **SET}
    started = api.create_stack_instances(OperationId="first", **targets)
    assert {status for status, _ in instances(api).values()} == {"OUTDATED"}
    until(lambda: results(api, started)[A, EAST] == "RUNNING", "the first target")
    assert "StackId" in instance(api, A)
    assert api.create_stack_instances(OperationId="first", **targets)["OperationId"] == "first"
    with refused(code="OperationIdAlreadyExistsException"):
        api.update_stack_set(OperationId="first", **SET)
    for call in (api.update_stack_set, api.detect_stack_set_drift, api.delete_stack_set):
        with refused(code="OperationInProgressException"):
            call(**SET)
    api.stop_stack_set_operation(OperationId="first", **SET)
    assert list(results(api, started).values()) == ["RUNNING", "CANCELLED", "CANCELLED"]
    proxy.mend()
    ended(api, started, "STOPPED")
    assert words(cloud) == ["usual", None, None]
    with refused(code="InvalidOperationException"):
        api.stop_stack_set_operation(OperationId="first", **SET)

    hold(proxy)
    started = api.update_stack_set(**SET)
    until(lambda: results(api, started)[B, EAST] == "RUNNING", "the second target")
    api.run.kill()
    proxy.mend()
    again = Api(belay)
    ended(again, started)
    assert (words(cloud), set(results(again, started).values())) == (["usual"] * 3, {"SUCCEEDED"})
    with refused(code="StaleRequestException"):
        again.create_stack_instances(OperationId="first", **targets)


@pytest.mark.on_each_store
def test_managed_execution_queues_and_the_newest_operation_has_the_last_word(api, cloud, proxy):
    api.create_stack_set(TemplateBody=body(TEMPLATE), ManagedExecution={"Active": True}, **SET)
    hold(proxy)
    one = {"Accounts": [A], "Regions": [EAST], **SET}
    first = api.create_stack_instances(**one)
    later = [
        api.delete_stack_instances(RetainStacks=False, **one),
        api.create_stack_instances(ParameterOverrides=pairs(Word="last"), **one),
    ]
    assert [row["Status"] for row in api.list_stack_set_operations(**SET)["Summaries"]] == [
        "QUEUED",
        "QUEUED",
        "RUNNING",
    ]
    beside = api.create_stack_instances(Accounts=[B], Regions=[EAST], **SET)
    until(
        lambda: results(api, beside)[B, EAST] == "RUNNING", "an operation that conflicts with none"
    )
    assert instances(api)[A, EAST] == ("OUTDATED", "PENDING")
    proxy.mend()
    for started in (first, *later, beside):
        ended(api, started)
    assert words(cloud) == ["last", "usual", None]
    assert instance(api, A)["LastOperationId"] == later[1]["OperationId"]


def test_a_gate_keeps_an_operation_out(api, cloud, proxy):
    rolled_out(api, [A])
    [row] = api.list_stack_set_operation_results(
        OperationId=instance(api, A)["LastOperationId"], **SET
    )["Summaries"]
    assert row["AccountGateResult"]["Status"] == "SKIPPED"
    assert row["AccountGateResult"]["StatusReason"].startswith(
        f"Function not found: arn:aws:lambda:{EAST}:{A}:"
    )
    closed = Reply(200, json.dumps({"Status": "FAILED"}).encode())
    proxy.rule = lambda call: closed if call.service == "lambda" else proxy.forward(call)
    ended(
        api,
        api.update_stack_instances(
            Accounts=[A], Regions=[EAST], ParameterOverrides=pairs(Word="own"), **SET
        ),
        "FAILED",
    )
    assert (words(cloud, [A]), instance(api, A)["ParameterOverrides"]) == (
        ["usual"],
        pairs(Word="own"),
    )


def test_a_stack_that_cannot_be_deleted_is_inoperable_until_it_is_let_go(api, cloud, proxy):
    rolled_out(api, [A])
    one = {"Accounts": [A], "Regions": [EAST], **SET}
    proxy.deny("DeleteParameter")
    ended(api, api.delete_stack_instances(RetainStacks=False, **one), "FAILED")
    started = api.update_stack_set(**SET)
    ended(api, started)
    assert (instances(api), results(api, started)) == (
        {(A, EAST): ("INOPERABLE", "INOPERABLE")},
        {},
    )
    ended(api, api.delete_stack_instances(RetainStacks=True, **one))
    assert (instances(api), words(cloud, [A])) == ({}, ["usual"])
    with refused(code="StackInstanceNotFoundException"):
        api.update_stack_instances(**one)


def test_drift_is_told_by_instance_and_never_guessed(api, cloud):
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    empty = ended(api, api.detect_stack_set_drift(OperationId="look", **SET))
    assert empty["StackSetDriftDetectionDetails"]["DriftStatus"] == "NOT_CHECKED"
    with refused(code="OperationIdAlreadyExistsException"):
        api.detect_stack_set_drift(OperationId="look", **SET)
    ended(api, api.create_stack_instances(Accounts=[A, B], Regions=[EAST], **SET))
    cloud.at(B, EAST).ssm.put_parameter(Name="/p", Value="edited", Type="String", Overwrite=True)
    operation = ended(api, api.detect_stack_set_drift(**SET))["OperationId"]
    details = api.describe_stack_set(**SET)["StackSet"]["StackSetDriftDetectionDetails"]
    counts = [details[f"{kind}StackInstancesCount"] for kind in ("Total", "Drifted", "InSync")]
    assert (details["DriftStatus"], details["DriftDetectionStatus"], counts) == (
        "DRIFTED",
        "COMPLETED",
        [2, 1, 1],
    )
    rows = api.list_stack_instance_resource_drifts(
        StackInstanceAccount=B, StackInstanceRegion=EAST, OperationId=operation, **SET
    )
    assert rows["Summaries"][0]["PropertyDifferences"][0]["ActualValue"] == "edited"


def test_a_stack_can_found_a_set_and_join_it(api, cloud):
    stack = api.create(TEMPLATE, Parameters=pairs(Word="own"))["StackId"]
    api.create_stack_set(
        StackId=stack, Parameters=pairs(Word="usual"), ClientRequestToken="t", **SET
    )
    with refused(code="NameAlreadyExistsException"):
        api.create_stack_set(StackId=stack, **SET)
    with refused(code="CreatedButModifiedException"):
        api.create_stack_set(StackId=stack, ClientRequestToken="t", **SET)
    with refused(code="StackNotFoundException"):
        api.import_stacks_to_stack_set(StackIds=[stack[:-1]], **SET)
    ended(api, api.import_stacks_to_stack_set(StackIds=[stack], **SET))
    joined = instance(api, "123456789012")
    assert (joined["StackId"], joined["Status"], joined["ParameterOverrides"]) == (
        stack,
        "CURRENT",
        pairs(Word="own"),
    )
    api.create_stack_set(StackSetName="other", StackId=stack)
    with refused("already belongs", "InvalidOperationException"):
        api.import_stacks_to_stack_set(StackSetName="other", StackIds=[stack])
    ended(
        api,
        api.update_stack_instances(
            Accounts=["123456789012"], Regions=[EAST], ParameterOverrides=[], **SET
        ),
    )
    assert cloud.parameters() == {"/p": "usual"}


def test_a_set_can_be_a_resource_that_rolls_back_with_its_stack(api, cloud):
    def holding(accounts, word, **more):
        group = {"DeploymentTargets": {"Accounts": accounts}, "Regions": [EAST]}
        properties = {
            "PermissionModel": "SELF_MANAGED",
            "TemplateBody": body(TEMPLATE),
            "Parameters": pairs(Word=word),
        }
        return {
            "Set": resource(
                "AWS::CloudFormation::StackSet", StackInstancesGroup=[group], **SET, **properties
            ),
            **more,
        }

    api.create(holding([A, B], "one"))
    api.update(holding([B, C], "two"))
    assert words(cloud) == [None, "two", "two"]
    api.update(
        holding([A, C], "three", Bad=resource("AWS::SSM::Parameter", DependsOn="Set")),
        status="UPDATE_ROLLBACK_COMPLETE",
    )
    assert words(cloud) == [None, "two", "two"]
    api.delete()
    assert (words(cloud), api.list_stack_sets(Status="ACTIVE")["Summaries"]) == ([None] * 3, [])


@pytest.fixture
def org(api, cloud):
    org = Organization(cloud)
    with refused("You must enable organizations access"):
        api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO)
    api.activate_organizations_access()
    assert api.describe_organizations_access()["Status"] == "ENABLED"
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO)
    return org


def test_units_reach_their_accounts_at_any_depth(api, cloud, org):
    first, _, third = org.accounts
    with refused("AccountFilterType"):
        api.create_stack_instances(**aimed(org.root, Accounts=[third]))
    cloud.s3.create_bucket(Bucket="lists")
    cloud.s3.put_object(Bucket="lists", Key="but.csv", Body=f"{third}\n")
    but = {
        "AccountsUrl": "https://lists.s3.amazonaws.com/but.csv",
        "AccountFilterType": "DIFFERENCE",
    }
    ended(api, api.create_stack_instances(**aimed(org.root, **but)))
    assert (words(cloud, org.accounts), cloud.parameters()) == (["usual", "usual", None], {})
    assert api.list_stack_set_auto_deployment_targets(**SET)["Summaries"] == [
        {"OrganizationalUnitId": org.root, "Regions": [EAST]}
    ]
    ended(api, api.update_stack_instances(ParameterOverrides=pairs(Word="own"), **aimed(org.inner)))
    assert words(cloud, org.accounts) == ["usual", "own", None]

    org.api.close_account(AccountId=first)
    ended(api, api.update_stack_set(Parameters=pairs(Word="new"), **SET))
    assert instances(api)[first, EAST] == ("OUTDATED", "SKIPPED_SUSPENDED_ACCOUNT")
    ended(api, api.delete_stack_instances(RetainStacks=False, **aimed(org.root)))
    assert (instances(api), api.describe_stack_set(**SET)["StackSet"]["OrganizationalUnitIds"]) == (
        {},
        [],
    )
    ended(api, api.update_stack_set(PermissionModel="SELF_MANAGED", **SET))
    assert "AutoDeployment" not in api.describe_stack_set(**SET)["StackSet"]


@pytest.mark.slow
def test_accounts_that_join_and_leave_are_followed(api, cloud, org):
    ended(api, api.create_stack_instances(ParameterOverrides=pairs(Word="own"), **aimed(org.outer)))
    org.move(2, org.inner)
    org.move(1, org.outer)
    org.move(0, org.root)
    until(lambda: words(cloud, org.accounts) == [None, "own", "usual"], "the set to follow")
    until(
        lambda: set(instances(api).values()) == {("CURRENT", "SUCCEEDED")}, "the operations to end"
    )
    until(
        lambda: all(
            "EndTimestamp" in row for row in api.list_stack_set_operations(**SET)["Summaries"]
        ),
        "rest",
    )
    ended(
        api,
        api.update_stack_set(
            AutoDeployment={"Enabled": True, "RetainStacksOnAccountRemoval": True}, **SET
        ),
    )
    org.move(2, org.root)
    until(lambda: len(instances(api)) == 1, "the instance to go")
    assert words(cloud, org.accounts) == [None, "own", "usual"]
    ended(api, api.update_stack_set(AutoDeployment={"Enabled": False}, **SET))
    assert api.describe_stack_set(**SET)["StackSet"]["AutoDeployment"] == {"Enabled": False}


def test_a_delegated_administrator_reaches_only_service_managed_sets(api, belay, cloud, org):
    delegate, as_admin = org.accounts[2], {"CallAs": "DELEGATED_ADMIN"}
    theirs = client(
        "cloudformation", api.url, key=belay.json("key", "create", "--account", delegate)
    )
    with refused("not a delegated administrator"):
        theirs.list_stack_sets(**as_admin)
    # moto does not know the principal, yet lists the account afterwards.
    with pytest.raises(org.api.exceptions.InvalidInputException):
        org.api.register_delegated_administrator(
            AccountId=delegate, ServicePrincipal="member.org.stacksets.cloudformation.amazonaws.com"
        )
    api.create_stack_set(StackSetName="private", TemplateBody=body(TEMPLATE))
    assert [row["StackSetName"] for row in theirs.list_stack_sets(**as_admin)["Summaries"]] == [
        "base"
    ]
    assert theirs.list_stack_sets()["Summaries"] == []
    with refused(code="StackSetNotFoundException"):
        theirs.update_stack_set(StackSetName="private", **as_admin)
    own = cloud.at(delegate, EAST).s3
    own.create_bucket(Bucket="delegate")
    own.put_object(Bucket="delegate", Key="only.txt", Body=org.accounts[1])
    only = {
        "AccountsUrl": "https://delegate.s3.amazonaws.com/only.txt",
        "AccountFilterType": "INTERSECTION",
    }
    ended(theirs, theirs.create_stack_instances(**aimed(org.outer, **only), **as_admin), **as_admin)
    assert words(cloud, org.accounts) == [None, "usual", None]
