"""Who did what, from where and why; and what to do next."""

import json
import shlex
import subprocess
import time

import pytest

from support import apps
from support.api import body, client
from support.apps import member
from support.cloud import HOME_ACCOUNT, OTHER_REGION
from support.families import below
from support.sets import EAST, A
from support.site import chain
from support.templates import file, parameter, then_failing, value

TELL = ("--notify-command", "cat >>told")
COMMIT, OTHER_COMMIT = "a1" * 20, "b2" * 20


def told(belay):
    return [json.loads(line) for line in (belay.folder / "told").read_text().splitlines()]


def fields(entry, *names):
    return tuple(entry[name] for name in names)


def last(belay, stack="app"):
    return belay.json("history", stack)[-1]


def test_without_aws_it_is_the_local_user_and_the_checkouts_commit(belay):
    def git(*args):
        own = ("-c", "user.name=a", "-c", "user.email=a@example.test", "-C", checkout)
        return subprocess.check_output(["git", *own, *args], env=belay.env, text=True).strip()

    belay.env |= {"USER": "ana", "BELAY_HOST": "laptop"}
    (checkout := belay.folder / "checkout").mkdir()
    (checkout / "app.json").write_text(body({"V": value(1)}))
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "first")
    belay.deploy(checkout / "app.json", "--message", "- a first try", *TELL)
    expected = ("ana", "laptop", git("rev-parse", "HEAD"), "- a first try")
    for entry in (last(belay), *told(belay)):
        assert fields(entry, "by", "from", "commit", "message") == expected
    belay("history", "app").says("ana", expected[2][:10], "a first try")
    belay.deploy({"V": value(2)})
    assert fields(last(belay), "commit", "message", "account") == (None, None, None)


def test_with_aws_it_is_the_caller_and_a_saved_plan_keeps_its_commit(belay, cloud):
    caller = cloud.sts.get_caller_identity()["Arn"]
    belay.env["GITHUB_SHA"] = COMMIT
    belay.plan({"P": parameter("/p")}, "--out", "plan", "--message", "reviewed")
    belay.env["GITHUB_SHA"] = OTHER_COMMIT
    belay("apply", "plan", *TELL)
    for entry in (last(belay), *told(belay)):
        assert fields(entry, "by", "commit", "message") == (caller, COMMIT, "reviewed")
        assert fields(entry, "account", "region") == (HOME_ACCOUNT, EAST)
    belay.destroy("--message", "done")
    assert fields(last(belay), "by", "commit", "message") == (caller, OTHER_COMMIT, "done")


def test_children_apps_and_sets_record_the_same(belay, cloud):
    belay.env["CI_COMMIT_SHA"] = COMMIT
    why = ("--message", "why")
    belay.deploy(below(belay, {"P": parameter("/child")}, 1), *why)
    apps.deploy(belay, {"One": member({"P": parameter("/one")})}, *why)
    where = ("--accounts", A, "--regions", EAST)
    belay("set", "deploy", "base", belay.source({"P": parameter("/p")}), *where, "--yes", *why)
    history = belay.json("history", "--all")
    assert len(history) >= 5
    caller = cloud.sts.get_caller_identity()["Arn"]
    for entry in history:
        assert fields(entry, "by", "commit", "message") == (caller, COMMIT, "why"), entry


def test_through_the_api_it_is_the_key(belay, api):
    key = belay.json("key", "create", "--name", "pipeline")
    api.cfn = client("cloudformation", api.url, key=key)
    api.create({"P": parameter("/p")})
    api.delete()
    for entry in (history := belay.json("history", "--all")):
        assert "pipeline" in entry["by"]
        assert entry["from"] == "the API"
    assert len(history) == 2


def test_a_recovery_keeps_the_author_names_itself_and_loses_no_notification(belay, site):
    belay.env |= {"USER": "ana", "GITHUB_SHA": COMMIT}
    site.hold("create-A")
    run = belay.deploying(chain("A"), "--message", "why", *TELL)
    site.await_step("create-A")
    run.kill()
    belay.env |= {"USER": "ben", "GITHUB_SHA": OTHER_COMMIT}
    belay("recover", "--rollback", code=3)
    [notice] = told(belay)
    for entry in (last(belay), notice):
        assert fields(entry, "by", "commit", "message") == ("ana", COMMIT, "why")
        assert "ben" in str(entry["recovered_by"])


def test_a_kill_while_a_held_or_kept_operation_is_told_loses_nothing(belay, site):
    once = ("--notify-command", "if mkdir tried; then kill -9 $PPID; else cat >>told; fi")
    belay.deploy(chain("A"), "--hold", *once, code=-9)
    belay("recover", code=None)
    (belay.folder / "tried").rmdir()
    belay.deploy(then_failing({"V": value(1)}), "--on-failure", "keep", *once, stack="b", code=-9)
    belay("recover", code=None)
    assert [it["next"] for it in told(belay)[:2]] == ["belay commit app", "belay rollback b"]


def test_a_return_to_a_revision_is_named_and_pruned_revisions_are_marked(belay):
    for text in "12":
        belay.deploy({"F": file("made", text)})
    belay("rollback", "app", "--to", 1, "--yes", *TELL)
    assert [it["rollback_to"] for it in belay.json("history", "app")] == [None, None, 1]
    assert fields(*told(belay), "operation", "rollback_to") == ("rollback", 1)
    assert "pruned" not in belay("history", "app").says("rollback to 1").out
    belay("store", "prune", "--older-than", 0, "--yes")
    assert [it["pruned"] for it in belay.json("history", "app")] == [True, True, False]
    assert belay("history", "app").out.count("(pruned)") == 2
    belay("rollback", "app", "--to", 2, "--yes", code=1).says("pruned")


@pytest.mark.on_each_store
def test_the_stores_history_has_every_stack_even_deleted_ones(belay):
    belay.deploy({"V": value(1)}, stack="old")
    belay.deploy({"V": value(1)}, stack="new")
    time.sleep(1.1)
    belay.destroy(stack="old")
    steps = [("old", "create"), ("new", "create"), ("old", "destroy")]
    history = belay.json("history", "--all", "--since", "7d")
    assert [fields(it, "stack", "operation") for it in history] == steps
    assert "new" not in [it["stack"] for it in belay.json("history", "--all", "--since", "1s")]
    belay("history", "--all").says("old", "new", "destroy")


def test_drift_of_all_stacks_looks_in_each_ones_region(belay, cloud, proxy):
    def statuses(code):
        rows = belay.json("drift", "--all", code=code)
        return {fields(it, "stack", "region"): it["status"] for it in rows}

    belay.deploy({"P": parameter("/p")})
    belay.deploy({"P": parameter("/p")}, *OTHER_REGION)
    assert statuses(0) == {("app", EAST): "IN_SYNC", ("app", "eu-west-1"): "IN_SYNC"}
    proxy.rule = lambda call: (
        call.error(403, "AccessDenied")
        if (call.service, call.region) == ("ssm", EAST)
        else proxy.forward(call)
    )
    assert statuses(1)["app", EAST] != "IN_SYNC"
    cloud.at(HOME_ACCOUNT, "eu-west-1").ssm.delete_parameter(Name="/p")
    assert statuses(5)["app", "eu-west-1"] == "DRIFTED"
    belay("drift", "--all", code=5).says("eu-west-1")


@pytest.mark.parametrize(
    ("failing", "args", "code", "depth"),
    [
        (["create-B"], [], 3, 0),
        (["create-B"], ["--on-failure", "keep"], 4, 0),
        (["create-B", "delete-A"], [], 4, 0),
        (["create-B", "delete-A"], [], 4, 2),
    ],
    ids=["rolled-back", "kept", "orphan", "grandchilds-orphan"],
)
def test_a_failure_ends_with_the_command_that_mends_it(
    belay, cloud, site, failing, args, code, depth
):
    site.fail(*failing)
    result = belay.deploy(below(belay, chain("AB"), depth), *args, "--json", *TELL, code=code)
    [notice] = told(belay)
    assert notice["next"] == result.json["next"]
    assert notice["next"] in notice["text"]
    assert notice["next"] in result.err.rstrip().splitlines()[-1]
    if "delete-A" in failing:
        assert "A" in [orphan["logical_id"] for orphan in notice["orphans"]]
        assert "/A" in notice["text"]
    site.mend()
    belay(*shlex.split(notice["next"])[1:], "--yes", code=None)
    assert site.things() == {}
