"""Tries belay in a real AWS account, cleans up, and writes a report that is fit to share.

It runs the conformance suite on 14 resource types, and takes the stacks in scripts/account/
through their lives. All is named `belay-check-*` or `conformance-*`, and none of it is public.
Use a spare account, with credentials that may do anything there.
"""

import argparse
import json
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REFUSED = 2
ROLLED_BACK = 3
# What a report must not tell about its account.
PRIVATE = [
    (r"(:(?:assumed-role|user|federated-user)/)[^\s\"'`]+", r"\1CALLER"),
    (r"\b\d{12}\b", "ACCOUNT"),
    (r"\b(?:AKIA|ASIA|AROA|AIDA)[A-Z0-9]{12,}", "KEY"),
    (r"(Encoded authorization failure message: |X-Amz-[\w-]+=)[^\s&\"]+", r"\1HIDDEN"),
    (re.escape(str(Path.home())), "~"),
]


@dataclass
class Finding:
    name: str
    seconds: int = 0
    failure: str | None = None
    left: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failure and not self.left


class StepFailedError(Exception):
    pass


@dataclass
class Stack:
    belay: Path
    state: Path
    name: str
    template: Path

    def run(self, *args: object, code: int = 0) -> str:
        words = [*map(str, args), "--state", str(self.state)]
        # In a session of its own, belay finishes its step when Ctrl-C stops the check.
        process = subprocess.Popen(
            [self.belay, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            out, err = process.communicate()
        except KeyboardInterrupt:
            process.terminate()
            process.communicate()
            raise
        if process.returncode != code:
            raise StepFailedError(f"`{words[0]}` exited {process.returncode}:\n{out}{err}")
        return out

    def at(self, command: str, version: int, *more: str, code: int = 0) -> str:
        given = ("-p", f"Version={version}")
        return self.run(command, self.name, self.template, *given, *more, code=code)

    def live(self) -> None:
        """Each template's third version ends in a failure."""
        for version in (1, 2):
            self.at("deploy", version, "--yes")
            self.at("plan", version, "--check")
            self.run("drift", self.name)
        self.at("deploy", 3, "--yes", code=ROLLED_BACK)
        self.run("drift", self.name)

    def clean_up(self) -> list[str]:
        if not self.state.exists():
            return []
        try:
            self.run("destroy", self.name, "--yes")
            orphans = json.loads(self.run("orphans", "--stack", self.name, "--json"))
        except StepFailedError as error:
            return [str(error)]
        return [f"{it['type']} {it['physical_id']}" for it in orphans]

    def check(self) -> Finding:
        started, finding = time.monotonic(), Finding(f"stack {self.template.stem}")
        try:
            self.live()
        except StepFailedError as error:
            finding.failure = str(error)
        except KeyboardInterrupt:
            finding.failure = "interrupted"
        finding.left = self.clean_up()
        finding.seconds = round(time.monotonic() - started)
        return finding


def conformance(program: Path, account: str, prefix: str) -> tuple[str, list[Finding]]:
    """The region and the findings. Ends the check if the credentials are not the account's."""
    process = subprocess.Popen([program, account, prefix], stdout=subprocess.PIPE, text=True)
    try:
        out, _ = process.communicate()
    except KeyboardInterrupt:
        # The suite gets the terminal's signal too, and cleans up.
        out, _ = process.communicate()
    if process.returncode == REFUSED or not out:
        sys.exit(REFUSED)
    place, *rows = map(json.loads, out.splitlines())
    findings = sorted((Finding(**row) for row in rows), key=lambda finding: finding.name)
    if process.returncode and all(finding.passed for finding in findings):
        findings.append(Finding("conformance", failure=f"it exited {process.returncode}"))
    return place["region"], findings


def report(heading: str, findings: list[Finding]) -> str:
    lines = [f"# {heading}", "", "| Check | Result | Seconds |", "|---|---|---|"]
    for it in findings:
        lines.append(f"| {it.name} | {'passed' if it.passed else 'FAILED'} | {it.seconds} |")
    for it in findings:
        if not it.passed:
            details = [it.failure or "", *(f"May be left: {thing}" for thing in it.left)]
            lines += ["", f"## {it.name}", "", "````text", *filter(None, details), "````"]
    text = "\n".join(lines) + "\n"
    for pattern, replacement in PRIVATE:
        text = re.sub(pattern, replacement, text)
    return text


def account_id(text: str) -> str:
    if not re.fullmatch(r"\d{12}", text):
        raise argparse.ArgumentTypeError("an account's id has 12 digits")
    return text


def build() -> Path:
    command = ["cargo", "build", "--workspace", "--locked", "--bins", "--examples"]
    subprocess.run(command, cwd=ROOT, check=True)
    metadata = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    target = json.loads(subprocess.check_output(metadata, cwd=ROOT))["target_directory"]
    return Path(target, "debug")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-account", description=__doc__)
    parser.add_argument("--account", required=True, type=account_id, help="the account to use")
    parser.add_argument("--report", type=Path, default=Path("belay-report.md"))
    parser.add_argument("--built", type=Path, help="the folder of a debug build, to skip building")
    args = parser.parse_args()
    if not args.report.parent.is_dir():
        parser.error(f"the report's folder, {args.report.parent}, is not there")
    built = args.built or build()
    prefix = f"belay-check-{secrets.token_hex(4)}"

    region, findings = conformance(built / "examples" / "conformance", args.account, prefix)
    state = Path(tempfile.mkdtemp(prefix=prefix), "state.db")
    for template in sorted((ROOT / "scripts" / "account").glob("*.yaml")):
        if any(it.failure == "interrupted" for it in findings):
            break
        print(f"Checking the stack {template.stem}, with the store {state}", file=sys.stderr)
        stack = Stack(built / "belay", state, f"{prefix}-{template.stem}", template)
        findings.append(stack.check())

    version = subprocess.check_output([built / "belay", "--version"], text=True).strip()
    args.report.write_text(report(f"{version} in {region}, {time.strftime('%F')}", findings))
    print(f"{sum(it.passed for it in findings)} of {len(findings)} passed: see {args.report}")
    if any(it.left for it in findings):
        print(f"The report names what may be left. The stacks' store is {state}")
    else:
        shutil.rmtree(state.parent)
    return int(not all(it.passed for it in findings))


if __name__ == "__main__":
    sys.exit(main())
