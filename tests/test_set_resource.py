"""The instances of an `AWS::CloudFormation::StackSet` resource commit with its stack."""

import pytest

from support.api import body
from support.families import actions_on, assert_at_rest, below, fill, messages, publish
from support.sets import EAST, REGIONS, WEST, A, B, holding_set
from support.site import thing
from support.templates import export, imported, parameter, queue, ref, resource, then_failing

CONSENT = "--allow-data-loss"
MAIN = "123456789012"
OLD = {"Jobs": queue(QueueName="jobs"), "Word": parameter("/word", "old")}
WORD = {"Word": parameter("/word", "new")}
BEFORE = [({"jobs": 1}, {"/word": "old"})] * 2

# Each update, and what the two regions hold once it has committed.
UPDATES = {
    "dropped-region": (
        holding_set(OLD | WORD, regions=[WEST]),
        [({}, {}), ({"jobs": 1}, {"/word": "new"})],
    ),
    "removed-queue": (holding_set(WORD), [({}, {"/word": "new"})] * 2),
    "replaced-queue": (
        holding_set({"Jobs": queue(QueueName="tasks"), **WORD}),
        [({"tasks": 0}, {"/word": "new"})] * 2,
    ),
}


def regions(cloud):
    places = [cloud.at(A, region) for region in REGIONS]
    return [(messages(place), place.parameters()) for place in places]


def deploy_and_fill(belay, cloud, template):
    belay.deploy(template)
    for region in REGIONS:
        fill(cloud.at(A, region), "jobs")


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("ending", ["commit", "failure", "kill-forward", "kill-back"])
def test_an_instance_loses_nothing_before_the_stacks_commit(belay, cloud, site, update, ending):
    new, after = UPDATES[update]
    deploy_and_fill(belay, cloud, {"Set": holding_set(OLD)})
    site.hold("create-Slow")
    run = belay.deploying({"Set": new, "Slow": thing(DependsOn="Set")}, CONSENT)
    site.await_step("create-Slow")
    assert [queues.get("jobs") for queues, _ in regions(cloud)] == [1, 1]

    if ending == "failure":
        site.fail("create-Slow")
    elif ending != "commit":
        run.kill()
        run = belay.start("recover", *["--rollback"] * (ending == "kill-back"))
    site.release()
    commits = ending in ("commit", "kill-forward")
    run.finish(0 if commits else 3)
    assert regions(cloud) == (after if commits else BEFORE)
    assert_at_rest(belay)
    belay.destroy()
    assert (regions(cloud), belay.json("list"), belay.orphans()) == ([({}, {})] * 2, [], {})


def test_a_set_in_a_child_waits_for_the_roots_commit(belay, cloud):
    deploy_and_fill(belay, cloud, below(belay, {"Set": holding_set(OLD)}, 1))
    new, after = UPDATES["removed-queue"]
    root = below(belay, {"Set": new}, 1)
    belay.deploy(then_failing(root), CONSENT, code=3)
    assert regions(cloud) == BEFORE
    belay.deploy(root, CONSENT)
    assert regions(cloud) == after


def test_a_failure_in_one_instance_restores_the_others(belay, cloud, proxy):
    deploy_and_fill(belay, cloud, {"Set": holding_set(OLD)})
    proxy.rule = lambda call: (
        call.error(403, "AccessDenied")
        if call.action == "PutParameter" and call.region == WEST and '"new"' in call.text
        else proxy.forward(call)
    )
    belay.deploy({"Set": holding_set(WORD)}, CONSENT, code=3).says("AccessDenied")
    assert regions(cloud) == BEFORE
    assert_at_rest(belay)


def test_an_account_that_a_failed_update_added_is_left_empty(belay, cloud):
    deploy_and_fill(belay, cloud, {"Set": holding_set(OLD)})
    belay.deploy(then_failing({"Set": holding_set(OLD, accounts=[B])}), CONSENT, code=3)
    assert regions(cloud) == BEFORE
    assert [cloud.at(B, region).contents("sqs", "ssm") for region in REGIONS] == [{}, {}]
    shown = belay.json("set", "show", "base")["instances"]
    assert [(each["account"], each["status"]) for each in shown] == [(A, "CURRENT")] * 2


def test_the_plan_lists_each_instances_changes(belay, cloud, proxy):
    belay.deploy({"Set": holding_set(OLD)})
    proxy.changes()
    new = {"Set": UPDATES["dropped-region"][0]}
    plan = belay.plan(new, "--json").json
    assert actions_on("Jobs", plan) == ["delete"]
    assert sorted(actions_on("Word", plan)) == ["delete", "update"]
    belay.plan(new).says(A, EAST, WEST, "delete Jobs", '"old" -> "new"')
    assert proxy.changes() == []


def test_a_template_that_changes_in_s3_after_the_review_is_not_used(belay, cloud):
    def stack(template):
        holder = holding_set(template)
        del holder["Properties"]["TemplateBody"]
        holder["Properties"]["TemplateURL"] = publish(cloud, "instance", body(template))
        return {"Set": holder}

    belay.plan(stack(OLD), "--out", "plan")
    stack({"Other": parameter("/other")})
    belay("apply", "plan")
    assert regions(cloud) == [({"jobs": 0}, {"/word": "old"})] * 2

    belay.plan(stack(OLD | WORD), "--out", "plan")
    stack(WORD)
    belay("apply", "plan")
    assert regions(cloud) == [({"jobs": 0}, {"/word": "new"})] * 2


@pytest.mark.parametrize("added", ["instance", "resource"])
def test_a_saved_plan_deletes_nothing_that_the_set_has_gained_since(belay, cloud, added):
    own, regions = {"Own": parameter("/own")}, [EAST] if added == "instance" else REGIONS
    belay.deploy(own | {"Set": holding_set(WORD, regions=regions)})
    belay.plan(own, "--out", "plan")
    [name] = [each["name"] for each in belay.json("set", "list")]
    belay("set", "deploy", name, belay.source(OLD), "--accounts", A, "--regions", WEST, "--yes")
    belay("apply", "plan", code=1).says("stale", "stack set instance")
    assert messages(cloud.at(A, WEST)) == {"jobs": 0}


def test_a_set_with_a_late_property_keeps_its_reviewed_template(belay, cloud):
    held = holding_set(WORD, regions=[EAST])
    del held["Properties"]["TemplateBody"]
    late = {"TemplateURL": publish(cloud, "set", WORD), "Description": ref("Topic")}
    held["Properties"] |= late
    belay.plan({"Topic": resource("AWS::SNS::Topic"), "Set": held}, "--out", "plan")
    publish(cloud, "set", OLD)
    belay("apply", "plan")
    assert cloud.at(A, EAST).parameters() == {"/word": "new"}


def test_an_instance_whose_export_is_in_use_is_not_removed(belay, cloud):
    exporting = {"Resources": WORD, "Outputs": {"Word": export("word", "x")}}
    own = {"Own": parameter("/own")}
    belay.deploy(own | {"Set": holding_set(exporting, accounts=[MAIN])})
    belay.deploy({"Copy": parameter("/copy", imported("word"))}, stack="user")
    before = cloud.parameters()
    belay.destroy(code=1).says("in use by user")
    dropped = own | {"Set": holding_set(exporting, accounts=[MAIN], regions=[WEST])}
    belay.deploy(dropped, code=1).says("in use by user")
    assert cloud.parameters() == before
