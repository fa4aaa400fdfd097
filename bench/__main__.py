import argparse
import subprocess

from bench.apps import apps
from bench.beside import limits, opentofu
from bench.bucket import bucket
from bench.modules import modules
from bench.scale import scale
from bench.servers import servers


def sets(_rounds: int) -> None:
    # With the CLI's package, the dependencies have the features that they were built with for it.
    command = "cargo bench --quiet -p belay-cli -p belay-engine --bench rollout --"
    for accounts in ("100", "300", "1000"):
        subprocess.run([*command.split(), accounts], check=True)


SUITES = {
    suite.__name__: suite
    for suite in (opentofu, modules, apps, bucket, limits, scale, sets, servers)
}

parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints medians, as Markdown.")
parser.add_argument(
    "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default"
)
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
if unknown := set(arguments.suites) - SUITES.keys():
    parser.error(f"there is no suite {unknown.pop()}")
for name in arguments.suites or SUITES:
    SUITES[name](arguments.rounds)
