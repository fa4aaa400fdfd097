"""Stack sets: the rules that need an odd account, order or operation to show."""

import json

from support.api import body, client, pairs, refused
from support.sets import (
    ACCOUNTS,
    AUTO,
    EAST,
    SET,
    TEMPLATE,
    WEST,
    A,
    B,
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
from support.templates import parameter
from support.waiting import until


def test_regions_go_in_the_order_that_is_asked_for(api, cloud):
    cloud.at(A, WEST).ssm.put_parameter(Name="/p", Value="theirs", Type="String")
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    started = api.create_stack_instances(
        Accounts=[A], Regions=[EAST, WEST], OperationPreferences={"RegionOrder": [WEST]}, **SET
    )
    ended(api, started, "FAILED")
    assert results(api, started) == {(A, WEST): "FAILED", (A, EAST): "CANCELLED"}
    with refused(code="OperationNotFoundException"):
        results(api, {"OperationId": "ghost"})


def test_a_self_managed_set_does_not_skip_a_suspended_account(api, cloud):
    org = Organization(cloud)
    org.api.close_account(AccountId=org.accounts[0])
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    ended(api, api.create_stack_instances(Accounts=org.accounts[:1], Regions=[EAST], **SET))
    assert words(cloud, org.accounts[:1]) == ["usual"]


def test_stacks_are_imported_from_a_list_and_one_that_differs_is_inoperable(api, cloud):
    stack_id = api.create({"P": parameter("/other")})["StackId"]
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    with refused(code="LimitExceededException"):
        api.import_stacks_to_stack_set(StackIds=[stack_id] * 11, **SET)
    cloud.s3.create_bucket(Bucket="lists")
    cloud.s3.put_object(Bucket="lists", Key="stacks.txt", Body=stack_id)
    url = "https://lists.s3.amazonaws.com/stacks.txt"
    ended(api, api.import_stacks_to_stack_set(StackIdsUrl=url, **SET), "FAILED")
    assert list(instances(api).values()) == [("INOPERABLE", "FAILED_IMPORT")]
    assert cloud.parameters() == {"/other": "1"}


def test_a_move_between_two_followed_units_is_a_delete_and_a_create(api, cloud):
    org = Organization(cloud)
    made = org.api.create_organizational_unit(ParentId=org.root, Name="beside")
    beside, account = made["OrganizationalUnit"]["Id"], org.accounts[1]
    api.activate_organizations_access()
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO)
    ended(api, api.create_stack_instances(**aimed(org.inner, beside)))
    before = instance(api, account)["StackId"]
    org.move(1, beside)

    def operations():
        return api.list_stack_set_operations(**SET)["Summaries"]

    until(lambda: len(operations()) == 3, "the set to follow")
    ended(api, operations()[0])
    assert [row["Action"] for row in operations()] == ["CREATE", "DELETE", "CREATE"]
    after = instance(api, account)
    assert (after["OrganizationalUnitId"], after["StackId"] != before) == (beside, True)
    assert words(cloud, [account]) == ["usual"]


def test_stacks_that_were_not_imported_are_neither_changed_nor_deleted(api, belay, cloud):
    theirs, ids = body({"Data": parameter("/p", "precious")}), []
    for account in (A, B):
        inside = client(
            "cloudformation", api.url, EAST, belay.json("key", "create", "--account", account)
        )
        ids.append(inside.create_stack(StackName="prod", TemplateBody=theirs)["StackId"])
        inside.get_waiter("stack_create_complete").wait(StackName="prod", WaiterConfig={"Delay": 1})
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    started = api.import_stacks_to_stack_set(StackIds=ids, **SET)
    ended(api, started, "FAILED")
    assert sorted(results(api, started).values()) == ["CANCELLED", "FAILED"]
    assert not any("StackId" in instance(api, account) for account in (A, B))
    ended(api, api.update_stack_set(UsePreviousTemplate=True, **SET))
    ended(
        api, api.delete_stack_instances(Accounts=[A, B], Regions=[EAST], RetainStacks=False, **SET)
    )
    assert (words(cloud, [A, B]), instances(api)) == (["precious"] * 2, {})


def test_another_stack_that_takes_an_instances_name_is_left_alone(api, cloud):
    stack_id = api.create(TEMPLATE)["StackId"]
    api.create_stack_set(StackId=stack_id, **SET)
    ended(api, api.import_stacks_to_stack_set(StackIds=[stack_id], **SET))
    api.delete()
    api.create({"Data": parameter("/data", "precious")})
    failed = ended(api, api.update_stack_set(UsePreviousTemplate=True, **SET), "FAILED")
    assert "not the set's" in failed["StatusReason"]
    assert cloud.parameters() == {"/data": "precious"}


def test_a_previous_value_that_is_a_secret_default_is_not_its_mask(api, cloud):
    word = {"Type": "String", "NoEcho": True, "Default": "swordfish"}
    api.create_stack_set(TemplateBody=body(TEMPLATE | {"Parameters": {"Word": word}}), **SET)
    ended(api, api.create_stack_instances(Accounts=[A], Regions=[EAST], **SET))
    ended(api, api.update_stack_set(UsePreviousTemplate=True, Parameters=pairs(Word=None), **SET))
    assert words(cloud, [A]) == ["swordfish"]
    assert "swordfish" not in str(api.describe_stack_set(**SET))


def test_a_queued_delete_create_and_update_leave_the_instance(api, cloud, proxy):
    rolled_out(api, [A], ManagedExecution={"Active": True})
    proxy.rule = lambda call: (
        call.throttled() if call.action == "DeleteParameter" else proxy.forward(call)
    )
    one = {"Accounts": [A], "Regions": [EAST], **SET}
    queued = [
        api.delete_stack_instances(RetainStacks=False, **one),
        api.create_stack_instances(**one),
        api.update_stack_set(UsePreviousTemplate=True, Parameters=pairs(Word="new"), **SET),
    ]
    proxy.mend()
    for started in queued:
        ended(api, started)
    assert (instances(api), words(cloud, [A])) == ({(A, EAST): ("CURRENT", "SUCCEEDED")}, ["new"])


def test_an_account_that_moves_while_the_units_are_listed_keeps_its_stack(api, cloud, proxy):
    org, walks = Organization(cloud), []
    api.activate_organizations_access()
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO)
    ended(api, api.create_stack_instances(**aimed(org.outer)))

    def rule(call):
        reply = proxy.forward(call)
        if call.action == "ListAccountsForParent" and org.outer in call.text:
            walks.append(call)
            if len(walks) == 1:
                org.move(1, org.outer)
        return reply

    proxy.rule = rule
    until(lambda: len(walks) >= 3, "the server to read the organization again")
    assert len(api.list_stack_set_operations(**SET)["Summaries"]) == 1


def test_a_slow_stack_is_waited_for_and_counts_against_the_tolerance(api, cloud, proxy):
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET)
    hold(proxy)
    pace = {"MaxConcurrentCount": 3, "FailureToleranceCount": 1}
    started = api.create_stack_instances(
        Accounts=ACCOUNTS, Regions=[EAST], OperationPreferences=pace, **SET
    )
    until(lambda: "RUNNING" in results(api, started).values(), "the first to start")
    assert sorted(results(api, started).values()) == ["PENDING", "RUNNING", "RUNNING"]
    proxy.mend()
    ended(api, started)
    assert words(cloud) == ["usual"] * 3


def test_an_account_that_joins_gets_a_set_after_the_one_that_it_depends_on(api, cloud, proxy):
    org, first = Organization(cloud), {"StackSetName": "first"}
    api.activate_organizations_access()
    api.create_stack_set(TemplateBody=body({"P": parameter("/first")}), **first, **AUTO)
    after = {
        "Enabled": True,
        "DependsOn": [api.describe_stack_set(**first)["StackSet"]["StackSetARN"]],
    }
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO | {"AutoDeployment": after})
    api.create_stack_instances(**aimed(org.inner) | first)
    ended(api, api.create_stack_instances(**aimed(org.inner)))
    until(lambda: len(cloud.at(org.accounts[1], EAST).parameters()) == 2, "both to be rolled out")
    proxy.changes()
    org.move(2, org.inner)
    until(lambda: len(cloud.at(org.accounts[2], EAST).parameters()) == 2, "both to follow")
    # moto has a parameter a moment before the proxy has noted its call.
    with proxy.turn:
        calls = proxy.changes()
    written = [json.loads(call.text)["Name"] for call in calls if call.action == "PutParameter"]
    assert written == ["/first", "/p"]
