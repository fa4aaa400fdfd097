"""What each release wrote, this one opens and carries on from. The samples are in fixtures/."""

import json
import re

import pytest

from support.api import Api, client
from support.samples import (
    FIXTURES,
    FLEET,
    MEMBERS,
    MODULE,
    SAMPLE_ENV,
    load_cloud,
    load_store,
    made_by,
    versioned,
)
from support.templates import parameter
from support.terraform import given, module, use_mirror

RELEASES = sorted(path.name for path in FIXTURES.glob("[0-9]*"))


@pytest.fixture(params=RELEASES)
def samples(request, belay):
    belay.env |= SAMPLE_ENV
    return FIXTURES / request.param


def restore(belay, cloud, samples, name):
    load_store(belay.state, (samples / f"{name}.sql").read_text())
    load_cloud(cloud, json.loads((samples / f"{name}.cloud.json").read_text()))


@pytest.fixture
def restored(belay, cloud, samples):
    """`app` went to version 1, to 2, and failed to go to 9. `user` imports from it."""
    restore(belay, cloud, samples, "store")


def app_at(version):
    return {"/password": f"password-{version}", f"/v{version}": "here", "/pointer": f"/v{version}"}


BESIDE_APP = {"/kept": "here", "/user": "/pointer first-word"}


def test_this_release_has_samples(belay):
    assert re.search(r"\d+\.\d+", belay("--version").out)[0] in RELEASES, "see fixtures/README.md"


@pytest.mark.usefixtures("restored")
def test_a_store_tells_its_past_and_can_go_back_to_it(belay, cloud, proxy, samples):
    history = belay.json("history", "app")
    assert [each["outcome"] for each in history] == ["succeeded", "succeeded", "rolled-back"]
    belay("events", "app").says("UPDATE_FAILED", "planted", "UPDATE_ROLLBACK_COMPLETE")
    assert belay.show()["outputs"] == {"Pointer": "/pointer"}
    belay.plan(samples / "app.json", "-p", "Version=2", "-p", "Password=password-2", "--check")
    assert proxy.changes() == []
    belay("rollback", "app", "--to", 1, "--yes")
    assert cloud.parameters() == app_at(1) | BESIDE_APP
    assert (belay.home / "marker").read_text() == "1"


@pytest.mark.usefixtures("restored")
def test_a_store_still_guards_its_export_and_owns_all_that_it_made(belay, cloud):
    belay.destroy(code=1).says("in use by user")
    belay.destroy(stack="user")
    (belay.home / "marker").touch()
    belay.destroy()
    assert (cloud.parameters(), belay.orphans()) == ({"/kept": "here"}, {"Kept": "retained"})
    assert not (belay.home / "marker").exists()
    belay("sweep", "--retained", "--yes")
    assert cloud.parameters() == {}


@pytest.mark.usefixtures("restored")
def test_a_stores_key_change_set_and_terraform_states_still_serve(belay, cloud, samples):
    api = Api(belay)
    key = json.loads((samples / "access-key.json").read_text())
    holder = client("cloudformation", api.url, key=key)
    holder.execute_change_set(StackName="user", ChangeSetName="later")
    api.settled("user", "UPDATE_COMPLETE")
    assert cloud.parameters()["/user"] == "/pointer second-word"
    state = {"version": 4, "lineage": "ours", "serial": 2, "resources": []}
    assert belay("backend", "pull", "network").json == state
    assert belay("backend", "pull", "network", "--version", 1).json == state | {"serial": 1}


@pytest.mark.usefixtures("restored")
def test_a_stores_stack_set_is_rolled_out_again(belay, cloud):
    belay("set", "deploy", "base", belay.source({"P": parameter("/moved")}), "--yes")
    assert [cloud.at(*spot).parameters() for spot in MEMBERS] == [{"/moved": "1"}] * 2
    assert len(belay.json("set", "show", "base")["operations"]) == 2


@pytest.mark.usefixtures("restored")
def test_a_saved_plan_applies(belay, cloud, samples):
    belay("apply", samples / "app.plan")
    assert cloud.parameters() == app_at(3) | BESIDE_APP
    assert (belay.home / "marker").read_text() == "3"


@pytest.mark.usefixtures("restored")
def test_a_pulled_state_stands_in_for_a_lost_store(belay, cloud, samples, invariants):
    invariants.may_leave("/user", "/base", because="only `app` is brought back from the lost store")
    belay.lose_state()
    belay("state", "push", "app", samples / "app.state.json", "--yes")
    belay.plan(samples / "app.json", "-p", "Version=2", "-p", "Password=password-2", "--check")
    belay.destroy()
    assert (cloud.parameters(), belay.orphans()) == (BESIDE_APP, {"Kept": "retained"})


@pytest.mark.parametrize(
    ("args", "code", "version", "outcome"),
    [((), 0, 3, "succeeded"), (("--rollback",), 3, 2, "rolled-back")],
    ids=["forward", "back"],
)
@pytest.mark.smoke
def test_a_half_finished_update_is_recovered(belay, cloud, samples, args, code, version, outcome):
    restore(belay, cloud, samples, "interrupted")
    assert cloud.parameters() == app_at(2) | {"/password": "password-3", "/v3": "here"}
    (belay.home / "marker").write_text("3")
    belay("list").says("interrupted")
    belay("recover", *args, code=code)
    assert (cloud.parameters(), belay.orphans()) == (app_at(version), {})
    assert (belay.home / "marker").read_text() == str(version)
    assert json.loads((belay.home / "told").read_text())["outcome"] == outcome


def family_at(version):
    members = (made_by(versioned(name, version)) for name in ("top", "child", "grandchild"))
    return {name: value for member in members for name, value in member.items()}


def assert_at_rest(belay, count):
    stacks = belay.json("list")
    assert [(each["pending"], each["interrupted"]) for each in stacks] == [(None, False)] * count
    assert belay.orphans() == {}


@pytest.mark.parametrize(
    ("args", "code", "version"), [((), 0, 2), (("--rollback",), 3, 1)], ids=["forward", "back"]
)
@pytest.mark.smoke
def test_a_family_killed_while_prepared_is_recovered(belay, cloud, samples, args, code, version):
    restore(belay, cloud, samples, "family-prepared")
    assert {"/grandchild/v1", "/grandchild/v2", "/child/removed"} <= cloud.parameters().keys()
    belay("recover", *args, code=code)
    assert cloud.parameters() == family_at(version)
    assert_at_rest(belay, 3)
    belay.destroy()
    assert cloud.parameters() == {}


def test_a_saved_plan_for_a_family_applies_without_the_childrens_templates(belay, cloud, samples):
    restore(belay, cloud, samples, "family-planned")
    assert cloud.parameters() == family_at(1)
    belay("apply", samples / "family.plan")
    assert cloud.parameters() == family_at(2)
    assert_at_rest(belay, 3)


def fleet(cloud):
    return [cloud.at(*spot).parameters() for spot in FLEET]


def fleet_at(version):
    return [made_by(versioned("base", version))] * len(FLEET)


def roll_out(belay, version):
    belay("set", "deploy", "base", belay.source(versioned("base", version)), "--atomic", "--yes")


@pytest.mark.parametrize(
    ("args", "code", "version"),
    [((), 0, 2), (("base", "--rollback"), 3, 1)],
    ids=["forward", "back"],
)
@pytest.mark.smoke
def test_a_rollout_killed_while_prepared_is_recovered(belay, cloud, samples, args, code, version):
    restore(belay, cloud, samples, "rollout-prepared")
    assert fleet(cloud)[0] == fleet_at(1)[0] | fleet_at(2)[0]
    belay("recover", *args, code=code)
    assert fleet(cloud) == fleet_at(version)
    assert_at_rest(belay, 2)
    roll_out(belay, 3)
    assert fleet(cloud) == fleet_at(3)


@pytest.mark.parametrize("is_recovered", [True, False], ids=["by-recover", "by-the-next-rollout"])
def test_an_instance_that_a_closed_rollout_left_prepared_follows_its_verdict(
    belay, cloud, samples, is_recovered
):
    restore(belay, cloud, samples, "rollout-closed")
    assert fleet(cloud) == [fleet_at(1)[0], fleet_at(1)[1] | fleet_at(2)[1]]
    if is_recovered:
        assert belay("recover", code=None).code in (0, 3)
        assert fleet(cloud) == fleet_at(1)
        assert_at_rest(belay, 2)
    roll_out(belay, 3)
    assert fleet(cloud) == fleet_at(3)
    assert_at_rest(belay, 2)


def test_a_module_plans_no_change_takes_its_saved_plan_and_rolls_back(belay, cloud, samples):
    def nodes():
        return {path.name: path.read_text().strip() for path in belay.home.glob("node-*")}

    restore(belay, cloud, samples, "module")
    use_mirror(belay)
    source, cluster = module(belay, MODULE), belay.show()["outputs"]["cluster"]
    belay.plan(source, *given(nodes=1), "--check")
    belay("apply", samples / "module.plan")
    belay.deploy(source, *given(nodes=3, check="false"), code=3)
    assert nodes() == {"node-1": cluster}
    belay.destroy()
    assert not nodes()
