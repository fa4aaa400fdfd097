"""What was given stays given: parameters, variables and protection."""

import json

from support.templates import file, parameter, ref, then_failing

ONE_ACCOUNT = ("--accounts", "111111111111", "--regions", "us-east-1")


def staged(resources, default="dev", **declaration):
    declaration |= {"Type": "String"} | ({"Default": default} if default else {})
    return {"Parameters": {"Env": declaration}, "Resources": resources}


def note(default="dev", **declaration):
    return staged({"Note": file("note", ref("Env"))}, default, **declaration)


def noted(belay):
    return (belay.folder / "note").read_text()


def test_a_parameter_keeps_its_value_until_it_is_reset(belay):
    belay.deploy(note(), "-p", "Env=live")
    belay.plan(note(), "--check")
    more = staged({"Note": file("note", ref("Env")), "Copy": file("copy", ref("Env"))})
    assert belay.plan(more, "--json").json["kept_parameters"] == {"Env": "live"}
    belay.plan(more, "--out", "plan").says("kept from earlier", 'Env: "live"')
    belay("apply", "plan")
    assert noted(belay) == (belay.folder / "copy").read_text() == "live"

    belay.deploy(note(), "--reset-parameter", "Evn", code=1).says("did you mean `Env`")
    belay.deploy(note(), "--reset-parameter", "Env", "-p", "Env=x", code=2)
    belay.deploy(note(), "--reset-parameter", "Env")
    assert noted(belay) == "dev"
    belay.deploy(note("test"))
    assert noted(belay) == "test"


def test_a_parameter_that_was_given_its_default_does_not_follow_a_new_one(belay):
    belay.deploy(note())
    belay.deploy(note(), "-p", "Env=dev")
    belay.deploy(note("test"))
    assert noted(belay) == "dev"


def test_a_required_secret_is_kept_and_not_shown(belay):
    belay.deploy(note(None, NoEcho=True), "-p", "Env=hunter22")
    (belay.folder / "note").unlink()
    belay.deploy(note(None, NoEcho=True), "--refresh").says("Env: ****")
    assert (noted(belay), belay.files_holding("hunter22")) == ("hunter22", [])


def test_a_value_that_was_rolled_back_is_not_kept(belay):
    belay.deploy(note(), "-p", "Env=live")
    failing = staged(then_failing({"Note": file("note", ref("Env"))}))
    belay.deploy(failing, "-p", "Env=wrong", code=3)
    belay.deploy(note())
    assert noted(belay) == "live"


def test_a_variable_keeps_its_value_until_it_is_reset(belay):
    module = belay.folder / "module"
    module.mkdir()
    code = 'variable "env" { default = "dev" }\noutput "env" { value = "${var.env}%s" }'
    (module / "main.tf").write_text(code % "")
    belay.deploy(module, "-p", "env=live")
    (module / "main.tf").write_text(code % "!")
    assert belay.deploy(module, "--json").json["outputs"] == {"env": "live!"}
    reset = belay.deploy(module, "--json", "--reset-parameter", "env")
    assert reset.json["outputs"] == {"env": "dev!"}


def test_a_set_keeps_its_parameters_until_they_are_reset(belay, cloud):
    def deployed(resources, *args):
        belay("set", "deploy", "base", belay.source(staged(resources)), "--yes", *args)
        return cloud.at("111111111111", "us-east-1").parameters()

    first, second = {"A": parameter("/a", ref("Env"))}, {"B": parameter("/b", ref("Env"))}
    deployed(first, "-p", "Env=live", *ONE_ACCOUNT)
    assert deployed(first | second) == {"/a": "live", "/b": "live"}
    assert deployed(first, "--reset-parameter", "Env") == {"/a": "dev"}


def test_an_applied_plan_sets_and_lifts_protection(belay):
    def apply(is_protected):
        properties = {"templateFile": "app.json", "terminationProtection": is_protected}
        stack = {
            "type": "aws:cloudformation:stack",
            "environment": "aws://unknown-account/unknown-region",
            "properties": properties,
        }
        manifest = {"version": "36.0.0", "artifacts": {"app": stack}}
        (out / "manifest.json").write_text(json.dumps(manifest))
        belay.plan(out, "--out", "plan", "--check", code=5).says("Termination protection")
        belay("apply", "plan")
        belay.plan(out, "--check")

    out = belay.folder / "cdk.out"
    out.mkdir()
    (out / "app.json").write_text(json.dumps({"Resources": {"Note": file("../note")}}))
    apply(True)
    belay.destroy(code=1).says("protection")
    assert noted(belay) == "ours"
    apply(False)
    belay.destroy()
    assert not (belay.folder / "note").exists()
