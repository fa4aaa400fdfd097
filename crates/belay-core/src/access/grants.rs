//! Access that is given without a policy document: ingress rules, attached policies, ACLs, and guards that go.

use belay_template::Value;

use super::reading::WideningKind::{self, Allow, Grant, GuardRemoved, Ingress};
use super::reading::{Widened, has_text, items, plain_name, property};
use crate::change::{Change, differences};

/// The types that are one grant as a whole.
const WHOLE: [(&str, WideningKind); 14] = [
    ("AWS::EC2::SecurityGroupIngress", Ingress),
    ("AWS::IAM::UserToGroupAddition", Grant),
    ("AWS::Lambda::LayerVersionPermission", Allow),
    ("AWS::Lambda::Permission", Allow),
    ("AWS::RDS::DBSecurityGroupIngress", Ingress),
    ("aws_iam_group_membership", Grant),
    ("aws_iam_group_policy_attachment", Grant),
    ("aws_iam_policy_attachment", Grant),
    ("aws_iam_role_policy_attachment", Grant),
    ("aws_iam_user_group_membership", Grant),
    ("aws_iam_user_policy_attachment", Grant),
    ("aws_lambda_permission", Allow),
    ("aws_security_group_rule", Ingress),
    ("aws_vpc_security_group_ingress_rule", Ingress),
];
/// The properties that list grants.
const LISTS: [(&str, WideningKind); 3] =
    [("ingress", Ingress), ("managedpolicyarns", Grant), ("securitygroupingress", Ingress)];
/// The settings that open a resource to all, each with the values that do.
const OPENERS: [(&str, &[&str]); 5] = [
    ("accesscontrol", &["AuthenticatedRead", "PublicRead", "PublicReadWrite"]),
    ("acl", &["authenticated-read", "public-read", "public-read-write"]),
    ("authorizationtype", &["NONE"]),
    ("authtype", &["NONE"]),
    ("publiclyaccessible", &["true"]),
];
/// S3 has these on unless they are turned off.
const BLOCKS: [&str; 4] =
    ["blockpublicacls", "blockpublicpolicy", "ignorepublicacls", "restrictpublicbuckets"];

pub(super) fn widened(Change { type_name, before, after, .. }: &Change) -> Vec<Widened> {
    let mut found = Vec::new();
    let is_egress = has_text(property(after, "type"), &|text| text == "egress");
    if let Some((_, kind)) = WHOLE.iter().find(|(name, _)| name == type_name)
        && !is_egress
        && !after.is_null()
        && differs(before, after)
    {
        found.push((*kind, stated(after), is_open(after)));
    }
    for (name, kind) in LISTS {
        let (old, new) = (items(property(before, name)), items(property(after, name)));
        // Terraform leaves such a list unknown where it is given none.
        let is_given = |item: &&Value| **item != Value::Unknown || !type_name.starts_with("aws_");
        let new = new.iter().filter(is_given).filter(|item| old.iter().all(|old| differs(old, item)));
        found.extend(new.map(|item| (kind, stated(item), is_open(item))));
    }
    for (name, value) in after.as_map().into_iter().flatten() {
        let opens = |(opener, values): &(&str, &[&str])| {
            *opener == plain_name(name) && has_text(value, &|text| values.contains(&text))
        };
        if OPENERS.iter().any(opens) && before.get(name).is_none_or(|old| !old.same_as(value)) {
            found.push((Grant, Value::from_iter([(name.as_str(), value.clone())]), true));
        }
    }
    let [old, new] = [before, after].map(|side| side.get("PublicAccessBlockConfiguration").unwrap_or(side));
    let is_off = |side: &Value, name: &str| has_text(property(side, name), &|text| text == "false");
    if BLOCKS.iter().any(|name| is_off(new, name) && !is_off(old, name)) {
        found.push((GuardRemoved, stated(new), false));
    }
    let [old, new] = [before, after].map(|side| property(side, "permissionsboundary"));
    if has_text(old, &|text| !text.is_empty()) && !after.is_null() && !old.same_as(new) {
        found.push((GuardRemoved, Value::from_iter([("PermissionsBoundary", old.clone())]), false));
    }
    found
}

/// A new description, tag or id grants nothing.
fn differs(old: &Value, new: &Value) -> bool {
    let is_idle =
        |name: &String| ["arn", "description", "id", "tags", "tagsall"].contains(&plain_name(name).as_str());
    differences(old, new).iter().any(|difference| !difference.path.first().is_some_and(is_idle))
}

/// Without what is not set.
fn stated(value: &Value) -> Value {
    let is_set = |value: &Value| !value.is_null() && value.as_list().is_none_or(|items| !items.is_empty());
    let Some(map) = value.as_map() else { return value.clone() };
    map.iter()
        .filter(|(_, value)| is_set(value))
        .map(|(name, value)| (name.as_str(), value.clone()))
        .collect()
}

fn is_open(grant: &Value) -> bool {
    let is_every_address =
        |text: &str| text.strip_suffix("/0").is_some_and(|it| it.parse::<std::net::IpAddr>().is_ok());
    has_text(grant, &is_every_address) || has_text(property(grant, "principal"), &|text| text == "*")
}
