"""Templates as people write and save them. Bad ones get a clear error and change nothing."""

import codecs
import json

import pytest

from support.templates import file, queue, ref, value

YAML = """\
Resources:
  File:
    Type: Belay::Local::File
    Properties:
      Path: made
      Content: |
        grüße
        zwei
"""
JSON = json.dumps({"Resources": {"File": file("made", "grüße\nzwei\n")}}, indent="\t")


@pytest.fixture
def refused(belay, tmp_path):
    def check(template, *args):
        result = belay.deploy(template, *args, code=1)
        assert not (tmp_path / "made").exists()
        assert belay.json("list") == []
        return result

    return check


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("bom.yaml", YAML.encode("utf-8-sig")),
        ("crlf.yml", YAML.replace("\n", "\r\n").encode()),
        ("little.txt", codecs.BOM_UTF16_LE + YAML.replace("\n", "\r\n").encode("utf-16-le")),
        ("big.template", codecs.BOM_UTF16_BE + JSON.encode("utf-16-be")),
        ("tabs.yaml", JSON.encode()),
        ("yaml.json", YAML.encode()),
        ("no-extension", JSON.encode("utf-8-sig")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_files_work_however_they_were_saved(belay, tmp_path, name, saved):
    (tmp_path / name).write_bytes(saved)
    belay.deploy(tmp_path / name)
    assert (tmp_path / "made").read_bytes() == "grüße\nzwei\n".encode()


def test_functions_conditions_mappings_and_anchors_reach_the_world(belay, tmp_path):
    belay.deploy("""\
Parameters:
  Stage: {Type: String, Default: live, AllowedValues: [live, test]}
  Zones: {Type: CommaDelimitedList, Default: "a,b"}
Mappings:
  Sizes: {live: {Nodes: 5}, test: {Nodes: 1}}
Conditions:
  Live: !Equals [!Ref Stage, live]
  Test: !And [!Not [!Condition Live], !Or [!Condition Live, !Equals [1, 1]]]
Resources:
  Debug: &file
    Type: Belay::Local::File
    Condition: Test
    Properties: {Path: debug, Content: x}
  Made:
    <<: *file
    Condition: Live
    Properties:
      Path: made
      Mode: !If [Test, "600", !Ref "AWS::NoValue"]
      Content: !Join
        - " "
        - - !Sub ["${AWS::StackName}-${Zone}-${!Kept}", {Zone: !Select [1, !Ref Zones]}]
          - !FindInMap [Sizes, !Ref Stage, Nodes]
          - !Select [1, !Cidr [10.0.0.0/16, 2, 8]]
          - !Select [0, !Split [/, !GetAtt Later.Value]]
          - !Base64 hi
          - !If [Test, !Ref Debug, quiet]
  Later: {Type: Belay::Data::Value, Properties: {Value: x/y}}
""")
    assert (tmp_path / "made").read_text() == "app-b-${Kept} 5 10.0.1.0/24 x aGk= quiet"
    assert not (tmp_path / "debug").exists()


def test_an_unquoted_account_id_keeps_its_zeros_with_a_warning(belay, tmp_path):
    belay.deploy(YAML.partition("|")[0] + "012345670123\n").says("warning", "octal")
    assert (tmp_path / "made").read_text() == "012345670123"


def test_the_last_of_a_repeated_key_wins_with_a_warning_at_both_lines(belay):
    belay.deploy(YAML + "      Path: other\n").says("warning", "`Path`", "5 |", "9 |")
    assert [(belay.folder / name).exists() for name in ("made", "other")] == [False, True]


def test_all_errors_come_at_once_each_with_its_line(belay, refused):
    template = (
        YAML
        + """\
  Typo: {Type: Belay::Data::Value, Properties: {Value: !Ref Flie}}
  Hen: {Type: Belay::Data::Value, Properties: {Value: !Ref Egg}}
  Egg: {Type: Belay::Data::Value, Properties: {Value: !Sub "${Hen}"}}
  Off: {Type: Belay::Data::Value, Condition: Never, Properties: {Value: x}}
  User: {Type: Belay::Data::Value, DependsOn: "Off", Properties: {Value: x}}
Conditions:
  Never: !Equals [a, b]
"""
    )
    refused(template).says("`Flie`", "`File`", "9 |", "Hen -> Egg", "`Off`", "13 |")
    report = belay.json("validate", belay.source(template), code=1)
    assert (report["valid"], len(report["diagnostics"])) == (False, 3)


def test_properties_are_checked_against_the_schemas(belay):
    template = {"A": queue(VisibiltyTimeout=1), "B": queue(DelaySeconds="soon")}
    belay("validate", belay.source(template), code=1).says("`VisibilityTimeout`", "DelaySeconds")
    unknown = {"A": {"Type": "AWS::SQS::Queu"}}
    belay("validate", belay.source(unknown), code=1).says("`AWS::SQS::Queue`")


@pytest.mark.parametrize(
    ("given", "phrase"), [((), "Count"), (("-p", "Count=11"), "10"), (("-p", "Cuont=1"), "Cuont")]
)
def test_parameters_are_checked_before_anything_is_made(refused, given, phrase):
    refused(YAML + "Parameters: {Count: {Type: Number, MaxValue: 10}}", *given).says(phrase)


def alias_bomb():
    levels = [f"  l{at}: &l{at} [{', '.join([f'*l{at - 1}'] * 10)}]" for at in range(1, 12)]
    return "\n".join([YAML + "Metadata:", "  l0: &l0 [x]", *levels])


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: YAML + "#" * (64 << 20), "64 MiB"),
        (lambda: json.dumps({"Resources": {f"R{at}": {} for at in range(100_001)}}), "100"),
        (lambda: YAML + "Metadata: " + "[" * 100_000, "64"),
        (lambda: '{"Metadata": ' + "[" * 100_000, "64"),
        (alias_bomb, "alias"),
        (lambda: "", "empty"),
        (lambda: "\0\1\2", "error"),
        (lambda: "Transform: AWS::CodeDeployBlueGreen\n" + YAML, "Transform"),
    ],
    ids=["size", "resources", "yaml-depth", "json-depth", "aliases", "empty", "binary", "macro"],
)
def test_what_is_past_a_limit_or_no_template_is_refused_briefly(refused, make, phrase):
    assert len(refused(make()).says(phrase).err) < 2000


def test_a_missing_file_and_a_bad_stack_name_are_refused(belay, tmp_path):
    belay.deploy(tmp_path / "absent.yaml", code=1).says("absent.yaml")
    belay.deploy(YAML, stack="../up", code=1).says("../up")
    assert not (tmp_path / "made").exists()


def test_a_chain_of_50000_does_not_overflow_the_stack(belay):
    links = {f"V{at}": value(ref(f"V{at + 1}")) for at in range(49_999)} | {"V49999": value("x")}
    result = belay("validate", belay.source(json.dumps({"Resources": links})))
    assert "50000 resources" in result.out.replace(",", "")


# Each chain passes its limit twice, since the growth starts again after a refusal.
@pytest.mark.parametrize(("width", "length"), [(1, 140), (2, 40)], ids=["deep", "wide"])
@pytest.mark.slow
def test_values_that_grow_through_each_other_are_refused(belay, width, length):
    links = {f"V{n}": value([ref(f"V{n - 1}")] * width) for n in range(1, length)}
    limit = "nested more than" if width == 1 else "add up to more than"
    belay.deploy({"V0": value("x" * 100_000), **links}, code=1).says(limit)


def test_an_empty_parameter_file_is_not_taken_for_no_parameters(belay):
    (belay.folder / "parameters").touch()
    belay.plan({"A": value(1)}, "--parameters", "parameters", code=1).says("empty")
