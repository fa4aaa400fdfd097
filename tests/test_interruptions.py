"""Signals, closed pipes, a full disk, and the commands that a dead belay leaves running."""

import itertools
import os
import signal

import pytest

from support.belay import is_running
from support.site import chain, thing
from support.templates import command, file
from support.waiting import until

WHOLE = {"A": "1", "B": "1", "C": "1"}


@pytest.fixture
def midway(belay, site):
    """A deployment of A, B and C that is in the middle of B."""
    site.hold("create-B")
    # Under `nohup`, or in the background, belay would inherit signals that are ignored.
    run = belay.deploying(chain("ABC"), under=("env", "--default-signal"))
    site.await_step("create-B")
    return run


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
@pytest.mark.smoke
def test_a_signal_awaits_running_steps_and_rolls_back(site, midway, stop):
    # To the whole group, as a terminal sends it.
    os.killpg(midway.process.pid, stop)
    midway.await_saying("stopping")
    site.release()
    midway.finish(3)
    assert site.steps() == ["create-A", "create-B", "delete-B", "delete-A"]
    assert site.things() == {}


def test_a_second_signal_leaves_at_once_and_recovery_goes_back(belay, site):
    site.hold("create-Slow", "create-Quick")
    run = belay.deploying({"Slow": thing(), "Quick": thing()})
    site.await_step("create-Slow")
    site.await_step("create-Quick")
    run.process.send_signal(signal.SIGINT)
    run.await_saying("stopping")
    # Once a later event is in the journal, so is the stop.
    site.release("create-Quick")
    run.await_saying("CREATE_COMPLETE")
    run.process.send_signal(signal.SIGINT)
    run.finish(4).says("belay recover")
    belay("recover", code=3)
    assert site.things() == {}
    until(lambda: not belay.survivors(), "the held command to be gone")


def test_a_hangup_is_just_a_crash(belay, site, midway):
    os.killpg(midway.process.pid, signal.SIGHUP)
    midway.finish(-signal.SIGHUP)
    site.release()
    belay("recover")
    assert site.things() == WHOLE


def test_a_command_that_finished_after_the_crash_is_not_run_again(belay, site, midway):
    midway.kill()
    site.release()
    until(lambda: not belay.survivors(), "the command to finish")
    belay("recover")
    assert site.steps() == ["create-A", "create-B", "create-C"]


@pytest.mark.smoke
def test_a_command_left_running_is_ended_before_anything_is_undone(belay, site, midway):
    leftover = site.await_step("create-B")
    midway.kill()
    assert is_running(leftover)
    site.hold("delete-B")
    recovery = belay.start("recover", "--rollback")
    site.await_step("delete-B")
    assert not is_running(leftover)
    site.release()
    recovery.finish(3)
    assert site.steps() == ["create-A", "delete-B", "delete-A"]


def test_a_timeout_ends_the_commands_whole_process_group(belay, tmp_path):
    slow = command(Create="sleep 600 & echo $! >pid; wait", Delete=":", TimeoutSeconds=1)
    belay.deploy({"Slow": slow}, code=3)
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(("failing", "code", "things"), [((), 0, WHOLE), (("create-C",), 3, {})])
def test_closed_pipes_change_no_outcome(belay, site, failing, code, things):
    site.fail(*failing)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        belay.deploying(chain("ABC"), "--json", stdout=closed, stderr=closed).finish(code)
        belay("events", "app", stdout=closed)
    assert site.things() == things


def test_a_disk_that_fills_up_at_any_point_is_just_a_crash(belay, tmp_path):
    names = [f"F{at}" for at in range(6)]
    files = {name: file(f"{name}.txt", DependsOn=names[:at]) for at, name in enumerate(names)}
    codes = set()
    for blocks in itertools.count(16, 96):
        limited = ("sh", "-c", f'trap "" XFSZ; ulimit -f {blocks}; exec "$@"', "sh")
        result = belay.deploying(files, under=limited).finish(None)
        codes.add(result.code)
        if result.code == 0:
            break
        if result.code == 4:
            result.says("belay recover")
        if "there is no store" in belay("recover", code=None).err:
            # The disk was full before the store could be made.
            assert (result.code, list(tmp_path.glob("F*.txt"))) == (1, [])
            continue
        belay("recover")
        made = sorted(tmp_path.glob("F*.txt"))
        assert len(made) == (6 if result.code == 4 else 0), result.err
        assert belay.sql("PRAGMA integrity_check") == [("ok",)]
        belay.destroy()
        assert not any(tmp_path.glob("*F?.txt*"))
        belay.lose_state()
    assert codes == {0, 1, 4}


def test_rolling_back_an_interrupted_destroy_deletes_no_more(belay, site):
    belay.deploy(chain("ABC"))
    site.hold("delete-C")
    run = belay.start("destroy", "app", "--yes")
    site.await_step("delete-C")
    run.kill()
    belay("rollback", "app", "--yes", code=4)
    assert {"A", "B"} <= site.things().keys()
