//! The policies that stand beside a resource's properties.

use super::binder::{Binder, PathStep};
use crate::bound_template::Retention;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::Expr;
use crate::quoted::Quoted;
use crate::syntax::Entries;
use crate::value::Value;

pub(super) enum PolicyShape {
    Scalar,
    /// A map with only these keys.
    Map(&'static [&'static str]),
    AnyMap,
}

pub(super) const CREATION: &[(&str, PolicyShape)] = &[
    ("AutoScalingCreationPolicy", PolicyShape::Map(&["MinSuccessfulInstancesPercent"])),
    ("ResourceSignal", PolicyShape::Map(&["Count", "Timeout"])),
    ("StartFleet", PolicyShape::Scalar),
];

pub(super) const UPDATE: &[(&str, PolicyShape)] = &[
    ("AutoScalingInstanceRefresh", PolicyShape::AnyMap),
    ("AutoScalingReplacingUpdate", PolicyShape::Map(&["WillReplace"])),
    (
        "AutoScalingRollingUpdate",
        PolicyShape::Map(&[
            "MaxBatchSize",
            "MinActiveInstancesPercent",
            "MinInstancesInService",
            "MinSuccessfulInstancesPercent",
            "PauseTime",
            "SuspendProcesses",
            "WaitOnResourceSignals",
        ]),
    ),
    ("AutoScalingScheduledAction", PolicyShape::Map(&["IgnoreUnmodifiedGroupSizeProperties"])),
    (
        "CodeDeployLambdaAliasUpdate",
        PolicyShape::Map(&[
            "AfterAllowTrafficHook",
            "ApplicationName",
            "BeforeAllowTrafficHook",
            "DeploymentGroupName",
        ]),
    ),
    ("EnableVersionUpgrade", PolicyShape::Scalar),
    ("StartAfterUpdate", PolicyShape::Scalar),
    ("StopBeforeUpdate", PolicyShape::Scalar),
    ("UseOnlineResharding", PolicyShape::Scalar),
];

const RETENTIONS: [(&str, Retention); 4] = [
    ("Delete", Retention::Delete),
    ("Retain", Retention::Retain),
    ("Snapshot", Retention::Snapshot),
    ("RetainExceptOnCreate", Retention::RetainExceptOnCreate),
];

/// A cluster's instance holds no data of its own.
pub(super) fn default_deletion_policy(type_name: &str, properties: &Expr) -> Retention {
    match type_name {
        "AWS::RDS::DBCluster" => Retention::Snapshot,
        "AWS::RDS::DBInstance" if properties.known().get("DBClusterIdentifier").is_none() => {
            Retention::Snapshot
        }
        _ => Retention::Delete,
    }
}

impl<'t> Binder<'t> {
    /// `None` if none is given, or it is not known.
    pub(super) fn retention(&mut self, keys: &'t Entries, key: &'static str) -> Option<Retention> {
        let node = keys.get(key)?;
        let value =
            self.under(PathStep::Key(key), |binder| binder.early_scalar(node, &format!("`{key}`")))?;
        let text = value.expose_text()?;
        let policies = if key == "DeletionPolicy" { &RETENTIONS[..] } else { &RETENTIONS[..3] };
        let found = policies.iter().find(|(name, _)| *name == text).map(|&(_, policy)| policy);
        if found.is_none() {
            let names: Vec<String> = policies.iter().map(|(name, _)| Quoted(name).to_string()).collect();
            self.fault(
                Diagnostic::error(format!("`{key}` must be one of {}", names.join(", "))).at(node.span),
            );
        }
        found
    }

    /// A `CreationPolicy` or `UpdatePolicy`: null if there is none, or it is empty.
    pub(super) fn policy(&mut self, keys: &'t Entries, key: &str, shapes: &[(&str, PolicyShape)]) -> Expr {
        let Some(entry) = keys.entry(key).filter(|entry| !entry.value.is_null()) else {
            return Expr::default();
        };
        let Some(policy) = self.value_of(entry) else { return Expr::default() };
        let (known, span) = (policy.known(), entry.key_span);
        let names: Vec<&str> = shapes.iter().map(|(name, _)| *name).collect();
        self.check_map(&known, key, Some(&names), span);
        for (name, shape) in shapes {
            match (known.get(name), shape) {
                (Some(Value::List(_) | Value::Map(_)), PolicyShape::Scalar) => {
                    self.fault(Diagnostic::error(format!("`{name}` must be `true` or `false`")).at(span));
                }
                (Some(part), PolicyShape::Map(keys)) => self.check_map(part, name, Some(keys), span),
                (Some(part), PolicyShape::AnyMap) => self.check_map(part, name, None, span),
                _ => {}
            }
        }
        if known.as_map().is_some_and(|map| map.is_empty()) { Expr::default() } else { policy }
    }

    fn check_map(&mut self, value: &Value, name: &str, known: Option<&[&str]>, span: Span) {
        match (value, known) {
            (Value::Map(map), Some(known)) => {
                for key in map.keys().filter(|key| !known.contains(&key.as_str())) {
                    let error = self.report.unknown_key(key, span, &format!("`{name}`"), known);
                    self.fault(error);
                }
            }
            (Value::Map(_) | Value::Unknown, _) => {}
            _ => {
                self.fault(Diagnostic::error(format!("`{name}` must be a map")).at(span));
            }
        }
    }
}
