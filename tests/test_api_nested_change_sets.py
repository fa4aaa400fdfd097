"""`IncludeNestedStacks` gives each nested stack a change set of its own."""

import pytest

from support.api import refused
from support.families import publish, put
from support.templates import nested, parameter

NESTED = {"IncludeNestedStacks": True}


def family(cloud, word):
    """A new word changes the grandchild, and leaves the sibling as it is."""
    leaf = publish(cloud, f"leaf-{word}", {"Word": parameter("/word", word)})
    middle = {"Own": parameter("/child"), "Grandchild": nested(leaf)}
    return {
        "Child": nested(publish(cloud, f"middle-{word}", middle)),
        "Sibling": nested(publish(cloud, "sibling", {"Own": parameter("/sibling")})),
    }


def made(word):
    return {"/word": word, "/child": "1", "/sibling": "1"}


def tree(api, root):
    """The ARNs of the root's, the child's and the grandchild's change sets."""
    child = api.changes(root)["Child"]["ChangeSetId"]
    return root, child, api.changes(child)["Grandchild"]["ChangeSetId"]


def described(api, change_set):
    return api.describe_change_set(ChangeSetName=change_set)


def actions(api, change_set):
    return {name: change["Action"] for name, change in api.changes(change_set).items()}


def stack_id(api, parent, logical_id):
    found = api.describe_stack_resource(StackName=parent, LogicalResourceId=logical_id)
    return found["StackResourceDetail"]["PhysicalResourceId"]


def live_stacks(api):
    rows = api.list_stacks()["StackSummaries"]
    return {
        row["StackId"]: row["StackStatus"]
        for row in rows
        if row["StackStatus"] != "DELETE_COMPLETE"
    }


@pytest.fixture
def update(api, cloud):
    api.create(family(cloud, "old"))
    return tree(api, api.change_set(family(cloud, "new"), **NESTED))


@pytest.mark.on_each_store
def test_each_nested_stack_has_its_own_changes_and_knows_its_place(api, update):
    root, child, grandchild = update
    assert actions(api, child) == {"Grandchild": "Modify"}
    assert actions(api, grandchild) == {"Word": "Modify"}
    child_stack = stack_id(api, "app", "Child")
    for change_set, stack, parents in [
        (root, api.stack()["StackId"], (None, None)),
        (child, child_stack, (root, root)),
        (grandchild, stack_id(api, child_stack, "Grandchild"), (child, root)),
    ]:
        [listed] = api.list_change_sets(StackName=stack)["Summaries"]
        for each in (described(api, change_set), listed):
            assert (each["ChangeSetId"], each["StackId"]) == (change_set, stack)
            assert (each.get("ParentChangeSetId"), each.get("RootChangeSetId")) == parents


def test_only_the_root_can_be_executed(api, cloud, update):
    root, *below = update
    assert described(api, root)["ExecutionStatus"] == "AVAILABLE"
    for change_set in below:
        told = described(api, change_set)
        assert (told["Status"], told["ExecutionStatus"], told["StatusReason"]) == (
            "CREATE_COMPLETE",
            "UNAVAILABLE",
            "Only executable from the root change set.",
        )
        status = "its current execution status of [UNAVAILABLE]"
        message = f"ChangeSet [{change_set}] cannot be executed in {status}"
        with refused(message, "InvalidChangeSetStatus", exactly=True):
            api.execute_change_set(ChangeSetName=change_set)
    assert cloud.parameters() == made("old")
    publish(cloud, "leaf-new", {"Word": parameter("/word", "unreviewed")})
    api.execute_change_set(ChangeSetName=root)
    api.settled(status="UPDATE_COMPLETE")
    assert cloud.parameters() == made("new")


@pytest.mark.usefixtures("update")
def test_a_child_with_nothing_to_change_has_a_failed_change_set(api):
    [listed] = api.list_change_sets(StackName=stack_id(api, "app", "Sibling"))["Summaries"]
    told = described(api, listed["ChangeSetId"])
    assert (told["Status"], told["ExecutionStatus"], told["Changes"]) == (
        "FAILED",
        "UNAVAILABLE",
        [],
    )
    assert "didn't contain changes" in told["StatusReason"]


def test_without_the_flag_no_child_has_a_change_set(api, cloud):
    api.create(family(cloud, "old"))
    assert "ChangeSetId" not in api.changes(api.change_set(family(cloud, "new")))["Child"]
    assert api.list_change_sets(StackName=stack_id(api, "app", "Child"))["Summaries"] == []


def test_new_children_wait_in_review_and_become_the_real_ones(api, cloud):
    root, *below = tree(api, api.change_set(family(cloud, "new"), ChangeSetType="CREATE", **NESTED))
    assert [actions(api, each) for each in below] == [
        {"Own": "Add", "Grandchild": "Add"},
        {"Word": "Add"},
    ]
    waiting = live_stacks(api)
    assert list(waiting.values()) == ["REVIEW_IN_PROGRESS"] * 4
    assert {described(api, each)["StackId"] for each in below} <= waiting.keys()
    assert cloud.parameters() == {}
    api.execute_change_set(ChangeSetName=root)
    api.settled(status="CREATE_COMPLETE")
    assert live_stacks(api) == dict.fromkeys(waiting, "CREATE_COMPLETE")
    assert cloud.parameters() == made("new")


def test_deleting_the_root_deletes_the_tree_and_the_children_in_review(api, cloud):
    api.create({"Sibling": family(cloud, "old")["Sibling"]})
    before = live_stacks(api)
    change_sets = tree(api, api.change_set(family(cloud, "new"), **NESTED))
    assert list(live_stacks(api).values()).count("REVIEW_IN_PROGRESS") == 2
    api.delete_change_set(ChangeSetName=change_sets[0])
    for change_set in change_sets:
        with refused(code="ChangeSetNotFound"):
            described(api, change_set)
    assert live_stacks(api) == before
    assert [api.list_change_sets(StackName=each)["Summaries"] for each in before] == [[], []]
    assert cloud.parameters() == {"/sibling": "1"}


def test_a_failure_in_a_grandchild_deletes_all_the_stacks_on_request(api, cloud):
    root = api.change_set(
        family(cloud, "new"), ChangeSetType="CREATE", OnStackFailure="DELETE", **NESTED
    )
    put(cloud, "/word", "theirs")
    stack = api.stack()["StackId"]
    api.execute_change_set(ChangeSetName=root)
    api.settled(stack, "DELETE_COMPLETE")
    assert (live_stacks(api), cloud.parameters()) == ({}, {"/word": "theirs"})
