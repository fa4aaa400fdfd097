"""`store init`, who may use a store in a bucket, and the stores that are refused."""

import json
import re
import signal
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, urlsplit

import pytest

from support.loopback import Reply
from support.templates import file, parameter, ref, then_failing, value
from support.waiting import until

in_a_bucket = pytest.mark.parametrize("store", ["s3"])
WORD = {"Parameters": {"Word": {"Type": "String", "NoEcho": True}}}
SECRET = WORD | {"Resources": {"F": file("secret.txt", ref("Word"))}}


@pytest.fixture
def init(belay, bucket):
    belay.env |= {"BELAY_STATE": bucket.at(), "BELAY_KEY": "ab" * 32}
    return lambda *args, code=0: belay("store", "init", *args, code=code)


def test_init_makes_a_private_encrypted_versioned_bucket_and_can_be_repeated(belay, bucket, init):
    belay.deploy({"V": value(1)}, code=1).says("there is no such bucket", "belay store init")
    init(bucket.at() + "&region=eu-west-1").says("Made the bucket", "s3:PutObject")
    belay.deploy({"V": value(1)})
    s3, name = bucket.s3, {"Bucket": bucket.name}
    assert s3.get_bucket_location(**name)["LocationConstraint"] == "eu-west-1"
    assert all(s3.get_public_access_block(**name)["PublicAccessBlockConfiguration"].values())
    assert s3.get_bucket_encryption(**name)["ServerSideEncryptionConfiguration"]["Rules"]
    assert s3.get_bucket_versioning(**name)["Status"] == "Enabled"
    assert "Made" not in init().err
    init(bucket.at("other"))
    rules = s3.get_bucket_lifecycle_configuration(**name)["Rules"]
    expiries = {it["Filter"]["Prefix"]: it["NoncurrentVersionExpiration"] for it in rules}
    assert expiries == {prefix: {"NoncurrentDays": 30} for prefix in ("team/", "other/")}
    assert (len(belay.json("list")), belay.json("list", "--state", bucket.at("other"))) == (1, [])
    belay("list", "--state", bucket.at("typo"), code=1).says("there is no store at s3://")


def test_a_bucket_that_is_in_use_is_checked_and_left_as_it_is(bucket, init):
    bucket.s3.create_bucket(Bucket=bucket.name)
    bucket.write(b"theirs", "team/report.csv")
    init(code=1).says("holds `report.csv`, which is not belay's")
    init(bucket.at("free"), code=1).says("does not block all public access", "keeps no versions")
    assert bucket.objects() == ["team/report.csv"]
    assert "Status" not in bucket.s3.get_bucket_versioning(Bucket=bucket.name)


def test_a_lifecycle_rule_that_would_remove_the_store_is_refused(bucket, init):
    bucket.s3.create_bucket(Bucket=bucket.name)
    rule = {"ID": "tidy", "Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 7}}
    bucket.s3.put_bucket_lifecycle_configuration(
        Bucket=bucket.name, LifecycleConfiguration={"Rules": [rule]}
    )
    init(code=1).says("lifecycle rule `tidy` would remove")


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_service_that_ignores_a_condition_is_refused(bucket, init, header):
    def rule(call):
        call.request.headers.pop(header.lower(), None)
        return bucket.forward(call)

    bucket.rule = rule
    init(code=1).says(f"does not honour `{header}`")
    assert bucket.objects() == []


def enforce(bucket, policy):
    """Answers as IAM would. Without the right to list, even a missing object is forbidden."""
    actions = {"GET": "s3:GetObject", "PUT": "s3:PutObject", "DELETE": "s3:DeleteObject"}

    def allows(statement, call):
        url = urlsplit(call.request.path)
        prefix, resources = parse_qs(url.query).get("prefix"), statement["Resource"]
        if prefix:
            return statement.get("Condition") == {"StringEquals": {"s3:prefix": prefix[0]}}
        return statement["Action"] == actions[call.request.method] and any(
            fnmatchcase(f"arn:aws:s3:::{url.path[1:]}", pattern)
            for pattern in ([resources] if isinstance(resources, str) else resources)
        )

    def rule(call):
        is_allowed = any(allows(statement, call) for statement in policy["Statement"])
        reply = bucket.forward(call) if is_allowed else Reply(404)
        return call.error(403, "AccessDenied") if reply.status == 404 else reply

    bucket.rule = rule


def test_the_printed_policies_are_enough_to_plan_and_to_deploy(belay, bucket, cloud, init):
    printed, plan = init("--json").json, belay.folder / "plan"
    enforce(bucket, printed["read_only_policy"])
    belay.plan({"P": parameter("/p")}, "--out", plan)
    belay("apply", plan, code=1).says("AccessDenied")
    assert cloud.parameters() == {}
    enforce(bucket, printed["policy"])
    belay("apply", plan)
    belay.env["BELAY_NEW_KEY"] = "cd" * 32
    assert "warning" not in belay("store", "rotate-key", "--yes").err
    assert (cloud.parameters(), len(bucket.objects())) == ({"/p": "1"}, 2)


@in_a_bucket
def test_the_store_has_its_own_role_and_finds_its_own_region(belay, bucket, cloud, proxy):
    def rule(call):
        if call.region != "ap-south-1":
            moved = call.error(301, "PermanentRedirect")
            return Reply(301, moved.body, {"x-amz-bucket-region": "ap-south-1"})
        return bucket.forward(call)

    bucket.rule, bucket.calls = rule, []
    belay.env["BELAY_STATE"] += "&role_arn=arn:aws:iam::999999999999:role/state&owner=999999999999"
    belay.deploy({"P": parameter("/p")})
    assert cloud.parameters() == {"/p": "1"}
    assert {cloud.account_of(call.key_id) for call in bucket.calls} == {"999999999999"}
    owners = {call.request.headers["x-amz-expected-bucket-owner"] for call in bucket.calls}
    assert owners == {"999999999999"}
    del belay.env["AWS_REGION"]
    assert len(belay.json("list")) == 1


@in_a_bucket
@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("older", "is older than this host has seen"),
        ("forked", "has been put back to an older state"),
        ("another", "is another store than this host has seen"),
        ("emptied", "that this host has seen at s3://"),
        ("headless", "its `head` is missing"),
        ("cut", "does not match its checksum"),
        ("foreign", "is not belay's"),
        ("newer", "written by a newer belay"),
        ("snapshot", "is damaged: `log/"),
    ],
)
def test_a_store_that_is_not_what_it_was_is_never_an_empty_one(belay, bucket, cloud, harm, words):
    early = bucket.read()
    belay.deploy({"P": parameter("/p")})
    head, doomed = bucket.read(), {"emptied": bucket.objects(), "headless": ["team/head"]}
    for key in doomed.get(harm, []):
        bucket.s3.delete_object(Bucket=bucket.name, Key=key)
    if harm == "another":
        belay("store", "init", bucket.at("other"))
        bucket.write(bucket.read("other/head"))
    if harm == "snapshot":
        bucket.write(b"rot", bucket.objects()[-1])
    newer = head.replace(b"belay-store 1", b"belay-store 2")
    heads = {"older": early, "forked": early, "cut": head[:-9], "foreign": b"", "newer": newer}
    if harm in heads:
        bucket.write(heads[harm])
    if harm == "forked":
        belay.env["HOME"] = str(belay.folder / "elsewhere")
        for number in range(3):
            belay.deploy({"V": value(number)}, stack="other")
        belay.env["HOME"] = str(belay.home)
    before = {key: bucket.read(key) for key in bucket.objects()}
    belay("list", code=1).says(words)
    belay.deploy({"P": parameter("/q")}, code=1).says(words)
    belay("store", "init", code=1).says(words)
    assert {key: bucket.read(key) for key in bucket.objects()} == before
    assert cloud.parameters() == {"/p": "1"}
    cloud.ssm.delete_parameter(Name="/p")
    if harm in ("older", "emptied"):
        belay("store", "init", "--force")
        assert belay.json("list") == []


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "s3"])
def test_with_kms_no_job_needs_a_key(belay, bucket, cloud, database, invariants, proxy, kind):
    invariants.may_use("kms", because="it only encrypts and decrypts")
    states = {"sqlite": str(belay.state), "postgres": database.fresh(), "s3": bucket.at()}
    belay.env |= {"BELAY_STATE": states[kind], "CI": "true"}
    first, second = (cloud.kms.create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    if kind != "sqlite":
        belay("store", "init", code=1).says("--kms-key", "BELAY_KEY")
    belay("store", "init", "--kms-key", "alias/typo", code=1).says("alias/typo cannot be used")
    assert belay.json("store", "init", "--kms-key", first)["kms_key"] == first
    belay.deploy(SECRET, "-p", "Word=hunter2")
    belay("store", "rotate-key", "--kms-key", second, "--yes")
    assert belay.json("store", "init")["kms_key"] == second
    failing = WORD | {"Resources": then_failing(SECRET["Resources"])}
    belay.deploy(failing, "-p", "Word=other", code=3)
    assert (belay.folder / "secret.txt").read_text() == "hunter2"
    assert belay.files_holding("hunter2") == list(belay.home.rglob("*.key")) == []
    proxy.deny("Decrypt")
    belay.deploy(SECRET, "-p", "Word=other", code=1).says(second, "kms:Decrypt")
    assert (belay.folder / "secret.txt").read_text() == "hunter2"


def test_a_store_with_secrets_moves_to_a_bucket_and_then_under_kms(
    belay, bucket, cloud, invariants
):
    invariants.may_use("kms", because="it only encrypts and decrypts")
    belay.env["BELAY_KEY"] = "ab" * 32
    belay.deploy(SECRET, "-p", "Word=hunter2")
    belay("store", "copy", bucket.at())
    belay.env["BELAY_STATE"] = bucket.at()
    policy = belay("store", "init", "--kms-key", cloud.kms.create_key()["KeyMetadata"]["KeyId"])
    assert "kms:Decrypt" in json.dumps(policy.json)
    del belay.env["BELAY_KEY"]
    belay.deploy(WORD | {"Resources": then_failing(SECRET["Resources"])}, "-p", "Word=x", code=3)
    assert (belay.folder / "secret.txt").read_text() == "hunter2"


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://", "bucket's name"),
        ("s3://key:hunter2@state/x", "bucket's name"),
        ("s3://state/a/../b", "cannot be a store's prefix"),
        ("s3://state/x?regoin=eu-west-1", "no option `regoin`"),
        ("s3://state/x?role_arn=", "has no value"),
    ],
)
def test_a_bad_url_is_refused_before_any_call(belay, url, words):
    assert "hunter2" not in belay("list", "--state", url, code=1).says(words).err


def test_a_bucket_with_its_own_key_and_an_old_rule_keeps_both(bucket, init):
    name, key = {"Bucket": bucket.name}, "arn:aws:kms:us-east-1:123456789012:key/own"
    bucket.s3.create_bucket(**name)
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
    bucket.s3.put_bucket_encryption(**name, ServerSideEncryptionConfiguration=rules)
    old = {"ID": "old", "Status": "Enabled", "Prefix": "logs/", "Expiration": {"Days": 7}}
    bucket.s3.put_bucket_lifecycle_configuration(**name, LifecycleConfiguration={"Rules": [old]})
    policy = init("--json").json["policy"]["Statement"]
    assert {it["Action"] for it in policy if it["Resource"] == key} == {
        "kms:Decrypt",
        "kms:GenerateDataKey",
    }
    rules = bucket.s3.get_bucket_lifecycle_configuration(**name)["Rules"]
    assert [it["Filter"]["Prefix"] for it in rules] == ["logs/", "team/"]


def test_a_service_without_a_setting_is_named_and_another_owners_bucket_not_made(
    bucket, cloud, init
):
    init(bucket.at() + "&owner=999999999999", code=1).says("not those of 999999999999")
    assert bucket.name not in [it["Name"] for it in bucket.s3.list_buckets()["Buckets"]]
    bucket.rule = lambda call: (
        call.error(501, "NotImplemented") if "publicAccess" in call.action else bucket.forward(call)
    )
    init().says("has no blocking public access", "The store is ready")


def test_a_copy_can_be_planned_on_by_a_reader_and_its_backup_follows_the_kms_key(
    belay, bucket, cloud, invariants
):
    invariants.may_use("kms", because="it only encrypts and decrypts")
    belay.deploy({"V": value(1)})
    belay("store", "copy", bucket.at())
    belay.env |= {"BELAY_STATE": bucket.at(), "BELAY_KEY": "ab" * 32}
    head = bucket.read()
    belay.plan({"V": value(2)})
    assert bucket.read() == head
    for _ in range(2):
        key = cloud.kms.create_key()["KeyMetadata"]["Arn"]
        belay("store", "init", "--kms-key", key)
        belay("store", "copy", "backup.db")
        assert belay.json("store", "init", "backup.db")["kms_key"] == key


def test_an_init_that_is_killed_after_any_change_is_finished_by_the_next(belay, bucket, init):
    """Each run dies once a kind of write has landed that has killed none before."""
    fatal = set()

    def rule(call):
        reply, kind = (
            bucket.forward(call),
            re.sub("probe-[0-9a-f]+|log/[0-9a-f-]+", "", call.action),
        )
        if call.changes and reply.status < 300 and kind not in fatal:
            fatal.add(kind)
            until(lambda: len(belay.runs) >= len(fatal), "the run to be known")
            return belay.runs[-1].kill()
        return reply

    bucket.rule = rule
    while init(code=None).code == -signal.SIGKILL:
        pass
    assert len(fatal) >= 8
    bucket.rule = bucket.forward
    assert bucket.s3.get_bucket_versioning(Bucket=bucket.name)["Status"] == "Enabled"
    belay.deploy({"F": file("made.txt")})
    assert (belay.folder / "made.txt").exists()
