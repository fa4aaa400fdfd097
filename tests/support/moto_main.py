"""moto's own server, without the work that it would repeat for every request."""

import functools
import gc
import logging
import threading
from contextlib import nullcontext
from typing import Any

import moto.backends
import moto.core.responses
import moto.server
from werkzeug.serving import WSGIRequestHandler


def serve_iam_in_turn() -> None:
    """Calls that overlap share IAM's tables with no lock, and now and then one ends in a 500."""
    turn, serve = threading.Lock(), WSGIRequestHandler.run_wsgi

    def run_wsgi(handler: Any) -> None:
        is_iam = "/iam/aws4_request" in handler.headers.get("Authorization", "")
        with turn if is_iam else nullcontext():
            serve(handler)

    WSGIRequestHandler.run_wsgi = run_wsgi


if __name__ == "__main__":
    # moto lists its own folder, and the methods of a class, to route each request.
    modules = list(moto.backends.list_of_moto_modules())
    moto.backends.list_of_moto_modules = lambda: modules
    responses = moto.core.responses
    responses.method_names_from_class = functools.cache(responses.method_names_from_class)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # The services' models are large, and every full collection would walk them.
    gc.set_threshold(50_000, 20, 100)
    serve_iam_in_turn()
    moto.server.main()
