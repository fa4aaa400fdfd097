"""What a reviewer and a policy see of a plan, and that a refused plan changes nothing."""

import json

import pytest

from support import apps
from support.apps import member
from support.belay import ROOT
from support.families import all_changes, below
from support.sets import EAST, A
from support.templates import allow, arn, file, parameter, queue, ref, resource, value
from support.terraform import module, providers, use_mirror

EXAMPLE = ROOT / "examples/policy"
CHECK = ("--policy-command", EXAMPLE / "check")
REFUSE = ("--policy-command", "cat >given; echo not on a Friday; exit 7")
ACCEPT = ("--policy-command", "cat >given")
SECRET = "hunter2-hunter2"
SITE = resource("AWS::S3::Bucket", BucketName="site")


def statement(effect):
    keys = {"Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::site/*"}
    return {"Effect": effect, **keys}


def guarded(effect):
    document = {"Version": "2012-10-17", "Statement": [statement(effect)]}
    policy = resource("AWS::S3::BucketPolicy", Bucket=ref("Site"), PolicyDocument=document)
    return {"Site": SITE, "Policy": policy}


def opened(plan):
    [group] = plan.get("groups", [plan])
    return [(it["resource"], it["kind"], it["value"]) for it in group["access"] if it["open"]]


def planning(belay, where, resources):
    """The arguments that plan the resources, and those that deploy them."""
    if where == "app":
        group, args = ["app"], ["shop", apps.app_file(belay, {"Web": member(resources)})]
    elif where == "set":
        group, args = ["set"], ["base", belay.source(resources), "--accounts", A, "--regions", EAST]
    else:
        group, args = [], ["app", belay.source(below(belay, resources, int(where == "child")))]
    return [*group, "plan", *args], [*group, "deploy", *args, "--yes"]


@pytest.mark.parametrize(
    ("where", "path"),
    [("stack", "Policy"), ("child", "Child/Policy"), ("app", "Web/Policy"), ("set", "Policy")],
)
def test_deny_turned_to_allow_opens_the_plan_and_is_refused(belay, cloud, proxy, where, path):
    plan, deploy = planning(belay, where, guarded("Deny"))
    assert "Access that widens" not in belay(*deploy).err
    plan, deploy = planning(belay, where, guarded("Allow"))
    assert opened(belay.json(*plan)) == [
        (path, "allow", statement("Allow")),
        (path, "deny-removed", statement("Deny")),
    ]
    for form in [()] if where == "set" else [(), ("--format", "markdown")]:
        shown = belay(*plan, *form).says("Access that widens").out
        opening = shown[shown.index("Access that widens") :].split("\n\n")[0]
        assert all(it in opening for it in (path, "[any principal]", "arn:aws:s3:::site/*")), shown
        assert shown.index("Access that widens") < shown.index("AWS::S3::BucketPolicy")
    proxy.changes()
    belay(*deploy, *CHECK, code=1).says(f"{path} makes a bucket public")
    assert proxy.changes() == []


def test_iam_statements_and_ingress_rules_are_shown_whole(belay, cloud):
    def ssh(addresses):
        return {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": addresses}

    rules = [ssh("10.0.0.0/8"), ssh("0.0.0.0/0")]
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    own = [{"PolicyName": "own", "PolicyDocument": allow("sqs:*", Resource=arn("Q"))}]
    template = {
        "Q": queue(),
        "Web": resource(
            "AWS::EC2::SecurityGroup", GroupDescription="w", SecurityGroupIngress=rules
        ),
        "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust, Policies=own),
    }
    plan = belay.plan(template, "--json").json
    assert opened(plan) == [("Web", "ingress", rules[1])]
    values = [it["value"] for it in plan["access"]]
    assert len(values) == 4
    assert {"Effect": "Allow", "Action": "sqs:*", "Resource": {"$unknown": True}} in values
    belay.plan(template).says("[open to any address]", "10.0.0.0/8", "sqs:*")


@pytest.mark.slow
def test_a_modules_public_bucket_is_refused(belay, cloud):
    use_mirror(belay)
    document = json.dumps({"Version": "2012-10-17", "Statement": [statement("Allow")]})
    policy = f"""resource "aws_s3_bucket_policy" "p" {{
      bucket = "site"
      policy = {json.dumps(document)}
    }}"""
    source = module(belay, providers("aws"), policy)
    belay.deploy(source, *CHECK, code=1).says(
        "Access that widens", "[any principal]", "aws_s3_bucket_policy.p makes a bucket public"
    )
    assert cloud.contents("s3") == {}


def test_the_example_refuses_public_buckets(belay, cloud):
    belay.deploy(EXAMPLE / "site.yaml", "-p", "Reader=*", *CHECK, code=1).says("Readers makes")
    assert cloud.contents("s3") == {}
    belay.deploy(EXAMPLE / "site.yaml", *CHECK)
    before = cloud.contents("s3")
    belay.deploy(EXAMPLE / "site.yaml", "-p", "Reader=*", *CHECK, code=1).says("Readers makes")
    for bucket, objection in [
        ({"AccessControl": "PublicRead"}, "makes a bucket public"),
        ({"PublicAccessBlockConfiguration": {"BlockPublicPolicy": False}}, "public access block"),
    ]:
        template = {"B": resource("AWS::S3::Bucket", **bucket)}
        belay.deploy(template, *CHECK, stack="other", code=1).says(objection)
    policy = resource("AWS::S3::BucketPolicy", Bucket="site", PolicyDocument=ref("Made"))
    template = {"Made": resource("Belay::Exec::Command", Create=":", Delete=":"), "P": policy}
    belay.deploy(template, *CHECK, stack="other", code=1).says("cannot be read")
    assert cloud.contents("s3") == before
    belay.destroy(*CHECK)
    assert cloud.contents("s3") == {}


def test_the_policy_is_asked_before_every_kind_of_change(belay, tmp_path):
    made, given = tmp_path / "made", tmp_path / "given"
    one, two = (belay.source({"F": file("made", text)}) for text in "12")
    belay.deploy(one)
    belay.plan(two, "--out", "plan", *REFUSE, code=1)
    assert not (tmp_path / "plan").exists()
    printed = belay.plan(two, "--out", "plan", "--json", *ACCEPT).json
    assert json.loads(given.read_text()) == printed
    for args, after in [
        (("apply", "plan"), "2"),
        (("rollback", "app", "--to", 1), "1"),
        (("deploy", "app", two), "2"),
        (("destroy", "app"), None),
    ]:
        before = made.read_text()
        belay(*args, "--yes", *ACCEPT, *REFUSE, code=1).says("not on a Friday")
        assert made.read_text() == before
        [change] = json.loads(given.read_text())["changes"]
        assert change["before"]["Content"] == before
        assert (change["after"] and change["after"]["Content"]) == after
        belay(*args, "--yes", *ACCEPT)
        assert (made.read_text() if made.exists() else None) == after


@pytest.mark.parametrize(("group", "name"), [("app", "shop"), ("set", "base")])
def test_the_policy_is_asked_for_apps_and_sets(belay, cloud, tmp_path, group, name):
    place = cloud.at(A, EAST) if group == "set" else cloud
    plan, deploy = planning(belay, group, {"P": parameter("/p", "word-1")})
    belay(*plan, *REFUSE, code=1)
    for each in ([], ["--each"]) if group == "app" else ([],):
        belay(*deploy, *each, *REFUSE, code=1).says("not on a Friday")
        assert place.parameters() == {}
    belay(*deploy, *ACCEPT)
    assert '"Value":"word-1"' in (tmp_path / "given").read_text()
    belay(group, "destroy", name, "--yes", *REFUSE, code=1).says("not on a Friday")
    assert place.parameters() == {"/p": "word-1"}
    assert '"Value":"word-1"' in (tmp_path / "given").read_text()


def test_before_and_after_are_whole_and_a_saved_plan_is_shown_again(belay, cloud):
    belay.deploy({"Changed": parameter("/c", "1"), "Gone": parameter("/g")})
    template = belay.source({"Changed": parameter("/c", ref("New")), "New": queue()})
    changes = belay.changes(template)
    whole = {"Name": "/c", "Type": "String"}
    assert changes["Changed"]["before"] == whole | {"Value": "1"}
    assert changes["Changed"]["after"] == whole | {"Value": {"$unknown": True}}
    assert (changes["New"]["before"], changes["Gone"]["after"]) == (None, None)
    assert changes["Gone"]["before"]["Name"] == "/g"
    for form in ((), ("--json",), ("--format", "markdown")):
        shown = belay.plan(template, "--out", "plan", *form).out
        assert belay("show", "--plan", "plan", *form).out == shown
    belay("show", "--plan", template, code=1)


@pytest.mark.parametrize("depth", [0, 1])
def test_no_secret_reaches_a_reviewer_or_a_policy(belay, cloud, depth):
    def template(version):
        secret = "{{resolve:secretsmanager:word}}"
        condition = {"StringEquals": {"aws:Referer": secret}}
        document = allow("sqs:SendMessage", Principal="*", Sid=f"v{version}", Condition=condition)
        as_text = json.dumps(allow(f"sns:Publish{version}", Principal="*", Condition=condition))
        resources = {
            "Q": queue(),
            "Other": queue(),
            "P": parameter("/p", secret, Description=str(version)),
            "Open": resource("AWS::SQS::QueuePolicy", Queues=[ref("Q")], PolicyDocument=document),
        }
        text = resource("AWS::SQS::QueuePolicy", Queues=[ref("Other")], PolicyDocument=as_text)
        return below(belay, resources | ({"Text": text} if version == 2 else {}), depth)

    cloud.secretsmanager.create_secret(Name="word", SecretString=SECRET)
    keep = ("--policy-command", "cat >>plan-given")
    belay.deploy(template(1), *keep)
    plan = belay.plan(template(2), "--json", "--out", "plan", *keep).json
    [change] = [it for it in all_changes(plan["changes"]) if it["logical_id"] == "P"]
    assert (change["before"]["Value"], change["after"]["Value"]) == ("****", "****")
    assert any(it["resource"].endswith("Text") for it in plan["access"])
    belay("show", "--plan", "plan", "--format", "markdown")
    belay("show", "--plan", "plan")
    belay.destroy(*keep)
    assert cloud.parameters() == {}
    assert belay.files_holding(SECRET) == []


def test_a_value_that_is_about_to_become_secret_is_masked_on_both_sides(belay):
    def template(is_secret, path):
        word = {"Type": "String", "NoEcho": is_secret}
        resources = {"F": file(path, ref("Word")), "V": value(ref("Word"))}
        return {"Parameters": {"Word": word}, "Resources": resources}

    belay.deploy(template(False, "old"), "-p", f"Word={SECRET}")
    for form in ((), ("--json",)):
        shown = belay.plan(template(True, "new"), "-p", f"Word={SECRET}", *form)
        assert SECRET not in shown.out + shown.err
