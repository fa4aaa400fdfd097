"""The resources that only CloudFormation can make, in a stack there that belay owns."""

import base64
import json
import signal

import pytest

from support.api import body
from support.cloudformation import LONG_TAIL, CloudFormation
from support.crashes import each_crash
from support.templates import arn, parameter, queue, ref, resource, sub, then_failing
from support.waiting import until

INSTANCE, GROUP = "AWS::EC2::Instance", "AWS::AutoScaling::AutoScalingGroup"
CONSENT = "--allow-data-loss"
SIGNAL = {"ResourceSignal": {"Timeout": "PT10M"}}


@pytest.fixture
def cfn(front):
    front.cloudformation = CloudFormation(front.control)
    return front.cloudformation


def web(image="ami-11111111", **more):
    address = parameter("/address", {"Fn::GetAtt": ["Web", "PrivateIp"]})
    instance = resource(INSTANCE, ImageId=image, **{"CreationPolicy": SIGNAL, **more})
    return {"Web": instance, "Address": address}


def mesh(name="one", **more):
    return resource(LONG_TAIL, MeshName=name, **more)


def held(cfn):
    return {name: stack.physical for name, stack in cfn.live().items()}


def test_an_instance_that_signals_deploys_against_motos_cloudformation(belay, cloud, invariants):
    invariants.may_use("cloudformation", because="the test lists its stacks")
    template = {**web(), "Jobs": queue()}
    changes = belay.changes(template)
    assert "companion stack `app`" in str(changes["Web"]["notes"])
    assert "companion" not in str(changes["Jobs"])
    belay.deploy(template)
    (made,) = cloud.ec2.describe_instances()["Reservations"][0]["Instances"]
    assert cloud.parameters() == {"/address": made["PrivateIpAddress"]}
    listed = cloud.cloudformation.list_stack_resources(StackName="app")["StackResourceSummaries"]
    assert [(it["LogicalResourceId"], it["PhysicalResourceId"]) for it in listed] == [
        ("Web", made["InstanceId"])
    ]
    belay.plan(template, "--check")
    belay.destroy(CONSENT)
    (made,) = cloud.ec2.describe_instances()["Reservations"][0]["Instances"]
    assert made["State"]["Name"] == "terminated"
    assert cloud.cloudformation.describe_stacks()["Stacks"] == []


def test_a_replacement_takes_the_logical_id_and_a_rollback_gives_it_back(belay, cfn, cloud):
    belay.deploy(web())
    before, where = cfn.control.contents(), json.dumps(held(cfn))
    belay.deploy(then_failing(web("ami-22222222")), CONSENT, code=3)
    assert (cfn.control.contents(), json.dumps(held(cfn))) == (before, where)
    cfn.signal = "FAILURE"
    belay.deploy(web("ami-22222222"), CONSENT, code=3).says("Received FAILURE signal")
    assert (cfn.control.contents(), json.dumps(held(cfn))) == (before, where)

    cfn.signal = "SUCCESS"
    belay.deploy(web("ami-22222222"), CONSENT)
    made = cfn.control.only(INSTANCE)
    assert (made["ImageId"], held(cfn)) == ("ami-22222222", {"app": {"Web": made["InstanceId"]}})
    assert cloud.parameters() == {"/address": made["PrivateIp"]}
    belay.destroy(CONSENT)
    assert (cfn.control.contents(), held(cfn), belay.orphans()) == ({}, {}, {})


def test_the_original_stays_until_the_commit_when_cloudformation_replaces_it(belay, cfn):
    belay.deploy(web(UserData="b25l"))
    cfn.control.kinds[INSTANCE].create_only += ("Monitoring",)
    before = cfn.control.contents()
    belay.deploy(then_failing(web(UserData="b25l", Monitoring=True)), CONSENT, code=3)
    assert cfn.control.contents() == before
    assert held(cfn) == {"app": {"Web": cfn.control.only(INSTANCE)["InstanceId"]}}


def test_a_type_that_no_other_route_has_lives_its_whole_life_there(belay, cfn, cloud):
    def template(name, mode):
        made = mesh(name, Spec={"EgressFilter": {"Type": mode}})
        return {"Mesh": made, "Other": mesh("other"), "Arn": parameter("/arn", arn("Mesh"))}

    belay.deploy(template("one", "ALLOW_ALL"))
    before = cfn.control.things(LONG_TAIL)
    assert cloud.parameters() == {"/arn": before["one"]["Arn"]}
    assert {"Key": "belay:stack", "Value": "app"} in before["one"]["Tags"]
    for failing in (template("one", "DROP_ALL"), template("two", "ALLOW_ALL")):
        belay.deploy(then_failing(failing), code=3)
        assert cfn.control.things(LONG_TAIL) == before
    belay.deploy(template("two", "DROP_ALL"))
    assert cfn.control.things(LONG_TAIL).keys() == {"two", "other"}
    belay.destroy(CONSENT)
    assert (cfn.control.contents(), held(cfn)) == ({}, {})


def test_what_cloudformation_could_not_delete_or_was_retained_is_an_orphan(belay, cfn):
    belay.deploy({"Busy": mesh("busy"), "Kept": mesh("kept", DeletionPolicy="Retain")})
    cfn.undeletable.add("busy")
    belay.deploy({"Jobs": queue()}, code=None).says("planted: it is in use")
    assert belay.orphans().keys() == {"Busy", "Kept"}
    assert cfn.control.things(LONG_TAIL).keys() == {"busy", "kept"}
    assert held(cfn) == {"app": {"Kept": "kept"}}


def test_a_retained_resource_comes_back_with_its_logical_id(belay, cfn):
    kept = {"Kept": mesh(DeletionPolicy="Retain")}
    belay.deploy(kept)
    before = cfn.control.contents()
    belay.destroy()
    belay.deploy(kept)
    assert (cfn.control.only(LONG_TAIL)["Arn"], belay.orphans()) == (
        before[LONG_TAIL]["one"]["Arn"],
        {},
    )


def test_a_resource_moves_in_and_out_as_its_policy_comes_and_goes(belay, cfn):
    def group(size, **more):
        keys = {"MinSize": "1", "MaxSize": size, "AvailabilityZones": ["us-east-1a"]}
        return {"Group": resource(GROUP, LaunchConfigurationName="one", **keys, **more)}

    scheduled = {"AutoScalingScheduledAction": {"IgnoreUnmodifiedGroupSizeProperties": True}}
    rolling = {"AutoScalingRollingUpdate": {"MaxBatchSize": 1}}
    for size, policy, is_held in [
        ("2", scheduled, False),
        ("3", scheduled, False),
        ("4", rolling, True),
        ("5", scheduled, False),
    ]:
        belay.deploy(group(size, UpdatePolicy=policy))
        assert (cfn.control.only(GROUP)["MaxSize"], bool(held(cfn))) == (size, is_held)
    belay.deploy(then_failing(group("6", UpdatePolicy=rolling)), code=3)
    assert (cfn.control.only(GROUP)["MaxSize"], held(cfn)) == ("5", {})
    assert cfn.control.operations().count("CREATE") == 1

    rolled = group("5", UpdatePolicy=rolling)
    rolled["Group"]["Properties"]["LaunchConfigurationName"] = "two"
    assert belay.changes(rolled)["Group"]["grade"] == "irreversible"
    belay.deploy(rolled)
    assert cfn.control.only(GROUP)["LaunchConfigurationName"] == "two"
    assert cfn.control.operations().count("CREATE") == 1


def test_user_data_names_the_companion_and_a_secret_stays_out_of_its_template(belay, cfn):
    script = {"Fn::Base64": sub("cfn-signal --stack ${AWS::StackId} --resource Web")}
    parameters = {"Key": {"Type": "String", "NoEcho": True}}
    template = {"Parameters": parameters, "Resources": web(UserData=script, KeyName=ref("Key"))}
    belay.deploy(template, "-p", "Key=hunter2")
    made = cfn.control.only(INSTANCE)
    assert base64.b64decode(made["UserData"]) == b"cfn-signal --stack app --resource Web"
    assert made["KeyName"] == "hunter2"
    assert "hunter2" not in json.dumps(cfn.live()["app"].template)
    assert belay.files_holding("hunter2") == []


def test_an_interrupt_ends_the_wait_for_a_signal(belay, cfn):
    cfn.signal = None
    run = belay.deploying(web())
    until(cfn.live, "the companion")
    run.process.send_signal(signal.SIGINT)
    run.finish(3)
    assert (cfn.control.contents(), held(cfn)) == ({}, {})


def test_someone_elses_stack_of_that_name_is_left_alone(belay, cloud, proxy):
    theirs = body({"Topic": resource("AWS::SNS::Topic")})
    cloud.cloudformation.create_stack(StackName="app", TemplateBody=theirs)
    belay.deploy(web(), code=1).says("someone else's stack of that name")
    assert proxy.changes() == []


def test_belays_own_server_is_never_the_companion(belay, api, proxy):
    belay.env["AWS_ENDPOINT_URL_CLOUDFORMATION"] = api.url
    belay.deploy(web(), code=1).says("belay's own server")
    assert (api.list_stacks()["StackSummaries"], proxy.changes()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_a_replacement_killed_at_any_call_lands_or_is_undone(belay, cfn, proxy, fails):
    def template(image):
        return {"Web": web(image)["Web"], "Mesh": mesh()}

    def prepare():
        belay.deploy(template("ami-11111111"), CONSENT)

    changed = then_failing(template("ami-22222222")) if fails else template("ami-22222222")
    for crash in each_crash(belay, proxy, prepare, "deploy", "app", belay.source(changed), CONSENT):
        belay("recover", "app", "--yes", code=3 if fails else 0)
        made = cfn.control.only(INSTANCE)
        assert made["ImageId"] == ("ami-11111111" if fails else "ami-22222222"), crash
        assert held(cfn) == {"app": {"Web": made["InstanceId"], "Mesh": "one"}}, crash
        assert belay.orphans() == {}, crash


def test_cloudformation_may_not_replace_what_could_never_be_imported_again(belay, cfn):
    belay.deploy({"Mesh": mesh()})
    cfn.control.kinds[LONG_TAIL].create_only = ("Spec",)
    before = cfn.control.contents()
    changed = {"Mesh": mesh(Spec={"EgressFilter": {"Type": "DROP_ALL"}})}
    belay.deploy(changed, code=3).says("give it a new logical id")
    assert (cfn.control.contents(), held(cfn)) == (before, {"app": {"Mesh": "one"}})


def test_a_retained_resource_is_safe_in_the_companion_and_in_nobodys_way(belay, cfn, invariants):
    belay.deploy(web(DeletionPolicy="Retain"))
    belay.destroy()
    entry = cfn.live()["app"].template["Resources"]["Web"]
    assert entry["DeletionPolicy"] == "RetainExceptOnCreate"
    (orphan,) = belay.json("orphans")
    belay("orphans", "dismiss", "app", orphan["id"], "--yes")
    invariants.may_leave(f"* {orphan['physical_id']}", because="it was dismissed")
    belay.deploy(web("ami-22222222"))
    assert len(cfn.control.things(INSTANCE)) == 2


def test_the_companion_of_another_state_is_left_alone(belay, cfn):
    belay.deploy({"Mesh": mesh()})
    elsewhere = ("--state", belay.folder / "other.db")
    belay.deploy({"Other": mesh("two")}, *elsewhere, code=1).says("a stack in another state")
    assert held(cfn) == {"app": {"Mesh": "one"}}


def test_an_option_that_cloud_control_would_drop_reaches_cloudformation(belay, cfn):
    agent = resource("AWS::Bedrock::Agent", AgentName="a", SkipResourceInUseCheckOnDelete=True)
    assert "companion" in str(belay.changes({"It": agent})["It"]["notes"])
    del agent["Properties"]["SkipResourceInUseCheckOnDelete"]
    assert "companion" not in str(belay.changes({"It": agent})["It"]["notes"])
