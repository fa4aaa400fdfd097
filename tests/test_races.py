"""One writer for each stack, and any number of stacks at once."""

import signal

from support.site import chain, thing
from support.templates import command
from support.waiting import until


def test_a_paused_owner_is_named_and_not_disturbed(belay, site):
    site.hold("create-B")
    owner = belay.deploying(chain("ABC"))
    site.await_step("create-B")
    # Paused in the middle of a write, it would hold SQLite's lock, which is not the subject here.
    with belay.store_locked():
        owner.process.send_signal(signal.SIGSTOP)
    pid = str(owner.process.pid)
    belay.deploy(chain("D"), code=1).says(pid)
    belay.destroy(code=1).says(pid)
    belay("recover", "app", "--rollback", code=1).says(pid)
    belay("recover").says(pid, "left alone")
    assert belay.show()["status"] == "CREATE_IN_PROGRESS"
    owner.process.send_signal(signal.SIGCONT)
    site.release()
    owner.finish()
    assert site.steps() == ["create-A", "create-B", "create-C"]


def test_of_twenty_racers_one_wins_and_the_rest_are_refused(belay, site):
    site.hold("create-A")
    runs = [belay.deploying(chain("AB", racer)) for racer in range(20)]
    until(lambda: sum(run.process.poll() is None for run in runs) <= 1, "the losers to leave")
    site.release()
    codes = [run.finish(None).code for run in runs]
    assert sorted(codes) == [0] + [1] * 19
    assert site.steps() == ["create-A", "create-B"]
    assert site.things() == dict.fromkeys("AB", str(codes.index(0)))
    assert belay.sql("PRAGMA integrity_check") == [("ok",)]


def test_twenty_racers_that_keep_trying_win_one_at_a_time(belay, tmp_path):
    def start(racer):
        enter = command(Create=f"mkdir inside && echo {racer} >>winners")
        leave = command(Create=f"rmdir inside # {racer}", DependsOn="Enter")
        return belay.deploying({"Enter": enter, "Leave": leave})

    waiting = range(20)
    while waiting:
        codes = {racer: run.finish(None).code for racer, run in [(n, start(n)) for n in waiting]}
        assert 0 in codes.values()
        assert set(codes.values()) <= {0, 1}
        waiting = [racer for racer, code in codes.items() if code]
    assert sorted(map(int, (tmp_path / "winners").read_text().split())) == list(range(20))
    assert sorted(each["serial"] for each in belay.json("history", "app")) == list(range(1, 21))
    assert belay.sql("PRAGMA integrity_check") == [("ok",)]


def test_twenty_racers_on_twenty_stacks_all_succeed(belay, site):
    names = [f"S{racer}" for racer in range(20)]
    for run in [belay.deploying({name: thing()}, stack=name) for name in names]:
        run.finish()
    assert site.things() == dict.fromkeys(names, "1")
    stacks = {stack["name"]: stack["status"] for stack in belay.json("list")}
    assert stacks == dict.fromkeys(names, "CREATE_COMPLETE")
    assert belay.sql("PRAGMA integrity_check") == [("ok",)]
