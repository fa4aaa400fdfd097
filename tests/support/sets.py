"""A small stack set, an organization for it, and ways to look at both."""

from support.api import body
from support.templates import parameter, ref, resource
from support.waiting import until

A, B, C = ACCOUNTS = ["111111111111", "222222222222", "333333333333"]
EAST, WEST = REGIONS = ["us-east-1", "eu-west-1"]
SET = {"StackSetName": "base"}
AT_ONCE = {
    "OperationPreferences": {"MaxConcurrentPercentage": 100, "FailureTolerancePercentage": 100}
}
TEMPLATE = {
    "Parameters": {"Word": {"Type": "String", "Default": "usual"}},
    "Resources": {"P": parameter("/p", ref("Word"))},
}
AUTO = {"PermissionModel": "SERVICE_MANAGED", "AutoDeployment": {"Enabled": True}}


def ended(api, started, status="SUCCEEDED", **more):
    def described():
        return api.describe_stack_set_operation(OperationId=started["OperationId"], **SET, **more)[
            "StackSetOperation"
        ]

    until(lambda: "EndTimestamp" in described(), "the operation to end")
    assert described()["Status"] == status, api.list_stack_set_operation_results(
        OperationId=started["OperationId"], **SET, **more
    )
    return described()


def results(api, started):
    rows = api.list_stack_set_operation_results(OperationId=started["OperationId"], **SET)[
        "Summaries"
    ]
    return {(row["Account"], row["Region"]): row["Status"] for row in rows}


def instances(api):
    rows = (
        api.get_paginator("list_stack_instances")
        .paginate(PaginationConfig={"PageSize": 4}, **SET)
        .search("Summaries")
    )
    return {
        (row["Account"], row["Region"]): (
            row["Status"],
            row["StackInstanceStatus"]["DetailedStatus"],
        )
        for row in rows
    }


def instance(api, account, region=EAST):
    return api.describe_stack_instance(
        StackInstanceAccount=account, StackInstanceRegion=region, **SET
    )["StackInstance"]


def words(cloud, accounts=ACCOUNTS, region=EAST):
    return [cloud.at(account, region).parameters().get("/p") for account in accounts]


def rolled_out(api, accounts=ACCOUNTS, regions=(EAST,), **more):
    api.create_stack_set(TemplateBody=body(TEMPLATE), **SET, **more)
    ended(api, api.create_stack_instances(Accounts=accounts, Regions=regions, **SET, **AT_ONCE))


def hold(proxy):
    """Keeps every write of a parameter waiting, until the proxy is mended."""
    proxy.rule = lambda call: (
        call.throttled() if call.action == "PutParameter" else proxy.forward(call)
    )


class Organization:
    """The root holds the third account and `outer`: the first, and `inner` with the second."""

    def __init__(self, cloud):
        self.api = cloud.organizations
        self.api.create_organization()
        self.root = self.api.list_roots()["Roots"][0]["Id"]
        self.outer = self.api.create_organizational_unit(ParentId=self.root, Name="outer")[
            "OrganizationalUnit"
        ]["Id"]
        self.inner = self.api.create_organizational_unit(ParentId=self.outer, Name="inner")[
            "OrganizationalUnit"
        ]["Id"]
        made = (
            self.api.create_account(AccountName=name, Email=f"{name}@example.test")
            for name in "abc"
        )
        self.accounts = [each["CreateAccountStatus"]["AccountId"] for each in made]
        self.move(0, self.outer)
        self.move(1, self.inner)

    def move(self, index, unit):
        [parent] = self.api.list_parents(ChildId=self.accounts[index])["Parents"]
        self.api.move_account(
            AccountId=self.accounts[index], SourceParentId=parent["Id"], DestinationParentId=unit
        )


def aimed(*units, **more):
    return {"DeploymentTargets": {"OrganizationalUnitIds": units, **more}, "Regions": [EAST], **SET}


def holding_set(template, accounts=(A,), regions=REGIONS):
    """The set as a resource of a stack."""
    return resource(
        "AWS::CloudFormation::StackSet",
        PermissionModel="SELF_MANAGED",
        TemplateBody=body(template),
        StackInstancesGroup=[{"DeploymentTargets": {"Accounts": accounts}, "Regions": regions}],
        **SET,
    )
