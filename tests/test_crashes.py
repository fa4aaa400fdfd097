"""`kill -9`, lost replies and throttling, planted between belay and moto."""

import random
import signal

import pytest

from support.cloud import OTHER_ACCOUNT, likeness
from support.crashes import each_crash, first_sightings, nth, run_killing
from support.every_type import every_type, parts
from support.templates import parameter, then_failing

each_service = pytest.mark.parametrize("services", parts(1), ids=lambda services: services[0])


def crash_throughout(belay, proxy, *args):
    """Kills the command, and then each recovery, at its first new call. The last one's result."""
    is_new = first_sightings()
    result, kills = run_killing(belay, proxy, is_new, *args), 0
    while result.code == -signal.SIGKILL:
        result, kills = run_killing(belay, proxy, is_new, "recover"), kills + 1
        assert kills < 200, "recovery makes no headway"
    assert kills >= len(every_type(1))
    assert belay.orphans() == {}
    return result


def likeness_of(belay, cloud, template, *services):
    belay.deploy(template)
    whole = likeness(cloud.contents(*services))
    cloud.reset()
    belay.lose_state()
    return whole


@pytest.mark.slow
def test_a_create_and_a_destroy_killed_after_every_call_are_finished(belay, cloud, proxy):
    whole = likeness_of(belay, cloud, every_type(1))
    assert crash_throughout(belay, proxy, "deploy", "app", belay.source(every_type(1))).code == 0
    assert likeness(cloud.contents()) == whole
    assert crash_throughout(belay, proxy, "destroy", "app").code == 0
    assert cloud.contents() == {}


@pytest.mark.slow
def test_an_update_and_its_cleanup_killed_after_every_call_are_finished(belay, cloud, proxy):
    whole = likeness_of(belay, cloud, every_type(2))
    belay.deploy(every_type(1))
    assert crash_throughout(belay, proxy, "deploy", "app", belay.source(every_type(2))).code == 0
    assert likeness(cloud.contents()) == whole


@pytest.mark.slow
def test_a_failing_create_killed_after_every_call_leaves_nothing(belay, cloud, proxy):
    source = belay.source(then_failing(every_type(1)))
    assert crash_throughout(belay, proxy, "deploy", "app", source).code == 3
    assert cloud.contents() == {}


@pytest.mark.slow
def test_a_failing_update_killed_after_every_call_leaves_the_old_stack(belay, cloud, proxy):
    belay.deploy(every_type(1))
    before = cloud.contents()
    source = belay.source(then_failing(every_type(2)))
    assert crash_throughout(belay, proxy, "deploy", "app", source).code == 3
    assert cloud.contents() == before


@each_service
def test_a_create_can_be_turned_back_wherever_it_was_killed(belay, cloud, proxy, services):
    source = belay.source(parts(1)[services])
    for point in each_crash(belay, proxy, lambda: None, "deploy", "app", source):
        belay("recover", "--rollback", code=3)
        assert cloud.contents(*services) == {}, point
    assert belay.orphans() == {}


@each_service
def test_an_update_turned_back_ends_whole_wherever_it_was_killed(belay, cloud, proxy, services):
    old, new = parts(1)[services], parts(2)[services]
    whole = likeness_of(belay, cloud, new, *services)
    source, before = belay.source(new), {}

    def prepare():
        belay.deploy(old)
        before.clear()
        before.update(cloud.contents(*services))

    for point in each_crash(belay, proxy, prepare, "deploy", "app", source):
        is_committed = "CLEANUP" in belay.show()["status"]
        belay("recover", "--rollback", code=0 if is_committed else 3)
        if is_committed:
            assert likeness(cloud.contents(*services)) == whole, point
        else:
            assert cloud.contents(*services) == before, point
    assert belay.orphans() == {}


@pytest.mark.parametrize("command", ["deploy", "destroy"])
@pytest.mark.smoke
def test_the_next_command_finishes_a_killed_one_before_its_own_work(belay, cloud, proxy, command):
    run_killing(belay, proxy, nth(1), "deploy", "app", belay.source(parts(1)["ssm",]))
    assert cloud.parameters() == {"/app/setting": "1"}
    if command == "deploy":
        belay.deploy({"Other": parameter("/other")}).says("interrupted")
    else:
        belay.destroy().says("interrupted")
    assert cloud.parameters() == ({"/other": "1"} if command == "deploy" else {})


def test_recovery_with_another_accounts_credentials_is_refused(belay, cloud, proxy):
    run_killing(belay, proxy, nth(1), "deploy", "app", belay.source(parts(1)["ssm",]))
    proxy.changes()
    belay("recover", "app", "--rollback", *OTHER_ACCOUNT, code=1).says("999999999999")
    assert proxy.changes() == []
    belay("recover", "app", "--rollback", code=3)
    assert cloud.parameters() == {}


def assert_life_goes_as_without_faults(belay, cloud, proxy, rule):
    whole = likeness_of(belay, cloud, every_type(2))
    proxy.rule = rule
    belay.deploy(every_type(1))
    belay.deploy(every_type(2))
    assert likeness(cloud.contents()) == whole
    belay.destroy()
    assert cloud.contents() == {}
    assert belay.orphans() == {}


@pytest.mark.slow
def test_lost_replies_make_no_duplicate(belay, cloud, proxy):
    is_new, lost = first_sightings(), []

    def lose_first_reply(call):
        reply = proxy.forward(call)
        return lost.append(call) if call.changes and is_new(call) else reply

    assert_life_goes_as_without_faults(belay, cloud, proxy, lose_first_reply)
    assert len(lost) > 2 * len(every_type(1))


def test_deployments_succeed_with_30_percent_of_calls_throttled(belay, cloud, proxy):
    dice, throttled = random.Random(1), []

    def throttle(call):
        if dice.random() >= 0.3:
            return proxy.forward(call)
        throttled.append(call)
        return call.throttled()

    assert_life_goes_as_without_faults(belay, cloud, proxy, throttle)
    assert len(throttled) > 30
