//! The policies on a role, user or group that no resource of the store asks for.

use aws_sdk_iam::Client;
use belay_core::Value;

use super::attachments::PolicyAttachment;
use super::common::listed;
use super::inline_sharers::InlineSharers;
use super::principal::Principal;
use crate::base::{AwsSession, Result};

/// The subject is `principal`.
pub async fn policies_on(s: &AwsSession<'_, Client>, principal: &Principal) -> Result<Vec<String>> {
    let (inputs, mut found) = (&s.subject.inputs, Vec::new());
    let own = inputs.get("Policies").and_then(Value::as_list).unwrap_or_default();
    let own: Vec<_> = own.iter().filter_map(|policy| policy.get("PolicyName")?.expose_text()).collect();
    let mut names = principal.inline_names(s).await?;
    names.retain(|name| !own.iter().any(|own| own.eq_ignore_ascii_case(name)));
    if !names.is_empty() {
        let sharers = InlineSharers::of(s, principal).await?;
        let unasked = names.iter().filter(|name| sharers.wanted(name).is_none());
        found.extend(unasked.map(|name| format!("inline policy {name}")));
    }
    let own = listed(inputs, "ManagedPolicyArns");
    for arn in principal.attached(s).await?.into_iter().filter(|arn| !own.contains(arn)) {
        let attachment = PolicyAttachment { principal: principal.clone(), arn };
        if attachment.sharers(s).await?.is_empty() {
            found.push(format!("managed policy {}", attachment.arn));
        }
    }
    Ok(found)
}
