"""Parts of the templates that the tests of AWS's behaviour share."""

from typing import Any

from support.templates import allow, arn, ref, resource

Resources = dict[str, Any]


def tags(**pairs: str) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def role(service: str = "lambda", **keys: Any) -> Resources:
    trust = allow("sts:AssumeRole", Principal={"Service": f"{service}.amazonaws.com"})
    return resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust, **keys)


def function(**keys: Any) -> Resources:
    code = {"Code": {"ZipFile": "def handler(event, context): pass"}, "Handler": "index.handler"}
    return resource("AWS::Lambda::Function", Role=arn("Role"), Runtime="python3.12", **code | keys)


def network() -> Resources:
    """A VPC with a subnet and a security group."""
    return {
        "Vpc": resource("AWS::EC2::VPC", CidrBlock="10.0.0.0/16"),
        "Subnet": resource("AWS::EC2::Subnet", VpcId=ref("Vpc"), CidrBlock="10.0.0.0/24"),
        "Group": resource("AWS::EC2::SecurityGroup", VpcId=ref("Vpc"), GroupDescription="app"),
    }


IN_VPC = {"VpcConfig": {"SubnetIds": [ref("Subnet")], "SecurityGroupIds": [ref("Group")]}}


def rule(port: int, source: str = "10.0.0.0/8") -> Resources:
    return {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "CidrIp": source}


def states(result: str) -> Resources:
    return {"StartAt": "Only", "States": {"Only": {"Type": "Pass", "Result": result, "End": True}}}


def schedule(target: Any, rate: str = "rate(1 hour)", **keys: Any) -> Resources:
    return resource(
        "AWS::Scheduler::Schedule",
        ScheduleExpression=rate,
        FlexibleTimeWindow={"Mode": "OFF"},
        Target={"Arn": target, "RoleArn": arn("Role")},
        **keys,
    )


def database(**keys: Any) -> Resources:
    given = {"DBInstanceClass": "db.t3.micro", "Engine": "postgres", "AllocatedStorage": "20"}
    login = {"MasterUsername": "app", "MasterUserPassword": "first-password"}
    return resource("AWS::RDS::DBInstance", **given | login | keys)
