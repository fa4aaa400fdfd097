//! A managed policy on a principal, which the policy or the principal may list, in any stack.
//!
//! It is detached when the last resource stops asking, unless it was attached before the first one asked.

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::{Observed, Sharer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::common::listed;
use super::principal::Principal;
use crate::base::{AwsSession, Result, parse};

const MANAGED_POLICY: &str = "AWS::IAM::ManagedPolicy";
const ASKERS: &[&str] = &[MANAGED_POLICY, "AWS::IAM::Group", "AWS::IAM::Role", "AWS::IAM::User"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyAttachment {
    pub principal: Principal,
    pub arn: String,
}

impl PolicyAttachment {
    fn is(&self, other: &PolicyAttachment) -> bool {
        self.principal.is(&other.principal) && self.arn == other.arn
    }

    fn policy_name(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }

    fn is_listed_by(&self, sharer: &Sharer, inputs: &Value) -> bool {
        if sharer.type_name == MANAGED_POLICY {
            sharer.physical_id.same_as(&self.arn.as_str().into())
                && Principal::listed(inputs).iter().any(|listed| listed.is(&self.principal))
        } else {
            self.principal.is_named_by(&sharer.type_name, inputs)
                && listed(inputs, "ManagedPolicyArns").contains(&self.arn)
        }
    }

    /// The other resources that list it, or did until their update in flight.
    pub async fn sharers(&self, s: &AwsSession<'_, Client>) -> Result<Vec<Sharer>> {
        let mut sharers = s.sharers(ASKERS, &self.principal.name).await?;
        sharers.retain(|it| self.is_listed_by(it, &it.inputs) || self.is_listed_by(it, &it.applied));
        Ok(sharers)
    }

    /// Whether it is in effect without any resource having attached it.
    async fn is_foreign(&self, s: &AwsSession<'_, Client>) -> Result<bool> {
        if !self.principal.attached(s).await?.contains(&self.arn) {
            return Ok(false);
        }
        let sharers = self.sharers(s).await?;
        let found_it = |sharer: &Sharer| ForeignAttachments::read(sharer.record()).map(|it| it.has(self));
        Ok(sharers.first().map(found_it).transpose()?.unwrap_or(true))
    }
}

/// The attachments that a resource lists, and that were there before any did. It is the checkpoint during a
/// call, and the memo after it.
#[derive(Default)]
pub struct ForeignAttachments(Vec<PolicyAttachment>);

impl ForeignAttachments {
    fn read(stored: &Value) -> Result<ForeignAttachments> {
        Ok(ForeignAttachments(stored.get("foreign").map(parse).transpose()?.unwrap_or_default()))
    }

    pub fn recorded(s: &AwsSession<'_, Client>) -> Result<ForeignAttachments> {
        ForeignAttachments::read(s.subject.observed.as_ref().map_or(&Value::Null, |observed| &observed.memo))
    }

    /// Finds out which of `added` are there already, and makes that durable before any is attached.
    pub async fn before_update(
        s: &AwsSession<'_, Client>,
        resource: &Observed,
        added: &[PolicyAttachment],
        dropped: &[PolicyAttachment],
    ) -> Result<ForeignAttachments> {
        let checkpoint = s.cx.checkpoint();
        let is_saved = checkpoint.get("foreign").is_some();
        let mut foreign = if is_saved { Self::read(&checkpoint)? } else { Self::recorded(s)? };
        // An undo attaches what was just detached, and a stale listing may still show that.
        if !is_saved && !s.undoing && !added.is_empty() {
            for new in added {
                // A policy that was made again under another path has been attached in place of the old one.
                let is_remade =
                    dropped.iter().any(|old| old.arn != new.arn && old.policy_name() == new.policy_name());
                if !is_remade && new.is_foreign(s).await? {
                    foreign.0.push(new.clone());
                }
            }
            s.cx.save(foreign.stored()).await?;
        }
        s.report(foreign.noted_in(resource.clone()));
        Ok(foreign)
    }

    fn stored(&self) -> Value {
        json!({"foreign": self.0}).into()
    }

    fn has(&self, attachment: &PolicyAttachment) -> bool {
        self.0.iter().any(|foreign| foreign.is(attachment))
    }

    pub fn noted_in(&self, resource: Observed) -> Observed {
        Observed { memo: if self.0.is_empty() { Value::Null } else { self.stored() }, ..resource }
    }

    /// Whether `attachment` has to stay when the subject stops asking for it.
    pub async fn is_asked_by_others(
        &self,
        s: &AwsSession<'_, Client>,
        attachment: &PolicyAttachment,
    ) -> Result<bool> {
        let is_wanted = |it: &Sharer| it.is_in_use && attachment.is_listed_by(it, &it.inputs);
        Ok(self.has(attachment) || attachment.sharers(s).await?.iter().any(is_wanted))
    }

    /// Stops asking for `attachment`.
    pub async fn release(&mut self, s: &AwsSession<'_, Client>, attachment: &PolicyAttachment) -> Result<()> {
        if !self.is_asked_by_others(s, attachment).await? {
            attachment.principal.detach(s, &attachment.arn).await?;
        }
        self.0.retain(|foreign| !foreign.is(attachment));
        Ok(())
    }
}
