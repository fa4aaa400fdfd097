//! The policies beside a resource's properties. Each is honoured or refused by name, never ignored.

use belay_template::{Retention, Severity, Value};

use super::Planner;
use crate::change::{Change, ChangeKind};
use crate::converge::{DesiredResource, PlanDiagnostic};
use crate::provider::Scope;
use crate::signals::Signals;

impl Planner<'_> {
    /// `change` is what the plan does to the resource, if anything.
    pub(super) fn check_policies(
        &self,
        wanted: &DesiredResource<'_>,
        change: Option<&Change>,
    ) -> Vec<PlanDiagnostic> {
        let (resource, kind) = (wanted.resource, change.map(|change| change.kind));
        let id = resource.logical_id.as_str();
        let mut issues = Vec::new();
        let mut lacks = |key: &str, is_needed: bool, message: String, hint: &str| {
            let issue = PlanDiagnostic::error(&["Resources", id, key], message, Some(hint.to_owned()));
            let severity = if is_needed && !self.offline { Severity::Error } else { Severity::Warning };
            issues.push(PlanDiagnostic { severity, ..issue });
        };

        let retentions = [
            ("DeletionPolicy", resource.deletion_policy),
            ("UpdateReplacePolicy", resource.update_replace_policy),
        ];
        for (key, retention) in retentions {
            if retention == Retention::Snapshot && !wanted.rules.traits().takes_snapshots {
                let message = format!("belay cannot honour `{key}: Snapshot` for {}", resource.type_name);
                lacks(key, true, message, "use `Retain` to keep the data, or `Delete` to lose it");
            }
        }

        let is_made = matches!(kind, Some(ChangeKind::Create | ChangeKind::Replace | ChangeKind::MayReplace));
        let policy = resource.creation_policy.evaluate(&|_| Ok(Value::Unknown)).unwrap_or_default();
        match Signals::of(&policy) {
            Err(problem) => {
                lacks("CreationPolicy", true, format!("`CreationPolicy` of `{id}`: {problem}"), "fix it")
            }
            Ok(Some(_)) if is_made && !self.policy.api.awaits_signals => lacks(
                "CreationPolicy",
                true,
                format!(
                    "the `CreationPolicy` of `{id}` waits for signals, which only `belay serve` receives"
                ),
                "deploy it through the CloudFormation API, or use a wait condition with a handle",
            ),
            Ok(Some(_)) if wanted.rules.traits().scope == Scope::Record => lacks(
                "CreationPolicy",
                true,
                format!("belay cannot honour `CreationPolicy` for {}", resource.type_name),
                "put the policy on an AWS::CloudFormation::WaitCondition",
            ),
            Ok(_) => {}
        }

        let policy = resource.update_policy.evaluate(&|_| Ok(Value::Unknown)).unwrap_or_default();
        let keys: Vec<_> = policy.as_map().into_iter().flat_map(|map| map.keys().cloned()).collect();
        let is_updated = matches!(kind, Some(ChangeKind::Update | ChangeKind::MayReplace));
        if !keys.is_empty() && (is_updated || is_made) {
            let message = format!(
                "belay cannot honour the `UpdatePolicy` of `{id}` (`{}`), so it refuses to update it in place",
                keys.join("`, `")
            );
            lacks("UpdatePolicy", is_updated, message, "remove the policy to accept a plain update");
        }
        issues
    }
}
