"""`scripts/check-account`, against the front."""

import subprocess

import pytest

from support.belay import ROOT
from support.cloud import HOME_ACCOUNT, SERVICES

EVERYWHERE = (*SERVICES, "ec2", "ecr", "scheduler", "stepfunctions")


def check(belay, *args):
    command = [ROOT / "scripts/check-account", "--built", belay.binary.parent, *args]
    env = belay.env | {"TMPDIR": str(belay.folder)}
    return subprocess.run(command, cwd=belay.folder, env=env, capture_output=True, text=True)


def left_in(cloud):
    return [name for name in cloud.contents(*EVERYWHERE) if "belay-staging" not in name]


@pytest.mark.slow
def test_it_reports_a_failure_without_naming_the_account_and_leaves_nothing(belay, cloud, front):
    front.handler = lambda event: {}
    intercept = front.intercept
    caller = f"arn:aws:sts::{HOME_ACCOUNT}:assumed-role/Admin/jane@example.com"

    def denying(call):
        if call.action == "PutRetentionPolicy":
            return call.error(400, "AccessDeniedException", f"User: {caller} may not do that")
        return intercept(call)

    front.intercept = denying
    ran = check(belay, "--account", HOME_ACCOUNT)
    report = (belay.folder / "belay-report.md").read_text()
    failed = [line.split(" | ")[0] for line in report.splitlines() if "| FAILED |" in line]
    assert (ran.returncode, failed) == (1, ["| AWS::Logs::LogGroup"]), report
    assert report.count("| passed |") == 16
    assert "may not do that" in report
    assert HOME_ACCOUNT not in report
    assert "jane" not in report
    assert left_in(cloud) == []


@pytest.mark.parametrize("args", [[], ["--account", "999999999999"], ["--account", "mine"]])
def test_it_changes_nothing_unless_the_callers_account_is_named(belay, cloud, proxy, args):
    ran = check(belay, *args)
    assert ran.returncode == 2
    assert "account" in ran.stderr
    assert proxy.changes() == []
