"""What was reviewed is what runs: in a child, a grandchild and each target of a stack set."""

import json

import pytest
from botocore.exceptions import ClientError

from support.api import body
from support.families import actions_on, below, fill, messages, publish, put
from support.sets import EAST, A, B
from support.site import thing
from support.templates import (
    allow,
    arn,
    command,
    export,
    imported,
    nested,
    parameter,
    queue,
    ref,
    resource,
    then_failing,
    value,
)

FROM_SSM = "AWS::SSM::Parameter::Value<String>"


def include(location):
    return {"Fn::Transform": {"Name": "AWS::Include", "Parameters": {"Location": location}}}


def ssm_parameter(belay, cloud, word):
    put(cloud, "/in", word)
    given = {"In": {"Type": FROM_SSM, "Default": "/in"}}
    return {"Parameters": given, "Resources": {"Out": parameter("/out", ref("In"))}}


def dynamic_reference(belay, cloud, word):
    put(cloud, "/in", word)
    return {"Resources": {"Out": parameter("/out", "{{resolve:ssm:/in}}")}}


def secret(belay, cloud, word):
    if not cloud.secretsmanager.list_secrets()["SecretList"]:
        cloud.secretsmanager.create_secret(Name="in")
    cloud.secretsmanager.put_secret_value(SecretId="in", SecretString=word)
    return {"Resources": {"Out": parameter("/out", "{{resolve:secretsmanager:in}}")}}


def local_include(belay, cloud, word):
    (belay.folder / "part").write_text(json.dumps(parameter("/out", word)["Properties"]))
    return {"Resources": {"Out": {"Type": "AWS::SSM::Parameter", "Properties": include("part")}}}


def include_from_s3(belay, cloud, word):
    publish(cloud, "part", json.dumps({"Out": parameter("/out", word)}))
    return {"Resources": include("s3://templates/part")}


def local_template(belay, cloud, word):
    (belay.folder / "leaf").write_text(body({"Out": parameter("/out", word)}))
    return {"Resources": {"Leaf": nested("leaf")}}


def template_in_s3(belay, cloud, word):
    return {"Resources": {"Leaf": nested(publish(cloud, "leaf", {"Out": parameter("/out", word)}))}}


# Each puts a word outside the template, and gives a template that copies it to `/out`.
each_source = pytest.mark.parametrize(
    "source",
    [
        ssm_parameter,
        dynamic_reference,
        secret,
        local_include,
        include_from_s3,
        local_template,
        template_in_s3,
    ],
)


@each_source
def test_a_saved_plan_gives_a_grandchild_what_was_reviewed(belay, cloud, source):
    root = below(belay, source(belay, cloud, "deployed"))
    belay.deploy(root)
    source(belay, cloud, "reviewed")
    belay.plan(root, "--out", "plan")
    source(belay, cloud, "unreviewed")
    belay("apply", "plan")
    # The secret that was reviewed has been retired.
    assert cloud.parameters()["/out"] == ("unreviewed" if source is secret else "reviewed")


def test_a_secret_that_a_plan_keeps_for_a_child_is_not_in_clear(belay, cloud):
    belay.plan(below(belay, secret(belay, cloud, "hush-hush"), 1), "--out", "plan")
    belay("apply", "plan")
    assert cloud.parameters() == {"/out": "hush-hush"}
    assert not belay.files_holding("hush-hush")


def test_a_recovery_gives_a_child_what_was_reviewed(belay, cloud, site):
    child = nested(belay.source(ssm_parameter(belay, cloud, "reviewed")), DependsOn="Slow")
    site.hold("create-Slow")
    run = belay.deploying({"Slow": thing(), "Child": child})
    site.await_step("create-Slow")
    run.kill()
    put(cloud, "/in", "unreviewed")
    site.release()
    belay("recover")
    assert cloud.parameters()["/out"] == "reviewed"


def rolling_out(belay, template, *args):
    targets = ("--accounts", f"{A},{B}", "--regions", EAST)
    return belay.start("set", "deploy", "base", belay.source(template), *targets, "--yes", *args)


def paused_before_the_second_turn(belay, site, template, *args):
    """A rollout that is reviewed, and whose first account waits until the site is released."""
    is_first = {"IsFirst": {"Fn::Equals": [ref("AWS::AccountId"), A]}}
    resources = template["Resources"] | {"Slow": thing(Condition="IsFirst")}
    site.hold("create-Slow")
    run = rolling_out(belay, template | {"Conditions": is_first, "Resources": resources}, *args)
    site.await_step("create-Slow")
    return run


@pytest.mark.parametrize(
    "source", [ssm_parameter, dynamic_reference, secret, local_include, local_template]
)
def test_a_later_target_gets_what_was_reviewed(belay, cloud, site, source):
    first, second = cloud.at(A, EAST), cloud.at(B, EAST)
    source(belay, first, "reviewed")
    run = paused_before_the_second_turn(belay, site, source(belay, second, "reviewed"))
    source(belay, second, "unreviewed")
    site.release()
    run.finish()
    assert [first.parameters()["/out"], second.parameters()["/out"]] == ["reviewed"] * 2


def exporter(word):
    return {"Resources": {"Own": parameter("/own")}, "Outputs": {"Out": export("word", word)}}


def test_an_export_that_has_changed_stops_a_grandchild(belay, cloud):
    belay.deploy(exporter("reviewed"), stack="exporter")
    belay.deploy(below(belay, {"Out": parameter("/out", "old")}))
    root = below(belay, {"Out": parameter("/out", imported("word"))})
    belay.plan({"First": parameter("/first"), **root}, "--out", "plan")
    belay.deploy(exporter("unreviewed"), stack="exporter")
    assert belay("apply", "plan", code=None).says("word").code in (1, 3)
    assert cloud.parameters() == {"/own": "1", "/out": "old"}


def test_an_export_that_has_changed_stops_a_later_target(belay, cloud, site):
    def export_in(account, word):
        role = f"arn:aws:iam::{account}:role/visitor"
        belay.deploy(exporter(word), "--role-arn", role, stack="exporter")

    for account in (A, B):
        export_in(account, "reviewed")
    user = {"Resources": {"Out": parameter("/out", imported("word"))}}
    run = paused_before_the_second_turn(belay, site, user, "--atomic")
    export_in(B, "unreviewed")
    site.release()
    run.finish(3)
    assert [cloud.at(account, EAST).parameters() for account in (A, B)] == [{"/own": "1"}] * 2


def function(belay, code):
    (belay.folder / "src").mkdir(exist_ok=True)
    (belay.folder / "src/index.py").write_text(code)
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    settings = {"Handler": "index.handler", "Role": arn("Role"), "Runtime": "python3.12"}
    resources = {
        "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust),
        "Function": resource("AWS::Lambda::Function", Code="src", **settings),
    }
    return {"Resources": resources}


def test_local_code_that_has_changed_stops_a_grandchild(belay, cloud):
    root = below(belay, function(belay, "deployed"))
    belay.deploy(root)
    before = cloud.contents("lambda")
    function(belay, "reviewed")
    belay.plan(root, "--out", "plan")
    function(belay, "unreviewed")
    assert belay("apply", "plan", code=None).says("has changed").code in (1, 3)
    assert cloud.contents("lambda") == before


def test_local_code_that_has_changed_stops_a_later_target(belay, cloud, site):
    run = paused_before_the_second_turn(belay, site, function(belay, "reviewed"), "--atomic")
    function(belay, "unreviewed")
    site.release()
    run.finish(3)
    assert [cloud.at(account, EAST).contents("iam", "lambda") for account in (A, B)] == [{}] * 2


SIDE_DEPLOYMENTS = {
    "create": {},
    "update": {"Steady": parameter("/steady", "theirs")},
    "replacement": {"Steady": parameter("/moved")},
    "delete": {"Steady": parameter("/steady"), "Theirs": parameter("/theirs")},
}


@pytest.mark.parametrize("unreviewed", SIDE_DEPLOYMENTS)
def test_a_step_that_was_not_reviewed_stops_the_rollout(belay, cloud, site, unreviewed):
    """Someone deploys to an instance after the review, so that the set's template does more."""

    def version(number):
        return {"Steady": parameter("/steady"), "Version": parameter("/version", number)}

    rolling_out(belay, version("1")).finish()
    [instance] = [each["name"] for each in belay.json("list") if each["account"] == B]
    run = paused_before_the_second_turn(belay, site, {"Resources": version("2")}, "--atomic")
    aside = {"Version": version("1")["Version"], **SIDE_DEPLOYMENTS[unreviewed]}
    belay.deploy(aside, "--role-arn", f"arn:aws:iam::{B}:role/visitor", stack=instance)
    before = cloud.at(B, EAST).contents("ssm")
    site.release()
    run.finish(3)
    assert cloud.at(B, EAST).contents("ssm") == before
    assert cloud.at(A, EAST).parameters() == {"/steady": "1", "/version": "1"}


@pytest.mark.parametrize("lists_children", [False, True], ids=["flat", "with-nested-stacks"])
def test_a_grandchild_imports_nothing_that_appeared_after_the_review(api, cloud, lists_children):
    leaf = publish(cloud, "leaf", {"Late": parameter("/late", "ours", DeletionPolicy="Retain")})
    root = {"Own": parameter("/own"), "Child": nested(publish(cloud, "mid", {"In": nested(leaf)}))}
    api.create({"Number": value(1)})
    change_set = api.change_set(
        root, ImportExistingResources=True, IncludeNestedStacks=lists_children
    )
    put(cloud, "/late", "theirs")
    theirs = cloud.contents("ssm")
    try:
        api.execute_change_set(ChangeSetName=change_set)
        outcome = api.settled()["StackStatus"]
    except ClientError as error:
        outcome = error.response["Error"]["Code"]
    assert outcome in ("InvalidChangeSetStatus", "UPDATE_ROLLBACK_COMPLETE")
    assert cloud.contents("ssm") == theirs


def switched(kind, default=None):
    """Its queue exists while `Switch` is `on`."""
    return {
        "Parameters": {"Switch": {"Type": kind} | ({"Default": default} if default else {})},
        "Conditions": {"IsOn": {"Fn::Equals": [ref("Switch"), "on"]}},
        "Resources": {
            "Jobs": queue(QueueName="jobs", Condition="IsOn"),
            "Seen": parameter("/seen", ref("Switch")),
        },
    }


def test_a_switch_that_flips_after_the_review_deletes_nothing_in_a_grandchild(belay, cloud):
    def root(number):
        leaf = switched(FROM_SSM, "/switch")
        leaf["Resources"]["Version"] = parameter("/version", number)
        return below(belay, leaf)

    put(cloud, "/switch", "on")
    belay.deploy(root("1"))
    fill(cloud, "jobs")
    assert actions_on("Jobs", belay.plan(root("2"), "--out", "plan", "--json").json) == []
    put(cloud, "/switch", "off")
    belay("apply", "plan")
    assert messages(cloud) == {"jobs": 1}
    assert cloud.parameters() == {"/switch": "off", "/seen": "on", "/version": "2"}


def switched_by_a_sibling(belay, state):
    says = command(Create=f'echo State={state} >>"$BELAY_OUTPUT"', Delete=":")
    outputs = {"State": {"Value": {"Fn::GetAtt": ["Says", "State"]}}}
    given = {"Switch": {"Fn::GetAtt": ["Sibling", "Outputs.State"]}}
    return {
        "Sibling": nested(belay.source({"Resources": {"Says": says}, "Outputs": outputs})),
        "Child": nested(belay.source(switched("String")), Parameters=given),
    }


def switched_by_a_sibling_through_ssm(belay, state):
    child = below(belay, switched(FROM_SSM, "/switch"))["Child"]
    return {
        "Sibling": nested(belay.source({"Writer": parameter("/switch", state)})),
        "Child": child | {"DependsOn": "Sibling"},
    }


@pytest.mark.parametrize("family", [switched_by_a_sibling, switched_by_a_sibling_through_ssm])
def test_a_delete_that_hangs_on_a_late_value_is_in_the_plan(belay, cloud, family):
    belay.deploy({"Sibling": family(belay, "on")["Sibling"]})
    belay.deploy(family(belay, "on"))
    fill(cloud, "jobs")
    off = family(belay, "off")
    assert actions_on("Jobs", belay.plan(off, "--json").json) == ["may-delete"]
    belay.plan(off).says("may-delete Jobs")
    belay.deploy(then_failing(off), "--allow-data-loss", code=3).says("planted")
    assert (messages(cloud), cloud.parameters()["/seen"]) == ({"jobs": 1}, "on")
    belay.deploy(off, code=3).says("--allow-data-loss")
    assert messages(cloud) == {"jobs": 1}
    belay.deploy(off, "--allow-data-loss")
    assert (messages(cloud), cloud.parameters()["/seen"]) == ({}, "off")
    belay.deploy(family(belay, "on"))
    assert (messages(cloud), cloud.parameters()["/seen"]) == ({"jobs": 0}, "on")


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_reference_beside_a_late_value_is_read_for_the_review(belay, cloud, is_nested):
    put(cloud, "/in", "reviewed")
    out = {"Out": parameter("/out", {"Fn::Sub": "{{resolve:ssm:/in}}-${Late}"})}
    if is_nested:
        child = belay.source({"Parameters": {"Late": {"Type": "String"}}, "Resources": out})
        out = {"Child": nested(child, Parameters={"Late": ref("Late")})}
    belay.plan({"Late": resource("AWS::SNS::Topic"), **out}, "--out", "plan")
    put(cloud, "/in", "changed")
    belay("apply", "plan")
    assert cloud.parameters()["/out"].startswith("reviewed-arn:")
