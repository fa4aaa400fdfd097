//! A deployment that is ready to be reviewed and applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::change::Summary;
use belay_core::data_loss::DataLoss;
use belay_core::ids::{Lineage, Place};
use belay_core::model::{Deployment, DesiredState, Operation, OperationPolicy, Outputs, Task};
use belay_core::provider::Preview;
use belay_core::review::Review;
use belay_core::rules::{Applicant, StackVersion};
use belay_core::verification::Verification;
use serde::{Deserialize, Serialize};

use crate::context::{MemberPlan, PreviewedStack, Result};

/// A deployment that can be applied once, to the state that it was made from. It is self-contained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub stack: String,
    /// Whether the stack has no revision yet.
    pub creates: bool,
    /// Whether applying it would do nothing at all.
    pub is_idle: bool,
    pub summary: Summary,
    /// An export that it imports and that does not exist, where the policy fails late.
    #[serde(default)]
    pub missing_export: Option<String>,
    /// Why a transform has failed, where the policy fails late.
    #[serde(skip)]
    pub(crate) transform_failure: Option<String>,
    /// The parameters that are left out, with the values that they keep.
    #[serde(default)]
    pub kept_parameters: belay_core::Map,
    /// The termination protection that it sets or lifts.
    #[serde(default)]
    pub protection: Option<bool>,
    /// For an app: its stacks, each after those that it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberPlan>,
    pub(crate) losses: Vec<DataLoss>,
    #[serde(skip)]
    pub(crate) foreseen: Outputs,
    #[serde(skip)]
    pub(crate) is_partial: bool,
    #[serde(skip)]
    pub(crate) children: BTreeMap<String, PreviewedStack>,
    pub(crate) basis: Option<StackVersion>,
    pub(crate) lineage: Lineage,
    pub(crate) operation: Operation,
}

impl Plan {
    pub fn place(&self) -> Option<&Place> {
        self.operation.site.place.as_ref()
    }

    pub(crate) fn stack_id(&self) -> String {
        belay_core::model::Stack::new(self.stack.clone(), self.lineage.clone(), Default::default())
            .id(self.place())
    }

    pub fn desired(&self) -> Option<&Arc<DesiredState>> {
        self.operation.task.desired()
    }

    /// The serial of the stack that it was made from, which is 0 for one that has had no operation.
    pub fn serial(&self) -> u64 {
        self.basis.as_ref().map_or(0, |basis| basis.serial)
    }

    /// The resources whose data the plan deletes, and for which its policy has no consent.
    pub fn needs_consent_for(&self) -> Vec<&str> {
        Applicant::of(&self.operation, None, &self.losses)
            .losses
            .iter()
            .map(|loss| loss.resource.as_str())
            .collect()
    }

    /// Refuses a plan that needs any consent.
    pub fn check_consent(&self) -> Result<()> {
        Ok(Applicant::of(&self.operation, None, &self.losses).check_consent()?)
    }

    pub(crate) fn deployment(&self) -> Option<&Deployment> {
        if let Task::Deploy(deployment) = &self.operation.task { Some(deployment) } else { None }
    }

    /// The review that limits the plan which is made when the stack's turn comes.
    pub(crate) fn review(&self) -> Review {
        self.deployment().map_or_else(Review::nothing, Deployment::review)
    }

    /// What its holder's plan shows of a member, but for the attributes.
    pub(crate) fn into_preview(self) -> (Preview, PreviewedStack) {
        let notes =
            self.verification().steps().iter().map(|step| format!("once it is deployed: {step}")).collect();
        let (review, desired) = (Some(self.review()), self.desired().cloned());
        let Plan {
            stack: name, lineage, summary: Summary { changes, .. }, is_idle, children, foreseen, ..
        } = self;
        (
            Preview { parts: changes.clone(), has_work: !is_idle, review, notes, ..Preview::default() },
            PreviewedStack { name, lineage, desired, changes, is_idle, children, foreseen, member: None },
        )
    }

    /// The stack policy that it puts in force.
    pub fn stack_policy(&self) -> Option<&str> {
        self.operation.policy.guards.stack_policy.as_deref()
    }

    pub fn verification(&self) -> &Verification {
        &self.operation.policy.verification
    }

    /// What to do on a failure, and whom to tell, may be chosen after the review.
    pub fn policy_mut(&mut self) -> &mut OperationPolicy {
        &mut self.operation.policy
    }
}
