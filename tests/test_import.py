"""`import` takes over what boto3 made, and a rollback gives it back as it was."""

import io
import json
import zipfile

import pytest

from support.crashes import each_crash
from support.every_type import TRUST, every_type
from support.templates import allow, command, file, parameter, queue, resource, then_failing

HERE = "us-east-1:123456789012"
OLD = json.dumps(allow("sqs:GetQueueUrl", Resource="*"))
OLD_GRANT = json.dumps(allow("s3:GetBucketAcl", Principal="*", Resource="*"))
TAGS = [{"Key": "version", "Value": "0"}]
# The rest of `every_type` is made by the import.
NAMES = {
    "Setting": "/app/setting",
    "Guarded": "guarded",
    "QueuePolicy": "guarded",
    "Topic": "news",
    "TopicPolicy": "news",
    "Bucket": "files",
    "BucketPolicy": "files",
    "Role": "worker",
    "ManagedPolicy": "reading",
    "Policy": "shared",
    "RolePolicy": "own-1|worker",
    "Logs": "/app/logs",
    "Runner": "runner",
    "Function": "work",
    "Permission": "theirs",
}
ARNS = {
    "Setting": f"arn:aws:ssm:{HERE}:parameter/app/setting",
    "Guarded": f"arn:aws:sqs:{HERE}:guarded",
    "Topic": f"arn:aws:sns:{HERE}:news",
    "Bucket": "arn:aws:s3:::files",
    "Role": "arn:aws:iam::123456789012:role/worker",
    "ManagedPolicy": "arn:aws:iam::123456789012:policy/reading",
    "Logs": f"arn:aws:logs:{HERE}:log-group:/app/logs:*",
    "Function": f"arn:aws:lambda:{HERE}:function:work",
}

# As the cloud lists them, with their policies, subscriptions and permissions.
IMPORTED = [*NAMES.values(), "worker *", "work theirs", f"{ARNS['Topic']}*"]


def template():
    """Without the table, whose tags moto cannot set twice."""
    return {name: each for name, each in every_type(1).items() if name != "Table"}


def foreign_things(cloud):
    """Makes them with other properties than the template's, and answers with their names."""
    cloud.ssm.put_parameter(Name="/app/setting", Value="0", Type="String", Tags=TAGS)
    url = cloud.sqs.create_queue(QueueName="guarded", tags={"theirs": "1"})["QueueUrl"]
    cloud.sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": OLD_GRANT})
    topic = cloud.sns.create_topic(Name="news", Tags=TAGS)["TopicArn"]
    subscription = cloud.sns.subscribe(
        TopicArn=topic,
        Protocol="sqs",
        Endpoint=f"arn:aws:sqs:{HERE}:inbox",
        Attributes={"RawMessageDelivery": "false"},
    )
    cloud.s3.create_bucket(Bucket="files")
    cloud.s3.put_bucket_policy(Bucket="files", Policy=OLD_GRANT)
    cloud.iam.create_policy(PolicyName="reading", PolicyDocument=OLD)
    for name in ("worker", "runner"):
        role = cloud.iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps(TRUST))
    for name in ("shared", "own-1"):
        cloud.iam.put_role_policy(RoleName="worker", PolicyName=name, PolicyDocument=OLD)
    cloud.logs.create_log_group(logGroupName="/app/logs")
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("index.py", "theirs")
    cloud.functions.create_function(
        FunctionName="work",
        Role=role["Role"]["Arn"],
        Runtime="python3.12",
        Handler="index.handler",
        Code={"ZipFile": code.getvalue()},
    )
    cloud.functions.add_permission(
        FunctionName="work",
        StatementId="theirs",
        Action="lambda:InvokeFunction",
        Principal="sns.amazonaws.com",
    )
    return {**NAMES, "Subscription": subscription["SubscriptionArn"]}


def importing(belay, resources, ids):
    pairs = [f"{name}={physical_id}" for name, physical_id in ids.items()]
    return belay.start("import", "app", belay.source(resources), *pairs, "--yes")


def settings(cloud):
    """All that exists, with JSON text unpacked, and without what merely spells out a default."""

    def plain(value):
        if isinstance(value, str) and value.startswith("{"):
            return plain(json.loads(value))
        if isinstance(value, dict):
            return {key: it for key, each in value.items() if (it := plain(each))}
        return list(map(plain, value)) if isinstance(value, list) else value

    return plain(cloud.contents())


def code_of(cloud):
    return cloud.functions.get_function(FunctionName="work")["Configuration"]["CodeSha256"]


@pytest.mark.parametrize("spelling", [{}, ARNS], ids=["by-name", "by-arn"])
def test_imported_things_become_the_stacks_own(belay, cloud, spelling, invariants):
    invariants.may_change(*IMPORTED, because="they are imported")
    ids = foreign_things(cloud)
    roles, code = cloud.roles(), code_of(cloud)
    importing(belay, template(), {**ids, **spelling}).finish()

    assert [role["RoleId"] for role in cloud.roles().values()] == [
        role["RoleId"] for role in roles.values()
    ]
    assert cloud.parameters()["/app/setting"] == "1"
    assert code_of(cloud) != code
    marks = cloud.iam.list_role_tags(RoleName="worker")["Tags"]
    assert {"Key": "belay:stack", "Value": "app"} in marks
    belay("drift", "app", code=5).says('"Key": "theirs"', "1 modified")
    belay.deploy(template()).says("No changes")
    belay.destroy()
    assert cloud.contents() == {}


def test_a_failed_import_gives_everything_back_as_it_was(belay, cloud):
    ids = foreign_things(cloud)
    before = settings(cloud)
    importing(belay, then_failing(template()), ids).finish(3)
    assert settings(cloud) == before
    assert belay.orphans() == {}
    belay.destroy()
    assert settings(cloud) == before


def test_a_table_is_imported_with_its_items(belay, cloud, invariants):
    invariants.may_change("orders", because="it is imported")
    table = every_type(1)["Table"]
    properties = {key: each for key, each in table["Properties"].items() if key != "Tags"}
    made = cloud.dynamodb.create_table(TableName="orders", **properties)["TableDescription"]
    cloud.dynamodb.put_item(TableName="orders", Item={"id": {"S": "1"}})
    before = settings(cloud)
    importing(belay, then_failing({"Table": table}), {"Table": "orders"}).finish(3)
    assert settings(cloud) == before
    importing(belay, {"Table": table}, {"Table": made["TableArn"]}).finish()
    assert cloud.dynamodb.scan(TableName="orders")["Count"] == 1


@pytest.mark.parametrize("is_failing", [False, True], ids=["forward", "back"])
def test_an_import_that_is_killed_at_any_call_is_recovered(
    belay, cloud, proxy, is_failing, invariants
):
    if not is_failing:
        invariants.may_change("/setting", because="it is imported")
    resources = {"Setting": parameter("/setting", Tags={"version": "1"})}
    resources = then_failing(resources) if is_failing else resources
    before = {}

    def prepare():
        cloud.reset()
        belay.lose_state()
        cloud.ssm.put_parameter(Name="/setting", Value="0", Type="String", Tags=TAGS)
        before.update(cloud.contents("ssm"))

    args = "import", "app", belay.source(resources), "Setting=/setting"
    for point in each_crash(belay, proxy, prepare, *args):
        belay("recover", "app", "--yes", code=3 if is_failing else 0)
        if is_failing:
            assert cloud.contents("ssm") == before, point
        else:
            assert cloud.parameters() == {"/setting": "1"}, point
            belay("drift", "app")


def test_files_and_directories_are_released_or_taken_over(belay, tmp_path):
    (tmp_path / "folder").mkdir(0o700)
    (notes := tmp_path / "notes").write_text("theirs")
    notes.chmod(0o640)
    resources = {
        "Notes": file("notes"),
        "Folder": resource("Belay::Local::Directory", Path="folder"),
    }
    ids = {"Notes": "notes", "Folder": tmp_path / "folder"}
    importing(belay, then_failing(resources), ids).finish(3)
    modes = [path.stat().st_mode & 0o777 for path in (notes, tmp_path / "folder")]
    assert (notes.read_text(), modes) == ("theirs", [0o640, 0o700])

    importing(belay, resources, ids).finish()
    assert notes.read_text() == "ours"
    belay.destroy()
    assert not notes.exists()
    assert not (tmp_path / "folder").exists()


def test_what_cannot_be_imported_is_refused_and_left_alone(belay, cloud, proxy, tmp_path):
    cloud.sqs.create_queue(QueueName="jobs")
    cloud.ssm.put_parameter(Name="/sealed", Value="0", Type="SecureString")
    (tmp_path / "image").write_bytes(b"\xff\xfe")
    belay.deploy({"Setting": parameter("/owned")}, stack="other")
    proxy.changes()
    for thing, physical_id, phrase in [
        (queue(), "missing", "missing"),
        (queue(), "arn:aws:sqs:eu-west-1:123456789012:jobs", "where the stack is"),
        (queue(), "https://sqs.us-east-1.amazonaws.com/999999999999/jobs", "where the stack is"),
        (queue(), f"arn:aws:sns:{HERE}:jobs", "jobs"),
        (parameter("/sealed"), "/sealed", "SecureString"),
        (parameter("/owned"), "/owned", "`other`"),
        (resource("AWS::IAM::AccessKey", UserName="ann"), "AKIA", "cannot be imported"),
        (command(Create=":"), "id", "cannot be imported"),
        (file("image"), "image", "not text"),
        (file("elsewhere"), "image", "by its `Path`"),
    ]:
        importing(belay, {"Thing": thing}, {"Thing": physical_id}).finish(1).says(phrase)
    assert proxy.changes() == []
