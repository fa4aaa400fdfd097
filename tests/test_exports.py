"""Exports reach the stacks that import them, and hold still while they are in use."""

import json

import pytest

from support.api import Api
from support.cloud import OTHER_REGION
from support.families import below
from support.site import thing
from support.templates import export, imported, nested, parameter, queue, ref, then_failing, value

IN_USE = "as it is in use by user"


def base(content="one", **more):
    return {
        "Resources": {"Source": parameter("/source", content), **more},
        "Outputs": {"Out": export("shared", {"Fn::GetAtt": ["Source", "Value"]})},
    }


USER = {"Copy": parameter("/copy", imported("shared"))}
FREE = {"Copy": parameter("/copy", "own")}


@pytest.mark.smoke
def test_an_export_in_use_cannot_be_changed_removed_or_destroyed(belay, cloud):
    belay.deploy(USER, stack="user", code=1).says("No export named shared")
    belay.deploy(base())
    belay.deploy(USER, stack="user")
    before = cloud.contents("ssm")
    assert cloud.parameters() == {"/source": "one", "/copy": "one"}

    # The new value may be known only once the resource has changed, which is then undone.
    assert belay.deploying(base("two")).finish(None).says("updated " + IN_USE).code in (1, 3)
    belay.deploy(base()["Resources"], code=1).says("deleted " + IN_USE)
    belay.destroy(code=1).says("deleted " + IN_USE)
    belay.deploy(then_failing(FREE), stack="user", code=3)
    belay.destroy(code=1).says(IN_USE)
    assert cloud.contents("ssm") == before

    belay.deploy(base(Other=parameter("/other")))
    belay.deploy(FREE, stack="user")
    belay.deploy(base("two"))
    belay.deploy(USER, stack="user")
    assert cloud.parameters() == {"/source": "two", "/copy": "two"}
    belay.destroy(stack="user")
    belay.destroy()
    assert cloud.parameters() == {}
    belay.deploy(USER, stack="user", code=1).says("No export named shared")


def test_a_failed_deployment_neither_exports_nor_imports(belay, cloud):
    failing = {**base(), "Resources": then_failing(base()["Resources"])}
    belay.deploy(failing, code=3)
    belay.deploy(USER, stack="user", code=1).says("No export named shared")
    belay.deploy(base())
    belay.deploy(then_failing(USER), stack="user", code=3)
    belay.destroy()
    assert cloud.parameters() == {}


def test_an_import_that_begins_during_an_update_turns_that_back(belay, cloud, site):
    belay.deploy(base())
    site.hold("create-Slow")
    update = belay.deploying(base("two", Slow=thing(DependsOn=["Source"])))
    site.await_step("create-Slow")
    belay.deploy(USER, stack="user")
    site.release()
    update.finish(3).says(IN_USE)
    assert (cloud.parameters(), site.things()) == ({"/source": "one", "/copy": "one"}, {})


def test_an_unfinished_import_protects_its_export(belay, cloud, site):
    belay.deploy(base())
    site.hold("create-Slow")
    run = belay.deploying({**USER, "Slow": thing()}, stack="user")
    site.await_step("create-Slow")
    run.kill()
    belay.destroy(code=1).says(IN_USE)
    site.release()
    belay("recover", "user")
    assert cloud.parameters() == {"/source": "one", "/copy": "one"}


def test_a_plan_is_refused_once_its_export_has_changed_or_is_going(belay, cloud, site):
    belay.deploy(base(Slow=thing()))
    belay.plan(USER, "--out", "first", stack="user")
    belay.deploy(base("two", Slow=thing()))
    belay("apply", "first", code=1).says("`shared`", "has changed")

    belay.plan(USER, "--out", "second", stack="user")
    site.hold("delete-Slow")
    destroy = belay.start("destroy", "app", "--yes")
    site.await_step("delete-Slow")
    belay("apply", "second", code=1).says("`shared`", "has been removed")
    site.release()
    destroy.finish()
    assert cloud.parameters() == {}


def test_a_name_is_exported_once_in_a_region(belay, cloud, site):
    rival = {
        "Resources": {"Mine": parameter("/mine"), "Slow": thing()},
        "Outputs": {"Out": export("shared", "rival")},
    }
    taken = "shared is already exported by stack app"
    site.hold("create-Slow")
    run = belay.deploying(rival, stack="rival")
    site.await_step("create-Slow")
    belay.deploy(base())
    site.release()
    run.finish(3).says(taken)
    belay.deploy(rival, stack="rival", code=1).says(taken)
    belay.deploy({**rival, "Resources": {"Value": value(1)}}, stack="local", code=1).says(taken)
    twice = {"A": export("same", "a"), "B": export(ref("Name"), "b")}
    twins = {"Resources": {"Name": value("same")}, "Outputs": twice}
    belay.deploy(twins, stack="twins", code=1).says("duplicate Export names: same")
    assert (cloud.parameters(), site.things()) == ({"/source": "one"}, {})

    belay.deploy(USER, *OTHER_REGION, stack="user", code=1).says("No export named shared")
    belay.deploy(rival, *OTHER_REGION, stack="rival")
    belay.deploy(USER, stack="user")
    assert cloud.parameters()["/copy"] == "one"


def test_an_import_falls_back_to_cloudformations_exports(belay, cloud):
    theirs = {"Resources": {"Queue": queue()}, "Outputs": {"Out": export("shared", "theirs")}}
    cloud.cloudformation.create_stack(StackName="old", TemplateBody=json.dumps(theirs))
    belay.deploy(USER, stack="user")
    assert cloud.parameters() == {"/copy": "theirs"}
    belay.deploy(base())
    belay.deploy(USER, stack="user")
    assert cloud.parameters()["/copy"] == "one"


def test_a_secret_stays_secret_in_the_stack_that_imports_it(belay, cloud):
    template = {
        "Parameters": {"Token": {"Type": "String", "NoEcho": True}},
        "Resources": {"Value": value(1)},
        "Outputs": {"Out": export("shared", ref("Token"))},
    }
    belay.deploy(template, "-p", "Token=passed-along")
    belay.deploy(USER, stack="user")
    assert cloud.parameters() == {"/copy": "passed-along"}
    assert not belay.files_holding("passed-along")


def test_a_nested_stacks_export_is_seen_by_siblings_at_once_and_by_others_at_the_commit(
    belay, cloud, site
):
    sibling = belay.source({"Near": parameter("/near", imported("shared"))})
    family = {
        "Base": nested(belay.source(base())),
        "Sibling": nested(sibling, DependsOn=["Base"]),
        "Slow": thing(DependsOn=["Sibling"]),
    }
    site.hold("create-Slow")
    run = belay.deploying(family)
    site.await_step("create-Slow")
    belay.deploy(USER, stack="user", code=1).says("No export named shared")
    site.release()
    run.finish()
    belay.deploy(USER, stack="user")

    belay.destroy(code=1).says(IN_USE)
    belay.deploy({"Slow": thing()}, code=1).says(IN_USE)
    assert cloud.parameters() == {"/source": "one", "/near": "one", "/copy": "one"}

    belay.destroy(stack="user")
    site.hold("delete-Slow")
    destroy = belay.start("destroy", "app", "--yes")
    site.await_step("delete-Slow")
    belay.deploy(USER, stack="user", code=1).says("being changed or removed")
    site.release()
    destroy.finish()
    assert cloud.parameters() == {}


def test_a_retained_nested_stack_goes_on_exporting(belay, cloud):
    belay.deploy({"Base": nested(belay.source(base()), DeletionPolicy="Retain")})
    belay.destroy()
    belay.deploy(USER, stack="user")
    assert cloud.parameters() == {"/source": "one", "/copy": "one"}


@pytest.mark.parametrize("depth", [0, 2], ids=["own", "grandchilds"])
@pytest.mark.parametrize("ending", ["stuck", "stopped", "killed"])
def test_a_stack_whose_destroy_has_begun_exports_nothing(belay, cloud, site, depth, ending):
    exporter = base(Before=thing(), After=thing(DependsOn="Source"))
    exporter["Resources"]["Source"]["DependsOn"] = "Before"
    belay.deploy(below(belay, exporter, depth))
    belay.plan(USER, "--out", "plan", stack="user")
    # A stopped destroy still has `Source`, and the others have deleted it.
    step = "delete-After" if ending == "stopped" else "delete-Before"
    site.hold(step)
    run = belay.start("destroy", "app", "--yes")
    site.await_step(step)
    if ending == "killed":
        run.kill()
    else:
        if ending == "stuck":
            site.fail(step)
        else:
            run.process.terminate()
            run.await_saying("stopping")
        site.release()
        run.finish(4)

    belay("apply", "plan", code=1).says("shared")
    belay.deploy(USER, stack="user", code=1).says("shared")
    # A sibling might yet export the name, so a child is refused only when its turn comes.
    belay.deploy(below(belay, USER, 1), stack="user", code=3).says("shared")
    assert "/copy" not in cloud.parameters()
    site.mend()
    site.release()
    belay.destroy()
    assert cloud.parameters() == {}


def test_a_child_that_waits_for_its_parents_stuck_destroy_exports_nothing(belay, cloud, site):
    belay.deploy({"Base": nested(belay.source(base())), "Stuck": thing(DependsOn="Base")})
    site.fail("delete-Stuck")
    belay.destroy(code=4)
    belay.deploy(USER, stack="user", code=1).says("shared")
    assert Api(belay).list_exports()["Exports"] == []
    assert cloud.parameters() == {"/source": "one"}
