"""The AWS CLI and the CDK, unmodified, with belay as their CloudFormation."""

import os
import shutil
import subprocess

import pytest

from support.api import body
from support.templates import allow, arn, parameter, ref, resource
from support.waiting import PATIENCE

APP = """
const cdk = require("aws-cdk-lib");
const stack = new cdk.Stack(new cdk.App({ analyticsReporting: false }), "app");
const queue = new cdk.aws_sqs.Queue(stack, "Jobs", {
  visibilityTimeout: cdk.Duration.seconds(Number(process.argv[2])),
});
new cdk.CfnOutput(stack, "Name", { value: queue.queueName });
"""


def runner(program, belay, endpoint, **more):
    assert shutil.which(program), f"{program} is not on PATH: run scripts/test"
    environment = belay.env | {
        "AWS_ENDPOINT_URL_CLOUDFORMATION": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        **more,
    }

    def run(*args):
        ran = subprocess.run(
            [program, *map(str, args)],
            env=environment,
            cwd=belay.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    return run


@pytest.mark.slow
def test_the_aws_cli_packages_deploys_waits_and_deletes(api, belay, cloud, tmp_path):
    aws = runner("aws", belay, api.url)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/index.py").write_text("def handler(event, context): pass\n")
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    resources = {
        "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust),
        "Function": resource(
            "AWS::Lambda::Function",
            Code="code",
            Handler="index.handler",
            Runtime="python3.12",
            Role=arn("Role"),
        ),
        "P": parameter("/p", ref("Word")),
    }
    (tmp_path / "app.json").write_text(
        body({"Parameters": {"Word": {"Type": "String"}}, "Resources": resources})
    )
    cloud.s3.create_bucket(Bucket="artifacts")
    aws(
        "cloudformation",
        "package",
        "--template-file",
        "app.json",
        "--s3-bucket",
        "artifacts",
        "--output-template-file",
        "out.yaml",
    )
    stack = ("--stack-name", "app")
    deploy = (
        "cloudformation",
        "deploy",
        *stack,
        "--template-file",
        "out.yaml",
        "--capabilities",
        "CAPABILITY_IAM",
    )
    # Its waiters sleep for 30 s unless the first look succeeds, so the test does the waiting.
    aws(
        *deploy,
        "--s3-bucket",
        "artifacts",
        "--parameter-overrides",
        "Word=one",
        "--no-execute-changeset",
    )
    [planned] = api.list_change_sets(StackName="app")["Summaries"]
    api.execute_change_set(ChangeSetName=planned["ChangeSetId"])
    api.settled()
    aws("cloudformation", "wait", "stack-create-complete", *stack)
    assert (cloud.parameters(), len(cloud.functions.list_functions()["Functions"])) == (
        {"/p": "one"},
        1,
    )
    assert "No changes to deploy" in aws(*deploy, "--no-fail-on-empty-changeset")
    assert "Successfully created/updated stack" in aws(*deploy, "--parameter-overrides", "Word=two")
    assert cloud.parameters() == {"/p": "two"}
    stack_id = api.stack()["StackId"]
    aws("cloudformation", "delete-stack", *stack)
    api.settled(stack_id)
    aws("cloudformation", "wait", "stack-delete-complete", *stack)
    assert cloud.contents("ssm", "iam", "lambda") == {}


@pytest.mark.slow
def test_the_cdk_bootstraps_deploys_compares_and_destroys(api, belay, with_policies, tmp_path):
    cloud = with_policies
    quiet = {name: os.environ[name] for name in os.environ if name.startswith("CDK_")}
    endpoint = api.url + belay.json("key", "create")["endpoint_path"]
    modules = os.environ["BELAY_TEST_NODE_MODULES"]
    cdk = runner("cdk", belay, endpoint, NODE_PATH=modules, CDK_S3_FORCE_PATH_STYLE="1", **quiet)
    (tmp_path / "app.js").write_text(APP)
    cdk("bootstrap", "aws://123456789012/us-east-1")
    assert "/cdk-bootstrap/hnb659fds/version" in cloud.parameters()
    # The bucket refuses whatever does not come over TLS, and moto keeps to that.
    cloud.s3.delete_bucket_policy(Bucket="cdk-hnb659fds-assets-123456789012-us-east-1")

    def timeout():
        [url] = cloud.sqs.list_queues()["QueueUrls"]
        return cloud.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"][
            "VisibilityTimeout"
        ]

    assert "app.Name = app-Jobs" in cdk("deploy", "--app", "node app.js 10")
    assert timeout() == "10"
    compared = cdk("diff", "--app", "node app.js 20")
    assert "VisibilityTimeout" in compared
    assert "Could not create a change set" not in compared
    cdk("deploy", "--app", "cdk.out")
    assert timeout() == "20"
    cdk("destroy", "--app", "cdk.out", "--force")
    assert "QueueUrls" not in cloud.sqs.list_queues()


@pytest.mark.slow
def test_sam_deploys_with_a_bucket_of_its_own(api, belay, with_policies, proxy, tmp_path):
    cloud = with_policies

    def rule(call):
        # The bucket refuses whatever does not come over TLS, and moto keeps to that.
        if call.service == "s3" and not call.is_belays:
            for bucket in cloud.s3.list_buckets()["Buckets"]:
                cloud.s3.delete_bucket_policy(Bucket=bucket["Name"])
        return proxy.forward(call)

    proxy.rule = rule
    sam = runner("sam", belay, api.url, SAM_CLI_TELEMETRY="0", SAM_CLI_POLL_DELAY="0.2")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/index.py").write_text("def handler(event, context): pass\n")
    function = resource(
        "AWS::Serverless::Function", CodeUri="code", Handler="index.handler", Runtime="python3.12"
    )
    template = {"Transform": "AWS::Serverless-2016-10-31", "Resources": {"Hello": function}}
    (tmp_path / "template.yaml").write_text(body(template))
    sam("deploy", "--stack-name", "app", "--resolve-s3", "--capabilities", "CAPABILITY_IAM")
    (made,) = cloud.functions.list_functions()["Functions"]
    assert made["FunctionName"].startswith("app-Hello-")
    assert api.statuses() == {"Hello": "CREATE_COMPLETE", "HelloRole": "CREATE_COMPLETE"}
