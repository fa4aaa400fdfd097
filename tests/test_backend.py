"""The Terraform state backend, as OpenTofu and a plain HTTP client see it."""

import base64
import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from support.belay import Result
from support.waiting import PATIENCE, until

SECRET = "hunter2-in-the-state"
APPLY = ("apply", "-auto-approve")
MODULE = """
terraform {
  backend "http" {}
}
variable "nodes" { default = 1 }
variable "script" { default = "true" }
resource "terraform_data" "node" {
  count = var.nodes
  input = "SECRET"
  provisioner "local-exec" { command = var.script }
}
""".replace("SECRET", SECRET)
# Keeps an apply, and so its lock, open until the test lets go.
WAITING = "-var=script=touch started; until [ -e go ]; do sleep 0.05; done"
ENCRYPTION = """
key_provider "pbkdf2" "key" {
  passphrase = "correct horse battery staple"
  iterations = 200000
}
method "aes_gcm" "aes" { keys = key_provider.pbkdf2.key }
state { method = method.aes_gcm.aes }
"""


def state(lineage="ours", serial=1, name="a"):
    resource = {"mode": "managed", "type": "terraform_data", "name": name, "instances": []}
    return {"version": 4, "lineage": lineage, "serial": serial, "resources": [resource]}


class Server:
    def __init__(self, belay, *args, key=None):
        self.key = key
        self.run = belay.start("serve", "--listen", "127.0.0.1:0", "--json", *args)
        until(lambda: self.run.out.read_text().endswith("\n"), "the server's address")
        self.url = json.loads(self.run.out.read_text())["url"]
        self.address = ("127.0.0.1", int(self.url.rpartition(":")[2]))

    def ask(self, method, body=None, path="/terraform/app", headers=(), key=None):
        """Gives the status and the JSON of the reply."""
        headers = dict(headers)
        if key := key or self.key:
            pair = base64.b64encode(f"{key['id']}:{key['secret']}".encode()).decode()
            headers["Authorization"] = f"Basic {pair}"
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        with contextlib.closing(connection):
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read() or "null")

    def status(self, *args, **more):
        return self.ask(*args, **more)[0]

    def state(self):
        status, body = self.ask("GET")
        assert status == 200, body
        return body

    def nodes(self):
        resources = self.state()["resources"]
        return [node["attributes"]["id"] for block in resources for node in block["instances"]]

    @contextlib.contextmanager
    def posting(self, length, *headers):
        """Sends only the head of a POST, and gives the connection as a file."""
        head = ["POST /terraform/app HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
        with socket.create_connection(self.address, PATIENCE) as line, line.makefile("rwb", 0) as f:
            f.write("\r\n".join([*head, *headers, "", ""]).encode())
            yield f


class Tofu:
    def __init__(self, belay, server):
        self.binary = shutil.which(os.environ.get("BELAY_TERRAFORM", "tofu"))
        assert self.binary, "tofu is not on PATH: run scripts/test"
        self.folder = belay.folder / "module"
        self.folder.mkdir()
        (self.folder / "main.tf").write_text(MODULE)
        address = f"{server.url}/terraform/app"
        self.env = {
            **belay.env,
            **{f"TF_HTTP_{kind}ADDRESS": address for kind in ("", "LOCK_", "UNLOCK_")},
            "TF_HTTP_USERNAME": server.key["id"],
            "TF_HTTP_PASSWORD": server.key["secret"],
            "TF_CLI_ARGS": "-no-color",
        }
        self("init")

    def start(self, *args):
        return subprocess.Popen(
            [self.binary, *args],
            cwd=self.folder,
            env=self.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def finish(self, process, code=0):
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == code, out + err
        return Result(code, out, err)

    def __call__(self, *args, code=0):
        return self.finish(self.start(*args), code)

    def start_applying(self):
        process = self.start(*APPLY, WAITING)
        until((self.folder / "started").exists, "the apply to be under way")
        return process

    def let_finish(self, process, code=0):
        (self.folder / "go").touch()
        return self.finish(process, code)


@pytest.fixture
def server(belay):
    return Server(belay, key=belay.json("key", "create"))


@pytest.fixture
def tofu(belay, server):
    return Tofu(belay, server)


def outcomes(belay):
    return [version["outcome"] for version in belay.json("backend", "versions", "app")]


def held_lock(belay):
    return {listed["name"]: listed["lock"] for listed in belay.json("backend", "list")}.get("app")


def test_apply_and_destroy_keep_every_version_and_nothing_in_clear(belay, server, tofu):
    tofu(*APPLY, "-var=nodes=2")
    assert len(server.nodes()) == 2
    tofu("plan", "-detailed-exitcode", "-var=nodes=2")
    tofu("destroy", "-auto-approve")
    assert server.nodes() == []
    assert held_lock(belay) is None
    belay("backend", "pull", "app", "--version", 1).says(SECRET)
    belay("backend", "versions", "app").says(server.key["id"], server.state()["lineage"])
    stored = b"".join(path.read_bytes() for path in belay.home.glob("state.db*") if path.is_file())
    assert server.key["id"].encode() in stored
    for private in (SECRET, "terraform_data", server.key["secret"]):
        assert private.encode() not in stored


def test_a_concurrent_apply_meets_the_lock_and_is_told_whose_it_is(belay, server, tofu):
    first = tofu.start_applying()
    lock = held_lock(belay)
    tofu(*APPLY, "-var=nodes=3", code=1).says("Error acquiring the state lock", lock["id"])
    assert server.status("POST", state()) == 423
    assert server.status("DELETE") == 423
    tofu.let_finish(first)
    assert len(server.nodes()) == 1


def test_a_forced_push_of_a_foreign_state_is_refused_and_kept(belay, server, tofu):
    tofu(*APPLY)
    ours = server.state()
    (tofu.folder / "foreign").write_text(json.dumps({**ours, "lineage": "foreign", "serial": 50}))
    tofu("state", "push", "-force", "foreign", code=1).says("409")
    assert server.state() == ours
    server.run.await_saying("`belay backend pull app --version 2`")
    assert belay.json("backend", "pull", "app", "--version", 2)["lineage"] == "foreign"


def test_a_run_whose_lock_was_forced_cannot_write_but_loses_nothing(belay, server, tofu):
    running = tofu.start_applying()
    tofu("force-unlock", "-force", held_lock(belay)["id"])
    assert held_lock(belay) is None
    tofu.let_finish(running, code=1)
    assert server.status("GET") == 404
    refused = belay.json("backend", "versions", "app")[-1]
    assert "no longer held" in refused["reason"]
    belay("backend", "restore", "app", refused["version"], "--yes")
    tofu("plan", "-detailed-exitcode")


def test_terraform_carries_on_from_a_restored_version(belay, server, tofu):
    tofu(*APPLY)
    first = server.state()
    tofu(*APPLY, "-var=nodes=2")
    second = server.state()
    belay("backend", "restore", "app", 1, code=1).says("--yes")
    assert server.state() == second
    belay("backend", "restore", "app", 1, "--yes")
    assert server.state() == {**first, "serial": second["serial"] + 1}
    tofu(*APPLY, "-var=nodes=3").says("2 added")
    assert outcomes(belay) == ["written", "written", "restored", "written"]


def test_a_state_that_opentofu_encrypts_is_guarded_and_restored(belay, server, tofu):
    tofu.env["TF_ENCRYPTION"] = ENCRYPTION
    tofu(*APPLY)
    tofu(*APPLY, "-var=nodes=2")
    assert "encrypted_data" in server.state()
    assert server.status("POST", {**server.state(), "lineage": "foreign", "serial": 9}) == 409
    belay("backend", "restore", "app", 1, "--yes").says("keeps its old serial")
    tofu(*APPLY, "-var=nodes=3").says("2 added")


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        (json.dumps(state(serial=4)), {}, 409, "older"),
        (json.dumps(state(serial=5, name="b")), {}, 409, "other content"),
        (json.dumps(state(serial=6)), {"Content-MD5": "1B2M2Y8AsgTpgAmY7PhCfg=="}, 400, "MD5"),
        ('{"version": 4, "ser', {}, 400, "not a Terraform state"),
    ],
)
def test_a_refusal_says_why_and_how_to_get_the_body(belay, server, body, headers, status, reason):
    assert [server.status("POST", state(serial=5)) for _ in range(2)] == [200, 200]
    answered, reply = server.ask("POST", body, headers=headers)
    assert answered == status
    assert reason in reply["error"]
    assert belay(*reply["hint"].split("`")[1].split()[1:]).out == body
    assert server.state() == state(serial=5)
    assert outcomes(belay) == ["written", "refused"]


def test_a_lock_outlasts_the_server_and_yields_only_to_its_holder_or_a_person(belay, server):
    lock = {"ID": "mine", "Who": "ann@laptop"}
    assert server.status("POST", state()) == 200
    assert [server.status("LOCK", lock) for _ in range(2)] == [200, 200]
    server.run.kill()
    server = Server(belay, key=server.key)
    for method in ("LOCK", "UNLOCK"):
        status, holder = server.ask(method, {"ID": "other"})
        assert (status, holder["ID"]) == (423, "mine")
    belay("backend", "restore", "app", 1, "--yes", code=1).says("ann@laptop", "backend unlock app")
    belay("backend", "unlock", "app", code=1).says("--yes")
    assert belay.json("backend", "unlock", "app", "--yes")["lock"]["id"] == "mine"
    assert server.status("LOCK", lock) == 200
    # All that Terraform's own force-unlock sends.
    assert server.status("UNLOCK") == 200
    assert held_lock(belay) is None


def test_a_deleted_state_can_be_brought_back(belay, server):
    assert server.status("POST", state()) == 200
    assert [server.status(method) for method in ("DELETE", "DELETE", "GET")] == [200, 200, 404]
    assert outcomes(belay) == ["written", "deleted"]
    belay("backend", "pull", "app", code=1).says("has no state")
    belay("backend", "versions", "other", code=1).says("no Terraform state `other`")
    belay("backend", "restore", "app", 1, "--yes")
    assert server.state() == state(serial=2)


def test_a_key_does_only_what_it_may_and_only_until_it_is_revoked(belay, server):
    reader = belay.json("key", "create", "--read-only", "--name", "audit")
    assert server.status("POST", state()) == 200
    for method in ("GET", "POST", "DELETE", "LOCK", "UNLOCK"):
        assert server.status(method, key=reader) == 403
    assert server.status("GET", key={**reader, "secret": server.key["secret"]}) == 401
    belay("key", "revoke", reader["id"])
    assert server.status("GET", key=reader) == 401
    assert server.state() == state()
    assert reader["secret"] not in belay("key", "list", "--json").says("audit").out
    belay("key", "revoke", "nobody", code=1)


def test_credentials_are_checked_before_the_body_is_asked_for(server):
    with server.posting(1000, "Expect: 100-continue") as connection:
        assert b" 401 " in connection.readline()


def test_large_states_are_taken_up_to_the_limit(belay):
    server = Server(belay, "--no-auth")
    large = state(name="n" * 2_200_000)
    assert server.status("POST", large) == 200
    assert server.state() == large
    with server.posting((128 << 20) + 1) as connection:
        assert b" 413 " in connection.readline()


def test_without_credentials_a_web_page_is_still_refused(belay):
    server = Server(belay, "--no-auth")
    for header in ("Origin", "Sec-Fetch-Site", "Host"):
        assert server.status("POST", state(), headers={header: "example.test"}) == 403
    assert server.status("GET") == 404


def test_without_credentials_the_server_starts_on_loopback_only(belay):
    # The port is taken, so even a broken guard would open nothing to the network.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"0.0.0.0:{taken.getsockname()[1]}"
        belay("serve", "--no-auth", "--listen", address, code=1).says("loopback only")


def test_a_mistyped_address_is_never_taken_for_an_empty_state(server):
    assert server.ask("GET", path="/healthz") == (200, {"status": "ok"})
    for path in ("/app", "/terraform/", "/terrafrom/app"):
        status, reply = server.ask("GET", path=path)
        assert (status, reply["error"]) == (501, f"`{path}` is not implemented")
    assert server.status("GET", path="/terraform/app/lock") == 400
    assert server.status("PUT") == 405


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_write_in_flight_finish(belay, stop):
    server = Server(belay, "--no-auth")
    body = json.dumps(state()).encode()
    with server.posting(len(body), "Expect: 100-continue") as connection:
        assert b" 100 " in connection.readline()
        server.run.process.send_signal(stop)
        server.run.await_saying("stopping")
        connection.write(body)
        assert b" 200 " in connection.read()
    server.run.finish().says(f"Listening on {server.url}")
    assert belay.json("backend", "pull", "app") == state()


def test_the_server_does_not_start_without_the_stores_own_key(belay):
    belay.env["BELAY_KEY"] = "aa" * 32
    belay("key", "create")
    for key, cause in [("bb" * 32, "encrypted with the key"), ("x", "32 bytes"), ("", "key file")]:
        belay.env["BELAY_KEY"] = key
        belay("serve", "--listen", "127.0.0.1:0", code=1).says(cause, "BELAY_KEY")


def test_a_stale_writer_stays_refused_however_far_it_raises_its_serial(server):
    def written(serial, **ids):
        blocks = [
            {
                "mode": "managed",
                "type": "t",
                "name": name,
                "instances": [{"attributes": {"id": it}}],
            }
            for name, it in ids.items()
        ]
        return server.status("POST", state(serial=serial) | {"resources": blocks})

    assert [written(1, base="b"), written(2, base="b", quick="q")] == [200, 200]
    retries = [written(serial, base="b", slow="s", more=serial) for serial in (2, 3, 4)]
    assert (retries, server.nodes()) == ([409] * 3, ["b", "q"])
    # A run that has read the state may remove `quick`, and make a `slow` of its own.
    assert written(3, base="b", slow="another") == 200
