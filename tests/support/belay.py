"""Runs the real binary, with a home, a store and an AWS configuration of its own."""

import contextlib
import itertools
import json
import os
import sqlite3
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from support.waiting import PATIENCE, until

ROOT = Path(__file__).resolve().parents[2]
# The factor on AWS's lag, for belay and for the front before moto alike.
LAG = 0.05


def find_binary() -> Path:
    """The debug build, unless BELAY_TEST_BINARY names another, such as an earlier release."""
    if chosen := os.environ.get("BELAY_TEST_BINARY"):
        return Path(chosen).resolve(strict=True)
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    target = json.loads(subprocess.check_output(command, cwd=ROOT))["target_directory"]
    binary = Path(target, "debug", "belay")
    assert binary.exists(), f"{binary} is not built: run scripts/test"
    return binary


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    def says(self, *phrases: str) -> "Result":
        for phrase in phrases:
            assert phrase in self.out + self.err, f"no {phrase!r} in:\n{self.out}{self.err}"
        return self


@dataclass
class Run:
    """A belay that may still be running. It writes to files, so it never waits for a reader."""

    process: subprocess.Popen[bytes]
    out: Path
    err: Path

    def await_saying(self, phrase: str) -> None:
        until(lambda: phrase in self.err.read_text(), f"belay to say {phrase!r}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def finish(self, code: int | None = 0) -> Result:
        """Waits for the end, and requires the exit code unless that is None."""
        result = Result(self.process.wait(PATIENCE), self.out.read_text(), self.err.read_text())
        assert "panicked" not in result.err, result.err
        assert code in (None, result.code), (
            f"{self.process.args} exited {result.code}, not {code}:\n{result.out}{result.err}"
        )
        return result


class Belay:
    def __init__(self, binary: Path, folder: Path, endpoint: str) -> None:
        self.binary = binary
        self.folder = folder
        self.home = folder / "home"
        self.state = self.home / "state.db"
        self.transcripts = folder / "transcripts"
        self.home.mkdir()
        self.transcripts.mkdir()
        self.runs: list[Run] = []
        self.templates = itertools.count()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "BELAY_STATE": str(self.state),
            "BELAY_AWS_LAG": str(LAG),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
            # Nobody has its key. Reading the system's roots would be a third of a short run.
            "SSL_CERT_FILE": str(Path(__file__).with_name("nobody.crt")),
        }

    def start(self, *args: object, under: tuple[str, ...] = (), **streams: Any) -> Run:
        """`under` is a command that runs belay; `streams` replace stdin and the like."""
        out, err = (self.transcripts / f"{len(self.runs)}.{name}" for name in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [*under, str(self.binary), *map(str, args)],
                cwd=self.folder,
                env=self.env,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, **streams},
            )
        self.runs.append(Run(process, out, err))
        return self.runs[-1]

    def __call__(self, *args: object, code: int | None = 0, **streams: Any) -> Result:
        return self.start(*args, **streams).finish(code)

    def json(self, *args: object, code: int = 0) -> Any:
        return self(*args, "--json", code=code).json

    def source(self, template: dict[str, Any] | str | Path) -> Path:
        """A file for a template given as its text, as a whole or as just its resources."""
        if isinstance(template, Path):
            return template
        if isinstance(template, dict):
            whole = template if "Resources" in template else {"Resources": template}
            template = json.dumps(whole, indent=1)
        path = self.folder / f"template-{next(self.templates)}"
        path.write_text(template)
        return path

    def deploying(self, template: Any, *args: object, stack: str = "app", **how: Any) -> Run:
        return self.start("deploy", stack, self.source(template), "--yes", *args, **how)

    def deploy(self, template: Any, *args: object, stack: str = "app", code: int = 0) -> Result:
        return self.deploying(template, *args, stack=stack).finish(code)

    def plan(self, template: Any, *args: object, stack: str = "app", code: int = 0) -> Result:
        return self("plan", stack, self.source(template), *args, code=code)

    def changes(self, template: Any, *args: object) -> dict[str, Any]:
        plan = self.plan(template, "--json", *args).json
        return {change["logical_id"]: change for change in plan["changes"]}

    def destroy(self, *args: object, stack: str = "app", code: int = 0) -> Result:
        return self("destroy", stack, "--yes", *args, code=code)

    def show(self, stack: str = "app") -> Any:
        return self.json("show", stack)

    def orphans(self) -> dict[str, str]:
        return {orphan["logical_id"]: orphan["reason"] for orphan in self.json("orphans")}

    def sql(self, statement: str) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self.state)) as store:
            return store.execute(statement).fetchall()

    @contextlib.contextmanager
    def store_locked(self) -> Iterator[None]:
        with contextlib.closing(sqlite3.connect(self.state, PATIENCE)) as store:
            store.execute("BEGIN IMMEDIATE")
            yield

    def lose_state(self) -> None:
        for path in self.home.glob("state.db*"):
            if path.is_file():
                path.unlink()

    def files_holding(self, text: str) -> list[Path]:
        """Searches the store, the run folder, saved plans and all that belay has printed."""
        paths = [*self.home.rglob("*"), *self.transcripts.iterdir(), *self.folder.glob("plan*")]
        return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]

    def survivors(self) -> list[psutil.Process]:
        """The processes that this test started, however indirectly: they work in its folder."""
        found = psutil.process_iter(["cwd", "cmdline"])
        return [
            p for p in found if p.info["cwd"] and Path(p.info["cwd"]).is_relative_to(self.folder)
        ]

    def close(self) -> None:
        for run in self.runs:
            run.kill()

        def none_left() -> bool:
            survivors = self.survivors()
            for process in survivors:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not survivors

        until(none_left, "the test's processes to end")


def is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
