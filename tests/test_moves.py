"""A resource that gets a new logical id, and stays the same resource."""

import json

import pytest

from support.api import body, refused
from support.apps import table
from support.crashes import each_crash
from support.templates import command, nested, parameter, queue, ref, then_failing


def shop(name, **more):
    return {name: table(**more), "Setting": parameter("/table", ref(name))}


def moved(name):
    return {"Metadata": {"Belay::MovedFrom": name}}


def fill(cloud):
    """Gives the one table a row. The result tells the tags of that same table, with its row."""
    (name,) = cloud.dynamodb.list_tables()["TableNames"]
    cloud.dynamodb.put_item(TableName=name, Item={"id": {"S": "1"}})

    def tags():
        assert cloud.dynamodb.list_tables()["TableNames"] == [name]
        assert cloud.dynamodb.scan(TableName=name)["Count"] == 1
        assert cloud.parameters() == {"/table": name}
        return cloud.contents("dynamodb")[f"dynamodb {name}"][1]

    return tags


def test_the_plan_suggests_the_move_that_keeps_a_table_and_a_rollback_undoes_it(belay, cloud):
    belay.deploy(shop("Table"))
    tags = fill(cloud)
    belay.deploy(shop("Orders"), code=1).says("`--move Table=Orders`")
    belay.deploy(then_failing(shop("Orders")), "--move", "Table=Orders", code=3)
    assert tags()["belay:logical-id"] == "Table"

    tagged = shop("Orders", Tags=[{"Key": "team", "Value": "shop"}])
    belay.plan(tagged, "--move", "Table=Orders", "--out", "plan").says("same resource as `Table`")
    belay("apply", "plan", "--yes")
    assert (tags()["belay:logical-id"], tags()["team"]) == ("Orders", "shop")
    belay.deploy(tagged, "--move", "Table=Orders").says("No changes")
    belay("rollback", "app", "--to", "1", "--yes")
    assert tags()["belay:logical-id"] == "Table"


def test_metadata_moves_a_resource_in_a_child_and_the_child_itself(belay, cloud):
    def family(child, template, **more):
        (belay.folder / "child.json").write_text(body(template))
        return {child: nested("child.json", **more)}

    belay.deploy(family("Shop", shop("Table", **moved("Never"))))
    tags = fill(cloud)
    belay.plan(family("Shop", shop("Orders"))).says("`Belay::MovedFrom: Table`")
    renamed = family("Store", shop("Orders", **moved("Table")), **moved("Shop"))
    belay.deploy(then_failing(renamed), code=3)
    assert tags()["belay:logical-id"] == "Table"
    belay.deploy(renamed)
    assert tags()["belay:logical-id"] == "Orders"
    belay.plan(renamed, "--check")
    belay("rollback", "app", "--to", "1", "--yes")
    assert tags()["belay:logical-id"] == "Table"


def test_a_move_that_cannot_be_made_is_refused(belay, cloud, proxy):
    belay.deploy({"Jobs": queue(), "Other": queue()})
    proxy.changes()
    for template, move, words in [
        ({"Tasks": queue()}, "Jbos=Tasks", "the stack has no `Jbos`"),
        ({"Tasks": queue()}, "Jobs=Taks", "the template has no `Taks`"),
        ({"Tasks": table()}, "Jobs=Tasks", "it is a AWS::SQS::Queue"),
        ({"Other": queue()}, "Jobs=Other", "has a `Other` already"),
        ({"Jobs": queue(), "Tasks": queue()}, "Jobs=Tasks", "still has `Jobs`"),
        ({"A": queue(), "B": queue(**moved("Jobs"))}, "Jobs=A", "also moves to `A`"),
        ({"Tasks": queue()}, "Data.Jobs=Tasks", "use `belay app deploy`"),
    ]:
        belay.deploy(template, "--move", move, code=1).says(words)
    assert proxy.changes() == []


@pytest.mark.parametrize("fails", [False, True])
def test_a_move_killed_at_any_call_lands_or_is_undone(belay, cloud, proxy, fails):
    belay.deploy(shop("Table"))
    tags = fill(cloud)
    renamed = shop("Orders", **moved("Table"))

    def prepare():
        belay.deploy(shop("Table", **moved("Orders")))

    source = belay.source(then_failing(renamed) if fails else renamed)
    for crash in each_crash(belay, proxy, prepare, "deploy", "app", source):
        belay("recover", "app", code=3 if fails else 0)
        assert tags()["belay:logical-id"] == ("Table" if fails else "Orders"), crash


def test_a_move_that_replaces_follows_the_policy_for_replacements(belay, cloud):
    policies = {"DeletionPolicy": "Delete", "UpdateReplacePolicy": "Retain"}
    belay.deploy({"Table": table(TableName="old", **policies)})
    belay.deploy({"Orders": table(TableName="new", **policies)}, "--move", "Table=Orders")
    assert sorted(cloud.dynamodb.list_tables()["TableNames"]) == ["new", "old"]
    assert belay.orphans() == {"Table": "retained"}


def test_a_move_runs_no_script(belay):
    script = command(Create="echo create >>log", Delete="echo delete >>log")
    belay.deploy({"A": script})
    belay.deploy(then_failing({"B": script}), "--move", "A=B", code=3)
    belay.deploy({"B": script}, "--move", "A=B")
    belay.plan({"B": script}, "--check")
    belay.destroy()
    assert (belay.folder / "log").read_text().split() == ["create", "delete"]


def test_the_last_good_template_takes_back_a_move_whose_failure_was_kept(belay, cloud):
    belay.deploy(shop("Table"))
    tags = fill(cloud)
    keep = ("--move", "Table=Orders", "--on-failure", "keep")
    belay.deploy(then_failing(shop("Orders")), *keep, code=4)
    belay.deploy(shop("Table"))
    assert tags()["belay:logical-id"] == "Table"


def test_neither_a_stack_policy_nor_a_change_set_is_got_round(belay, api, cloud):
    belay.deploy(shop("Table"))
    tags, renamed = fill(cloud), shop("Orders", **moved("Table"))
    with refused("make it with belay's CLI"):
        api.change_set(renamed)
    anything = {"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"}
    guard = anything | {"Effect": "Deny", "Resource": "LogicalResourceId/Table"}
    api.set_stack_policy(
        StackName="app", StackPolicyBody=json.dumps({"Statement": [anything, guard]})
    )
    belay.deploy(renamed, code=1).says("denied by stack policy")
    assert tags()["belay:logical-id"] == "Table"
