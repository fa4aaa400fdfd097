"""A module's resources that hold data go only with consent."""

import os

import pytest

from support.templates import command, resource

# No provider at hand stores data, so this passes Terraform's built-in type off as a bucket.
DISGUISE = """#!/bin/sh
state=../../../../../../../private/state/default/terraform.tfstate
rename() { [ ! -f $state ] || sed -i "s/$1/$2/g" $state; }
rename aws_s3_bucket terraform_data
said=$(%s "$@")
status=$?
rename terraform_data aws_s3_bucket
printf '%%s\\n' "$said" | sed s/terraform_data/aws_s3_bucket/g
exit $status
"""
BUCKETS = """
variable "n" { type = number }
# With a move, belay does not take the disguised block for one that has been removed.
moved {
  from = terraform_data.old
  to   = terraform_data.older
}
resource "terraform_data" "files" {
  count = var.n
  provisioner "local-exec" {
    when    = destroy
    command = "touch %s/deleted"
  }
}
"""


@pytest.fixture
def module(belay):
    binary = belay.folder / "disguised"
    binary.write_text(DISGUISE % (os.environ.get("BELAY_TERRAFORM") or "tofu"))
    binary.chmod(0o755)
    belay.env["BELAY_TERRAFORM"] = str(binary)
    (belay.folder / "module").mkdir()
    (belay.folder / "module/main.tf").write_text(BUCKETS % belay.folder)
    return belay.folder / "module"


def test_a_delete_after_the_commit_needs_consent(belay, module):
    belay.deploy(module, "-p", "n=1")
    belay.deploy(module, "-p", "n=0", code=1).says("aws_s3_bucket.files[0]", "with its data")
    assert not (belay.folder / "deleted").exists()
    belay.deploy(module, "-p", "n=0", "--allow-data-loss-for", "aws_s3_bucket.files[0]")
    assert (belay.folder / "deleted").exists()


def test_a_delete_that_no_plan_could_show_needs_consent_too(belay, module):
    def counting(n):
        variables = {"n": {"Fn::GetAtt": ["Count", "N"]}}
        return {
            "Count": command(Create=f'echo N={n} >"$BELAY_OUTPUT"', Delete=":"),
            "Files": resource("Belay::Terraform::Module", Source="module", Variables=variables),
        }

    belay.deploy(counting(1))
    belay.deploy(counting(0), code=3).says("aws_s3_bucket.files[0]", "--allow-data-loss")
    belay.deploy({"Count": counting(1)["Count"]}, code=1).says("with its data")
    assert not (belay.folder / "deleted").exists()
    belay.deploy(counting(0), "--allow-data-loss")
    assert (belay.folder / "deleted").exists()
