"""What outlives its stack is listed until it is swept or dismissed."""

from datetime import datetime

import pytest

from support.site import chain, thing
from support.templates import parameter, queue, ref, resource

KEEP = {"DeletionPolicy": "Retain"}


@pytest.mark.smoke
def test_orphans_of_all_stacks_are_listed_with_age_and_cause(belay, site):
    belay.deploy({"Kept": thing(**KEEP)}, stack="gone")
    belay.destroy(stack="gone")
    belay.deploy(chain("AB"))
    site.fail("delete-B")
    belay.deploy(chain("A"), code=4)
    kept, stuck = belay.json("orphans")
    assert (kept["stack"], kept["logical_id"], kept["reason"]) == ("gone", "Kept", "retained")
    assert (stuck["stack"], stuck["logical_id"], stuck["reason"]) == ("app", "B", "delete-failed")
    assert stuck["type"] == "Belay::Exec::Command"
    assert stuck["physical_id"]
    assert stuck["cause"]
    assert datetime.strptime(stuck["since"][:19], "%Y-%m-%dT%H:%M:%S")
    belay("orphans").says("gone", "Kept", "retained", "delete-failed")

    belay("sweep", "--yes", code=4)
    site.mend()
    belay("sweep", "--yes").says("--retained")
    assert site.things() == {"Kept": "1", "A": "1"}
    assert belay.orphans() == {"Kept": "retained"}


def test_a_sweep_asks_first_and_deletes_in_dependency_order(belay, site):
    belay.deploy({name: {**each, **KEEP} for name, each in chain("BCA").items()})
    belay.destroy()
    belay("sweep", "--retained", code=1).says("--yes")
    assert site.steps() == ["create-B", "create-C", "create-A"]
    belay("sweep", "--retained", "--yes")
    assert site.steps() == ["delete-A", "delete-C", "delete-B"]
    assert belay.orphans() == {}


def test_a_sweep_counts_already_gone_as_success(belay, cloud):
    belay.deploy({"A": parameter("/a", **KEEP), "B": parameter("/b", ref("A"), **KEEP)})
    belay.destroy()
    cloud.ssm.delete_parameter(Name="/b")
    belay("sweep", "--retained", "--yes")
    assert cloud.parameters() == {}
    assert belay.orphans() == {}


def test_a_sweep_checks_ownership_again(belay, cloud):
    belay.deploy({"Queue": queue(QueueName="reused", **KEEP)})
    belay.destroy()
    cloud.sqs.delete_queue(QueueUrl=cloud.sqs.get_queue_url(QueueName="reused")["QueueUrl"])
    cloud.sqs.create_queue(QueueName="reused")
    before = cloud.contents("sqs")
    belay("sweep", "--retained", "--yes", code=4).says("reused")
    assert cloud.contents("sqs") == before


def test_a_sweep_does_not_run_beside_an_operation(belay, site):
    belay.deploy({"Kept": thing(**KEEP)})
    belay.deploy(chain("A"))
    site.hold("create-A")
    run = belay.deploying(chain("A", 2))
    site.await_step("create-A")
    belay("sweep", "app", "--retained", "--yes", code=1).says(str(run.process.pid))
    site.release()
    run.finish()
    assert site.things() == {"Kept": "1", "A": "2"}


def test_a_dismissed_orphan_is_off_the_list_and_untouched(belay, site, invariants):
    invariants.may_leave("A", because="it is dismissed")
    belay.deploy({"A": thing(**KEEP), "B": thing(**KEEP)})
    belay.destroy()
    belay("orphans", "dismiss", "app", "C", "--yes", code=1).says("no orphan `C`")
    belay("orphans", "dismiss", "app", "A", "--yes")
    assert belay.orphans() == {"B": "retained"}
    belay("sweep", "--retained", "--yes")
    assert site.things() == {"A": "1"}


def test_update_replace_policy_retains_the_replaced_original(belay, cloud):
    belay.deploy({"Queue": queue(QueueName="first", UpdateReplacePolicy="Retain")})
    belay.deploy({"Queue": queue(QueueName="second", UpdateReplacePolicy="Retain")})
    belay.destroy()
    assert list(cloud.contents("sqs")) == ["sqs first"]
    assert belay.orphans() == {"Queue": "retained"}


def test_a_bucket_that_holds_objects_is_listed_and_never_emptied(belay, cloud):
    belay.deploy({"Bucket": resource("AWS::S3::Bucket", BucketName="holds-objects")})
    cloud.s3.put_object(Bucket="holds-objects", Key="precious", Body=b"data")
    belay.destroy(code=4)
    assert belay.orphans() == {"Bucket": "delete-failed"}
    assert cloud.s3.get_object(Bucket="holds-objects", Key="precious")["Body"].read() == b"data"
    cloud.s3.delete_object(Bucket="holds-objects", Key="precious")
    belay("sweep", "--yes")
    assert cloud.contents("s3") == {}
    assert belay.json("list") == []
