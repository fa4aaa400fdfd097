"""Nested stacks commit and roll back with their parent."""

import json
import signal

import pytest

from support.crashes import each_crash, first_sightings, run_killing
from support.site import thing
from support.templates import command, nested, parameter, queue, ref, sub, then_failing


def output(child, name="Out"):
    return {"Fn::GetAtt": [child, f"Outputs.{name}"]}


def taking(resources, out):
    parameters = {"In": {"Type": "String"}}
    return {"Parameters": parameters, "Resources": resources, "Outputs": {"Out": {"Value": out}}}


def leaf(name, version, fails=False):
    """One parameter that a new version updates, and one that it replaces."""
    resources = {
        "Kept": parameter(f"/{name}", sub("${In}" + name)),
        "Moved": parameter(f"/{name}{version}"),
    }
    out = {"Fn::GetAtt": ["Kept", "Value"]}
    return taking(then_failing(resources) if fails else resources, out)


def family(belay, version, fails=False):
    """Three children in a row, each feeding the next. The second has its leaf in a grandchild."""
    grandchild = nested(belay.source(leaf("b", version)), Parameters={"In": ref("In")})
    middle = taking({"Inner": grandchild}, output("Inner"))
    return {
        "A": nested(belay.source(leaf("a", version)), Parameters={"In": version}),
        "B": nested(belay.source(middle), Parameters={"In": output("A")}),
        "C": nested(belay.source(leaf("c", version, fails)), Parameters={"In": output("B")}),
    }


def world(version):
    kept = {"/a": f"{version}a", "/b": f"{version}ab", "/c": f"{version}abc"}
    return {**kept, **{f"{name}{version}": "1" for name in kept}}


def statuses(belay):
    return sorted(stack["status"] for stack in belay.json("list"))


def child_name(belay, logical_id):
    ids = {each["logical_id"]: each["physical_id"] for each in belay.show()["resources"]}
    return ids[logical_id].split("/")[1]


@pytest.mark.smoke
def test_a_family_is_created_updated_trimmed_and_destroyed(belay, cloud, proxy):
    first = {"Resources": family(belay, 1), "Outputs": {"Last": {"Value": output("C")}}}
    assert belay.deploy(first).says("B/Inner/Kept").out == "Last = 1abc\n"
    assert cloud.parameters() == world(1)
    assert statuses(belay) == ["CREATE_COMPLETE"] * 5
    proxy.changes()
    belay.deploy(first).says("No changes")
    assert proxy.changes() == []

    second = family(belay, 2)
    belay.plan(second).says("replace Moved", '"/b1" -> "/b2"')
    belay.deploy(second)
    assert cloud.parameters() == world(2)
    assert statuses(belay) == ["UPDATE_COMPLETE"] * 5

    belay.deploy(then_failing({"A": second["A"]}), code=3)
    assert cloud.parameters() == world(2)
    belay.deploy({"A": second["A"]}).says("delete Inner", "delete Kept")
    assert cloud.parameters() == {"/a": "2a", "/a2": "1"}
    belay.destroy()
    assert (cloud.parameters(), statuses(belay), belay.orphans()) == ({}, [], {})


@pytest.mark.smoke
def test_a_failure_in_the_last_of_three_restores_the_first_two(belay, cloud, proxy):
    belay.deploy(family(belay, 1, fails=True), code=3).says("planted failure")
    assert (cloud.parameters(), belay.orphans()) == ({}, {})
    belay.deploy(family(belay, 1))
    before = cloud.contents("ssm")
    proxy.changes()
    belay.deploy(family(belay, 2, fails=True), code=3).says("planted failure")
    deleted = [call.text for call in proxy.changes() if call.action == "DeleteParameter"]
    assert sorted(json.loads(text)["Name"] for text in deleted) == ["/a2", "/b2", "/c2"]
    assert cloud.contents("ssm") == before
    assert statuses(belay) == ["UPDATE_ROLLBACK_COMPLETE"] * 5
    belay.deploy(family(belay, 2))
    assert cloud.parameters() == world(2)


def test_a_kept_failure_is_undone_through_the_parent(belay, cloud):
    belay.deploy(family(belay, 1))
    belay.deploy(family(belay, 2, fails=True), "--on-failure", "keep", code=4)
    assert cloud.parameters() == {**world(1), **world(2)}
    belay("rollback", "app", "--yes")
    assert cloud.parameters() == world(1)


def test_a_changed_document_in_s3_updates_its_stack_and_a_rollback_needs_no_old_one(belay, cloud):
    def publish(version):
        inner = nested("s3://templates/leaf", Parameters={"In": ref("In")})
        for key, each in {"leaf": leaf("a", version), "middle": taking({"In2": inner}, "")}.items():
            cloud.s3.put_object(Bucket="templates", Key=key, Body=json.dumps(each))

    url = "https://templates.s3.us-east-1.amazonaws.com/middle"
    parent = {"Child": nested(url, Parameters={"In": "x"})}
    cloud.s3.create_bucket(Bucket="templates")
    belay.deploy(parent, code=1).says("does not exist")
    publish(1)
    belay.deploy(parent)
    publish(2)
    belay.deploy(then_failing(parent), code=3)
    assert cloud.parameters() == {"/a": "xa", "/a1": "1"}

    belay.plan(parent, "--out", "plan")
    publish(3)
    belay("apply", "plan")
    assert cloud.parameters() == {"/a": "xa", "/a2": "1"}


def test_a_relative_path_starts_at_the_template_that_names_it(belay, cloud, tmp_path):
    (tmp_path / "parts").mkdir()
    for name, resources in {
        "outer": {"Inner": nested("inner")},
        "inner": {"Queue": queue()},
    }.items():
        (tmp_path / "parts" / name).write_text(json.dumps({"Resources": resources}))
    belay.deploy({"Outer": nested("parts/outer")})
    assert len(cloud.contents("sqs")) == 1


def test_a_fault_in_a_child_is_found_before_anything_changes(belay, cloud, proxy, tmp_path):
    (tmp_path / "loop").write_text(json.dumps({"Resources": {"Again": nested("loop")}}))
    sound = belay.source(leaf("a", 1))
    for resources, phrase in [
        ({"Child": nested(belay.source({"Queue": queue(Colour="red")}))}, "Colour"),
        ({"Child": nested(sound)}, "`In`"),
        ({"Child": nested(sound, Parameters={"In": 1, "Extra": 1})}, "Extra"),
        ({"Child": nested("absent")}, "cannot read"),
        ({"Child": nested("loop")}, "nested more than 10 deep"),
        (
            {
                "Child": nested(sound, Parameters={"In": 1}),
                "User": parameter("/user", output("Child", "Absent")),
            },
            "Absent",
        ),
    ]:
        belay.deploy({"First": parameter("/first"), **resources}, code=1).says(phrase)
    assert proxy.changes() == []


def test_a_child_is_changed_only_through_its_parent(belay, cloud):
    parent = {"A": family(belay, 1)["A"]}
    belay.deploy(parent)
    child = child_name(belay, "A")
    belay.deploy({"Other": parameter("/other")}, stack=child, code=1).says("nested in `app`")
    belay.destroy(stack=child, code=1).says("nested in `app`")
    belay("rollback", child, "--yes", code=1).says("nested in `app`")
    assert cloud.parameters() == {"/a": "1a", "/a1": "1"}

    cloud.ssm.put_parameter(Name="/a", Value="meddled", Type="String", Overwrite=True)
    belay("drift", "app", code=5).says("MODIFIED A/Kept")
    belay.deploy(parent, "--refresh")
    assert cloud.parameters()["/a"] == "1a"


def test_a_secret_stays_secret_on_its_way_through_children(belay, cloud):
    resources = family(belay, 1)
    resources["A"]["Properties"]["Parameters"]["In"] = ref("Token")
    parameters = {"Token": {"Type": "String", "NoEcho": True}}
    belay.deploy({"Parameters": parameters, "Resources": resources}, "-p", "Token=handed-down")
    assert cloud.parameters()["/c"] == "handed-downabc"
    assert not belay.files_holding("handed-down")


@pytest.mark.parametrize("fails", [False, True], ids=["succeeding", "failing"])
@pytest.mark.slow
def test_a_family_killed_after_every_call_is_recovered(belay, cloud, proxy, fails):
    def crashing(*args):
        is_new = first_sightings()
        results = [run_killing(belay, proxy, is_new, *args)]
        while results[-1].code == -signal.SIGKILL:
            results.append(run_killing(belay, proxy, is_new, "recover"))
            assert len(results) < 50, "recovery makes no headway"
        assert len(results) > 6, results[-1].err
        return results[-1].code, cloud.parameters()

    def deploying(version, fails):
        return crashing("deploy", "app", belay.source(family(belay, version, fails)))

    if fails:
        assert deploying(1, True) == (3, {})
        belay.deploy(family(belay, 1))
        assert deploying(2, True) == (3, world(1))
    else:
        assert deploying(1, False) == (0, world(1))
        assert deploying(2, False) == (0, world(2))
        assert crashing("destroy", "app") == (0, {})
    assert belay.orphans() == {}
    assert not [status for status in statuses(belay) if not status.endswith("_COMPLETE")]


@pytest.mark.slow
def test_a_killed_update_goes_back_on_request_unless_it_has_committed(belay, cloud, proxy):
    first, second = (belay.source(family(belay, version)) for version in (1, 2))
    codes = []
    for point in each_crash(belay, proxy, lambda: belay.deploy(first), "deploy", "app", second):
        codes.append(belay("recover", "app", "--rollback", code=None).code)
        assert cloud.parameters() == {3: world(1), 0: world(2)}[codes[-1]], point
    assert codes == [3] * 6 + [0] * 3


def test_only_the_parent_resolves_a_child_that_waits_for_its_verdict(belay, cloud, site):
    belay.deploy({"A": family(belay, 1)["A"]})
    child = child_name(belay, "A")
    site.hold("create-Slow")
    run = belay.deploying({"A": family(belay, 2)["A"], "Slow": thing(DependsOn=["A"])})
    site.await_step("create-Slow")
    run.kill()
    belay("recover", child, "--rollback", code=1).says("nested in `app`")
    assert cloud.parameters() == {"/a": "2a", "/a1": "1", "/a2": "1"}
    site.release()
    belay("recover")
    assert cloud.parameters() == {"/a": "2a", "/a2": "1"}


def test_a_childs_stuck_rollback_is_retried_through_the_parent(belay, cloud, site):
    def parent(version):
        return {"Child": nested(belay.source({"A": thing(version)}))}

    belay.deploy(parent(1))
    site.fail("create-A-1")
    belay.deploy(then_failing(parent(2)), code=4).says("was told to fail")
    site.mend()
    belay("recover", "app", code=3)
    assert site.things() == {"A": "1"}

    site.fail("delete-A")
    belay.destroy(code=4).says("was told to fail")
    site.mend()
    belay("recover")
    assert (site.things(), statuses(belay), belay.orphans()) == ({}, [], {})


def test_a_stuck_child_can_be_told_to_give_up_on_a_resource(belay, cloud, site):
    belay.deploy({"Child": nested(belay.source({"A": thing(), "B": parameter("/b")}))})
    child = child_name(belay, "Child")
    site.fail("delete-A")
    belay.destroy(code=4)
    belay("recover", child, "--skip", "A", code=4)
    belay("recover", "app")
    assert (site.things(), cloud.parameters(), statuses(belay)) == ({"A": "1"}, {}, [])
    assert belay.orphans() == {"A": "delete-failed"}


def test_a_condition_in_a_child_may_hang_on_a_value_that_comes_late(belay, cloud):
    resources = {"Always": parameter("/always"), "Extra": parameter("/extra", Condition="On")}
    conditions = {"On": {"Fn::Equals": [ref("In"), "on"]}}
    child = belay.source({**taking(resources, "-"), "Conditions": conditions})
    for state, names in [("off", ["/always"]), ("on", ["/always", "/extra"]), ("off", ["/always"])]:
        switch = command(Create=f'echo State={state} >>"$BELAY_OUTPUT"', Delete=":")
        given = {"In": {"Fn::GetAtt": ["Switch", "State"]}}
        belay.deploy({"Switch": switch, "Child": nested(child, Parameters=given)})
        assert sorted(cloud.parameters()) == names
