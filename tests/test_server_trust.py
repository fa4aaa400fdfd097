"""A server without `--allow-commands` runs no command that the CLI has recorded."""

from support.api import Api
from support.site import thing
from support.templates import command, value
from support.waiting import until


def test_drift_detection_runs_no_check(belay, cloud, tmp_path):
    belay.deploy({"Step": command(Create=":", Delete=":", Check="touch checked")})
    (tmp_path / "checked").unlink(missing_ok=True)
    for options, runs in (((), False), (("--allow-commands",), True)):
        found = Api(belay, *options).detect_stack_resource_drift(
            StackName="app", LogicalResourceId="Step"
        )
        status = found["StackResourceDrift"]["StackResourceDriftStatus"]
        assert status == ("IN_SYNC" if runs else "NOT_CHECKED")
        assert (tmp_path / "checked").exists() == runs


def test_an_owed_notify_command_is_left_to_the_cli(belay, cloud, tmp_path):
    belay.deploy({"V": value(1)}, "--notify-command", "test -e mended && touch told")
    (tmp_path / "mended").touch()
    api = Api(belay)
    until(lambda: "does not run" in api.run.err.read_text(), "the server to pass the command over")
    assert not (tmp_path / "told").exists()
    until(lambda: belay("recover") and (tmp_path / "told").exists(), "the CLI to run it")


def test_an_interrupted_deployment_of_commands_is_left_to_the_cli(belay, cloud, site):
    site.hold("create-A")
    run = belay.deploying({"A": thing(), "B": thing(DependsOn="A")})
    site.await_step("create-A")
    run.kill()
    site.release()
    api = Api(belay)
    api.run.await_saying("--allow-commands")
    assert api.stack()["StackStatus"] == "CREATE_IN_PROGRESS"
    assert "B" not in site.things()
    belay("recover").says("finishing the interrupted")
    assert set(site.things()) == {"A", "B"}
