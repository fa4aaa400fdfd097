"""Modules that use the real `aws` provider, on moto. Each run of it takes seconds."""

import json
import threading
from collections import Counter

import pytest

from support.every_type import TRUST
from support.terraform import evict, gate, given, module, plain, providers, use_mirror
from support.waiting import until

pytestmark = pytest.mark.slow

AWS = providers("aws")
ROLE = f"assume_role_policy = {json.dumps(json.dumps(TRUST))}"


@pytest.fixture(autouse=True)
def terraform(belay, cloud):
    use_mirror(belay)


OPENING = f"""
variable "open" {{ default = false }}
data "aws_ssm_parameter" "release" {{ name = "/release" }}
locals {{
  everyone = jsonencode({{
    Version   = "2012-10-17"
    Statement = [{{ Effect = "Allow", Principal = "*", Action = "sns:Publish", Resource = "*" }}]
  }})
}}
resource "aws_security_group" "web" {{
  name = "web"
  dynamic "ingress" {{
    for_each = var.open ? [22] : []
    content {{
      from_port   = ingress.value
      to_port     = ingress.value
      protocol    = "tcp"
      cidr_blocks = ["0.0.0.0/0"]
    }}
  }}
}}
resource "aws_security_group" "tagged" {{
  name = "tagged"
  tags = {{ open = var.open }}
}}
resource "aws_vpc_security_group_ingress_rule" "separate" {{
  security_group_id = aws_security_group.tagged.id
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
  cidr_ipv4         = "10.0.0.0/8"
}}
resource "aws_sns_topic" "news" {{
  name   = "news"
  policy = var.open ? local.everyone : null
}}
resource "aws_iam_role" "app" {{
  name = "app"
  {ROLE}
  dynamic "inline_policy" {{
    for_each = var.open ? ["all"] : []
    content {{
      name = inline_policy.value
      policy = jsonencode({{
        Version   = "2012-10-17"
        Statement = [{{ Effect = "Allow", Action = "*", Resource = "*" }}]
      }})
    }}
  }}
}}
resource "aws_ssm_parameter" "running" {{
  name           = "/running"
  type           = "String"
  insecure_value = data.aws_ssm_parameter.release.insecure_value
}}
resource "aws_ssm_parameter" "unreached" {{
  name           = "/unreached"
  type           = "String"
  insecure_value = data.aws_ssm_parameter.release.insecure_value
  depends_on     = [terraform_data.gate]
}}
output "release" {{ value = data.aws_ssm_parameter.release.insecure_value }}
"""
CHANGED = "aws_security_group.web", "aws_security_group.tagged", "aws_sns_topic.news"


def test_a_rollback_restores_what_the_old_code_never_set_or_only_looked_up(belay, cloud):
    def world():
        seen = {service: cloud.inventory(service) for service in ("ec2", "iam", "sns")}
        return seen | {name: cloud.parameters()[name] for name in ("/running", "/unreached")}

    last = gate(*CHANGED, "aws_iam_role.app", "aws_ssm_parameter.running")
    source = module(belay, AWS, OPENING, last)
    cloud.ssm.put_parameter(Name="/release", Value="good", Type="String")
    belay.deploy(source)
    before = world()
    cloud.ssm.put_parameter(Name="/release", Value="bad", Type="String", Overwrite=True)
    result = belay.deploy(source, *given(open="true", fail="true"), "--json", code=3)
    assert world() == before
    assert (result.json["verified"], result.json["differences"]) == (True, [])
    assert belay.show()["outputs"] == {"release": "good"}

    # Neither the separate rule nor the new answer of the lookup is drift.
    cloud.ssm.put_parameter(Name="/running", Value="hotfix", Type="String", Overwrite=True)
    cloud.iam.delete_role(RoleName="app")
    rows = belay.json("drift", "app", code=5)["resources"]
    drifted = {row["logical_id"]: row for row in rows if row["status"] != "IN_SYNC"}
    assert {address: row["status"] for address, row in drifted.items()} == {
        "aws_iam_role.app": "DELETED",
        "aws_ssm_parameter.running": "MODIFIED",
    }
    assert drifted["aws_ssm_parameter.running"]["differences"] == [
        {"path": "insecure_value", "expected": "good", "actual": "hotfix"}
    ]


def test_a_create_that_would_take_over_someone_elses_resource_is_refused(belay, cloud):
    topic = cloud.sns.create_topic(Name="alerts")["TopicArn"]
    cloud.sns.subscribe(TopicArn=topic, Protocol="email", Endpoint="ops@example.com")
    cloud.sqs.create_queue(QueueName="jobs")
    cloud.iam.create_role(RoleName="theirs", AssumeRolePolicyDocument=json.dumps(TRUST))
    cloud.ssm.put_parameter(Name="/theirs", Value="theirs", Type="String")
    (belay.folder / "theirs").write_text("theirs")
    policy = {"Version": "2012-10-17"}
    policy["Statement"] = [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]
    cloud.iam.put_role_policy(RoleName="theirs", PolicyName="p", PolicyDocument=json.dumps(policy))
    before = cloud.contents("iam", "sns", "sqs", "ssm")
    resources = f"""
        resource "aws_sns_topic" "a" {{ name = "alerts" }}
        resource "aws_sns_topic" "own" {{ name = "own" }}
        resource "aws_sqs_queue" "a" {{ name = "jobs" }}
        resource "aws_iam_role_policy" "a" {{
          role   = "theirs"
          name   = "p"
          policy = {json.dumps(json.dumps(policy).replace("Allow", "Deny"))}
        }}
        resource "aws_ssm_parameter" "a" {{
          name      = "/theirs"
          type      = "String"
          value     = "ours"
          overwrite = true
        }}
        resource "local_file" "a" {{
          filename = "{belay.folder}/theirs"
          content  = "ours"
        }}
    """
    result = belay.deploy(module(belay, providers("aws", "local"), resources), code=3)
    for name in ("alerts", "jobs", "theirs, p", "/theirs", f"{belay.folder}/theirs"):
        result.says(f"`{name}` already exists and is not this module's")
    assert cloud.contents("iam", "sns", "sqs", "ssm") == before
    assert (belay.folder / "theirs").read_text() == "theirs"


RENAMED = f"""
variable "key" {{ default = "old" }}
resource "aws_iam_role" "app" {{
  name = "app"
  {ROLE}
}}
resource "aws_iam_role" "generated" {{
  for_each    = toset([var.key])
  name_prefix = "${{each.key}}-"
  {ROLE}
}}
resource "aws_iam_role_policy_attachment" "read" {{
  for_each   = toset([var.key])
  role       = aws_iam_role.app.name
  policy_arn = "arn:aws:iam::123456789012:policy/read"
}}
resource "aws_sns_topic_subscription" "ops" {{
  for_each  = toset([var.key])
  topic_arn = "arn:aws:sns:us-east-1:123456789012:news"
  protocol  = "sqs"
  endpoint  = "arn:aws:sqs:us-east-1:123456789012:ops"
}}
"""


def test_a_late_delete_takes_nothing_from_the_instance_that_took_its_place(belay, cloud):
    def world():
        policies = cloud.iam.list_attached_role_policies(RoleName="app")["AttachedPolicies"]
        prefixes = sorted(name[:3] for name in cloud.roles())
        return len(policies), len(cloud.sns.list_subscriptions()["Subscriptions"]), prefixes

    statement = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    cloud.iam.create_policy(PolicyName="read", PolicyDocument=document)
    cloud.sns.create_topic(Name="news")
    last = gate("aws_iam_role_policy_attachment.read", "aws_sns_topic_subscription.ops")
    source = module(belay, AWS, RENAMED, last)
    belay.deploy(source)
    belay.deploy(source, *given(key="new", fail="true"), code=3)
    assert world() == (1, 1, ["app", "old"])
    belay.deploy(source, *given(key="new"))
    assert world() == (1, 1, ["app", "new"])


ROTATED = """
variable "token" { ephemeral = true }
variable "generation" { default = 1 }
ephemeral "random_password" "db" { length = 12 }
resource "aws_ssm_parameter" "password" {
  name             = "/password"
  type             = "SecureString"
  value_wo         = ephemeral.random_password.db.result
  value_wo_version = var.generation
}
"""


def test_a_rollback_neither_writes_a_third_password_nor_uses_an_old_token(belay, cloud, proxy):
    role = 'role_arn = "arn:aws:iam::123456789012:role/deploy"\n external_id = var.token'
    settings = f"assume_role {{\n{role}\n}}"
    last = gate("aws_ssm_parameter.password")
    source = module(belay, providers("aws", "random", settings=settings), ROTATED, last)
    belay.deploy(source, *given(token="token-of-monday"))
    proxy.rule = lambda call: (
        call.error(403, "AccessDenied") if "monday" in call.text else proxy.forward(call)
    )
    belay.env["TF_VAR_token"] = "token-of-friday"
    result = belay.deploy(source, *given(generation=2, fail="true"), "--json", code=4)
    result.says("[irreversible]", "write-only")
    assert cloud.ssm.get_parameter(Name="/password")["Parameter"]["Version"] == 2
    assert result.json["differences"] == [
        {
            "logical_id": "aws_ssm_parameter.password",
            "path": ["value_wo_version"],
            "before": 1,
            "now": 2,
        }
    ]
    belay.destroy()
    assert not cloud.parameters()


NETWORK = f"""
resource "aws_vpc" "main" {{ cidr_block = "10.9.0.0/16" }}
resource "aws_subnet" "zone" {{
  count      = 2
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.9.${{count.index}}.0/24"
}}
resource "aws_internet_gateway" "main" {{ vpc_id = aws_vpc.main.id }}
resource "aws_route_table" "public" {{ vpc_id = aws_vpc.main.id }}
resource "aws_route" "out" {{
  route_table_id         = aws_route_table.public.id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.main.id
}}
resource "aws_security_group" "web" {{
  name   = "web"
  vpc_id = aws_vpc.main.id
}}
resource "aws_iam_role" "app" {{
  name = "app"
  {ROLE}
}}
resource "aws_sqs_queue" "jobs" {{
  name       = "jobs"
  depends_on = [aws_subnet.zone, aws_route.out, aws_security_group.web, aws_iam_role.app]
}}
"""


def test_runner_after_runner_dies_with_its_disk_at_each_changing_call(belay, cloud, proxy):
    """Each runner is killed once a kind of call has taken effect that has killed none before."""
    fatal, has_died = [], threading.Event()

    def rule(call):
        if has_died.is_set():
            return None
        reply = proxy.forward(call)
        if call.changes and reply.status < 300 and call.action not in fatal:
            fatal.append(call.action)
            evict(belay, run)
            has_died.set()
        return reply

    belay.env["BELAY_LEASE_SECONDS"] = "2"
    source, proxy.rule = module(belay, AWS, NETWORK), rule
    run = belay.deploying(source)
    while True:
        until(lambda: run.process.poll() is not None, "the runner to end")  # noqa: B023
        proxy.drain()
        if not has_died.is_set():
            break
        has_died.clear()
        run = belay.start("recover", "app")
    run.finish(4)
    assert {"CreateVpc", "CreateSubnet", "CreateRoute", "CreateRole", "CreateQueue"} <= set(fatal)
    assert belay.show()["status"] == "CREATE_COMPLETE"
    # What has a name is found again, and so is made once.
    kinds = Counter(name.split("-")[0] for name in cloud.inventory("ec2"))
    assert (kinds["subnet"], kinds["sg"], "aws_sqs_queue.jobs" in belay.orphans()) == (2, 1, False)
    belay("terraform", "export", "app", "--out", source / "terraform.tfstate")
    assert plain(belay, source, "init").returncode == 0
    planned = plain(belay, source, "plan", "-detailed-exitcode")
    assert planned.returncode == 0, planned.stdout + planned.stderr
