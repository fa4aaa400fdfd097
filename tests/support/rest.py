"""A service of JSON objects, for the `restapi` provider, which speaks protocol 6."""

import itertools
import json
import threading
from collections.abc import Callable
from typing import Any

from support.loopback import Loopback, Reply, Request


class Rest(Loopback):
    """A create gives each object a new id. `before` may hold a request up, or answer for it."""

    def __init__(self) -> None:
        super().__init__(self.respond)
        self.objects: dict[str, Any] = {}
        self.changes: list[str] = []
        self.ids = itertools.count(1)
        self.before: Callable[[Request], Reply | None] = lambda _: None
        self.after: Callable[[Request], object] = lambda _: None
        self.released = threading.Event()

    def respond(self, request: Request) -> Reply:
        if reply := self.before(request):
            return reply
        name = str(next(self.ids)) if request.method == "POST" else request.path.split("/")[-1]
        if request.method != "POST" and name not in self.objects:
            return Reply(404)
        if request.method in ("POST", "PUT"):
            self.objects[name] = json.loads(request.body) | {"id": name}
        body = self.objects.pop(name) if request.method == "DELETE" else self.objects[name]
        if request.method != "GET":
            self.changes.append(f"{request.method} {body['name']}")
            self.after(request)
        return Reply(200, json.dumps(body).encode())

    def values(self) -> dict[str, Any]:
        return {each["name"]: each.get("value") for each in self.objects.values()}

    def names(self) -> list[str]:
        return sorted(each["name"] for each in self.objects.values())
