"""`--replace` and `--repair` touch the resource that they name, and no other."""

import pytest

from support import apps
from support.apps import member, table
from support.every_type import TRUST
from support.families import below, fill, messages, put
from support.site import thing
from support.templates import arn, file, parameter, queue, ref, resource, then_failing
from support.terraform import module, use_mirror

each_place = pytest.mark.parametrize("prefix", ["", "Child/Child/", "One/"])


def deploy(belay, prefix, resources, *args, code=0):
    """Deploys the resources where the prefix says: in the stack, a child, or a stack of an app."""
    if prefix == "One/":
        return apps.deploy(belay, {"One": member(resources)}, *args, code=code)
    return belay.deploy(below(belay, resources, prefix.count("/")), *args, code=code)


def role(**keys):
    return resource("AWS::IAM::Role", AssumeRolePolicyDocument=TRUST, **keys)


def role_ids(cloud):
    return {name: each["RoleId"] for name, each in cloud.roles().items()}


@each_place
def test_a_replacement_is_followed_by_its_users_and_a_rollback_keeps_the_original(
    belay, cloud, prefix
):
    resources = {"R": role(), "Other": role(RoleName="other"), "P": parameter("/p", ref("R"))}
    deploy(belay, prefix, resources)
    before, old = role_ids(cloud), cloud.parameters()["/p"]
    replace = ("--replace", f"{prefix}R")
    deploy(belay, prefix, resources, *replace, "--replace", f"{prefix}Typo", code=1).says("Typo")
    deploy(belay, prefix, then_failing(resources), *replace, code=3)
    assert (role_ids(cloud), cloud.parameters()) == (before, {"/p": old})
    deploy(belay, prefix, resources, *replace)
    new = cloud.parameters()["/p"]
    assert new != old
    assert set(role_ids(cloud)) == {new, "other"}
    assert role_ids(cloud)["other"] == before["other"]
    deploy(belay, prefix, resources)
    assert cloud.parameters() == {"/p": new}


def test_a_fixed_name_is_replaced_under_that_name(belay, cloud):
    resources = {"R": role(RoleName="fixed")}
    belay.deploy(resources)
    before = role_ids(cloud)
    belay.plan(resources, "--replace", "R", "--out", "plan")
    belay("apply", "plan")
    assert role_ids(cloud).keys() == {"fixed"}
    assert role_ids(cloud) != before
    belay.deploy(then_failing(resources), "--replace", "R", code=3)
    assert role_ids(cloud).keys() == {"fixed"}


@pytest.mark.parametrize("name", [{}, {"TableName": "orders"}], ids=["generated", "fixed"])
def test_replacing_what_holds_data_needs_consent(belay, cloud, invariants, name):
    resources = {"T": table(**name)}
    belay.deploy(resources)
    is_intact = apps.fill(cloud)
    assert belay.changes(resources, "--replace", "T")["T"]["deletes_data"]
    belay.deploy(resources, "--replace", "T", code=1).says("--allow-data-loss")
    is_intact()
    belay.deploy(resources, "--replace", "T", "--allow-data-loss-for", "T")
    [made] = cloud.dynamodb.list_tables()["TableNames"]
    assert cloud.dynamodb.scan(TableName=made)["Count"] == 0


def test_a_command_without_an_id_still_has_its_thing_after_its_replacement(belay, site):
    resources = {"A": thing(), "B": thing()}
    belay.deploy(resources)
    site.steps()
    belay.deploy(resources, "--replace", "A")
    assert sorted(step.split("-")[:2] for step in site.steps()) == [
        ["create", "A"],
        ["delete", "A"],
    ]
    assert site.things() == {"A": "1", "B": "1"}


def test_a_file_is_still_there_after_its_replacement(belay, tmp_path):
    resources = {"F": file("made")}
    belay.deploy(resources)
    belay.deploy(then_failing(resources), "--replace", "F", code=3)
    assert (tmp_path / "made").read_text() == "ours"
    belay.deploy(resources, "--replace", "F")
    assert (tmp_path / "made").read_text() == "ours"


def test_a_terraform_address_is_replaced(belay, tmp_path):
    use_mirror(belay)
    source = module(
        belay,
        f"""resource "terraform_data" "node" {{
          for_each = toset(["a/1", "b"])
          provisioner "local-exec" {{ command = "echo ${{each.key}} >>{tmp_path}/made" }}
        }}""",
    )
    belay.deploy(source)
    (tmp_path / "made").unlink()
    belay.deploy(source, "--replace", "terraform_data.typo", code=1).says("terraform_data.typo")
    belay.deploy(source, "--replace", 'terraform_data.node["a/1"]', "--allow-data-loss")
    assert (tmp_path / "made").read_text() == "a/1\n"


@each_place
def test_a_repair_leaves_the_other_hotfixes(belay, cloud, invariants, prefix):
    invariants.may_change("/edited", because="--repair names it")
    resources = {name: parameter(f"/{name.lower()}") for name in ("Gone", "Edited", "Hotfix")}
    deploy(belay, prefix, resources)
    cloud.ssm.delete_parameter(Name="/gone")
    put(cloud, "/edited", "by hand")
    put(cloud, "/hotfix", "by hand")
    deploy(belay, prefix, resources, "--repair", f"{prefix}Gone", "--repair", f"{prefix}Edited")
    assert cloud.parameters() == {"/gone": "1", "/edited": "1", "/hotfix": "by hand"}
    deploy(belay, prefix, resources, "--repair", f"{prefix}Typo", code=1).says("Typo")
    assert cloud.parameters()["/hotfix"] == "by hand"


def test_what_a_repair_makes_anew_is_followed_by_its_users(belay, cloud):
    resources = {"R": role(), "P": parameter("/p", ref("R")), "Q": queue(QueueName="q")}
    belay.deploy(resources)
    fill(cloud, "q")
    cloud.iam.delete_role(RoleName=cloud.parameters()["/p"])
    belay.plan(resources, "--repair", "R", "--out", "plan")
    belay("apply", "plan")
    assert (list(cloud.roles()), messages(cloud)) == ([cloud.parameters()["/p"]], {"q": 1})


def test_a_retained_permission_is_taken_back_and_not_made_twice(belay, cloud):
    code = {"Runtime": "python3.12", "Handler": "index.run", "Code": {"ZipFile": "run = print"}}
    base = {"R": role(), "Code": resource("AWS::Lambda::Function", Role=arn("R"), **code)}
    keys = {"Action": "lambda:InvokeFunction", "Principal": "s3.amazonaws.com"}
    grant = resource(
        "AWS::Lambda::Permission", FunctionName=ref("Code"), DeletionPolicy="Retain", **keys
    )
    belay.deploy({**base, "Grant": grant})
    before = set(cloud.contents("lambda"))
    belay.deploy(base)
    assert belay.orphans() == {"Grant": "retained"}
    belay.deploy({**base, "Grant": grant})
    assert (set(cloud.contents("lambda")), belay.orphans()) == (before, {})
