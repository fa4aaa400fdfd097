"""The types beyond EC2 that the Cloud Control test server makes in moto."""

import json
from typing import Any

from support.cloud import Cloud
from support.cloud_control_types import HandlerError, Kind
from support.moto_ec2_types import EC2_KINDS
from support.moto_kind import Model, MotoKind, picked


class StateMachines(MotoKind):
    """It reads back as `DefinitionString` and refuses two forms, as AWS's handler does."""

    service = "stepfunctions"
    hidden = ("Definition", "DefinitionSubstitutions")

    def settings(self, model: Model) -> Model:
        if len(forms := picked(model, "Definition", "DefinitionString")) != 1:
            raise HandlerError("InvalidRequest", "Give exactly one form of the definition.")
        if self.front.names_new_role(model["RoleArn"]):
            self.front.refusals.append("CreateStateMachine")
            message = "Neither the global service principal states.amazonaws.com, nor the regional"
            raise HandlerError("AccessDenied", f"{message} one is authorized to assume the role.")
        text = forms.get("DefinitionString") or json.dumps(forms["Definition"])
        for name, value in model.get("DefinitionSubstitutions", {}).items():
            text = text.replace(f"${{{name}}}", str(value))
        return {"definition": text, "roleArn": model["RoleArn"]}

    def make(self, desired: Model) -> str:
        made = self.api.create_state_machine(
            name=desired["StateMachineName"], **self.settings(desired)
        )
        return str(made["stateMachineArn"])

    def live(self, identifier: str) -> Model:
        found = self.api.describe_state_machine(stateMachineArn=identifier)
        model = {"Arn": identifier, "Name": found["name"], "RoleArn": found["roleArn"]}
        return model | {"DefinitionString": found["definition"]}

    def change(self, identifier: str, old: Model, new: Model) -> None:
        self.api.update_state_machine(stateMachineArn=identifier, **self.settings(new))

    def remove(self, identifier: str) -> None:
        self.api.delete_state_machine(stateMachineArn=identifier)


class Schedules(MotoKind):
    """Its identifier is its name, which `GetSchedule` looks up in the default group."""

    service = "scheduler"

    def make(self, desired: Model) -> str:
        self.api.create_schedule(**desired)
        return str(desired["Name"])

    def live(self, identifier: str) -> Model:
        return picked(self.api.get_schedule(Name=identifier), "Arn", "Name", "ScheduleExpression")

    def change(self, identifier: str, old: Model, new: Model) -> None:
        self.api.update_schedule(**{key: new[key] for key in new.keys() - {"Arn"}})

    def remove(self, identifier: str) -> None:
        self.api.delete_schedule(Name=identifier)


class ScheduleGroups(MotoKind):
    service = "scheduler"

    def make(self, desired: Model) -> str:
        self.api.create_schedule_group(Name=desired["Name"])
        return str(desired["Name"])

    def live(self, identifier: str) -> Model:
        return picked(self.api.get_schedule_group(Name=identifier), "Arn", "Name")

    def remove(self, identifier: str) -> None:
        self.api.delete_schedule_group(Name=identifier)


class Zones(MotoKind):
    service = "route53"

    def make(self, desired: Model) -> str:
        made = self.api.create_hosted_zone(Name=desired["Name"], CallerReference=str(id(desired)))
        return str(made["HostedZone"]["Id"].rpartition("/")[2])

    def live(self, identifier: str) -> Model | None:
        return self.api.get_hosted_zone(Id=identifier) and {"Id": identifier}

    def remove(self, identifier: str) -> None:
        self.api.delete_hosted_zone(Id=identifier)


class Records(MotoKind):
    """Its create overwrites a record that is there, as CloudFormation's users report."""

    service = "route53"
    hidden = ("Comment",)

    def send(self, action: str, model: Model) -> str:
        values = [{"Value": value} for value in model["ResourceRecords"]]
        record = picked(model, "Name", "Type") | {"TTL": int(model["TTL"])}
        change = {"Action": action, "ResourceRecordSet": record | {"ResourceRecords": values}}
        self.api.change_resource_record_sets(
            HostedZoneId=model["HostedZoneId"], ChangeBatch={"Changes": [change]}
        )
        return "|".join([*picked(model, "Name", "HostedZoneId", "Type").values(), ""])

    def make(self, desired: Model) -> str:
        return self.send("UPSERT", desired)

    def live(self, identifier: str) -> Model | None:
        name, zone, kind, _ = identifier.split("|")
        for each in self.api.list_resource_record_sets(HostedZoneId=zone)["ResourceRecordSets"]:
            if (each["Name"].rstrip("."), each["Type"]) == (name.rstrip("."), kind):
                return {"ResourceRecords": [it["Value"] for it in each["ResourceRecords"]]}
        return None

    def change(self, identifier: str, old: Model, new: Model) -> None:
        self.send("UPSERT", new)

    def remove(self, identifier: str) -> None:
        self.send("DELETE", self.read(identifier))


class Alarms(MotoKind):
    """`PutMetricAlarm` overwrites."""

    service = "cloudwatch"

    def make(self, desired: Model) -> str:
        self.api.put_metric_alarm(**{key: desired[key] for key in desired.keys() - {"Arn"}})
        return str(desired["AlarmName"])

    def live(self, identifier: str) -> Model | None:
        for found in self.api.describe_alarms(AlarmNames=[identifier])["MetricAlarms"]:
            return picked(found, "AlarmName", "Threshold") | {"Arn": found["AlarmArn"]}
        return None

    def change(self, identifier: str, old: Model, new: Model) -> None:
        self.make(new)

    def remove(self, identifier: str) -> None:
        self.api.delete_alarms(AlarmNames=[identifier])


class Rules(MotoKind):
    """A read lists every target, whoever added it."""

    service = "events"

    def make(self, desired: Model) -> str:
        settings = picked(desired, "Name", "ScheduleExpression", "State", "Description")
        arn = self.api.put_rule(**settings)["RuleArn"]
        if targets := desired.get("Targets"):
            self.api.put_targets(Rule=desired["Name"], Targets=targets)
        return str(arn)

    def live(self, identifier: str) -> Model:
        name = identifier.rpartition("/")[2]
        found = picked(self.api.describe_rule(Name=name), "Arn", "Name", "ScheduleExpression")
        return found | {"Targets": self.api.list_targets_by_rule(Rule=name)["Targets"] or None}

    def change(self, identifier: str, old: Model, new: Model) -> None:
        if targets := old.get("Targets"):
            self.api.remove_targets(Rule=old["Name"], Ids=[it["Id"] for it in targets])
        if new:
            self.make(new)

    def remove(self, identifier: str) -> None:
        self.change(identifier, self.read(identifier), {})
        self.api.delete_rule(Name=identifier.rpartition("/")[2])


class Keys(MotoKind):
    """Its delete cannot see `PendingWindowInDays`, so it waits 30 days."""

    service = "kms"
    hidden = ("PendingWindowInDays",)

    def make(self, desired: Model) -> str:
        return str(self.api.create_key(**picked(desired, "Description"))["KeyMetadata"]["KeyId"])

    def live(self, identifier: str) -> Model | None:
        found = self.api.describe_key(KeyId=identifier)["KeyMetadata"]
        return None if found["KeyState"] == "PendingDeletion" else picked(found, "KeyId", "Arn")

    def remove(self, identifier: str) -> None:
        self.api.schedule_key_deletion(KeyId=identifier, PendingWindowInDays=30)


class Secrets(MotoKind):
    """A value that is sent differs from the old state's, which has none, and so is written."""

    service = "secretsmanager"
    hidden = ("SecretString",)

    def make(self, desired: Model) -> str:
        return str(self.api.create_secret(**picked(desired, "Name", "SecretString"))["ARN"])

    def live(self, identifier: str) -> Model:
        return picked(self.api.describe_secret(SecretId=identifier), "Name") | {"Id": identifier}

    def change(self, identifier: str, old: Model, new: Model) -> None:
        if "SecretString" in new:
            self.api.put_secret_value(SecretId=identifier, SecretString=new["SecretString"])

    def remove(self, identifier: str) -> None:
        self.api.delete_secret(SecretId=identifier, ForceDeleteWithoutRecovery=True)


class Databases(MotoKind):
    """Its delete takes a final snapshot unasked, as AWS's handler does under Cloud Control."""

    service = "rds"
    hidden = ("MasterUserPassword", "DeleteAutomatedBackups")

    def make(self, desired: Model) -> str:
        names = ("DBInstanceIdentifier", "DBInstanceClass", "Engine", "MasterUsername", "Tags")
        groups = {"VpcSecurityGroupIds": desired.get("VPCSecurityGroups", [])}
        self.api.create_db_instance(**picked(desired, *names, "MasterUserPassword"), **groups)
        return str(desired["DBInstanceIdentifier"])

    def live(self, identifier: str) -> Model:
        [found] = self.api.describe_db_instances(DBInstanceIdentifier=identifier)["DBInstances"]
        return picked(found, "DBInstanceIdentifier", "DBInstanceClass", "DBInstanceArn")

    def change(self, identifier: str, old: Model, new: Model) -> None:
        settings = picked(new, "DBInstanceClass", "MasterUserPassword")
        self.api.modify_db_instance(DBInstanceIdentifier=identifier, **settings)

    def remove(self, identifier: str) -> None:
        self.api.delete_db_instance(
            DBInstanceIdentifier=identifier, FinalDBSnapshotIdentifier=f"{identifier}-unasked"
        )


KINDS = EC2_KINDS | {
    "AWS::CloudWatch::Alarm": Alarms,
    "AWS::Events::Rule": Rules,
    "AWS::KMS::Key": Keys,
    "AWS::RDS::DBInstance": Databases,
    "AWS::Route53::HostedZone": Zones,
    "AWS::Route53::RecordSet": Records,
    "AWS::Scheduler::Schedule": Schedules,
    "AWS::Scheduler::ScheduleGroup": ScheduleGroups,
    "AWS::SecretsManager::Secret": Secrets,
    "AWS::StepFunctions::StateMachine": StateMachines,
}


def moto_kinds(cloud: Cloud, front: Any) -> dict[str, Kind]:
    return {name: kind(cloud, front) for name, kind in KINDS.items()}
