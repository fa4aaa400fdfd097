//! What a template is given from outside.

use std::collections::{BTreeMap, BTreeSet};

use crate::partition::dns_suffix;
use crate::question::Answers;
use crate::value::Value;

/// Not `Debug`: nothing here knows yet which parameters are secret.
#[derive(Clone, Default)]
pub struct Arguments {
    pub parameters: BTreeMap<String, String>,
    pub pseudo: Pseudo,
    /// Binds a parameter that has neither a value nor a default as unknown, instead of refusing it.
    pub allow_missing: bool,
    /// Parameters that are given, with a value that is not known yet. Their defaults do not apply.
    pub unknown: BTreeSet<String>,
    /// Parameters whose values are secret, whatever their declarations say.
    pub secret: BTreeSet<String>,
    /// A lookup that has no result here binds as unknown.
    pub answers: Answers,
}

/// The pseudo parameters. `None` binds as [`Value::Unknown`].
#[derive(Clone, Debug, Default)]
pub struct Pseudo {
    pub stack_name: Option<String>,
    pub stack_id: Option<String>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub partition: Option<String>,
    pub notification_arns: Vec<String>,
}

impl Pseudo {
    pub(crate) const NAMES: [&str; 8] = [
        "AWS::AccountId",
        "AWS::NoValue",
        "AWS::NotificationARNs",
        "AWS::Partition",
        "AWS::Region",
        "AWS::StackId",
        "AWS::StackName",
        "AWS::URLSuffix",
    ];

    /// `AWS::NoValue` is the one name that has no value here.
    pub(crate) fn get(&self, name: &str) -> Option<Value> {
        let text = match name {
            "AWS::AccountId" => self.account.as_deref(),
            "AWS::Partition" => self.partition.as_deref(),
            "AWS::Region" => self.region.as_deref(),
            "AWS::StackId" => self.stack_id.as_deref(),
            "AWS::StackName" => self.stack_name.as_deref(),
            "AWS::URLSuffix" => self.partition.as_deref().map(dns_suffix),
            "AWS::NotificationARNs" => {
                return Some(Value::List(self.notification_arns.iter().cloned().map(Value::from).collect()));
            }
            _ => return None,
        };
        Some(text.map_or(Value::Unknown, Value::from))
    }
}
