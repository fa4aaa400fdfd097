"""What a failed create may delete, and what a delete must take along or leave."""

import json
import signal
import time

import pytest

from support.cloud_control_types import Kind
from support.loopback import Reply
from support.stacks import IN_VPC, database, function, network, role, rule, schedule, tags
from support.templates import allow, arn, ref, resource, then_failing

RULE = "AWS::EC2::SecurityGroupIngress"


@pytest.fixture
def vpc(cloud):
    return cloud.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]


def gateways(cloud):
    found = cloud.ec2.describe_internet_gateways()["InternetGateways"]
    return {it["InternetGatewayId"]: [to["VpcId"] for to in it["Attachments"]] for it in found}


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_rollback_leaves_someone_elses_gateway_attached(belay, cloud, proxy, vpc, when):
    theirs = cloud.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]

    def attach():
        cloud.ec2.attach_internet_gateway(InternetGatewayId=theirs, VpcId=vpc)

    def rule(call):
        if call.action == "CreateResource" and "Attachment" in call.text:
            attach()
        return proxy.forward(call)

    if when == "before":
        attach()
    else:
        proxy.rule = rule
    link = resource("AWS::EC2::VPCGatewayAttachment", VpcId=vpc, InternetGatewayId=ref("Gateway"))
    template = {"Gateway": resource("AWS::EC2::InternetGateway"), "Link": link}
    belay.deploy(template, code=3).says("left alone")
    assert gateways(cloud) == {theirs: [vpc]}


def test_a_setting_of_the_whole_account_that_is_there_is_not_taken_over(belay, front):
    name = "AWS::ECR::RegistryPolicy"
    kind = front.control.kinds[name] = Kind(("RegistryId",), {"RegistryId": "123456789012"})
    kind.create({"PolicyText": {"Id": "theirs"}})
    belay.deploy({"Policy": resource(name, PolicyText={"Id": "ours"})}, code=3).says("left alone")
    assert front.control.operations() == []


@pytest.fixture
def group(cloud, vpc, invariants):
    invariants.may_change("sg-*", because="a rule is added to it")
    return cloud.ec2.create_security_group(GroupName="g", Description="g", VpcId=vpc)["GroupId"]


def ingress(cloud, group):
    [found] = cloud.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    return [it["ToPort"] for it in found["IpPermissions"]]


@pytest.mark.parametrize(
    ("code", "naming"), [("NotStabilized", {}), ("AlreadyExists", {"naming": None})]
)
def test_an_untagged_leftover_without_proof_is_in_doubt_and_stays(
    belay, cloud, front, group, code, naming
):
    front.control.fail("CREATE", code, "planted", after_the_work=True, **naming)
    belay.deploy({"Rule": resource(RULE, GroupId=group, **rule(1))}, code=4).says("nothing shows")
    assert (ingress(cloud, group), belay.orphans()) == ([1], {"Rule": "in-doubt"})


def test_an_untagged_leftover_of_a_new_parent_is_deleted(belay, cloud, front, proxy):
    def rule_fails(call):
        if call.action == "CreateResource" and "Ingress" in call.text:
            front.control.fail("CREATE", "NotStabilized", "planted", after_the_work=True)
        return proxy.forward(call)

    proxy.rule = rule_fails
    belay.deploy(network() | {"Rule": resource(RULE, GroupId=ref("Group"), **rule(1))}, code=3)
    assert (cloud.contents("ec2"), belay.orphans()) == ({}, {})


@pytest.mark.parametrize("code", ["AlreadyExists", "InternalFailure", "GeneralServiceException"])
def test_a_tagged_leftover_that_is_not_named_is_found_by_its_tags(belay, cloud, front, vpc, code):
    front.control.fail("CREATE", code, "planted", after_the_work=True, naming=None)
    belay.deploy({"Vpc": network()["Vpc"]}, code=3)
    assert (list(cloud.contents("ec2")), belay.orphans()) == ([f"ec2 {vpc}"], {})


def test_a_delete_that_reports_a_failure_after_its_work_leaves_no_orphan(belay, cloud, front):
    belay.deploy({"Vpc": network()["Vpc"]})
    front.control.fail("DELETE", "GeneralServiceException", "planted", after_the_work=True)
    belay.destroy()
    assert (cloud.contents("ec2"), belay.orphans()) == ({}, {})


def test_a_rollback_cancels_a_request_that_would_never_end(belay, cloud, front):
    front.control.endless.add("AWS::EC2::VPC")
    template = {"Vpc": network()["Vpc"], "Last": then_failing({})["Last"]}
    belay.deploy(template, code=3).says("being cancelled")
    assert (cloud.contents("ec2"), belay.orphans()) == ({}, {})


@pytest.fixture
def zone(cloud):
    made = cloud.route53.create_hosted_zone(Name="example.test", CallerReference="1")
    return made["HostedZone"]["Id"].rpartition("/")[2]


def www(zone, kind, value, **keys):
    where = keys or {"HostedZoneId": zone}
    answers = {"Type": kind, "TTL": 60, "ResourceRecords": [value]}
    return {"Www": resource("AWS::Route53::RecordSet", Name="WWW.example.test", **where, **answers)}


def records(cloud):
    found = [it for name, it in cloud.in_route53() if " " in name]
    return [(it["Type"], it["ResourceRecords"][0]["Value"]) for it in found]


def test_someone_elses_record_is_not_overwritten(belay, cloud, zone):
    record = {"Name": "www.example.test.", "Type": "CNAME", "TTL": 60}
    record["ResourceRecords"] = [{"Value": "theirs.test"}]
    changes = [{"Action": "CREATE", "ResourceRecordSet": record}]
    cloud.route53.change_resource_record_sets(HostedZoneId=zone, ChangeBatch={"Changes": changes})
    belay.deploy(www(zone, "CNAME", "ours.test"), code=1).says("already exists")
    late = www(zone, "CNAME", "ours.test", HostedZoneName=ref("Name"))
    late["Name"] = resource("AWS::SSM::Parameter", Name="example.test.", Type="String", Value="1")
    belay.deploy(late, code=None).says("already exists")
    assert records(cloud) == [("CNAME", "theirs.test")]


def test_an_address_becomes_a_cname_in_one_change_whenever_belay_is_killed(
    belay, cloud, proxy, zone
):
    belay.deploy(www(zone, "A", "192.0.2.1"))
    proxy.changes()
    belay.deploy(then_failing(www(zone, "CNAME", "b.test")), code=3)
    assert (len(proxy.changes()), records(cloud)) == (2, [("A", "192.0.2.1")])

    def kill_after(call):
        reply = proxy.forward(call)
        if call.changes:
            run.kill()
        return reply

    with proxy.turn:
        run, proxy.rule = belay.deploying(www(zone, "CNAME", "a.test")), kill_after
    run.finish(-signal.SIGKILL)
    proxy.mend()
    belay("recover", "--yes")
    assert records(cloud) == [("CNAME", "a.test")]
    belay("drift", "app")
    belay.destroy()
    assert records(cloud) == []


def test_a_schedule_in_a_group_ignores_its_namesake_in_the_default_group(belay, cloud):
    theirs = schedule("arn:aws:sqs:us-east-1:123456789012:q")["Properties"]
    theirs["Target"]["RoleArn"] = "arn:aws:iam::123456789012:role/theirs"
    cloud.scheduler.create_schedule(Name="run", **theirs)
    cloud.scheduler.create_schedule_group(Name="own")
    belay.deploy({"Role": role(), "Run": schedule(arn("Role"), Name="run", GroupName="own")})
    assert cloud.inventory("scheduler").keys() == {"own", "own/run", "run"}
    belay.destroy()
    assert cloud.inventory("scheduler").keys() == {"own", "run"}


def test_a_catalog_of_another_account_is_refused_in_the_plan(belay, front):
    keys = {"CatalogId": "999999999999", "DatabaseInput": {"Name": "d"}}
    belay.deploy({"Data": resource("AWS::Glue::Database", **keys)}, code=1).says("`CatalogId`")
    assert front.control.requests == []


@pytest.mark.parametrize(("policy", "snapshots"), [("Delete", 0), ("Snapshot", 1)])
def test_a_database_leaves_just_the_snapshots_that_were_asked_for(
    belay, cloud, proxy, policy, snapshots
):
    belay.deploy({"Orders": database(DeletionPolicy=policy, DeleteAutomatedBackups=False)})
    belay.destroy()
    [delete] = [call for call in proxy.changes() if call.action == "DeleteDBInstance"]
    assert "DeleteAutomatedBackups=false" in delete.text
    assert cloud.contents("rds") == {}
    assert len(cloud.rds.describe_db_snapshots(SnapshotType="manual")["DBSnapshots"]) == snapshots


def test_a_key_waits_only_as_long_as_its_template_says(belay, cloud):
    belay.deploy({"Key": resource("AWS::KMS::Key", PendingWindowInDays=7)})
    [key] = cloud.inventory("kms")
    belay.destroy()
    due = cloud.kms.describe_key(KeyId=key)["KeyMetadata"]["DeletionDate"].timestamp()
    assert round((due - time.time()) / 86400) == 7


@pytest.mark.parametrize(
    ("type_name", "key", "inputs", "sent"),
    [
        (
            "MemoryDB::Cluster",
            ("ClusterName",),
            {"ClusterName": "c", "NodeType": "n", "ACLName": "a", "FinalSnapshotName": "last"},
            '{"ClusterName":"c","FinalSnapshotName":"last"}',
        ),
        (
            "Athena::WorkGroup",
            ("Name",),
            {"Name": "w", "RecursiveDeleteOption": True},
            '{"RecursiveDeleteOption":true,"WorkGroup":"w"}',
        ),
        (
            "EKS::Addon",
            ("ClusterName", "AddonName"),
            {"ClusterName": "c", "AddonName": "a", "PreserveOnDelete": True},
            "DELETE /clusters/c/addons/a?preserve=true",
        ),
    ],
)
def test_an_option_for_the_delete_reaches_the_service(
    belay, front, proxy, type_name, key, inputs, sent
):
    kind = front.control.kinds[f"AWS::{type_name}"] = Kind(key)
    deletes = []

    def service(call):
        if call.service not in ("athena", "eks", "memorydb"):
            return proxy.forward(call)
        deletes.append(call.text or call.action)
        kind.held.clear()
        return Reply(200, b"{}")

    proxy.rule = service
    belay.deploy({"It": resource(f"AWS::{type_name}", **inputs)})
    belay.destroy()
    assert (deletes, front.control.operations()) == ([sent], ["CREATE"])


def test_empty_on_delete_takes_a_repositorys_images_along(belay, cloud):
    belay.deploy({"It": resource("AWS::ECR::Repository", RepositoryName="r", EmptyOnDelete=True)})
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json"}
    cloud.ecr.put_image(repositoryName="r", imageManifest=json.dumps(manifest | {"layers": []}))
    belay.destroy()
    assert cloud.contents("ecr") == {}


def test_a_role_in_someone_elses_instance_profile_is_not_deleted(belay, cloud):
    belay.deploy({"Role": role("ec2", RoleName="worker")})
    cloud.iam.create_instance_profile(InstanceProfileName="theirs")
    membership = {"InstanceProfileName": "theirs", "RoleName": "worker"}
    cloud.iam.add_role_to_instance_profile(**membership)
    belay.destroy(code=4).says("instance profile `theirs`")
    assert cloud.iam.get_instance_profile(InstanceProfileName="theirs")["InstanceProfile"]["Roles"]
    cloud.iam.remove_role_from_instance_profile(**membership)
    belay.destroy()
    assert cloud.roles() == {}


def test_a_policy_on_someone_elses_role_is_not_deleted(belay, cloud):
    policy = resource("AWS::IAM::ManagedPolicy", PolicyDocument=allow("s3:*", Resource="*"))
    belay.deploy({"Policy": policy})
    trust = json.dumps(role()["Properties"]["AssumeRolePolicyDocument"])
    cloud.iam.create_role(RoleName="theirs", AssumeRolePolicyDocument=trust)
    [own] = cloud.iam.list_policies(Scope="Local")["Policies"]
    cloud.iam.attach_role_policy(RoleName="theirs", PolicyArn=own["Arn"])
    belay.destroy(code=4).says("role theirs", "would lose access")
    assert cloud.iam.list_attached_role_policies(RoleName="theirs")["AttachedPolicies"]


def interfaces(cloud):
    return cloud.ec2.describe_network_interfaces()["NetworkInterfaces"]


def test_a_functions_role_outlives_its_network_interfaces_even_across_a_kill(belay, cloud, proxy):
    belay.deploy(network() | {"Role": role(), "Code": function(**IN_VPC)})
    left_at_role_delete = []

    def watch(call):
        if call.action == "DeleteRole":
            left_at_role_delete.extend(interfaces(cloud))
        reply = proxy.forward(call)
        if call.action.startswith("DELETE /") and run.process.poll() is None:
            run.kill()
        return reply

    with proxy.turn:
        run, proxy.rule = belay.start("destroy", "app", "--yes"), watch
    run.finish(-signal.SIGKILL)
    belay("recover", "--yes")
    assert (left_at_role_delete, cloud.contents("ec2", "iam", "lambda")) == ([], {})


def test_an_interface_that_another_function_shares_is_not_waited_for(belay, cloud):
    kept = network() | {"Role": role(), "Kept": function(**IN_VPC)}
    belay.deploy(kept | {"Dropped": function(**IN_VPC)})
    assert "may stay" not in belay.deploy(kept).err
    assert len(interfaces(cloud)) == 1


def test_an_interface_that_lambda_has_stranded_does_not_keep_its_subnet(belay, cloud, front):
    belay.deploy(network() | {"Role": role(), "Code": function(**IN_VPC)})
    front.interfaces.attached.clear()
    belay.deploy({"Role": role(), "Code": function(Tags=tags(a="1"))})
    assert cloud.contents("ec2") == {}


def test_a_record_that_someone_has_pointed_elsewhere_is_not_deleted(belay, cloud, zone):
    belay.deploy(www(zone, "CNAME", "ours.test"))
    theirs = {
        "Name": "www.example.test.",
        "Type": "CNAME",
        "TTL": 60,
        "ResourceRecords": [{"Value": "theirs.test"}],
    }
    batch = {"Changes": [{"Action": "UPSERT", "ResourceRecordSet": theirs}]}
    cloud.route53.change_resource_record_sets(HostedZoneId=zone, ChangeBatch=batch)
    belay.destroy(code=4).says("may be someone else's")
    assert "theirs.test" in str(records(cloud))


def test_a_function_that_has_left_its_vpc_still_takes_its_interfaces_along(belay, cloud, front):
    front.interfaces.linger = 4
    belay.deploy(network(), stack="net")
    subnets = [it for it in cloud.ec2.describe_subnets()["Subnets"] if not it["DefaultForAz"]]
    groups = cloud.ec2.describe_security_groups()["SecurityGroups"]
    own = [it["GroupId"] for it in groups if it["GroupName"] != "default"]
    vpc = {"SubnetIds": [subnets[0]["SubnetId"]], "SecurityGroupIds": own[:1]}
    belay.deploy({"Role": role(), "Code": function(VpcConfig=vpc)})
    belay.deploy({"Role": role(), "Code": function()})
    belay.destroy()
    assert not interfaces(cloud)
