"""ministack, the emulator that runs Lambda functions' Python code."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from support.waiting import free_port, is_listening, until


@contextlib.contextmanager
def ministack(folder: Path) -> Iterator[int]:
    assert shutil.which("ministack"), "ministack is not on PATH: run scripts/test"
    port = free_port()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
    }
    log = folder / "ministack.log"
    with log.open("w") as out:
        server = subprocess.Popen(["ministack"], env=env, cwd=folder, stdout=out, stderr=out)
    try:
        until(lambda: server.poll() is not None or is_listening(port), "ministack to listen")
        assert server.poll() is None, log.read_text()
        yield port
    finally:
        # Handlers run in its child processes.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(server.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        server.kill()
        server.wait()
