"""What a template reads from AWS, its transforms, and the policies beside its properties."""

import json

import pytest

from support.templates import parameter, queue, ref, sub, then_failing


def joined(items):
    return {"Fn::Join": [",", items]}


def put(cloud, name, content, kind="String"):
    cloud.ssm.put_parameter(Name=name, Value=content, Type=kind, Overwrite=True)


def include(location):
    return {"Fn::Transform": {"Name": "AWS::Include", "Parameters": {"Location": location}}}


def test_zones_are_those_of_the_region(belay, cloud):
    belay.deploy(
        {
            "Own": parameter("/own", joined({"Fn::GetAZs": ""})),
            "Other": parameter("/other", {"Fn::Select": [1, {"Fn::GetAZs": "eu-west-1"}]}),
        }
    )
    zones = cloud.ec2.describe_availability_zones()["AvailabilityZones"]
    own = ",".join(sorted(zone["ZoneName"] for zone in zones))
    assert cloud.parameters() == {"/own": own, "/other": "eu-west-1b"}


def test_ssm_typed_parameters_are_read_anew_by_each_plan(belay, cloud):
    template = {
        "Parameters": {
            "One": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/in/one"},
            "Many": {"Type": "AWS::SSM::Parameter::Value<List<String>>", "Default": "/in/many"},
        },
        "Resources": {
            "First": parameter("/first", ref("One")),
            "Second": parameter("/second", {"Fn::Select": [1, ref("Many")]}),
        },
    }
    put(cloud, "/in/many", "a,b", "StringList")
    belay.deploy(template, code=1).says("/in/one", "does not exist")
    put(cloud, "/in/sealed", "under-seal", "SecureString")
    belay.deploy(template, "-p", "One=/in/sealed", code=1).says("SecureString")
    put(cloud, "/in/one", "old")
    belay.deploy(template)
    assert (cloud.parameters()["/first"], cloud.parameters()["/second"]) == ("old", "b")

    put(cloud, "/in/one", "new")
    belay.deploy({**template, "Resources": then_failing(template["Resources"])}, code=3)
    assert cloud.parameters()["/first"] == "old"
    belay.plan(template, "--out", "plan")
    put(cloud, "/in/one", "unreviewed")
    belay("apply", "plan")
    assert cloud.parameters()["/first"] == "new"


def test_a_rule_refuses_the_parameters_that_break_it(belay, cloud):
    large = {"Fn::Contains": [["large", "huge"], ref("Size")]}
    template = {
        "Parameters": {"Stage": {"Type": "String"}, "Size": {"Type": "String"}},
        "Rules": {
            "Roomy": {
                "RuleCondition": {"Fn::Equals": [ref("Stage"), "live"]},
                "Assertions": [{"Assert": large, "AssertDescription": "live needs room"}],
            }
        },
        "Resources": {"Setting": parameter("/size", ref("Size"))},
    }
    belay.deploy(template, "-p", "Stage=test", "-p", "Size=small")
    belay.deploy(template, "-p", "Stage=live", "-p", "Size=tiny", code=1).says("live needs room")
    assert cloud.parameters() == {"/size": "small"}
    belay.deploy(template, "-p", "Stage=live", "-p", "Size=huge")
    assert cloud.parameters() == {"/size": "huge"}


def test_dynamic_references_are_resolved_and_secret_ones_never_shown(belay, cloud):
    secrets = cloud.secretsmanager
    put(cloud, "/in/plain", "first")
    put(cloud, "/in/plain", "second")
    put(cloud, "/in/sealed", "hush-ssm", "SecureString")
    secrets.create_secret(Name="db", SecretString=json.dumps({"password": "hush-old"}))
    resources = {
        "Latest": parameter("/latest", "<{{resolve:ssm:/in/plain}}>"),
        "Pinned": parameter("/pinned", {"Fn::Join": [":", ["{{resolve:ssm", "/in/plain", "1}}"]]}),
        "Sealed": parameter("/sealed", "{{resolve:ssm-secure:/in/sealed}}"),
        "Password": parameter("/password", "{{resolve:secretsmanager:db:SecretString:password}}"),
    }
    outputs = {"Password": {"Value": {"Fn::GetAtt": ["Password", "Value"]}}}
    template = {"Resources": resources, "Outputs": outputs}
    assert belay.deploy(template).out == "Password = ****\n"
    found = [cloud.parameters()[f"/{name.lower()}"] for name in resources]
    assert found == ["<second>", "first", "hush-ssm", "hush-old"]
    belay.deploy(template).says("No changes")

    secrets.put_secret_value(SecretId="db", SecretString=json.dumps({"password": "hush-new"}))
    belay.deploy(then_failing(resources), "--json", code=3)
    assert cloud.parameters()["/password"] == "hush-old"
    belay.plan(template, "--out", "plan", "--json")
    belay("apply", "plan")
    assert cloud.parameters()["/password"] == "hush-new"

    for reference, phrase in [
        ("secretsmanager:db:SecretString:user", "user"),
        ("secretsmanager:absent", "does not exist"),
        ("ssm:/in/sealed", "SecureString"),
        ("vault:db", "vault"),
    ]:
        bad = {"Bad": parameter("/bad", "{{resolve:" + reference + "}}")}
        belay.deploy(bad, code=1).says(phrase)
    for args in (["show"], ["events"], ["history"], ["drift"], ["state", "pull"]):
        belay(*args, "app", "--json")
    assert not belay.files_holding("hush-")


def test_a_reference_to_what_the_stack_itself_writes_waits_for_it(belay, cloud):
    def template(content):
        reader = parameter("/reader", sub("{{resolve:ssm:${Writer}}}"))
        return {"Writer": parameter("/writer", content), "Reader": reader}

    belay.deploy(template("one"))
    belay.deploy(then_failing(template("two")), code=3)
    assert cloud.parameters() == {"/writer": "one", "/reader": "one"}
    belay.deploy(template("two"))
    assert cloud.parameters() == {"/writer": "two", "/reader": "two"}


def test_documents_are_included_from_s3_and_from_the_disk(belay, cloud, tmp_path):
    cloud.s3.create_bucket(Bucket="parts")
    template = {
        **include("s3://parts/more.json"),
        "Local": {"Type": "AWS::SSM::Parameter", "Properties": include("local.yaml")},
    }
    (tmp_path / "local.yaml").write_text("{Name: /local, Type: String, Value: !Ref Remote}")
    belay.deploy(template, code=1).says("more.json", "does not exist")
    more = {"Remote": parameter("/remote", ref("AWS::Region"))}
    cloud.s3.put_object(Bucket="parts", Key="more.json", Body=json.dumps(more))
    belay.deploy(template)
    assert cloud.parameters() == {"/remote": "us-east-1", "/local": "/remote"}


def test_language_extensions_loop_over_what_was_looked_up(belay, cloud):
    summary = {"count": {"Fn::Length": ref("Names")}, "last": ref("Itemb")}
    template = {
        "Transform": "AWS::LanguageExtensions",
        "Parameters": {
            "Names": {"Type": "AWS::SSM::Parameter::Value<List<String>>", "Default": "/names"}
        },
        "Resources": {
            "Fn::ForEach::Items": ["N", ref("Names"), {"Item${N}": parameter(sub("/item/${N}"))}],
            "Summary": parameter("/summary", {"Fn::ToJsonString": summary}),
        },
    }
    for names in ("a,b", "b,c,d"):
        put(cloud, "/names", names, "StringList")
        belay.deploy(template)
        items = {f"/item/{name}": "1" for name in names.split(",")}
        text = f'{{"count":{len(items)},"last":"/item/b"}}'
        assert cloud.parameters() == {"/names": names, "/summary": text, **items}


def one_queue(**keys):
    return {"Queue": {**queue(), **keys}}


REFUSED = {
    "AWS::CodeDeployBlueGreen": {
        "Transform": "AWS::CodeDeployBlueGreen",
        "Resources": one_queue(),
    },
    "OwnMacro": one_queue(Properties={"Fn::Transform": {"Name": "OwnMacro"}}),
    "CreationPolicy": one_queue(CreationPolicy={"ResourceSignal": {"Count": 1}}),
    "StartFleet": one_queue(CreationPolicy={"StartFleet": True}),
    "DeletionPolicy: Snapshot": one_queue(DeletionPolicy="Snapshot"),
    "UpdateReplacePolicy: Snapshot": one_queue(UpdateReplacePolicy="Snapshot"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(belay, cloud, proxy, name):
    belay.deploy(REFUSED[name], code=1).says(name)
    assert proxy.changes() == []


def test_an_update_policy_warns_at_creation_and_refuses_an_update_in_place(belay, cloud):
    def template(content):
        policy = {"AutoScalingRollingUpdate": {"MaxBatchSize": 1}}
        return {"Setting": {**parameter("/setting", content), "UpdatePolicy": policy}}

    belay.deploy(template("1")).says("warning", "UpdatePolicy")
    belay.deploy(template("2"), code=1).says("UpdatePolicy", "AutoScalingRollingUpdate")
    assert cloud.parameters() == {"/setting": "1"}
