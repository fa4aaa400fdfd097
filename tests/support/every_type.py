"""One stack with every AWS type, in two versions, and its parts by service.

Version 2 changes every type: most in place, some by replacement. It adds a resource and drops one.
"""

from typing import Any

from support.templates import allow, arn, parameter, queue, ref, resource

TRUST = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})


def parts(version: int) -> dict[tuple[str, ...], dict[str, Any]]:
    """Templates that stand alone, by the services that they use."""

    def pick(first: Any, second: Any) -> Any:
        return first if version == 1 else second

    tags = [{"Key": "version", "Value": str(version)}, {"Key": pick("old", "new"), "Value": "x"}]
    reading = allow(pick("s3:GetObject", "s3:ListBucket"), Resource="*")
    return {
        ("ssm",): {
            "Setting": parameter("/app/setting", str(version), Tags={"version": str(version)}),
            pick("Dropped", "Added"): parameter(pick("/app/dropped", "/app/added"), ref("Setting")),
        },
        ("sqs",): {
            "Queue": queue(VisibilityTimeout=30 * version, Tags=tags),
            "Renamed": queue(QueueName=f"renamed-{version}"),
            # Not on `Queue`: unlike SQS, moto drops a policy when another attribute is set.
            "Guarded": queue(Tags=tags),
            "QueuePolicy": resource(
                "AWS::SQS::QueuePolicy",
                Queues=[ref("Guarded")],
                PolicyDocument=allow("sqs:SendMessage", Principal="*", Resource=arn("Renamed")),
            ),
        },
        ("sns",): {
            "Topic": resource("AWS::SNS::Topic", DisplayName=f"News {version}", Tags=tags),
            "Subscription": resource(
                "AWS::SNS::Subscription",
                TopicArn=ref("Topic"),
                Protocol="sqs",
                Endpoint="arn:aws:sqs:us-east-1:123456789012:inbox",
                RawMessageDelivery=pick(True, False),
            ),
            "TopicPolicy": resource(
                "AWS::SNS::TopicPolicy",
                Topics=[ref("Topic")],
                PolicyDocument=allow(
                    pick("sns:Publish", "sns:Subscribe"), Principal="*", Resource=ref("Topic")
                ),
            ),
        },
        ("s3",): {
            "Bucket": resource(
                "AWS::S3::Bucket",
                Tags=tags,
                CorsConfiguration={
                    "CorsRules": [{"AllowedMethods": [pick("GET", "PUT")], "AllowedOrigins": ["*"]}]
                },
            ),
            "BucketPolicy": resource(
                "AWS::S3::BucketPolicy",
                Bucket=ref("Bucket"),
                PolicyDocument=allow(pick("s3:*", "s3:*Object*"), Principal="*", Resource="*"),
            ),
        },
        ("iam",): {
            "Role": resource(
                "AWS::IAM::Role",
                AssumeRolePolicyDocument=TRUST,
                Description=f"Version {version}",
                ManagedPolicyArns=[ref("ManagedPolicy")],
            ),
            "ManagedPolicy": resource("AWS::IAM::ManagedPolicy", PolicyDocument=reading),
            "Policy": resource(
                "AWS::IAM::Policy", PolicyName="shared", Roles=[ref("Role")], PolicyDocument=reading
            ),
            "RolePolicy": resource(
                "AWS::IAM::RolePolicy",
                PolicyName=f"own-{version}",
                RoleName=ref("Role"),
                PolicyDocument=reading,
            ),
        },
        ("logs",): {"Logs": resource("AWS::Logs::LogGroup", RetentionInDays=7 * version)},
        ("dynamodb",): {
            "Table": resource(
                "AWS::DynamoDB::Table",
                AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                ProvisionedThroughput={"ReadCapacityUnits": version, "WriteCapacityUnits": 1},
                # They stay the same: moto repeats a tag that is set again, and then cannot page.
                Tags=[{"Key": "team", "Value": "orders"}],
            )
        },
        ("lambda", "iam"): {
            "Runner": resource("AWS::IAM::Role", AssumeRolePolicyDocument=TRUST),
            "Function": resource(
                "AWS::Lambda::Function",
                Role=arn("Runner"),
                Runtime="python3.12",
                Handler="index.handler",
                Timeout=10 * version,
                Code={"ZipFile": f"def handler(event, context): return {version}"},
            ),
            "Permission": resource(
                "AWS::Lambda::Permission",
                FunctionName=ref("Function"),
                Action="lambda:InvokeFunction",
                Principal=pick("sns.amazonaws.com", "s3.amazonaws.com"),
            ),
        },
    }


def every_type(version: int) -> dict[str, Any]:
    return {name: each for part in parts(version).values() for name, each in part.items()}
