"""No record is forgotten unawares, and neither a store nor its key is given away or overwritten."""

import json
import shutil

import pytest

from support.templates import file, nested, parameter, queue, ref, then_failing, value

SECRET = {
    "Parameters": {"Word": {"Type": "String", "NoEcho": True}},
    "Resources": {"F": file("word", ref("Word"))},
}


def test_a_pipeline_with_no_store_makes_nothing_in_the_cloud(belay, cloud, proxy):
    named = belay.env.pop("BELAY_STATE")
    belay.env["CI"] = "true"
    for template in ({"Q": queue()}, {"Child": nested(belay.source({"Q": queue()}))}):
        belay.deploy(template, code=1).says("BELAY_STATE")
        belay.plan(template, "--out", "plan")
        belay("apply", "plan", code=1).says("BELAY_STATE")
    everywhere = ("--accounts", "123456789012", "--regions", "us-east-1", "--yes")
    belay("set", "deploy", "all", belay.source({"Q": queue()}), *everywhere, code=1).says("`CI`")
    assert proxy.changes() == []
    belay.deploy({"V": value(1)}, stack="local")

    belay.env["BELAY_STATE"] = named
    belay.plan({"P": parameter("/p")}, "--out", "plan")
    belay("apply", "plan")
    assert cloud.parameters() == {"/p": "1"}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_store_that_is_not_there_is_not_an_empty_one(belay):
    needy = ["destroy app", "recover", "sweep", "drift app", "set destroy all", "store prune"]
    for words in [*needy, "backend unlock app", "key revoke one"]:
        assert belay("list", "--json").says("there is no store").json == []
        belay(*words.split(), "--yes", code=1).says("there is no store")
    assert not belay.state.exists()
    belay.plan({"V": value(1)})
    belay.destroy()


def test_history_outlives_a_stack_of_the_same_name(belay):
    belay.deploy({"V": value(1)})
    belay.destroy()
    belay.deploy(then_failing({"V": value(2)}), code=3)
    belay.deploy({"V": value(3)})
    history = belay.json("history", "app")
    assert [each["operation"] for each in history] == ["create", "destroy", "create", "create"]
    assert [each["revision"] for each in history] == [None, None, None, 1]
    assert belay("history", "app").out.count("a new stack took the name") == 2
    belay("events", "app").says("CREATE_FAILED")


def test_a_state_under_a_second_name_is_refused(belay, tmp_path):
    belay.deploy({"F": file("one")})
    state = belay("state", "pull", "app").json
    for edit in ({}, {"lineage": None, "name": "twin"}):
        (tmp_path / "pulled").write_text(json.dumps(state | edit))
        belay("state", "push", "twin", "pulled", "--yes", "--force", code=1).says("`app`")
    assert [stack["name"] for stack in belay.json("list")] == ["app"]


def test_a_copy_of_the_stores_folder_opens_for_its_owner_only(belay, tmp_path):
    belay.deploy(SECRET, "-p", "Word=one", "--state", "store/state.db")
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    belay.env["XDG_CONFIG_HOME"] = str(tmp_path / "stranger")
    belay.plan(SECRET, "-p", "Word=two", "--state", "copy", code=1).says("BELAY_KEY")
    del belay.env["XDG_CONFIG_HOME"]
    belay.plan(SECRET, "-p", "Word=two", "--state", "copy")


@pytest.mark.parametrize("is_beside", [False, True], ids=["key-folder", "beside-the-store"])
def test_a_key_file_opens_its_store_and_follows_a_rotation(belay, tmp_path, is_beside):
    belay.deploy(SECRET, "-p", "Word=one")
    [key] = belay.home.rglob("*.key")
    if is_beside:
        key.rename(belay.state.with_name("state.db.key"))
    belay.env["BELAY_NEW_KEY"] = "cd" * 32
    belay("store", "rotate-key", "--yes")
    belay.deploy(SECRET, "-p", "Word=two")
    assert (tmp_path / "word").read_text() == "two"
    assert not key.exists()


def test_a_pipeline_makes_no_key_that_would_die_with_it(belay, tmp_path):
    belay.env["CI"] = "true"
    belay.deploy(SECRET, "-p", "Word=one", code=1).says("BELAY_KEY")
    assert not (tmp_path / "word").exists()
    belay.env["BELAY_KEY"] = "ab" * 32
    belay.deploy(SECRET, "-p", "Word=one")


def test_out_replaces_nothing_but_a_plan(belay, tmp_path):
    belay.deploy(SECRET, "-p", "Word=one", stack="other")
    child = belay.source({"V": value(1)})
    parent = belay.source({"Child": nested(child)})
    (tmp_path / "link").symlink_to(belay.state)
    for path in (parent, child, belay.state, tmp_path / "link", *belay.home.rglob("*.key")):
        before = path.read_bytes()
        belay.plan(parent, "--out", path, code=1).says("cannot write")
        assert path.read_bytes() == before
    for name in ("state.db.key", "state.db-wal"):
        belay.plan(child, "--out", belay.home / name, code=1).says("belongs to the store")
        belay("terraform", "export", "other", "--out", belay.home / name, code=1).says("belongs")
    belay.plan(child, "--out", "plan")
    belay.plan(child, "--out", "plan")
