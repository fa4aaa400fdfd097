"""Remote commands, through the system's ssh to a real sshd on loopback."""

import os
import shutil
import subprocess

import pytest

from support.templates import command, then_failing
from support.waiting import free_port, is_listening, until

AWKWARD = 'it\'s $(touch spliced) `touch spliced` "quoted"\nand a second line'


@pytest.fixture
def remote(belay, tmp_path):
    """A resource on a host whose key is known."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert sshd, "sshd is missing: run scripts/test"
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for key in ("host", "user"):
        subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key])
    port = free_port()
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nAuthenticationMethods publickey\n"
        f"SetEnv TMPDIR={tmp_path} HOME={belay.home}\nPermitUserRC no\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    server = subprocess.Popen([sshd, "-D", "-e", "-f", tmp_path / "sshd.conf"])
    try:
        until(lambda: server.poll() is not None or is_listening(port), "sshd to listen")
        assert server.poll() is None
        yield command(
            Create='[ -n "$SSH_CONNECTION" ] && printf %s "$TEXT" >made',
            Delete="rm -f made",
            Environment={"TEXT": AWKWARD},
            WorkingDirectory=str(tmp_path),
            Ssh={
                "Host": "127.0.0.1",
                "Port": port,
                "IdentityFile": "user",
                "KnownHostsFile": "known",
            },
        )
    finally:
        server.kill()
        server.wait()


def test_values_arrive_as_data_and_a_rollback_undoes_the_remote_step(belay, tmp_path, remote):
    belay.deploy(then_failing({"Remote": remote}), "--on-failure", "keep", code=4)
    assert (tmp_path / "made").read_text() == AWKWARD
    assert not (tmp_path / "spliced").exists()
    belay("rollback", "app", "--yes")
    assert not (tmp_path / "made").exists()


def test_a_host_whose_key_is_unknown_runs_nothing(belay, tmp_path, remote):
    (tmp_path / "known").write_text("")
    belay.deploy({"Remote": remote}, code=3).says("key")
    assert not (tmp_path / "made").exists()
    assert (tmp_path / "known").read_text() == ""
