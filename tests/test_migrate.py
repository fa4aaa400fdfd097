"""Stacks that ministack's CloudFormation has made, taken over and given back."""

import io
import json
import signal
import zipfile

import pytest

from support.api import body, pairs
from support.crashes import nth, run_killing
from support.loopback import Request
from support.templates import allow, arn, export, imported, nested, parameter, queue, ref, resource
from support.waiting import until

pytestmark = pytest.mark.xdist_group("ministack")

POLICY = allow("sqs:SendMessage", Principal={"Service": "sns.amazonaws.com"}, Resource=arn("Jobs"))
SHOP = {
    "Parameters": {"Seconds": {"Type": "Number", "Default": 30}},
    "Resources": {
        "Jobs": queue(VisibilityTimeout=ref("Seconds")),
        "Policy": resource("AWS::SQS::QueuePolicy", Queues=[ref("Jobs")], PolicyDocument=POLICY),
        "Setting": parameter("/setting", arn("Jobs")),
    },
    "Outputs": {"Jobs": export("jobs", arn("Jobs"))},
}


def stacks(mini):
    found = mini.cloudformation.describe_stacks()["Stacks"]
    return {
        it["StackName"]: it["StackStatus"] for it in found if it["StackStatus"] != "DELETE_COMPLETE"
    }


def create(mini, template, name="app", **more):
    mini.cloudformation.create_stack(StackName=name, TemplateBody=body(template), **more)
    until(lambda: stacks(mini)[name] == "CREATE_COMPLETE", f"CloudFormation to make {name}")


def create_shop(mini, template=SHOP, **more):
    """Gives the queue, which holds a message."""
    create(mini, template, **more)
    (url,) = mini.sqs.list_queues()["QueueUrls"]
    mini.sqs.send_message(QueueUrl=url, MessageBody="an order")
    return url


def messages(mini, url):
    found = mini.sqs.receive_message(QueueUrl=url, VisibilityTimeout=0).get("Messages", [])
    return [message["Body"] for message in found]


def test_a_stack_moves_in_with_its_message_and_then_plans_no_change(belay, mini):
    given = {"Parameters": pairs(Seconds="45"), "Tags": [{"Key": "team", "Value": "shop"}]}
    url = create_shop(mini, EnableTerminationProtection=True, **given)
    belay("migrate", "app", code=1).says("Jobs", "--yes")
    assert stacks(mini) == {"app": "CREATE_COMPLETE"}

    belay("migrate", "app", "--yes")
    assert (stacks(mini), messages(mini, url)) == ({}, ["an order"])
    belay.plan(SHOP, "--check").says("No changes")
    belay.deploy({"Copy": parameter("/copy", imported("jobs"))}, stack="user")
    assert mini.parameters()["/copy"] == mini.parameters()["/setting"]
    belay.destroy(stack="user")
    belay.destroy("--allow-data-loss", code=1).says("protection")
    belay("migrate", "app", "--yes", code=1).says("has a stack `app` already")


def test_children_move_in_with_their_parent(belay, mini, proxy):
    mini.s3.create_bucket(Bucket="templates")
    # ministack cannot update a nested stack that has an `Fn::GetAtt`.
    child = {"Jobs": SHOP["Resources"]["Jobs"], "Setting": parameter("/setting", ref("Jobs"))}
    template = {"Parameters": SHOP["Parameters"], "Resources": child}
    mini.s3.put_object(Bucket="templates", Key="shop", Body=body(template))
    parent = {"Shop": nested(f"{proxy.url}/templates/shop", Parameters={"Seconds": "45"})}
    url = create_shop(mini, parent)
    belay("migrate", "app", "--yes")
    assert (stacks(mini), messages(mini, url)) == ({}, ["an order"])
    belay.plan(parent, "--check")
    belay.destroy("--allow-data-loss")
    assert (mini.sqs.list_queues().get("QueueUrls", []), mini.parameters()) == ([], {})


def test_what_cannot_move_is_refused_beforehand(belay, mini, proxy):
    create_shop(mini)
    create(mini, {"Copy": parameter("/copy", imported("jobs"))}, "user")
    hidden = {"Word": {"Type": "String", "NoEcho": True}}
    secret = {"Parameters": hidden, "Resources": {"Kept": parameter("/word", ref("Word"))}}
    create(mini, secret, "secret", Parameters=pairs(Word="hunter2"))
    for name, words in [
        ("absent", "CloudFormation has no stack `absent`"),
        ("app", "`user` imports its export `jobs`"),
        ("secret", "does not tell the value of `Word`"),
    ]:
        belay("migrate", name, "--yes", code=1).says(words)
    assert proxy.changes() == []
    belay("migrate", "secret", "--yes", "-p", "Word=hunter2")
    assert (mini.parameters()["/word"], belay.files_holding("hunter2")) == ("hunter2", [])


@pytest.mark.slow
def test_killed_at_any_call_it_is_finished_or_undone(belay, mini, proxy):
    for point in range(1, 100):
        belay.lose_state()
        Request("POST", "/_ministack/reset").send(mini.port)
        url = create_shop(mini)
        if run_killing(belay, proxy, nth(point), "migrate", "app").code != -signal.SIGKILL:
            break
        assert messages(mini, url) == ["an order"]
        belay("migrate", "app", "--yes")
        assert (stacks(mini), messages(mini, url), belay.orphans()) == ({}, ["an order"], {})
        belay.plan(SHOP, "--check")
    assert point > 4


def test_cloudformation_takes_an_exported_stack_back(belay, mini):
    belay.deploy({"Jobs": queue(), "Setting": parameter("/setting", arn("Jobs"))})
    (url,) = mini.sqs.list_queues()["QueueUrls"]
    mini.sqs.send_message(QueueUrl=url, MessageBody="an order")
    belay("export", "app", "--out", "back")
    assert belay.show()["status"] == "CREATE_COMPLETE"
    belay("export", "app", "--out", "back", "--release", "--yes")
    assert (belay.json("list"), belay.orphans()) == ([], {})

    change_set = mini.cloudformation.create_change_set(
        StackName="app",
        ChangeSetName="import",
        ChangeSetType="IMPORT",
        TemplateBody=(belay.folder / "back/app.template.json").read_text(),
        ResourcesToImport=json.loads((belay.folder / "back/app.import.json").read_text()),
    )
    mini.cloudformation.execute_change_set(ChangeSetName=change_set["Id"])
    until(lambda: stacks(mini) == {"app": "IMPORT_COMPLETE"}, "the import")
    assert messages(mini, url) == ["an order"]


def test_what_was_changed_by_hand_stays_as_it_is(belay, mini, proxy):
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    code = {"Code": {"ZipFile": "OLD = 1"}, "Handler": "index.handler", "Runtime": "python3.12"}
    grant = {"PolicyName": "p", "PolicyDocument": allow("s3:GetObject", Resource="*")}
    template = {
        "Role": resource("AWS::IAM::Role", RoleName="r", AssumeRolePolicyDocument=trust),
        "Grant": resource("AWS::IAM::Policy", Roles=[ref("Role")], **grant),
        "Function": resource("AWS::Lambda::Function", FunctionName="f", Role=arn("Role"), **code),
    }
    create(mini, template, Capabilities=["CAPABILITY_NAMED_IAM"])
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("index.py", "HOTFIX = 1")
    hotfix = mini.functions.update_function_code(FunctionName="f", ZipFile=archive.getvalue())
    wider = allow("s3:ListBucket", Resource="*")
    mini.iam.put_role_policy(RoleName="r", PolicyName="p", PolicyDocument=json.dumps(wider))

    belay("migrate", "app", "--yes").says("`Grant` differs from its template")
    written = [it.action for it in proxy.changes() if it.service not in ("cloudformation", "s3")]
    assert [action for action in written if "tag" not in action.lower()] == []
    template["Function"]["Properties"]["Timeout"] = 9
    belay.deploy(template)
    live = mini.functions.get_function_configuration(FunctionName="f")
    assert (live["CodeSha256"], live["Timeout"]) == (hotfix["CodeSha256"], 9)
    assert mini.iam.get_role_policy(RoleName="r", PolicyName="p")["PolicyDocument"] == wider
    belay.destroy()
    assert mini.roles() == {}


def test_what_cloudformation_cannot_import_is_listed_after_a_release(belay, mini):
    belay.deploy(SHOP)
    belay("export", "app", "--release", "--yes").says("`Policy` of `app` is left out")
    assert belay.orphans() == {"Policy": "retained"}
