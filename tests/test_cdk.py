"""Assemblies that the real aws-cdk-lib writes, judged by what moto holds."""

import base64
import hashlib
import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from support.apps import fill
from support.cloud import HOME_ACCOUNT, OTHER_REGION
from support.crashes import each_crash
from support.docker import Docker

VERSION = "/cdk-bootstrap/hnb659fds/version"


def assets(region):
    return f"cdk-hnb659fds-assets-123456789012-{region}"


def bootstrap(cloud, region="us-east-1", version="30"):
    """As much of `cdk bootstrap` as an app needs."""
    ssm, s3 = cloud.at(HOME_ACCOUNT, region).ssm, cloud.at(HOME_ACCOUNT, region).s3
    ssm.put_parameter(Name=VERSION, Type="String", Value=version, Overwrite=True)
    where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=assets(region), **({} if region == "us-east-1" else where))
    return ssm


def test_an_app_of_two_stacks_deploys_updates_rolls_back_and_is_destroyed(
    belay, with_policies, proxy, out
):
    cloud = with_policies
    bootstrap(cloud)
    before = cloud.contents()

    def worker():
        (function,) = cloud.functions.list_functions()["Functions"]
        return function

    def published():
        """Each zip, by the code in it."""
        bucket, found = assets("us-east-1"), {}
        for each in cloud.s3.list_objects_v2(Bucket=bucket).get("Contents", []):
            body = cloud.s3.get_object(Bucket=bucket, Key=each["Key"])["Body"].read()
            found[zipfile.ZipFile(io.BytesIO(body)).read("index.py").decode()] = body
        return found

    def runs(code):
        digest = hashlib.sha256(published()[code]).digest()
        return worker()["CodeSha256"] == base64.b64encode(digest).decode()

    plan = belay.plan(out / "shop1", "--json", "--check", stack="Service", code=5).json
    assert (plan["stack"], plan["dependencies"][0]["stack"]) == ("shop-service", "Data")
    assert "AWS::Lambda::Function" in [change["type"] for change in plan["changes"]]
    belay.plan(out / "shop1", "--out", "saved", stack="Service")
    assert proxy.changes() == []

    report = belay.json("apply", "saved")
    assert report["outputs"] == {"Function": worker()["FunctionName"]}
    assert report["dependencies"][0]["status"] == "CREATE_COMPLETE"
    (table,), (queue,) = (
        cloud.dynamodb.list_tables()["TableNames"],
        cloud.sqs.list_queues()["QueueUrls"],
    )
    variables = worker()["Environment"]["Variables"]
    assert (variables["TABLE"], variables["QUEUE"].split("/")[-1]) == (table, queue.split("/")[-1])
    assert cloud.sqs.list_queue_tags(QueueUrl=queue)["Tags"]["team"] == "storage"
    assert f"table/{table}" in json.dumps(cloud.contents("iam"), default=str)
    assert runs("VERSION = 1")

    proxy.changes()
    belay.deploy(out / "shop1", stack="shop-service").says("No changes")
    assert proxy.changes() == []

    belay.deploy(out / "shop2", stack="Service")
    assert runs("VERSION = 2")
    assert worker()["Timeout"] == 2

    both = cloud.contents("iam", "lambda", "sqs")
    belay.deploy(out / "failing", stack="Service", code=3).says("planted failure")
    assert cloud.contents("iam", "lambda", "sqs") == both
    assert runs("VERSION = 2")

    belay.destroy(stack="Data", code=1).says("shop-service")
    belay.destroy(stack="shop-service")
    belay.destroy(stack="Data")
    assert cloud.contents() == before


def test_a_stage_goes_to_its_own_region_with_its_nested_stack(belay, cloud, out):
    ssm = bootstrap(cloud, "eu-west-1")

    def parameters():
        found = ssm.get_parameters(Names=["/size", "/page"])["Parameters"]
        return {each["Name"]: each["Value"] for each in found}

    belay.deploy(out / "protected", "-p", "Sise=3", stack="Prod/Web", code=1).says("no parameter")
    belay.deploy(out / "protected", "-p", "Size=3", stack="Prod/Web")
    assert parameters()["/size"] == "3"
    bucket, key = parameters()["/page"].removeprefix("s3://").split("/")
    assert cloud.s3.get_object(Bucket=bucket, Key=key)["Body"].read() == b"a page"
    assert cloud.parameters() == {}
    belay.plan(out / "protected", "-p", "Size=3", "--check", stack="Prod-Web")

    belay.destroy(*OTHER_REGION, stack="Prod-Web")
    belay.destroy(*OTHER_REGION, stack="Prod-Base", code=1).says("protection")
    belay.deploy(out / "unprotected", "--exclusively", stack="Prod/Web")
    assert parameters().keys() == {"/size", "/page"}
    belay.destroy(*OTHER_REGION, stack="Prod-Web")
    belay.deploy(out / "unprotected", "-p", "Size=3", stack="Prod/Base")
    belay.destroy(*OTHER_REGION, stack="Prod-Base")
    assert parameters() == {}


def test_an_account_that_is_not_bootstrapped_is_told_so(belay, cloud, proxy, out):
    belay.deploy(out / "refused", stack="Sound", code=1).says(VERSION, "run `cdk bootstrap`")
    bootstrap(cloud, version="5")
    belay.deploy(out / "refused", stack="Sound", code=1).says("version 6 required")
    assert proxy.changes() == []


def test_what_belay_cannot_deploy_is_refused_before_any_stack_is_touched(belay, cloud, proxy, out):
    bootstrap(cloud)
    for assembly, stack, *phrases in [
        ("refused", "Annotated", "/Annotated: planted error"),
        ("refused", "Absent", "no stack `Absent`", "`Sound`"),
        ("lookup", "Lookup", "lacks context", "parameterName=/original"),
    ]:
        belay.deploy(out / assembly, stack=stack, code=1).says(*phrases)
    assert proxy.changes() == []
    belay.deploy(out / "refused", stack="Sound")
    assert cloud.parameters()["/sound"] == "1"


def test_validate_and_graph_need_no_account(belay, out):
    belay("validate", out / "shop1").says("Data.template.json is", "Service.template.json is valid")
    belay("validate", out / "protected", "-p", "Size=3")
    found = belay.json("validate", out / "refused", code=1)["diagnostics"]
    assert [Path(each["file"]).name for each in found] == ["Annotated.template.json"]
    belay("graph", out / "shop1").says('"Service" -> "Data"')


def test_a_damaged_assembly_is_an_error(belay, out, tmp_path):
    folder = Path(shutil.copytree(out / "shop1", tmp_path / "cdk.out"))
    shutil.rmtree(next(folder.glob("asset.*")))
    belay("validate", folder, code=1).says("`Worker/Code` is not at")

    whole = json.loads((folder / "manifest.json").read_text())["artifacts"]
    itself = {"type": "cdk:cloud-assembly", "properties": {"directoryName": "."}}
    for artifacts, phrase in [
        ([], "not as the CDK writes it"),
        ({}, "lists no CDK stack"),
        ({"Stage": itself}, "in itself"),
        ({"Service": whole["Service"]}, "depends on `Data`, which is not in it"),
        ({**whole, "Data": {**whole["Data"], "dependencies": ["Service"]}}, "on each other"),
    ]:
        (folder / "manifest.json").write_text(json.dumps({"artifacts": artifacts}))
        belay("validate", folder, code=1).says(phrase)


def test_an_app_that_failed_its_validation_is_refused(belay, out, tmp_path):
    folder = Path(shutil.copytree(out / "shop1", tmp_path / "cdk.out"))
    failure = {"pluginName": "Guard", "conclusion": "failure", "violations": []}
    (folder / "validation-report.json").write_text(json.dumps({"pluginReports": [failure]}))
    belay.deploy(folder, stack="Data", code=1).says("failed its validation by `Guard`")


def test_an_app_with_todays_flags_reads_outputs_within_and_across_regions(belay, cloud, out):
    bootstrap(cloud)
    far = bootstrap(cloud, "eu-west-1")
    assert "Fn::GetStackOutput" in (out / "weak1/Near.template.json").read_text()
    for assembly, name in [("weak1", "one"), ("weak2", "two")]:
        belay.deploy(out / assembly, stack="Near")
        belay.deploy(out / assembly, stack="Far")
        arn = f"arn:aws:sqs:us-east-1:{HOME_ACCOUNT}:{name}"
        assert cloud.parameters()["/near"] == arn
        assert far.get_parameter(Name="/far")["Parameter"]["Value"] == arn


def test_resources_are_made_under_the_assemblys_execution_role(belay, cloud, proxy, out):
    bootstrap(cloud)
    belay.deploy(out / "refused", stack="Sound")
    role = "cdk-hnb659fds-cfn-exec-role"
    (assumed,) = [r.body for c, r in proxy.forwarded if c.action == "AssumeRole" and role in c.text]
    (made,) = proxy.changes()
    assert f">{made.key_id}<" in assumed.decode()


def test_a_caller_that_cannot_assume_the_roles_uses_its_own_credentials(belay, cloud, proxy, out):
    bootstrap(cloud)
    proxy.deny("AssumeRole")
    belay.deploy(out / "refused", stack="Foreign", code=1).says("written for account 999999999999")
    belay.deploy(out / "refused", stack="Sound")
    assert [call.key_id for call in proxy.changes()] == ["testing"]


def test_an_image_is_built_and_pushed_unless_the_repository_has_it(belay, cloud, out):
    bootstrap(cloud)
    name = f"cdk-hnb659fds-container-assets-{HOME_ACCOUNT}-us-east-1"
    belay.deploy(out / "painted", stack="Painter", code=1).says(name, "cdk bootstrap")
    cloud.ecr.create_repository(repositoryName=name)
    belay.env["CDK_DOCKER"] = "no-such-docker"
    belay.deploy(out / "painted", stack="Painter", code=1).says("cannot run `no-such-docker`")
    assert "/image" not in cloud.parameters()

    docker = Docker(belay)
    belay.deploy(out / "painted", stack="Painter")
    uri, runs = cloud.parameters()["/image"], docker.runs()
    assert list(runs) == ["login", "inspect", "build", "tag", "push"]
    (options, folder, _), (login, _, password) = runs["build"], runs["login"]
    assert options[2:] == ["--build-arg", "A=b c", "."]
    assert (folder / "Dockerfile").exists()
    assert password
    assert password not in login
    assert runs["push"][0] == [uri]

    belay.destroy(stack="Painter")
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json"}
    image = json.dumps(manifest | {"config": {}, "layers": []})
    cloud.ecr.put_image(repositoryName=name, imageTag=uri.rpartition(":")[2], imageManifest=image)
    belay.env["CDK_DOCKER"] = "no-such-docker"
    belay.deploy(out / "painted", stack="Painter")
    assert cloud.parameters()["/image"] == uri


@pytest.mark.parametrize("command", [("app", "deploy", "shop"), ("deploy", "Service")])
def test_a_reference_changes_and_a_table_moves_in_one_deployment_each(belay, cloud, out, command):
    bootstrap(cloud)
    belay(*command, out / "refers1", "--yes")
    tags = fill(cloud)
    for assembly, name in [("refers2", "renamed"), ("refers3", "other")]:
        belay(*command, out / assembly, "--yes")
        assert cloud.parameters()["/queue"].endswith(f":{name}")

    suggested = belay(*command[:-2], "plan", command[-1], out / "refers4").out.split("`--move ")[1]
    move = ("--move", suggested.split("`")[0], "--yes")
    belay(*command, out / "refers4", *move, "--verify-command", "false", code=3)
    assert tags()["belay:stack"] == "Data"
    belay(*command, out / "refers4", *move)
    assert tags()["belay:stack"] == "Service"
    assert [cloud.parameters()["/table"]] == cloud.dynamodb.list_tables()["TableNames"]


def test_a_stack_and_its_dependencies_are_held_and_killed_together(belay, cloud, proxy, out):
    bootstrap(cloud)

    def queues():
        names = [url.rpartition("/")[2] for url in cloud.sqs.list_queues()["QueueUrls"]]
        return sorted(names), cloud.parameters()["/queue"].rpartition(":")[2]

    def prepare():
        belay.deploy(out / "refers1", stack="Service")

    prepare()
    belay.deploy(out / "refers2", "--hold", stack="Service").says("`belay commit Service`")
    assert queues() == (["jobs", "other", "renamed"], "renamed")
    belay.destroy(stack="Data", code=1)
    belay("rollback", "Service", "--yes")
    assert queues() == (["jobs", "other"], "jobs")
    for crash in each_crash(belay, proxy, prepare, "deploy", "Service", out / "refers2"):
        belay("recover", "Service")
        assert queues() == (["other", "renamed"], "renamed"), crash
        assert [stack["name"] for stack in belay.json("list")] == ["Data", "Service"], crash
