"""belay and OpenTofu, each with one stack in a folder of its own."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from bench.measure import Cost, run
from bench.stacks import Stack

BINARY = os.environ.get("BELAY_BINARY", "belay")


class Tool:
    def __init__(self) -> None:
        self.home = tempfile.TemporaryDirectory()
        self.folder = Path(self.home.name)
        self.environment = {
            **os.environ,
            "HOME": self.home.name,
            "BELAY_STATE": str(self.folder / "state.db"),
        }

    def run(self, *command: object, code: int = 0) -> Cost:
        return run(command, self.folder, self.environment, code)


class Belay(Tool):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.write(stack)

    def write(self, stack: Stack) -> None:
        (self.folder / "app.json").write_text(json.dumps({"Resources": stack.resources}))

    def plan(self) -> Cost:
        return self.run(BINARY, "plan", "app", "app.json")

    def deploy(self, code: int = 0) -> Cost:
        return self.run(BINARY, "deploy", "app", "app.json", "--yes", code=code)

    def destroy(self) -> Cost:
        return self.run(BINARY, "destroy", "app", "--yes")


class Tofu(Tool):
    FLAGS = ("-auto-approve", "-parallelism=64", "-no-color")

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        aws: dict[str, object] = {"s3_use_path_style": True, "skip_metadata_api_check": True}
        # It puts the account before the endpoint's host for S3 Control, and no such name resolves.
        aws["http_proxy"] = os.environ["AWS_ENDPOINT_URL"]
        module = {"resource": stack.terraform} | (
            {"provider": {"aws": aws}} if stack.latency else {}
        )
        (self.folder / "main.tf.json").write_text(json.dumps(module, indent=1))
        # conda-forge puts providers beside the `bin` that holds tofu.
        plugins = Path(shutil.which("tofu") or "tofu").parents[1] / "plugins"
        host = next(plugins.glob("*/hashicorp/aws")).parents[1].name
        if stack.latency:
            needed = {
                "terraform": {"required_providers": {"aws": {"source": f"{host}/hashicorp/aws"}}}
            }
            (self.folder / "providers.tf.json").write_text(json.dumps(needed))
        self.run("tofu", "init", f"-plugin-dir={plugins}")

    def deploy(self) -> Cost:
        return self.run("tofu", "apply", *self.FLAGS)

    def destroy(self) -> Cost:
        return self.run("tofu", "destroy", *self.FLAGS)
