"""The options that pipelines need: tags, guards, time limits, outputs and progress."""

import codecs
import itertools
import json
import re

import pytest

from support import apps
from support.api import body
from support.apps import member
from support.families import below
from support.loopback import Reply
from support.screen import Terminal
from support.sets import AUTO, EAST, SET, TEMPLATE, A, Organization, aimed, ended, instances, words
from support.site import chain, thing
from support.templates import command, file, nested, queue, ref, resource, sub, then_failing, value
from support.terraform import module, providers, use_mirror
from support.waiting import until

SECRET = "hunter2-hunter2"
IN_A = ("--accounts", A, "--regions", EAST)


def queue_tags(cloud):
    return {
        name: {key: text for key, text in tags.get("Tags", {}).items() if ":" not in key}
        for name, (_, tags) in cloud.in_sqs()
    }


def test_given_tags_replace_the_earlier_ones_and_none_keeps_them(belay, cloud):
    family = {"Q": queue(QueueName="own"), **below(belay, {"Q": queue(QueueName="childs")}, 1)}

    def assert_tagged(**tags):
        assert queue_tags(cloud) == {"own": tags, "childs": tags}
        assert belay.show()["tags"] == tags

    belay.deploy(family, "--tag", "team=shop", "--tag", "rule=a=b")
    belay.deploy({**family, "More": value(1)})
    assert_tagged(team="shop", rule="a=b")
    belay.deploy(then_failing(family), "--tag", "team=lost", code=3)
    assert_tagged(team="shop", rule="a=b")
    belay.deploy(family, "--tag", "cost=7")
    assert_tagged(cost="7")
    for bad in ("team", "=x", "aws:x=1", "belay:object=1"):
        belay.deploy(family, "--tag", bad, code=2)


def test_tags_reach_each_stack_of_an_app_and_a_set_but_not_a_module(belay, cloud):
    stacks = {
        "One": member({"Q": queue(QueueName="one")}),
        "Two": member({"Q": queue(QueueName="two")}, Tags={"tier": "2"}),
    }
    tagged = {"one": {"team": "shop"}, "two": {"team": "shop", "tier": "2"}}
    apps.deploy(belay, stacks, "--tag", "team=shop")
    assert queue_tags(cloud) == tagged
    apps.deploy(belay, {**stacks, "Three": member({"V": value(1)})})
    assert queue_tags(cloud) == tagged

    one = {"Q": queue(QueueName="q")}
    belay("set", "deploy", "base", belay.source(one), *IN_A, "--tag", "team=shop", "--yes")
    belay("set", "deploy", "base", belay.source({**one, "V": value(1)}), "--yes")
    assert queue_tags(cloud.at(A, EAST)) == {"q": {"team": "shop"}}

    use_mirror(belay)
    belay.deploy(module(belay, 'resource "terraform_data" "a" {}'), "--tag", "a=b", code=1).says(
        "tag"
    )


@pytest.fixture(params=["stack", "app"])
def kind(request, belay):
    """Deploys resources, or destroys them if given None, as a stack or as an app's stack."""

    def run(resources, *args, code=0):
        if request.param == "stack" and resources:
            return belay.deploy(resources, *args, code=code)
        if request.param == "stack":
            return belay.destroy(*args, code=code)
        if resources:
            return apps.deploy(belay, {"One": member(resources)}, *args, code=code)
        return belay("app", "destroy", "shop", "--yes", *args, code=code)

    return run


def test_termination_protection_lasts_until_it_is_turned_off(kind, tmp_path):
    kind({"F": file("made")}, "--termination-protection", "on")
    kind({"F": file("made", "2")})
    kind(None, code=1).says("protect")
    assert (tmp_path / "made").read_text() == "2"
    kind({"F": file("made", "2")}, "--termination-protection", "off")
    kind(None)
    assert not (tmp_path / "made").exists()


def test_a_stack_policy_guards_later_deployments(kind, tmp_path):
    anything = {"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"}
    guard = {**anything, "Effect": "Deny", "Resource": "LogicalResourceId/F"}
    (tmp_path / "guard").write_text(json.dumps({"Statement": [anything, guard]}))
    (tmp_path / "free").write_text(json.dumps({"Statement": [anything]}))
    (tmp_path / "bad").write_text("{")
    kind({"F": file("made", "1")}, "--stack-policy", "bad", code=1).says("policy")
    kind({"F": file("made", "1")}, "--stack-policy", "guard")
    kind({"F": file("made", "2")}, code=1).says("policy")
    assert (tmp_path / "made").read_text() == "1"
    kind({"F": file("made", "1")}, "--stack-policy", "free")
    kind({"F": file("made", "2")})
    assert (tmp_path / "made").read_text() == "2"


def test_a_timeout_rolls_back_a_slow_deployment_and_a_bake(kind, site):
    slow = command(Create="sleep 1.5", Delete=":", DependsOn=["A"])
    kind({"A": thing(), "Slow": slow}, "--timeout", "1s", code=3).says("time")
    assert site.things() == {}
    baking = ("--verify-command", ":", "--bake", "1h")
    kind(chain("A"), "--timeout", "1s", *baking, code=3).says("time")
    assert site.things() == {}
    kind(chain("A"), "--timeout", "2h")
    kind(None, "--timeout", "2h", code=2)
    assert site.things() == {"A": "1"}


@pytest.mark.parametrize("waiter", ["deploy", "plan", "apply", "destroy"])
def test_wait_outlasts_another_job(belay, site, waiter):
    belay.deploy(chain("A"))
    later = belay.source(chain("ABC"))
    belay.plan(later, "--out", "plan")
    site.hold("create-Slow")
    first = belay.deploying({**chain("A"), "Slow": thing()})
    site.await_step("create-Slow")
    args = {"apply": ("plan",), "destroy": ("app",)}.get(waiter, ("app", later))
    if waiter == "deploy":
        belay(waiter, *args, "--yes", code=1)
        belay(waiter, *args, "--yes", "--wait", "1s", code=1).says("waiting")
    second = belay.start(waiter, *args, "--yes", "--wait", "1m")
    second.await_saying("waiting for up to")
    site.release()
    first.finish()
    # What was reviewed before the other job's change is stale after it.
    result = second.finish(1 if waiter == "apply" else 0)
    left = {"deploy": {"A", "B", "C"}, "destroy": set()}.get(waiter, {"A", "Slow"})
    assert set(site.things()) == left
    assert waiter != "plan" or "Slow" in result.out


def test_output_prints_bare_values_and_secrets_only_when_asked(belay):
    template = {
        "Parameters": {"Word": {"Type": "String", "NoEcho": True}, "Open": {"Type": "String"}},
        "Resources": {"V": value(1)},
        "Outputs": {"Url": {"Value": sub("https://${Open}")}, "Word": {"Value": ref("Word")}},
    }
    given = {"Word": SECRET, "Open": "shop.test"}
    belay.deploy(template, "-p", f"Word={SECRET}", "-p", "Open=shop.test")
    word = {"Word": template["Parameters"]["Word"]}
    stacks = {"One": member(template, Parameters=given | {"Word": ref("Word")})}
    apps.deploy(belay, stacks, "-p", f"Word={SECRET}", Parameters=word)
    assert belay.show()["parameters"] == given | {"Word": "****"}
    for stack, prefix in [("app", ""), ("shop", "One.")]:
        assert belay("output", stack, f"{prefix}Url").out == "https://shop.test\n"
        belay("output", stack).says(f"{prefix}Url = https://shop.test")
        assert belay.json("output", stack)[f"{prefix}Word"] == "****"
        assert belay("output", stack, f"{prefix}Word", code=1).says("--reveal").out == ""
        assert belay("output", stack, f"{prefix}Urn", code=1).says(f"{prefix}Url").out == ""
    belay("output", "nothing", code=1)
    assert belay.files_holding(SECRET) == []
    assert belay("output", "app", "Word", "--reveal").out == f"{SECRET}\n"
    assert belay("output", "shop", "One.Word", "--reveal").out == f"{SECRET}\n"


def test_events_are_followed_to_the_end_and_stay_aligned(belay, site):
    belay.deploy(chain("A"))
    site.hold("create-B")
    site.fail("create-C")
    run = belay.deploying(chain("ABC"))
    site.await_step("create-B")
    follower = belay.start("events", "app", "--follow")
    until(lambda: re.search("IN_PROGRESS +B", follower.out.read_text()), "the events so far")
    site.release()
    shown, followed = run.finish(3).err, follower.finish().out
    assert followed == belay("events", "app", "--follow").out
    assert len(followed.splitlines()) == len(belay("events", "app", "--json").out.splitlines())
    for text in (shown, followed):
        starts = re.findall(r"^\S+ +[A-Z]+_[A-Z_]+ +", text, re.MULTILINE)
        assert "UPDATE_ROLLBACK_COMPLETE" in text
        assert len(set(map(len, starts))) == 1, text


def test_the_board_has_a_total_and_then_the_time_left(belay, site):
    def deploying():
        site.hold("create-B")
        return Terminal(belay, "deploy", "app", belay.source(chain("ABC")), "--yes")

    first = deploying()
    first.await_showing(r"^Deploying app 1 of 3 done, 1 running")
    assert "left" not in first.await_showing(r"^ *([2-9]|\d\d)\.\d s creating B").string
    site.release()
    first.finish()
    belay.destroy()
    second = deploying()
    second.await_showing(r"^Deploying app \d of 3 done, .* about \d+s left")
    site.release()
    second.finish()


def test_a_check_has_its_own_interval_and_limit(belay, tmp_path):
    keys = {"Create": ":", "Delete": ":", "CheckIntervalSeconds": 1, "CheckTimeoutSeconds": 2}
    belay.deploy({"Node": command(Check="date +%s.%N >>tries; false", **keys)}, code=3).says("2 s")
    tries = [float(line) for line in (tmp_path / "tries").read_text().split()]
    assert 2 <= len(tries) <= 4
    assert all(later - earlier > 0.9 for earlier, later in itertools.pairwise(tries[:2]))
    keys["CheckIntervalSeconds"] = 0
    belay.deploy({"Node": command(Check=":", **keys)}, code=1).says("CheckIntervalSeconds")


def bucket_named(name, **keys):
    versions = {"VersioningConfiguration": {"Status": "Enabled"}}
    return resource("AWS::S3::Bucket", BucketName=name, **versions, **keys)


def fill(cloud, *buckets):
    """Gives each two versions of one object, and a delete marker over another."""
    for name in buckets:
        for key in ("a", "a", "b <&> ü"):
            cloud.s3.put_object(Bucket=name, Key=key, Body=b"precious")
        cloud.s3.delete_object(Bucket=name, Key=key)


def versions(cloud):
    names = [each["Name"] for each in cloud.s3.list_buckets()["Buckets"]]
    return {it: len(cloud.s3.list_object_versions(Bucket=it).get("Versions", [])) for it in names}


def test_only_buckets_that_the_destroy_deletes_are_emptied(kind, belay, cloud, invariants):
    invariants.may_change("own*", "childs*", because="--empty-buckets deletes their objects")
    child = nested(belay.source({"B": bucket_named("childs")}))
    kept = bucket_named("kept", DeletionPolicy="Retain")
    kind({"Own": bucket_named("own"), "Kept": kept, "Child": child})
    cloud.s3.create_bucket(Bucket="theirs")
    fill(cloud, "own", "childs", "kept", "theirs")
    before = versions(cloud)
    kind(None, code=4).says("--empty-buckets")
    assert versions(cloud) == before
    kind(None, "--empty-buckets")
    assert versions(cloud) == {"kept": 3, "theirs": 1}


def test_a_namesake_of_someone_elses_is_never_emptied(belay, cloud, invariants):
    belay.deploy({"B": bucket_named("shared")})
    cloud.s3.delete_bucket(Bucket="shared")
    cloud.s3.create_bucket(Bucket="shared")
    # Unlike S3, moto gives a new bucket the tags of its deleted namesake.
    cloud.s3.delete_bucket_tagging(Bucket="shared")
    fill(cloud, "shared")
    belay.destroy("--empty-buckets", code=4)
    assert versions(cloud) == {"shared": 1}


@pytest.mark.parametrize("has_landed", [False, True], ids=["before", "after"])
def test_a_destroy_that_is_killed_while_it_empties_is_finished(
    belay, cloud, proxy, invariants, has_landed
):
    invariants.may_change("own*", because="--empty-buckets deletes its objects")
    belay.deploy({"B": bucket_named("own")})
    fill(cloud, "own")

    def rule(call):
        if not call.action.endswith("?delete"):
            return proxy.forward(call)
        if has_landed:
            proxy.forward(call)
        return run.kill()

    with proxy.turn:
        run, proxy.rule = belay.start("destroy", "app", "--yes", "--empty-buckets"), rule
    run.finish(-9)
    proxy.drain()
    proxy.mend()
    assert versions(cloud) == {"own": 0 if has_landed else 3}
    belay("recover", "app")
    assert versions(cloud) == {}


def test_a_sets_buckets_are_emptied(belay, cloud, invariants):
    invariants.may_change("own*", because="--empty-buckets deletes its objects")
    belay("set", "deploy", "base", belay.source({"B": bucket_named("own")}), *IN_A, "--yes")
    fill(cloud.at(A, EAST), "own")
    belay("set", "destroy", "base", "--yes", "--empty-buckets")
    assert versions(cloud.at(A, EAST)) == {}


@pytest.mark.slow
def test_a_modules_buckets_are_emptied(belay, cloud, proxy, invariants):
    invariants.may_change("own*", because="--empty-buckets deletes its objects")
    use_mirror(belay)
    # The provider asks S3 Control for tags, under a host name that has the account in front. As its
    # HTTP proxy, ours gets those calls with no name looked up.
    aws = providers("aws", settings=f's3_use_path_style = true\nhttp_proxy = "{proxy.url}"')
    no_tags = Reply(200, b"<ListTagsForResourceResult><Tags/></ListTagsForResourceResult>")
    proxy.rule = lambda call: no_tags if "/v20180820/" in call.action else proxy.forward(call)
    belay.deploy(module(belay, aws, 'resource "aws_s3_bucket" "own" { bucket = "own" }'))
    cloud.s3.put_bucket_versioning(Bucket="own", VersioningConfiguration={"Status": "Enabled"})
    fill(cloud, "own")
    belay.destroy("--empty-buckets")
    assert versions(cloud) == {}


@pytest.mark.slow
@pytest.mark.parametrize(("how", "named"), [("INTERSECTION", 2), ("DIFFERENCE", 1)])
def test_automatic_deployment_honours_the_account_filter(api, cloud, how, named):
    org = Organization(cloud)
    org.move(1, org.root)
    api.activate_organizations_access()
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **AUTO)
    accounts = [org.accounts[named], *(org.accounts[:1] if how == "INTERSECTION" else [])]
    targets = aimed(org.outer, Accounts=accounts, AccountFilterType=how)
    ended(api, api.create_stack_instances(**targets))
    # Whichever look finds the third account has found the second too.
    org.move(1, org.inner)
    org.move(2, org.inner)
    until(lambda: words(cloud, org.accounts)[2], "the set to follow")
    until(lambda: set(instances(api).values()) == {("CURRENT", "SUCCEEDED")}, "the rollout to end")
    assert words(cloud, org.accounts) == ["usual", None, "usual"]


SAVED_AS = [
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    lambda text: f"\n{text}\n\n".encode(),
    lambda text: text.rstrip().encode(),
]
GREETER = {
    "Parameters": {"Word": {"Type": "String"}},
    "Resources": {"F": file("made", ref("Word"))},
}


@pytest.mark.parametrize(
    "text",
    [
        "Stacks:\n  One:\n    Source: greeter\n    Parameters:\n      Word: grüße\n",
        "Word: grüße\n",
        "Word=grüße\n",
        '["Word=grüße"]\n',
        '[\n  {"ParameterKey": "Word", "ParameterValue": "grüße"}\n]\n',
        '{\n  "Parameters": {"Word": "grüße"}\n}\n',
        "template-file-path: greeter\nparameters:\n  Word: grüße\n",
    ],
    ids=["app", "map", "lines", "list", "aws-cli", "codepipeline", "git-sync"],
)
def test_an_app_or_parameters_file_gives_one_plan_however_it_was_saved(belay, tmp_path, text):
    (tmp_path / "greeter").write_text(body(GREETER))
    is_app = text.startswith("Stacks")
    args = ("app", "plan", "shop") if is_app else ("plan", "app", "greeter", "--parameters")
    plans = []
    for saved in (str.encode, *SAVED_AS):
        (tmp_path / "given").write_bytes(saved(text))
        plans.append(belay(*args, "given").says("grüße").out)
    assert len(set(plans)) == 1


def test_a_comment_after_a_value_is_not_silently_part_of_it(belay, tmp_path):
    (tmp_path / "given").write_text("Word=hello  # checked\n")
    result = belay.deploy(GREETER, "--parameters", "given", code=None)
    if result.code or "warning" in result.err:
        result.says("comment")
    else:
        assert (tmp_path / "made").read_text() == "hello"
