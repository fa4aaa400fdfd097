"""Retained roles never block a retry. The stack is examples/environment."""

import json

import pytest

from support.belay import ROOT
from support.every_type import TRUST
from support.templates import allow, parameter, resource

ENVIRONMENT = ROOT / "examples/environment/environment.yaml"
LONGER = ("-p", "SessionSeconds=7200")
RETAINED = {"ServiceRole": "retained", "DeployerRole": "retained"}


def role_ids(cloud):
    return {name: role["RoleId"] for name, role in cloud.roles().items()}


def session_seconds(cloud):
    return cloud.iam.get_role(RoleName="dev-deployer")["Role"]["MaxSessionDuration"]


@pytest.fixture
def left(belay, cloud):
    """The ids of the roles that an earlier life of the stack left."""
    belay.deploy(ENVIRONMENT)
    belay.destroy()
    assert cloud.contents("logs", "ssm") == {}
    assert set(cloud.roles()) == {"dev-service", "dev-deployer"}
    assert belay.orphans() == RETAINED
    return role_ids(cloud)


def test_a_failed_create_deletes_even_what_is_marked_retain(belay, cloud, proxy):
    proxy.deny("PutParameter")
    belay.deploy(ENVIRONMENT, code=3)
    assert cloud.contents() == {}
    assert belay.orphans() == {}


def test_retain_on_rollback_keeps_them_and_the_retry_adopts_them(belay, cloud, proxy):
    proxy.deny("PutParameter")
    belay.deploy(ENVIRONMENT, "--retain-on-rollback", code=3)
    assert belay.orphans() == RETAINED
    kept = role_ids(cloud)
    assert len(kept) == 2
    proxy.mend()
    belay.deploy(ENVIRONMENT)
    assert role_ids(cloud) == kept
    assert belay.orphans() == {}


def test_a_new_life_adopts_them_and_brings_them_to_the_template(belay, cloud, left):
    assert belay.changes(ENVIRONMENT, *LONGER)["DeployerRole"]["action"] == "adopt"
    belay.deploy(ENVIRONMENT, *LONGER)
    belay.plan(ENVIRONMENT, *LONGER, "--check")
    assert belay.orphans() == {}
    belay("sweep", "--retained", "--yes")
    assert role_ids(cloud) == left
    assert session_seconds(cloud) == 7200


@pytest.mark.parametrize("records", ["kept", "lost"])
def test_an_adopted_role_survives_a_rollback_as_it_was(belay, cloud, proxy, left, records):
    before = cloud.contents()
    if records == "lost":
        belay.lose_state()
    proxy.deny("PutParameter")
    proxy.changes()
    belay.deploy(ENVIRONMENT, *LONGER, "--dangling", "adopt", code=3)
    assert any("MaxSessionDuration=7200" in call.text for call in proxy.changes())
    assert cloud.contents() == before
    assert belay.orphans() == RETAINED


def test_dangling_delete_makes_a_role_anew_with_what_others_had_put_on_it(
    belay, cloud, left, invariants
):
    invariants.may_change("dev-service theirs", because="an attachment goes with its role")
    document = json.dumps(allow("s3:GetObject", Resource="*"))
    policy = cloud.iam.create_policy(PolicyName="theirs", PolicyDocument=document)["Policy"]
    cloud.iam.attach_role_policy(RoleName="dev-service", PolicyArn=policy["Arn"])
    cloud.iam.create_instance_profile(InstanceProfileName="theirs")
    cloud.iam.add_role_to_instance_profile(InstanceProfileName="theirs", RoleName="dev-service")

    belay.plan(ENVIRONMENT, "--dangling", "delete").says("dev-service", "delete")
    belay.deploy(ENVIRONMENT, "--dangling", "delete")
    assert role_ids(cloud).keys() == left.keys()
    assert not set(role_ids(cloud).values()) & set(left.values())
    profile = cloud.iam.get_instance_profile(InstanceProfileName="theirs")["InstanceProfile"]
    assert [role["RoleName"] for role in profile["Roles"]] == ["dev-service"]
    assert cloud.iam.get_policy(PolicyArn=policy["Arn"])["Policy"]["AttachmentCount"] == 1
    assert belay.orphans() == {}


def test_dangling_fail_refuses(belay, cloud, left):
    before = cloud.contents()
    belay.deploy(ENVIRONMENT, "--dangling", "fail", code=1).says("dev-service", "--dangling adopt")
    assert cloud.contents() == before


@pytest.mark.parametrize("choice", ["adopt", "delete"])
def test_tags_alone_need_an_explicit_choice(belay, cloud, proxy, left, choice):
    belay.lose_state()
    proxy.changes()
    belay.deploy(ENVIRONMENT, code=1).says("dev-service", "--dangling")
    assert proxy.changes() == []
    belay.deploy(ENVIRONMENT, *LONGER, "--dangling", choice)
    assert (role_ids(cloud) == left) == (choice == "adopt")
    assert session_seconds(cloud) == 7200


@pytest.mark.parametrize("choice", ["adopt", "delete"])
def test_another_stacks_role_is_left_alone_and_its_owner_named(belay, cloud, left, choice):
    before = cloud.contents()
    belay.deploy(ENVIRONMENT, "--dangling", choice, stack="rival", code=1).says(
        "dev-service", "`app`"
    )
    assert cloud.contents() == before


@pytest.mark.parametrize("choice", ["adopt", "delete"])
def test_an_untagged_namesake_of_a_retained_role_is_left_alone(belay, cloud, left, choice):
    cloud.iam.delete_role_policy(RoleName="dev-service", PolicyName="write-logs")
    cloud.iam.delete_role(RoleName="dev-service")
    cloud.iam.create_role(RoleName="dev-service", AssumeRolePolicyDocument=json.dumps(TRUST))
    before = cloud.contents()
    belay.deploy(ENVIRONMENT, "--dangling", choice, code=1).says("dev-service")
    assert cloud.contents() == before


def test_a_retained_role_that_has_gone_since_is_simply_created(belay, cloud, left):
    cloud.iam.delete_role_policy(RoleName="dev-service", PolicyName="write-logs")
    cloud.iam.delete_role(RoleName="dev-service")
    belay.deploy(ENVIRONMENT)
    assert role_ids(cloud).keys() == left.keys()
    assert belay.orphans() == {}


def test_a_role_that_is_removed_and_added_back_is_adopted(belay, cloud):
    role = resource(
        "AWS::IAM::Role", RoleName="back", AssumeRolePolicyDocument=TRUST, DeletionPolicy="Retain"
    )
    rest = {"Setting": parameter("/setting")}
    belay.deploy({**rest, "Role": role})
    first = role_ids(cloud)
    belay.deploy(rest)
    assert belay.orphans() == {"Role": "retained"}
    belay.deploy({**rest, "Role": role}).says("adopt")
    assert role_ids(cloud) == first
    assert belay.orphans() == {}
