"""CloudFormation for companion stacks, with what the emulators lack: signals, imports of machines,
replacements, and the types that Cloud Control has not. Its resources are Cloud Control's too.

It follows the user guide's pages on update behaviours, `DeletionPolicy` and imports.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from support.cloud_control import CloudControl
from support.cloud_control_types import SERIALS, HandlerError, Kind
from support.loopback import Reply
from support.proxy import Call

LONG_TAIL = "AWS::AppMesh::Mesh"


def machine_kinds() -> dict[str, Kind]:
    """These stand for their types only as far as a companion needs."""
    instance = {"InstanceId": "i-{}", "PrivateIp": "10.0.0.{}"}
    return {
        "AWS::EC2::Instance": Kind(("InstanceId",), instance, create_only=("ImageId", "UserData")),
        "AWS::AutoScaling::AutoScalingGroup": Kind(("AutoScalingGroupName",)),
        LONG_TAIL: Kind(("MeshName",), {"Arn": "arn:aws:appmesh:::mesh/{}"}),
    }


class ValidationError(Exception):
    pass


@dataclass
class Stack:
    name: str
    id: str
    status: str = "REVIEW_IN_PROGRESS"
    template: Any = field(default_factory=lambda: {"Resources": {}})
    parameters: dict[str, str] = field(default_factory=dict)
    physical: dict[str, str] = field(default_factory=dict)
    events: list[dict[str, str]] = field(default_factory=list)
    # The rest of the operation in progress, which a later look at the stack runs.
    pending: Callable[[], None] | None = None
    is_cancelled: bool = False
    policy: str = ""


def xml(value: Any) -> str:
    if isinstance(value, dict):
        return "".join(f"<{name}>{xml(item)}</{name}>" for name, item in value.items())
    if isinstance(value, list):
        return "".join(f"<member>{xml(item)}</member>" for item in value)
    return escape(value)


class CloudFormation:
    def __init__(self, control: CloudControl) -> None:
        self.control = control
        control.kinds |= machine_kinds()
        self.stacks: list[Stack] = []
        self.imports: dict[str, dict[str, str]] = {}
        # What a new resource with a `CreationPolicy` signals. None is silence.
        self.signal: str | None = "SUCCESS"
        self.undeletable: set[str] = set()

    def live(self) -> dict[str, Stack]:
        return {it.name: it for it in self.stacks if it.status != "DELETE_COMPLETE"}

    def answer(self, call: Call) -> Reply:
        try:
            result = getattr(self, call.action)(dict(parse_qsl(call.text))) or {}
        except ValidationError as error:
            return call.error(400, "ValidationError", str(error))
        return Reply(200, xml({"Response": {f"{call.action}Result": result}}).encode())

    def find(self, asked: dict[str, str]) -> Stack:
        name = asked["StackName"]
        if stack := (self.live() | {it.id: it for it in self.stacks}).get(name):
            return stack
        raise ValidationError(f"Stack with id {name} does not exist")

    def new(self, name: str) -> Stack:
        assert name not in self.live()
        arn = f"arn:aws:cloudformation:us-east-1:123456789012:stack/{name}/{next(SERIALS)}"
        self.stacks.append(Stack(name, arn))
        return self.stacks[-1]

    def ValidateTemplate(self, _: dict[str, str]) -> None:
        pass

    def DescribeStacks(self, asked: dict[str, str]) -> Any:
        stack = self.find(asked)
        described = {"StackName": stack.name, "StackId": stack.id, "StackStatus": stack.status}
        if stack.pending:
            pending, stack.pending = stack.pending, None
            with self.control.working_for_belay(self.control.kinds[LONG_TAIL]):
                pending()
            return {"Stacks": [described]}
        outputs = stack.template.get("Outputs", {}) if stack.physical else {}
        listed = [
            {"OutputKey": name, "OutputValue": self.evaluate(stack, stack.parameters, it["Value"])}
            for name, it in outputs.items()
        ]
        return {"Stacks": [described | {"Outputs": listed}]}

    def GetTemplate(self, asked: dict[str, str]) -> Any:
        return {"TemplateBody": json.dumps(self.find(asked).template)}

    def ListStackResources(self, asked: dict[str, str]) -> Any:
        stack = self.find(asked)
        listed = [
            {"LogicalResourceId": name, "PhysicalResourceId": physical}
            | {"ResourceType": stack.template["Resources"][name]["Type"]}
            for name, physical in stack.physical.items()
        ]
        return {"StackResourceSummaries": listed}

    def DescribeStackEvents(self, asked: dict[str, str]) -> Any:
        return {"StackEvents": self.find(asked).events[::-1]}

    def CreateStack(self, asked: dict[str, str]) -> Any:
        return self.begin(self.new(asked["StackName"]), "CREATE", *self.given(None, asked))

    def UpdateStack(self, asked: dict[str, str]) -> Any:
        stack = self.find(asked)
        template, parameters = self.given(stack, asked)
        if (template, parameters) == (stack.template, stack.parameters):
            raise ValidationError("No updates are to be performed.")
        stack.policy = asked.get("StackPolicyDuringUpdateBody", "")
        return self.begin(stack, "UPDATE", template, parameters)

    def CancelUpdateStack(self, asked: dict[str, str]) -> None:
        self.find(asked).is_cancelled = True

    def DeleteStack(self, asked: dict[str, str]) -> None:
        stack = self.find(asked)

        def finish() -> None:
            resources = stack.template["Resources"]
            physical = stack.physical.items()
            left = {n: p for n, p in physical if not self.release(stack, n, resources[n], p)}
            stack.physical, stack.status = left, "DELETE_FAILED" if left else "DELETE_COMPLETE"

        stack.status, stack.pending = "DELETE_IN_PROGRESS", finish

    def CreateChangeSet(self, asked: dict[str, str]) -> Any:
        assert asked["ChangeSetType"] == "IMPORT"
        stack = self.live().get(asked["StackName"]) or self.new(asked["StackName"])
        template, _ = self.given(stack, asked)
        name = asked["ResourcesToImport.member.1.LogicalResourceId"]
        added = template["Resources"].pop(name)
        assert "DeletionPolicy" in added
        assert added["Type"] != LONG_TAIL
        for section in ("Resources", "Outputs"):
            assert template.get(section) == stack.template.get(section), "an import changes nothing"
        self.imports[asked["ChangeSetName"]] = asked
        return {"Id": asked["ChangeSetName"]}

    def ListChangeSets(self, _: dict[str, str]) -> Any:
        return {"Summaries": [{"ChangeSetName": name} for name in self.imports]}

    def DescribeChangeSet(self, _: dict[str, str]) -> Any:
        return {"Status": "CREATE_COMPLETE"}

    def ExecuteChangeSet(self, asked: dict[str, str]) -> None:
        asked = self.imports.pop(asked["ChangeSetName"])
        stack, member = self.find(asked), "ResourcesToImport.member.1."
        physical = asked[member + "ResourceIdentifier.entry.1.value"]
        self.control.kinds[asked[member + "ResourceType"]].read(physical)
        stack.template, stack.parameters = self.given(stack, asked)
        stack.physical[asked[member + "LogicalResourceId"]] = physical
        stack.status = "IMPORT_COMPLETE"

    def given(self, stack: Stack | None, asked: dict[str, str]) -> tuple[Any, dict[str, str]]:
        template, parameters = json.loads(asked["TemplateBody"]), {}
        assert template["Resources"]
        for n, name in enumerate(template.get("Parameters", {}), 1):
            assert asked[f"Parameters.member.{n}.ParameterKey"] == name
            value = asked.get(f"Parameters.member.{n}.ParameterValue")
            parameters[name] = stack.parameters[name] if stack and value is None else value
        return template, parameters

    def evaluate(self, stack: Stack, parameters: dict[str, str], value: Any) -> Any:
        match value:
            case {"Ref": name}:
                return (stack.physical | parameters)[name]
            case {"Fn::GetAtt": [name, attribute]}:
                kind = self.control.kinds[stack.template["Resources"][name]["Type"]]
                return kind.everything().get(stack.physical[name], {}).get(attribute, "")
            case dict():
                return {key: self.evaluate(stack, parameters, it) for key, it in value.items()}
            case list():
                return [self.evaluate(stack, parameters, it) for it in value]
        return value

    def begin(self, stack: Stack, verb: str, template: Any, parameters: dict[str, str]) -> Any:
        assert not stack.pending, "one operation at a time"
        old, new = stack.template["Resources"], template["Resources"]
        waits = any("CreationPolicy" in new[name] for name in new.keys() - old.keys())

        def finish() -> None:
            if waits and not self.signal and not stack.is_cancelled:
                stack.pending = finish
                return
            try:
                if waits and self.signal != "SUCCESS":
                    raise HandlerError("Failure", "Received FAILURE signal")
                physical = {name: self.provide(stack, name, new[name], parameters) for name in new}
            except HandlerError as error:
                self.note(stack, "", "", "CREATE_FAILED", error.args[1])
                stack.status = f"{verb}_ROLLBACK_COMPLETE".removeprefix("CREATE_")
                return
            for name in old.keys() - new.keys():
                self.release(stack, name, old[name], stack.physical[name])
            stack.template, stack.parameters, stack.physical = template, parameters, physical
            stack.status = f"{verb}_COMPLETE"

        self.note(stack, stack.name, stack.id, f"{verb}_IN_PROGRESS", "User Initiated")
        stack.status, stack.pending, stack.is_cancelled = f"{verb}_IN_PROGRESS", finish, False
        if verb == "CREATE":
            stack.template = template
            old = {}
        return {"StackId": stack.id}

    def provide(self, stack: Stack, name: str, resource: Any, parameters: dict[str, str]) -> str:
        kind, physical = self.control.kinds[resource["Type"]], stack.physical.get(name)
        wanted = self.evaluate(stack, parameters, resource.get("Properties", {}))
        if not physical:
            return kind.create(wanted)
        live = kind.read(physical)
        kept = wanted | {key: live[key] for key in kind.assigned}
        if kind.may_change(live, kept):
            kind.update(physical, kept)
            return physical
        if f"LogicalResourceId/{name}" in stack.policy:
            raise HandlerError("Denied", "Action denied by stack policy")
        assert resource["UpdateReplacePolicy"] == "Retain"
        return kind.create(wanted)

    def release(self, stack: Stack, name: str, resource: Any, physical: str) -> bool:
        if resource["DeletionPolicy"].startswith("Retain"):
            self.note(stack, name, physical, "DELETE_SKIPPED")
        elif physical in self.undeletable:
            self.note(stack, name, physical, "DELETE_FAILED", "planted: it is in use")
            return False
        else:
            self.control.kinds[resource["Type"]].held.pop(physical, None)
            self.note(stack, name, physical, "DELETE_COMPLETE")
        return True

    def note(self, stack: Stack, name: str, physical: str, status: str, reason: str = "") -> None:
        stack.events.append(
            {"LogicalResourceId": name, "PhysicalResourceId": physical}
            | {"ResourceStatus": status, "ResourceStatusReason": reason}
        )
