"""A resource type of the Cloud Control test server whose resources are real ones in moto.

As Cloud Control's guide says, an update's old state is the live read, a delete gets only the
identifier, and no read returns a write-only value.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import ClientError

from support.cloud import Cloud
from support.cloud_control_types import HandlerError, Kind

Model = dict[str, Any]


@contextmanager
def as_handler() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response["Error"]["Code"]
        if any(word in code for word in ("NotFound", "NoSuch", "DoesNotExist")):
            raise HandlerError("NotFound", str(error)) from error
        taken = any(word in code for word in ("AlreadyExists", "Duplicate", "ResourceExists"))
        raise HandlerError("AlreadyExists" if taken else "InvalidRequest", str(error)) from error


class MotoKind(Kind):
    """`held` has the properties that moto is not asked about."""

    hidden: tuple[str, ...] = ()

    def __init__(self, cloud: Cloud, front: Any) -> None:
        super().__init__(primary=(), write_only=self.hidden)
        self.cloud, self.front = cloud, front

    @property
    def api(self) -> Any:
        return getattr(self.cloud, self.service)

    def make(self, desired: Model) -> str:
        raise NotImplementedError

    def live(self, identifier: str) -> Model | None:
        raise NotImplementedError

    def change(self, identifier: str, old: Model, new: Model) -> None:
        """Most types have nothing to change that a test looks at."""

    def remove(self, identifier: str) -> None:
        raise NotImplementedError

    def everything(self) -> dict[str, Any]:
        found = {}
        for identifier in self.held:
            try:
                found[identifier] = self.read(identifier)
            except HandlerError as error:
                if error.args[0] != "NotFound":
                    raise
        return found

    def create(self, desired: Model) -> str:
        with as_handler():
            identifier = self.make(desired)
        self.held[identifier] = desired
        return identifier

    def read(self, identifier: str) -> Model:
        with as_handler():
            live = self.live(identifier)
        if live is None:
            raise HandlerError("NotFound", f"{identifier} was not found.")
        model = self.held.get(identifier, {}) | live
        return {k: v for k, v in model.items() if k not in self.write_only and v is not None}

    def update(self, identifier: str, desired: Model) -> None:
        old = self.read(identifier)
        with as_handler():
            self.change(identifier, old, desired)
        self.held[identifier] = desired

    def delete(self, identifier: str) -> None:
        self.read(identifier)
        with as_handler():
            self.remove(identifier)
        self.held.pop(identifier, None)


def picked(model: Model, *names: str) -> Model:
    return {name: model[name] for name in names if name in model}
