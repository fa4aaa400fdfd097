"""People are told the outcome at least once, and telling them changes nothing."""

import json

import pytest

from support.loopback import Loopback, Reply
from support.site import chain

TO_FILE = ("--notify-command", "cat >>told")


class Webhook(Loopback):
    def __init__(self):
        super().__init__(self.receive)
        self.refusals = 0
        self.told = []

    def receive(self, request):
        assert (request.method, request.headers["content-type"]) == ("POST", "application/json")
        self.refusals -= 1
        if self.refusals >= 0:
            return Reply(503)
        self.told.append(json.loads(request.body))
        return Reply(200)


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


def told_in(folder):
    return [json.loads(line) for line in (folder / "told").read_text().splitlines()]


@pytest.mark.parametrize(
    ("failing", "code", "outcome", "orphans"),
    [
        ((), 0, "succeeded", []),
        (("create-B",), 3, "rolled-back", []),
        (("create-B", "delete-A"), 4, "needs-attention", ["A"]),
    ],
)
def test_each_recipient_is_told_once(belay, site, webhook, failing, code, outcome, orphans):
    site.fail(*failing)
    belay.deploy(chain("AB"), "--notify-url", webhook.url, *TO_FILE, code=code)
    [notice] = webhook.told
    assert told_in(site.folder) == [notice]
    assert (notice["stack"], notice["operation"], notice["outcome"]) == ("app", "create", outcome)
    assert [orphan["logical_id"] for orphan in notice["orphans"]] == orphans
    assert "B" in notice["cause"] if failing else notice["cause"] is None
    # The one field that a Slack-style webhook requires.
    assert "app" in notice["text"]


def test_a_notification_that_fails_is_retried(belay, site, webhook):
    webhook.refusals = 2
    belay.deploy(chain("A"), "--notify-url", webhook.url)
    assert len(webhook.told) == 1


def test_an_undelivered_one_is_reported_and_owed_and_changes_no_outcome(belay, site, webhook):
    webhook.refusals = 1000
    result = belay.deploy(chain("A"), "--notify-url", f"{webhook.url}/token", *TO_FILE)
    assert "token" not in result.says("not delivered", "503").err
    assert site.things() == {"A": "1"}
    webhook.refusals = 0
    belay("recover")
    belay("recover")
    assert webhook.told == told_in(site.folder)
    assert len(webhook.told) == 1


def test_a_failing_command_changes_no_outcome(belay, site):
    site.fail("create-A")
    belay.deploy(chain("A"), "--notify-command", "echo no channel >&2; exit 7", code=3).says(
        "not delivered", "no channel"
    )


def test_recovery_tells_those_whom_the_killed_operation_named(belay, site, webhook):
    site.hold("create-A")
    run = belay.deploying(chain("A"), "--notify-url", webhook.url, *TO_FILE)
    site.await_step("create-A")
    run.kill()
    belay("recover", "--rollback", code=3)
    assert [notice["outcome"] for notice in webhook.told] == ["rolled-back"]
    assert told_in(site.folder) == webhook.told


def test_a_crash_while_telling_is_made_good(belay, site):
    kill_once = "if mkdir tried; then kill -9 $PPID; else cat >>told; fi"
    belay.deploy(chain("A"), "--notify-command", kill_once, code=-9)
    belay("recover")
    assert [notice["outcome"] for notice in told_in(site.folder)] == ["succeeded"]
