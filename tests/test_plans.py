"""A saved plan applies once, to the state that it was made from."""

import pytest

from support.cloud import OTHER_ACCOUNT, OTHER_REGION
from support.site import chain
from support.templates import parameter


@pytest.mark.smoke
def test_a_plan_is_self_contained_and_applies_once(belay, site):
    belay.deploy(chain("A"))
    source = belay.source(chain("AB", 2))
    belay.plan(source, "--out", "plan")
    source.unlink()
    belay("apply", "plan")
    assert site.things() == {"A": "2", "B": "2"}
    site.steps()
    belay("apply", "plan", code=1).says("applied already")
    assert site.steps() == []


def test_a_first_plan_stays_used_after_its_stack_is_destroyed(belay, site):
    belay.plan(chain("A"), "--out", "plan")
    belay("apply", "plan")
    belay.destroy()
    belay("apply", "plan", code=1).says("applied already")
    assert site.things() == {}


def test_a_first_plan_is_stale_once_the_stack_exists(belay, site):
    belay.plan(chain("A"), "--out", "plan")
    belay.deploy(chain("B"))
    belay("apply", "plan", code=1).says("stale", "created since")
    assert site.things() == {"B": "1"}


@pytest.mark.parametrize(
    ("since", "reason"),
    [
        ("changed", "serial"),
        ("rolled back", "serial"),
        ("destroyed", "destroyed"),
        ("made again", "lineage"),
    ],
)
def test_a_plan_is_stale_after_anything_else_happened(belay, site, since, reason):
    belay.deploy(chain("A"))
    belay.plan(chain("AB"), "--out", "plan")
    site.fail("create-C")
    if since == "changed":
        belay.deploy(chain("A", 2))
    elif since == "rolled back":
        belay.deploy(chain("AC"), code=3)
    else:
        belay.destroy()
    if since == "made again":
        belay.deploy(chain("A"))
    site.steps()
    belay("apply", "plan", code=1).says("stale", reason)
    assert site.steps() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda plan: plan[: len(plan) // 2],
        lambda plan: plan.replace(b"thing.sh create", b"thing.sh delete"),
        lambda plan: b"",
        lambda plan: b"\xff" + plan,
    ],
    ids=["cut", "edited", "empty", "binary"],
)
def test_a_damaged_plan_is_refused(belay, site, damage):
    belay.plan(chain("A"), "--out", "plan")
    plan = site.folder / "plan"
    plan.write_bytes(damage(plan.read_bytes()))
    belay("apply", "plan", code=1).says("damaged")
    assert site.steps() == []


@pytest.mark.parametrize("elsewhere", [OTHER_ACCOUNT, OTHER_REGION], ids=["account", "region"])
def test_a_plan_is_bound_to_its_account_and_region(belay, cloud, proxy, elsewhere):
    belay.plan({"Setting": parameter("/setting")}, "--out", "plan")
    belay("apply", "plan", *elsewhere, code=1).says("123456789012", "us-east-1")
    assert proxy.changes() == []
    belay("apply", "plan")
    assert cloud.parameters() == {"/setting": "1"}


def test_of_plans_from_one_serial_applied_at_once_only_one_runs(belay, site):
    belay.deploy(chain("A", "first"))
    site.steps()
    for racer in range(6):
        belay.plan(chain("A", racer), "--out", f"plan-{racer}")
    runs = [belay.start("apply", f"plan-{racer}") for racer in range(6)]
    assert sorted(run.finish(None).code for run in runs) == [0] + [1] * 5
    assert site.steps() == ["create-A"]
