"""Stands between belay and moto, to record calls and to plant faults."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import parse_qs

from support.loopback import Loopback, Reply, Request

CREDENTIAL = re.compile(r"Credential=([^/]*)/\d+/([^/]*)/([\w-]+)/aws4_request")
QUERIED = (
    "cloudformation",
    "ec2",
    "elasticloadbalancing",
    "iam",
    "monitoring",
    "rds",
    "sns",
    "sts",
)
READING = re.compile("Get|List|Describe|AssumeRole|Validate|GET|HEAD")


class Call:
    def __init__(self, request: Request) -> None:
        self.request = request
        signed = CREDENTIAL.search(request.headers.get("authorization", ""))
        self.key_id, self.region, self.service = signed.groups() if signed else ("", "", "")
        self.text = request.body.decode(errors="replace")
        if target := request.headers.get("x-amz-target"):
            self.action = target.rpartition(".")[2]
        elif self.service in QUERIED:
            self.action = parse_qs(self.text)["Action"][0]
        else:
            self.action = f"{request.method} {request.path}"
        self.is_belays = "belay" in request.headers.get("user-agent", "")
        self.changes = not READING.match(self.action)
        # The same for a call and its replay, whose maps may come in another order.
        self.identity = (self.action, *sorted(re.split("[{},&]", self.text)))

    def error(self, status: int, code: str, message: str = "planted") -> Reply:
        """A refusal in the service's own protocol."""
        if "x-amz-target" in self.request.headers or self.service in ("eks", "lambda", "scheduler"):
            body = json.dumps({"__type": code, "message": message})
            return Reply(status, body.encode(), {"x-amzn-ErrorType": code})
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        if self.service != "s3":
            body = f"<ErrorResponse>{body}</ErrorResponse>"
        return Reply(status, b"" if self.request.method == "HEAD" else body.encode())

    def throttled(self) -> Reply:
        special = {"s3": (503, "SlowDown"), "lambda": (429, "TooManyRequestsException")}
        return self.error(*special.get(self.service, (400, "ThrottlingException")))


class Proxy(Loopback):
    def __init__(self) -> None:
        super().__init__(lambda request: self.rule(Call(request)))
        self.upstream: int | None = None
        self.front: Any = None
        self.rule: Callable[[Call], Reply | None] = self.forward
        self.watcher: Callable[[Call], AbstractContextManager[Any]] = nullcontext
        self.forwarded: list[tuple[Call, Reply]] = []

    def forward(self, call: Call) -> Reply:
        assert self.upstream, f"{call.action} was called in a test that has no cloud"
        if self.front and (reply := self.front.intercept(call)):
            if self.front.cloudformation and call.service == "cloudformation":
                self.forwarded.append((call, reply))
            return reply
        with self.watcher(call):
            reply = call.request.send(self.upstream)
        reply = self.front.observe(call, reply) if self.front else reply
        self.forwarded.append((call, reply))
        return reply

    def changes(self) -> list[Call]:
        """The changing calls that have reached moto since this was last asked."""
        forwarded, self.forwarded = self.forwarded, []
        return [call for call, _ in forwarded if call.changes]

    def deny(self, action: str) -> None:
        self.rule = lambda call: (
            call.error(403, "AccessDenied") if call.action == action else self.forward(call)
        )

    def mend(self) -> None:
        self.rule = self.forward
