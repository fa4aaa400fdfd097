"""What people and scripts see: the prompt, the plan, JSON and exit codes."""

import json
import os
import pty
import signal

import pytest

from support.site import chain
from support.templates import command, file, parameter, ref, value

GREETER = {
    "Parameters": {"Name": {"Type": "String"}},
    "Resources": {"File": file("greeting", ref("Name"))},
    "Outputs": {"Path": {"Value": ref("File"), "Export": {"Name": "greeting"}}},
}


@pytest.fixture
def asking(belay, site):
    """A deployment that waits at its prompt, and the keyboard that it waits for."""
    ours, theirs = pty.openpty()
    run = belay.start("deploy", "app", belay.source(chain("A")), stdin=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        screen = b""
        while b"[y/N]" not in screen:
            screen += terminal.read(4096)
        assert b"Belay::Exec::Command" in screen
        assert site.things() == {}
        yield run, terminal


@pytest.mark.parametrize(("keys", "code"), [(b"y\n", 0), (b"n\n", 1), (b"\n", 1), (b"\x04", 1)])
def test_only_yes_gets_past_the_prompt(site, asking, keys, code):
    run, terminal = asking
    terminal.write(keys)
    run.finish(code)
    assert site.things() == ({} if code else {"A": "1"})


def test_ctrl_c_at_the_prompt_changes_nothing(belay, asking):
    run, _ = asking
    run.process.send_signal(signal.SIGINT)
    run.finish(1)
    assert belay.json("list") == []


def test_a_yes_is_void_if_the_stack_changed_while_it_was_asked_for(belay, site, asking):
    run, terminal = asking
    belay.deploy(chain("B"))
    terminal.write(b"y\n")
    run.finish(1)
    assert site.things() == {"B": "1"}


def test_without_a_terminal_a_change_is_refused_and_not_waited_for(belay, site):
    reader, writer = os.pipe()
    with open(reader) as silent, open(writer, "w"):
        belay("deploy", "app", belay.source(chain("A")), stdin=silent, code=1).says("--yes")
        assert site.things() == {}
        belay.deploy(chain("A"))
        belay("destroy", "app", stdin=silent, code=1).says("--yes")
    assert site.things() == {"A": "1"}


def test_show_list_and_events_have_the_promised_json(belay, tmp_path):
    assert belay.deploy(GREETER, "-p", "Name=Ada", "--json").json["outcome"] == "succeeded"
    path, shown = str(tmp_path / "greeting"), belay.show()
    stack = {"name": "app", "status": "CREATE_COMPLETE", "serial": 1}
    assert (
        shown.items() >= {**stack, "outputs": {"Path": path}, "exports": {"greeting": path}}.items()
    )
    assert shown["lineage"]
    [made] = shown["resources"]
    assert (made["logical_id"], made["type"]) == ("File", "Belay::Local::File")
    assert (made["physical_id"], made["status"]) == (path, "CREATE_COMPLETE")
    [listed] = belay.json("list")
    assert listed.items() >= stack.items()

    events = [json.loads(line) for line in belay("events", "app", "--json").out.splitlines()]
    assert all(
        event.keys() >= {"time", "logical_id", "type", "status", "reason"} for event in events
    )
    assert [(event["logical_id"], event["status"]) for event in events] == [
        ("app", "CREATE_IN_PROGRESS"),
        ("File", "CREATE_IN_PROGRESS"),
        ("File", "CREATE_COMPLETE"),
        ("app", "CREATE_COMPLETE"),
    ]
    belay("show", "nothing", code=1).says("no stack `nothing`")


def test_the_plan_shows_values_replacements_and_grades_and_changes_nothing(belay, tmp_path):
    belay.deploy({"Edited": file("a", "old"), "Moved": file("b"), "Dropped": value("x")})
    new = {"Edited": file("a", "new"), "Moved": file("c"), "Once": command(Create="touch ran")}
    belay.plan(new, "--check", code=5).says('"old" -> "new"', "forces replacement", "irreversible")
    assert {name: (c["action"], c["grade"]) for name, c in belay.changes(new).items()} == {
        "Edited": ("update", "reversible"),
        "Moved": ("replace", "reversible"),
        "Once": ("create", "irreversible"),
        "Dropped": ("delete", "reversible"),
    }
    assert (tmp_path / "a").read_text() == "old"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "form",
    [
        {"Name": "Ada"},
        {"Parameters": {"Name": "Ada"}},
        [{"ParameterKey": "Name", "ParameterValue": "Ada"}],
    ],
    ids=["plain", "codepipeline", "aws-cli"],
)
def test_parameters_come_from_a_file_unless_given(belay, tmp_path, form):
    (tmp_path / "values").write_text(json.dumps(form))
    belay.deploy(GREETER, "--parameters", "values")
    assert (tmp_path / "greeting").read_text() == "Ada"
    belay.deploy(GREETER, "--parameters", "values", "-p", "Name=a=b")
    assert (tmp_path / "greeting").read_text() == "a=b"


def test_a_template_can_come_on_stdin(belay, tmp_path):
    with belay.source(GREETER).open() as template:
        belay("deploy", "app", "-", "-p", "Name=Ada", "--yes", stdin=template)
    assert (tmp_path / "greeting").read_text() == "Ada"


def test_validate_and_graph_need_no_store_and_no_cloud(belay, proxy):
    source = belay.source({"First": parameter("/a"), "Second": parameter("/b", ref("First"))})
    belay("validate", source).says("2 resources")
    belay("graph", source).says("digraph", '"Second" -> "First"')
    belay("graph", source, "--format", "mermaid").says("-->")
    assert not belay.state.exists()
    assert proxy.connections == []


def test_the_default_store_is_private_and_in_the_data_folder(belay):
    del belay.env["BELAY_STATE"]
    belay.deploy({"Value": value("x")})
    [store] = belay.home.rglob("belay/state.db")
    assert store.stat().st_mode & 0o077 == 0
    assert belay.show()["status"] == "CREATE_COMPLETE"


@pytest.mark.parametrize(
    "args",
    [(), ("deploy", "app"), ("list", "--parallel", 0), ("plan", "app", "-", "-p", "novalue")],
)
def test_wrong_usage_exits_2(belay, args):
    assert belay(*args, code=2).out == ""
