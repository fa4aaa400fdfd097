"""Checks, alarms, a bake and a person's verdict, all before the commit."""

import json
import signal

import pytest

from support.alarms import alarm, tell_history
from support.api import body, refused
from support.templates import nested, parameter, queue, ref, resource, sub, then_failing, value
from support.waiting import until


def release(version, **metadata):
    """Each version replaces a parameter, so that both are there until the commit."""
    return {
        "Metadata": {"Belay::Verify": metadata} if metadata else {},
        "Resources": {"Release": parameter(f"/v{version}")},
        "Outputs": {"Name": {"Value": ref("Release")}},
    }


@pytest.fixture
def live(belay, cloud):
    """The names of the parameters, after a first release. Alarms are read each second."""
    belay.env["BELAY_LEASE_SECONDS"] = "4"
    belay.deploy(release(1))
    return lambda: sorted(cloud.parameters())


def lines(belay, name="seen"):
    path = belay.folder / name
    return path.read_text().split() if path.exists() else []


def test_a_failed_check_rolls_back_and_is_not_run_again(belay, live):
    check = (
        "--verify-command",
        'echo "$BELAY_OUTPUT_Name" >>seen; echo it is down; test ! -e down',
    )
    (belay.folder / "down").touch()
    belay.deploy(release(2), *check, code=3).says("`--verify-command` 1 failed", "it is down")
    assert (live(), lines(belay)) == (["/v1"], ["/v2"])
    (belay.folder / "down").unlink()
    belay.deploy(release(2), *check)
    assert live() == ["/v2"]


def test_a_templates_checks_run_in_a_child_too_but_never_on_the_way_back(belay, live):
    def family(version):
        child = belay.folder / f"child{version}.json"
        child.write_text(body(release(version, Commands=["echo $BELAY_OUTPUT_Name >>seen"])))
        checks = {"Commands": [sub("echo ${AWS::StackName} >>seen")]}
        return {"Metadata": {"Belay::Verify": checks}, "Resources": {"Child": nested(child)}}

    belay.deploy(family(2), stack="shop").says("once it is deployed: run `echo")
    belay.deploy(family(3), stack="shop")
    belay.deploy(then_failing(family(4)["Resources"]), stack="shop", code=3)
    belay("rollback", "shop", "--to", "1", "--yes")
    assert (live(), lines(belay)) == (["/v1", "/v2"], ["/v2", "shop", "/v3", "shop", "/v4"])


def test_a_saved_plan_shows_and_keeps_its_checks(belay, live):
    options = ("--verify-command", "exit 1", "--bake", "1m30s", "--hold")
    shown = belay.plan(release(2, Commands=["true"]), *options, "--out", "plan")
    shown.says("run `true`", "bake for 1m30s", "hold until a person commits it")
    belay("apply", "plan", "--yes", code=3).says("exit status: 1")
    assert live() == ["/v1"]


def test_a_secret_output_reaches_a_check_but_no_message(belay):
    template = {
        "Parameters": {"Key": {"Type": "String", "NoEcho": True}},
        "Resources": {"Kept": value(ref("Key"))},
        "Outputs": {"Key": {"Value": ref("Key")}},
    }
    check = 'echo "got $BELAY_OUTPUT_Key" | tee seen; exit 1'
    belay.deploy(template, "-p", "Key=hunter2", "--verify-command", check, code=3).says("got ****")
    assert (lines(belay), belay.files_holding("hunter2")) == (["got", "hunter2"], [])


@pytest.mark.parametrize("ending", ["alarm", "check", "interrupt", "kill"])
def test_nothing_old_is_deleted_during_a_bake_that_ends_badly(belay, cloud, live, ending):
    alarm(cloud, "OK")
    options = ("--verify-command", "echo ran >>seen; test ! -e down", "--verify-alarm", "errors")
    run = belay.deploying(release(2), *options, "--bake", "10s" if ending == "check" else "1h")
    until(lambda: lines(belay), "the first check")
    assert live() == ["/v1", "/v2"]
    if ending == "interrupt":
        run.process.send_signal(signal.SIGINT)
    elif ending == "check":
        (belay.folder / "down").touch()
    elif ending == "kill":
        run.kill()
        run = belay.start("recover", "app")
        until(lambda: len(lines(belay)) > 1, "the bake to start anew")
    if ending in ("alarm", "kill"):
        alarm(cloud, "ALARM")
    run.finish(3)
    assert live() == ["/v1"]


@pytest.mark.parametrize("has_fired", [False, True])
def test_a_recovered_bake_goes_by_the_alarms_history(belay, cloud, proxy, live, has_fired):
    alarm(cloud, "OK")
    run = belay.deploying(release(2), "--verify-alarm", "errors", "--bake", "4s")
    run.await_saying("verifying")
    run.kill()
    until(lambda: belay.show()["bake_seconds_left"] == 0, "the bake's time to pass")
    tell_history(proxy, "OK to ALARM" if has_fired else "INSUFFICIENT_DATA to OK")
    belay("recover", code=3 * has_fired).says("nobody watched" if has_fired else "baking for 0s")
    assert live() == ["/v1" if has_fired else "/v2"]


def test_checks_go_on_until_the_bake_is_over(belay, live):
    belay.deploy(release(2, Commands="echo ran >>seen", Bake="2s"))
    assert live() == ["/v2"]
    assert len(lines(belay)) > 1


def test_an_alarm_that_was_firing_lets_a_fix_land_and_counts_once_it_has_stopped(
    belay, cloud, live
):
    alarm(cloud, "ALARM")
    belay.deploy(release(2), "--verify-alarm", "errors").says("firing already", "still firing")
    run = belay.deploying(release(3), "--verify-alarm", "errors", "--bake", "1h")
    run.await_saying("verifying")
    alarm(cloud, "OK")
    until(lambda: "alarm-cleared" in str(belay.sql("SELECT * FROM journal")), "belay to see it")
    run.kill()
    alarm(cloud, "ALARM")
    belay("recover", "app", code=3).says("the alarm `errors` is in ALARM")
    assert live() == ["/v2"]


def test_an_alarm_that_fires_after_the_review_stops_a_plan_before_any_change(
    belay, cloud, proxy, live
):
    belay.plan(release(2), "--verify-alarm", "erors", code=1).says("no alarm `erors`")
    belay.plan(release(2), "--verify-alarm", alarm(cloud, "OK"), "--out", "plan")
    alarm(cloud, "ALARM")
    proxy.changes()
    belay("apply", "plan", "--yes", code=3)
    assert proxy.changes() == []


def test_an_alarm_of_the_template_is_watched_from_when_it_is_made(belay, cloud, live):
    metric = {"MetricName": "Errors", "Namespace": "shop", "Statistic": "Sum", "Period": 60}
    rule = {"EvaluationPeriods": 1, "Threshold": 1, "ComparisonOperator": "GreaterThanThreshold"}
    template = release(2, Alarms=[ref("Errors")], Bake="1h")
    template["Resources"]["Errors"] = resource("AWS::CloudWatch::Alarm", **metric, **rule)
    belay.plan(template, "--verify-alarm", "Erors", code=1).says("no alarm `Erors`")
    run = belay.deploying(template)
    run.await_saying("verifying")
    (made,) = cloud.cloudwatch.describe_alarms()["MetricAlarms"]
    alarm(cloud, "ALARM", made["AlarmName"])
    run.finish(3).says("the alarm `Errors` is in ALARM")
    assert (live(), cloud.cloudwatch.describe_alarms()["MetricAlarms"]) == (["/v1"], [])


def test_the_apis_rollback_triggers_are_the_same_watch(api, cloud):
    api.create(release(1))
    triggers = [{"Arn": alarm(cloud, "OK"), "Type": "AWS::CloudWatch::Alarm"}]
    watch = {"RollbackTriggers": triggers, "MonitoringTimeInMinutes": 60}
    api.update_stack(StackName="app", TemplateBody=body(release(2)), RollbackConfiguration=watch)
    until(lambda: "/v2" in cloud.parameters(), "the update")
    alarm(cloud, "ALARM")
    api.settled(status="UPDATE_ROLLBACK_COMPLETE")
    assert list(cloud.parameters()) == ["/v1"]


@pytest.mark.parametrize(("verdict", "left"), [("commit", "/v2"), ("rollback", "/v1")])
def test_a_held_deployment_waits_with_its_children_for_a_person(belay, cloud, verdict, left):
    def family(version):
        (belay.folder / "child.json").write_text(body(release(version)))
        name = {"Fn::GetAtt": ["Child", "Outputs.Name"]}
        return {"Resources": {"Child": nested("child.json")}, "Outputs": {"Name": {"Value": name}}}

    belay.deploy(family(1))
    belay("commit", "app").says("No changes")
    held = json.loads(belay.deploy(family(2), "--hold", "--json").out)
    assert (held["outcome"], held["outputs"]) == ("held", {"Name": "/v2"})
    belay("recover").says("is held")
    belay.deploy(family(3), code=1).says("`belay commit app` or `belay rollback app`")
    belay.destroy(code=1)
    belay("sweep", "--yes", code=None)
    assert sorted(cloud.parameters()) == ["/v1", "/v2"]
    belay(verdict, "app", "--yes")
    assert (list(cloud.parameters()), belay.show()["outputs"]) == ([left], {"Name": left})
    if verdict == "rollback":
        belay("commit", "app", code=1).says("no held deployment")
    belay.deploy(family(3))
    assert list(cloud.parameters()) == ["/v3"]


def test_a_failure_is_not_held_and_a_held_creation_can_be_undone(belay, cloud):
    belay.deploy(then_failing({"Jobs": queue()}), "--hold", code=3)
    belay.deploy({"Jobs": queue()}, "--hold")
    assert cloud.contents("sqs")
    belay("rollback", "app", "--yes")
    assert cloud.contents("sqs") == {}


def test_one_failed_check_takes_every_instance_of_an_atomic_rollout_back(belay, cloud):
    where = ("--accounts", cloud.account, "--regions", "us-east-1,eu-west-1", "--atomic", "--yes")
    check = ("--verify-command", 'test "$AWS_REGION" != eu-west-1')
    belay("set", "deploy", "base", belay.source(release(1)), *where)
    belay("set", "deploy", "base", belay.source(release(2)), *where, *check, code=3)
    for region in ("us-east-1", "eu-west-1"):
        assert list(cloud.at(cloud.account, region).parameters()) == ["/v1"]


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"Command": ["true"]}, "`Command` is not a key"),
        ({"Commands": ["echo {{resolve:ssm:/a}}"]}, "no dynamic reference"),
        ({"Bake": 5}, "such as 90s"),
        ({"Commands": [{"a": "b"}]}, "takes strings"),
        ({"Commands": [sub("curl ${Release}")]}, "BELAY_OUTPUT_"),
    ],
)
def test_a_faulty_declaration_is_refused(belay, declared, words):
    belay("validate", belay.source(release(1, **declared)), code=1).says(words)


def test_a_token_in_an_options_check_is_masked_where_it_is_printed_apart(belay):
    check = "set -x; false -H 'Authorization: Bearer tok3n99XYZabc'"
    belay.deploy({"Kept": value(1)}, "--verify-command", check, code=3).says("****")
    assert belay.files_holding("tok3n99XYZabc") == []


def test_a_stack_policy_comes_into_force_with_the_commit_that_the_api_cannot_cancel(belay, api):
    policy = {
        "Statement": [{"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"}]
    }
    (belay.folder / "given.json").write_text(json.dumps({"Parameters": {}, "StackPolicy": policy}))
    belay.deploy(release(1))
    belay.deploy(release(2), "--parameters", "given.json", "--hold").says("stack policy becomes")
    with refused("held before its commit"):
        api.cancel_update_stack(StackName="app")
    assert "StackPolicyBody" not in api.get_stack_policy(StackName="app")
    belay("commit", "app")
    assert json.loads(api.get_stack_policy(StackName="app")["StackPolicyBody"]) == policy
