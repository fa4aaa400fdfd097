import socket
import time
from collections.abc import Callable

# Only a hung test gets this far, however loaded the machine is.
PATIENCE = 120


def until(condition: Callable[[], object], what: str) -> None:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"gave up waiting for {what}"
        # A look may cost a request, so a long wait looks less often.
        time.sleep(min(0.01 + waited / 5, 0.5))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
