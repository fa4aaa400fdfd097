"""How belay's own work grows with a stack. No cloud is involved."""

import contextlib
import sqlite3
from collections.abc import Iterator

from bench import stacks
from bench.measure import Cost, median, table
from bench.tools import BINARY, Belay

SIZES = (5_000, 50_000)
STEPS = ("plan", "deploy", "roll back", "destroy")


def life(size: int, shape: str) -> list[Cost]:
    tool = Belay(stacks.values(size, shape))
    costs = [tool.plan(), tool.deploy()]
    # Every value changes, and then the last step fails.
    doomed = stacks.values(size, shape, "2")
    failing = {"Create": "exit 1", "Delete": ":"}
    doomed.resources["Last"] = {
        "Type": "Belay::Exec::Command",
        "Properties": failing,
        "DependsOn": [*doomed.resources],
    }
    tool.write(doomed)
    return [*costs, tool.deploy(code=3), tool.destroy()]


def growth(rounds: int) -> Iterator[list[str]]:
    for shape in ("wide", "chained", "layered"):
        small, large = (
            [*map(median, zip(*(life(size, shape) for _ in range(rounds)), strict=True))]
            for size in SIZES
        )
        cells = [
            f"{b.wall:.2f} s ({b.wall / a.wall:.1f}x), {b.mebibytes:.0f} MiB"
            for a, b in zip(small, large, strict=True)
        ]
        yield [shape, *cells]


def rows_written(size: int) -> int:
    """By a deployment that changes one resource, as triggers count them."""
    stack = stacks.values(size)
    tool = Belay(stack)
    tool.deploy()
    with contextlib.closing(
        sqlite3.connect(tool.folder / "state.db", isolation_level=None)
    ) as store:
        names = [
            name for (name,) in store.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        ]
        store.execute("CREATE TABLE written (name)")
        for name in names:
            for verb in ("INSERT", "UPDATE", "DELETE"):
                store.execute(
                    f"CREATE TRIGGER {name}_{verb} AFTER {verb} ON {name} "
                    "BEGIN INSERT INTO written VALUES (1); END"
                )
        stack.resources["V0"]["Properties"]["Value"] = "2"
        tool.write(stack)
        tool.deploy()
        return int(store.execute("SELECT count(*) FROM written").fetchone()[0])


def scale(rounds: int) -> None:
    print(f"\nAt {SIZES[1]:,} resources, with the ratio to {SIZES[0]:,}.")
    table(["Shape", *STEPS], growth(rounds))
    tool = Belay(stacks.mixed(1))
    validate = median(tool.run(BINARY, "validate", "app.json") for _ in range(21))
    rows = [f"{rows_written(size)} among {size:,}" for size in SIZES]
    table(
        ["Measure", "Result"],
        [
            ["rows written for one change", ", ".join(rows)],
            ["validate, 6 resources", f"{validate.wall * 1000:.1f} ms"],
        ],
    )
