"""A secret reaches its resource, and nothing that belay keeps or prints."""

import base64

import pytest

from support.site import thing
from support.templates import command, file, parameter, queue, ref, then_failing

OLD, NEW = "correct-horse-battery", "staple-tr0ub4dor-and-3"
KEY, OTHER_KEY = "11" * 32, "22" * 32


def with_password(resources, **constraints):
    return {
        "Parameters": {"Password": {"Type": "String", "NoEcho": True, **constraints}},
        "Resources": resources,
        "Outputs": {"Url": {"Value": {"Fn::Sub": "db://app:${Password}@db"}}},
    }


def given(secret):
    return "-p", f"Password={secret}"


def assert_nowhere(belay):
    """Searches the store, its log, the run folder, saved plans and all that belay has printed."""
    paths = [*belay.home.rglob("*"), *belay.transcripts.iterdir(), *belay.folder.glob("plan*")]
    spellings = [form for s in (OLD, NEW) for form in (s.encode(), base64.b64encode(s.encode()))]
    for path in filter(lambda path: path.is_file(), paths):
        content = path.read_bytes()
        assert not [form for form in spellings if form in content], f"a secret is in {path}"


def read_everything(belay):
    for args in (["show", "app"], ["events", "app"], ["history", "app"], ["list"], ["orphans"]):
        belay(*args)
        belay(*args, "--json")
    belay("state", "pull", "app")


USERS = {
    "Plain": file("password", ref("Password")),
    "Encoded": file("encoded", {"Fn::Base64": ref("Password")}),
    "Command": command(
        Create='printf %s "$PASSWORD" >seen', Delete=":", Environment={"PASSWORD": ref("Password")}
    ),
}


def test_secrets_are_restored_by_a_rollback_and_never_kept_in_clear(belay, cloud, tmp_path):
    users = {**USERS, "Setting": parameter("/password", ref("Password"))}
    belay.deploy(with_password(users), *given(OLD), "--json")
    belay.plan(with_password(users), *given(NEW), "--json")
    belay.plan(with_password(then_failing(users)), *given(NEW), "--out", "plan")
    belay("apply", "plan", code=3)
    assert cloud.parameters() == {"/password": OLD}
    assert (tmp_path / "password").read_text() == (tmp_path / "seen").read_text() == OLD
    assert (tmp_path / "password").stat().st_mode & 0o077 == 0
    [key] = belay.home.glob(".config/belay/keys/*")
    assert key.stat().st_mode & 0o777 == 0o600
    read_everything(belay)
    assert_nowhere(belay)


def test_a_crash_leaves_no_secret_in_the_log_or_the_run_folder(belay, site):
    held = thing(DependsOn=[*USERS])
    held["Properties"]["Environment"]["PASSWORD"] = ref("Password")
    site.hold("create-Held")
    run = belay.deploying(with_password({**USERS, "Held": held}), *given(OLD))
    site.await_step("create-Held")
    run.kill()
    assert belay.state.with_name("state.db-wal").stat().st_size > 0
    assert any(belay.state.with_name("state.db.run").iterdir())
    assert not [each for each in belay.survivors() if OLD in " ".join(each.info["cmdline"] or [])]
    assert_nowhere(belay)
    belay("recover", "--rollback", code=3)
    assert_nowhere(belay)


def test_a_command_that_prints_its_secret_is_masked(belay):
    script = 'echo "bad password $PASSWORD" >&2; exit 1'
    loud = command(Create=script, Delete=script, Environment={"PASSWORD": ref("Password")})
    template = with_password({"Loud": loud})
    belay.deploy(template, *given(OLD), "--notify-command", "cat", code=4).says("bad password")
    read_everything(belay)
    assert_nowhere(belay)


def test_errors_about_a_secret_do_not_quote_it(belay, cloud):
    belay.deploy(with_password(USERS, AllowedPattern="[0-9]+"), *given(OLD), code=1).says(
        "Password"
    )
    belay.deploy(with_password({"Queue": queue(DelaySeconds=ref("Password"))}), *given(OLD), code=1)
    belay.deploy(with_password(USERS), "-p", OLD, code=2)
    belay.deploy(
        with_password({"File": file({"Fn::Sub": "absent/${Password}"})}), *given(OLD), code=3
    )
    cloud.sqs.create_queue(QueueName=OLD)
    belay.deploy(with_password({"Queue": queue(QueueName=ref("Password"))}), *given(OLD), code=1)
    assert_nowhere(belay)


@pytest.mark.parametrize("key", [OTHER_KEY, "not hex", None], ids=["wrong", "malformed", "missing"])
def test_without_the_right_key_nothing_is_changed(belay, tmp_path, key):
    template = with_password(USERS)
    belay.env["BELAY_KEY"] = KEY
    belay.deploy(template, *given(OLD))
    belay.plan(template, *given(NEW), "--out", "plan")

    belay.env["BELAY_KEY"] = key or ""
    belay.deploy(template, *given(NEW), code=1).says("BELAY_KEY")
    belay("apply", "plan", code=1).says("BELAY_KEY")
    belay.destroy(code=1).says("BELAY_KEY")
    assert (tmp_path / "password").read_text() == OLD
    assert not list(belay.home.rglob("*.key"))

    belay.env["BELAY_KEY"] = KEY
    belay("apply", "plan")
    assert (tmp_path / "password").read_text() == NEW
    assert_nowhere(belay)


def test_a_secret_that_reaches_a_command_through_a_file_stays_secret(belay):
    reader = command(
        Create='echo "Read=$(cat "$FILE")" >>"$BELAY_OUTPUT"',
        Delete=":",
        Environment={"FILE": ref("File")},
    )
    template = {
        "Parameters": {"Token": {"Type": "String", "NoEcho": True}},
        "Resources": {"File": file("token", ref("Token")), "Reader": reader},
        "Outputs": {"Read": {"Value": {"Fn::GetAtt": ["Reader", "Read"]}}},
    }
    assert belay.deploy(template, "-p", "Token=by-way-of-a-file").out == "Read = ****\n"
    assert b"by-way-of-a-file" not in belay.state.read_bytes()
