//! The policies beside a resource's properties. Each is honoured or refused by name, never ignored.

use belay_template::{Retention, Severity, Value};

use super::Planner;
use crate::change::{Change, ChangeKind, Grade};
use crate::companion::{self, HeldResource};
use crate::converge::{DesiredResource, PlanDiagnostic};

use crate::provider::Scope;
use crate::signals::Signals;
use crate::update_policy;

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
        if companion::holds(&wanted.inputs) {
            return issues;
        }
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
                    "the `CreationPolicy` of `{id}` waits for signals, which CloudFormation takes for no {}",
                    resource.type_name
                ),
                "put the policy on an AWS::CloudFormation::WaitCondition, or deploy it through `belay serve`",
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
        let keys = update_policy::beyond_belay(&policy);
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

    /// Says that the change goes through the companion, and what of it cannot be undone there.
    pub(super) fn mark_companion(&self, change: &mut Change, wanted: &DesiredResource<'_>) {
        let plan = &self.pass.desired.companion;
        let Some(HeldResource { reason, .. }) = plan.resources.get(&change.logical_id) else { return };
        change
            .notes
            .push(format!("it is in the companion stack `{}` in CloudFormation, since {reason}", plan.stack));
        let existing = self.objects.bound(&change.logical_id).filter(|_| change.kind != ChangeKind::Replace);
        let policy = wanted.inputs.get(companion::INPUT).and_then(|input| input.get("UpdatePolicy"));
        if policy
            .zip(existing)
            .is_some_and(|(policy, old)| update_policy::rolls(policy, &old.spec.inputs, &wanted.inputs))
        {
            change.grade = change.grade.max(Grade::Irreversible);
            change.notes.push("its instances are replaced, and a rollback replaces them again".into());
        }
    }
}
