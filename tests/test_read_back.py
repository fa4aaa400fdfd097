"""A rollback goes back to what was there, and says what it has seen."""

import json

import pytest

from support.families import below
from support.site import thing
from support.templates import queue, then_failing


def jobs(timeout):
    return {"Jobs": queue(QueueName="jobs", VisibilityTimeout=timeout)}


def url(cloud):
    return cloud.sqs.get_queue_url(QueueName="jobs")["QueueUrl"]


def timeout(cloud):
    found = cloud.sqs.get_queue_attributes(QueueUrl=url(cloud), AttributeNames=["All"])
    return int(found["Attributes"]["VisibilityTimeout"])


def change_by_hand(cloud):
    cloud.sqs.set_queue_attributes(QueueUrl=url(cloud), Attributes={"VisibilityTimeout": "900"})


@pytest.mark.parametrize("depth", [0, 2])
def test_a_rollback_restores_a_change_made_by_hand(belay, cloud, depth):
    belay.deploy(below(belay, jobs(30), depth))
    change_by_hand(cloud)
    result = belay.deploy(then_failing(below(belay, jobs(60), depth)), "--json", code=3).json
    assert timeout(cloud) == 900
    assert (result["verified"], result["differences"]) == (True, [])


def test_the_reading_survives_a_kill(belay, cloud, site):
    belay.deploy(jobs(30))
    change_by_hand(cloud)
    site.hold("create-Slow")
    run = belay.deploying(jobs(60) | {"Slow": thing(DependsOn="Jobs")})
    site.await_step("create-Slow")
    run.kill()
    site.release()
    belay("recover", "app", "--rollback", "--yes", code=3)
    assert timeout(cloud) == 900


def test_a_commit_ends_the_reading(belay, cloud):
    belay.deploy(jobs(30))
    change_by_hand(cloud)
    belay.deploy(jobs(60))
    belay.deploy(then_failing(jobs(90)), code=3)
    assert timeout(cloud) == 60


@pytest.mark.parametrize("depth", [0, 1])
def test_a_restore_that_did_not_take_needs_attention(belay, cloud, proxy, depth):
    def swallow_the_undo(call):
        if call.action == "SetQueueAttributes":
            call.request.body = call.request.body.replace(b'"30"', b'"60"')
        return proxy.forward(call)

    belay.deploy(below(belay, jobs(30), depth))
    proxy.rule = swallow_the_undo
    result = belay.deploy(then_failing(below(belay, jobs(60), depth)), "--json", code=4).json
    assert timeout(cloud) == 60
    assert result["verified"] is False
    [difference] = result["differences"]
    assert difference["logical_id"] == "Child/" * depth + "Jobs"
    assert difference["path"] == ["VisibilityTimeout"]
    assert json.dumps([difference["before"], difference["now"]]).replace('"', "") == "[30, 60]"


def test_a_command_cannot_be_read_back(belay, site):
    belay.deploy({"A": thing(1)})
    result = belay.deploy(then_failing({"A": thing(2)}), "--json", code=3).json
    assert (result["verified"], result["differences"]) == (False, [])
