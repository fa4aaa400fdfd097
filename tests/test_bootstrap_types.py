"""The direct handlers honour all that the template of `cdk bootstrap` asks of their types."""

import json
import os
import re
from pathlib import Path

import yaml

from support.templates import allow

TEMPLATE = "aws-cdk/lib/api/bootstrap/bootstrap-template.yaml"
NAME = "cdk-hnb659fds-{}-123456789012-us-east-1"
KEY = "arn:aws:kms:us-east-1:123456789012:key/assets"


def for_moto(cloud):
    """Without the types that need Cloud Control, and with stand-ins for AWS's own policies."""
    template = yaml.safe_load(Path(os.environ["BELAY_TEST_NODE_MODULES"], TEMPLATE).read_text())
    for name, each in list(template["Resources"].items()):
        if each["Type"].startswith("AWS::KMS::"):
            del template["Resources"][name]
    text = json.dumps(template).replace("${FileAssetsBucketEncryptionKey.Arn}", KEY)
    document = json.dumps(allow("*", Resource="*"))
    for name in {"boundary", *re.findall(r"::aws:policy/(\w+)", text)}:
        cloud.iam.create_policy(PolicyName=name, PolicyDocument=document)
    return text.replace("::aws:policy/", "::123456789012:policy/")


def test_the_bucket_roles_policies_and_parameter_are_as_it_asks(belay, cloud):
    belay.deploy(for_moto(cloud), "-p", "InputPermissionsBoundary=boundary")
    belay("drift", "app").says("is in sync")

    s3, bucket = cloud.s3, {"Bucket": NAME.format("assets")}
    assert s3.get_bucket_versioning(**bucket)["Status"] == "Enabled"
    assert all(s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"].values())
    assert KEY in str(s3.get_bucket_encryption(**bucket))
    old, unfinished = s3.get_bucket_lifecycle_configuration(**bucket)["Rules"]
    assert old["NoncurrentVersionExpiration"] == {"NoncurrentDays": 30}
    assert unfinished["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 1}
    assert "aws:SecureTransport" in s3.get_bucket_policy(**bucket)["Policy"]

    images = {"repositoryName": NAME.format("container-assets")}
    [repository] = cloud.ecr.describe_repositories()["repositories"]
    assert repository["imageTagMutability"] == "IMMUTABLE"
    assert "untagged" in cloud.ecr.get_lifecycle_policy(**images)["lifecyclePolicyText"]
    assert "ecr:BatchGetImage" in cloud.ecr.get_repository_policy(**images)["policyText"]

    iam, executor = cloud.iam, {"RoleName": NAME.format("cfn-exec-role")}
    assert len(cloud.roles()) == 5
    assert "policy/boundary" in str(iam.get_role(**executor)["Role"]["PermissionsBoundary"])
    assert "AdministratorAccess" in str(iam.list_attached_role_policies(**executor))
    for role in ("file-publishing", "image-publishing", "lookup", "deploy"):
        assert iam.list_role_policies(RoleName=NAME.format(f"{role}-role"))["PolicyNames"]
    assert cloud.parameters()["/cdk-bootstrap/hnb659fds/version"].isdigit()
