"""The S3 that holds a test's store: a moto of its own, apart from the cloud that the stacks are in.

A server before it lets one call through at a time, since two of moto's writers can both win.
"""

import itertools
from collections.abc import Callable

from support.api import client
from support.loopback import Loopback, Reply
from support.proxy import Call

NUMBERS = itertools.count()


class StateBucket(Loopback):
    def __init__(self, upstream: int) -> None:
        super().__init__(lambda request: self.rule(Call(request)))
        self.upstream, self.name = upstream, f"state-{next(NUMBERS)}"
        self.rule: Callable[[Call], Reply | None] = self.forward
        self.calls: list[Call] = []
        self.s3 = client("s3", f"http://127.0.0.1:{upstream}")

    def forward(self, call: Call) -> Reply:
        self.calls.append(call)
        return call.request.send(self.upstream)

    def at(self, prefix: str = "team") -> str:
        return f"s3://{self.name}/{prefix}?endpoint={self.url}"

    def objects(self) -> list[str]:
        return [it["Key"] for it in self.s3.list_objects_v2(Bucket=self.name).get("Contents", [])]

    def read(self, key: str = "team/head") -> bytes:
        return bytes(self.s3.get_object(Bucket=self.name, Key=key)["Body"].read())

    def write(self, body: bytes, key: str = "team/head") -> None:
        self.s3.put_object(Bucket=self.name, Key=key, Body=body)


def is_commit(call: Call) -> bool:
    return "if-match" in call.request.headers and "/head" in call.action
