"""A family that would never end, or is too large, is refused before anything changes."""

import pytest

from support.api import body, refused
from support.families import below, publish
from support.templates import nested, parameter, value

LEAF = {"Number": value(1)}


def many(location, count=8):
    """Eight to a level, a walk that only the depth stops would not end within a test."""
    return {f"Child{at}": nested(location) for at in range(count)}


@pytest.mark.parametrize("ring", [["one"], ["one", "two", "three"]], ids=["itself", "by-others"])
def test_a_file_that_nests_itself_is_refused(belay, cloud, proxy, tmp_path, ring):
    (tmp_path / "parts").mkdir()
    for name, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        # Each turn spells the path longer, so the text of the path never repeats.
        (tmp_path / "parts" / name).write_text(body(many(f"../parts/{following}")))
    root = {"First": parameter("/first"), "Ring": nested("parts/one")}
    belay.deploy(root, code=1).says("nests itself")
    assert (proxy.changes(), belay.json("list")) == ([], [])


def ring_in_s3(cloud):
    one = publish(cloud, "one", LEAF)
    publish(cloud, "one", many(publish(cloud, "two", many(one))))
    return {"First": parameter("/first"), "Ring": nested(one)}


def assert_read_little(proxy):
    reads = [call for call, _ in proxy.forwarded if call.action.startswith("GET /templates")]
    assert 0 < len(reads) <= 100
    assert proxy.changes() == []


def test_a_document_in_s3_that_nests_itself_is_refused(belay, cloud, proxy):
    belay.deploy(ring_in_s3(cloud), code=1).says("nests itself")
    assert_read_little(proxy)


def test_the_api_refuses_a_template_that_nests_itself(api, cloud, proxy):
    with refused("nests itself"):
        api.create_stack(StackName="app", TemplateBody=body(ring_in_s3(cloud)))
    assert_read_little(proxy)
    assert api.list_stacks()["StackSummaries"] == []


def test_siblings_may_share_a_template(belay, cloud):
    belay.deploy(many(belay.source(many(belay.source(LEAF), 2)), 2))
    assert len(belay.json("list")) == 7


def test_stacks_nest_ten_deep_and_no_deeper(belay, cloud):
    belay.deploy(below(belay, {"Deep": parameter("/deep")}, 11), code=1).says("10 deep")
    assert cloud.parameters() == {}
    belay.deploy(below(belay, {"Deep": parameter("/deep")}, 10))
    assert cloud.parameters() == {"/deep": "1"}


def test_a_root_has_a_thousand_stacks_below_it_and_no_more(belay, cloud, proxy):
    leaf = belay.source(LEAF)
    thousand = many(belay.source(many(belay.source(many(leaf, 10)), 9)), 10)
    belay.plan(thousand, "--check", code=5)
    belay.plan(thousand | {"OneMore": nested(leaf)}, code=1).says("more than 1000 stacks")
    assert proxy.changes() == []
