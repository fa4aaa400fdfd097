"""The direct types that are settings of another resource: records, a schema and certificates."""

import pytest

from support.templates import resource, then_failing


@pytest.fixture
def zone(cloud, invariants):
    invariants.may_use("route53", because="the test lists the zone's records")
    made = cloud.route53.create_hosted_zone(Name="example.test.", CallerReference="1")
    return made["HostedZone"]["Id"]


def addresses(cloud, zone):
    records = cloud.route53.list_resource_record_sets(HostedZoneId=zone)["ResourceRecordSets"]
    return {it["Name"][0]: it["ResourceRecords"][0]["Value"] for it in records if it["Type"] == "A"}


def group(**values):
    records = [
        {"Name": f"{name}.example.test", "Type": "A", "TTL": "60", "ResourceRecords": [value]}
        for name, value in values.items()
    ]
    keys = {"HostedZoneName": "example.test.", "RecordSets": records}
    return {"Names": resource("AWS::Route53::RecordSetGroup", **keys)}


def test_a_group_of_records_changes_as_one_and_leaves_the_others(belay, cloud, zone):
    belay.deploy(group(z="192.0.2.9"), stack="other")
    for values in [{"a": "192.0.2.1", "b": "192.0.2.2"}, {"b": "192.0.2.3", "c": "192.0.2.4"}]:
        belay.deploy(group(**values))
        assert addresses(cloud, zone) == values | {"z": "192.0.2.9"}
    belay("drift", "app")
    before = addresses(cloud, zone)
    belay.deploy(then_failing(group(a="192.0.2.1", c="192.0.2.5")), code=3)
    belay.deploy(group(b="192.0.2.1", z="192.0.2.9"), code=3).says("already exists")
    taking = ("import", "third", belay.source(group(z="192.0.2.9")), "Names=x", "--yes")
    belay(*taking, code=1).says("belongs to the stack `other`")
    assert addresses(cloud, zone) == before
    belay.destroy()
    assert addresses(cloud, zone) == {"z": "192.0.2.9"}


def test_a_schema_is_put_updated_and_put_back_but_never_over_anothers(belay, cloud, invariants):
    invariants.may_use("appsync", because="the test reads the schema")
    keys = {"authenticationType": "API_KEY", "tags": {"belay:stack": "app"}}
    api = cloud.appsync.create_graphql_api(name="shop", **keys)["graphqlApi"]["apiId"]

    def schema(field=None, **more):
        keys = more or {"Definition": f"type Query {{ {field}: String }}"}
        return {"Schema": resource("AWS::AppSync::GraphQLSchema", ApiId=api, **keys)}

    def live():
        return cloud.appsync.get_introspection_schema(apiId=api, format="SDL")["schema"].read()

    belay.deploy(schema("one"))
    assert b"one" in live()
    (belay.folder / "shop.graphql").write_text("type Query { two: String }")
    belay.deploy(schema(DefinitionS3Location="shop.graphql"))
    belay.deploy(then_failing(schema("three")), code=3)
    belay.deploy(schema("four"), stack="other", code=3).says("already exists")
    assert b"two" in live()


def test_a_listener_gets_and_loses_only_the_stacks_certificates(belay, cloud, invariants):
    invariants.may_use("elasticloadbalancing", because="the test lists the certificates")
    a, b, default, theirs = (
        cloud.acm.request_certificate(DomainName=f"{name}.test")["CertificateArn"]
        for name in "abcd"
    )
    subnets = [it["SubnetId"] for it in cloud.ec2.describe_subnets()["Subnets"][:2]]
    (balancer,) = cloud.elbv2.create_load_balancer(Name="web", Subnets=subnets)["LoadBalancers"]
    reply = {"StatusCode": "200", "ContentType": "text/plain"}
    listener = cloud.elbv2.create_listener(
        LoadBalancerArn=balancer["LoadBalancerArn"],
        Protocol="HTTPS",
        Port=443,
        Certificates=[{"CertificateArn": default}],
        DefaultActions=[{"Type": "fixed-response", "FixedResponseConfig": reply}],
    )["Listeners"][0]["ListenerArn"]
    on = {"ListenerArn": listener}
    cloud.elbv2.add_listener_certificates(Certificates=[{"CertificateArn": theirs}], **on)

    def extra(certificate):
        kind = "AWS::ElasticLoadBalancingV2::ListenerCertificate"
        return {"Extra": resource(kind, Certificates=[{"CertificateArn": certificate}], **on)}

    def live():
        found = cloud.elbv2.describe_listener_certificates(**on)["Certificates"]
        return {it["CertificateArn"] for it in found} - {default}

    belay.deploy(extra(a))
    belay.deploy(then_failing(extra(b)), code=3)
    belay.deploy(extra(theirs), code=3).says("already exists")
    assert live() == {a, theirs}
    belay.deploy(extra(b))
    assert live() == {b, theirs}
    belay.destroy()
    assert live() == {theirs}
