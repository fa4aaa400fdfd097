"""What the API refuses, in the words that clients match on, and whom it lets in."""

import json
import urllib.parse

import pytest

from support.api import Api, body, client, pairs, refused
from support.loopback import Request
from support.postgres import certificate
from support.templates import allow, command, file, nested, parameter, queue, ref, resource, value

ONE = {"P": parameter("/p")}
FORMAT, TEMPLATE = "Template format error: ", "Template error: "
OFF = {"Conditions": {"No": {"Fn::Equals": [1, 2]}}}
SELECT = "Fn::Select requires a list argument with two elements: an integer index and a list"


def using(expression, **sections):
    return {"Resources": {"P": parameter("/p", expression)}, **sections}


def declaring(**keys):
    return using("1", Parameters={"X": keys})


def unresolved(name, section="Resources"):
    return f"Unresolved resource dependencies [{name}] in the {section} block of the template"


TEMPLATES = [
    ('{"Resources": }', f"{FORMAT}JSON not well-formed. (line 1, column 16)"),
    ("a: [b", f"{FORMAT}YAML not well-formed."),
    ("words", f"{FORMAT}unsupported structure."),
    ({"Resources": {}}, f"{FORMAT}At least one Resources member must be defined."),
    ({"R": "text"}, f"{FORMAT}Any Resources member must be an object."),
    ({"R": {}}, f"{FORMAT}[/Resources/R] Every Resources object must contain a Type member."),
    ({"R": {**queue(), "Odd": 1}}, "Invalid template resource property 'Odd'"),
    ({"a-b": queue()}, f"{FORMAT}Resource name a-b is non alphanumeric."),
    (
        using("1", Parameters={"a-b": {"Type": "String"}}),
        f"{FORMAT}Parameter name a-b is non alphanumeric.",
    ),
    (
        using("1", Outputs={"O": {"Value": None}}),
        "[/Outputs/O/Value] 'null' values are not allowed in templates",
    ),
    (using("1", Outputs={"O": {}}), f"{FORMAT}Every Outputs member must contain a Value object"),
    (using(ref("Ghost")), FORMAT + unresolved("Ghost")),
    ({"Q": queue(DependsOn="Ghost")}, FORMAT + unresolved("Ghost")),
    (
        using({"Fn::GetAtt": "Ghost.Arn"}),
        f"{TEMPLATE}instance of Fn::GetAtt references undefined resource Ghost",
    ),
    (
        {**OFF, "Resources": {"Q": queue(Condition="No"), "V": value({"Fn::GetAtt": "Q.Arn"})}},
        FORMAT + unresolved("Q"),
    ),
    (
        {**OFF, "Resources": {"Q": queue(Condition="No")}, "Outputs": {"O": {"Value": ref("Q")}}},
        unresolved("Q", "Outputs"),
    ),
    (
        {"A": queue(DependsOn="B"), "B": queue(DependsOn="A")},
        "Circular dependency between resources: [A, B]",
    ),
    (using("1", Mappings={"M": {"k": "v"}}), f"{FORMAT}Every Mappings member k must be a map"),
    (
        using("1", Mappings={"M": {"a": {"b": {"c": "d"}}}}),
        f"{FORMAT}Every Mappings attribute must be a String or a List.",
    ),
    (
        using({"Fn::FindInMap": ["M", "a", "x"]}, Mappings={"M": {"a": {"b": "c"}}}),
        f"{TEMPLATE}Unable to get mapping for M::a::x",
    ),
    (
        using({"Fn::If": ["Ghost", "a", "b"]}),
        f"{TEMPLATE}unresolved condition dependency Ghost in Fn::If",
    ),
    (
        using("1", Conditions={"C": {"Fn::Equals": [1]}}),
        f"{TEMPLATE}every Fn::Equals object requires a list of 2 string parameters.",
    ),
    (
        using({"Fn::GetAtt": ["P"]}),
        f"{TEMPLATE}every Fn::GetAtt object requires two non-empty parameters",
    ),
    (using({"Fn::Select": ["x", ["a"]]}), TEMPLATE + SELECT),
    (using({"Fn::Select": [0, "a"]}), TEMPLATE + SELECT),
    (using({"Fn::Select": [2, ["a"]]}), TEMPLATE + SELECT),
    (
        using({"Fn::Split": [","]}),
        f"{TEMPLATE}every Fn::Split object requires two parameters, (1) a string delimiter",
    ),
    (
        using("1", Transform=[{"Name": ref("AWS::Region")}]),
        "Key Name of transform definition must be a string.",
    ),
    (declaring(Type="String"), "Parameters: [X] must have values"),
    (declaring(Type="Number", Default="x"), "Parameter 'X' must be a number."),
    (
        declaring(Type="String", Default="b", AllowedValues=["a"]),
        "Parameter 'X' must be one of AllowedValues",
    ),
    (
        declaring(Type="AWS::SSM::Parameter::Value<String>", Default="/no"),
        "Parameter X should either have input value or default value",
    ),
    ({"R": resource("AWS::No::Such")}, f"{FORMAT}Unrecognized resource types: [AWS::No::Such]"),
]


def test_a_faulty_template_is_refused_by_the_call(api, proxy):
    proxy.deny("DescribeType")
    for template, message in TEMPLATES:
        with refused(message):
            api.create(template, Capabilities=["CAPABILITY_AUTO_EXPAND"])
        with refused(message):
            api.change_set(template, ChangeSetType="CREATE")
    assert api.list_stacks()["StackSummaries"] == []


def test_a_call_that_cannot_be_done_says_why(api, cloud):
    api.create(ONE)
    app, ghost, text = (
        {"StackName": "app"},
        {"StackName": "ghost"},
        {"TemplateBody": body({"Q": queue()})},
    )
    alarm = {
        "Arn": "arn:aws:cloudwatch:us-east-1:123456789012:alarm:a",
        "Type": "AWS::CloudWatch::Alarm",
    }

    def triggered(**trigger):
        return app | text | {"RollbackConfiguration": {"RollbackTriggers": [alarm | trigger]}}

    calls = [
        (
            "create_stack",
            {"StackName": "a_b"} | text,
            "Value 'a_b' at 'stackName' failed to satisfy constraint: "
            "Member must satisfy regular expression pattern: "
            "[a-zA-Z][-a-zA-Z0-9]*|arn:[-a-zA-Z0-9:/._+]*",
        ),
        (
            "create_stack",
            ghost | {"TemplateBody": "#" * 51201},
            "' at 'templateBody' failed to satisfy constraint: "
            "Member must have length less than or equal to 51200",
        ),
        (
            "create_stack",
            ghost | {"TemplateURL": "s3://bucket/key"},
            "S3 error: Domain name specified in bucket is not a valid S3 domain",
        ),
        (
            "create_stack",
            ghost | {"TemplateURL": "http://127.0.0.1:1/a/b"},
            "TemplateURL must be a supported URL.",
        ),
        (
            "create_stack",
            ghost | text | {"Parameters": pairs(X="1")},
            "Parameters: [X] do not exist in the template",
        ),
        (
            "create_stack",
            ghost | text | {"Capabilities": ["ALL"]},
            "satisfy enum value set: [CAPABILITY_IAM, CAPABILITY_NAMED_IAM",
        ),
        ("describe_stacks", ghost, "Stack with id ghost does not exist"),
        ("get_template", ghost, "Stack with id ghost does not exist"),
        ("describe_stack_events", ghost, "Stack [ghost] does not exist"),
        ("describe_change_set", ghost | {"ChangeSetName": "c"}, "Stack [ghost] does not exist"),
        ("delete_change_set", ghost | {"ChangeSetName": "c"}, "Stack [ghost] does not exist"),
        (
            "create_change_set",
            ghost | text | {"ChangeSetName": "c"},
            "Stack [ghost] does not exist",
        ),
        (
            "describe_stack_resource",
            ghost | {"LogicalResourceId": "P"},
            "Stack 'ghost' does not exist",
        ),
        (
            "delete_change_set",
            {"ChangeSetName": "c"},
            "StackName must be specified if ChangeSetName is not specified as an ARN.",
        ),
        ("get_template", {}, "StackName is required if ChangeSetName is not specified."),
        ("get_template", {"ChangeSetName": "c"}, "StackName is a required parameter."),
        ("update_stack", app, "Either Template URL or Template Body must be specified."),
        ("update_stack", app | {"UsePreviousTemplate": True}, "No updates are to be performed."),
        (
            "update_stack",
            app | text | {"ResourceTypes": ["AWS::EC2::*"]},
            "Resource type AWS::SQS::Queue is not allowed by parameter ResourceTypes [AWS::EC2::*]",
        ),
        (
            "update_stack",
            app | {"TemplateBody": body({"P": queue()})},
            "modifies resource type of the following resources: [P]",
        ),
        ("update_stack", triggered(Type="Other"), "Rollback Trigger Type not supported"),
        (
            "update_stack",
            triggered(Arn="arn:aws:cloudwatch:us-east-1:1:x"),
            "RelativeId of a Rollback Trigger's ARN is incorrect",
        ),
        (
            "delete_stack",
            app | {"DeploymentConfig": {"Mode": "EXPRESS"}},
            "belay does not support the DeploymentConfig Mode EXPRESS",
        ),
    ]
    for action, arguments, message in calls:
        with refused(message):
            getattr(api, action)(**arguments)
    with refused("EstimateTemplateCost is not implemented", "InvalidAction"):
        api.estimate_template_cost(**text)
    api.delete_stack(**ghost)
    assert cloud.parameters() == {"/p": "1"}


def test_capabilities_must_be_acknowledged(api):
    role = resource(
        "AWS::IAM::Role",
        RoleName="named",
        AssumeRolePolicyDocument=allow("sts:AssumeRole", Principal={"AWS": "*"}),
    )
    with refused(
        "Requires capabilities : [CAPABILITY_NAMED_IAM]", "InsufficientCapabilitiesException", True
    ):
        api.create({"R": role}, Capabilities=["CAPABILITY_IAM"])
    loop = {"Fn::ForEach::L": ["N", ["A", "B"], {"V${N}": value({"Fn::Length": [1, 2]})}]}
    looped = {"Transform": "AWS::LanguageExtensions", "Resources": loop}
    with refused(
        "Requires capabilities : [CAPABILITY_AUTO_EXPAND]",
        "InsufficientCapabilitiesException",
        True,
    ):
        api.create(looped)
    api.create(looped, Capabilities=["CAPABILITY_AUTO_EXPAND"])
    api.update(looped, Capabilities=["CAPABILITY_AUTO_EXPAND"])
    assert api.get_template(StackName="app", TemplateStage="Original")["TemplateBody"] == looped
    processed = api.get_template(StackName="app", TemplateStage="Processed")
    assert processed["TemplateBody"]["Resources"] == {"VA": value(2), "VB": value(2)}
    assert processed["StagesAvailable"] == ["Original", "Processed"]


def test_an_output_with_an_unknown_attribute_fails_before_any_resource(api):
    api.create(
        using("1", Outputs={"O": {"Value": {"Fn::GetAtt": "P.Odd"}}}), status="ROLLBACK_COMPLETE"
    )
    reason = (
        "[Error] /Outputs/O/Value/Fn::GetAtt: "
        "Resource type AWS::SSM::Parameter does not support attribute {Odd}."
    )
    assert api.story()[1:] == [
        ("app", "ROLLBACK_IN_PROGRESS", f"{reason} Rollback requested by user."),
        ("app", "ROLLBACK_COMPLETE"),
    ]


def test_templates_are_summed_up_and_read_from_s3(api, cloud):
    template = declaring(Type="String", Description="d", AllowedValues=["a"]) | {
        "Metadata": {"a": 1}
    }
    cloud.s3.create_bucket(Bucket="templates")
    cloud.s3.put_object(Bucket="templates", Key="t.json", Body=body(template))
    validated = api.validate_template(TemplateURL="https://s3.amazonaws.com/templates/t.json")
    assert validated["Parameters"] == [{"ParameterKey": "X", "NoEcho": False, "Description": "d"}]
    summary = api.get_template_summary(
        TemplateURL="https://templates.s3.us-east-1.amazonaws.com/t.json"
    )
    assert (summary["Version"], json.loads(summary["Metadata"])) == ("2010-09-09", {"a": 1})
    identified = {
        "ResourceType": "AWS::SSM::Parameter",
        "LogicalResourceIds": ["P"],
        "ResourceIdentifiers": ["Name"],
    }
    assert summary["ResourceIdentifierSummaries"] == [identified]
    with refused("Unresolved resource dependencies [Ghost]"):
        api.validate_template(TemplateBody=body(using(ref("Ghost"))))


def test_a_template_cannot_touch_the_server_unless_that_is_allowed(api, belay, cloud, tmp_path):
    mark, local = tmp_path / "mark", tmp_path / "child.json"
    local.write_text(body(ONE))
    runs = {"C": command(Create=f"touch {mark}", Delete=":")}
    cloud.s3.create_bucket(Bucket="templates")
    cloud.s3.put_object(Bucket="templates", Key="runs.json", Body=body(runs))
    include = {"Fn::Transform": {"Name": "AWS::Include", "Parameters": {"Location": str(local)}}}
    function = resource(
        "AWS::Lambda::Function", Code=str(local), Role="arn:aws:iam::123456789012:role/r"
    )
    module = resource("Belay::Terraform::Module", Source=str(tmp_path))
    api.create(
        {"N": nested("https://templates.s3.amazonaws.com/runs.json")}, "outer", "ROLLBACK_COMPLETE"
    )
    assert "--allow-commands" in str(api.story("outer"))
    for template in (
        runs,
        {"F": file(str(mark))},
        {"M": module},
        {"N": nested(local)},
        {"V": value(include)},
        {"F": function},
    ):
        with refused("--allow-commands"):
            api.create(template, Capabilities=["CAPABILITY_AUTO_EXPAND"])
    with refused("--allow-commands"):
        api.create_stack_set(StackSetName="set", TemplateBody=body(runs))
    assert not mark.exists()
    Api(belay, "--allow-commands").create(runs)
    assert mark.exists()


def post(api, form, path="/", method="POST", **headers):
    headers["content-type"] = "application/x-www-form-urlencoded"
    return (
        Request(method, path, headers, urllib.parse.urlencode(form).encode()).send(api.port).status
    )


@pytest.mark.on_each_store
def test_nothing_is_done_without_a_key(api, belay, cloud):
    def as_holder_of(key, path=""):
        return client("cloudformation", api.url + path, key=key)

    writer, reader = belay.json("key", "create"), belay.json("key", "create", "--read-only")
    create = {"StackName": "app", "TemplateBody": body(ONE)}
    assert post(api, {"Action": "CreateStack", **create}) == 403
    stranger = {"id": "ASIAUNKNOWN", "secret": "x", "token": "y"}
    for key, path, code in [
        (stranger, "", "InvalidClientTokenId"),
        (writer | {"secret": "wrong"}, "", "SignatureDoesNotMatch"),
        ({"id": "testing", "secret": "wrong"}, "", "SignatureDoesNotMatch"),
        (reader, "", "AccessDenied"),
        (stranger, reader["endpoint_path"], "AccessDenied"),
        (stranger, writer["endpoint_path"][:-1], "InvalidClientTokenId"),
    ]:
        with refused(code=code):
            as_holder_of(key, path).create_stack(**create)
    tampered = as_holder_of(writer)

    def swap(request, **_):
        request.body = request.body.replace("app", "ppa")

    tampered.meta.events.register("before-send", swap)
    with refused(code="SignatureDoesNotMatch"):
        tampered.create_stack(**create)
    assert as_holder_of(reader).list_stacks()["StackSummaries"] == []

    as_holder_of(stranger, writer["endpoint_path"]).create_stack(**create)
    api.settled(status="CREATE_COMPLETE")
    belay("key", "revoke", writer["id"])
    for key, path in [(writer, ""), (stranger, writer["endpoint_path"])]:
        with refused(code="InvalidClientTokenId"):
            as_holder_of(key, path).delete_stack(StackName="app")
    assert cloud.parameters() == {"/p": "1"}


def test_a_tied_key_acts_in_its_own_account_alone(api, belay, cloud):
    api.create(ONE)
    belay.deploy({"V": value("1")}, stack="unplaced")
    tied = client(
        "cloudformation", api.url, key=belay.json("key", "create", "--account", "222222222222")
    )
    assert tied.list_stacks()["StackSummaries"] == []
    tied.delete_stack(StackName=api.stack()["StackId"])
    made = tied.create_stack(StackName="app", TemplateBody=body({"P": parameter("/p", "theirs")}))
    tied.get_waiter("stack_create_complete").wait(
        StackName="app", WaiterConfig={"Delay": 0.05, "MaxAttempts": 2000}
    )
    assert ":222222222222:" in made["StackId"]
    assert cloud.parameters() == {"/p": "1"}
    assert cloud.at("222222222222", "us-east-1").parameters() == {"/p": "theirs"}


def test_without_keys_nothing_that_a_web_page_can_send_gets_in(belay, cloud):
    api = Api(belay, "--no-auth")
    form = {"Action": "CreateStack", "StackName": "app", "TemplateBody": body(ONE)}
    for headers in (
        {"origin": "https://page.test"},
        {"sec-fetch-site": "cross-site"},
        {"host": "page.test"},
    ):
        assert post(api, form, **headers) == 403
    assert post(api, {}, "/?" + urllib.parse.urlencode(form), "GET") == 405
    assert post(api, {"Action": "ListStacks", "NextToken": "\0<"}) == 400
    assert api.list_stacks()["StackSummaries"] == []
    assert post(api, form) == 200


def test_it_serves_https(belay, cloud, tmp_path):
    chain, key = certificate(tmp_path)
    belay("serve", "--tls-cert", key, "--tls-key", key, code=1).says("cannot use")
    api = Api(belay, "--tls-cert", chain, "--tls-key", key)
    assert (
        client("cloudformation", api.url, verify=str(chain)).list_stacks()["StackSummaries"] == []
    )
    with pytest.raises(Exception, match="SSL"):
        api.list_stacks()
