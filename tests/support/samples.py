"""Stores and moto's parameters as text, for the samples in tests/fixtures."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from support.authorship import Scope
from support.cloud import Cloud
from support.templates import parameter

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
# A sample's commands belong to the host of this name, which any machine can claim to be.
SAMPLE_ENV = {"BELAY_KEY": "5a" * 32, "BELAY_HOST": "sample"}
HOME = ("123456789012", "us-east-1")
MEMBERS = [("111111111111", "us-east-1"), ("111111111111", "eu-west-1")]
# The instances of the atomic rollout, in the order of their turns.
FLEET = [("111111111111", "us-east-1"), ("222222222222", "us-east-1")]
# The instances of `node` are files in HOME.
MODULE = """
terraform {
  required_providers {
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}
variable "nodes" { type = number }
variable "check" { default = "true" }
resource "random_id" "cluster" { byte_length = 8 }
resource "terraform_data" "node" {
  count = var.nodes
  input = random_id.cluster.hex
  provisioner "local-exec" { command = "echo ${self.input} >~/node-${count.index}; ${var.check}" }
  provisioner "local-exec" {
    when    = destroy
    command = "rm -f ~/node-${count.index}"
  }
}
output "cluster" { value = random_id.cluster.hex }
"""


def versioned(name: str, version: int) -> dict[str, Any]:
    """Version 2 updates one parameter, replaces one, removes one and adds one."""
    resources = {
        "Updated": parameter(f"/{name}/updated", str(version)),
        "Replaced": parameter(f"/{name}/v{version}"),
    }
    only = "Removed" if version == 1 else "Added"
    return resources | {only: parameter(f"/{name}/{only.lower()}")}


def made_by(resources: dict[str, Any]) -> dict[str, str]:
    """What `Cloud.parameters` gives once these parameters exist."""
    return {each["Properties"]["Name"]: each["Properties"]["Value"] for each in resources.values()}


def dump_store(path: Path) -> str:
    with contextlib.closing(sqlite3.connect(path)) as store:
        header = [
            f"PRAGMA {name} = {store.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("journal_mode", "application_id", "user_version")
        ]
        return "\n".join([*header, *store.iterdump(), ""])


def load_store(path: Path, dump: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.executescript(dump)


def dump_cloud(cloud: Cloud, *spots: tuple[str, str]) -> dict[str, Any]:
    """The parameters in each spot, with the tags that say whose they are."""
    return {
        " ".join(spot): [
            {"Name": name, "Value": value, "Tags": tags["TagList"]}
            for name, (value, tags) in cloud.at(*spot).in_ssm()
        ]
        for spot in spots
    }


def load_cloud(cloud: Cloud, dump: dict[str, Any]) -> None:
    """The parameters count as belay's work, since an earlier belay made them."""
    assert cloud.authorship
    for spot, parameters in dump.items():
        with cloud.authorship.writing("belay", Scope("ssm", *spot.split())):
            for each in parameters:
                cloud.at(*spot.split()).ssm.put_parameter(Type="String", **each)
