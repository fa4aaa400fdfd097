"""A revision and a pulled state hold the whole family."""

import json

import pytest

from support.api import body
from support.families import assert_at_rest, child_of, publish, put
from support.samples import made_by, versioned
from support.sets import EAST, A, holding_set
from support.templates import nested, parameter, ref, then_failing

ROOT = {"Own": parameter("/own"), "Child": nested("child")}


def write_family(belay, version):
    """The root's template stays the same, so only the files below it tell the versions apart."""
    child = versioned("child", version) | {"Grandchild": nested("grandchild")}
    (belay.folder / "child").write_text(body(child))
    (belay.folder / "grandchild").write_text(body(versioned("grandchild", version)))


def deploy_family(belay, version):
    write_family(belay, version)
    belay.deploy(ROOT)


def remove_files(belay):
    for name in ("child", "grandchild"):
        (belay.folder / name).unlink()


def family_at(version):
    own = {"/own": "1"}
    return own | made_by(versioned("child", version)) | made_by(versioned("grandchild", version))


@pytest.mark.parametrize("files", ["edited", "gone"])
def test_a_revision_brings_back_its_children_and_grandchildren(belay, cloud, files):
    for version in (1, 2):
        deploy_family(belay, version)
    write_family(belay, 3)
    if files == "gone":
        remove_files(belay)
    for revision in (1, 2):
        belay("rollback", "app", "--to", revision, "--yes")
        assert cloud.parameters() == family_at(revision)
    assert_at_rest(belay)


def test_a_revision_brings_back_a_child_that_has_been_deleted(belay, cloud):
    deploy_family(belay, 1)
    belay.deploy({"Own": ROOT["Own"]})
    remove_files(belay)
    belay("rollback", "app", "--to", 1, "--yes")
    assert cloud.parameters() == family_at(1)


def test_a_revision_keeps_what_its_grandchild_read_from_aws(belay, cloud):
    given = {"In": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/in"}}
    for word in ("first", "second"):
        put(cloud, "/in", word)
        resources = {"Read": parameter("/read", ref("In")), "Own": parameter(f"/{word}")}
        leaf = publish(cloud, "leaf", {"Parameters": given, "Resources": resources})
        belay.deploy({"Child": nested(publish(cloud, "middle", {"Leaf": nested(leaf)}))})
    for key in ("leaf", "middle"):
        cloud.s3.delete_object(Bucket="templates", Key=key)
    belay("rollback", "app", "--to", 1, "--yes")
    assert cloud.parameters() == {"/in": "second", "/read": "first", "/first": "1"}


def pull(belay, stack="app"):
    return belay("state", "pull", stack).json


def push(belay, state, *args, stack="app", code=0):
    (belay.folder / "state.json").write_text(json.dumps(state))
    return belay("state", "push", stack, "state.json", "--yes", *args, code=code)


def test_a_family_moves_to_another_store_and_lives_on_there(belay, cloud):
    deploy_family(belay, 1)
    state, names = pull(belay), sorted(each["name"] for each in belay.json("list"))
    assert state["children"]
    belay.lose_state()
    push(belay, state)
    assert sorted(each["name"] for each in belay.json("list")) == names
    belay.plan(ROOT, "--check")
    belay.destroy(stack=child_of(belay), code=1).says("nested in `app`")

    write_family(belay, 2)
    belay.deploy(then_failing(ROOT), code=3)
    assert cloud.parameters() == family_at(1)
    belay.deploy(ROOT)
    assert cloud.parameters() == family_at(2)


def test_a_destroy_in_the_new_store_removes_the_whole_family(belay, cloud):
    deploy_family(belay, 1)
    state = pull(belay)
    belay.lose_state()
    remove_files(belay)
    push(belay, state)
    belay.destroy()
    assert (cloud.parameters(), belay.json("list"), belay.orphans()) == ({}, [], {})


def test_an_older_family_that_is_forced_in_lists_what_its_grandchild_drops(belay, cloud):
    deploy_family(belay, 1)
    older = pull(belay)
    more = versioned("grandchild", 1) | {"Later": parameter("/later")}
    (belay.folder / "grandchild").write_text(body(more))
    belay.deploy(ROOT)
    push(belay, older, code=1).says("older")
    push(belay, older, "--force")
    assert list(belay.orphans()) == ["Later"]
    belay("sweep", "--retained", "--yes")
    assert cloud.parameters() == family_at(1)


def test_a_child_that_its_parent_manages_takes_no_push(belay, cloud):
    deploy_family(belay, 1)
    child = child_of(belay)
    older = pull(belay, child)
    deploy_family(belay, 2)
    push(belay, older, "--force", stack=child, code=1).says("`app`")
    belay.destroy()
    assert cloud.parameters() == {}


def test_a_parent_without_its_children_is_refused(belay, cloud, tmp_path):
    deploy_family(belay, 1)
    alone = {key: each for key, each in pull(belay).items() if key != "children"}
    elsewhere = ("--state", tmp_path / "new.db")
    push(belay, alone, *elsewhere, code=1).says("Child")
    assert belay.json("list", *elsewhere) == []

    # A forced push takes the rest, but a destroy cannot pretend that the child is gone.
    push(belay, alone, *elsewhere, "--force")
    belay("destroy", "app", "--yes", *elsewhere, code=4).says("no record of the nested stack")
    belay.destroy()
    assert cloud.parameters() == {}


def test_a_stack_with_a_set_is_pushed_only_into_a_store_that_has_the_set(belay, cloud, tmp_path):
    belay.deploy({"Set": holding_set({"Word": parameter("/word")}, regions=[EAST])})
    state, elsewhere = pull(belay), ("--state", tmp_path / "new.db")
    push(belay, state, *elsewhere, code=1).says("stack set")
    assert belay.json("list", *elsewhere) == []
    push(belay, state | {"serial": 7})
    belay.destroy()
    assert cloud.at(A, EAST).parameters() == {}
