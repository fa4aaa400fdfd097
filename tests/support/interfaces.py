"""A function's network interfaces, as the Lambda guide's page on VPC networking describes them.

Functions with the same subnet and security groups share one. Lambda deletes it some time after the
last of them has left, with that function's role. If the role has gone by then, it stays.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from support.cloud import Cloud
from support.loopback import Reply
from support.proxy import Call


@dataclass
class Interface:
    id: str
    functions: set[str] = field(default_factory=set)
    role: str = ""
    idle_since: float = 0


class Interfaces:
    def __init__(self, cloud: Cloud, as_belay: Callable[[str], Any]) -> None:
        self.cloud, self.as_belay = cloud, as_belay
        # Scaled further than the other times, since it stands for 20 minutes.
        self.linger = 0.7
        self.attached: dict[tuple[str, frozenset[str]], Interface] = {}

    def release_due(self) -> None:
        for key, interface in list(self.attached.items()):
            if not interface.functions and time.monotonic() - interface.idle_since > self.linger:
                del self.attached[key]
                if interface.role in self.cloud.roles():
                    with self.as_belay("ec2"):
                        self.cloud.ec2.delete_network_interface(NetworkInterfaceId=interface.id)

    def intercept(self, call: Call) -> Reply | None:
        is_attached = any(each.id in call.text for each in self.attached.values())
        if call.action == "DeleteNetworkInterface" and is_attached:
            return call.error(400, "InvalidNetworkInterface.InUse")
        return None

    def observe(self, call: Call, reply: Reply) -> Reply:
        if call.action == "DescribeNetworkInterfaces":
            for interface in self.attached.values():
                status = rf"({interface.id}</networkInterfaceId>.*?<status>)available"
                reply.body = re.sub(status.encode(), rb"\1in-use", reply.body, count=1, flags=re.S)
        elif deleted := re.fullmatch("DELETE /[-0-9]+/functions/([^/]+)", call.action):
            self.leave(deleted[1])
        elif call.service == "lambda" and call.changes and '"VpcConfig"' in call.text:
            function = json.loads(reply.body)
            self.leave(function["FunctionName"])
            self.join(function, json.loads(call.text)["VpcConfig"])
        return reply

    def leave(self, function: str) -> None:
        for interface in self.attached.values():
            if function in interface.functions:
                interface.functions.remove(function)
                interface.idle_since = time.monotonic()

    def join(self, function: dict[str, Any], vpc: dict[str, list[str]]) -> None:
        name = function["FunctionName"]
        for subnet in vpc.get("SubnetIds", []):
            key = subnet, frozenset(vpc["SecurityGroupIds"])
            if key not in self.attached:
                with self.as_belay("ec2"):
                    made = self.cloud.ec2.create_network_interface(
                        SubnetId=subnet,
                        Groups=vpc["SecurityGroupIds"],
                        Description=f"AWS Lambda VPC ENI-{name}",
                    )
                self.attached[key] = Interface(made["NetworkInterface"]["NetworkInterfaceId"])
            self.attached[key].functions.add(name)
            self.attached[key].role = function["Role"].rpartition("/")[2]
