"""A program in Docker's place, which notes how it was run."""

import json
import sys
from pathlib import Path

SCRIPT = """#!{python}
import json, os, sys
arguments = sys.argv[1:]
with open({log!r}, "a") as log:
    print(json.dumps([arguments, os.getcwd(), sys.stdin.read()]), file=log)
if arguments[0] == "inspect":
    print("sha256:" + "ab" * 32)
    sys.exit("--format" not in arguments)
"""


class Docker:
    def __init__(self, belay) -> None:
        self.log, program = belay.folder / "docker.log", belay.folder / "docker"
        self.log.touch()
        program.write_text(SCRIPT.format(python=sys.executable, log=str(self.log)))
        program.chmod(0o755)
        belay.env["CDK_DOCKER"] = str(program)

    def runs(self) -> dict[str, tuple[list[str], Path, str]]:
        """By command: its other arguments, its folder and its input."""
        runs = map(json.loads, self.log.read_text().splitlines())
        return {words[0]: (words[1:], Path(folder), given) for words, folder, given in runs}
