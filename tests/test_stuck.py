"""When undoing fails too, when a failure is kept, and going back on purpose."""

import pytest

from support.site import chain, thing
from support.templates import command, then_failing


@pytest.fixture
def stuck_create(belay, site):
    site.fail("create-C", "delete-B")
    template = {**chain("AB"), "Unrelated": thing(), "C": thing(DependsOn=["B", "Unrelated"])}
    belay.deploy(template, code=4).says("`C` failed", "`B` is stuck", "belay recover app")
    assert site.things() == {"A": "1", "B": "1"}
    assert belay.show()["status"] == "ROLLBACK_FAILED"
    assert belay.orphans()["B"] == "delete-failed"
    site.steps()


@pytest.fixture
def stuck_update(belay, site):
    belay.deploy(chain("AB"))
    site.fail("create-C", "create-B-1")
    belay.deploy(chain("ABC", 2), code=4)
    assert belay.show()["status"] == "UPDATE_ROLLBACK_FAILED"


@pytest.fixture
def kept(belay, site):
    belay.deploy(chain("A"))
    site.fail("create-C")
    belay.deploy(chain("ABC", 2), "--on-failure", "keep", code=4).says("belay rollback app")
    belay("recover", code=4)
    assert site.things() == {"A": "2", "B": "2", "C": "2"}
    site.mend()
    site.steps()


def test_recover_retries_a_failed_undo(belay, site, stuck_create):
    belay("recover", code=4)
    site.mend()
    belay("recover", code=3)
    assert site.steps() == ["delete-B", "delete-A"]
    assert belay.orphans() == {}
    belay("recover").says("Nothing to recover")


def test_skip_frees_the_stack_and_leaves_an_orphan(belay, site, stuck_create):
    belay("recover", "app", "--skip", "Nobody", code=1).says("Nobody")
    belay("recover", "app", "--skip", "B", code=4)
    assert site.things() == {"B": "1"}
    assert belay.orphans() == {"B": "delete-failed"}
    belay.deploy(chain("D"))
    site.mend()
    belay("sweep", "--yes")
    assert site.things() == {"D": "1"}


def test_deploy_first_finishes_deleting_a_failed_creation(belay, site, stuck_create):
    belay.deploy(chain("AB"), code=4)
    assert site.steps() == []
    site.mend()
    belay.deploy(chain("AB"))
    assert site.steps() == ["delete-B", "delete-A", "create-A", "create-B"]


def test_recover_finishes_a_stuck_restore(belay, site, stuck_update):
    site.mend()
    belay("recover", "app", code=3)
    assert site.things() == {"A": "1", "B": "1"}


def test_a_fix_goes_forward_when_the_old_version_cannot_be_restored(belay, site, stuck_update):
    belay.deploy(chain("AB", 3))
    assert site.things() == {"A": "3", "B": "3"}
    assert belay.show()["status"] == "UPDATE_COMPLETE"
    assert belay.orphans() == {}


def test_a_stuck_stack_can_be_destroyed(belay, site, stuck_update):
    belay.destroy()
    assert site.things() == {}


def test_deploy_goes_forward_from_a_kept_failure(belay, site, kept):
    belay.deploy(chain("ABC", 2))
    assert site.steps() == ["delete-C", "create-C"]
    assert site.things() == {"A": "2", "B": "2", "C": "2"}


def test_rollback_goes_back_from_a_kept_failure(belay, site, kept):
    belay("rollback", "app", "--yes")
    assert site.things() == {"A": "1"}
    belay("rollback", "app", "--yes", code=1).says("--to")


def test_destroy_never_succeeds_while_something_is_left(belay, site):
    belay.deploy(chain("ABC"))
    site.fail("delete-B")
    for _ in range(2):
        belay.destroy(code=4)
        assert site.things() == {"A": "1", "B": "1"}
    site.mend()
    belay.destroy()
    assert site.things() == {}
    belay.destroy().says("nothing to destroy")


def test_recover_exits_with_the_worst_of_several(belay, site):
    site.hold("create-A", "create-B")
    for name in "AB":
        run = belay.deploying(chain(name), stack=name)
        site.await_step(f"create-{name}")
        run.kill()
    site.fail("create-A")
    site.release()
    belay("recover", code=3)
    assert site.things() == {"B": "1"}


def test_rollback_to_an_earlier_revision_is_a_transaction(belay, site):
    belay.deploy(chain("AB"))
    belay.deploy(chain("AC", 2))
    site.fail("create-B")
    belay("rollback", "app", "--to", 1, "--yes", code=3)
    assert site.things() == {"A": "2", "C": "2"}
    site.mend()
    belay("rollback", "app", "--to", 3, "--yes", code=1).says("no revision 3")
    belay("rollback", "app", "--to", 1, "--yes")
    assert site.things() == {"A": "1", "B": "1"}
    history = sorted((each["serial"], each["outcome"]) for each in belay.json("history", "app"))
    assert history == [(1, "succeeded"), (2, "succeeded"), (3, "rolled-back"), (4, "succeeded")]


def test_show_says_what_is_stuck(belay, site):
    belay.deploy(chain("A"))
    site.fail("delete-A")
    belay.destroy(code=4)
    belay("show", "app").says("the delete of A was told to fail", "--skip A")


def test_a_rollback_does_not_claim_to_have_undone_the_irreversible(belay):
    result = belay.deploy(then_failing({"Once": command(Create="touch once")}), code=3)
    assert "nothing of it is left" not in result.says("not undone, being irreversible: Once").err
