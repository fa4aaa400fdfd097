"""Tells what a test planted from what belay made, by looking whenever the writer changes.

Whatever differs between two looks is the work of the one who wrote in between. So a test that
plants nothing costs no look until its end, and a service that belay never changes costs none.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

Writer = Literal["test", "belay"]
GLOBAL_SERVICES = ("iam", "route53", "s3")


class Scope(NamedTuple):
    """One service in one place. An empty account or region stands for any."""

    service: str
    account: str = ""
    region: str = ""

    @classmethod
    def of(cls, service: str, account: str, region: str) -> "Scope":
        return cls(service, account, "" if service in GLOBAL_SERVICES else region)

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def is_tagged_as_belays(details: Any) -> bool:
    return "belay:object" in str(details)


class Ledger:
    """The resources of one scope, by name, as of the last look."""

    def __init__(self, look: Callable[[], dict[str, Any]]) -> None:
        self.look = look
        self.writer: Writer | None = None
        self.has_belay_written = False
        self.seen: dict[str, Any] = {}
        self.planted: set[str] = set()
        # What belay did to planted resources: their details before and after.
        self.spoiled: dict[str, tuple[Any, Any]] = {}
        # No write may fall between a look and the change of writer.
        self.lock = threading.RLock()
        self.is_writing = False

    @contextmanager
    def writing(self, writer: Writer) -> Iterator[None]:
        """A write inside another is the outer writer's, as when Cloud Control calls moto."""
        with self.lock:
            was_writing, self.is_writing = self.is_writing, True
            try:
                if not was_writing:
                    self.pass_to(writer)
                yield
            finally:
                self.is_writing = was_writing

    def pass_to(self, writer: Writer) -> None:
        if self.writer not in (None, writer):
            self.update()
        self.writer = writer
        self.has_belay_written |= writer == "belay"

    def update(self) -> None:
        before, self.seen = self.seen, self.look()
        if self.writer == "belay":
            for name in self.planted:
                if self.seen.get(name) != before[name]:
                    self.spoiled.setdefault(name, (before[name], self.seen.get(name)))
        elif self.writer == "test":
            self.planted |= self.seen.keys() - before.keys()
        self.planted &= self.seen.keys()
        for name in before.keys() & self.seen.keys():
            was_tagged, is_tagged = map(is_tagged_as_belays, (before[name], self.seen[name]))
            if is_tagged and not was_tagged:
                self.planted.discard(name)
            # The test has put a namesake in the place of belay's resource.
            elif was_tagged and not is_tagged and self.writer == "test":
                self.planted.add(name)

    def empty(self) -> None:
        """The test is about to wipe the scope."""
        if self.planted and self.writer == "belay":
            self.update()
        self.writer, self.seen, self.planted = None, {}, set()


class Authorship:
    def __init__(self, look: Callable[[Scope], dict[str, Any]]) -> None:
        self.look = look
        self.ledgers: dict[Scope, Ledger] = {}

    def ledger(self, scope: Scope) -> Ledger:
        return self.ledgers.setdefault(scope, Ledger(lambda: self.look(scope)))

    def writing(self, writer: Writer, scope: Scope) -> AbstractContextManager[None]:
        return self.ledger(scope).writing(writer)
