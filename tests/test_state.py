"""Pulling and pushing state, and stores that belay must not touch."""

import json
import uuid

import pytest

from support.site import chain

OTHER_LINEAGE = str(uuid.uuid4())


def pull(belay, *args):
    return belay("state", "pull", "app", *args).json


def push(belay, state, *args, code=0):
    (belay.folder / "state.json").write_text(json.dumps(state))
    return belay("state", "push", "app", "state.json", "--yes", *args, code=code)


@pytest.fixture
def states(belay, site):
    """The stack's state with A, and its present one, with A and B."""
    belay.deploy(chain("A"))
    older = pull(belay)
    belay.deploy(chain("AB"))
    return older, pull(belay)


@pytest.mark.smoke
def test_a_state_moves_to_another_store(belay, site, states):
    _, state = states
    assert (state["lineage"], state["serial"]) == (belay.show()["lineage"], 2)
    belay.lose_state()
    push(belay, state)
    assert pull(belay) == state
    belay.plan(chain("AB"), "--check")
    belay.destroy()
    assert site.things() == {}


def test_unsafe_pushes_are_refused_with_the_reason(belay, states):
    older, state = states
    push(belay, {**state, "lineage": OTHER_LINEAGE, "serial": 9}, code=1).says("lineage", "--force")
    push(belay, older, code=1).says("older")
    push(belay, {**older, "serial": 2}, code=1).says("other content")
    push(belay, {**older, "lineage": None}, code=1).says("older")
    push(belay, {**state, "objects": "none"}, "--force", code=1).says("damaged")
    push(belay, {**state, "version": 999}, "--force", code=1).says("newer")
    push(belay, state).says("already")
    assert pull(belay) == state


@pytest.mark.parametrize("lineage", ["the same", "none"])
def test_a_newer_state_of_a_fitting_lineage_is_taken(belay, states, lineage):
    _, state = states
    newer = {**state, "serial": 7}
    push(belay, {k: v for k, v in newer.items() if k != "lineage" or lineage == "the same"})
    assert pull(belay) == newer


def test_an_empty_state_may_be_overwritten_by_any(belay, site, states, invariants):
    invariants.may_leave("B", because="the store that had it is deleted")
    older, _ = states
    belay.lose_state()
    site.fail("create-C")
    belay.deploy(chain("C"), code=3)
    assert pull(belay)["lineage"] != older["lineage"]
    push(belay, older)
    assert pull(belay)["lineage"] == older["lineage"]
    belay.plan(chain("A"), "--check")


def test_force_keeps_the_overwritten_state_and_lists_what_it_drops(belay, site, states):
    older, state = states
    belay.plan(chain("ABC"), "--out", "plan")
    push(belay, older, "--force").says("`B`")
    assert list(belay.orphans()) == ["B"]
    assert site.things() == {"A": "1", "B": "1"}
    [pushed] = [each for each in belay.json("history", "app") if each["operation"] == "push"]
    assert pull(belay, "--overwritten-by", pushed["serial"]) == state
    belay("apply", "plan", code=1).says("stale")
    belay("sweep", "--retained", "--yes")
    assert site.things() == {"A": "1"}


def test_no_push_is_taken_during_an_operation_live_or_interrupted(belay, site, states):
    older, _ = states
    site.hold("create-C")
    run = belay.deploying(chain("ABC"))
    site.await_step("create-C")
    push(belay, older, "--force", code=1).says(str(run.process.pid))
    run.kill()
    push(belay, older, "--force", code=1).says("belay recover")
    site.release()
    belay("recover")
    assert len(belay.show()["resources"]) == 3


@pytest.mark.parametrize("kind", ["newer", "other program", "not a database"])
def test_a_store_that_is_not_this_belays_is_refused_unchanged(belay, site, kind, invariants):
    if kind == "newer":
        invariants.may_leave("A", because="its store cannot be read any more")
    if kind == "newer":
        belay.deploy(chain("A"))
        belay.sql("PRAGMA user_version = 999")
    elif kind == "other program":
        belay.sql("CREATE TABLE theirs (x)")
    else:
        belay.state.write_text("a shopping list\n" * 100)
    before, things = belay.state.read_bytes(), site.things()
    belay.deploy(chain("B"), code=1).says(kind)
    belay.destroy(code=1).says(kind)
    belay("recover", code=1).says(kind)
    belay("list", code=1).says(kind)
    assert (belay.state.read_bytes(), site.things()) == (before, things)
