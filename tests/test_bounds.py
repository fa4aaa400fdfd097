"""Odd input and damage stay within bounds: they end no server, forge no line and block no stack."""

import contextlib
import os
import sqlite3

import pytest

from support.api import Api, body, refused
from support.templates import export, ref, value


@pytest.mark.parametrize("section", ["Resources", "Outputs"])
def test_many_copies_of_a_large_value_are_refused(api, section):
    text = "x" * 100
    for _ in range(5):
        text = {"Fn::Sub": ["${a}" * 10, {"a": text}]}
    copy = value(ref("Big")) if section == "Resources" else {"Value": ref("Big")}
    template = {"Resources": {"Big": value(text)}}
    template.setdefault(section, {}).update({f"Copy{n}": copy for n in range(150)})
    with refused("add up to more than 128 MiB"):
        api.create_stack(StackName="app", TemplateBody=body(template))


def test_no_text_becomes_a_command_to_a_runner(belay):
    forged = "x\n::error::forged ##[error]forged"

    def template(number):
        return {"Resources": {"V": value({forged: number})}, "Outputs": {"O": {"Value": forged}}}

    runs = [belay.deploy(template(1)), belay("show", "app")]
    runs += [belay.plan(template(2), "--format", form) for form in ("text", "markdown")]
    runs.append(belay.plan({"V": value(ref(forged))}, code=1))
    for run in runs:
        lines = f"{run.out}\n{run.err}".splitlines()
        assert any("forged" in line for line in lines)
        assert not [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
    assert belay.show()["outputs"] == {"O": forged}


def test_a_tag_may_look_like_the_stores_own_mark(api):
    tags = [{"Key": "$sealed", "Value": "x"}]
    assert api.create({"V": value(1)}, Tags=tags)["Tags"] == tags
    api.update({"V": value(2)})


def test_a_damaged_record_blocks_no_other_stack(belay, cloud):
    def rewrite(text):
        with contextlib.closing(sqlite3.connect(belay.state)) as store, store:
            store.execute("UPDATE stacks SET body = ? WHERE name = 'pears'", [text])

    for name in ("apples", "pears"):
        belay.deploy({"Resources": {"V": value(1)}, "Outputs": {"O": export(name, 1)}}, stack=name)
    [(sound,)] = belay.sql("SELECT body FROM stacks WHERE name = 'pears'")
    rewrite(sound[:40])
    assert [it["name"] for it in belay("list", "--json", code=1).says("`pears`").json] == ["apples"]
    belay("recover", code=4).says("`pears`")
    belay("show", "pears", code=1).says("`pears` is damaged")
    belay("store", "prune", "--yes").says("`pears`")
    belay("store", "copy", "copy.db").says("`pears`")
    belay("show", "apples", "--state", "copy.db")
    api = Api(belay)
    assert [it["StackName"] for it in api.describe_stacks()["Stacks"]] == ["apples"]
    assert [it["Name"] for it in api.list_exports()["Exports"]] == ["apples"]
    belay.destroy(stack="apples")
    rewrite(sound)


def test_a_store_that_cannot_be_written_can_be_read(belay):
    belay.deploy({"V": value(1)})
    # Root can write to any folder, until it gives that right up.
    under = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    belay.state.chmod(0o400)
    belay.home.chmod(0o500)
    try:
        belay("show", "app", under=under).says("CREATE_COMPLETE")
        belay("store", "copy", "copy.db", under=under)
        belay("store", "prune", "--yes", code=1, under=under)
        belay("destroy", "app", "--yes", code=1, under=under)
    finally:
        belay.home.chmod(0o700)
        belay.state.chmod(0o600)
    belay("show", "app", "--state", "copy.db")


def test_a_listing_of_resources_follows_an_update_between_its_pages(api):
    resources = {f"R{n:03}": value(n) for n in range(150)}
    api.create(resources)
    tokens = [api.list_stack_resources(StackName="app")["NextToken"] for _ in range(2)]

    def rest():
        page = api.list_stack_resources(StackName="app", NextToken=tokens.pop())
        return [each["LogicalResourceId"] for each in page["StackResourceSummaries"]]

    assert rest() == [*resources][100:]
    api.update(resources | {"Z": value(0)})
    assert rest() == [*resources, "Z"][100:]
