"""The example app: a Terraform network, a data template and a service template, in two regions."""

import pytest

from support.apps import fill
from support.belay import ROOT
from support.cloud import HOME_ACCOUNT
from support.terraform import use_mirror


@pytest.mark.slow
def test_every_kind_of_failure_leaves_all_three_stacks_as_they_were(belay, cloud, proxy):
    use_mirror(belay)
    belay.env["BELAY_LEASE_SECONDS"] = "8"
    far, empty = cloud.at(HOME_ACCOUNT, "eu-west-1"), cloud.contents()
    deploy = ("app", "deploy", "shop", ROOT / "examples/shop/app.yaml", "--yes")
    belay(*deploy, "-p", "Bake=0s")
    has_its_row = fill(cloud)
    (jobs,) = cloud.sqs.list_queues()["QueueUrls"]
    cloud.sqs.send_message(QueueUrl=jobs, MessageBody="an order")

    def world():
        has_its_row()
        waiting = cloud.sqs.get_queue_attributes(QueueUrl=jobs, AttributeNames=["All"])
        assert waiting["Attributes"]["ApproximateNumberOfMessages"] == "1"
        return cloud.contents(), far.parameters()

    before = world()
    change = ("-p", "Subnet=10.0.2.0/24", "-p", "RetentionSeconds=172800")

    proxy.deny("PutParameter")
    belay(*deploy, *change, "-p", "Release=2", code=3).says("`Service` failed")
    proxy.mend()
    assert world() == before

    belay(*deploy, *change, "-p", "Release=broken", code=3).says("the service does not answer")
    assert world() == before

    run = belay.start(*deploy, *change, "-p", "Release=2", "-p", "Bake=1h")
    run.await_saying("baking for 1h")
    assert len(far.parameters()) == 2
    assert cloud.contents() != before[0]
    (errors,) = far.cloudwatch.describe_alarms()["MetricAlarms"]
    far.cloudwatch.set_alarm_state(
        AlarmName=errors["AlarmName"], StateValue="ALARM", StateReason="planted"
    )
    run.finish(3).says("the alarm `Service.Errors` is in ALARM")
    assert world() == before

    belay("app", "destroy", "shop", "--yes")
    assert (cloud.contents(), far.parameters()) == (empty, {})
