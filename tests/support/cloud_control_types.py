"""The resource types behind the Cloud Control test server, each as strict as its real handler."""

import copy
import itertools
from dataclasses import dataclass, field
from typing import Any, ClassVar

from support.cloud import Cloud

SERIALS = itertools.count(1)


class HandlerError(Exception):
    def __init__(self, code: str, message: str, identifier: str | None = None) -> None:
        super().__init__(code, message)
        self.identifier = identifier


@dataclass
class Kind:
    """Its things are kept in memory. In `assigned`, `{}` stands for a fresh number."""

    # The service of moto that holds its resources, if one does.
    service: ClassVar[str] = ""

    primary: tuple[str, ...]
    assigned: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    create_only: tuple[str, ...] = ()
    write_only: tuple[str, ...] = ()
    unique: str | None = None
    held: dict[str, Any] = field(default_factory=dict)

    def everything(self) -> dict[str, Any]:
        return copy.deepcopy(self.held)

    def put(self, identifier: str, model: dict[str, Any]) -> None:
        self.held[identifier] = model

    def drop(self, identifier: str) -> None:
        del self.held[identifier]

    def completed(self, desired: dict[str, Any]) -> dict[str, Any]:
        return self.defaults | desired

    def may_change(self, old: dict[str, Any], new: dict[str, Any]) -> bool:
        fixed = (*self.primary, *self.assigned, *self.create_only)
        return all(old.get(name) == new.get(name) for name in fixed)

    def create(self, desired: dict[str, Any]) -> str:
        serial = next(SERIALS)
        model = self.completed(desired) | {k: v.format(serial) for k, v in self.assigned.items()}
        identifier = "|".join(model[name] for name in self.primary)
        for other, thing in self.everything().items():
            if other == identifier or (self.unique and thing[self.unique] == model[self.unique]):
                raise HandlerError("AlreadyExists", f"{other} already exists.", other)
        self.put(identifier, model)
        return identifier

    def read(self, identifier: str) -> dict[str, Any]:
        model = self.everything().get(identifier)
        if model is None:
            raise HandlerError("NotFound", f"{identifier} was not found.")
        return {name: value for name, value in model.items() if name not in self.write_only}

    def update(self, identifier: str, desired: dict[str, Any]) -> None:
        if not self.may_change(self.read(identifier), self.completed(desired)):
            raise HandlerError("NotUpdatable", "an immutable property was changed")
        self.put(identifier, self.completed(desired))

    def delete(self, identifier: str) -> None:
        self.read(identifier)
        self.drop(identifier)


class Vpcs(Kind):
    def may_change(self, old: dict[str, Any], new: dict[str, Any]) -> bool:
        tenancies = (old["InstanceTenancy"], new["InstanceTenancy"])
        return super().may_change(old, new) and tenancies != ("default", "dedicated")


class SecurityGroups(Kind):
    def completed(self, desired: dict[str, Any]) -> dict[str, Any]:
        """Reorders the rules, and adds to them."""
        rules = [
            {"Description": "none", **rule, "IpProtocol": rule["IpProtocol"].lower()}
            for rule in desired.get("SecurityGroupIngress", [])
        ]
        return desired | {"SecurityGroupIngress": sorted(rules, key=lambda it: it["FromPort"])}


class LogGroups(Kind):
    """They are moto's, so that belay's direct handler sees the same ones."""

    service = "logs"
    logs: Any

    def everything(self) -> dict[str, Any]:
        groups = {}
        for group in self.logs.describe_log_groups()["logGroups"]:
            name = group["logGroupName"]
            tags = self.logs.list_tags_log_group(logGroupName=name)["tags"]
            groups[name] = self.held.get(name, {}) | {
                "LogGroupName": name,
                "Arn": group["arn"],
                "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
            }
        return groups

    def put(self, identifier: str, model: dict[str, Any]) -> None:
        if identifier not in self.everything():
            self.logs.create_log_group(logGroupName=identifier)
        self.logs.tag_log_group(logGroupName=identifier, tags=tags_of(model))
        super().put(identifier, model)

    def drop(self, identifier: str) -> None:
        self.logs.delete_log_group(logGroupName=identifier)


def tags_of(model: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in model.get("Tags", [])}


def kinds(cloud: Cloud) -> dict[str, Kind]:
    """docs/resource-types.md gives the types that this file names as tested."""
    log_groups = LogGroups(("LogGroupName",))
    log_groups.logs = cloud.logs
    return {
        "AWS::EC2::EIP": Kind(
            ("PublicIp", "AllocationId"),
            assigned={"PublicIp": "192.0.2.{}", "AllocationId": "eipalloc-{}"},
        ),
        "AWS::EC2::SecurityGroup": SecurityGroups(
            ("Id",), assigned={"Id": "sg-{}", "GroupId": "sg-{}"}, unique="GroupName"
        ),
        "AWS::EC2::SubnetRouteTableAssociation": Kind(
            ("Id",),
            assigned={"Id": "rtbassoc-{}"},
            create_only=("RouteTableId",),
            unique="SubnetId",
        ),
        "AWS::EC2::VPC": Vpcs(
            ("VpcId",),
            assigned={"VpcId": "vpc-{}", "DefaultSecurityGroup": "sg-{}"},
            defaults={"InstanceTenancy": "default", "EnableDnsSupport": True},
            create_only=("CidrBlock",),
        ),
        "AWS::EC2::Volume": Kind(("VolumeId",), assigned={"VolumeId": "vol-{}"}),
        "AWS::Athena::WorkGroup": Kind(
            ("Name",),
            assigned={"CreationTime": "{}"},
            defaults={"State": "ENABLED"},
            write_only=("RecursiveDeleteOption",),
        ),
        "AWS::ECS::Cluster": Kind(("ClusterName",), assigned={"Arn": "arn:aws:ecs:::cluster/{}"}),
        "AWS::Logs::LogGroup": log_groups,
        "AWS::RDS::DBInstance": Kind(("DBInstanceIdentifier",), write_only=("MasterUserPassword",)),
    }
