//! Holds a draft to a stack policy.

use belay_template::Value;

use super::Draft;
use crate::change::{Change, ChangeKind};
use crate::model::Failure;
use crate::provider::Fault;
use crate::review::ApprovedAction;
use crate::stack_policy::{StackPolicy, UpdateAction};

impl Draft {
    /// The first change that the policy forbids. One that is not certain is no longer allowed, so
    /// that its step fails if it comes to it.
    pub fn submit_to(&mut self, policy: &StackPolicy) -> Option<Failure> {
        for change in &self.changes {
            let Change { logical_id, type_name, kind, properties, .. } = change;
            let forbids = |update| !policy.allows(update, logical_id, type_name);
            let is_certain = properties.is_empty()
                || properties.iter().any(|property| property.difference.new != Value::Unknown);
            let denied = match kind {
                ChangeKind::Replace => Some(UpdateAction::Replace),
                ChangeKind::Delete | ChangeKind::Retain => Some(UpdateAction::Delete),
                ChangeKind::Update if is_certain => Some(UpdateAction::Modify),
                ChangeKind::Update | ChangeKind::MayReplace => {
                    let most = match (forbids(UpdateAction::Modify), forbids(UpdateAction::Replace)) {
                        (true, _) => ApprovedAction::Nothing,
                        (false, true) => ApprovedAction::Update,
                        (false, false) => ApprovedAction::LoseData,
                    };
                    self.allowed
                        .entry(logical_id.clone())
                        .and_modify(|allowed| *allowed = most.min(*allowed));
                    None
                }
                ChangeKind::MayDelete
                | ChangeKind::Create
                | ChangeKind::Adopt
                | ChangeKind::Import
                | ChangeKind::Record => None,
            };
            if let Some((update, message)) =
                denied.and_then(|update| Some((update, policy.denial(update, logical_id, type_name)?)))
            {
                let detail = format!("the change is `{}` of `{logical_id}`", update.name());
                // CloudFormation gives a removed resource no event.
                let logical_id = (update != UpdateAction::Delete).then(|| logical_id.clone());
                return Some(Failure { logical_id, fault: Fault::permanent(message).with_detail(detail) });
            }
        }
        // Under its new id, the resource would be beyond the policy's reach.
        self.moved.iter().find_map(|(old, type_name)| {
            let fault = Fault::permanent(policy.denial(UpdateAction::Delete, old, type_name)?);
            Some(Failure {
                logical_id: None,
                fault: fault.with_detail(format!("a move counts as `Update:Delete` of `{old}`")),
            })
        })
    }
}
