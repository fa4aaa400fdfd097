"""`belay set`, which needs no server."""

import contextlib
import sqlite3

import pytest

from support.belay import ROOT
from support.site import chain
from support.templates import parameter, queue, sub

ACCOUNTS = ["111111111111", "222222222222", "333333333333"]
REGIONS = ["us-east-1", "eu-west-1"]
SPOTS = [(account, region) for region in REGIONS for account in ACCOUNTS]
EVERYWHERE = ("--accounts", ",".join(ACCOUNTS), "--regions", ",".join(REGIONS))
OLD = {"P": parameter("/p", "old"), "Q": queue(QueueName="old")}
NEW = {"P": parameter("/p", "new"), "Q": queue(QueueName="new"), "Added": parameter("/added")}


def deploying(belay, template, *args):
    return belay.start("set", "deploy", "base", belay.source(template), "--yes", *args)


def fleet(cloud):
    """Every thing in every spot, with what tells an original from one that was made again."""
    return [cloud.at(*spot).contents("sqs") | cloud.at(*spot).parameters() for spot in SPOTS]


def statuses(belay):
    return [instance["status"] for instance in belay.json("set", "show", "base")["instances"]]


def test_a_set_is_planned_deployed_checked_and_destroyed(belay, cloud):
    template = belay.source({"P": parameter("/p", sub("${AWS::Region}"))})
    plan = belay.json("set", "plan", "base", template, *EVERYWHERE, "--check", code=5)
    assert [len(group["instances"]) for group in plan["groups"]] == [3, 3]
    assert (belay.json("set", "list"), fleet(cloud)) == ([], [{}] * 6)
    belay("set", "deploy", "base", template, *EVERYWHERE, code=1).says("--yes")
    deploying(belay, template, *EVERYWHERE, "--max-concurrent", "100%").finish()
    assert fleet(cloud) == [{"/p": region} for _, region in SPOTS]
    deploying(belay, template).finish().says("No changes")
    belay("set", "show", "base").says("333333333333  current")
    belay("set", "drift", "base")
    cloud.at(*SPOTS[4]).ssm.delete_parameter(Name="/p")
    belay("set", "drift", "base", code=5).says("DRIFTED     222222222222 in eu-west-1", "DELETED P")
    belay("set", "destroy", "base", "--yes")
    assert (belay.json("set", "list"), fleet(cloud)) == ([], [{}] * 6)


def fail_the_last(proxy, then=lambda: None):
    """Refuses the sixth `/added`, which is the last instance's."""
    seen = []

    def rule(call):
        if call.action == "PutParameter" and "/added" in call.text:
            seen.append(call)
            if len(seen) == 6:
                then()
            if len(seen) >= 6:
                return call.error(403, "AccessDenied")
        return proxy.forward(call)

    proxy.rule = rule


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_atomic_rollout_whose_last_instance_fails_leaves_all_as_they_were(
    belay, cloud, proxy, is_killed
):
    deploying(belay, OLD, *EVERYWHERE).finish()
    before = fleet(cloud)
    fail_the_last(proxy, lambda: is_killed and run.process.kill())
    run = deploying(belay, NEW, "--atomic")
    if is_killed:
        run.finish(None)
        held = belay.json("set", "show", "base")["instances"][0]["stack"]
        belay(
            "destroy",
            held,
            "--yes",
            "--role-arn",
            "arn:aws:iam::111111111111:role/r",
            "--region",
            "eu-west-1",
            code=1,
        ).says("verdict")
        belay("recover", code=3)
    else:
        run.finish(3).says("every instance is as it was")
    assert (fleet(cloud), statuses(belay), belay.orphans()) == (before, ["CURRENT"] * 6, {})
    proxy.mend()
    deploying(belay, NEW, "--atomic", "--parallel-regions").finish()
    assert [sorted(things) for things in fleet(cloud)] == [["/added", "/p", "sqs new"]] * 6


@pytest.mark.on_each_store
def test_an_atomic_first_rollout_that_fails_leaves_nothing(belay, cloud, proxy):
    fail_the_last(proxy)
    deploying(belay, NEW, *EVERYWHERE, "--atomic").finish(3)
    assert (fleet(cloud), statuses(belay), belay.json("list")) == ([{}] * 6, [], [])


@pytest.mark.smoke
def test_a_rollout_is_stopped_from_another_process(belay, cloud, proxy):
    proxy.rule = lambda call: (
        call.throttled() if call.action == "PutParameter" else proxy.forward(call)
    )
    run = deploying(belay, OLD, *EVERYWHERE)
    run.await_saying("RUNNING")
    belay("set", "stop", "base")
    proxy.mend()
    run.finish(4).says("STOPPED")
    assert [bool(things) for things in fleet(cloud)] == [True] + [False] * 5


def test_a_module_gets_each_target_s_credentials(belay, cloud, tmp_path):
    module = tmp_path / "module"
    module.mkdir()
    variables = "$AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY $AWS_SESSION_TOKEN $AWS_REGION"
    script = f"echo {variables} >> {tmp_path}/seen"
    provisioner = f'provisioner "local-exec" {{ command = "{script}" }}'
    (module / "main.tf").write_text(f'resource "terraform_data" "it" {{\n{provisioner}\n}}\n')
    deploying(
        belay, module, "--accounts", ",".join(ACCOUNTS[:2]), "--regions", "eu-west-1"
    ).finish()
    seen = [line.split() for line in (tmp_path / "seen").read_text().splitlines()]
    assert [(cloud.account_of(key_id), region) for key_id, _secret, _token, region in seen] == [
        (each, "eu-west-1") for each in ACCOUNTS[:2]
    ]


def test_the_example_rolls_out(belay, cloud):
    deploying(belay, ROOT / "examples/stack-set/baseline.yaml", *EVERYWHERE, "--atomic").finish()
    assert statuses(belay) == ["CURRENT"] * 6
    assert cloud.at(*SPOTS[5]).parameters() == {"/baseline/log-group": "/baseline/audit"}


def test_a_rollout_of_a_machine_that_is_gone_is_taken_up_on_request(belay, cloud, site):
    site.hold("create-A")
    run = deploying(belay, chain("A"), "--accounts", ACCOUNTS[0], "--regions", "us-east-1")
    site.await_step("create-A")
    run.kill()
    site.release("create-A")
    # Nothing here can prove that a process on another machine has ended.
    with contextlib.closing(sqlite3.connect(belay.state)) as store, store:
        store.execute("UPDATE errands SET body = json_set(body, '$.starter.proof', 'elsewhere')")
    belay("recover", code=None).says("--any-host")
    assert statuses(belay) == ["OUTDATED"]
    belay("recover", "--any-host")
    assert (statuses(belay), site.things()) == (["CURRENT"], {"A": "1"})
