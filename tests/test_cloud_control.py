"""The types that Cloud Control provisions, judged by what its test server holds."""

import contextlib
import itertools
import json
import signal
import sqlite3
from xml.sax.saxutils import escape

import pytest

from support.cloud_control import CloudControl
from support.cloud_control_types import Kind, kinds, tags_of
from support.loopback import Reply
from support.templates import parameter, ref, resource, then_failing

VPC, WORK_GROUP, EIP = "AWS::EC2::VPC", "AWS::Athena::WorkGroup", "AWS::EC2::EIP"
GROUP, ASSOCIATION = "AWS::Logs::LogGroup", "AWS::EC2::SubnetRouteTableAssociation"


@pytest.fixture
def control(cloud, proxy, invariants):
    control = CloudControl(kinds(cloud), proxy.forward, invariants)
    proxy.rule = control.answer
    return control


def vpc(block="10.0.0.0/16", **keys):
    return resource(VPC, CidrBlock=block, **keys)


def network(*block, **keys):
    return {"Network": vpc(*block, **keys)}


def work_group(**keys):
    return {"Reports": resource(WORK_GROUP, Name="reports", **keys)}


def tags(**pairs):
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def kill_at(action, belay, proxy, control, *args):
    """Kills the command once Cloud Control has dealt with the action, before it hears so."""

    def rule(call):
        reply = control.answer(call)
        if call.action == action:
            run.kill()
        return reply

    with proxy.turn:
        run = belay.start(*args, "--yes")
        proxy.rule = rule
    run.finish(-signal.SIGKILL)
    proxy.drain()
    proxy.rule = control.answer


def test_slow_requests_are_followed_to_their_ends_and_outputs_are_the_services(
    belay, cloud, control
):
    control.polls = 4
    belay.deploy(
        {
            **network(EnableDnsHostnames="true"),
            "Address": resource(EIP),
            "Workers": resource("AWS::ECS::Cluster"),
            "Ip": parameter("/ip", ref("Address")),
            "Allocation": parameter("/allocation", {"Fn::GetAtt": ["Address", "AllocationId"]}),
            "Group": parameter("/group", {"Fn::GetAtt": ["Network", "DefaultSecurityGroup"]}),
        }
    )
    made, address = control.only(VPC), control.only(EIP)
    assert made["EnableDnsHostnames"] is True
    assert tags_of(made).items() > {"belay:stack": "app", "belay:logical-id": "Network"}.items()
    assert control.only("AWS::ECS::Cluster")["ClusterName"].startswith("app-workers-")
    assert cloud.parameters() == {
        "/ip": address["PublicIp"],
        "/allocation": address["AllocationId"],
        "/group": made["DefaultSecurityGroup"],
    }
    belay.destroy()
    assert control.contents() == {}
    assert [len(request.polled_at) for request in control.requests] == [4] * 6


def test_no_poll_comes_before_the_time_that_the_service_names(belay, control):
    control.polls, control.retry_after = 2, 0.5
    belay.deploy(network())
    first, second = control.requests[0].polled_at
    assert second - first >= 0.5


def test_throttling_of_calls_and_of_handlers_is_waited_out(belay, proxy, control):
    calls = itertools.count()
    proxy.rule = lambda call: (
        call.throttled()
        if call.service == "cloudcontrolapi" and next(calls) % 2 == 0
        else control.answer(call)
    )
    control.fail("CREATE", "Throttling", "Rate exceeded")
    belay.deploy(network())
    assert control.operations() == ["CREATE", "CREATE"]
    assert control.only(VPC)["CidrBlock"] == "10.0.0.0/16"


def test_a_create_that_iam_lag_fails_half_way_is_cleared_away_and_tried_again(belay, control):
    control.fail("CREATE", "InvalidRequest", "The role cannot be assumed", after_the_work=True)
    belay.deploy(work_group())
    assert control.operations() == ["CREATE", "DELETE", "CREATE"]
    assert list(control.things(WORK_GROUP)) == ["reports"]


def test_what_a_failed_create_left_is_deleted_by_the_rollback(belay, control):
    control.fail("CREATE", "NotStabilized", "it never came up", after_the_work=True)
    belay.deploy(network(), code=3).says("NotStabilized", "it never came up")
    assert control.operations() == ["CREATE", "DELETE"]
    assert control.contents() == {}
    assert belay.orphans() == {}


def test_a_delete_that_fails_is_listed_until_it_succeeds(belay, control):
    belay.deploy(network())
    control.fail("DELETE", "AccessDenied", "not for you")
    belay.destroy(code=4).says("not for you")
    assert control.things(VPC)
    assert belay.orphans() == {"Network": "delete-failed"}
    belay.destroy()
    assert control.contents() == {}


def test_someone_elses_thing_is_left_alone_however_late_it_takes_the_name(belay, proxy, control):
    def rule(call):
        if call.action == "CreateResource":
            control.kinds[WORK_GROUP].create({"Name": "reports"})
        return control.answer(call)

    proxy.rule = rule
    belay.deploy(work_group(), code=3).says("already exists", "left alone")
    belay.deploy(work_group(), code=1).says("already exists", "someone else's")
    assert control.operations() == ["CREATE"]
    assert tags_of(control.only(WORK_GROUP)) == {}


@pytest.mark.parametrize(
    ("action", "replays_conflict"),
    [("CreateResource", False), ("CreateResource", True), ("GetResourceRequestStatus", False)],
)
def test_a_kill_during_a_create_makes_no_second_thing(
    belay, proxy, control, action, replays_conflict
):
    control.polls, control.replays_conflict = 2, replays_conflict
    kill_at(action, belay, proxy, control, "deploy", "app", belay.source(network()))
    belay("recover", "--yes")
    belay.plan(network(), "--check")
    assert control.operations() == ["CREATE"]
    belay.destroy()
    assert control.contents() == {}


def test_a_kill_during_an_update_or_a_delete_repeats_neither(belay, proxy, control):
    control.polls = 2
    belay.deploy(network(EnableDnsHostnames=True))
    kill_at("UpdateResource", belay, proxy, control, "deploy", "app", belay.source(network()))
    belay("recover", "--yes")
    assert "EnableDnsHostnames" not in control.only(VPC)
    kill_at("DeleteResource", belay, proxy, control, "destroy", "app")
    belay("recover", "--yes")
    assert control.operations() == ["CREATE", "UPDATE", "DELETE"]
    assert control.contents() == {}
    assert belay.orphans() == {}


def test_a_lost_reply_makes_no_second_thing(belay, proxy, control):
    def rule(call):
        is_first = not control.requests
        reply = control.answer(call)
        return None if is_first and call.action == "CreateResource" else reply

    proxy.rule = rule
    belay.deploy(network())
    assert len(control.things(VPC)) == 1


def test_an_expired_token_is_not_sent_again_and_its_thing_is_found_by_its_tags(
    belay, proxy, control
):
    foreign = control.kinds[VPC].create({"CidrBlock": "10.0.0.0/16"})
    kill_at("CreateResource", belay, proxy, control, "deploy", "app", belay.source(network()))
    control.forget()
    with contextlib.closing(sqlite3.connect(belay.state)) as store, store:
        # Without its first digit, the time at which the token was sent is decades ago.
        backdate = """UPDATE journal SET entry = replace(entry, '"sent":1', '"sent":')"""
        store.execute(backdate)
    belay("recover", "--yes", code=3).says("no longer remembers")
    assert control.operations() == ["CREATE", "DELETE"]
    assert list(control.things(VPC)) == [foreign]


def test_a_forgotten_create_that_no_look_can_settle_is_listed_as_in_doubt(belay, proxy, control):
    link = belay.source({"Link": resource(ASSOCIATION, SubnetId="s", RouteTableId="t")})
    kill_at("GetResourceRequestStatus", belay, proxy, control, "deploy", "app", link)
    control.forget()
    belay("recover", "--yes", code=4).says("look for it in the account")
    assert control.operations() == ["CREATE"]
    assert belay.orphans() == {"Link": "in-doubt"}


def test_an_update_keeps_what_cannot_be_read_and_the_tags_of_others(belay, control):
    belay.deploy(work_group(RecursiveDeleteOption=True, Tags=tags(old="1")))
    control.kinds[WORK_GROUP].held["reports"]["Tags"] += tags(theirs="2")
    belay.deploy(work_group(RecursiveDeleteOption=True, State="DISABLED", Tags=tags(new="3")))
    reports = control.only(WORK_GROUP)
    assert (reports["RecursiveDeleteOption"], reports["State"]) == (True, "DISABLED")
    assert {key for key in tags_of(reports) if not key.startswith("belay:")} == {"new", "theirs"}


def test_an_update_does_not_set_an_unchanged_password_again(belay, control):
    def database(size, password):
        keys = {"AllocatedStorage": size, "MasterUserPassword": password}
        return {"Orders": resource("AWS::RDS::DBInstance", **keys)}

    for size, password in [("20", "first"), ("30", "first"), ("30", "second")]:
        belay.deploy(database(size, password))
    patches = [json.loads(request.asked["PatchDocument"]) for request in control.requests[1:]]
    assert [[step["value"] for step in patch] for patch in patches] == [["30"], ["second"]]


def test_a_rollback_undoes_updates_and_keeps_what_was_replaced(belay, control):
    belay.deploy(network() | work_group(RecursiveDeleteOption=True))
    before = control.contents()
    changed = network("10.1.0.0/16") | work_group(State="DISABLED")
    belay.deploy(then_failing(changed), code=3).says("planted failure")
    assert sorted(control.operations()[2:]) == ["CREATE", "DELETE", "UPDATE", "UPDATE"]
    assert control.contents() == before

    belay.deploy(changed)
    assert control.only(VPC)["CidrBlock"] == "10.1.0.0/16"
    assert control.operations()[-1] == "DELETE"


def test_an_update_that_fails_after_its_work_is_undone(belay, control):
    belay.deploy(work_group())
    before = control.contents()
    control.fail("UPDATE", "NotStabilized", "half way", after_the_work=True)
    belay.deploy(work_group(State="DISABLED"), code=3).says("half way")
    assert control.contents() == before


def test_a_conditional_property_replaces_only_if_the_service_refuses_the_update(
    belay, cloud, control
):
    def app(tenancy):
        return network(InstanceTenancy=tenancy) | {"Id": parameter("/id", ref("Network"))}

    belay.deploy(app("dedicated"))
    original = control.only(VPC)["VpcId"]
    assert belay.changes(app("default"))["Network"]["action"] == "may-replace"
    belay.deploy(app("default"))
    before = control.contents()
    assert before[VPC][original]["InstanceTenancy"] == "default"

    belay.deploy(then_failing(app("dedicated")), code=3).says("planted failure")
    assert (control.contents(), cloud.parameters()) == (before, {"/id": original})

    belay.deploy(app("dedicated")).says("it has to be replaced")
    successor = control.only(VPC)
    assert successor["InstanceTenancy"] == "dedicated"
    assert cloud.parameters()["/id"] == successor["VpcId"] != original


def test_a_type_that_must_be_deleted_first_is_and_a_rollback_makes_it_again(belay, control):
    def link(table):
        return {"Link": resource(ASSOCIATION, SubnetId="subnet-1", RouteTableId=table)}

    belay.deploy(link("rtb-1"))
    belay.deploy(then_failing(link("rtb-2")), code=3).says("planted failure")
    assert control.operations() == ["CREATE", "DELETE", "CREATE", "DELETE", "CREATE"]
    assert control.only(ASSOCIATION)["RouteTableId"] == "rtb-1"


def test_cloud_control_is_used_only_while_a_property_needs_it(belay, cloud, control):
    def logs(**keys):
        return {"Logs": resource(GROUP, LogGroupName="/app", **keys)}

    belay.deploy(logs())
    assert (list(control.things(GROUP)), control.operations()) == (["/app"], [])
    belay.deploy(logs(DeletionProtectionEnabled=True))
    assert control.only(GROUP)["DeletionProtectionEnabled"] is True
    belay.deploy(logs())
    assert "DeletionProtectionEnabled" not in control.only(GROUP)
    belay.destroy()
    assert control.operations() == ["UPDATE", "UPDATE"]
    assert cloud.contents("logs") == {}

    belay.deploy(logs(DeletionProtectionEnabled=False))
    belay.destroy()
    assert control.operations()[2:] == ["CREATE", "DELETE"]
    assert cloud.contents("logs") == {}


def test_what_nothing_can_do_is_refused_by_name_before_any_change(belay, control):
    result = belay.deploy(network(DeletionPolicy="Snapshot"), code=1)
    result.says(f"`DeletionPolicy: Snapshot` for {VPC}")
    assert control.requests == []


def test_a_type_that_belay_does_not_know_is_looked_up_in_the_registry(belay, proxy, control):
    widget = "Acme::Shop::Widget"
    schema = {
        "typeName": widget,
        "properties": {"Id": {"type": "string"}, "Size": {"type": "integer"}},
        "additionalProperties": False,
        "primaryIdentifier": ["/properties/Id"],
        "readOnlyProperties": ["/properties/Id"],
        "handlers": {"create": {}, "read": {}, "update": {}, "delete": {}},
    }

    def rule(call):
        if call.action != "DescribeType":
            return control.answer(call)
        if not call.text.endswith("Widget"):
            return call.error(404, "TypeNotFoundException")
        result = f"<DescribeTypeResult><Schema>{escape(json.dumps(schema))}</Schema>"
        body = f"<DescribeTypeResponse>{result}</DescribeTypeResult></DescribeTypeResponse>"
        return Reply(200, body.encode())

    proxy.rule = rule
    control.kinds[widget] = Kind(("Id",), assigned={"Id": "widget-{}"})
    belay.deploy({"Thing": resource("Acme::Shop::Gadget")}, code=1).says("no resource type")
    belay.deploy({"Thing": resource(widget, Size="3")})
    assert control.only(widget)["Size"] == 3
    belay.destroy()
    assert control.contents() == {}


def test_drift_shows_changes_and_deletions_but_not_the_services_own_spelling(belay, control):
    ports = [{"FromPort": port, "ToPort": port} for port in (443, 80)]
    rules = [{"IpProtocol": "TCP", "CidrIp": "10.0.0.0/8", **each} for each in ports]
    firewall = resource("AWS::EC2::SecurityGroup", GroupDescription="d", SecurityGroupIngress=rules)
    template = work_group(RecursiveDeleteOption=True) | {"Firewall": firewall}
    template |= network(EnableDnsHostnames=True)
    belay.deploy(template)
    belay("drift", "app")

    [made] = control.kinds[VPC].held.values()
    made["EnableDnsHostnames"] = False
    [group] = control.kinds["AWS::EC2::SecurityGroup"].held.values()
    group["SecurityGroupIngress"].pop()
    control.kinds[WORK_GROUP].delete("reports")
    report = belay.json("drift", "app", code=5)
    statuses = {each["logical_id"]: each["status"] for each in report["resources"]}
    assert statuses == {"Firewall": "MODIFIED", "Reports": "DELETED", "Network": "MODIFIED"}

    belay.deploy(template, "--refresh")
    assert control.only(VPC)["EnableDnsHostnames"] is True
    assert len(control.only("AWS::EC2::SecurityGroup")["SecurityGroupIngress"]) == 2
    assert list(control.things(WORK_GROUP)) == ["reports"]


def test_an_import_marks_things_and_its_rollback_leaves_them_as_they_were(
    belay, control, invariants
):
    invariants.may_change("* reports", f"{EIP} *", because="they are imported")
    control.kinds[WORK_GROUP].create({"Name": "reports", "Tags": tags(team="a")})
    ip = control.kinds[EIP].create({}).split("|")[0]
    before = control.contents()
    template = work_group(State="DISABLED") | {"Address": resource(EIP)}
    objects = ("Reports=reports", f"Address={ip}", "--yes")

    belay("import", "app", belay.source(then_failing(template)), *objects, code=3)
    assert control.operations() == ["UPDATE"] * 4
    assert control.contents() == before

    belay("import", "app", belay.source(template), *objects)
    assert control.only(WORK_GROUP)["State"] == "DISABLED"
    assert tags_of(control.only(EIP))["belay:logical-id"] == "Address"
    belay.destroy()
    assert control.contents() == {}


def test_a_volume_is_deleted_only_once_it_has_a_snapshot(belay, cloud, control, proxy, invariants):
    invariants.may_use("ec2", because="a final snapshot is meant to outlive its stack")
    volume = cloud.ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    control.kinds["AWS::EC2::Volume"].assigned = {"VolumeId": volume}
    disk = resource(
        "AWS::EC2::Volume", AvailabilityZone="us-east-1a", Size=1, DeletionPolicy="Snapshot"
    )
    belay.deploy({"Disk": disk})

    proxy.rule = lambda call: (
        call.error(403, "Denied") if call.action == "CreateSnapshot" else control.answer(call)
    )
    belay.destroy(code=4).says("CreateSnapshot failed")
    assert list(control.contents()) == ["AWS::EC2::Volume"]

    proxy.rule = control.answer
    belay.destroy()
    assert control.contents() == {}
    taken = cloud.ec2.describe_snapshots(Filters=[{"Name": "volume-id", "Values": [volume]}])
    assert len(taken["Snapshots"]) == 1
