"""Local paths in templates, and the staging bucket that they go to."""

import base64
import hashlib
import io
import os
import shutil
import zipfile

import pytest

from support.templates import allow, arn, resource, then_failing

STAGING = "belay-staging-123456789012-us-east-1"


def function(path="src"):
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    return {
        "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust),
        "Function": resource(
            "AWS::Lambda::Function",
            Code=path,
            Handler="index.handler",
            Role=arn("Role"),
            Runtime="python3.12",
        ),
    }


@pytest.fixture
def src(tmp_path):
    (tmp_path / "src" / "lib").mkdir(parents=True)
    (tmp_path / "src" / "lib" / "util.py").write_text("shared")
    (tmp_path / "src" / "index.py").write_text("one")
    return tmp_path / "src"


def running(cloud, bucket=STAGING):
    """The files of the upload whose hash is the function's."""
    (found,) = cloud.functions.list_functions()["Functions"]
    for each in cloud.s3.list_objects_v2(Bucket=bucket)["Contents"]:
        body = cloud.s3.get_object(Bucket=bucket, Key=each["Key"])["Body"].read()
        if base64.b64encode(hashlib.sha256(body).digest()).decode() == found["CodeSha256"]:
            archive = zipfile.ZipFile(io.BytesIO(body))
            return {name: archive.read(name).decode() for name in archive.namelist()}
    return None


def test_a_folder_is_uploaded_only_when_it_changes(belay, cloud, proxy, src):
    belay.plan(function())
    assert proxy.changes() == []
    belay.deploy(function())
    assert running(cloud) == {"index.py": "one", "lib/util.py": "shared"}

    proxy.changes()
    copy = shutil.copytree(src, src.with_name("copy"))
    os.utime(copy / "index.py", (0, 0))
    (copy / "index.py").chmod(0o600)
    belay.deploy(function("copy")).says("No changes")
    assert proxy.changes() == []

    (src / "index.py").write_text("two")
    belay.deploy(function())
    assert running(cloud)["index.py"] == "two"


def test_a_rollback_brings_back_code_that_is_no_longer_on_disk(belay, cloud, src):
    belay.deploy(function())
    (src / "index.py").write_text("two")
    belay.deploy(then_failing(function()), code=3)
    assert running(cloud)["index.py"] == "one"
    belay.deploy(function())
    shutil.rmtree(src)
    belay("rollback", "app", "--to", 1, "--yes")
    assert running(cloud)["index.py"] == "one"


def test_belays_bucket_is_private_and_expires_only_answers(belay, cloud, src):
    belay.deploy(function())
    blocks = cloud.s3.get_public_access_block(Bucket=STAGING)["PublicAccessBlockConfiguration"]
    assert list(blocks.values()) == [True] * 4
    (rule,) = cloud.s3.get_bucket_lifecycle_configuration(Bucket=STAGING)["Rules"]
    assert (rule["Filter"], rule["Expiration"]) == ({"Prefix": "belay/answers/"}, {"Days": 30})
    (code,) = cloud.s3.list_objects_v2(Bucket=STAGING)["Contents"]
    assert code["Key"].startswith("belay/code/")


def test_a_named_bucket_must_exist_and_is_only_written_to(belay, cloud, proxy, src):
    mine = ("--staging-bucket", "mine")
    belay.deploy(function(), *mine, code=1).says("`mine` does not exist")
    assert cloud.contents() == {}
    cloud.s3.create_bucket(Bucket="mine")
    proxy.changes()
    belay.deploy(function(), *mine)
    assert running(cloud, "mine")["index.py"] == "one"
    (upload,) = [call.action for call in proxy.changes() if call.service == "s3"]
    assert upload.startswith("PUT /mine/belay/code/")


def test_a_saved_plan_refuses_code_that_was_not_reviewed(belay, cloud, src):
    belay.plan(function(), "--out", "saved")
    (src / "index.py").write_text("two")
    belay("apply", "saved", code=1).says("has changed since the plan was made")
    assert cloud.contents() == {}
    (src / "index.py").write_text("one")
    belay("apply", "saved")
    assert running(cloud)["index.py"] == "one"


def test_a_missing_or_empty_folder_is_refused(belay, cloud, tmp_path):
    belay("validate", belay.source(function()), code=1).says("src does not exist")
    (tmp_path / "src").mkdir()
    belay.deploy(function(), code=1).says("there are no files in it")
    assert cloud.contents() == {}
