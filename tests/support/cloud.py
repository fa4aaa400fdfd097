"""moto, and what boto3 sees in it: the judge of every AWS test."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from support.api import client
from support.authorship import Authorship, Scope
from support.loopback import Request
from support.proxy import READING
from support.waiting import free_port, is_listening, until

SERVICES = ("dynamodb", "iam", "lambda", "logs", "s3", "sns", "sqs", "ssm")
HOME_ACCOUNT = "123456789012"
OTHER_ACCOUNT = ("--role-arn", "arn:aws:iam::999999999999:role/visitor")
OTHER_REGION = ("--region", "eu-west-1")

# These tell a thing's history, so a restored one does not get them back.
VOLATILE = re.compile(
    "ResponseMetadata|.*(Modified|UpdateDate|RevisionId|VersionId|Decreases|Warm).*"
)


@contextmanager
def moto(folder: Path, **settings: str) -> Iterator[int]:
    port = free_port()
    settings |= {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_DISABLE_GLOBAL_CORS": "true"}
    with (folder / "moto.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "support.moto_main", "-H", "127.0.0.1", "-p", str(port)],
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
            stdout=log,
            stderr=log,
        )
    try:
        until(lambda: server.poll() is not None or is_listening(port), "moto to listen")
        assert server.poll() is None, (folder / "moto.log").read_text()
        yield port
    finally:
        server.kill()
        server.wait()


class Cloud:
    """Its attributes `dynamodb`, `iam`, `functions` and so on are boto3's clients."""

    def __init__(
        self,
        port: int,
        account: str = HOME_ACCOUNT,
        region: str = "us-east-1",
        home: "Cloud | None" = None,
    ) -> None:
        self.port, self.account, self.region = port, account, region
        self.home = home or self
        # A client is slow to make, so each place keeps its own from test to test.
        self.places = {(account, region): self}
        self.authorship: Authorship | None = None

    def __getattr__(self, name: str) -> Any:
        service = "lambda" if name == "functions" else name
        made = client(service, f"http://127.0.0.1:{self.port}", self.region)
        scope, writes = Scope.of(service, self.account, self.region), threading.local()

        def begin(model: Any, params: Any, **_: Any) -> None:
            params["headers"]["x-moto-account-id"] = self.account
            writes.open = ExitStack()
            if self.home.authorship and not READING.match(model.name):
                writes.open.enter_context(self.home.authorship.writing("test", scope))

        made.meta.events.register("before-call", begin)
        for event in ("after-call", "after-call-error"):
            made.meta.events.register(event, lambda **_: writes.open.close())
        setattr(self, name, made)
        return made

    def at(self, account: str, region: str) -> "Cloud":
        place = Cloud(self.port, account, region, self.home)
        return self.home.places.setdefault((account, region), place)

    def account_of(self, key_id: str) -> str:
        credential = f"{key_id}/20200101/us-east-1/sts/aws4_request"
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential={credential}, Signature=unchecked",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        asked = b"Action=GetCallerIdentity&Version=2011-06-15"
        answer = Request("POST", "/", headers, asked).send(self.port).body.decode()
        return str(re.findall(r"<Account>(\d+)<", answer)[0])

    def reset(self) -> None:
        for scope, ledger in self.authorship.ledgers.items() if self.authorship else ():
            if scope.account:
                ledger.empty()
        assert Request("POST", "/moto-api/reset").send(self.port).status == 200

    def parameters(self) -> dict[str, str]:
        pages = self.ssm.get_paginator("get_parameters_by_path").paginate(Path="/", Recursive=True)
        return {each["Name"]: each["Value"] for each in pages.search("Parameters")}

    def roles(self) -> dict[str, Any]:
        return {role["RoleName"]: role for role in self.iam.list_roles()["Roles"]}

    def contents(self, *services: str) -> dict[str, Any]:
        """Every thing and its settings, by service and name. All services, if none is named."""
        return {
            f"{service} {name}": steady(details)
            for service in services or SERVICES
            for name, details in getattr(self, f"in_{service}")()
        }

    def inventory(self, service: str) -> dict[str, Any]:
        """Like `contents`, by name alone, and with the objects in each bucket."""
        assert hasattr(Cloud, f"in_{service}"), f"belay changed {service}: add Cloud.in_{service}"
        found = dict(getattr(self, f"in_{service}")())
        for bucket in list(found) if service == "s3" else []:
            for each in self.s3.list_objects_v2(Bucket=bucket).get("Contents", []):
                found[f"{bucket} {each['Key']}"] = each["ETag"]
        return {name: steady(unpacked(details)) for name, details in found.items()}

    def in_cloudwatch(self) -> Iterator[tuple[str, Any]]:
        for alarm in self.cloudwatch.describe_alarms()["MetricAlarms"]:
            yield alarm["AlarmName"], alarm["Threshold"]

    def in_dynamodb(self) -> Iterator[tuple[str, Any]]:
        for name in self.dynamodb.list_tables()["TableNames"]:
            table = self.dynamodb.describe_table(TableName=name)["Table"]
            # moto appends a tag whose key is there already, where DynamoDB overwrites it.
            tags = self.dynamodb.list_tags_of_resource(ResourceArn=table["TableArn"])["Tags"]
            yield name, [table, {tag["Key"]: tag["Value"] for tag in tags}]

    def in_ec2(self) -> Iterator[tuple[str, Any]]:
        """Without what comes with an account or a VPC. A route is named `TABLE DESTINATION`."""
        vpcs = {it["VpcId"]: it for it in self.ec2.describe_vpcs()["Vpcs"] if not it["IsDefault"]}
        yield from vpcs.items()
        for subnet in self.ec2.describe_subnets()["Subnets"]:
            if not subnet["DefaultForAz"]:
                yield subnet["SubnetId"], subnet
        for gateway in self.ec2.describe_internet_gateways()["InternetGateways"]:
            yield gateway["InternetGatewayId"], gateway
        for table in self.ec2.describe_route_tables()["RouteTables"]:
            if any(it["Main"] for it in table["Associations"]):
                continue
            yield table["RouteTableId"], table["VpcId"]
            for association in table["Associations"]:
                yield association["RouteTableAssociationId"], association
            for route in table["Routes"]:
                if route.get("GatewayId") != "local":
                    to = route.get("DestinationCidrBlock") or route["DestinationIpv6CidrBlock"]
                    yield f"{table['RouteTableId']} {to}", route
        for address in self.ec2.describe_addresses()["Addresses"]:
            yield address["AllocationId"], address["PublicIp"]
        for gateway in self.ec2.describe_nat_gateways()["NatGateways"]:
            if gateway["State"] != "deleted":
                yield gateway["NatGatewayId"], gateway
        listed = self.ec2.describe_egress_only_internet_gateways()
        for gateway in listed["EgressOnlyInternetGateways"]:
            yield gateway["EgressOnlyInternetGatewayId"], gateway
        for interface in self.ec2.describe_network_interfaces()["NetworkInterfaces"]:
            yield f"{interface['SubnetId']} {interface['NetworkInterfaceId']}", None
        for group in self.ec2.describe_security_groups()["SecurityGroups"]:
            if group["GroupName"] != "default":
                yield group["GroupId"], group

    def in_ecr(self) -> Iterator[tuple[str, Any]]:
        for repository in self.ecr.describe_repositories()["repositories"]:
            tags = self.ecr.list_tags_for_resource(resourceArn=repository["repositoryArn"])
            yield repository["repositoryName"], [repository, tags]

    def in_events(self) -> Iterator[tuple[str, Any]]:
        for rule in self.events.list_rules()["Rules"]:
            yield rule["Arn"], [rule, self.events.list_targets_by_rule(Rule=rule["Name"])]

    def in_iam(self) -> Iterator[tuple[str, Any]]:
        for name in self.roles():
            # A description can be emptied, but never removed.
            yield name, {"Description": "", **self.iam.get_role(RoleName=name)["Role"]}
            for policy in self.iam.list_role_policies(RoleName=name)["PolicyNames"]:
                yield f"{name} {policy}", self.iam.get_role_policy(RoleName=name, PolicyName=policy)
            for policy in self.iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]:
                yield f"{name} {policy['PolicyName']}", policy
        for policy in self.iam.list_policies(Scope="Local")["Policies"]:
            version = self.iam.get_policy_version(
                PolicyArn=policy["Arn"], VersionId=policy["DefaultVersionId"]
            )
            yield policy["PolicyName"], version["PolicyVersion"]["Document"]

    def in_kms(self) -> Iterator[tuple[str, Any]]:
        for key in self.kms.list_keys()["Keys"]:
            key = self.kms.describe_key(KeyId=key["KeyId"])["KeyMetadata"]
            if key["KeyState"] != "PendingDeletion" and key["KeyManager"] == "CUSTOMER":
                yield key["KeyId"], key

    def in_lambda(self) -> Iterator[tuple[str, Any]]:
        for function in self.functions.list_functions()["Functions"]:
            name = function["FunctionName"]
            # An update can say "no VPC" only with empty lists.
            function["VpcConfig"] = function.get("VpcConfig", {}).get("SubnetIds", [])
            yield name, [function, self.functions.list_tags(Resource=function["FunctionArn"])]
            policy = optional(self.functions.get_policy, FunctionName=name).get("Policy", "{}")
            for statement in json.loads(policy).get("Statement", []):
                yield f"{name} {statement['Sid']}", statement

    def in_logs(self) -> Iterator[tuple[str, Any]]:
        for group in self.logs.describe_log_groups()["logGroups"]:
            yield group["logGroupName"], group

    def in_rds(self) -> Iterator[tuple[str, Any]]:
        for database in self.rds.describe_db_instances()["DBInstances"]:
            yield database["DBInstanceIdentifier"], database["DBInstanceClass"]

    def in_route53(self) -> Iterator[tuple[str, Any]]:
        """A record is named `NAME ZONE TYPE`."""
        for zone in self.route53.list_hosted_zones()["HostedZones"]:
            yield (own := zone["Id"].rpartition("/")[2]), zone["Name"]
            for it in self.route53.list_resource_record_sets(HostedZoneId=own)[
                "ResourceRecordSets"
            ]:
                if it["Type"] not in ("NS", "SOA"):
                    yield f"{it['Name']} {own} {it['Type']}", it

    def in_s3(self) -> Iterator[tuple[str, Any]]:
        reads = (self.s3.get_bucket_tagging, self.s3.get_bucket_cors, self.s3.get_bucket_policy)
        for bucket in self.s3.list_buckets()["Buckets"]:
            yield (
                bucket["Name"],
                [bucket, *(optional(read, Bucket=bucket["Name"]) for read in reads)],
            )

    def in_scheduler(self) -> Iterator[tuple[str, Any]]:
        for group in self.scheduler.list_schedule_groups()["ScheduleGroups"]:
            if group["Name"] != "default":
                yield group["Name"], None
        for each in self.scheduler.list_schedules()["Schedules"]:
            schedule = self.scheduler.get_schedule(Name=each["Name"], GroupName=each["GroupName"])
            del schedule["LastModificationDate"]
            yield f"{each['GroupName']}/{each['Name']}".removeprefix("default/"), schedule

    def in_secretsmanager(self) -> Iterator[tuple[str, Any]]:
        for secret in self.secretsmanager.list_secrets()["SecretList"]:
            yield secret["ARN"], secret["Name"]

    def in_sns(self) -> Iterator[tuple[str, Any]]:
        for topic in self.sns.list_topics()["Topics"]:
            arn = topic["TopicArn"]
            tags = self.sns.list_tags_for_resource(ResourceArn=arn)
            yield arn, [self.sns.get_topic_attributes(TopicArn=arn), tags]
        for subscription in self.sns.list_subscriptions()["Subscriptions"]:
            arn = subscription["SubscriptionArn"]
            yield arn, self.sns.get_subscription_attributes(SubscriptionArn=arn)

    def in_sqs(self) -> Iterator[tuple[str, Any]]:
        for url in self.sqs.list_queues().get("QueueUrls", []):
            attributes = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
            yield url.rpartition("/")[2], [attributes, self.sqs.list_queue_tags(QueueUrl=url)]

    def in_ssm(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.parameters().items():
            tags = self.ssm.list_tags_for_resource(ResourceType="Parameter", ResourceId=name)
            yield name, [value, tags]

    def in_stepfunctions(self) -> Iterator[tuple[str, Any]]:
        for each in self.stepfunctions.list_state_machines()["stateMachines"]:
            found = self.stepfunctions.describe_state_machine(
                stateMachineArn=each["stateMachineArn"]
            )
            yield each["stateMachineArn"], [found["definition"], found["roleArn"]]


def optional(read: Any, **arguments: str) -> Any:
    try:
        return read(**arguments)
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
            raise
        return {}


def unpacked(value: Any) -> Any:
    """With JSON text parsed, since a policy that is put back may be spelled otherwise."""
    if isinstance(value, dict):
        return {key: unpacked(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(unpacked, value))
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.loads(value)
    return value


def steady(value: Any) -> Any:
    """Without what no rollback could restore, and without the order of lists."""
    if isinstance(value, dict):
        return {key: steady(each) for key, each in value.items() if not VOLATILE.fullmatch(key)}
    if isinstance(value, list):
        return sorted(map(steady, value), key=anonymous)
    return value


def anonymous(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda _: "TIME")
    text = re.sub(r"\b(app-\w+)-[0-9A-Za-z]{12,13}\b", r"\1-GENERATED", text)
    text = re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(-\w+)*", "ID", text)
    return re.sub(r'("(?:RoleId|CreatedTimestamp|creationTime)": )[^,}]+', r"\1ID", text)


def likeness(contents: dict[str, Any]) -> list[str]:
    """What two deployments of a template share: all but generated names, ids and times."""
    return sorted(map(anonymous, contents.items()))
