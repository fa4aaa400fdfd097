"""A stack has one place: its account, region, profile and host. Its checkout is no part of it."""

import json
import shutil

from support.templates import command, nested, parameter, then_failing, value

SHOW = 'echo "$AWS_REGION $AWS_DEFAULT_REGION $AWS_PROFILE $AWS_ACCESS_KEY_ID" >>{}/seen'


def reporter(belay, **keys):
    script = SHOW.format(belay.folder)
    return {"Step": command(Create=script, Delete=script, **keys)}


def seen(belay):
    return [line.split() for line in (belay.folder / "seen").read_text().splitlines()]


def test_a_later_shell_does_not_move_a_command(belay):
    belay.deploy(reporter(belay), "--region", "eu-west-1")
    belay.deploy(reporter(belay, Environment={"V": "2"}))
    belay.destroy("--region", "us-east-1", code=1).says("--region eu-west-1")
    belay.destroy()
    assert seen(belay) == [["eu-west-1", "eu-west-1", "testing"]] * 3


def test_a_saved_plan_and_its_rollback_run_in_the_region_of_the_plan(belay):
    belay.plan(then_failing(reporter(belay)), "--region", "eu-west-1", "--out", "plan")
    belay("apply", "plan", code=3)
    assert [line[0] for line in seen(belay)] == ["eu-west-1"] * 2


def test_a_command_keeps_its_profile_and_never_gets_the_shells_keys(belay):
    (belay.home / ".aws").mkdir()
    keys = "[dev]\naws_access_key_id = dev-key\naws_secret_access_key = dev-secret\n"
    (belay.home / ".aws/credentials").write_text(keys)
    belay.deploy(reporter(belay), "--profile", "dev")
    belay.destroy("--profile", "prod", code=1).says("--profile dev")
    belay.destroy()
    assert [line[2:] for line in seen(belay)] == [["dev-key"], ["dev"]]


def test_a_command_acts_under_the_role_and_holds_its_stack_to_that_account(belay, cloud):
    role = ("--role-arn", "arn:aws:iam::222222222222:role/deploy")
    belay.deploy(reporter(belay), *role)
    belay.destroy(code=1).says("222222222222")
    belay.destroy(*role)
    assert [cloud.account_of(line[2]) for line in seen(belay)] == ["222222222222"] * 2


def test_aws_resources_join_a_stack_only_in_its_region(belay, cloud):
    belay.deploy(reporter(belay), "--region", "eu-west-1")
    belay.deploy(reporter(belay) | {"P": parameter("/p")}, code=1).says("--region eu-west-1")
    assert cloud.parameters() == {}


def test_another_host_runs_no_update_or_delete(belay):
    belay.env["BELAY_HOST"] = "one"
    belay.deploy(reporter(belay))
    belay.env["BELAY_HOST"] = "two"
    belay.deploy(reporter(belay, Environment={"V": "2"}), code=1).says("--any-host")
    belay.deploy({"Other": value(1)}, code=1).says("--any-host")
    belay.destroy(code=1).says("--any-host")
    belay.deploy(reporter(belay) | {"Other": command(Create="true")})
    assert len(seen(belay)) == 1
    belay.destroy("--any-host")
    assert len(seen(belay)) == 2


def test_another_host_is_refused_before_the_parent_of_a_command_changes(belay, cloud):
    def family(version):
        child = belay.source(reporter(belay, Environment={"V": version}))
        return {"P": parameter("/p", version), "Child": nested(child, DependsOn="P")}

    belay.env["BELAY_HOST"] = "one"
    belay.deploy(family("1"))
    belay.env["BELAY_HOST"] = "two"
    belay.deploy(family("2"), code=1).says("--any-host")
    belay.destroy(code=1).says("--any-host")
    assert (len(seen(belay)), cloud.parameters()) == (1, {"/p": "1"})


def test_another_checkout_changes_nothing_and_later_changes_run_in_it(belay, cloud):
    def write(folder, name, resources):
        (folder / name).write_text(json.dumps({"Resources": resources}))
        return folder / name

    def step(version):
        script = f"pwd >>{belay.folder}/seen"
        return {"Step": command(Create=script, Delete=":", Environment={"V": version})}

    first, second = belay.folder / "first", belay.folder / "deeper/second"
    first.mkdir()
    write(first, "child.json", step("1"))
    resources = step("1") | {"Child": nested("child.json")}
    belay.deploy(write(first, "app.json", resources))
    shutil.copytree(first, second)
    belay.plan(second / "app.json", "--check")
    belay.deploy(write(second, "app.json", then_failing(resources)), code=3)
    belay.deploy(write(second, "app.json", resources | {"New": value(1)}))
    assert seen(belay) == [[str(first)]] * 2

    write(second, "child.json", step("2"))
    belay.deploy(second / "app.json")
    assert seen(belay)[2:] == [[str(second)]]


def test_another_checkout_changes_no_set(belay, cloud):
    template = belay.source({"P": parameter("/p")})
    targets = ("--accounts", "111111111111", "--regions", "us-east-1")
    belay("set", "deploy", "base", template, "--yes", *targets)
    (belay.folder / "other").mkdir()
    belay("set", "plan", "base", shutil.copy(template, belay.folder / "other"), "--check")


def test_a_module_for_aws_is_held_to_its_account_and_region(belay, cloud):
    (belay.folder / "module").mkdir()
    providers = 'required_providers {\n aws = { source = "terraform.io/builtin/terraform" }\n}'
    (belay.folder / "module/main.tf").write_text(f"terraform {{\n {providers}\n}}")
    belay.deploy(belay.folder / "module")
    assert (belay.show()["account"], belay.show()["region"]) == ("123456789012", "us-east-1")
    belay.env["AWS_REGION"] = "eu-west-1"
    belay.deploy(belay.folder / "module", code=1).says("exists in")
    belay.destroy(code=1).says("exists in")
