//! What a stack says about itself, besides its resources.

use std::collections::{BTreeMap, BTreeSet};

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::ids::{Lineage, Place, Token};
use crate::stored::is_default;

/// Settings that are deployed, and rolled back, along with a template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Passed on to every resource that takes tags.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub notification_arns: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub capabilities: BTreeSet<Capability>,
}

/// What a caller acknowledges that a template may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Capability {
    #[serde(rename = "CAPABILITY_IAM")]
    Iam,
    #[serde(rename = "CAPABILITY_NAMED_IAM")]
    NamedIam,
    #[serde(rename = "CAPABILITY_AUTO_EXPAND")]
    AutoExpand,
}

impl std::fmt::Display for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The small part of a desired state that describing a stack needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackSummary {
    pub description: Option<String>,
    pub parameters: Value,
    pub resolved_parameters: Value,
    pub options: Options,
    /// The names of the exports that it reads from stacks of this store.
    pub imports: BTreeSet<String>,
    /// The parameters that were given, and not left to their defaults. Format 0.1 did not record them.
    #[serde(skip_serializing_if = "is_default")]
    pub given: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub aws_home: Option<AwsHome>,
}

/// Where the modules and commands of a stack act, for as long as the stack has no AWS account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwsHome {
    pub region: Option<String>,
    pub profile: Option<String>,
}

/// How an operation was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// The caller's `ClientRequestToken`, which identifies a repeated request.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    /// The ARN of the change set that it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub change_set: Option<String>,
    /// The role that its calls are made under, by whichever process finishes it.
    #[serde(skip_serializing_if = "is_default")]
    pub role_arn: Option<String>,
    /// The roles to assume in turn before that one, to reach the stack's account.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Vec<String>,
    /// A deployment fails if it has not committed by then.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_minutes: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_rollback: bool,
    /// A CDK assembly's roles, which later commands on the stack assume too, if they can.
    #[serde(skip_serializing_if = "is_default")]
    pub assembly_roles: Vec<String>,
    /// To be shown: in the caller's order, or the earlier ones if it gave none.
    #[serde(skip_serializing_if = "is_default")]
    pub capabilities: Vec<Capability>,
    #[serde(skip_serializing_if = "is_default")]
    pub rollback_configuration: RollbackConfiguration,
    #[serde(skip_serializing_if = "is_default")]
    pub author: super::Author,
    /// The earlier revision that it deploys again.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback_to: Option<u64>,
}

/// The alarms that roll a deployment back, and how long they are watched before its commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RollbackConfiguration {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_triggers: Option<Vec<RollbackTrigger>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitoring_time_in_minutes: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RollbackTrigger {
    pub arn: String,
    #[serde(rename = "Type")]
    pub type_name: String,
}

/// How deep stacks may be nested, which is far beyond real use.
pub const MOST_NESTING: u32 = 10;

/// The stack that a nested stack belongs to, or the app that a stack belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    /// These two are ARNs.
    pub id: String,
    pub root_id: String,
    /// 1 for a child of the root, and 0 for a stack of an app.
    pub depth: u32,
    /// The parent's call that last deployed it.
    pub call: Token,
}

impl Parent {
    pub fn app(&self) -> Option<super::app::AppName<'_>> {
        super::app::AppName::parse(parse_stack_id(&self.id)?.0)
    }
}

/// The name and the lineage in a stack's ARN.
pub fn parse_stack_id(arn: &str) -> Option<(&str, &str)> {
    arn.strip_prefix("arn:")?.split_once(":stack/")?.1.split_once('/')
}

/// Where new objects go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    pub place: Option<Place>,
    /// The operation touches the host's files or runs commands there, so no other host may finish it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses_host: bool,
    /// But all of that is in modules, which any host can finish.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_portable: bool,
    /// The user vouches that this host replaces the one that the stack's files are on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_any_host: bool,
}

impl Lineage {
    /// The one in a stack's ARN.
    pub fn of_stack(arn: &str) -> Option<Lineage> {
        parse_stack_id(arn).map(|(_, lineage)| Lineage::new(lineage))
    }
}
