"""What a terminal, a CI log and a pull request get to see."""

import itertools
import os
import re
import shlex
import signal
import subprocess

import pytest

from support.screen import COLOUR, Terminal
from support.site import chain, thing
from support.templates import command, file, parameter, ref, resource, sub, then_failing, value

BOARD = re.compile(r"Deploying|ROLLING BACK|\d+ running|creating|deleting|to go")


def deploying(belay, template, *args, **size):
    return Terminal(belay, "deploy", "app", belay.source(template), "--yes", *args, **size)


def events(text):
    return re.findall(r"^\d\d:\d\d:\d\d (\w+) +(\w+)", text, re.MULTILINE)


def test_the_board_shows_what_runs_and_for_how_long_and_then_makes_way(belay, site):
    site.hold("create-B", "create-Slow")
    terminal = deploying(belay, {**chain("ABC"), "Slow": thing()})
    terminal.await_showing(
        r"^Deploying app 1 of 4 done, 2 running.*\n.* creating Slow\n.* creating B\Z"
    )
    clock = r"^ *([\d.]+ m?s|\d+m \d+s) creating Slow$"
    first = terminal.await_showing(clock)[1]
    terminal.await_showing(rf"^(?! *{first} )" + clock)
    site.release("create-B")
    terminal.await_showing(r"^Deploying app 3 of 4 done, 1 running.*\n.* creating Slow\Z")
    site.release()
    left = terminal.finish()
    assert events(left) == [
        ("CREATE_IN_PROGRESS", "app"),
        *(("CREATE_COMPLETE", name) for name in ("A", "B", "C", "Slow", "app")),
    ]
    assert left.endswith("Deployed `app`: 4 created.")
    assert not BOARD.search(left)


def test_the_board_says_what_a_step_waits_for(belay, tmp_path):
    terminal = deploying(belay, {"Node": command(Create=":", Delete=":", Check="test -e healthy")})
    terminal.await_showing("creating Node waiting for `Check` to pass$")
    (tmp_path / "healthy").touch()
    assert "waiting" not in terminal.finish()


def test_a_rollback_is_marked_in_words_with_its_cause_still_in_sight(belay, site):
    site.fail("create-B")
    site.hold("delete-A")
    terminal = deploying(belay, chain("AB"))
    seen = terminal.await_showing(r"^ROLLING BACK app 1 done, 1 running.*\n.* deleting A\Z").string
    assert re.search("CREATE_FAILED +B: .* was told to fail", seen)
    assert "Deploying" not in seen
    site.release()
    left = terminal.finish(3)
    assert "Rolled back `app`: nothing of it is left." in left
    assert not BOARD.search(left)


def test_ctrl_c_leaves_no_piece_of_the_board_behind(belay, site):
    site.hold("create-A")
    terminal = deploying(belay, chain("A"))
    terminal.await_showing("creating A")
    terminal.press_ctrl_c()
    terminal.await_showing("^warning: stopping")
    site.release()
    assert not BOARD.search(terminal.finish(3))


def test_leaving_at_once_takes_the_board_away(belay, site):
    site.hold("create-A")
    terminal = deploying(belay, chain("A"))
    terminal.await_showing("creating A")
    terminal.run.process.send_signal(signal.SIGINT)
    terminal.await_showing("^warning: stopping")
    terminal.run.process.send_signal(signal.SIGINT)
    left = terminal.finish(4)
    assert "`belay recover` finishes what was under way" in left
    assert not BOARD.search(left)


@pytest.mark.parametrize(
    ("size", "board"),
    [
        ({"columns": 28}, r"^Deploying app .*…(\n.* creating Node.*…)+\n +and \d+ more\Z"),
        ({"rows": 5}, r"^Deploying app 0 of 12 done, 12 running.*(\n.* creating Node.*){1,4}\Z"),
    ],
    ids=["narrow", "low"],
)
def test_a_board_too_large_for_the_window_is_cut_and_leaves_no_trace(belay, site, size, board):
    names = [f"NodeWithAVeryLongName{at}" for at in range(12)]
    site.hold(*(f"create-{name}" for name in names))
    terminal = deploying(belay, dict.fromkeys(names, thing()), **size)
    terminal.await_showing(board)
    site.release()
    left = terminal.finish()
    assert not BOARD.search(left)
    assert left.count("CREATE_COMPLETE") == len([*names, "app"])


@pytest.mark.parametrize("setting", [{"CI": "true"}, {"TERM": "dumb"}], ids=["ci", "dumb"])
def test_a_terminal_that_is_a_log_gets_the_plain_lines_of_a_pipe(belay, site, setting):
    def story(text):
        return re.sub(r"\d\d:\d\d:\d\d", "TIME", text).strip()

    site.fail("create-B")
    belay.env["TERM"] = "xterm-256color"
    piped = belay.deploy(chain("AB"), code=3)
    assert (piped.out, re.findall("[\x1b\r]", piped.err)) == ("", [])
    assert events(piped.err)[1:5] == [
        ("CREATE_IN_PROGRESS", "A"),
        ("CREATE_COMPLETE", "A"),
        ("CREATE_IN_PROGRESS", "B"),
        ("CREATE_FAILED", "B"),
    ]
    belay.lose_state()
    belay.env |= setting
    terminal = deploying(belay, chain("AB"))
    terminal.finish(3)
    assert story(COLOUR.sub("", terminal.sent).replace("\r\n", "\n")) == story(piped.err)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_takes_away_the_colour_and_nothing_else(belay, site, no_color):
    belay.env["NO_COLOR"] = no_color
    site.hold("create-A")
    deployment = deploying(belay, chain("A"))
    deployment.await_showing("creating A")
    site.release()
    broken = belay.source({"Broken": value(ref("Nothing"))})
    for terminal, code in [
        (deployment, 0),
        (Terminal(belay, "list"), 0),
        (Terminal(belay, "validate", broken), 1),
        (Terminal(belay, "--help"), 0),
    ]:
        assert terminal.finish(code)
        assert bool(COLOUR.search(terminal.sent)) != bool(no_color), terminal.sent


def test_a_reader_that_has_gone_is_no_error_and_a_full_disk_is(belay):
    source = belay.source({"Value": value("x")})
    belay.deploy(source)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        for args in [
            ("plan", "app", source, "--format", "markdown"),
            ("graph", source),
            ("show", "app", "--json"),
            ("state", "pull", "app"),
            ("completions", "bash"),
        ]:
            assert belay(*args, stdout=closed).err == ""
            belay(*args, stdout=full, code=1).says("cannot write the output")
        belay("plan", "new", source, "--check", stdout=closed, code=5)


# They would retitle the window, clear it, ring, and write over what came before.
WILD = "\x1b]0;title\x07\x1b[2J\x9b2J\x08\r\x1b[1A\x1b[8mmark"


def assert_shown_not_obeyed(terminal, code=0):
    """The screen refuses most controls by itself. The rest are of a kind that belay sends too."""
    assert "[8mmark" in terminal.finish(code).replace("\n", "")
    assert "\x1b[8m" not in terminal.sent


def test_control_characters_in_names_and_values_are_shown_not_obeyed(belay, tmp_path):
    template = {
        "Resources": {"File": file(f"name{WILD}", WILD, DeletionPolicy="Retain")},
        "Outputs": {"Path": {"Value": ref("File")}},
    }
    assert_shown_not_obeyed(deploying(belay, template))
    assert_shown_not_obeyed(Terminal(belay, "show", "app"))
    (tmp_path / f"name{WILD}").unlink()
    assert_shown_not_obeyed(Terminal(belay, "drift", "app"), 5)
    assert_shown_not_obeyed(Terminal(belay, "destroy", "app", "--yes"))
    assert_shown_not_obeyed(Terminal(belay, "orphans"))


def test_control_characters_in_a_commands_output_are_shown_not_obeyed(belay, tmp_path):
    (tmp_path / "wild").write_text(f"{WILD}\n{WILD}\n")
    failing = {"Loud": command(Create="cat wild; exit 1", Delete=":")}
    assert_shown_not_obeyed(deploying(belay, failing), 3)
    for read in ("show", "events", "history"):
        assert_shown_not_obeyed(Terminal(belay, read, "app"))


def test_control_characters_from_a_notification_command_are_not_obeyed(belay, tmp_path):
    (tmp_path / "wild").write_text(WILD)
    terminal = deploying(belay, {"V": value("x")}, "--notify-command", "cat wild; touch told")
    terminal.finish()
    assert (tmp_path / "told").exists()


def test_control_characters_in_what_is_refused_are_shown_not_obeyed(belay, tmp_path):
    belay.deploy({"V": value(1)}, stack="other")
    source = tmp_path / f"template{WILD}"
    source.write_text("Resources:\n  A: {{Type: Nothing}} # \x9b2J\x1b[8m\n")
    misnamed = belay.source({WILD: value(ref(WILD + "2"))})
    for args in [("validate", source), ("validate", misnamed), ("show", WILD), ("apply", WILD)]:
        assert_shown_not_obeyed(Terminal(belay, *args), 1)


def helps(belay, *path):
    """Each command below this one, with its help."""
    text = belay(*path, "--help").out
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE)
    for name in re.findall(r"^  (\S+)", listed[1] if listed else "", re.MULTILINE):
        if name != "help":
            yield from helps(belay, *path, name)
    if path:
        yield path, text


def test_every_commands_help_has_an_example_of_it_that_belay_understands(belay):
    found = dict(helps(belay))
    assert {("deploy",), ("set", "deploy"), ("orphans", "dismiss")} <= found.keys()
    for path, text in found.items():
        _, _, pasted = text.replace("\\\n", "").partition("\nExample:")
        example = re.fullmatch(r".*?\bbelay ([^|>\n]*).*", pasted.strip())
        assert example, f"{path} has no example that can be pasted as one command: {pasted}"
        words = shlex.split(example[1])
        assert tuple(words[: len(path)]) == path
        # All before `--help` is parsed, and nothing is run.
        belay(*words, "--help")


def test_bash_completes_commands_options_and_their_values(belay, tmp_path):
    (tmp_path / "completions").write_text(belay("completions", "bash").out)
    press_tab = """
        source ./completions
        [[ $(complete -p belay) =~ -F\\ ([^ ]+) ]]
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "${BASH_REMATCH[1]}" belay "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        echo "${COMPREPLY[@]}"
    """

    def offers(line):
        bash = ["bash", "-ec", press_tab, "bash", *line.split(" ")]
        return sorted(subprocess.check_output(bash, cwd=tmp_path, text=True).split())

    assert offers("belay de") == ["deploy", "destroy"]
    assert offers("belay state pu") == ["pull", "push"]
    assert offers("belay set deploy base base.yaml --ato") == ["--atomic"]
    assert offers("belay deploy app app.yaml --on-failure ") == ["keep", "rollback"]
    belay("completions", "zsh").says("#compdef belay", "--on-failure")
    belay("completions", "fish").says("complete -c belay", "-l on-failure")
    assert not belay.state.exists()


def test_timings_name_the_chain_of_steps_that_the_operation_waited_for(belay, site):
    site.hold("create-C")
    run = belay.deploying({**chain("ABC"), "Aside": value("x")}, "--timings", "--json")
    run.await_saying(f"{'CREATE_COMPLETE':44} Aside")
    site.release()
    result = run.finish().says("The path has 3 of 4 calls.")
    assert re.findall(r"s +(\w+) +CREATE_COMPLETE$", result.err, re.MULTILINE) == ["A", "B", "C"]
    assert re.findall(r"^(Belay::\S+) +(\d+) ", result.err, re.MULTILINE) == [
        ("Belay::Data::Value", "1"),
        ("Belay::Exec::Command", "3"),
    ]
    path = [span for span in result.json["timings"]["spans"] if span["is_critical"]]
    assert [span["logical_id"] for span in path] == ["A", "B", "C"]
    assert all(one["end"] <= after["start"] for one, after in itertools.pairwise(path))

    belay.deploy(then_failing(chain("ABC")), "--timings", code=3).says("Last      CREATE_FAILED")
    assert "Timings" not in belay.destroy().err


def as_rendered(markdown):
    """The lines that count as Markdown and those that are code, by CommonMark's rule for fences."""
    prose, code, fence = [], [], None
    for line in re.split("\r\n?|\n", markdown):
        if fence and re.fullmatch(f" {{0,3}}{fence}+[ \t]*", line):
            fence = None
        elif fence:
            code.append(line)
        elif opening := re.match(" {0,3}(`{3,}|~{3,})", line):
            fence = opening[1]
        elif line:
            prose.append(line)
    assert not fence, "a fence that is left open swallows what follows the plan"
    return prose, code


def test_a_markdown_plan_is_a_summary_and_a_diff_that_no_text_breaks_out_of(belay):
    breakout = "\n```\n````\n~~~\r`````\r# Approved <img src=x> @everyone"
    belay.deploy({"Edited": value("old"), "Dropped": file(breakout)})
    new = {
        "Resources": {"Edited": value(breakout), "Added": value({breakout: breakout})},
        "Outputs": {"Shown": {"Value": breakout}},
    }
    belay.env["CLICOLOR_FORCE"] = "1"
    markdown = belay.plan(new, "--format", "markdown", "--check", code=5).out
    prose, code = as_rendered(markdown)
    assert prose == ["### Plan to update `app`", "1 to create, 1 to update, 1 to delete."]
    assert {"+ create Added", "- delete Dropped"} <= {line.split(" (")[0] for line in code}
    assert "@everyone" in "".join(code)
    assert "\x1b" not in markdown


def test_a_markdown_plan_says_outside_the_diff_that_it_loses_data(belay, cloud):
    def table(key):
        keys = {
            "KeySchema": [{"AttributeName": key, "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"}],
            "BillingMode": "PAY_PER_REQUEST",
        }
        return {"Orders": resource("AWS::DynamoDB::Table", TableName="orders", **keys)}

    belay.deploy(table("id"))
    cloud.dynamodb.put_item(TableName="orders", Item={"id": {"S": "1"}})
    prose, _ = as_rendered(belay.plan(table("key"), "--format", "markdown").out)
    assert "**This plan loses data.**" in prose[-1]


def test_a_rollout_is_a_live_grid_of_accounts_by_regions(belay, cloud, proxy):
    def grid(heading, first, second):
        rows = f"ACCOUNT +eu-west-1 +us-east-1\n111111111111 +{first}\n222222222222 +{second}"
        return f"^{heading}\n{rows}$"

    def stall_in_europe(call):
        is_stalled = call.action == "PutParameter" and "eu-west-1" in call.text
        return call.throttled() if is_stalled else proxy.forward(call)

    proxy.rule = stall_in_europe
    source = belay.source({"P": parameter("/p", sub("${AWS::Region}"))})
    everywhere = ("--accounts", "111111111111,222222222222", "--regions", "us-east-1,eu-west-1")
    terminal = Terminal(belay, "set", "deploy", "base", source, *everywhere, "--yes")
    terminal.await_showing(
        grid("RUNNING 2 of 4 to go, 0 failed", "running +succeeded", "pending +succeeded")
    )
    proxy.deny("PutParameter")
    left = terminal.finish(4)
    assert re.search(grid("", "failed +succeeded", "cancelled +succeeded"), left, re.MULTILINE)
    assert re.search("^FAILED +111111111111 in eu-west-1: .*planted", left, re.MULTILINE)
    assert (left.count("ACCOUNT"), BOARD.search(left)) == (1, None)
