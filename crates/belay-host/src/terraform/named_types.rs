//! The Terraform types whose resources can be looked for by name before they are created.
//!
//! Most are here because creating one takes over a resource that has the name already. The rest are here because
//! one that was lost in a crash would block its next create, or the delete of its parent.

use serde_json::Value as Json;

#[derive(Clone, Copy)]
pub enum Finder {
    /// Read it by this id, in which each `{name}` stands for an attribute.
    Id(&'static str),
    /// Ask the data source of the same name, with these attributes as its arguments.
    DataSource(&'static [&'static str]),
    /// Ask the data source of the same name, with a `filter` of this name on this attribute.
    Filter(&'static str, &'static str),
    /// It is the file at the path in this attribute.
    File(&'static str),
}

use Finder::{DataSource, File, Filter, Id};

const TYPES: &[(&str, Finder)] = &[
    ("aws_cloudwatch_composite_alarm", Id("{alarm_name}")),
    ("aws_cloudwatch_dashboard", Id("{dashboard_name}")),
    ("aws_cloudwatch_event_rule", Id("{event_bus_name}/{name}")),
    ("aws_cloudwatch_event_target", Id("{event_bus_name}-{rule}-{target_id}")),
    ("aws_cloudwatch_log_metric_filter", Id("{name}")),
    ("aws_cloudwatch_log_resource_policy", Id("{policy_name}")),
    ("aws_cloudwatch_metric_alarm", Id("{alarm_name}")),
    ("aws_ecr_lifecycle_policy", Id("{repository}")),
    ("aws_ecr_repository_policy", Id("{repository}")),
    ("aws_iam_group_policy", Id("{group}:{name}")),
    ("aws_iam_group_policy_attachment", Id("{group}/{policy_arn}")),
    ("aws_iam_role", Id("{name}")),
    ("aws_iam_role_policy", Id("{role}:{name}")),
    ("aws_iam_role_policy_attachment", Id("{role}/{policy_arn}")),
    ("aws_iam_user_policy", Id("{user}:{name}")),
    ("aws_iam_user_policy_attachment", Id("{user}/{policy_arn}")),
    ("aws_internet_gateway", Filter("attachment.vpc-id", "vpc_id")),
    ("aws_route", Id("r-{route_table_id}{destination_cidr_block}")),
    ("aws_s3_bucket", Id("{bucket}")),
    ("aws_s3_bucket_policy", Id("{bucket}")),
    ("aws_s3_object", Id("{bucket}/{key}")),
    ("aws_security_group", DataSource(&["vpc_id", "name"])),
    ("aws_sns_topic", DataSource(&["name"])),
    ("aws_sqs_queue", DataSource(&["name"])),
    ("aws_ssm_parameter", Id("{name}")),
    ("aws_subnet", DataSource(&["vpc_id", "cidr_block"])),
    ("local_file", File("filename")),
    ("local_sensitive_file", File("filename")),
];

/// These take a resource over only if this attribute is true. Otherwise they fail, so they need no look.
const ONLY_IF: [(&str, &str); 1] = [("aws_ssm_parameter", "overwrite")];

/// These are nothing but their name, and can be created twice. So two addresses can hold one at the same time.
const ONLY_NAMES: [&str; 3] =
    ["aws_iam_group_policy_attachment", "aws_iam_role_policy_attachment", "aws_iam_user_policy_attachment"];

/// The attributes that belong to a name besides those in the id.
const SCOPES: [(&str, &str); 1] = [("aws_cloudwatch_log_metric_filter", "log_group_name")];

/// A data source says that it found nothing with an error that has one of these.
const NOT_FOUND: [&str; 7] = [
    "couldn't find resource",
    "empty result",
    "no matching",
    "No topic with name",
    "not found",
    "NonExistentQueue",
    "QueueDoesNotExist",
];

pub fn means_not_found(error: &str) -> bool {
    NOT_FOUND.iter().any(|phrase| error.contains(phrase))
}

fn finder(type_name: &str) -> Option<Finder> {
    TYPES.iter().find(|(name, _)| *name == type_name).map(|(_, finder)| *finder)
}

/// How to look for a resource that is about to be created. `None` if there is no way, or no need.
pub fn finder_before_create(type_name: &str, planned: &Json) -> Option<Finder> {
    let is_harmless = ONLY_IF.iter().any(|(name, flag)| *name == type_name && planned[flag] != true);
    finder(type_name).filter(|_| !is_harmless && name_of(type_name, planned).is_some())
}

pub fn is_only_a_name(type_name: &str) -> bool {
    ONLY_NAMES.contains(&type_name)
}

pub fn is_listed(type_name: &str) -> bool {
    finder(type_name).is_some()
}

/// The values that name a resource. `None` if its type is not listed, or one of them is not known.
pub fn name_of<'a>(type_name: &str, attributes: &'a Json) -> Option<Vec<&'a str>> {
    let mut names = match finder(type_name)? {
        Id(pattern) => pattern.split(['{', '}']).skip(1).step_by(2).collect(),
        DataSource(names) => names.to_vec(),
        File(name) | Filter(_, name) => vec![name],
    };
    names.extend(SCOPES.iter().filter(|(name, _)| *name == type_name).map(|(_, scope)| scope));
    names.iter().map(|name| attributes[name].as_str().filter(|text| !text.is_empty())).collect()
}

/// Whether two resources of a listed type have one name in one account and region, as far as can be told.
pub fn have_same_name(type_name: &str, one: &Json, other: &Json) -> bool {
    let agree = |name: &&str| !one[name].is_string() || !other[name].is_string() || one[name] == other[name];
    name_of(type_name, one).is_some_and(|name| Some(name) == name_of(type_name, other))
        && ["arn", "region"].iter().all(agree)
}

pub fn fill(pattern: &str, attributes: &Json) -> String {
    let pieces = pattern.split(['{', '}']).enumerate();
    pieces
        .map(|(at, piece)| if at % 2 == 0 { piece } else { attributes[piece].as_str().unwrap_or_default() })
        .collect()
}
