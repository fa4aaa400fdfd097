"""An update sends what changed, and leaves alone what others have put there."""

import json

import pytest

from support.cloud_control_types import Kind
from support.stacks import function, network, role, rule, schedule, tags
from support.templates import arn, parameter, ref, resource, then_failing


def last_patch(front):
    return {
        step["path"]: step.get("value")
        for step in json.loads(front.control.requests[-1].asked["PatchDocument"])
    }


def firewall(**keys):
    group = resource("AWS::EC2::SecurityGroup", VpcId=ref("Vpc"), GroupDescription="d", **keys)
    return {"Vpc": network()["Vpc"], "Group": group}


def own_group(cloud):
    groups = cloud.ec2.describe_security_groups()["SecurityGroups"]
    [group] = [it for it in groups if it["GroupName"] != "default"]
    return group


def ports(cloud, way="IpPermissions"):
    return sorted(it.get("ToPort", -1) for it in own_group(cloud)[way])


def allow_by_hand(cloud, port, source):
    given = rule(port, source)
    cloud.ec2.authorize_security_group_ingress(GroupId=own_group(cloud)["GroupId"], **given)


def test_another_tools_rule_outlasts_updates_and_a_refresh(belay, cloud):
    belay.deploy(firewall(SecurityGroupIngress=[rule(80) | {"IpProtocol": "6"}, rule(81)]))
    allow_by_hand(cloud, 22, "192.0.2.0/24")
    belay("drift", "app")
    belay.deploy(firewall(SecurityGroupIngress=[rule(81), rule(82)], Tags=tags(a="1")), "--refresh")
    assert ports(cloud) == [22, 81, 82]
    belay.deploy(then_failing(firewall()), code=3)
    assert ports(cloud) == [22, 81, 82]


def test_drift_names_a_rule_for_the_whole_internet_that_nobody_asked_for(belay, cloud):
    web = resource("AWS::EC2::SecurityGroupIngress", GroupId=ref("Group"), **rule(443, "0.0.0.0/0"))
    belay.deploy(firewall() | {"Web": web})
    belay("drift", "app")
    allow_by_hand(cloud, 22, "0.0.0.0/0")
    assert "443" not in belay("drift", "app", code=5).says("tcp 22-22 from 0.0.0.0/0").out


def test_a_first_egress_rule_replaces_the_default_one_until_it_is_rolled_back(belay, cloud):
    belay.deploy(firewall())
    belay.deploy(then_failing(firewall(SecurityGroupEgress=[rule(443)])), code=3)
    assert ports(cloud, "IpPermissionsEgress") == [-1]
    belay.deploy(firewall(SecurityGroupEgress=[rule(443)]))
    assert ports(cloud, "IpPermissionsEgress") == [443]


def test_another_tools_target_stays_on_an_event_rule(belay, cloud):
    def target(name):
        return {"Id": name, "Arn": f"arn:aws:sqs:us-east-1:123456789012:{name}"}

    def ticking(name):
        keys = {"Name": "tick", "ScheduleExpression": "rate(1 day)", "Targets": [target(name)]}
        return {"Rule": resource("AWS::Events::Rule", **keys)}

    belay.deploy(ticking("old"))
    cloud.events.put_targets(Rule="tick", Targets=[target("theirs")])
    belay.deploy(ticking("new"))
    belay("drift", "app")
    targets = cloud.events.list_targets_by_rule(Rule="tick")["Targets"]
    assert {it["Id"] for it in targets} == {"new", "theirs"}


@pytest.mark.parametrize(
    ("type_name", "key", "fixed", "secret"),
    [
        (
            "Redshift::Cluster",
            "ClusterIdentifier",
            {"NodeType": "n", "MasterUsername": "u", "DBName": "d", "ClusterType": "single-node"},
            "MasterUserPassword",
        ),
        ("DocDB::DBCluster", "DBClusterIdentifier", {}, "MasterUserPassword"),
        ("ElastiCache::ReplicationGroup", "ReplicationGroupId", {}, "AuthToken"),
        ("ApiGateway::RestApi", "RestApiId", {}, "Body"),
    ],
)
def test_what_acts_when_it_is_sent_is_sent_only_when_it_changes(
    belay, front, type_name, key, fixed, secret
):
    assigned = {key: "api{}"} if secret == "Body" else {}
    kind = Kind((key,), assigned=assigned, write_only=(secret,))
    front.control.kinds[f"AWS::{type_name}"] = kind
    fixed = fixed | ({"ReplicationGroupDescription": "d"} if secret == "AuthToken" else {})

    def deploy(value, tag):
        given = {secret: {"v": value} if secret == "Body" else f"Password-number-{value}"}
        belay.deploy({"It": resource(f"AWS::{type_name}", Tags=tags(a=tag), **fixed, **given)})

    deploy("1", "1")
    deploy("1", "2")
    assert last_patch(front).keys() == {"/Tags"}
    deploy("2", "2")
    assert last_patch(front).keys() == {f"/{secret}"}


def test_the_plan_says_when_aws_requires_a_password_again(belay, front):
    front.control.kinds["AWS::IAM::User"] = Kind(("UserName",), assigned={"Arn": "arn:{}"})

    def user(tag):
        login = {"Password": "Password-number-1"}
        return {"User": resource("AWS::IAM::User", LoginProfile=login, Tags=tags(a=tag))}

    belay.deploy(user("1"))
    belay.plan(user("2")).says("requires `LoginProfile.Password` in every update")


def test_a_function_that_needs_cloud_control_keeps_its_code_when_it_is_retagged(
    belay, cloud, front, proxy
):
    def app(tag, **keys):
        return {"Role": role(), "Code": function(FunctionName="f", Tags=tags(a=tag), **keys)}

    class Functions(Kind):
        service = "lambda"

        def everything(self):
            tagged = cloud.functions.get_function(FunctionName="f")["Tags"]
            return {"f": {"FunctionName": "f", "Tags": tags(**tagged)}}

        def update(self, identifier, desired):
            pass

    front.control.kinds["AWS::Lambda::Function"] = Functions(("FunctionName",))
    belay.deploy(app("1"))
    belay.deploy(app("1", RecursiveLoop="Allow"))
    assert front.control.operations() == ["UPDATE"]
    proxy.changes()
    belay.deploy(app("2", RecursiveLoop="Allow"))
    assert front.control.operations() == ["UPDATE"]
    assert [call.action.split("/")[2] for call in proxy.changes()] == ["tags"]


def test_a_tag_change_does_not_undo_a_listeners_switch(belay, front):
    name = "AWS::ElasticLoadBalancingV2::Listener"
    kind = front.control.kinds[name] = Kind(("ListenerArn",), assigned={"ListenerArn": "arn:{}"})

    def listener(tag):
        actions = [{"Type": "forward", "TargetGroupArn": "blue"}]
        keys = {"LoadBalancerArn": "arn:lb", "DefaultActions": actions, "Tags": tags(a=tag)}
        return {"Listener": resource(name, **keys)}

    belay.deploy(listener("1"))
    [live] = kind.held.values()
    live["DefaultActions"][0]["TargetGroupArn"] = "green"
    belay.deploy(listener("2"))
    assert front.control.only(name)["DefaultActions"][0]["TargetGroupArn"] == "green"


def test_a_write_only_part_is_merged_into_the_live_value(belay, front):
    name = "AWS::Bedrock::Agent"
    kind = front.control.kinds[name] = Kind(("AgentId",), {"AgentId": "A{}"})

    def agent(description):
        group = {
            "ActionGroupName": "g",
            "Description": "ours",
            "SkipResourceInUseCheckOnDelete": True,
        }
        return {"It": resource(name, AgentName="a", Description=description, ActionGroups=[group])}

    belay.deploy(agent("1"))
    [live] = kind.held.values()
    live["ActionGroups"] = [{"ActionGroupName": "g", "Description": "theirs"}]
    belay.deploy(agent("2"))
    [group] = last_patch(front)["/ActionGroups"]
    assert (group["Description"], group["SkipResourceInUseCheckOnDelete"]) == ("theirs", True)


def test_the_plan_refuses_an_update_that_cloud_control_cannot_make(belay, front):
    front.control.kinds["AWS::Pipes::Pipe"] = Kind(("Name",), write_only=("SourceParameters",))

    def pipe(description):
        stream = {"KinesisStreamParameters": {"StartingPosition": "LATEST"}}
        ends = {"Source": "arn:aws:kinesis:us-east-1:123456789012:stream/a"}
        ends |= {"Target": "arn:aws:sqs:us-east-1:123456789012:b"}
        keys = {"RoleArn": "arn:aws:iam::123456789012:role/r", "SourceParameters": stream}
        return {"Pipe": resource("AWS::Pipes::Pipe", Description=description, **ends, **keys)}

    belay.deploy(pipe("1"))
    belay.deploy(pipe("2"), code=1).says("cannot be updated", "StartingPosition")
    assert front.control.operations() == ["CREATE"]


def test_the_plan_warns_of_a_type_whose_updates_are_known_to_fail(belay, front):
    name = "AWS::OpenSearchService::Domain"
    front.control.kinds[name] = Kind(("DomainName",))
    belay.deploy({"Search": resource(name)})
    belay.plan({"Search": resource(name, Tags=tags(a="1"))}).says("reported to fail")


def test_an_ipv6_range_that_is_added_later_reaches_the_subnet_and_a_rollback(belay, cloud):
    ranges = {"Fn::GetAtt": ["Vpc", "Ipv6CidrBlocks"]}
    vpc = {"Vpc": network()["Vpc"]}
    vpc["All"] = parameter("/all", {"Fn::Join": ["", ["[", {"Fn::Join": [",", ranges]}, "]"]]})
    block = resource("AWS::EC2::VPCCidrBlock", VpcId=ref("Vpc"), AmazonProvidedIpv6CidrBlock=True)
    first = parameter("/first", {"Fn::Select": [0, ranges]}, DependsOn="Block")
    added = vpc | {"Block": block, "First": first, "All": vpc["All"] | {"DependsOn": "Block"}}
    belay.deploy(vpc)
    belay.deploy(then_failing(added), code=3).says("planted failure")
    assert cloud.parameters() == {"/all": "[]"}
    belay.deploy(added)
    assert cloud.parameters()["/first"].endswith("::/56")
    belay.plan(added, "--check")


@pytest.mark.parametrize(
    ("type_name", "inputs", "assigned", "expected"),
    [
        ("AppSync::ApiKey", {"ApiId": "api"}, {"ApiKeyId": "key", "Arn": "arn:key"}, "arn:key"),
        (
            "AppConfig::Deployment",
            {"ApplicationId": "app", "EnvironmentId": "env"},
            {"DeploymentNumber": "7"},
            "7",
        ),
    ],
)
def test_ref_gives_what_cloudformation_gives(
    belay, cloud, front, type_name, inputs, assigned, expected
):
    front.control.kinds[f"AWS::{type_name}"] = Kind((*inputs, next(iter(assigned))), assigned)
    if "DeploymentNumber" in assigned:
        more = ("ConfigurationProfileId", "DeploymentStrategyId", "ConfigurationVersion")
        inputs = inputs | dict.fromkeys(more, "abcd")
    belay.deploy({"It": resource(f"AWS::{type_name}", **inputs), "Ref": parameter("/r", ref("It"))})
    assert cloud.parameters() == {"/r": expected}


def test_rebuilding_an_index_of_a_table_with_rows_needs_consent(belay, cloud):
    def table(projection):
        key = [{"AttributeName": "id", "KeyType": "HASH"}]
        index = {"IndexName": "all", "KeySchema": key, "Projection": {"ProjectionType": projection}}
        keys = {"TableName": "rows", "KeySchema": key, "BillingMode": "PAY_PER_REQUEST"}
        keys["AttributeDefinitions"] = [{"AttributeName": "id", "AttributeType": "S"}]
        return {"Rows": resource("AWS::DynamoDB::Table", GlobalSecondaryIndexes=[index], **keys)}

    def projection():
        [index] = cloud.dynamodb.describe_table(TableName="rows")["Table"]["GlobalSecondaryIndexes"]
        return index["Projection"]["ProjectionType"]

    belay.deploy(table("KEYS_ONLY"))
    cloud.dynamodb.put_item(TableName="rows", Item={"id": {"S": "1"}})
    belay.deploy(table("ALL"), code=1).says("serves no query", "--allow-data-loss-for Rows")
    assert projection() == "KEYS_ONLY"
    belay.deploy(table("ALL"), "--allow-data-loss-for", "Rows")
    assert projection() == "ALL"


@pytest.mark.parametrize("is_inline", [True, False])
def test_a_subscription_with_a_password_can_be_changed_and_dropped(belay, cloud, is_inline):
    def topic(*passwords):
        hooks = [
            {"Protocol": "https", "Endpoint": f"https://me:{it}@127.0.0.1:1/"} for it in passwords
        ]
        if is_inline:
            return {"Topic": resource("AWS::SNS::Topic", Subscription=hooks)}
        own = [resource("AWS::SNS::Subscription", TopicArn=ref("Topic"), **it) for it in hooks]
        return {"Topic": resource("AWS::SNS::Topic"), **dict(zip(["Hook"], own, strict=False))}

    def endpoints():
        return [it["Endpoint"] for it in cloud.sns.list_subscriptions()["Subscriptions"]]

    belay.deploy(topic("first"))
    belay("drift", "app")
    belay.deploy(topic("second"))
    assert endpoints() == ["https://me:second@127.0.0.1:1/"]
    belay.deploy(topic())
    assert endpoints() == []


def test_a_schedule_that_was_paused_by_hand_stays_paused(belay, cloud):
    def app(rate):
        return {"Role": role("scheduler"), "Run": schedule(arn("Role"), rate, Name="run")}

    belay.deploy(app("rate(2 days)"))
    live = cloud.scheduler.get_schedule(Name="run")
    kept = {
        key: live[key] for key in ("Name", "ScheduleExpression", "FlexibleTimeWindow", "Target")
    }
    cloud.scheduler.update_schedule(State="DISABLED", **kept)
    belay.deploy(app("rate(3 days)"))
    live = cloud.scheduler.get_schedule(Name="run")
    assert (live["State"], live["ScheduleExpression"]) == ("DISABLED", "rate(3 days)")


def test_a_rule_stays_while_it_moves_between_its_group_and_a_resource_of_its_own(belay, cloud):
    own = resource("AWS::EC2::SecurityGroupIngress", GroupId=ref("Group"), **rule(5432))
    alone, inline = firewall() | {"Rule": own}, firewall(SecurityGroupIngress=[rule(5432)])
    belay.deploy(alone)
    before = ports(cloud)
    for template, code in [
        (then_failing(inline), 3),
        (inline, 0),
        (then_failing(alone), 3),
        (alone, 0),
    ]:
        belay.deploy(template, code=code)
        assert ports(cloud) == before


def test_a_rollback_spares_a_rule_that_was_there_before_the_template_listed_it(belay, cloud):
    belay.deploy(firewall())
    allow_by_hand(cloud, 22, "10.0.0.0/8")
    before = ports(cloud)
    belay.deploy(then_failing(firewall(SecurityGroupIngress=[rule(22), rule(443)])), code=3)
    assert ports(cloud) == before


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_rollback_brings_the_default_egress_back_only_if_it_was_there(belay, cloud, is_locked):
    belay.deploy(firewall())
    group, everything = own_group(cloud)["GroupId"], [{"CidrIp": "0.0.0.0/0"}]
    if is_locked:
        default = [{"IpProtocol": "-1", "IpRanges": everything}]
        cloud.ec2.revoke_security_group_egress(GroupId=group, IpPermissions=default)
    else:
        mail = [{"IpProtocol": "tcp", "FromPort": 25, "ToPort": 25, "IpRanges": everything}]
        cloud.ec2.authorize_security_group_egress(GroupId=group, IpPermissions=mail)
    before = ports(cloud, "IpPermissionsEgress")
    belay.deploy(then_failing(firewall(SecurityGroupEgress=[rule(443)])), code=3)
    assert ports(cloud, "IpPermissionsEgress") == before


def test_a_refresh_leaves_a_rotated_secret_and_a_new_value_is_warned_of(belay, cloud, front):
    def template(text):
        return {
            "Key": resource(
                "AWS::SecretsManager::Secret", Name="k", SecretString=text, Description="ours"
            )
        }

    belay.deploy(template("first-value"))
    cloud.secretsmanager.put_secret_value(SecretId="k", SecretString="rotated")
    for model in front.control.kinds["AWS::SecretsManager::Secret"].held.values():
        model["Description"] = "by hand"
    belay.deploy(template("first-value"), "--refresh").says("Description")
    assert cloud.secretsmanager.get_secret_value(SecretId="k")["SecretString"] == "rotated"
    belay.plan(template("second-value")).says("a rollback gives it the old template's value")


def test_a_schedule_keeps_the_settings_that_no_template_names(belay, cloud):
    def template(rate):
        return {"Role": role("scheduler"), "Run": schedule(arn("Role"), rate, Name="run")}

    belay.deploy(template("rate(2 days)"))
    live = cloud.scheduler.get_schedule(Name="run")
    needed = {
        key: live[key] for key in ("Name", "ScheduleExpression", "FlexibleTimeWindow", "Target")
    }
    theirs = {"Description": "by hand", "ScheduleExpressionTimezone": "Europe/Paris"}
    cloud.scheduler.update_schedule(**needed, **theirs)
    belay.deploy(template("rate(3 days)"))
    assert cloud.scheduler.get_schedule(Name="run").items() >= theirs.items()
