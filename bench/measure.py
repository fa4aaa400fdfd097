"""Runs a command, and tells what it cost."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

# A child starts with its parent's peak memory, so it gets a small parent of its own.
SMALL_PARENT = """
import json, os, sys, time
began = time.perf_counter()
to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, used = os.wait4(child, 0)
wall, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
print(json.dumps([os.waitstatus_to_exitcode(status), wall, cpu, used.ru_maxrss / 1024]))
"""


@dataclass
class Cost:
    wall: float
    cpu: float
    mebibytes: float
    calls: float = 0


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def run(
    command: Sequence[object], folder: Path, environment: Mapping[str, str], code: int = 0
) -> Cost:
    """Its memory is that of its largest process, or of all together if that is ever more."""
    log, together = folder / "log", 0
    with log.open("w") as stderr:
        arguments = [sys.executable, "-IS", "-c", SMALL_PARENT, *map(str, command)]
        parent = subprocess.Popen(
            arguments, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=stderr
        )
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            ended, wall, cpu, peak = json.loads(parent.communicate(timeout=0.25)[0])
            break
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(parent.pid).children(recursive=True)
            together = max(together, sum(each.memory_info().rss for each in family))
    if ended != code:
        raise RuntimeError(f"{command} exited {ended}:\n{log.read_text()[-2000:]}")
    return Cost(wall, cpu, max(peak, together / 2**20))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
