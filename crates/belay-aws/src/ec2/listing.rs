//! The resources of an AWS-specific parameter type, for `Fn::RefAll`, `Fn::ValueOf` and `Fn::ValueOfAll`.

use belay_core::Value;

use crate::base::{Api, AwsFailure, Connection, Result, Xml};

/// The parameter type, the action, its list, and the member that a parameter gives.
const TYPES: &[[&str; 4]] = &[
    ["AWS::EC2::AvailabilityZone::Name", "DescribeAvailabilityZones", "availabilityZoneInfo", "zoneName"],
    ["AWS::EC2::KeyPair::KeyName", "DescribeKeyPairs", "keySet", "keyName"],
    ["AWS::EC2::SecurityGroup::GroupName", "DescribeSecurityGroups", "securityGroupInfo", "groupName"],
    ["AWS::EC2::SecurityGroup::Id", "DescribeSecurityGroups", "securityGroupInfo", "groupId"],
    ["AWS::EC2::Subnet::Id", "DescribeSubnets", "subnetSet", "subnetId"],
    ["AWS::EC2::VPC::Id", "DescribeVpcs", "vpcSet", "vpcId"],
    ["AWS::EC2::Volume::Id", "DescribeVolumes", "volumeSet", "volumeId"],
];

/// `None` if one of `ids` does not exist.
pub(crate) async fn list(
    connection: &Connection,
    parameter_type: &str,
    ids: &[String],
    attribute: Option<&str>,
) -> Result<Option<Value>> {
    let Some([_, action, list, key]) = TYPES.iter().find(|[name, ..]| *name == parameter_type) else {
        return Err(AwsFailure::permanent(format!("a rule cannot list the values of {parameter_type}")));
    };
    let all = describe(connection, action, list, &[]).await?;
    let named = |id: &String| all.iter().find(|item| item.text_of(key) == Some(id));
    let chosen = if ids.is_empty() {
        Some(all.iter().collect())
    } else {
        ids.iter().map(named).collect::<Option<Vec<_>>>()
    };
    let Some(chosen) = chosen else { return Ok(None) };
    let mut values = Vec::new();
    for item in chosen {
        let text = |name| item.text_of(name).map(String::from);
        let value = match (attribute, *key) {
            (None, key) => text(key),
            (Some("AvailabilityZone"), "subnetId") => text("availabilityZone"),
            (Some("VpcId"), "subnetId") => text("vpcId"),
            (Some("DefaultNetworkAcl"), "vpcId") => {
                default_of(
                    connection,
                    item,
                    ["DescribeNetworkAcls", "networkAclSet", "networkAclId"],
                    ("default", "true"),
                )
                .await?
            }
            (Some("DefaultSecurityGroup"), "vpcId") => {
                let groups = ["DescribeSecurityGroups", "securityGroupInfo", "groupId"];
                default_of(connection, item, groups, ("group-name", "default")).await?
            }
            (Some(name), _) => {
                let unknown = || AwsFailure::permanent(format!("{parameter_type} has no attribute `{name}`"));
                let tag = name.strip_prefix("Tags.").ok_or_else(unknown)?;
                let found = item.list("tagSet").iter().find(|it| it.text_of("key") == Some(tag));
                found.and_then(|it| it.text_of("value")).map(String::from)
            }
        };
        values.push(value.unwrap_or_default().into());
    }
    Ok(Some(Value::List(values)))
}

async fn describe(
    connection: &Connection,
    action: &str,
    list: &str,
    filters: &[(&str, &str)],
) -> Result<Vec<Xml>> {
    let pages = connection.query_pages(Api::EC2, action, filters, "NextToken").await?;
    Ok(pages.iter().flat_map(|page| page.list(list)).cloned().collect())
}

async fn default_of(
    connection: &Connection,
    vpc: &Xml,
    [action, list, key]: [&str; 3],
    (name, value): (&str, &str),
) -> Result<Option<String>> {
    let vpc = vpc.text_of("vpcId").unwrap_or_default();
    let filters = [
        ("Filter.1.Name", "vpc-id"),
        ("Filter.1.Value.1", vpc),
        ("Filter.2.Name", name),
        ("Filter.2.Value.1", value),
    ];
    Ok(describe(connection, action, list, &filters)
        .await?
        .first()
        .and_then(|it| it.text_of(key))
        .map(String::from))
}
