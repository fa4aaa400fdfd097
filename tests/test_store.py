"""Both stores, whole: what they keep, and copying, pruning and re-keying them."""

import json

import pytest

from support.api import Api, body
from support.loopback import Request
from support.templates import export, file, imported, parameter, ref, then_failing, value

pytestmark = pytest.mark.on_each_store
SECRET = "hunter2"


def guarded(text, **more):
    resources = {"F": file("secret.txt", ref("Word")), "V": value(text), **more}
    outputs = {"O": export("shared", ref("V"))}
    return {
        "Parameters": {"Word": {"Type": "String", "NoEcho": True}},
        "Resources": resources,
        "Outputs": outputs,
    }


def deploy(belay, text, word=SECRET, code=0, **more):
    belay.deploy(guarded(text, **more), "-p", f"Word={word}", code=code)


def everything(belay):
    asked = [
        ("list",),
        ("orphans",),
        ("show", "app"),
        ("history", "app"),
        ("events", "app"),
        ("key", "list"),
        ("backend", "list"),
    ]
    return [belay(*command, "--json").out for command in asked]


def furnished(belay):
    """A store with a past, a secret, an orphan, an import, a key and a Terraform state."""
    deploy(belay, "one", Kept=file("kept.txt", DeletionPolicy="Retain"))
    deploy(belay, "two")
    belay.deploy({"V": value(imported("shared"))}, stack="user")
    server = Api(belay, "--no-auth")
    state = json.dumps(
        {"version": 4, "lineage": "ours", "serial": 1, "resources": [], "secret": SECRET}
    ).encode()
    assert Request("POST", "/terraform/network", {}, state).send(server.port).status == 200
    server.run.kill()
    belay("key", "create")


def assert_works(belay, tmp_path):
    """Only a store that can open its secrets can put the old one back."""
    last = then_failing({"F": {}})["Last"]
    deploy(belay, "two", "another", 3, Last=last)
    assert (tmp_path / "secret.txt").read_text() == SECRET
    assert SECRET in belay("backend", "pull", "network").out
    belay.destroy(code=1).says("in use by user")


def test_a_copy_goes_there_and_back_with_everything(belay, store, database, bucket, tmp_path):
    belay.env["BELAY_KEY"] = "ab" * 32
    furnished(belay)
    home, before = belay.env["BELAY_STATE"], everything(belay)
    away = {"sqlite": database.fresh(), "postgres": bucket.at(), "s3": str(tmp_path / "b.db")}[
        store
    ]
    belay("store", "copy", away)
    belay("store", "copy", away)
    belay.env["BELAY_STATE"] = away
    assert everything(belay) == before
    assert_works(belay, tmp_path)
    after = everything(belay)
    belay("store", "copy", away, "--state", home, code=1).says("`app` is at the newer serial 3")
    belay("store", "copy", home)
    belay.env["BELAY_STATE"] = home
    assert everything(belay) == after

    belay.deploy({"V": value("theirs")}, "--state", tmp_path / "other.db")
    belay("store", "copy", tmp_path / "other.db", code=1).says("`app` is of another lineage")
    assert [stack["name"] for stack in belay.json("list", "--state", tmp_path / "other.db")] == [
        "app"
    ]
    for state in (home, away):
        belay.deploy({"V": value(state[:3])}, "--state", state, stack="user")
    belay("store", "copy", away, code=1).says("`user` has had another operation at serial 2")


def test_pruning_leaves_orphans_and_the_revision_in_force(belay, tmp_path):
    furnished(belay)
    assert belay.json("store", "prune", "--yes")["journal_entries"] == 0
    belay("store", "prune", "--older-than", 0, code=1).says("--yes")
    assert belay.json("store", "prune", "--older-than", 0, "--yes")["revisions"] == 1
    assert (belay("events", "app", "--json").out, belay.orphans()) == ("", {"Kept": "retained"})
    belay("rollback", "app", "--to", 1, "--yes", code=1).says("no revision 1")
    assert_works(belay, tmp_path)
    belay("sweep", "--retained", "--yes")
    assert not (tmp_path / "kept.txt").exists()


def test_a_rotated_key_opens_every_secret_and_the_old_one_none(belay, cloud, tmp_path):
    belay.env["BELAY_KEY"] = "ab" * 32
    furnished(belay)
    api = Api(belay)
    secret = {
        "Parameters": {"Word": {"Type": "String", "NoEcho": True, "Default": SECRET}},
        "Resources": {"P": parameter("/p", ref("Word"))},
    }
    change_set = api.change_set(secret, "later", ChangeSetType="CREATE")
    api.create_stack_set(StackSetName="set", TemplateBody=body(secret))
    belay("store", "rotate-key", "--yes", code=1).says("BELAY_NEW_KEY")
    belay.env["BELAY_NEW_KEY"] = "cd" * 32
    belay("store", "rotate-key", "--yes")
    belay.deploy(guarded("three"), "-p", "Word=other", code=1).says("BELAY_KEY holds the key")
    with pytest.raises(api.exceptions.ClientError, match="InternalFailure"):
        api.create(secret, "stale")
    assert Request("GET", "/healthz").send(api.port).status == 500

    belay.env["BELAY_KEY"] = "cd" * 32
    assert_works(belay, tmp_path)
    api = Api(belay)
    api.execute_change_set(ChangeSetName=change_set)
    api.settled("later", "CREATE_COMPLETE")
    assert (cloud.parameters(), len(api.list_stack_sets()["Summaries"])) == ({"/p": SECRET}, 1)


def test_many_processes_can_be_the_first(belay):
    runs = [belay.deploying({"V": value("1")}, stack=f"s{number}") for number in range(6)]
    for run in runs:
        run.finish()
    assert len(belay.json("list")) == 6
