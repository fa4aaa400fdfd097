"""The relay between Terraform and a provider of protocol 6: kills, signals and rollbacks."""

import signal
import subprocess
import threading

import psutil
import pytest

from support.loopback import Reply
from support.rest import Rest
from support.templates import resource
from support.terraform import (
    TERRAFORM,
    evict,
    gate,
    given,
    module,
    providers,
    use_mirror,
    write,
)
from support.waiting import PATIENCE, until


@pytest.fixture
def rest(belay, invariants):
    def is_record_of(record, name, _):
        return record.type == "restapi_object" and record.physical_id in (name, None)

    use_mirror(belay)
    with Rest() as rest:
        invariants.watch_other("rest", lambda: dict(rest.objects), is_record_of).pass_to("belay")
        yield rest
        rest.released.set()


def head(rest, *more):
    return providers("restapi", *more, settings=f'uri = "{rest.url}"')


def thing(name, value="1", more=""):
    return f"""
        resource "restapi_object" "{name}" {{
          ignore_server_additions = true
          path = "/things"
          data = jsonencode({{ name = "{name}", value = {value} }})
          {more}
        }}
    """


CHAIN = thing("a") + thing("b", "restapi_object.a.id") + thing("c", "restapi_object.b.id")


def hold_after(rest, change):
    """The change is made, and its caller waits for the answer."""
    made = threading.Event()

    def after(_):
        if rest.changes[-1] == change and not made.is_set():
            made.set()
            rest.released.wait(PATIENCE)

    rest.after = after
    return lambda: until(made.is_set, change)


@pytest.mark.parametrize(
    ("program", "store"), [("tofu", "sqlite"), ("terraform", "sqlite"), ("tofu", "s3")]
)
@pytest.mark.parametrize("way", ["forward", "back"])
def test_another_host_finishes_a_runner_that_died_with_its_disk(belay, rest, program, way):
    belay.env |= {"BELAY_TERRAFORM": program, "BELAY_LEASE_SECONDS": "2"}
    held = hold_after(rest, "POST c")
    run = belay.deploying(module(belay, head(rest), CHAIN))
    held()
    evict(belay, run)
    rest.released.set()
    belay("recover", "app", *["--rollback"] * (way == "back"), code=4)
    assert belay.orphans() == {"restapi_object.c": "in-doubt"}
    assert rest.names() == (["c"] if way == "back" else ["a", "b", "c", "c"])
    if way == "back":
        assert rest.changes[-2:] == ["DELETE b", "DELETE a"]
    assert not belay.survivors()


def test_an_update_that_got_no_answer_is_rolled_back(belay, rest):
    belay.env["BELAY_LEASE_SECONDS"] = "2"
    source = module(belay, head(rest), 'variable "v" {}', thing("a", "var.v"))
    belay.deploy(source, *given(v="old"))
    held = hold_after(rest, "PUT a")
    run = belay.deploying(source, *given(v="new"))
    held()
    evict(belay, run)
    rest.released.set()
    belay("recover", "app", "--rollback", code=3)
    assert (rest.values(), belay.orphans()) == ({"a": "old"}, {})


@pytest.mark.parametrize("victim", ["belay", "provider", "terraform"])
def test_a_create_in_flight_is_kept_or_in_doubt_whoever_is_killed(belay, rest, victim):
    held = hold_after(rest, "POST b")
    run = belay.deploying(module(belay, head(rest), CHAIN))
    held()
    family = psutil.Process(run.process.pid).children(recursive=True)
    if victim == "belay":
        run.kill()
        rest.released.set()
        run = belay.start("recover", "app")
    else:
        name = TERRAFORM if victim == "terraform" else "terraform-provider"
        [process] = [it for it in family if it.exe().rpartition("/")[2].startswith(name)]
        process.kill()
        psutil.wait_procs([process], timeout=1)
        rest.released.set()
    run.finish(0 if victim == "terraform" else 4)
    after = {"belay": "abbc", "provider": "b", "terraform": "abc"}
    assert "".join(rest.names()) == after[victim]
    assert belay.orphans() == ({} if victim == "terraform" else {"restapi_object.b": "in-doubt"})
    assert not belay.survivors()


def test_a_signal_starts_nothing_new_and_cancels_no_create(belay, rest):
    held = hold_after(rest, "POST b")
    run = belay.deploying(module(belay, head(rest), CHAIN))
    held()
    run.process.send_signal(signal.SIGTERM)
    until(lambda: any(belay.home.rglob("job/stopped")), "Terraform to be told")
    rest.released.set()
    run.finish(3)
    assert rest.changes == ["POST a", "POST b", "DELETE b", "DELETE a"]
    assert not belay.orphans()


def test_a_signal_starts_no_further_provisioner(belay, site):
    use_mirror(belay)
    nodes = f"""
        resource "terraform_data" "node" {{
          count = 30
          provisioner "local-exec" {{ command = "echo begun >>{site.folder}/log; exec sleep 600" }}
        }}
    """
    run = belay.deploying(module(belay, nodes))
    until(lambda: (site.folder / "log").read_text().count("begun") == 10, "ten nodes to begin")
    run.process.send_signal(signal.SIGTERM)
    run.finish(3)
    assert (len(site.steps()), belay.survivors()) == (10, [])


def looking_up(belay, answer):
    """`local.answer` is what the file says when Terraform plans."""
    (belay.folder / "answer").write_text(answer)
    return f'locals {{ answer = file("{belay.folder}/answer") }}'


@pytest.mark.parametrize("program", ["tofu", "terraform"])
def test_a_lookup_that_has_a_new_answer_does_not_bend_the_rollback(belay, rest, program):
    belay.env["BELAY_TERRAFORM"] = program
    things = [
        'resource "terraform_data" "copy" { input = local.answer }',
        thing("direct", "local.answer"),
        thing("copied", "terraform_data.copy.output"),
        thing("each", "each.key", 'for_each = toset(split(",", local.answer))'),
        thing("unreached", "local.answer", "depends_on = [terraform_data.gate]"),
        gate("restapi_object.direct", "restapi_object.copied", "restapi_object.each"),
    ]
    source = module(belay, head(rest), looking_up(belay, "x"), *things)
    belay.deploy(source)
    before = dict(rest.objects)
    looking_up(belay, "x,y")
    assert belay.deploy(source, *given(fail="true"), "--json", code=3).json["verified"]
    assert rest.objects == before
    assert "PUT unreached" not in rest.changes
    looking_up(belay, "x")
    belay.plan(source, "--check")


def test_what_a_provider_does_not_undo_is_reported(belay, rest):
    reading = thing("a", "var.v").replace("additions = true", "additions = false")
    source = module(belay, head(rest), 'variable "v" {}', reading, gate("restapi_object.a"))
    belay.deploy(source, *given(v="old"))
    rest.before = lambda request: (
        Reply(200, request.body) if request.method == "PUT" and b"old" in request.body else None
    )
    result = belay.deploy(source, *given(v="new", fail="true"), "--json", code=4)
    [difference] = result.json["differences"]
    assert (difference["logical_id"], difference["path"]) == ("restapi_object.a", ["data"])
    assert (rest.values(), result.json["verified"]) == ({"a": "new"}, False)


def test_a_dependent_follows_what_the_rollback_has_to_make_again(belay, rest):
    replaced = "lifecycle { replace_triggered_by = [terraform_data.image] }"
    things = thing("a", more=replaced) + thing("b", "restapi_object.a.id")
    image = 'variable "v" {}\nresource "terraform_data" "image" { input = var.v }'
    source = module(belay, head(rest), image, things, gate("restapi_object.b"))
    belay.deploy(source, *given(v=1))
    belay.deploy(source, *given(v=2, fail="true"), "--allow-data-loss", code=3)
    assert rest.objects[rest.values()["b"]]["name"] == "a"


def test_an_original_outlives_its_replacement_until_the_commit(belay, rest):
    first = """lifecycle {
        create_before_destroy = true
        replace_triggered_by  = [terraform_data.image]
    }"""
    follower = """resource "terraform_data" "follower" {
        lifecycle {
          create_before_destroy = true
          replace_triggered_by  = [restapi_object.a]
        }
    }
    output "follower" { value = terraform_data.follower.id }"""
    things = thing("a", more=first) + thing("b", "restapi_object.a.id") + follower
    image = 'variable "v" {}\nresource "terraform_data" "image" { input = var.v }'
    source = module(belay, head(rest), image, things, gate("restapi_object.b"))
    belay.deploy(source, *given(v=1))
    before, outputs = dict(rest.objects), belay.show()["outputs"]
    belay.deploy(source, *given(v=2, fail="true"), code=3).says("replace restapi_object.a")
    assert (rest.objects, belay.show()["outputs"]) == (before, outputs)
    rest.changes.clear()
    belay.deploy(source, *given(v=2))
    assert rest.changes == ["POST a", "PUT b", "DELETE a"]
    assert rest.objects[rest.values()["b"]]["name"] == "a"
    assert belay.show()["outputs"] != outputs


def test_each_configuration_of_a_provider_keeps_to_its_own_service(belay, rest):
    with Rest() as other:
        alias = f"""provider "restapi" {{
            alias                = "other"
            uri                  = "{other.url}"
            write_returns_object = true
        }}"""
        things = thing("a") + thing("b", more="provider = restapi.other")
        belay.deploy(module(belay, head(rest), alias, things))
        assert (rest.names(), other.names()) == (["a"], ["b"])
        belay.destroy()
        assert (rest.names(), other.names()) == ([], [])


def test_a_terraform_that_a_provisioner_runs_is_left_to_itself(belay, site):
    use_mirror(belay)
    file = 'resource "local_file" "f" {\n filename = "made"\n content = "x"\n}'
    inner = write(site.folder / "inner", {"main.tf": providers("local") + file})
    outer = f"""
        resource "local_file" "outer" {{
          filename = "{site.folder}/outer"
          content  = "x"
          provisioner "local-exec" {{
            working_dir = "{inner}"
            command     = "{TERRAFORM} init && {TERRAFORM} apply -auto-approve"
          }}
        }}
    """
    belay.deploy(module(belay, providers("local"), outer))
    assert (inner / "made").exists()
    assert [it["logical_id"] for it in belay.show()["resources"]][-1:] == ["local_file.outer"]


def test_an_action_is_shown_as_irreversible_and_no_rollback_repeats_it(belay, site):
    use_mirror(belay)
    belay.env["BELAY_TERRAFORM"] = "terraform"
    pool = f"""
        variable "size" {{ default = 1 }}
        action "local_command" "restart" {{
          config {{
            command   = "sh"
            arguments = ["-c", "echo restart-${{var.size}} >>{site.folder}/log"]
          }}
        }}
        resource "terraform_data" "pool" {{
          input = var.size
          lifecycle {{
            action_trigger {{
              events  = [after_update]
              actions = [action.local_command.restart]
            }}
          }}
        }}
    """
    source = module(belay, providers("local"), pool, gate("terraform_data.pool"))
    belay.deploy(source)
    result = belay.deploy(source, *given(size=2, fail="true"), "--json", code=3)
    result.says("action.local_command.restart (local_command) [irreversible]")
    assert (site.steps(), result.json["verified"]) == (["restart-2"], False)


def test_a_rollback_lifts_prevent_destroy_in_a_downloaded_module_and_a_destroy_does_not(belay):
    use_mirror(belay)
    database = 'resource "terraform_data" "db" {\n lifecycle { prevent_destroy = true }\n}'
    child = write(belay.folder / "child", {"main.tf": database})
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm child"
    subprocess.run(git, shell=True, cwd=child, check=True)
    call = f'variable "n" {{}}\nmodule "db" {{\n source = "git::file://{child}"\n count = var.n\n}}'
    source = module(belay, call, gate("module.db"))
    belay.deploy(source, *given(n=1))
    belay.deploy(source, *given(n=2, fail="true"), code=3)
    belay.destroy(code=None).says("prevent_destroy")
    assert "module.db[0].terraform_data.db" in str(belay.show()) + str(belay.orphans())


def test_no_other_workspace_acts_on_a_stack(belay):
    use_mirror(belay)
    source = module(belay, 'output "workspace" { value = terraform.workspace }')
    belay.env["TF_WORKSPACE"] = "prod"
    belay.deploy(source)
    del belay.env["TF_WORKSPACE"]
    belay.deploy(source, code=1).says("set TF_WORKSPACE=prod")
    assert belay.show()["outputs"] == {"workspace": "prod"}


def test_an_ephemeral_variable_is_asked_for_and_never_replayed(belay):
    use_mirror(belay)
    source = module(
        belay, 'variable "token" { ephemeral = true }\nresource "terraform_data" "a" {}'
    )
    belay.deploy(source, *given(token="token-of-monday"))
    belay.plan(source, code=1).says("set TF_VAR_token")
    belay.plan(source, *given(token="token-of-friday"), "--check")


def test_a_module_that_cannot_be_planned_yet_shows_what_it_may_delete(belay, site):
    use_mirror(belay)

    def template(n):
        count = {"Type": "Belay::Exec::Command", "Properties": {"Delete": ":"}}
        count["Properties"]["Create"] = f'echo N={n} >"$BELAY_OUTPUT"'
        variables = {"n": {"Fn::GetAtt": ["Count", "N"]}}
        properties = {"Source": "module", "Variables": variables}
        app = {"Type": "Belay::Terraform::Module", "Properties": properties}
        return {"Count": count, "App": app}

    nodes = 'variable "n" {}\nresource "terraform_data" "node" { count = var.n }'
    kept = 'resource "terraform_data" "kept" {}'
    module(belay, nodes, kept, 'resource "terraform_data" "database" {}')
    belay.deploy(template(2))
    module(belay, nodes, kept)
    parts = belay.changes(template(1), "--out", "plan")["App"]["parts"]
    assert {part["logical_id"]: part["action"] for part in parts} == {
        "terraform_data.database": "delete",
        "terraform_data.node[0]": "may-delete",
        "terraform_data.node[1]": "may-delete",
    }
    belay("apply", "plan")


def test_providers_that_the_users_settings_replace_are_refused(belay, rest):
    settings = belay.folder / "terraformrc"
    override = f'{{\n dev_overrides {{\n "hashicorp/other" = "{belay.folder}"\n }}'
    settings.write_text(settings.read_text().replace("{", override, 1))
    belay.deploy(module(belay, head(rest), thing("a")), code=1).says("dev_overrides")
    assert not rest.changes


def test_an_import_block_that_stays_does_not_cost_the_original(belay, rest):
    rest.objects["old"] = {"id": "old", "name": "a", "value": 1}
    imported = 'import {\n to = restapi_object.a\n id = "/things/old"\n}'
    image = 'variable "v" {}\nresource "terraform_data" "image" { input = var.v }'
    first = "lifecycle {\n create_before_destroy = true\n"
    first += "replace_triggered_by = [terraform_data.image]\n}"
    source = module(belay, head(rest), imported, image, thing("a", more=first))
    belay.deploy(source, *given(v=1))
    belay.deploy(source, *given(v=2), code=1).says("restapi_object.a", "loses-data")
    rest.before = lambda request: Reply(500) if request.method == "POST" else None
    belay.deploy(source, *given(v=2), "--allow-data-loss", code=4)
    assert list(rest.objects) == ["old"]


def test_a_module_is_undone_although_its_variable_was_made_again(belay, rest):
    network = """variable "v" {}
        resource "terraform_data" "vpc" { triggers_replace = var.v }
        output "id" { value = terraform_data.vpc.id }"""
    write(belay.folder / "network", {"main.tf": network})
    vpc = {"Fn::GetAtt": ["Network", "id"]}

    def template(v, *more, **variables):
        module(belay, head(rest), 'variable "vpc" {}', thing("service", "var.vpc"), *more)
        kind = "Belay::Terraform::Module"
        resources = {
            "Network": resource(kind, Source="network", Variables={"v": v}),
            "App": resource(kind, Source="module", Variables={"vpc": vpc, **variables}),
        }
        return {"Resources": resources, "Outputs": {"Vpc": {"Value": vpc}}}

    belay.deploy(template(1))
    added = thing("added"), gate("restapi_object.service", "restapi_object.added")
    belay.deploy(template(2, *added, fail=True), "--allow-data-loss", code=3)
    assert rest.values() == {"service": belay.show()["outputs"]["Vpc"]}


def elsewhere(other):
    return f"""provider "restapi" {{
        alias                = "two"
        uri                  = "{other.url}"
        write_returns_object = true
    }}"""


def test_a_rollback_leaves_a_namesake_under_another_alias_alone(belay, rest):
    with Rest() as other:
        things = thing("a", "var.v"), thing("b", '"precious"', "provider = restapi.two")
        parts = head(rest), elsewhere(other), 'variable "v" {}', *things, gate("restapi_object.a")
        belay.deploy(module(belay, *parts), *given(v="old"))
        assert rest.objects.keys() == other.objects.keys()
        belay.deploy(module(belay, *parts), *given(v="new", fail="true"), code=3)
        assert (rest.values(), other.changes) == ({"a": "old"}, ["POST b"])


def test_a_recovered_instance_keeps_its_providers_alias(belay, rest):
    hold = belay.folder / "hold"
    hold.touch()
    waits = f"""provider = restapi.two
        lifecycle {{ ignore_changes = [] }}
    }}
    resource "terraform_data" "slow" {{
      depends_on = [restapi_object.a]
      provisioner "local-exec" {{
        command = "touch {hold}.seen; while [ -e {hold} ]; do sleep 0.1; done"
      }}"""
    belay.env["BELAY_LEASE_SECONDS"] = "2"
    with Rest() as other:
        run = belay.deploying(module(belay, head(rest), elsewhere(other), thing("a", more=waits)))
        until(hold.with_suffix(".seen").exists, "the create to be answered")
        evict(belay, run)
        hold.unlink()
        belay("recover", "app")
        assert other.names() == ["a"]
        belay.deploy(module(belay, head(rest), elsewhere(other)))
        assert other.names() == []


def test_a_short_id_of_a_replaced_resource_does_not_excuse_a_lookup(belay, rest):
    number = """variable "v" {}
        resource "random_integer" "n" {
          min     = 1
          max     = 1
          keepers = { v = var.v }
        }"""
    parts = number, thing("a", "local.answer"), gate("restapi_object.a", "random_integer.n")
    source = module(belay, head(rest, "random"), looking_up(belay, "1"), *parts)
    belay.deploy(source, *given(v=1))
    looking_up(belay, "2")
    belay.deploy(source, *given(v=2, fail="true"), "--allow-data-loss", code=3)
    assert rest.values() == {"a": "1"}


def test_a_built_in_instance_that_comes_back_otherwise_is_reported(belay):
    use_mirror(belay)
    node = """resource "terraform_data" "node" {
        input            = local.answer
        triggers_replace = local.answer
    }"""
    source = module(belay, looking_up(belay, "good"), node, gate("terraform_data.node"))
    belay.deploy(source)
    looking_up(belay, "bad")
    result = belay.deploy(source, *given(fail="true"), "--allow-data-loss", "--json", code=4)
    [difference] = result.json["differences"]
    assert (difference["before"], difference["now"]) == ("good", "bad")
