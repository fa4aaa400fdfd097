"""The checks that end every test can fail. Here the test does the harm, in belay's name."""

import pytest

from support.api import client
from support.site import thing
from support.templates import parameter, queue

OTHER = "111111111111"


@pytest.fixture
def as_belay(cloud, proxy):
    """Gives clients whose calls pass belay's endpoint."""
    return lambda service: client(service, proxy.url)


@pytest.mark.parametrize("harm", ["change", "delete"])
def test_harm_to_a_planted_resource_is_found(belay, cloud, as_belay, invariants, harm):
    belay.deploy({"Before": parameter("/before")})
    cloud.ssm.put_parameter(Name="/theirs", Value="1", Type="String")
    belay.deploy({"After": parameter("/after")})
    cloud.ssm.put_parameter(Name="/theirs", Value="2", Type="String", Overwrite=True)
    invariants.check(belay)
    if harm == "change":
        as_belay("ssm").put_parameter(Name="/theirs", Value="3", Type="String", Overwrite=True)
    else:
        as_belay("ssm").delete_parameter(Name="/theirs")
    # A later write by the test does not cover the harm up.
    cloud.ssm.put_parameter(Name="/theirs", Value="2", Type="String", Overwrite=True)
    with pytest.raises(AssertionError, match=r"(?s)changed what the test planted.*/theirs"):
        invariants.check(belay)
    invariants.may_change("/theirs", because="the harm is the subject here")


def test_a_deleted_object_in_a_planted_bucket_is_found(belay, cloud, as_belay, invariants):
    cloud.s3.create_bucket(Bucket="theirs")
    cloud.s3.put_object(Bucket="theirs", Key="data", Body=b"precious")
    as_belay("s3").delete_object(Bucket="theirs", Key="data")
    with pytest.raises(AssertionError, match="theirs data was"):
        invariants.check(belay)
    invariants.may_change("theirs data", because="the harm is the subject here")


def test_a_resource_that_belay_has_forgotten_is_found(belay, cloud, site, invariants):
    keep = {"DeletionPolicy": "Retain"}
    belay.deploy({"Queue": queue(QueueName="jobs", **keep), "Thing": thing(**keep)})
    invariants.check(belay)
    belay.destroy()
    invariants.check(belay)
    belay("orphans", "dismiss", "app", "Queue", "Thing", "--yes")
    for name in ("jobs", "Thing"):
        with pytest.raises(AssertionError, match=f"(?s)not on the orphan list.*: {name}"):
            invariants.check(belay)
        invariants.may_leave(name, because="it is dismissed")


def test_a_namesake_in_another_place_is_no_excuse(belay, cloud, invariants):
    elsewhere = ("--role-arn", f"arn:aws:iam::{OTHER}:role/visitor", "--region", "eu-west-1")
    belay.deploy({"Setting": parameter("/setting")}, *elsewhere)
    belay.lose_state()
    belay.deploy({"Setting": parameter("/setting")})
    with pytest.raises(AssertionError, match=f"list:\n *ssm {OTHER} eu-west-1: /setting\n"):
        invariants.check(belay)
    invariants.may_leave("/setting", because="its store is deleted")


def test_a_test_that_breaks_an_invariant_fails_without_asking(
    pytester, pytestconfig, binary, monkeypatch
):
    # pytester moves HOME, and cargo then finds no toolchain to say where the binary is.
    monkeypatch.setenv("BELAY_TEST_BINARY", str(binary))
    pytester.makeconftest((pytestconfig.rootpath / "tests/conftest.py").read_text())
    pytester.makepyfile(
        """
        from support.site import thing

        def test_forgetful(belay, site):
            belay.deploy({"Thing": thing()})
            belay.lose_state()
        """
    )
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*not on the orphan list*", "*site: Thing"])
