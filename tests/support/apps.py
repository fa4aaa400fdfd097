"""Short ways to write and deploy apps, and a table to lose."""

import json
from pathlib import Path
from typing import Any

from support.belay import Belay, Result
from support.cloud import Cloud
from support.templates import resource


def member(template: dict[str, Any], **keys: Any) -> dict[str, Any]:
    return {"Source": template if "Resources" in template else {"Resources": template}, **keys}


def app_file(belay: Belay, stacks: dict[str, Any], **sections: Any) -> Path:
    """Writes the app, and each template that is given in place of a `Source`."""
    written = {}
    for key, stack in stacks.items():
        written[key] = dict(stack)
        if isinstance(stack["Source"], dict):
            (belay.folder / f"{key}.json").write_text(json.dumps(stack["Source"]))
            written[key]["Source"] = f"{key}.json"
    path = belay.folder / "app.json"
    path.write_text(json.dumps({"Stacks": written, **sections}, indent=1))
    return path


def deploy(
    belay: Belay, stacks: dict[str, Any], *args: object, code: int = 0, **sections: Any
) -> Result:
    source = app_file(belay, stacks, **sections)
    return belay("app", "deploy", "shop", source, "--yes", *args, code=code)


def output(stack: str, name: str) -> dict[str, Any]:
    return {"Fn::GetAtt": [stack, name]}


def table(**more: Any) -> dict[str, Any]:
    key = [{"AttributeName": "id", "KeyType": "HASH"}]
    types = [{"AttributeName": "id", "AttributeType": "S"}]
    keys = {"BillingMode": "PAY_PER_REQUEST", "KeySchema": key, "AttributeDefinitions": types}
    return resource("AWS::DynamoDB::Table", **keys, **more)


def fill(cloud: Cloud) -> Any:
    """Gives the one table a row. The result tells the tags of that same table, with its row."""
    (name,) = cloud.dynamodb.list_tables()["TableNames"]
    cloud.dynamodb.put_item(TableName=name, Item={"id": {"S": "1"}})

    def tags() -> Any:
        assert cloud.dynamodb.list_tables()["TableNames"] == [name]
        assert cloud.dynamodb.scan(TableName=name)["Count"] == 1
        return cloud.contents("dynamodb")[f"dynamodb {name}"][1]

    return tags
