//! The resources that ask for an inline policy of one name on one principal.

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::Sharer;

use super::principal::Principal;
use crate::base::{AwsSession, Document, Result};

const ASKERS: &[&str] = &[
    "AWS::IAM::Group",
    "AWS::IAM::GroupPolicy",
    "AWS::IAM::Policy",
    "AWS::IAM::Role",
    "AWS::IAM::RolePolicy",
    "AWS::IAM::User",
    "AWS::IAM::UserPolicy",
];

/// Those that may put inline policies on one principal, other than the subject.
pub struct InlineSharers<'a> {
    principal: &'a Principal,
    sharers: Vec<Sharer>,
}

impl<'a> InlineSharers<'a> {
    pub async fn of(s: &AwsSession<'_, Client>, principal: &'a Principal) -> Result<InlineSharers<'a>> {
        Ok(InlineSharers { principal, sharers: s.sharers(ASKERS, &principal.name).await? })
    }

    /// The document that a resource still asks for under `name`.
    pub fn wanted(&self, name: &str) -> Option<Document> {
        let mut in_use = self.sharers.iter().filter(|sharer| sharer.is_in_use);
        in_use.find_map(|sharer| self.document(sharer, &sharer.inputs, name))
    }

    /// Whether a resource has put this very document under `name`. Only that can be shared, since any other
    /// would take its permissions away.
    pub fn have_put(&self, name: &str, document: &Document) -> bool {
        let mut put = self.sharers.iter().filter_map(|sharer| self.document(sharer, &sharer.applied, name));
        put.any(|put| put.same_policy(document))
    }

    fn document(&self, sharer: &Sharer, inputs: &Value, name: &str) -> Option<Document> {
        let is_on_it = self.principal.is_named_by(&sharer.type_name, inputs)
            || (sharer.type_name == "AWS::IAM::Policy"
                && Principal::listed(inputs).iter().any(|listed| listed.is(self.principal)));
        let policies =
            inputs.get("Policies").and_then(Value::as_list).unwrap_or(std::slice::from_ref(inputs));
        let has_name = |policy: &&Value| {
            policy
                .get("PolicyName")
                .and_then(Value::expose_text)
                .is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        Some(policies.iter().find(has_name).filter(|_| is_on_it)?.get("PolicyDocument")?.expose().into())
    }
}
