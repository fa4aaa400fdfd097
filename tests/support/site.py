"""Things that commands make on the disk, whose steps a test can hold up or fail.

A step is named as in `create-A` or `delete-B`; `create-A-1` fails for version 1 only.
"""

import shutil
from pathlib import Path
from typing import Any

from support.templates import command
from support.waiting import until


def thing(version: object = 1, **keys: Any) -> dict[str, Any]:
    scripts = {"Create": "sh thing.sh create", "Delete": "sh thing.sh delete"}
    return command(Environment={"VERSION": str(version)}, **scripts, **keys)


def chain(names: str, version: object = 1) -> dict[str, Any]:
    """A thing for each letter, each waiting for the one before."""
    return {name: thing(version, DependsOn=list(names[:at][-1:])) for at, name in enumerate(names)}


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.copy(Path(__file__).with_name("thing.sh"), folder)
        for name in ("things", "begun", "hold", "fail"):
            (folder / name).mkdir()
        (folder / "log").touch()

    def things(self) -> dict[str, str]:
        return {path.name: path.read_text() for path in (self.folder / "things").iterdir()}

    def steps(self) -> list[str]:
        """The steps that have succeeded since this was last asked."""
        steps = (self.folder / "log").read_text().split()
        (self.folder / "log").write_text("")
        return steps

    def fail(self, *steps: str) -> None:
        for step in steps:
            (self.folder / "fail" / step).touch()

    def hold(self, *steps: str) -> None:
        for step in steps:
            (self.folder / "begun" / step).unlink(missing_ok=True)
            (self.folder / "hold" / step).touch()

    def await_step(self, step: str) -> int:
        """The id of the process that runs the step, once it has begun."""
        begun = self.folder / "begun" / step
        until(begun.exists, f"{step} to begin")
        return int(begun.read_text())

    def release(self, steps: str = "*") -> None:
        for path in (self.folder / "hold").glob(steps):
            path.unlink()

    def mend(self) -> None:
        for path in (self.folder / "fail").iterdir():
            path.unlink()
