"""Cloud Control, which moto lacks. Every request and answer is held to botocore's model of it."""

import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import botocore.session
from botocore.validate import validate_parameters

from support.authorship import Scope
from support.cloud import HOME_ACCOUNT
from support.cloud_control_types import HandlerError, Kind
from support.invariants import Invariants, Record, has_tags_of
from support.loopback import Reply
from support.proxy import Call

MODEL = botocore.session.Session().get_service_model("cloudcontrol")
EXCEPTIONS = {"NotFound": "ResourceNotFoundException"}
KEPT = "the request's own"


class ApiError(Exception):
    """An exception's name, and its message."""


@dataclass
class Request:
    operation: str
    asked: dict[str, Any]
    token: str
    polls_left: int
    identifier: str | None
    error: HandlerError | None = None
    is_cancelled: bool = False
    polled_at: list[float] = field(default_factory=list)


@dataclass
class Planted:
    operation: str
    error: HandlerError
    after_the_work: bool
    identifier: str | None


class CloudControl:
    """A request does its work at once, but is reported as over only at its last poll."""

    def __init__(
        self, kinds: dict[str, Kind], others: Callable[[Call], Reply], invariants: Invariants
    ) -> None:
        self.kinds = kinds
        self.others = others
        self.polls = 1
        self.read_lag: Callable[[], float] = lambda: 0
        self.made_at: dict[str, float] = {}
        # The requests of these types go on until they are cancelled.
        self.endless: set[str] = set()
        self.retry_after: float | None = None
        # AWS has been seen to do both this and to repeat the first answer.
        self.replays_conflict = False
        self.planted: list[Planted] = []
        self.requests: list[Request] = []
        self.remembered: dict[str, Request] = {}
        self.serials = itertools.count(1)
        self.authorship = invariants.authorship
        self.ledger = invariants.watch_other("cloudcontrol", self.inventory, is_record_of)
        self.ledger.pass_to("test")

    def fail(
        self,
        operation: str,
        code: str,
        message: str,
        after_the_work: bool = False,
        naming: str | None = KEPT,
    ) -> None:
        """Fails the next request of this operation. `naming` is the identifier to report."""
        self.planted.append(Planted(operation, HandlerError(code, message), after_the_work, naming))

    def forget(self) -> None:
        """As after a week."""
        self.remembered.clear()

    def things(self, type_name: str) -> dict[str, Any]:
        return self.kinds[type_name].everything()

    def only(self, type_name: str) -> Any:
        [thing] = self.things(type_name).values()
        return thing

    def contents(self) -> dict[str, Any]:
        return {name: things for name in self.kinds if (things := self.things(name))}

    def inventory(self) -> dict[str, Any]:
        """What is in moto is watched there."""
        own = (name for name, kind in self.kinds.items() if not kind.service)
        return {f"{name} {key}": model for name in own for key, model in self.things(name).items()}

    @contextmanager
    def working_for_belay(self, kind: Kind) -> Iterator[None]:
        if kind.service:
            with self.authorship.writing(
                "belay", Scope.of(kind.service, HOME_ACCOUNT, "us-east-1")
            ):
                yield
            return
        # A test writes to the kinds directly, so nothing but this marks the end of belay's turn.
        self.ledger.pass_to("belay")
        try:
            yield
        finally:
            self.ledger.pass_to("test")

    def operations(self) -> list[str]:
        return [request.operation for request in self.requests]

    def answer(self, call: Call) -> Reply:
        if call.service != MODEL.signing_name:
            return self.others(call)
        assert call.request.headers["x-amz-target"] == f"CloudApiService.{call.action}"
        operation, asked = MODEL.operation_model(call.action), json.loads(call.text)
        require_shape(asked, operation.input_shape)
        try:
            status, answer = 200, self.perform(call.action, asked)
            require_shape(answer, operation.output_shape)
        except (ApiError, HandlerError) as error:
            name, message = error.args
            if isinstance(error, HandlerError):
                name = EXCEPTIONS.get(name, f"{name}Exception")
            assert name in [shape.name for shape in operation.error_shapes]
            status, answer = 400, {"__type": name, "Message": message}
        headers = {"Content-Type": "application/x-amz-json-1.0"}
        return Reply(status, json.dumps(answer).encode(), headers)

    def perform(self, action: str, asked: dict[str, Any]) -> dict[str, Any]:
        if action == "GetResourceRequestStatus":
            return self.poll(asked["RequestToken"])
        if action == "CancelResourceRequest":
            return self.cancel(asked["RequestToken"])
        kind = self.kinds.get(asked["TypeName"])
        if kind is None:
            raise ApiError("TypeNotFoundException", f"{asked['TypeName']} was not found")

        def described(identifier: str) -> dict[str, str]:
            return {"Identifier": identifier, "Properties": json.dumps(kind.read(identifier))}

        if action == "GetResource":
            if time.monotonic() - self.made_at.get(asked["Identifier"], -1e9) < self.read_lag():
                raise HandlerError("NotFound", "it is too new to be seen")
            return {"ResourceDescription": described(asked["Identifier"])}
        if action == "ListResources":
            start, everything = int(asked.get("NextToken", 0)), list(kind.everything())
            page = {"ResourceDescriptions": [described(it) for it in everything[start:][:1]]}
            return page | ({"NextToken": str(start + 1)} if everything[start + 1 :] else {})
        return self.event(self.accept(action.removesuffix("Resource").upper(), kind, asked))

    def accept(self, operation: str, kind: Kind, asked: dict[str, Any]) -> Request:
        client_token, identifier = asked["ClientToken"], asked.get("Identifier")
        if earlier := self.remembered.get(client_token):
            if self.replays_conflict or earlier.asked != asked:
                raise ApiError(
                    "ClientTokenConflictException",
                    f"ClientToken {client_token} is already associated with an existing operation"
                    f" with RequestToken {earlier.token}",
                )
            return earlier
        for other in self.remembered.values():
            if identifier and other.identifier == identifier and other.polls_left:
                raise ApiError("ConcurrentOperationException", f"with RequestToken {other.token}")
        token = f"request-{next(self.serials)}"
        is_endless = asked["TypeName"] in self.endless and operation != "DELETE"
        request = Request(operation, asked, token, 10**9 if is_endless else self.polls, identifier)
        planted = next((it for it in self.planted if it.operation == operation), None)
        try:
            if planted is None or planted.after_the_work:
                with self.working_for_belay(kind):
                    self.work(request, kind)
        except HandlerError as error:
            request.error = error
            request.identifier = error.identifier or identifier
        if planted:
            self.planted.remove(planted)
            request.error = planted.error
            if planted.identifier != KEPT:
                request.identifier = planted.identifier
        self.requests.append(request)
        self.remembered[client_token] = request
        return request

    def work(self, request: Request, kind: Kind) -> None:
        asked = request.asked
        if request.operation == "CREATE":
            request.identifier = kind.create(json.loads(asked["DesiredState"]))
            self.made_at[request.identifier] = time.monotonic()
        elif request.operation == "DELETE":
            kind.delete(asked["Identifier"])
        else:
            desired = patched(kind.read(asked["Identifier"]), json.loads(asked["PatchDocument"]))
            kind.update(asked["Identifier"], desired)

    def poll(self, token: str) -> dict[str, Any]:
        for request in self.remembered.values():
            if request.token == token:
                request.polls_left = max(request.polls_left - 1, 0)
                request.polled_at.append(time.time())
                return self.event(request)
        raise ApiError("RequestTokenNotFoundException", f"{token} was not found")

    def cancel(self, token: str) -> dict[str, Any]:
        """What the handler has done so far stays done."""
        [request] = [it for it in self.remembered.values() if it.token == token]
        if not request.polls_left:
            raise ApiError("ConcurrentModificationException", "the request is over")
        request.polls_left, request.is_cancelled = 1, True
        self.endless.discard(request.asked["TypeName"])
        return self.event(request)

    def event(self, request: Request) -> dict[str, Any]:
        event = {
            "TypeName": request.asked["TypeName"],
            "RequestToken": request.token,
            "Operation": request.operation,
            "OperationStatus": "IN_PROGRESS" if request.polls_left else "SUCCESS",
            "EventTime": int(time.time()),
        }
        if request.identifier and (request.polled_at or request.operation != "CREATE"):
            event["Identifier"] = request.identifier
        if request.polls_left and self.retry_after:
            event["RetryAfter"] = time.time() + self.retry_after
        if request.is_cancelled:
            done = "IN_PROGRESS" if request.polls_left else "COMPLETE"
            event["OperationStatus"] = f"CANCEL_{done}"
        elif request.error and not request.polls_left:
            code, message = request.error.args
            event |= {"OperationStatus": "FAILED", "ErrorCode": code, "StatusMessage": message}
        return {"ProgressEvent": event}


def is_record_of(record: Record, name: str, model: Any) -> bool:
    type_name, identifier = name.split(" ", 1)
    if record.type != type_name:
        return False
    if not record.physical_id:
        # Not every type takes tags.
        return "Tags" not in model or has_tags_of(record, model)
    return record.physical_id in (identifier, *identifier.split("|"))


def patched(model: dict[str, Any], patch: list[dict[str, Any]]) -> dict[str, Any]:
    """RFC 6902, for members of objects."""
    assert patch
    for step in patch:
        *parents, name = step["path"].split("/")[1:]
        holder = model
        for parent in parents:
            holder = holder[parent]
        if step["op"] != "add" and name not in holder:
            raise ApiError("InvalidRequestException", f"no such path: {step['path']}")
        if step["op"] == "remove":
            del holder[name]
        else:
            holder[name] = step["value"]
    return model


def require_shape(value: Any, shape: Any) -> None:
    validate_parameters(json.loads(json.dumps(value), parse_float=str), shape)
    require_limits(value, shape)


def require_limits(value: Any, shape: Any) -> None:
    """Those that botocore leaves to the service."""
    if shape.type_name == "structure":
        for name, member in value.items():
            require_limits(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            require_limits(item, shape.member)
    elif shape.type_name == "string":
        assert len(value) <= shape.metadata.get("max", len(value)), shape.name
        assert re.fullmatch(shape.metadata.get("pattern", ".*"), value), (shape.name, value)
        assert not shape.enum or value in shape.enum, (shape.name, value)
