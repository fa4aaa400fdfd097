"""Modules for the real providers, which come from a mirror on the disk."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil

from support.belay import Belay, Run
from support.waiting import PATIENCE

TERRAFORM = os.environ.get("BELAY_TERRAFORM") or "tofu"

# Each is the first argument of a provider's block.
SETTINGS = {
    "aws": "skip_credentials_validation = true\n skip_metadata_api_check = true\n",
    "restapi": "write_returns_object = true\n",
}


def use_mirror(belay: Belay) -> None:
    """Providers come from the mirror, as a user's own settings would say."""
    mirror = os.environ["BELAY_TEST_PROVIDERS"]
    settings = belay.folder / "terraformrc"
    settings.write_text(
        f'provider_installation {{\n filesystem_mirror {{\n path = "{mirror}"\n }}\n}}\n'
    )
    belay.env |= {"BELAY_TERRAFORM": TERRAFORM, "TF_CLI_CONFIG_FILE": str(settings)}


def providers(*names: str, settings: str = "") -> str:
    sources = "".join(
        f'{name} = {{ source = "registry.terraform.io/hashicorp/{name}" }}\n' for name in names
    )
    configured = SETTINGS.keys() & names
    blocks = "".join(f'provider "{it}" {{\n{SETTINGS[it]}{settings}\n}}\n' for it in configured)
    return f"terraform {{\n required_providers {{\n{sources}}}\n}}\n{blocks}"


def gate(*after: str) -> str:
    """With `-p fail=true`, fails once these resources have been changed."""
    return f"""
        variable "fail" {{ default = false }}
        resource "terraform_data" "gate" {{
          count      = var.fail ? 1 : 0
          depends_on = [{", ".join(after)}]
          provisioner "local-exec" {{ command = "echo planted; exit 1" }}
        }}
    """


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def module(belay: Belay, *texts: str) -> Path:
    return write(belay.folder / "module", {"main.tf": "\n".join(texts)})


def given(**variables: object) -> list[str]:
    return [word for name, value in variables.items() for word in ("-p", f"{name}={value}")]


def evict(belay: Belay, run: Run) -> None:
    """Ends the runner as an evicted pod ends: its processes, its disk and its name go."""
    processes = [psutil.Process(run.process.pid)]
    processes[0].suspend()
    for process in processes + processes[0].children(recursive=True):
        if process.is_running():
            process.kill()
    run.process.wait()
    is_local = belay.env["BELAY_STATE"] == str(belay.state)
    shutil.rmtree(f"{belay.state}.run" if is_local else belay.home / ".local/share/belay")
    belay.env["BELAY_HOST"] = f"runner-{len(belay.runs)}"
    belay.env["BELAY_LEASE_SECONDS"] = "2"


def plain(belay: Belay, folder: Path, *args: str) -> subprocess.CompletedProcess[str]:
    """Runs Terraform itself."""
    command = [TERRAFORM, *args, "-input=false", "-no-color"]
    return subprocess.run(
        command, cwd=folder, env=belay.env, timeout=PATIENCE, capture_output=True, text=True
    )
