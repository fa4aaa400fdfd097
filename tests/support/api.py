"""`belay serve`, and boto3 pointed at it."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from support.belay import Belay
from support.waiting import until

# One session, since each loads the services' models anew.
UNCONFIGURED = botocore.session.Session()
UNCONFIGURED.set_config_variable("config_file", os.devnull)
SESSION = boto3.Session(botocore_session=UNCONFIGURED)
OWN_KEYS = {"id": "testing", "secret": "testing"}


def client(service: str, url: str, region: str = "us-east-1", key: Any = None, **more: Any) -> Any:
    key = key or OWN_KEYS
    config = Config(proxies={}, retries={"total_max_attempts": 1}, parameter_validation=False)
    return SESSION.client(
        service,
        region,
        endpoint_url=url,
        aws_access_key_id=key["id"],
        aws_secret_access_key=key["secret"],
        aws_session_token=key.get("token"),
        config=config,
        **more,
    )


def body(template: Any) -> str:
    """A template given as its text, as a whole or as just its resources."""
    if isinstance(template, str):
        return template
    return json.dumps(template if "Resources" in template else {"Resources": template})


def pairs(**values: str | None) -> list[dict[str, Any]]:
    """Parameters. None keeps the previous value."""
    return [
        {"ParameterKey": key}
        | ({"UsePreviousValue": True} if it is None else {"ParameterValue": it})
        for key, it in values.items()
    ]


@contextmanager
def refused(
    message: str = "", code: str = "ValidationError", exactly: bool = False
) -> Iterator[None]:
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value.response["Error"]
    assert error["Code"] == code, error
    assert error["Message"] == message if exactly else message in error["Message"], error


class Api:
    """Any other attribute is boto3's. `lease` is how many seconds this server's leases last."""

    def __init__(
        self, belay: Belay, *args: object, port: int = 0, lease: int | None = None
    ) -> None:
        under = ("env", f"BELAY_LEASE_SECONDS={lease}") if lease else ()
        self.run = belay.start(
            "serve", "--listen", f"127.0.0.1:{port}", "--json", *args, under=under
        )

        until(
            lambda: self.run.out.read_text().endswith("\n") or self.run.process.poll() is not None,
            "the server's address",
        )
        assert self.run.process.poll() is None, self.run.err.read_text()
        self.url = json.loads(self.run.out.read_text())["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.cfn = client("cloudformation", self.url)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cfn, name)

    def stack(self, name: str = "app") -> Any:
        return self.cfn.describe_stacks(StackName=name)["Stacks"][0]

    def settled(self, name: str = "app", status: str | None = None) -> Any:
        until(
            lambda: not self.stack(name)["StackStatus"].endswith("_IN_PROGRESS"),
            f"{name} to settle",
        )
        stack = self.stack(name)
        assert status in (None, stack["StackStatus"]), self.story(name)
        return stack

    def create(
        self, template: Any, name: str = "app", status: str = "CREATE_COMPLETE", **more: Any
    ) -> Any:
        made = self.cfn.create_stack(StackName=name, TemplateBody=body(template), **more)
        return self.settled(made["StackId"], status)

    def update(
        self, template: Any, name: str = "app", status: str = "UPDATE_COMPLETE", **more: Any
    ) -> Any:
        source = {"TemplateBody": body(template)} if template else {"UsePreviousTemplate": True}
        self.cfn.update_stack(StackName=name, **source, **more)
        return self.settled(name, status)

    def delete(self, name: str = "app", status: str = "DELETE_COMPLETE", **more: Any) -> Any:
        stack_id = self.stack(name)["StackId"]
        self.cfn.delete_stack(StackName=name, **more)
        return self.settled(stack_id, status)

    def events(self, name: str = "app") -> list[Any]:
        """Oldest first."""
        pages = self.cfn.get_paginator("describe_stack_events").paginate(StackName=name)
        return list(pages.search("StackEvents"))[::-1]

    def story(self, name: str = "app") -> list[tuple[str, ...]]:
        """Each event of the last operation: its logical id, its status and any reason."""
        told: list[tuple[str, ...]] = []
        for event in self.events(name):
            reason = event.get("ResourceStatusReason")
            if reason == "User Initiated" and "ROLLBACK" not in event["ResourceStatus"]:
                told = []
            told.append(
                (event["LogicalResourceId"], event["ResourceStatus"], *filter(None, [reason]))
            )
        return told

    def statuses(self, name: str = "app") -> dict[str, str]:
        rows = self.cfn.describe_stack_resources(StackName=name)["StackResources"]
        return {row["LogicalResourceId"]: row["ResourceStatus"] for row in rows}

    def outputs(self, name: str = "app") -> dict[str, str]:
        return {
            each["OutputKey"]: each["OutputValue"] for each in self.stack(name).get("Outputs", [])
        }

    def change_set(self, template: Any, name: str = "app", **more: Any) -> str:
        more.setdefault("ChangeSetName", f"c{uuid.uuid4().hex}")
        made = self.cfn.create_change_set(StackName=name, TemplateBody=body(template), **more)
        return str(made["Id"])

    def changes(self, change_set: str, **more: Any) -> dict[str, Any]:
        changes = self.cfn.describe_change_set(ChangeSetName=change_set, **more)["Changes"]
        return {
            each["ResourceChange"]["LogicalResourceId"]: each["ResourceChange"] for each in changes
        }
