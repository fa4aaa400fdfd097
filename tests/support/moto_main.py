"""moto's own server, without the work that it would repeat for every request."""

import functools
import gc
import logging

import moto.backends
import moto.core.responses
import moto.server

if __name__ == "__main__":
    # moto lists its own folder, and the methods of a class, to route each request.
    modules = list(moto.backends.list_of_moto_modules())
    moto.backends.list_of_moto_modules = lambda: modules
    responses = moto.core.responses
    responses.method_names_from_class = functools.cache(responses.method_names_from_class)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # The services' models are large, and every full collection would walk them.
    gc.set_threshold(50_000, 20, 100)
    moto.server.main()
