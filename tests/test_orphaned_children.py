"""A child that its parent has retained, or has given up on."""

import pytest

from support.api import Api
from support.families import below, child_of
from support.site import thing
from support.templates import nested, parameter, then_failing

OWN = {"Own": parameter("/own")}
INNER = {"Inner": parameter("/inner")}


@pytest.fixture(params=["removed", "destroyed"])
def retained(request, belay, cloud):
    """The name of a child that has left its parent. It has a child of its own."""
    source = belay.source(INNER | below(belay, {"Deep": parameter("/deep")}, 1))
    belay.deploy({"Child": nested(source, DeletionPolicy="Retain"), "Gone": parameter("/gone")})
    name = child_of(belay)
    if request.param == "removed":
        belay.deploy({"Nothing": {"Type": "Belay::Data::Value", "Properties": {"Value": 1}}})
    else:
        belay.destroy()
    assert belay.orphans() == {"Child": "retained"}
    return name


def test_a_retained_child_that_nobody_uses_is_swept_whole(belay, cloud, retained):
    belay("sweep", "--retained", "--yes")
    assert (cloud.parameters(), belay.orphans()) == ({}, {})
    assert retained not in [each["name"] for each in belay.json("list")]


@pytest.mark.parametrize("through", ["cli", "api"])
def test_a_retained_child_that_has_been_deployed_is_no_orphan(belay, cloud, retained, through):
    if through == "cli":
        belay.deploy(INNER | OWN, stack=retained)
    else:
        Api(belay).update(INNER | OWN, retained)
    assert belay.orphans() == {}
    belay("sweep", "--retained", "--yes")
    assert cloud.parameters() == {"/inner": "1", "/own": "1"}
    belay.destroy(stack=retained)
    assert cloud.parameters() == {}


def test_no_sweep_takes_a_retained_child_while_it_is_deployed(belay, cloud, site, retained):
    site.hold("create-Slow")
    run = belay.deploying(INNER | {"Slow": thing()}, stack=retained)
    site.await_step("create-Slow")
    run.kill()
    site.release()
    belay("sweep", "--retained", "--yes", code=None)
    belay("recover")
    assert (cloud.parameters(), site.things()) == ({"/inner": "1"}, {"Slow": "1"})
    assert belay.orphans() == {}


@pytest.mark.parametrize("depth", [1, 2], ids=["child", "grandchild"])
@pytest.mark.parametrize("way", ["destroy", "removal", "rollback"])
def test_one_sweep_removes_a_skipped_child(belay, cloud, site, depth, way):
    root = OWN | below(belay, {**INNER, "Stuck": thing(DependsOn="Inner")}, depth)
    site.fail("delete-Stuck")
    if way == "rollback":
        belay.deploy(OWN)
        belay.deploy(then_failing(root), code=4)
    else:
        belay.deploy(root)
        belay.destroy(code=4) if way == "destroy" else belay.deploy(OWN, code=4)
    belay("recover", "app", "--skip", "Child", code=4)
    belay("sweep", "--yes", code=4)
    assert (site.things(), cloud.parameters()["/inner"]) == ({"Stuck": "1"}, "1")

    site.mend()
    belay("sweep", "--yes")
    left = [] if way == "destroy" else ["app"]
    assert (site.things(), belay.orphans()) == ({}, {})
    assert [each["name"] for each in belay.json("list")] == left
    assert cloud.parameters() == ({"/own": "1"} if left else {})


@pytest.mark.parametrize("way", ["recover", "recover app", "sweep --retained", "deploy"])
def test_a_killed_sweep_of_a_childs_orphan_is_finished(belay, cloud, site, way):
    belay.deploy(below(belay, OWN | {"Kept": thing(DeletionPolicy="Retain")}, 1))
    without = below(belay, OWN, 1)
    belay.deploy(without)
    site.hold("delete-Kept")
    sweep = belay.start("sweep", "--retained", "--yes")
    site.await_step("delete-Kept")
    sweep.kill()
    site.release()
    belay.deploy(without) if way == "deploy" else belay(*way.split(), "--yes")
    assert site.things() == {}
    assert belay.orphans() == {}
