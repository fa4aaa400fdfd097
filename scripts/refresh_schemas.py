#!/usr/bin/env python3
"""Regenerates crates/belay-schema/data from the installed cfn-lint package.

Needs cfn-lint in this Python and `zstd` on PATH. The same versions of the two give
the same bytes. The README that it writes beside the data describes the format.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

REGION = "us-east-1"
OUTPUT = Path(__file__).resolve().parent.parent / "crates" / "belay-schema" / "data"

# Loading a type decompresses part of one frame: larger frames pack better, load slower.
FRAME_BYTES = 256 * 1024

UNUSED_KEYWORDS = {
    "$comment",
    "$schema",
    "description",
    "documentationUrl",
    "examples",
    "resourceLink",
    "sourceUrl",
    "title",
    "typeConfiguration",
}
# Only these keywords lead to schemas. Elsewhere, "description" may be a name or data.
SCHEMA_MAPS = {"definitions", "dependencies", "patternProperties", "properties"}
SCHEMAS = {
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
}

README = """\
# AWS resource schemas

Written by `scripts/refresh_schemas.py` from cfn-lint {version} ({region}, {count} types).
They are AWS's schemas with cfn-lint's patches, less prose and permissions.
cfn-lint is copyright Amazon.com, Inc. or its affiliates, under MIT-0: see `LICENSE`.

| File | Holds |
|---|---|
| `schemas.jsonl.zst` | one schema a line, in independent frames; `zstdcat` reads it |
| `index.txt` | by type name: its frame's offset, then its start and end in that frame |
| `stateful.txt` | the types that hold data |
| `unprovisionable.txt` | the types that lack a create, read or delete handler |
"""


def strip(schema: Any) -> Any:
    """Returns a schema, or a list of them, without the keywords that belay ignores."""
    if isinstance(schema, list):
        return [strip(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in UNUSED_KEYWORDS}
    for key in kept.keys() & SCHEMAS:
        kept[key] = strip(kept[key])
    for key in kept.keys() & SCHEMA_MAPS:
        kept[key] = {name: strip(child) for name, child in kept[key].items()}
    return kept


def encode(resource: dict[str, Any]) -> bytes:
    schema = strip(resource)
    for holder in [*schema.get("handlers", {}).values(), schema.get("tagging", {})]:
        holder.pop("permissions", None)
    return json.dumps(schema, separators=(",", ":"), sort_keys=True).encode() + b"\n"


def frames(lines: dict[str, bytes]) -> Iterator[list[str]]:
    """Groups type names in order, so that a service's similar types share a frame."""
    names: list[str] = []
    size = 0
    for name in sorted(lines):
        if names and size + len(lines[name]) > FRAME_BYTES:
            yield names
            names, size = [], 0
        names.append(name)
        size += len(lines[name])
    yield names


def compress(data: bytes) -> bytes:
    command = ["zstd", "-19", "--single-thread", f"--stream-size={len(data)}", "-c"]
    done = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True)
    return done.stdout


def pack(lines: dict[str, bytes]) -> tuple[bytes, str]:
    """Returns the archive and its index."""
    archive = b""
    index = ""
    for names in frames(lines):
        frame = b""
        for name in names:
            start = len(frame)
            frame += lines[name]
            index += f"{name} {len(archive)} {start} {len(frame)}\n"
        archive += compress(frame)
    return archive, index


def main() -> None:
    try:
        package = metadata.distribution("cfn-lint")
    except metadata.PackageNotFoundError:
        sys.exit("error: cfn-lint is not installed\nhint: pip install cfn-lint")
    licence = package.read_text("licenses/LICENSE")
    if licence is None or not licence.startswith("MIT No Attribution"):
        sys.exit("error: this cfn-lint is not under MIT-0\nhint: review its licence")
    if shutil.which("zstd") is None:
        sys.exit("error: `zstd` is not on PATH\nhint: install the zstd package")

    def read(path: str) -> Any:
        return json.loads(Path(str(package.locate_file(f"cfnlint/data/{path}"))).read_bytes())

    lines = {
        name: encode(read(f"schemas/resources/{digest}.json"))
        for name, digest in read(f"schemas/providers/{REGION}.json").items()
    }
    stateful = read("AdditionalSpecs/StatefulResources.json")["ResourceTypes"]
    unprovisionable = [
        name
        for name in sorted(lines)
        if not json.loads(lines[name]).get("handlers", {}).keys() >= {"create", "read", "delete"}
    ]
    archive, index = pack(lines)
    readme = README.format(version=package.version, region=REGION, count=len(lines))
    files = {
        "schemas.jsonl.zst": archive,
        "index.txt": index.encode(),
        "stateful.txt": "".join(f"{name}\n" for name in sorted(stateful)).encode(),
        "unprovisionable.txt": "".join(f"{name}\n" for name in unprovisionable).encode(),
        "LICENSE": licence.encode(),
        "README.md": readme.encode(),
    }
    for name, content in files.items():
        (OUTPUT / name).write_bytes(content)
    print(f"{len(lines)} types in {len(archive)} bytes, from cfn-lint {package.version}")


if __name__ == "__main__":
    main()
