"""Short ways to write resources."""

from typing import Any

RESOURCE_KEYS = {
    "Condition",
    "CreationPolicy",
    "DeletionPolicy",
    "DependsOn",
    "Metadata",
    "UpdatePolicy",
    "UpdateReplacePolicy",
}


def resource(type_name: str, /, **keys: Any) -> dict[str, Any]:
    outer = {key: keys.pop(key) for key in RESOURCE_KEYS & keys.keys()}
    return {"Type": type_name, "Properties": keys, **outer}


def command(**keys: Any) -> dict[str, Any]:
    return resource("Belay::Exec::Command", **keys)


def file(path: Any, content: Any = "ours", **keys: Any) -> dict[str, Any]:
    return resource("Belay::Local::File", Path=path, Content=content, **keys)


def value(content: Any, **keys: Any) -> dict[str, Any]:
    return resource("Belay::Data::Value", Value=content, **keys)


def parameter(name: str, content: Any = "1", **keys: Any) -> dict[str, Any]:
    return resource("AWS::SSM::Parameter", Name=name, Type="String", Value=content, **keys)


def queue(**keys: Any) -> dict[str, Any]:
    return resource("AWS::SQS::Queue", **keys)


def ref(name: str) -> dict[str, Any]:
    return {"Ref": name}


def arn(name: str) -> dict[str, Any]:
    return {"Fn::GetAtt": [name, "Arn"]}


def allow(action: str, **more: Any) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": action, **more}]}


def then_failing(resources: dict[str, Any]) -> dict[str, Any]:
    """The resources, and one that fails once they are all done."""
    last = command(Create="echo planted failure >&2; exit 1", Delete=":", DependsOn=[*resources])
    return {**resources, "Last": last}


def sub(text: str) -> dict[str, Any]:
    return {"Fn::Sub": text}


def imported(name: str) -> dict[str, Any]:
    return {"Fn::ImportValue": name}


def export(name: Any, content: Any) -> dict[str, Any]:
    return {"Value": content, "Export": {"Name": name}}


def nested(location: object, **keys: Any) -> dict[str, Any]:
    return resource("AWS::CloudFormation::Stack", TemplateURL=str(location), **keys)
