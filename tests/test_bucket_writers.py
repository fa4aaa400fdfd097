"""Runners that share nothing but a bucket, judged by the cloud."""

import json
import random
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import pairwise

import pytest

from support.belay import Belay
from support.bucket import is_commit
from support.templates import command, parameter, queue, ref, value
from support.waiting import until

pytestmark = pytest.mark.parametrize("store", ["s3"])


def runner(belay, name):
    """Another machine, with a home and a name of its own."""
    (belay.folder / name).mkdir()
    other = Belay(belay.binary, belay.folder / name, belay.env["AWS_ENDPOINT_URL"])
    other.env = belay.env | {"HOME": str(other.home), "BELAY_HOST": name}
    return other


def misbehave(bucket, seed):
    """A third of the writes go wrong: before they land, after it, or by landing late."""
    dice, late = random.Random(seed), []

    def rule(call):
        while late and dice.random() < 0.3:
            bucket.forward(late.pop(0))
        if call.request.method != "PUT":
            return (
                call.error(500, "InternalError") if dice.random() < 0.02 else bucket.forward(call)
            )
        mishap = dice.randrange(15)
        if mishap < 2:
            bucket.forward(call)
        if mishap == 2:
            late.append(call)
        errors = {1: (500, "InternalError"), 3: (409, "ConditionalRequestConflict")}
        errors[4] = (500, "InternalError")
        if mishap in errors:
            return call.error(*errors[mishap])
        return None if mishap < 5 else bucket.forward(call)

    bucket.rule = rule


@pytest.mark.slow
@pytest.mark.parametrize("stacks", [1, 8])
def test_eight_runners_race_through_lost_replies_and_kills(belay, bucket, cloud, proxy, stacks):
    """Queues get new names, so one that was made twice would show."""
    belay.env["BELAY_LEASE_SECONDS"] = "6"
    runners, victims, kills = [runner(belay, f"r{number}") for number in range(8)], set("146"), []

    def rule(call):
        reply = proxy.forward(call)
        number = json.loads(call.text)["Value"] if call.action == "PutParameter" else None
        if number in victims:
            victims.remove(number)
            kills.append(runners[int(number)].runs[-1].kill())
        return reply

    def work(number):
        name, own = f"s{number % stacks}", runners[number]
        template = {
            "Q": queue(),
            "A": parameter(f"/{name}/a", str(number)),
            "B": parameter(f"/{name}/b", {"Fn::GetAtt": ["A", "Value"]}),
        }
        for _ in range(200):
            ended = own.deploying(template, stack=name).finish(None)
            if ended.code == 0:
                return
            assert ended.code in (1, -signal.SIGKILL), ended.err
            shutil.rmtree(own.home)
            own.env["BELAY_HOST"] += "x"
            until(
                lambda: not any(it["owner"] for it in own.json("list") if it["name"] == name), name
            )
        raise AssertionError(ended.err)

    proxy.rule = rule
    misbehave(bucket, stacks)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    bucket.rule = bucket.forward
    made = Counter(call.text for call in proxy.changes() if call.action == "CreateQueue")
    assert len(kills) == 3
    assert len(made) == len(cloud.sqs.list_queues()["QueueUrls"]) == stacks
    held = cloud.parameters()
    assert len(held) == 2 * stacks
    for name in (f"s{number}" for number in range(stacks)):
        assert held[f"/{name}/a"] == held[f"/{name}/b"]
        history = belay.json("history", name)
        assert [it["serial"] for it in history] == list(range(1, len(history) + 1))
        assert len(history) >= 8 // stacks
        assert all(a["ended"] <= b["started"] for a, b in pairwise(history))
        belay.destroy(stack=name)
    assert cloud.contents() == {}


def test_no_call_is_made_while_its_intent_cannot_be_stored(belay, bucket, cloud, proxy):
    refused = []

    def rule(call):
        if is_commit(call) and cloud.parameters():
            return refused.append(call) or call.error(503, "SlowDown")
        return bucket.forward(call)

    bucket.rule = rule
    run = belay.deploying({"A": parameter("/a"), "B": parameter("/b", ref("A"))})
    run.await_saying("no new call starts until it is back")
    assert cloud.parameters() == {"/a": "1"}
    bucket.rule = bucket.forward
    run.finish()
    assert cloud.parameters() == {"/a": "1", "/b": "/a"}


def test_a_stalled_writer_that_wakes_decides_nothing(belay, bucket, cloud, proxy):
    """Its write hangs on the way, and arrives after another runner has rolled the stack back."""
    belay.env["BELAY_LEASE_SECONDS"] = "2"
    other, hanging = runner(belay, "other"), []

    def rule(call):
        if is_commit(call) and cloud.parameters() and not hanging:
            run.process.send_signal(signal.SIGSTOP)
            return hanging.append(call)
        return bucket.forward(call)

    bucket.rule = rule
    run = belay.deploying({"A": parameter("/a"), "B": parameter("/b", ref("A"))})
    until(lambda: hanging, "the write to hang")
    until(lambda: not other.json("list")[0]["owner"], "the lease to run out")
    other("recover", "app", "--rollback", code=3)
    history = other.json("history", "app")
    assert bucket.forward(hanging[0]).status == 412
    run.process.send_signal(signal.SIGCONT)
    run.finish(4).says("another process has taken the stack over")
    assert (cloud.parameters(), other.json("history", "app")) == ({}, history)


def test_leases_run_on_the_buckets_clock(belay, bucket, cloud, proxy):
    """By this machine's clock the frozen runner's lease is long over."""
    belay.env["BELAY_LEASE_SECONDS"] = "3600"
    other, time = runner(belay, "other"), [1_000_000_000]
    frozen = []

    def dated(call):
        reply = bucket.forward(call)
        reply.headers = {k: v for k, v in reply.headers.items() if k.lower() != "date"}
        reply.headers["Date"] = formatdate(time[0], usegmt=True)
        return reply

    def fatal(call):
        if call.changes and not frozen:
            frozen.append(run.process.send_signal(signal.SIGSTOP))
        return proxy.forward(call)

    bucket.rule, proxy.rule = dated, fatal
    belay.env["BELAY_HOST"] = "first"
    run = belay.deploying({"A": parameter("/a")})
    until(lambda: cloud.parameters(), "the call to land")
    assert other.json("list")[0]["owner"]["host"] == "first"
    time[0] += 3700
    other("recover", "app")
    assert (cloud.parameters(), other.show()["status"]) == ({"/a": "1"}, "CREATE_COMPLETE")


@pytest.mark.slow
def test_the_store_prunes_and_compacts_itself(belay, bucket):
    dice, made = random.Random(1), set()
    for _ in range(62):
        belay.deploy({"V": value(last := dice.randbytes(20_000).hex())})
        made |= set(bucket.objects())
    assert len(bucket.objects()) <= 18 < len(made)
    fresh = runner(belay, "fresh")
    assert len(fresh.json("history", "app")) == 62
    assert not fresh.changes({"V": value(last)})
    fresh("rollback", "app", "--to", 11, "--yes", code=1).says("no revision 11")
    fresh("rollback", "app", "--to", 12, "--yes")


def test_an_operation_waits_out_a_bucket_that_answers_nothing(belay, bucket, cloud):
    belay.env["BELAY_LEASE_SECONDS"] = "4"
    gate = command(Create="touch in; until [ -e go ]; do sleep .1; done", Delete=":")
    run = belay.deploying({"G": gate, "A": parameter("/a", DependsOn="G")})
    until((belay.folder / "in").exists, "the gate")
    bucket.rule = lambda call: call.error(500, "InternalError")
    belay("list", code=1).says("cannot be reached")
    (belay.folder / "go").touch()
    run.await_saying("no new call starts until it is back")
    assert cloud.parameters() == {}
    bucket.rule = bucket.forward
    run.finish()
    assert cloud.parameters() == {"/a": "1"}


def test_a_slow_upload_gets_a_turn_between_heartbeats(belay, bucket, cloud, invariants):
    """Naming a KMS key uploads the whole store, which here takes until a heartbeat has tried."""
    invariants.may_use("kms", because="it only encrypts and decrypts")
    belay.env["BELAY_LEASE_SECONDS"] = "2"
    gate = command(Create="touch in; until [ -e go ]; do sleep .1; done", Delete=":")
    run, uploads = belay.deploying({"G": gate}), []
    until((belay.folder / "in").exists, "the gate")

    def rule(call):
        if call.request.method == "PUT" and "/log/" in call.action:
            uploads.append(call)
            others = len(bucket.calls) + 2
            bucket.turn.release()
            until(lambda: len(bucket.calls) >= others, "the other writer")
            bucket.turn.acquire()
        return bucket.forward(call)

    bucket.rule = rule
    belay("store", "init", "--kms-key", cloud.kms.create_key()["KeyMetadata"]["Arn"])
    assert len(uploads) >= 2
    (belay.folder / "go").touch()
    run.finish()
