"""Ways to nest templates, and to look at what a family has done."""

from collections.abc import Iterator
from typing import Any

from support.api import body
from support.belay import Belay
from support.cloud import Cloud
from support.templates import nested


def below(belay: Belay, template: Any, depth: int = 2) -> dict[str, Any]:
    """A root whose child, `Child`, is the template, or has it `depth - 1` levels further down."""
    for _ in range(depth):
        template = {"Child": nested(belay.source(template))}
    return dict(template)


def publish(cloud: Cloud, key: str, template: Any) -> str:
    """Puts a template in S3, and gives its URL."""
    cloud.s3.create_bucket(Bucket="templates")
    cloud.s3.put_object(Bucket="templates", Key=key, Body=body(template))
    return f"https://templates.s3.amazonaws.com/{key}"


def child_of(belay: Belay, parent: str = "app", logical_id: str = "Child") -> str:
    ids = {each["logical_id"]: each["physical_id"] for each in belay.show(parent)["resources"]}
    return str(ids[logical_id].split("/")[1])


def all_changes(changes: list[Any]) -> Iterator[Any]:
    """A plan's changes, with those of its children and instances."""
    for change in changes:
        yield change
        yield from all_changes(change.get("parts") or [])


def actions_on(logical_id: str, plan: Any) -> list[str]:
    return [it["action"] for it in all_changes(plan["changes"]) if it["logical_id"] == logical_id]


def fill(cloud: Cloud, queue: str) -> None:
    """Gives the queue a message, which a queue that is made again would lack."""
    url = cloud.sqs.get_queue_url(QueueName=queue)["QueueUrl"]
    cloud.sqs.send_message(QueueUrl=url, MessageBody="precious")


def messages(cloud: Cloud) -> dict[str, int]:
    """How many each queue holds."""
    queues = ((name, attributes["Attributes"]) for name, (attributes, _) in cloud.in_sqs())
    return {name: int(each["ApproximateNumberOfMessages"]) for name, each in queues}


def put(cloud: Cloud, name: str, content: str) -> None:
    cloud.ssm.put_parameter(Name=name, Value=content, Type="String", Overwrite=True)


def assert_at_rest(belay: Belay) -> None:
    """No stack waits for a verdict, or for a recovery."""
    stacks = belay.json("list")
    assert [each["name"] for each in stacks if each["pending"] or each["interrupted"]] == []
    assert [each["status"] for each in stacks if not each["status"].endswith("_COMPLETE")] == []
