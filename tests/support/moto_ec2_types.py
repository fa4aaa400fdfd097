"""A VPC and its parts, for the Cloud Control test server."""

from typing import Any

from support.cloud_control_types import HandlerError, tags_of
from support.moto_kind import Model, MotoKind, picked


class Ec2(MotoKind):
    service = "ec2"

    def one(self, plural: str, name: str, value: str) -> Model | None:
        """The resource that passes one filter."""
        listed = getattr(self.api, f"describe_{plural}")(
            Filters=[{"Name": name, "Values": [value]}]
        )
        found = listed[plural.title().replace("_", "")]
        return found[0] if found else None

    def refuse_if_in_use(self, name: str, identifier: str) -> None:
        if self.one("network_interfaces", name, identifier):
            message = f"resource {identifier} has a dependent object (DependencyViolation)"
            raise HandlerError("InvalidRequest", message)


class Tagged(Ec2):
    noun: str
    arguments: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return self.noun.title().replace("_", "")

    def start(self, desired: Model) -> str:
        made = getattr(self.api, f"create_{self.noun}")(**picked(desired, *self.arguments))
        return str(made[self.key][f"{self.key}Id"])

    def make(self, desired: Model) -> str:
        identifier = self.start(desired)
        self.change(identifier, {}, desired)
        return identifier

    def described(self, identifier: str) -> Model | None:
        return self.one(f"{self.noun}s", f"{self.noun.replace('_', '-')}-id", identifier)

    def more(self, found: Model) -> Model:
        return {}

    def live(self, identifier: str) -> Model | None:
        found = self.described(identifier)
        return found and picked(found, f"{self.key}Id", "Tags", *self.arguments) | self.more(found)

    def change(self, identifier: str, old: Model, new: Model) -> None:
        if dropped := tags_of(old).keys() - tags_of(new).keys():
            self.api.delete_tags(Resources=[identifier], Tags=[{"Key": key} for key in dropped])
        if new.get("Tags"):
            self.api.create_tags(Resources=[identifier], Tags=new["Tags"])

    def remove(self, identifier: str) -> None:
        getattr(self.api, f"delete_{self.noun}")(**{f"{self.key}Id": identifier})


def associated(found: Model) -> list[Model]:
    ranges = found.get("Ipv6CidrBlockAssociationSet", [])
    return [it for it in ranges if it["Ipv6CidrBlockState"]["State"] == "associated"]


class Vpcs(Tagged):
    noun, arguments = "vpc", ("CidrBlock",)

    def more(self, found: Model) -> Model:
        return {"Ipv6CidrBlocks": [it["Ipv6CidrBlock"] for it in associated(found)]}


class VpcRanges(Ec2):
    def make(self, desired: Model) -> str:
        made = self.api.associate_vpc_cidr_block(**desired)["Ipv6CidrBlockAssociation"]
        return f"{made['AssociationId']}|{desired['VpcId']}"

    def live(self, identifier: str) -> Model | None:
        own, vpc = identifier.split("|")
        for each in associated(self.one("vpcs", "vpc-id", vpc) or {}):
            if each["AssociationId"] == own:
                return {"Id": own, "VpcId": vpc, "Ipv6CidrBlock": each["Ipv6CidrBlock"]}
        return None

    def remove(self, identifier: str) -> None:
        self.api.disassociate_vpc_cidr_block(AssociationId=identifier.split("|")[0])


class Subnets(Tagged):
    noun, arguments = "subnet", ("VpcId", "CidrBlock", "AvailabilityZone", "Ipv6CidrBlock")

    def remove(self, identifier: str) -> None:
        self.refuse_if_in_use("subnet-id", identifier)
        super().remove(identifier)


class Gateways(Tagged):
    noun = "internet_gateway"


class EgressGateways(Tagged):
    noun, arguments = "egress_only_internet_gateway", ("VpcId",)

    def described(self, identifier: str) -> Model | None:
        listed = self.api.describe_egress_only_internet_gateways()["EgressOnlyInternetGateways"]
        return next((it for it in listed if it[f"{self.key}Id"] == identifier), None)

    def live(self, identifier: str) -> Model | None:
        return self.described(identifier) and {"Id": identifier}


class Attachments(Ec2):
    """Its identifier holds only the kind and the VPC, as its schema says."""

    def make(self, desired: Model) -> str:
        identifier = f"IGW|{desired['VpcId']}"
        if self.live(identifier):
            raise HandlerError("ResourceConflict", "the VPC already has a gateway", identifier)
        self.api.attach_internet_gateway(**desired)
        return identifier

    def live(self, identifier: str) -> Model | None:
        kind, vpc = identifier.split("|")
        found = self.one("internet_gateways", "attachment.vpc-id", vpc)
        return found and {"AttachmentType": kind, "VpcId": vpc} | picked(found, "InternetGatewayId")

    def remove(self, identifier: str) -> None:
        attachment = picked(self.read(identifier), "VpcId", "InternetGatewayId")
        self.api.detach_internet_gateway(**attachment)


class RouteTables(Tagged):
    noun, arguments = "route_table", ("VpcId",)


class Routes(Ec2):
    destinations = ("DestinationCidrBlock", "DestinationIpv6CidrBlock")

    def make(self, desired: Model) -> str:
        self.api.create_route(**desired)
        return "|".join(picked(desired, "RouteTableId", *self.destinations).values())

    def live(self, identifier: str) -> Model | None:
        table, destination = identifier.split("|")
        for route in (self.one("route_tables", "route-table-id", table) or {}).get("Routes", []):
            if destination in (place := picked(route, *self.destinations)).values():
                target = picked(route, "GatewayId", "NatGatewayId")
                return {"RouteTableId": table, "CidrBlock": destination} | place | target
        return None

    def remove(self, identifier: str) -> None:
        self.api.delete_route(**picked(self.read(identifier), "RouteTableId", *self.destinations))


class Associations(Ec2):
    def make(self, desired: Model) -> str:
        return str(self.api.associate_route_table(**desired)["AssociationId"])

    def live(self, identifier: str) -> Model | None:
        table = self.one("route_tables", "association.route-table-association-id", identifier)
        return table and {"Id": identifier, "RouteTableId": table["RouteTableId"]}

    def remove(self, identifier: str) -> None:
        self.api.disassociate_route_table(AssociationId=identifier)


class Addresses(Ec2):
    def make(self, desired: Model) -> str:
        made = self.api.allocate_address(Domain="vpc")
        return f"{made['PublicIp']}|{made['AllocationId']}"

    def live(self, identifier: str) -> Model | None:
        found = self.one("addresses", "allocation-id", identifier.split("|")[1])
        return found and picked(found, "PublicIp", "AllocationId")

    def remove(self, identifier: str) -> None:
        self.api.release_address(AllocationId=identifier.split("|")[1])


class NatGateways(Tagged):
    noun, arguments = "nat_gateway", ("SubnetId", "AllocationId")

    def described(self, identifier: str) -> Model | None:
        found = super().described(identifier)
        return found if found and found["State"] != "deleted" else None

    def remove(self, identifier: str) -> None:
        # moto leaves the gateway's interface behind, where EC2 deletes it.
        [address] = (self.described(identifier) or {})["NatGatewayAddresses"]
        super().remove(identifier)
        self.api.delete_network_interface(NetworkInterfaceId=address["NetworkInterfaceId"])


def rule_model(rule: Model) -> Model:
    """A rule of `DescribeSecurityGroupRules` as a template has it."""
    peer = "Destination" if rule["IsEgress"] else "Source"
    model = picked(rule, "IpProtocol", "FromPort", "ToPort", "CidrIpv6", "Description")
    model |= {"CidrIp": rule.get("CidrIpv4")}
    model |= {f"{peer}SecurityGroupId": rule.get("ReferencedGroupInfo", {}).get("GroupId")}
    return {name: value for name, value in model.items() if value not in (None, "")}


def permission(rule: Model) -> Model:
    text = picked(rule, "Description")
    made = picked(rule, "FromPort", "ToPort") | {"IpProtocol": str(rule["IpProtocol"]).lower()}
    if group := rule.get("SourceSecurityGroupId") or rule.get("DestinationSecurityGroupId"):
        return made | {"UserIdGroupPairs": [{"GroupId": group, **text}]}
    if "CidrIpv6" in rule:
        return made | {"Ipv6Ranges": [{"CidrIpv6": rule["CidrIpv6"], **text}]}
    return made | {"IpRanges": [{"CidrIp": rule["CidrIp"], **text}]}


def rules_of(api: Any, group: str) -> list[Model]:
    listed = api.describe_security_group_rules(Filters=[{"Name": "group-id", "Values": [group]}])
    return list(listed["SecurityGroupRules"])


class Groups(Tagged):
    """A read lists standalone rules too, and an update revokes what the new list lacks.

    That is as pulumi-aws-native's users report.
    """

    noun = "security_group"

    def start(self, desired: Model) -> str:
        named = picked(desired, "GroupName", "VpcId")
        made = self.api.create_security_group(Description=desired["GroupDescription"], **named)
        return str(made["GroupId"])

    def make(self, desired: Model) -> str:
        identifier = self.start(desired)
        born = self.read(identifier)
        self.change(identifier, born, picked(born, "SecurityGroupEgress") | desired)
        return identifier

    def live(self, identifier: str) -> Model | None:
        if not (found := self.one("security_groups", "group-id", identifier)):
            return None
        model = picked(found, "GroupId", "GroupName", "VpcId", "Tags") | {"Id": identifier}
        rules = rules_of(self.api, identifier)
        for way in ("Ingress", "Egress"):
            own = [rule_model(it) for it in rules if it["IsEgress"] == (way == "Egress")]
            model[f"SecurityGroup{way}"] = own or None
        return model

    def change(self, identifier: str, old: Model, new: Model) -> None:
        super().change(identifier, old, new)
        for way in ("ingress", "egress"):
            before, after = (
                [permission(rule) for rule in model.get(f"SecurityGroup{way.title()}", [])]
                for model in (old, new)
            )
            for verb, these, others in (("revoke", before, after), ("authorize", after, before)):
                if rules := [rule for rule in these if rule not in others]:
                    call = getattr(self.api, f"{verb}_security_group_{way}")
                    call(GroupId=identifier, IpPermissions=rules)

    def remove(self, identifier: str) -> None:
        self.refuse_if_in_use("group-id", identifier)
        self.api.delete_security_group(GroupId=identifier)


class Ingresses(Ec2):
    way = "ingress"

    def make(self, desired: Model) -> str:
        authorize = getattr(self.api, f"authorize_security_group_{self.way}")
        made = authorize(GroupId=desired["GroupId"], IpPermissions=[permission(desired)])
        return str(made["SecurityGroupRules"][0]["SecurityGroupRuleId"])

    def live(self, identifier: str) -> Model | None:
        group = self.held.get(identifier, {}).get("GroupId", "")
        own = [it for it in rules_of(self.api, group) if it["SecurityGroupRuleId"] == identifier]
        return rule_model(own[0]) | {"Id": identifier} if own else None

    def remove(self, identifier: str) -> None:
        rule, revoke = self.read(identifier), getattr(self.api, f"revoke_security_group_{self.way}")
        revoke(GroupId=rule["GroupId"], IpPermissions=[permission(rule)])


class Egresses(Ingresses):
    way = "egress"


EC2_KINDS: dict[str, type[MotoKind]] = {
    "AWS::EC2::EIP": Addresses,
    "AWS::EC2::EgressOnlyInternetGateway": EgressGateways,
    "AWS::EC2::InternetGateway": Gateways,
    "AWS::EC2::NatGateway": NatGateways,
    "AWS::EC2::Route": Routes,
    "AWS::EC2::RouteTable": RouteTables,
    "AWS::EC2::SecurityGroup": Groups,
    "AWS::EC2::SecurityGroupEgress": Egresses,
    "AWS::EC2::SecurityGroupIngress": Ingresses,
    "AWS::EC2::Subnet": Subnets,
    "AWS::EC2::SubnetRouteTableAssociation": Associations,
    "AWS::EC2::VPC": Vpcs,
    "AWS::EC2::VPCCidrBlock": VpcRanges,
    "AWS::EC2::VPCGatewayAttachment": Attachments,
}
