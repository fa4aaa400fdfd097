"""A prepared member follows its holder's verdict, however late, and nothing else starts on it."""

import signal
from dataclasses import dataclass

import pytest
from botocore.exceptions import ClientError

from support.api import Api, body
from support.belay import Run
from support.cloud import HOME_ACCOUNT
from support.crashes import run_killing
from support.families import assert_at_rest, child_of
from support.samples import made_by, versioned
from support.sets import ACCOUNTS, EAST, REGIONS, WEST, A, C
from support.site import thing
from support.templates import nested, parameter, ref, then_failing
from support.waiting import until

KEPT = parameter("/kept", DeletionPolicy="Retain")


def member_at(version):
    return made_by(versioned("member", version)) | {"/kept": "1"}


@dataclass
class Waiting:
    """`member` has a retained orphan, and has done version 2 but for the commit."""

    member: str
    holder: Run


def prepare(belay, site, member, update):
    (belay.folder / "state.json").write_text(belay("state", "pull", member).out)
    site.hold("create-Slow")
    run = update()
    site.await_step("create-Slow")
    until(lambda: belay.show(member)["pending"], "the member to wait")
    return Waiting(member, run)


def child(belay, site, fails=False):
    def root(resources):
        return {"Child": nested(belay.source(resources))}

    belay.deploy(root(versioned("member", 1) | {"Kept": KEPT}))
    belay.deploy(root(versioned("member", 1)))
    new = versioned("member", 2)
    if fails:
        # It fails only once `Slow` runs, which the rollback then has to wait for.
        new = then_failing(new)
        new["Last"]["Properties"]["Create"] = (
            "until [ -e begun/create-Slow ]; do sleep 0.02; done; exit 1"
        )
    return prepare(
        belay, site, child_of(belay), lambda: belay.deploying(root(new) | {"Slow": thing()})
    )


def failed_child(belay, site):
    return child(belay, site, fails=True)


def instance(belay, site):
    def rolling_out(resources):
        conditions = {
            "IsEast": {"Fn::Equals": [ref("AWS::Region"), EAST]},
            "IsWest": {"Fn::Equals": [ref("AWS::Region"), WEST]},
        }
        source = belay.source({"Conditions": conditions, "Resources": resources})
        targets = ("--accounts", HOME_ACCOUNT, "--regions", ",".join(REGIONS))
        return belay.start("set", "deploy", "base", source, *targets, "--atomic", "--yes")

    rolling_out(versioned("member", 1) | {"Kept": KEPT | {"Condition": "IsEast"}}).finish()
    rolling_out(versioned("member", 1)).finish()
    [member] = [each["name"] for each in belay.json("list") if each["region"] == EAST]
    new = versioned("member", 2)
    new["Slow"] = thing(Condition="IsWest", DependsOn=list(new))
    return prepare(belay, site, member, lambda: rolling_out(new))


def try_every_command(belay, proxy, member):
    proxy.changes()
    for args in [
        ("sweep", member, "--retained"),
        ("sweep", "--retained"),
        ("orphans", "dismiss", member, "Kept"),
        ("state", "push", member, "state.json", "--force"),
        ("deploy", member, belay.source({"Other": parameter("/other")})),
        ("destroy", member),
        ("rollback", member),
        ("rollback", member, "--to", 1),
    ]:
        belay(*args, "--yes", code=1).says(member)
    assert (proxy.changes(), belay.orphans()["Kept"]) == ([], "retained")


def assert_ends_at(version, belay, cloud):
    assert cloud.parameters() == member_at(version)
    if belay.json("set", "list"):
        assert cloud.at(HOME_ACCOUNT, WEST).parameters() == made_by(versioned("member", version))
    assert_at_rest(belay)
    belay("sweep", "--retained", "--yes")
    assert cloud.parameters() == made_by(versioned("member", version))


@pytest.mark.parametrize(
    ("kind", "version"), [(child, 2), (child, 1), (failed_child, 1), (instance, 2), (instance, 1)]
)
@pytest.mark.parametrize("is_killed", [False, True], ids=["live", "killed"])
def test_no_command_starts_on_a_member_that_waits(
    belay, cloud, proxy, site, kind, version, is_killed
):
    waiting = kind(belay, site)
    if is_killed:
        waiting.holder.kill()
    try_every_command(belay, proxy, waiting.member)
    if version == 1 and kind is not failed_child:
        site.fail("create-Slow")
    site.release()
    (belay.start("recover") if is_killed else waiting.holder).finish(0 if version == 2 else 3)
    assert_ends_at(version, belay, cloud)


@pytest.mark.parametrize("kind", [child, instance])
def test_no_api_call_starts_on_a_member_that_waits(belay, cloud, proxy, site, kind):
    waiting, api = kind(belay, site), Api(belay)
    other = {"TemplateBody": body({"Other": parameter("/other")})}
    proxy.changes()
    for call, more in [
        (api.update_stack, other),
        (api.create_change_set, other | {"ChangeSetName": "other"}),
        (api.delete_stack, {}),
        (api.rollback_stack, {}),
        (api.continue_update_rollback, {}),
        (api.cancel_update_stack, {}),
    ]:
        with pytest.raises(ClientError, match="ValidationError"):
            call(StackName=waiting.member, **more)
    assert proxy.changes() == []
    site.release()
    waiting.holder.finish()
    assert_ends_at(2, belay, cloud)


def rollout(belay, version):
    targets = ("--accounts", ",".join(ACCOUNTS), "--regions", EAST, "--atomic")
    return "set", "deploy", "base", belay.source(versioned("base", version)), *targets


def fleet(cloud):
    return [cloud.at(account, EAST).parameters() for account in ACCOUNTS]


def fleet_at(version):
    return [made_by(versioned("base", version))] * len(ACCOUNTS)


def kill_a_rollout(belay, proxy, moment):
    """Before the verdict, the last account has begun. After it, the first has begun its cleanup."""
    action, count = {"before": ("PutParameter", 7), "after": ("DeleteParameter", 1)}[moment]
    seen = []

    def is_fatal(call):
        seen.append(call.action)
        return seen.count(action) == count

    belay(*rollout(belay, 1), "--yes")
    assert run_killing(belay, proxy, is_fatal, *rollout(belay, 2)).code == -signal.SIGKILL


def recover_without(account, belay, proxy, *args):
    denied = []

    def rule(call):
        if call.action == "AssumeRole" and account in call.text:
            denied.append(call)
            return call.error(403, "AccessDenied")
        return proxy.forward(call)

    proxy.rule = rule
    assert belay("recover", *args, code=None).code != 0
    assert denied
    proxy.mend()


@pytest.mark.parametrize(
    ("moment", "unreachable", "first", "later", "versions"),
    [
        ("before", A, (), (), (1, 2)),
        ("before", C, (), (), (1, 2)),
        ("before", A, ("base", "--rollback"), (), (1,)),
        ("after", C, (), (), (2,)),
        ("after", C, (), ("--rollback",), (2,)),
    ],
    ids=["prepared", "under-way", "told-to-go-back", "committed", "too-late-to-go-back"],
)
def test_an_account_that_was_out_of_reach_follows_the_verdict_later(
    belay, cloud, proxy, moment, unreachable, first, later, versions
):
    kill_a_rollout(belay, proxy, moment)
    recover_without(unreachable, belay, proxy, *first)
    assert belay("recover", *later, code=None).code in (0, 3)
    assert fleet(cloud) in [fleet_at(version) for version in versions]
    assert_at_rest(belay)
    assert belay.orphans() == {}


@pytest.mark.parametrize(("moment", "unreachable"), [("before", A), ("after", C)])
def test_the_sets_next_deployment_first_makes_it_follow(belay, cloud, proxy, moment, unreachable):
    kill_a_rollout(belay, proxy, moment)
    recover_without(unreachable, belay, proxy)
    belay(*rollout(belay, 3), "--yes")
    assert fleet(cloud) == fleet_at(3)
    assert_at_rest(belay)
    assert belay.orphans() == {}
