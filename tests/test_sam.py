"""`AWS::Serverless`, through AWS's own translator."""

import json

import pytest

from support.docker import Docker
from support.templates import queue, resource, then_failing

SAM = "AWS::Serverless-2016-10-31"


def serverless(resources, **sections):
    return {"Transform": SAM, "Resources": resources, **sections}


def function(**more):
    keys = {"CodeUri": "code/", "Handler": "index.handler", "Runtime": "python3.12", **more}
    return resource("AWS::Serverless::Function", FunctionName="hello", **keys)


def write_code(belay, answer):
    (belay.folder / "code").mkdir(exist_ok=True)
    code = f"def handler(event, context):\n    return {answer!r}\n"
    (belay.folder / "code/index.py").write_text(code)


@pytest.mark.slow
@pytest.mark.xdist_group("ministack")
def test_a_function_deploys_is_updated_and_rolls_back_to_its_old_code(belay, mini):
    def answer():
        return json.load(mini.functions.invoke(FunctionName="hello")["Payload"])

    resources = {"Hello": function(), "Table": resource("AWS::Serverless::SimpleTable")}
    for text in ("one", "two"):
        write_code(belay, text)
        belay.deploy(serverless(resources))
        assert answer() == text
    belay.plan(serverless(resources), "--check")
    write_code(belay, "three")
    belay.deploy(serverless(then_failing(resources)), code=3)
    assert answer() == "two"

    # The revision has the expansion, so going back calls no translator.
    belay.env["BELAY_PYTHON"] = "no-such-python"
    belay("rollback", "app", "--to", "1", "--yes")
    assert answer() == "one"
    belay.destroy()
    assert mini.functions.list_functions()["Functions"] == []
    assert (mini.roles(), mini.dynamodb.list_tables()["TableNames"]) == ({}, [])


def test_a_saved_plan_is_applied_with_no_translator(belay, cloud):
    table = resource("AWS::Serverless::SimpleTable", TableName="orders")
    belay.plan(serverless({"Table": table}), "--out", "plan")
    belay.env["BELAY_PYTHON"] = "no-such-python"
    belay("apply", "plan", "--yes")
    assert cloud.dynamodb.list_tables()["TableNames"] == ["orders"]


def test_only_a_template_that_uses_the_transform_needs_python(belay):
    belay.env["BELAY_PYTHON"] = "no-such-python"
    write_code(belay, 1)
    belay("validate", belay.source(serverless({"Jobs": queue()})))
    refused = belay("validate", belay.source(serverless({"Hello": function()})), code=1)
    refused.says("pip install aws-sam-translator")


def test_an_error_points_at_the_users_line(belay):
    lines = [
        f"Transform: {SAM}",
        "Resources:",
        "  Jobs: {Type: AWS::SQS::Queue}",
        "  Hello:",
        "    Type: AWS::Serverless::Function",
        "    Properties:",
        "      InlineCode: x",
        "      Handler: index.handler",
        "      Runtime: python3.12",
    ]
    for wrong, words in [("Memory: 1", "Memory"), ("Timeout: soon", "Timeout")]:
        source = belay.source("\n".join([*lines, f"      {wrong}"]))
        (found,) = belay.json("validate", source, code=1)["diagnostics"]
        assert words in found["message"]
        assert 4 <= found["line"] <= 10
    missing = belay.source(serverless({"Hello": function(CodeUri="nowhere")}))
    belay("validate", missing, code=1).says("nowhere does not exist")


@pytest.mark.xdist_group("ministack")
def test_an_image_that_sam_has_built_goes_to_the_staging_repository(belay, mini):
    docker = Docker(belay)
    image = resource("AWS::Serverless::Function", PackageType="Image", ImageUri="hello:latest")
    belay.deploy(serverless({"Hello": image}))
    (made,) = mini.functions.list_functions()["Functions"]
    uri = mini.functions.get_function(FunctionName=made["FunctionName"])["Code"]["ImageUri"]
    assert uri.endswith("/belay-staging:" + "ab" * 32)
    assert docker.runs()["push"][0][0].endswith(uri.partition("/")[2])


def test_a_decimal_keeps_its_spelling_through_the_translator(belay, cloud):
    write_code(belay, 1)
    template = f"""
Transform: {SAM}
Globals: {{Function: {{Environment: {{Variables: {{SHARED: 3.10}}}}}}}}
Resources:
  Hello:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: code
      Handler: index.handler
      Runtime: python3.12
      Description: "2.1"
      Environment: {{Variables: {{A: 2.10, B: 3.1, C: 4.10, D: 4.100}}}}
"""
    planned = {it["path"][0]: it["new"] for it in belay.changes(template)["Hello"]["properties"]}
    wanted = {"SHARED": "3.10", "A": "2.10", "B": "3.1", "C": "4.10", "D": "4.100"}
    assert planned["Environment"] == {"Variables": wanted}
