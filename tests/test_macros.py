"""Macros whose Python code runs on ministack."""

import pytest

from support.api import Api, body, pairs, refused
from support.templates import allow, arn, parameter, ref, resource, then_failing

pytestmark = pytest.mark.xdist_group("ministack")

CODE = """
def handler(event, context):
    reply = {"requestId": event["requestId"], "status": "success"}
    fragment, word = event["fragment"], event["templateParameterValues"]["Word"]
    if word == "raise":
        raise ValueError("planted")
    if word == "refuse":
        return reply | {"status": "failure", "errorMessage": "planted refusal"}
    if "Suffix" in event["params"]:
        return reply | {"fragment": word + event["params"]["Suffix"]}
    properties = {"Name": "/shouted", "Type": "String", "Value": word.upper()}
    fragment["Resources"]["Shouted"] = {"Type": "AWS::SSM::Parameter", "Properties": properties}
    return reply | {"fragment": fragment}
"""
TRUST = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
DEFINITION = {
    "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=TRUST),
    "Function": resource(
        "AWS::Lambda::Function",
        FunctionName="shout",
        Code={"ZipFile": CODE},
        Handler="index.handler",
        Runtime="python3.12",
        Role=arn("Role"),
    ),
    "Macro": resource("AWS::CloudFormation::Macro", Name="Shout", FunctionName=arn("Function")),
}
SNIPPET = {"Fn::Transform": {"Name": "Shout", "Parameters": {"Suffix": "!"}}}
RESOURCES = {"Plain": parameter("/plain", ref("Word")), "Part": parameter("/part", SNIPPET)}


def using(resources=RESOURCES):
    return {
        "Transform": "Shout",
        "Parameters": {"Word": {"Type": "String"}},
        "Resources": resources,
    }


def saying(word):
    return {"/plain": word, "/part": f"{word}!", "/shouted": word.upper()}


@pytest.mark.slow
def test_a_macro_runs_once_for_a_plan_and_never_for_a_rollback(belay, mini, proxy):
    belay.deploy(using(), "-p", "Word=a", code=1).says("No transform named 000000000000::Shout")
    belay.deploy(DEFINITION, stack="macros")
    second = resource("AWS::CloudFormation::Macro", Name="Shout", FunctionName="other")
    belay.deploy({"Macro": second}, stack="twin", code=None).says("`macros`")
    belay.deploy(using(), "-p", "Word=a")
    assert mini.parameters() == saying("a")

    belay.plan(using(), "-p", "Word=b", "--out", "plan")
    proxy.changes()
    belay("apply", "plan", "--yes")
    assert mini.parameters() == saying("b")
    belay("rollback", "app", "--to", "1", "--yes")
    assert not [call for call in proxy.changes() if call.service == "lambda"]

    belay.deploy(using(), "-p", "Word=refuse", code=1).says("failed with: planted refusal")
    belay.deploy(using(), "-p", "Word=raise", code=1).says("malformed response")
    belay.deploy(using(then_failing(RESOURCES)), "-p", "Word=c", code=3)
    assert mini.parameters() == saying("a")


@pytest.mark.slow
def test_the_api_expands_a_macro_for_a_stack_and_for_a_change_set(belay, mini):
    belay.deploy(DEFINITION, stack="macros")
    api = Api(belay)
    with refused("CAPABILITY_AUTO_EXPAND", "InsufficientCapabilitiesException"):
        api.create_stack(StackName="app", TemplateBody=body(using()), Parameters=pairs(Word="a"))
    api.create(using(), Parameters=pairs(Word="a"), Capabilities=["CAPABILITY_AUTO_EXPAND"])
    assert mini.parameters() == saying("a")
    for stage, has_it in [("Original", False), ("Processed", True)]:
        template = api.get_template(StackName="app", TemplateStage=stage)["TemplateBody"]
        assert ("Shouted" in template["Resources"]) == has_it

    failed = api.change_set(using(), Parameters=pairs(Word="refuse"))
    assert "planted refusal" in api.describe_change_set(ChangeSetName=failed)["StatusReason"]
    change_set = api.change_set(using(), Parameters=pairs(Word="b"))
    assert api.changes(change_set).keys() == {"Plain", "Part", "Shouted"}
    api.execute_change_set(ChangeSetName=change_set)
    api.settled(status="UPDATE_COMPLETE")
    assert mini.parameters() == saying("b")
