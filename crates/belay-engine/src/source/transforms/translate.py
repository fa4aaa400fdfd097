"""Runs AWS's SAM translator for belay, which passes this text to `python -c`.

The request is JSON on stdin. Exit 0 comes with the template on stdout, 3 with a fault on each
line, and 4 says that the translator is not installed.
"""

import sys

# `-c` puts the working folder first, where a project may have a `json.py` of its own.
sys.path = [folder for folder in sys.path if folder]

import json  # noqa: E402
import logging  # noqa: E402
import signal  # noqa: E402
from typing import Any  # noqa: E402

LIMIT_IN_SECONDS = 300


class NoMorePolicies:
    """The translator has AWS's managed policies built in. Any other name stays as written."""

    def load(self) -> dict[str, str]:
        return {}


def main() -> int:
    signal.alarm(LIMIT_IN_SECONDS)
    logging.disable()
    request = json.load(sys.stdin.buffer)
    try:
        from samtranslator.model.exceptions import InvalidDocumentException
        from samtranslator.translator.transform import transform
    except ModuleNotFoundError:
        return 4
    template = json.loads(request["template"])
    for (*parents, key), location in request["locations"]:
        holder = template
        for parent in parents:
            holder = holder[parent]
        holder[key] = location
    policies: Any = NoMorePolicies()
    try:
        translated = transform(template, json.loads(request["parameters"]), policies)
    except InvalidDocumentException as error:
        for cause in error.causes:
            sys.stdout.buffer.write(" ".join(cause.message.split()).encode() + b"\n")
        return 3
    json.dump(translated, sys.stdout, separators=(",", ":"))
    return 0


sys.exit(main())
