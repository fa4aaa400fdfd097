"""Which records stand for one real thing, when only scripts or tags can tell."""

import json

import pytest

from support.cloud import OTHER_REGION
from support.templates import allow, command, file, parameter, queue, ref, resource, then_failing

KEEP = {"DeletionPolicy": "Retain"}


def named(id_: str, path: str, **keys):
    """A command that makes the file `made/path` and reports `id_`."""
    create = f'mkdir -p made; touch made/{path}; echo Id={id_} >>"$BELAY_OUTPUT"'
    return command(Create=create, Delete=f"rm -f made/{path}", **keys)


def fresh(**keys):
    """A command that makes another file each time it runs."""
    create = 'mkdir -p made; echo "Id=$(mktemp made/XXXXXX)" >>"$BELAY_OUTPUT"'
    return command(Create=create, Delete='rm -f "$BELAY_OUTPUT_ID"', **keys)


def made(belay):
    return sorted(f"made/{path.name}" for path in (belay.folder / "made").iterdir())


def recorded(belay):
    entries = belay.show()["resources"] + belay.json("orphans")
    return sorted(entry["physical_id"] for entry in entries)


def test_two_commands_that_report_one_id_are_both_deleted(belay):
    database, user = named("app", "database"), named("app", "user")
    belay.deploy({"Database": database})
    belay.deploy(then_failing({"Database": database, "User": user}), code=3)
    assert made(belay) == ["made/database"]
    belay.deploy({"Database": database, "User": user})
    belay.deploy({"Database": database})
    assert made(belay) == ["made/database"]


def test_an_id_that_moves_to_a_new_logical_id_is_not_deleted(belay):
    belay.deploy({"Old": named("one", "one")})
    belay.deploy({"New": named("one", "one")})
    assert made(belay) == ["made/one"]


def test_renaming_a_command_with_no_id_is_warned_of(belay):
    nameless = command(Create="touch it", Delete="rm -f it")
    belay.deploy({"Old": nameless})
    belay.plan({"New": nameless}).says("warning", "`New` is just like `Old`")


def test_adopting_a_command_that_can_only_make_another_loses_track_of_neither(belay):
    belay.deploy({"Worker": fresh(**KEEP)})
    belay.destroy()
    (original,) = made(belay)
    belay.deploy(then_failing({"Worker": fresh(**KEEP)}), code=3)
    assert made(belay) == [original]
    belay.deploy({"Worker": fresh(**KEEP)})
    assert len(made(belay)) == 2
    assert recorded(belay) == made(belay)

    belay.destroy()
    belay.deploy({"Worker": fresh(**KEEP)}, "--dangling", "delete")
    assert original in made(belay), "the plan showed only the latest as in the way"
    assert recorded(belay) == made(belay)


def test_a_retained_thing_that_comes_back_into_service_is_no_orphan(belay):
    def version(number):
        create = 'mkdir -p made; touch "made/$V"; echo "Id=$V" >>"$BELAY_OUTPUT"'
        keys = {"Environment": {"V": number}, "UpdateReplacePolicy": "Retain"}
        return {"Worker": command(Create=create, Delete='rm -f "made/$V"', **keys)}

    for number in (1, 2, 1):
        belay.deploy(version(number))
    belay.destroy()
    assert made(belay) == ["made/2"]
    assert [orphan["physical_id"] for orphan in belay.json("orphans")] == ["2"]


@pytest.mark.parametrize(("second_try", "code"), [("1", 0), ("2", 4)])
def test_a_sweep_never_deletes_a_skipped_command_that_was_made_again(belay, second_try, code):
    def worker(attempt):
        scripts = {"Create": "touch it; test -e ok", "Delete": "test -e ok && rm -f it"}
        return {"Worker": command(Environment={"TRY": attempt}, **scripts)}

    belay.deploy(worker("1"), code=4)
    belay("recover", "app", "--skip", "Worker", code=4)
    (belay.folder / "ok").touch()
    belay.deploy(worker(second_try))
    belay("sweep", "--yes", code=code)
    assert (belay.folder / "it").exists()
    assert bool(belay.orphans()) == bool(code)


def test_another_regions_stack_does_not_adopt_a_retained_command(belay, cloud):
    template = {"Setting": parameter("/a"), "Worker": fresh(**KEEP)}
    belay.deploy(template)
    belay.destroy()
    assert belay.changes(template, *OTHER_REGION)["Worker"]["action"] == "create"
    assert belay.changes(template)["Worker"]["action"] == "adopt"


def test_a_backup_pushed_after_a_destroy_takes_its_retained_things_back(belay):
    template = {"Kept": file("kept", **KEEP)}
    belay.deploy(template)
    (belay.folder / "backup").write_text(belay("state", "pull", "app").out)
    belay.destroy()
    belay("state", "push", "app", "backup", "--yes")
    assert belay.orphans() == {}
    belay.deploy({"Kept": file("kept", "changed")})
    belay.destroy()
    assert not (belay.folder / "kept").exists()


def test_dropping_retain_counts_only_once_it_has_committed(belay):
    belay.deploy({"Kept": file("kept", **KEEP)})
    belay.deploy(then_failing({"Kept": file("kept")}), "--on-failure", "keep", code=4)
    belay.destroy()
    assert (belay.folder / "kept").exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [({"P": "A"}, {"Q": "AB"}), ({"P": "AB"}, {"P": "A", "Q": "B"})],
    ids=["renamed-and-grown", "split"],
)
def test_a_queue_keeps_its_policy_as_it_moves_between_resources(belay, cloud, before, after):
    def template(policies, delay):
        queues = {name: queue(QueueName=name, DelaySeconds=delay) for name in "AB"}
        document = allow("sqs:SendMessage", Principal="*", Resource="*")
        return queues | {
            name: resource(
                "AWS::SQS::QueuePolicy", Queues=[*map(ref, held)], PolicyDocument=document
            )
            for name, held in policies.items()
        }

    def with_policy():
        urls = cloud.sqs.list_queues()["QueueUrls"]
        get = cloud.sqs.get_queue_attributes
        found = {url[-1]: get(QueueUrl=url, AttributeNames=["All"])["Attributes"] for url in urls}
        return "".join(sorted(name for name in found if found[name].get("Policy")))

    belay.deploy(template(before, 0))
    belay.deploy(then_failing(template(after, 0)), code=3)
    assert with_policy() == before["P"]
    belay.deploy(template(after, 0))
    assert with_policy() == "AB"
    belay.deploy(template(after, 5))
    assert with_policy() == "AB"
    belay.deploy(template({}, 5))
    assert with_policy() == ""


@pytest.mark.parametrize("tag", ["belay:stack", "belay:object"])
def test_a_thing_with_edited_tags_is_neither_deleted_nor_forgotten(belay, cloud, tag):
    belay.deploy({"Queue": queue()})
    (url,) = cloud.sqs.list_queues()["QueueUrls"]
    cloud.sqs.tag_queue(QueueUrl=url, Tags={tag: "edited"})
    belay.destroy(code=4).says("left alone", "put them back")
    assert cloud.sqs.list_queues()["QueueUrls"] == [url]
    assert belay.orphans() == {"Queue": "delete-failed"}


def test_someone_elses_policy_on_someone_elses_bucket_is_left_alone(belay, cloud, invariants):
    invariants.may_change("borrowed", because="the template gives it a policy")

    def document(action):
        return allow(action, Principal="*", Resource="arn:aws:s3:::borrowed/*")

    cloud.s3.create_bucket(Bucket="borrowed")
    policy = {"Bucket": "borrowed", "PolicyDocument": document("s3:GetObject")}
    belay.deploy({"Policy": resource("AWS::S3::BucketPolicy", **policy)})
    cloud.s3.put_bucket_policy(Bucket="borrowed", Policy=json.dumps(document("s3:PutObject")))
    belay.destroy(code=4)
    assert "s3:PutObject" in cloud.s3.get_bucket_policy(Bucket="borrowed")["Policy"]
