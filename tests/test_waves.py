"""Stack sets that roll out wave by wave, with verification after each."""

import pytest

from support.alarms import alarm, tell_history
from support.sets import ACCOUNTS, EAST, TEMPLATE, WEST, A, B, C, Organization, words
from support.terraform import module
from support.waiting import until

WHERE = ("--accounts", ",".join(ACCOUNTS), "--regions", EAST)
WAVES = ("--wave", B, "--wave", "50%")
OUTPUT = {"Account": {"Value": {"Ref": "AWS::AccountId"}}}


@pytest.fixture
def rollout(belay, cloud):
    """The command that takes the set from the word `old` to `new`."""
    deploy = ("set", "deploy", "base", belay.source(TEMPLATE | {"Outputs": OUTPUT}), "--yes")
    belay(*deploy, *WHERE, "-p", "Word=old")
    return (*deploy, "-p", "Word=new")


def failing_in(account):
    check = f"echo $BELAY_OUTPUT_Account >>seen; test $BELAY_OUTPUT_Account != {account}"
    return "--verify-command", check


def test_a_failed_wave_goes_back_and_stops_the_later_ones(belay, cloud, rollout):
    ended = belay.json(*rollout, *WAVES, *failing_in(A), code=4)
    assert [(it["wave"], it["status"]) for it in ended["results"]] == [
        (2, "FAILED"),
        (1, "SUCCEEDED"),
        (3, "CANCELLED"),
    ]
    assert words(cloud) == ["old", "new", "old"]
    assert (belay.folder / "seen").read_text().split() == [B, A]
    belay(*rollout, *WAVES, *failing_in("none"))
    assert words(cloud) == ["new"] * 3


def test_with_atomic_a_failure_in_the_last_wave_takes_all_back(belay, cloud, rollout):
    belay(*rollout, *WAVES, "--atomic", *failing_in(C), code=3)
    assert words(cloud) == ["old"] * 3
    assert (belay.folder / "seen").read_text().split() == [B, A, C]
    belay(*rollout, *WAVES, "--atomic")
    assert words(cloud) == ["new"] * 3


def test_a_person_lets_each_held_wave_go_on_or_turns_it_back(belay, cloud, rollout):
    assert belay.json(*rollout, *WAVES, "--hold")["outcome"] == "held"
    belay("recover")
    belay("set", "show", "base").says("held at wave 1 of 3")
    belay(*rollout, code=1).says("`belay set commit base`")
    assert words(cloud) == ["old", "new", "old"]
    belay("set", "commit", "base").says("held at wave 2 of 3")
    assert words(cloud) == ["new", "new", "old"]
    belay("set", "rollback", "base", "--yes", code=4)
    assert words(cloud) == ["old", "new", "old"]

    belay(*rollout, "--hold")
    belay("set", "rollback", "base", "--yes")
    assert words(cloud) == ["old", "new", "old"]
    belay(*rollout, "--hold")
    belay("set", "commit", "base")
    assert {stack["pending"] for stack in belay.json("list")} == {None}
    assert words(cloud) == ["new"] * 3


def test_a_long_bake_needs_no_process_and_an_alarm_still_ends_it(belay, cloud, rollout):
    for account in ACCOUNTS:
        alarm(cloud.at(account, EAST), "OK")
    options = ("--verify-alarm", "errors", "--bake", "30m", "--detach")
    left = belay.json(*rollout, *WAVES, *options)
    assert left["outcome"] == "held"
    assert 1700 < left["bake_seconds_left"] <= 1800
    belay("recover").says("left to bake")
    belay(*rollout, code=1).says("still baking")
    assert words(cloud) == ["old", "new", "old"]
    alarm(cloud.at(B, EAST), "ALARM")
    belay("recover", code=3).says("the alarm `errors` is in ALARM")
    assert words(cloud) == ["old"] * 3


def test_a_server_carries_a_rollout_on(belay, api, cloud, rollout):
    belay(*rollout, "--wave", "1", "--bake", "2s", "--detach")
    until(lambda: belay.json("set", "show", "base")["operations"][0]["ended"], "the last wave")
    assert words(cloud) == ["new"] * 3


@pytest.mark.parametrize("history", ["OK to ALARM", "INSUFFICIENT_DATA to OK", None])
def test_the_history_accounts_for_the_time_that_nobody_watched(
    belay, cloud, proxy, rollout, history
):
    alarm(cloud.at(A, EAST), "OK")
    only = ("--accounts", A, "--regions", EAST)
    belay(*rollout, *only, "--verify-alarm", "errors", "--bake", "4s", "--detach")

    def left():
        return belay.json("set", "show", "base")["operations"][0]["bake_seconds_left"]

    until(lambda: left() == 0, "the bake's time to pass")
    tell_history(proxy, history)
    fired = history == "OK to ALARM"
    said = belay("recover", code=3 if fired else 0).err
    assert ("bakes anew" in said, "while nobody watched" in said) == (not history, fired)
    assert words(cloud, [A]) == ["old" if fired else "new"]


def test_the_narrowest_override_wins_and_stays_until_it_is_reset(belay, cloud):
    organization = Organization(cloud)
    first, _, _ = accounts = organization.accounts
    deploy = ("set", "deploy", "base", belay.source(TEMPLATE), "--yes")
    where = ("--ous", organization.root, "--regions", f"{EAST},{WEST}")
    given = [f"Word=a@b@{first}", f"Word=unit@{organization.outer}", f"Word=west@{WEST}"]
    overrides = [part for each in given for part in ("--override", each)]
    belay(*deploy, *where, *overrides, "--wave", organization.inner).says("Wave 2")
    assert words(cloud, accounts) == ["a@b", "unit", "usual"]
    assert words(cloud, accounts, WEST) == ["a@b", "unit", "west"]
    belay(*deploy).says("No changes")
    belay(*deploy, "--reset-parameter", "Word")
    assert words(cloud, accounts, WEST) == ["usual"] * 3


def test_a_modules_variable_is_overridden_too(belay, cloud):
    written = 'provisioner "local-exec" { command = "touch ${var.folder}/${var.word}" }'
    folder = module(
        belay,
        'variable "word" { default = "usual" }\nvariable "folder" {}',
        f'resource "terraform_data" "it" {{\n{written}\n}}',
    )
    where = ("--accounts", f"{A},{B}", "--regions", EAST, "-p", f"folder={belay.folder}")
    belay("set", "deploy", "base", folder, *where, "--override", f"word=own@{B}", "--yes")
    assert {"usual", "own"} <= {path.name for path in belay.folder.iterdir()}


def test_a_wave_or_an_override_that_names_nothing_is_refused(belay, cloud, rollout):
    belay(*rollout, "--wave", "999999999999", code=1).says("no target in `999999999999`")
    belay(*rollout, "--wave", "11111111111", code=2)
    belay(*rollout, "--override", f"Wrod=x@{A}", code=1).says("no parameter `Wrod`")
    belay(*rollout, "--override", f"Word=x@{WEST}", code=1).says("no target in")
    assert "hunter2" not in belay(*rollout, "--override", "Word=hunter2", code=2).err
    assert words(cloud) == ["old"] * 3


def test_a_wave_that_fails_everywhere_stops_the_rollout_whatever_the_tolerance(
    belay, cloud, proxy, rollout
):
    proxy.rule = lambda call: (
        call.error(403, "AccessDenied") if "canary" in call.text else proxy.forward(call)
    )
    belay(*rollout, *WAVES, "--failure-tolerance", "1", "--override", f"Word=canary@{B}", code=3)
    assert words(cloud) == ["old"] * 3
