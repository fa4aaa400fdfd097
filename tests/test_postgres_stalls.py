"""Servers that are paused at the worst moment, and databases that keep others waiting."""

import contextlib
import signal
import sqlite3
import threading

import psutil
import pytest

from support.api import Api, body, pairs
from support.loopback import Request
from support.sets import EAST, SET, TEMPLATE, A, ended, words
from support.templates import queue, value
from support.waiting import PATIENCE, until


@pytest.fixture
def store():
    return "postgres"


def test_a_late_call_of_a_paused_server_becomes_an_orphan(belay, cloud, proxy):
    paused, may_land = Api(belay, lease=2), threading.Event()

    def rule(call):
        if call.action != "CreateQueue":
            return proxy.forward(call)
        proxy.mend()
        has_answered.wait(PATIENCE)
        paused.run.process.send_signal(signal.SIGSTOP)
        is_paused.set()
        # The proxy answers one call at a time, and the other server's must pass this one.
        proxy.turn.release()
        may_land.wait(PATIENCE)
        proxy.turn.acquire()
        return proxy.forward(call)

    is_paused, has_answered, proxy.rule = threading.Event(), threading.Event(), rule
    paused.create_stack(StackName="app", TemplateBody=body({"Q": queue()}))
    has_answered.set()
    assert is_paused.wait(PATIENCE)
    other = Api(belay)
    other.run.await_saying("interrupted create of `app`")
    other.settled(status="CREATE_COMPLETE")
    other.delete()
    may_land.set()
    until(lambda: cloud.sqs.list_queues().get("QueueUrls"), "the late call to land")
    paused.run.process.send_signal(signal.SIGCONT)
    until(lambda: "Q" in belay.orphans(), "the orphan to be listed")


def test_a_paused_server_begins_nothing_for_a_target_that_it_has_lost(belay, cloud, proxy):
    paused, is_paused = Api(belay, "--no-auth", lease=2), threading.Event()

    def rule(call):
        if call.service == "lambda" and not is_paused.is_set():
            has_answered.wait(PATIENCE)
            paused.run.process.send_signal(signal.SIGSTOP)
            is_paused.set()
        return proxy.forward(call)

    has_answered, proxy.rule = threading.Event(), rule
    paused.create_stack_set(TemplateBody=body(TEMPLATE), Parameters=pairs(Word="old"), **SET)
    started = paused.create_stack_instances(Accounts=[A], Regions=[EAST], **SET)
    has_answered.set()
    assert is_paused.wait(PATIENCE)
    other = Api(belay)
    ended(other, started)
    ended(
        other, other.update_stack_set(UsePreviousTemplate=True, Parameters=pairs(Word="new"), **SET)
    )
    paused.run.process.send_signal(signal.SIGCONT)
    paused.run.await_saying("another worker has taken its target over")
    assert words(cloud, [A]) == ["new"]


def test_a_silent_database_stops_neither_the_server_nor_its_stopping(belay, database):
    server = Api(belay, "--no-auth")
    postmaster = psutil.Process(
        int((database.folder / "data/postmaster.pid").read_text().split()[0])
    )
    silenced = [postmaster, *postmaster.children()]
    for process in silenced:
        process.suspend()
    try:
        assert Request("GET", "/healthz").send(server.port).status == 503
        assert Request("GET", "/console/style.css").send(server.port).status == 200
        server.run.process.terminate()
        server.run.finish()
    finally:
        for process in silenced:
            process.resume()


@pytest.mark.slow
def test_a_copy_outlasts_a_destination_that_keeps_it_waiting(belay, database, tmp_path):
    belay.deploy({"V": value("1")})
    belay("store", "copy", backup := tmp_path / "backup.db")
    idle = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
    idle += " AND now() - state_change > '9s'"
    with contextlib.closing(sqlite3.connect(backup)) as other:
        other.execute("BEGIN IMMEDIATE")
        run = belay.start("store", "copy", backup)
        until(
            lambda: database.sql(belay.env["BELAY_STATE"], idle),
            "longer than a transaction may idle",
        )
    run.finish()
