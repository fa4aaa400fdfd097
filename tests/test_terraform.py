"""Unchanged Terraform modules as transactions, run by the real binary."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.authorship import Scope
from support.belay import ROOT
from support.site import thing
from support.templates import file, resource, then_failing
from support.terraform import TERRAFORM, use_mirror, write
from support.waiting import PATIENCE, until

# Node N is the site's thing N.
CLUSTER = """
variable "site" { type = string }
variable "nodes" { type = number }
variable "image" { default = "1" }
variable "prefix" { default = "" }
resource "terraform_data" "node" {
  count            = var.nodes
  input            = { site = var.site, name = "${var.prefix}${count.index + 1}" }
  triggers_replace = var.image
  provisioner "local-exec" {
    command     = "sh ${abspath(path.module)}/scripts/thing.sh create"
    working_dir = self.input.site
    environment = { BELAY_LOGICAL_ID = self.input.name, VERSION = var.image }
  }
  provisioner "local-exec" {
    when        = destroy
    command     = "sh ${abspath(path.module)}/scripts/thing.sh delete"
    working_dir = self.input.site
    environment = { BELAY_LOGICAL_ID = self.input.name }
  }
}
output "size" { value = length(terraform_data.node) }
"""
FILES = """
terraform {
  required_providers {
    local  = { source = "registry.terraform.io/hashicorp/local" }
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}
variable "site" { type = string }
variable "names" { type = set(string) }
variable "check" { default = "true" }
resource "random_id" "cluster" { byte_length = 8 }
resource "local_file" "member" {
  for_each = var.names
  filename = "${var.site}/things/${each.key}"
  content  = random_id.cluster.hex
  provisioner "local-exec" { command = var.check }
}
"""


def is_record_of(record, name, _):
    """A node's file is named for its prefix and number, and any other file for its key."""
    number = name.lstrip("ab")
    node = f"terraform_data.node[{int(number) - 1}]" if number.isdigit() else None
    return record.logical_id in (name, node) or record.logical_id.endswith(f'["{name}"]')


@pytest.fixture(autouse=True)
def terraform(belay, site, invariants):
    use_mirror(belay)
    invariants.matchers[Scope("site")] = is_record_of
    belay.env["TF_VAR_site"] = str(site.folder)


@pytest.fixture
def cluster(site):
    script = (site.folder / "thing.sh").read_text()
    return write(site.folder / "module", {"main.tf": CLUSTER, "scripts/thing.sh": script})


def nodes(count):
    return "-p", f"nodes={count}"


def made(names, version="1"):
    return dict.fromkeys(names, version)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_example_leaves_no_process_when_a_node_fails_to_join(belay):
    def running():
        commands = [process.info["cmdline"] or [""] for process in psutil.process_iter(["cmdline"])]
        files = [Path(command[-1]) for command in commands if command[-1].endswith(".pid")]
        return {path.name for path in files if path.is_relative_to(belay.folder)}

    example = ROOT / "examples/terraform"
    before = contents(example)
    belay.deploy(example, *nodes(5), "-p", "failing_node=3", code=3).says("node 3 could not join")
    assert not running()
    belay.deploy(example, *nodes(2)).says("has written `node-1.pid`, `node-2.pid` in")
    belay("terraform", "export", "app").says("copy them beside your code")
    assert running() == {"node-1.pid", "node-2.pid"}
    belay.destroy()
    assert not running()
    assert contents(example) == before


def test_a_failed_node_takes_all_five_with_it_and_is_told_once(belay, site, cluster):
    site.fail("create-3")
    result = belay.deploy(cluster, *nodes(5), "--notify-command", "cat >>told", code=3)
    result.says("terraform_data.node[2]", "the create of 3 was told to fail")
    assert not site.things()
    assert "delete-3" in site.steps()
    [notice] = map(json.loads, (site.folder / "told").read_text().splitlines())
    assert (notice["outcome"], notice["orphans"]) == ("rolled-back", [])
    assert "terraform_data.node[2]" in notice["cause"]
    events = map(json.loads, belay("events", "app", "--json").out.splitlines())
    assert [it["status"] for it in events if it["logical_id"] == "terraform_data.node[2]"] == [
        "CREATE_IN_PROGRESS",
        "CREATE_FAILED",
        "DELETE_IN_PROGRESS",
        "DELETE_COMPLETE",
    ]
    assert not belay.orphans()


@pytest.mark.parametrize("retry", ["recover", "sweep"])
def test_a_node_that_cannot_be_destroyed_is_listed_until_it_is_gone(belay, site, cluster, retry):
    site.fail("create-3", "delete-3")
    belay.deploy(cluster, *nodes(5), code=4).says("the delete of 3 was told to fail")
    assert site.things() == made("3")
    assert belay.orphans() == {"terraform_data.node[2]": "delete-failed"}
    site.mend()
    belay(retry, "--yes", code=3 if retry == "recover" else 0)
    assert not site.things()
    assert not belay.orphans()


def test_dismissing_one_node_does_not_lose_track_of_another(belay, site, cluster, invariants):
    invariants.may_leave("1", "2", because="they are dismissed")
    site.fail("create-2", "delete-1", "delete-2")
    belay.deploy(cluster, *nodes(2), code=4)
    belay("recover", "app", "--skip", "Module", "--yes", code=4)
    first, second = belay.orphans()
    belay("orphans", "dismiss", "app", first, "--yes", code=1).says(second)
    belay("orphans", "dismiss", "app", first, second, "--yes")
    assert not belay.orphans()
    assert site.things() == made("12")


def test_failed_growth_leaves_the_first_two_untouched(belay, site, cluster):
    belay.deploy(cluster, *nodes(2))
    before = belay.show()
    site.steps()
    site.fail("create-4")
    belay.deploy(cluster, *nodes(5), code=3)
    assert site.things() == made("12")
    assert sorted(site.steps()) == ["create-3", "create-5", "delete-3", "delete-4", "delete-5"]
    after = belay.show()
    assert (after["resources"], after["outputs"]) == (before["resources"], before["outputs"])
    belay.plan(cluster, *nodes(2), "--check")


@pytest.mark.parametrize("victims", ["belay", "both"])
@pytest.mark.parametrize("way", ["back", "forward"])
def test_recovery_after_a_kill_loses_no_node(belay, site, cluster, victims, way):
    site.hold("create-3")
    run = belay.deploying(cluster, *nodes(3))
    provisioner = psutil.Process(site.await_step("create-3"))
    until(lambda: run.err.read_text().count("CREATE_COMPLETE") == 2, "the other nodes to join")
    [applying] = [it for it in provisioner.parents() if it.name() == Path(TERRAFORM).name]
    run.kill()
    if victims == "both":
        applying.send_signal(signal.SIGKILL)
    if way == "back":
        belay("recover", "--rollback", "--yes", code=3)
        assert not site.things()
    else:
        recovery = belay.start("recover", "--yes")
        until(lambda: "delete-3" in (site.folder / "log").read_text(), "the half-made node to go")
        site.release()
        recovery.finish()
        assert site.things() == made("123")
        belay.plan(cluster, *nodes(3), "--check")
    assert not belay.orphans()
    assert not belay.survivors()


@pytest.mark.slow
def test_real_providers_go_through_a_whole_life_without_the_source(belay, site):
    module = write(site.folder / "module", {"main.tf": FILES})
    before = contents(module)
    belay.deploy(module, "-p", 'names=["a", "b"]')
    serial, token = belay.show()["serial"], site.things()["a"]
    belay.deploy(module, "-p", 'names=["b", "c"]')
    assert site.things() == made("bc", token)
    belay.deploy(module, "-p", 'names=["c", "d"]', "-p", "check=false", code=3)
    assert site.things() == made("bc", token)
    assert contents(module) == before
    shutil.rmtree(module)
    belay("rollback", "app", "--to", serial, "--yes")
    assert site.things() == made("ab", token)
    belay.destroy()
    assert not site.things()


def test_two_modules_and_a_file_roll_back_together(belay, site, cluster):
    def template(count):
        def module(**variables):
            return resource("Belay::Terraform::Module", Source="module", Variables=variables)

        return {
            "First": module(nodes=count, prefix="a"),
            "Second": module(nodes={"Fn::GetAtt": ["First", "size"]}, prefix="b"),
            "Size": file("size", {"Fn::Sub": "${Second.size}"}),
        }

    belay.deploy(template(1))
    site.steps()
    belay.deploy(then_failing(template(2)), code=3).says("planted failure")
    assert site.steps() == ["create-a2", "create-b2", "delete-b2", "delete-a2"]
    assert site.things() == made(["a1", "b1"])
    assert (site.folder / "size").read_text() == "1"


def test_an_addition_outlasts_what_the_failed_update_built_on_it(belay, site, cluster):
    def module(count):
        return resource("Belay::Terraform::Module", Source="module", Variables={"nodes": count})

    belay.deploy({"Nodes": module(1)})
    site.steps()
    site.fail("create-User")
    belay.deploy({"Nodes": module(2), "User": thing(DependsOn="Nodes")}, code=3)
    assert site.steps() == ["create-2", "delete-User", "delete-2"]


def test_an_addition_that_cannot_be_destroyed_is_retried_alone(belay, site, cluster):
    belay.deploy(cluster, *nodes(1))
    site.fail("create-2", "delete-2")
    belay.deploy(cluster, *nodes(2), code=4).says("the delete of 2 was told to fail")
    site.mend()
    belay("recover", "--yes", code=3)
    assert site.things() == made("1")
    assert not belay.orphans()


def test_a_node_that_outlives_its_removal_is_an_orphan_that_a_sweep_deletes(belay, site, cluster):
    belay.deploy(cluster, *nodes(2)).says("2 created")
    site.fail("delete-2")
    belay.deploy(cluster, *nodes(1), code=4)
    assert belay.orphans() == {"terraform_data.node[1]": "delete-failed"}
    belay("sweep", "--yes", code=4)
    site.mend()
    belay("sweep", "--yes")
    assert site.things() == made("1")
    assert not belay.orphans()
    belay.plan(cluster, *nodes(1), "--check")


def test_a_saved_plan_applies_what_was_shown_once(belay, site, cluster):
    belay.plan(cluster, *nodes(2), "--out", "plan").says("+ create terraform_data.node[1]")
    assert not site.things()
    shutil.rmtree(cluster)
    del belay.env["TF_VAR_site"]
    belay("apply", "plan")
    assert site.things() == made("12")
    site.steps()
    belay("apply", "plan", code=1)
    assert not site.steps()


def test_a_replacement_needs_consent_to_lose_data(belay, site, cluster):
    belay.deploy(cluster, *nodes(1))
    new = *nodes(1), "-p", "image=2"
    belay.deploy(cluster, *new, code=1).says("loses-data", "--allow-data-loss")
    assert site.things() == made("1")
    belay.deploy(cluster, *new, "--allow-data-loss")
    assert site.things() == made("1", "2")


def test_variables_keep_their_types_and_sensitive_ones_are_nowhere_in_clear(
    belay, site, invariants
):
    invariants.may_leave("1", because="the module has no provisioner that would remove it")
    secrets = {"flag": "s3cret-of-flag", "shell": "s3cret-of-shell", "file": "s3cret-of-file"}
    main = "".join(f'variable "{name}" {{ sensitive = true }}\n' for name in secrets)
    main += """
        variable "site" {}
        variable "ports" { type = map(number) }
        variable "code" { default = 0 }
        locals { all = "${var.flag} ${var.shell} ${var.file}" }
        module "child" {
          source = "../child"
          text   = local.all
          path   = "${var.site}/things/${var.code}"
          code   = var.code
        }
        output "ports" { value = var.ports }
        output "all" {
          value     = local.all
          sensitive = true
        }
    """
    child = """
        variable "text" {}
        variable "path" {}
        variable "code" {}
        resource "terraform_data" "login" {
          for_each = toset(["0", tostring(var.code)])
          input    = var.text
          provisioner "local-exec" {
            command = "printf %s '${self.output}' | tee ${var.path}; exit ${var.code}"
          }
        }
    """
    values = f'file = "{secrets["file"]}"\nports = {{ api = 1 }}\n'
    write(site.folder, {"child/main.tf": child})
    module = write(site.folder / "module", {"main.tf": main, "terraform.tfvars": values})
    belay.env["TF_VAR_shell"] = secrets["shell"]
    given = "-p", f"flag={secrets['flag']}", "-p", "ports={ api = 6443 }"
    belay.deploy(module, *given)
    assert site.things() == {"0": " ".join(secrets.values())}
    assert belay.show()["outputs"]["ports"] == {"api": 6443}
    belay.plan(module, *given, "-p", "code=1", "--out", "plan", "--json")
    belay("apply", "plan", code=3)
    for command in (["show"], ["events"], ["history"], ["state", "pull"]):
        belay(*command, "app")
        belay(*command, "app", "--json")
    for path in [*belay.home.rglob("*"), *belay.transcripts.iterdir(), site.folder / "plan"]:
        assert not path.is_file() or b"s3cret-of" not in path.read_bytes(), path


@pytest.fixture
def plain(belay, cluster):
    """Runs Terraform itself, as the module's owners did before."""

    def run(*args):
        command = [TERRAFORM, *args, "-input=false"]
        subprocess.run(command, cwd=cluster, env=belay.env, timeout=PATIENCE, check=True)

    return run


@pytest.mark.parametrize(
    ("wrong", "foretold", "code"),
    [(nodes(1), "delete", 3), ((*nodes(2), "-p", "image=2"), "replace", 4)],
    ids=["too few", "another image"],
)
def test_a_rollback_spares_what_was_adopted_with_the_wrong_variables(
    belay, site, cluster, plain, wrong, foretold, code
):
    plain("apply", "-auto-approve", "-var=nodes=2")
    adopted = belay("terraform", "adopt", "app", cluster, *wrong, "--yes")
    adopted.says("does not match", f"{foretold} terraform_data.node[1]")
    site.steps()
    site.fail("create-3")
    belay.deploy(cluster, *nodes(3), "--reset-parameter", "image", code=code)
    assert site.steps() == ["delete-3"]
    belay.deploy(cluster, *nodes(2), "--reset-parameter", "image")
    assert (site.things(), site.steps()) == (made("12"), [])


def test_existing_state_is_refused_then_adopted_then_handed_back(
    belay, site, cluster, plain, invariants
):
    invariants.may_leave("1", "2", "3", because="they are handed back to Terraform")
    write(cluster, {"backend.tf": 'terraform {\n backend "local" { path = "own.tfstate" }\n}\n'})
    plain("init")
    plain("apply", "-auto-approve", "-var=nodes=2")
    site.steps()
    before = contents(cluster)
    belay.deploy(cluster, *nodes(2), code=1).says("belay terraform adopt app")
    belay("terraform", "adopt", "app", cluster, *nodes(2), "--yes")
    belay.deploy(cluster, *nodes(3))
    assert contents(cluster) == before

    export = "terraform", "export", "app", "--out", cluster / "own.tfstate", "--release", "--yes"
    belay(*export, code=1)
    assert contents(cluster) == before
    (cluster / "own.tfstate").unlink()
    belay(*export)
    assert belay.json("list") == []
    assert not belay.orphans()
    plain("plan", "-detailed-exitcode", "-var=nodes=3")
    assert site.steps() == ["create-3"]


@pytest.mark.parametrize(
    ("main", "program", "phrases"),
    [
        ("", "no-such-program", ["cannot find `no-such-program`"]),
        ('module "child" { source = "./absent" }', TERRAFORM, ["Unreadable module directory"]),
        ('resource "terraform_data" "a" {\n', TERRAFORM, ["Unclosed configuration", "line 1"]),
        ('output "a" { value = var.absent }', TERRAFORM, ["undeclared input variable", "line 1"]),
    ],
    ids=["no binary", "failed init", "invalid syntax", "invalid reference"],
)
def test_what_terraform_cannot_run_is_refused_in_its_words(belay, site, main, program, phrases):
    module = write(site.folder / "module", {"main.tf": main})
    belay.env["BELAY_TERRAFORM"] = program
    belay("validate", module, code=1).says(*phrases)
    belay.deploy(module, code=1).says(*phrases)
    assert belay.json("list") == []
