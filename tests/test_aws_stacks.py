"""Whole stacks through the front: each deploys, holds still, updates, rolls back and goes."""

import json

import pytest

from support.cloud import likeness
from support.stacks import (
    database,
    function,
    network,
    role,
    rule,
    schedule,
    states,
    tags,
)
from support.templates import allow, arn, ref, resource, then_failing

pytestmark = pytest.mark.slow


def live_through(belay, cloud, version, *services):
    """`version` gives the resources for 1, 2 and 3. Yields after the first two are deployed."""
    empty = cloud.contents(*services)
    for number in (1, 2):
        before = cloud.contents(*services)
        belay.deploy(version(number))
        assert cloud.contents(*services) != before
        belay.plan(version(number), "--check")
        belay("drift", "app")
        yield number
    before = cloud.contents(*services)
    result = belay.deploy(then_failing(version(3)), "--json", code=3).json
    after = cloud.contents(*services)
    assert (likeness(after), after.keys()) == (likeness(before), before.keys())
    assert result["differences"] == []
    belay.destroy()
    assert (cloud.contents(*services), belay.orphans()) == (empty, {})


def synthesized(out, name, number):
    resources = json.loads((out / name / "Network.template.json").read_text())["Resources"]
    for each in resources.values():
        if "Tags" in each["Properties"]:
            each["Properties"]["Tags"] += tags(version=str(number))
    return resources


@pytest.mark.parametrize("name", ["vpc", "dual-stack"])
def test_the_cdks_default_vpc(belay, cloud, out, name):
    for _ in live_through(belay, cloud, lambda number: synthesized(out, name, number), "ec2"):
        subnets = [it for it in cloud.ec2.describe_subnets()["Subnets"] if not it["DefaultForAz"]]
        ranges = {it["Ipv6CidrBlock"] for s in subnets for it in s["Ipv6CidrBlockAssociationSet"]}
        assert (len(subnets), len(ranges)) == (4, 4 * (name == "dual-stack"))


def test_a_function_in_that_vpc_with_a_custom_resource(belay, cloud, front, out):
    requests = []
    front.handler = lambda event: requests.append(event["RequestType"]) or {}

    def version(number):
        vpc = synthesized(out, "vpc", 1)
        private = [name for name in vpc if "Private" in name and vpc[name]["Type"][-6:] == "Subnet"]
        [own] = [name for name in vpc if vpc[name]["Type"] == "AWS::EC2::VPC"]
        config = {"SubnetIds": list(map(ref, private)), "SecurityGroupIds": [ref("Group")]}
        policy = {"PolicyName": "own", "PolicyDocument": allow(f"s3:Get{number}", Resource="*")}
        return vpc | {
            "Group": resource("AWS::EC2::SecurityGroup", VpcId=ref(own), GroupDescription="app"),
            "Role": role(Policies=[policy]),
            "Handler": function(VpcConfig=config, Timeout=number),
            "Seed": resource("Custom::Seed", ServiceToken=arn("Handler"), Version=number),
        }

    assert list(live_through(belay, cloud, version, "ec2", "iam")) == [1, 2]
    assert requests == ["Create", "Update", "Update", "Update", "Delete"]
    assert cloud.contents("lambda") == {}


def test_a_databases_security_group_with_standalone_rules(belay, cloud):
    def version(number):
        firewall = resource(
            "AWS::EC2::SecurityGroup",
            VpcId=ref("Vpc"),
            GroupDescription="database",
            SecurityGroupIngress=[rule(9000 + number)],
            Tags=tags(version=str(number)),
        )
        from_app = {"IpProtocol": "tcp", "FromPort": 5432, "ToPort": 5432}
        return network() | {
            "Firewall": firewall,
            "FromApp": resource(
                "AWS::EC2::SecurityGroupIngress",
                GroupId=ref("Firewall"),
                SourceSecurityGroupId=ref("Group"),
                **from_app,
            ),
            "ToBackup": resource(
                "AWS::EC2::SecurityGroupEgress", GroupId=ref("Firewall"), **rule(443)
            ),
            "Orders": database(VPCSecurityGroups=[ref("Firewall")], DeletionPolicy="Delete"),
        }

    for number in live_through(belay, cloud, version, "ec2", "rds"):
        rules = cloud.ec2.describe_security_group_rules()["SecurityGroupRules"]
        assert {it.get("ToPort") for it in rules} - {-1, None} == {443, 5432, 9000 + number}
    assert cloud.rds.describe_db_snapshots(SnapshotType="manual")["DBSnapshots"] == []


@pytest.mark.parametrize("form", ["Definition", "DefinitionString"])
def test_a_state_machine_with_a_schedule(belay, cloud, form):
    def version(number):
        definition = (
            states("${Result}") if form == "Definition" else json.dumps(states("${Result}"))
        )
        return {
            "Role": role("states"),
            "Machine": resource(
                "AWS::StepFunctions::StateMachine",
                RoleArn=arn("Role"),
                DefinitionSubstitutions={"Result": f"v{number}"},
                **{form: definition},
            ),
            "Nightly": resource("AWS::Scheduler::ScheduleGroup", Name="nightly"),
            "Run": schedule(ref("Machine"), f"rate({number + 1} days)", GroupName=ref("Nightly")),
        }

    for number in live_through(belay, cloud, version, "iam", "scheduler", "stepfunctions"):
        [(_, (definition, _))] = cloud.in_stepfunctions()
        assert json.loads(definition) == states(f"v{number}")
        [run] = cloud.scheduler.list_schedules(GroupName="nightly")["Schedules"]
        rate = cloud.scheduler.get_schedule(Name=run["Name"], GroupName="nightly")
        assert rate["ScheduleExpression"] == f"rate({number + 1} days)"


def test_an_alarm_a_rule_a_key_a_secret_and_a_record(belay, cloud):
    def version(number):
        metric = {"Namespace": "app", "MetricName": "errors", "Statistic": "Sum", "Period": 60}
        answers = {"Name": "www.example.test", "Type": "A", "TTL": 60}
        return {
            "Alarm": resource(
                "AWS::CloudWatch::Alarm",
                ComparisonOperator="GreaterThanThreshold",
                EvaluationPeriods=1,
                Threshold=number,
                **metric,
            ),
            "Rule": resource("AWS::Events::Rule", ScheduleExpression=f"rate({number + 1} days)"),
            "Key": resource("AWS::KMS::Key", PendingWindowInDays=7),
            "Secret": resource("AWS::SecretsManager::Secret", SecretString="kept"),
            "Zone": resource("AWS::Route53::HostedZone", Name="example.test"),
            "Www": resource(
                "AWS::Route53::RecordSet",
                HostedZoneId=ref("Zone"),
                ResourceRecords=[f"192.0.2.{number}"],
                **answers,
            ),
        }

    services = ("cloudwatch", "events", "kms", "route53", "secretsmanager")
    assert list(live_through(belay, cloud, version, *services)) == [1, 2]
