"""A month in the life of one service, with only documented commands and a store in a bucket."""

import json
import shlex

import pytest

from support.belay import ROOT
from support.families import put

SERVICE = """\
Parameters:
  Env: {Type: String}
Resources:
  Uploads:
    Type: AWS::S3::Bucket
    Properties:
      BucketName: !Sub uploads-${Env}
      VersioningConfiguration: {Status: Enabled}
  Readers:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Uploads
      PolicyDocument:
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:GetObjectAcl
            Resource: !Sub ${Uploads.Arn}/*
  Jobs:
    Type: AWS::SQS::Queue
    Properties: {QueueName: !Sub "jobs-${Env}", VisibilityTimeout: 30}
  Limit:
    Type: AWS::SSM::Parameter
    Properties: {Name: !Sub "/${Env}/limit", Type: String, Value: ten}
Outputs:
  Bucket: {Value: !Ref Uploads}
"""
PARTNER = "arn:aws:iam::111111111111:root"
GATE = ("--policy-command", ROOT / "examples/policy/check", "--wait", "5m")


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3"])
def test_a_teams_month(belay, cloud, proxy, tmp_path, invariants):
    source = tmp_path / "service.yaml"

    def check_out(commit, text):
        belay.env["GITHUB_SHA"] = commit * 40
        source.write_text(text)

    def deploy(env, *args, code=0):
        return belay.deploy(source, *GATE, *args, stack=f"shop-{env}", code=code)

    def readers():
        return cloud.s3.get_bucket_policy(Bucket="uploads-prod")["Policy"]

    # Dev and prod come from one template.
    check_out("1", SERVICE)
    deploy("dev", "-p", "Env=dev", "--tag", "env=dev")
    deploy("prod", "-p", "Env=prod", "--tag", "env=prod", "--termination-protection", "on")
    assert cloud.parameters() == {"/dev/limit": "ten", "/prod/limit": "ten"}
    assert belay("output", "shop-prod", "Bucket").out == "uploads-prod\n"

    # A pull request changes one word, is refused, and is mended.
    review = (*GATE, "--format", "markdown", "--out", "plan", "--message", "Let the partner read")
    check_out("2", SERVICE.replace("Deny", "Allow"))
    belay.plan(source, *review, stack="shop-prod", code=1).says(
        "Access that widens", "[any principal]", "Readers makes a bucket public"
    )
    assert not (tmp_path / "plan").exists()
    mended = SERVICE.replace("Deny", "Allow").replace('"*"', f'{{AWS: "{PARTNER}"}}')
    check_out("3", mended)
    belay.plan(source, *review, stack="shop-prod").says(PARTNER)
    assert PARTNER not in readers()
    belay("apply", "plan", *GATE)
    assert PARTNER in readers()

    # A deployment fails at night, and the morning traces it to its commit.
    before = cloud.contents("s3", "sqs", "ssm")
    check_out("4", mended.replace("Value: ten", "Value: twenty"))
    nightly = ("--message", "Raise the limit", "--notify-command", "cat >told", "--timeout", "30m")
    deploy("prod", *nightly, "--verify-command", "false", code=3)
    assert cloud.contents("s3", "sqs", "ssm") == before
    notice = json.loads((tmp_path / "told").read_text())
    belay(*shlex.split(notice["next"])[1:]).says("--verify-command")
    history = belay.json("history", "--all", "--since", "12h")
    assert [entry["commit"][0] for entry in history] == list("1134")
    [failed] = [entry for entry in history if entry["outcome"] != "succeeded"]
    for entry in (failed, notice):
        facts = entry["stack"], entry["commit"], entry["message"]
        assert facts == ("shop-prod", "4" * 40, "Raise the limit")

    # One resource is deleted by hand and repaired, while a hotfix to another stays.
    check_out("5", mended)
    cloud.sqs.delete_queue(QueueUrl=cloud.sqs.get_queue_url(QueueName="jobs-prod")["QueueUrl"])
    put(cloud, "/prod/limit", "hotfix")
    drifted = {
        (stack["stack"], row["logical_id"]): row["status"]
        for stack in belay.json("drift", "--all", code=5)
        for row in stack["resources"]
        if row["status"] != "IN_SYNC"
    }
    assert drifted == {("shop-prod", "Jobs"): "DELETED", ("shop-prod", "Limit"): "MODIFIED"}
    deploy("prod", "--repair", "Jobs")
    assert set(cloud.contents("sqs")) == {"sqs jobs-dev", "sqs jobs-prod"}
    assert cloud.parameters()["/prod/limit"] == "hotfix"

    # A preview environment is made, used and taken away. Prod cannot go the same way.
    invariants.may_change("uploads-pr7*", because="--empty-buckets deletes its objects")
    cloud.s3.put_object(Bucket="uploads-prod", Key="photo", Body=b"precious")
    before = cloud.contents("s3", "sqs", "ssm"), cloud.inventory("s3")
    deploy("pr7", "-p", "Env=pr7")
    uploads = belay("output", "shop-pr7", "Bucket").out.strip()
    for _ in range(2):
        cloud.s3.put_object(Bucket=uploads, Key="photo", Body=b"a test")
    for env, code in [("prod", 1), ("pr7", 0)]:
        belay.destroy("--empty-buckets", stack=f"shop-{env}", code=code)
    assert (cloud.contents("s3", "sqs", "ssm"), cloud.inventory("s3")) == before
    assert belay.orphans() == {}
    belay("history", "--all").says("shop-pr7", "destroy")
