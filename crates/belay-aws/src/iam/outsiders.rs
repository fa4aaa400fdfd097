//! Stops a delete that would take access away from something outside the stack.

use aws_sdk_iam::Client;
use belay_core::provider::{Fault, Sharer};

use super::attachments::PolicyAttachment;
use super::principal::Principal;
use crate::base::{AwsSession, Result};

const PRINCIPALS: &[&str] = &["AWS::IAM::Group", "AWS::IAM::Role", "AWS::IAM::User"];

/// An instance that runs under the profile would lose its role.
pub async fn refuse_profiles(s: &AwsSession<'_, Client>, role: &Principal) -> Result<()> {
    refuse(s, "remove the role from it", || async {
        for profile in role.instance_profiles(s).await? {
            let sharers = s.sharers(&["AWS::IAM::InstanceProfile"], &profile).await?;
            if !sharers.iter().any(|it| is_own(s, it) && it.physical_id.same_as(&profile.as_str().into())) {
                return Ok(Some(format!("it is in the instance profile `{profile}`")));
            }
        }
        Ok(None)
    })
    .await
}

/// `attachments` lists those of a managed policy that the subject does not itself ask for.
pub async fn refuse_attachments<F: Future<Output = Result<Vec<PolicyAttachment>>>>(
    s: &AwsSession<'_, Client>,
    attachments: impl Fn() -> F,
) -> Result<()> {
    refuse(s, "detach the policy from it", || async {
        for attachment in attachments().await? {
            let (principal, askers) = (&attachment.principal, attachment.sharers(s).await?);
            let holders = s.sharers(PRINCIPALS, &principal.name).await?;
            let is_the_stacks =
                holders.iter().any(|it| is_own(s, it) && principal.is_named_by(&it.type_name, &it.inputs));
            let is_unwanted = !askers.is_empty() && askers.iter().all(|it| is_own(s, it) || !it.is_in_use);
            if !is_the_stacks && !is_unwanted {
                return Ok(Some(format!("it is attached to the {principal}")));
            }
        }
        Ok(None)
    })
    .await
}

fn is_own(s: &AwsSession<'_, Client>, sharer: &Sharer) -> bool {
    sharer.stack == s.subject.marks.stack
}

async fn refuse<F: Future<Output = Result<Option<String>>>>(
    s: &AwsSession<'_, Client>,
    remedy: &str,
    outsider: impl Fn() -> F,
) -> Result<()> {
    // A replacement under the same name gets it all back.
    if s.makes_room {
        return Ok(());
    }
    // A listing may still show what has just been removed.
    let mut rereads = s.rereads();
    while let Some(outsider) = outsider().await? {
        if !rereads.again().await? {
            let message = format!("{outsider}, which is not this stack's and would lose access");
            return Err(Fault::permanent(message).with_detail(format!("{remedy}, and try again")).into());
        }
    }
    Ok(())
}
