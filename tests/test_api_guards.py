"""What a call may not reach, and what holds when calls come at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from support.api import Api, body, client, refused
from support.loopback import Request
from support.templates import command, export, imported, nested, parameter, ref, sub, value
from support.waiting import until

OPEN = {"Statement": [{"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"}]}


def test_a_change_set_that_is_planned_again_reads_nothing_anew(api, cloud):
    def outside(word, included):
        cloud.ssm.put_parameter(Name="/source", Value=word, Type="String", Overwrite=True)
        cloud.s3.put_object(Bucket="parts", Key="more.json", Body=json.dumps(included))

    def template(version):
        include = {"Name": "AWS::Include", "Parameters": {"Location": "s3://parts/more.json"}}
        word = {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/source"}
        resources = {"P": parameter("/p", sub(version + "-${Word}")), "Fn::Transform": include}
        return {"Parameters": {"Word": word}, "Resources": resources}

    cloud.s3.create_bucket(Bucket="parts")
    outside("reviewed", {"Data": parameter("/data")})
    api.create(
        template("1"), Capabilities=["CAPABILITY_AUTO_EXPAND"], StackPolicyBody=json.dumps(OPEN)
    )
    change_set = api.change_set(template("2"))
    outside("later", {"Extra": parameter("/extra")})
    api.execute_change_set(ChangeSetName=change_set)
    api.settled(status="UPDATE_COMPLETE")
    assert cloud.parameters() == {"/source": "later", "/p": "2-reviewed", "/data": "1"}


def test_a_tied_key_imports_nothing_from_a_stack_in_no_account(api, belay, cloud):
    belay.deploy({"Resources": {"V": value("1")}, "Outputs": {"O": export("word", "ours")}})
    account = "222222222222"
    tied = client("cloudformation", api.url, key=belay.json("key", "create", "--account", account))
    importing = {"P": parameter("/p", imported("word"))}
    tied.create_stack(StackName="tied", TemplateBody=body(importing))
    until(
        lambda: tied.describe_stacks()["Stacks"][0]["StackStatus"] == "ROLLBACK_COMPLETE",
        "it to fail",
    )
    assert cloud.at(account, "us-east-1").parameters() == {}
    api.create(importing, name="free")
    assert cloud.parameters() == {"/p": "ours"}


def test_a_server_runs_the_commands_of_the_clis_stacks_only_if_allowed(api, belay, tmp_path):
    belay.deploy({"C": command(Create=":", Delete=f"touch {tmp_path}/ran")})
    with refused("--allow-commands"):
        api.delete_stack(StackName="app")
    with refused("--allow-commands"):
        api.update_stack(StackName="app", TemplateBody=body({"V": value("1")}))
    assert not (tmp_path / "ran").exists()
    Api(belay, "--allow-commands").delete()
    assert (tmp_path / "ran").exists()


def test_calls_that_come_at_once_with_one_token_make_one_stack(api, cloud):
    def create(_):
        template = body({"P": parameter("/p")})
        return api.create_stack(StackName="app", TemplateBody=template, ClientRequestToken="t")[
            "StackId"
        ]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(create, range(4))) == {api.settled(status="CREATE_COMPLETE")["StackId"]}


def test_a_nested_stack_is_not_rolled_back_apart_from_its_parent(api, cloud):
    cloud.s3.create_bucket(Bucket="parts")
    cloud.s3.put_object(Bucket="parts", Key="child.json", Body=body({"P": parameter("/p")}))
    child = nested("https://parts.s3.amazonaws.com/child.json")
    api.create({"Resources": {"Child": child}, "Outputs": {"Id": {"Value": ref("Child")}}})
    with refused("nested"):
        api.rollback_stack(StackName=api.outputs()["Id"])


def test_a_policy_or_a_name_that_cannot_be_kept_to_is_refused(api, belay):
    waits = {**value("1"), "CreationPolicy": {"ResourceSignal": {"Timeout": "PT5M"}}}
    with refused("cannot honour `CreationPolicy`"):
        api.create({"V": waits})
    long = {"Resources": {"V": value("1")}, "Outputs": {"O": export("x" * 256, "1")}}
    belay.deploy(long, code=1).says("longer than 255")


@pytest.mark.parametrize(
    ("policy", "status", "word"),
    [("Retain", "IMPORT_COMPLETE", "ours"), ("Delete", "ROLLBACK_COMPLETE", "theirs")],
)
def test_what_exists_is_imported_by_its_name_only_if_it_is_to_be_retained(
    api, cloud, policy, status, word, invariants
):
    if policy == "Retain":
        invariants.may_change("/there", because="it is imported")
    cloud.ssm.put_parameter(Name="/there", Value="theirs", Type="String")
    template = {
        "There": parameter("/there", "ours", DeletionPolicy=policy),
        "New": parameter("/new", DeletionPolicy="Retain"),
    }
    change_set = api.change_set(template, ChangeSetType="CREATE", ImportExistingResources=True)
    api.execute_change_set(ChangeSetName=change_set)
    api.settled(status=status)
    assert cloud.parameters() == {"/there": word, "/new": "1"}


def test_a_client_that_hangs_up_strands_nothing(belay, cloud, proxy):
    api = Api(belay, "--no-auth")
    template = body({"A": parameter("/a"), "B": parameter("/b", ref("A"))})
    form = urlencode({"Action": "CreateStack", "StackName": "app", "TemplateBody": template})
    proxy.rule = lambda call: call.throttled() if call.changes else proxy.forward(call)
    with closing(HTTPConnection("127.0.0.1", api.port)) as connection:
        connection.request("POST", "/", form)
        until(lambda: api.list_stacks()["StackSummaries"], "the stack to be recorded")
    proxy.mend()
    api.settled(status="CREATE_COMPLETE")
    assert len(cloud.parameters()) == 2


def test_a_body_beyond_the_limit_is_refused_unread(belay):
    api = Api(belay, "--no-auth")
    assert Request("POST", "/", {"Content-Length": str(5 << 20)}).send(api.port).status == 413


def test_a_change_set_imports_nothing_that_appeared_after_its_review(api, cloud):
    api.create({"V": value("1")}, StackPolicyBody=json.dumps(OPEN))
    template = {"V": value("1"), "Late": parameter("/late", "ours", DeletionPolicy="Retain")}
    change_set = api.change_set(template, ImportExistingResources=True)
    cloud.ssm.put_parameter(Name="/late", Value="theirs", Type="String")
    with refused("OBSOLETE", code="InvalidChangeSetStatus"):
        api.execute_change_set(ChangeSetName=change_set)
    assert cloud.parameters() == {"/late": "theirs"}
