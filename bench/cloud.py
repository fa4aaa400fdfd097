"""moto, behind a proxy that adds latency, counts calls and can limit their rate."""

import http.client
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.waiting import free_port, is_listening, until

THROTTLED = b'{"__type": "ThrottlingException", "message": "Rate exceeded"}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Cloud"

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        due = time.monotonic() + self.server.latency
        status, headers, reply = 400, {"content-type": "application/x-amz-json-1.1"}, THROTTLED
        if self.server.admit(self.command):
            status, headers, reply = self.server.forward(
                self.command, self.path, dict(self.headers), body
            )
        time.sleep(max(0, due - time.monotonic()))
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = answer


class Cloud(ThreadingHTTPServer):
    """A call takes `latency` seconds, or as long as moto does if that is more."""

    request_queue_size = 512
    daemon_threads = True

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.configure(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def configure(self, latency: float, rate: float | None = None) -> None:
        """`rate` is in calls a second, with a burst of one second's worth."""
        self.latency, self.rate = latency, rate
        self.calls = self.writes = self.throttles = 0
        self.tokens, self.filled = rate or 0.0, time.monotonic()

    def admit(self, method: str) -> bool:
        with self.lock:
            self.calls += 1
            self.writes += method == "PUT"
            if self.rate is None:
                return True
            now = time.monotonic()
            self.tokens, self.filled = (
                min(self.rate, self.tokens + (now - self.filled) * self.rate),
                now,
            )
            is_admitted = self.tokens >= 1
            self.tokens -= is_admitted
            self.throttles += not is_admitted
            return is_admitted

    def forward(
        self, method: str, path: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, dict[str, str], bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that has finished hangs up as it likes."""


@contextmanager
def cloud() -> Iterator[Cloud]:
    port, quiet = free_port(), subprocess.DEVNULL
    moto = subprocess.Popen(
        ["moto_server", "-H", "127.0.0.1", "-p", str(port)], stdout=quiet, stderr=quiet
    )
    try:
        until(lambda: is_listening(port), "moto to listen")
        with Cloud(port) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            yield proxy
    finally:
        moto.kill()
        moto.wait()
