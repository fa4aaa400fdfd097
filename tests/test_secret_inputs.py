"""A value is secret for what it feeds, and a secret that is written is the current one."""

import io
import zipfile

from support.templates import allow, arn, nested, parameter, ref, resource, sub, value

SECRET = "zq7-hunter-22"
PLAIN = {"Type": "String"}
REFERENCE = "{{resolve:ssm-secure:/db}}"


def taking(resources, **declarations):
    return {"Parameters": {"Pass": PLAIN} | declarations, "Resources": resources}


def function(**properties):
    trust = allow("sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    properties = {"Code": {"ZipFile": "pass"}, "Runtime": "python3.12"} | properties
    return {
        "Role": resource("AWS::IAM::Role", AssumeRolePolicyDocument=trust),
        "Api": resource(
            "AWS::Lambda::Function",
            FunctionName="api",
            Handler="index.handler",
            Role=arn("Role"),
            **properties,
        ),
    }


def variables(cloud):
    return cloud.functions.get_function_configuration(FunctionName="api")["Environment"][
        "Variables"
    ]


def test_a_parameter_that_feeds_a_secret_property_is_secret_at_every_level(belay, cloud):
    def passing(child):
        resources = {"Child": nested(belay.source(child), Parameters={"Pass": ref("Pass")})}
        return taking(resources | {"Copy": value(ref("Pass"))})

    inner = taking(function(Environment={"Variables": {"Password": sub("user:${Pass}")}}))
    belay.plan(passing(passing(inner)), "-p", f"Pass={SECRET}", "--out", "plan")
    belay("apply", "plan")
    assert variables(cloud) == {"Password": f"user:{SECRET}"}
    assert belay.files_holding(SECRET) == []


def test_a_secret_in_the_templates_text_is_not_stored_in_clear(belay, cloud):
    child = belay.source(function(Environment={"Variables": {"Password": SECRET}}))
    belay.deploy({"Child": nested(child)})
    assert (variables(cloud), belay.files_holding(SECRET)) == ({"Password": SECRET}, [])


def test_a_parameter_that_only_names_a_secret_stays_plain(belay, cloud):
    cloud.ssm.put_parameter(Name="/production", Type="SecureString", Value=SECRET)
    given = {"Password": sub("{{resolve:ssm-secure:/${Pass}}}"), "Stage": ref("Pass")}
    template = taking(function(Environment={"Variables": given}))
    assert SECRET not in belay.plan(template, "-p", "Pass=production").says('"production"').out


def test_a_parameter_that_feeds_a_sensitive_variable_is_secret(belay):
    (belay.folder / "module").mkdir()
    (belay.folder / "module/main.tf").write_text('variable "key" { sensitive = true }')
    module = resource("Belay::Terraform::Module", Source="module", Variables={"key": ref("Pass")})
    template = taking({"Module": module, "Copy": value(ref("Pass"))})
    belay.deploy(template, "-p", f"Pass={SECRET}")
    belay.plan(template, "--check")
    assert belay.files_holding(SECRET) == []


def rotate(cloud, secret):
    cloud.ssm.put_parameter(Name="/db", Type="SecureString", Value=secret, Overwrite=True)


def release(belay, number):
    child = function(Environment={"Variables": {"DB": REFERENCE, "RELEASE": number}})
    return {"Child": nested(belay.source(child))}


def test_a_saved_plan_and_an_earlier_revision_get_the_secret_in_force(belay, cloud):
    rotate(cloud, "monday")
    belay.plan(release(belay, "1"), "--out", "plan")
    rotate(cloud, "tuesday")
    belay("apply", "plan")
    assert variables(cloud) == {"DB": "tuesday", "RELEASE": "1"}

    serial = belay.show()["serial"]
    rotate(cloud, "wednesday")
    belay.deploy(release(belay, "2"))
    belay("rollback", "app", "--to", serial, "--yes")
    assert variables(cloud) == {"DB": "wednesday", "RELEASE": "1"}


def test_a_rotation_does_not_stop_a_saved_plan_that_leaves_its_user_alone(belay, cloud):
    rotate(cloud, "monday")
    resources = function(Environment={"Variables": {"DB": REFERENCE}})
    belay.deploy(resources)
    belay.plan(resources | {"P": parameter("/p")}, "--out", "plan")
    rotate(cloud, "tuesday")
    belay("apply", "plan")
    assert cloud.parameters()["/p"] == "1"


def test_code_holds_no_store_key_or_plan(belay, cloud):
    code = belay.folder / "code"
    code.mkdir()
    (code / "index.py").write_text("pass")
    belay.env["BELAY_STATE"] = str(code / "store")
    belay.plan(function(Code="code"), "--out", "code/plan")
    belay("apply", "code/plan")
    (code / "innocent").symlink_to("store")
    belay.deploy(
        taking({"V": value(ref("Pass"))}, Pass=PLAIN | {"NoEcho": True}),
        "-p",
        "Pass=x",
        stack="other",
    )
    belay.plan(function(Code="code"), "--check")
    (bucket,) = (each["Name"] for each in cloud.s3.list_buckets()["Buckets"])
    (upload,) = cloud.s3.list_objects_v2(Bucket=bucket)["Contents"]
    body = cloud.s3.get_object(Bucket=bucket, Key=upload["Key"])["Body"].read()
    assert zipfile.ZipFile(io.BytesIO(body)).namelist() == ["index.py"]
    belay.plan(function(Code="code/store"), code=1).says("belay's own")


def test_code_that_spells_out_the_key_is_refused(belay, cloud):
    belay.env["BELAY_KEY"] = "ab" * 32
    (belay.folder / "code").mkdir()
    (belay.folder / "code/.env").write_text(f"BELAY_KEY={'ab' * 32}")
    belay.deploy(function(Code="code"), code=1).says("holds the store's key")
    assert cloud.s3.list_buckets()["Buckets"] == []
