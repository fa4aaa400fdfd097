//! Roles, users and groups as holders of policies. IAM has a separate request for each of the three.

use std::collections::BTreeSet;
use std::fmt;

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::OwnershipTags;
use futures_util::TryFutureExt;
use serde::{Deserialize, Serialize};

use super::common::{MISSING, decoded, listed, retry_until_visible};
use crate::base::{AwsSession, Document, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PrincipalKind {
    Role,
    User,
    Group,
}

/// The properties that list principals.
pub const LISTS: [(&str, PrincipalKind); 3] =
    [("Roles", PrincipalKind::Role), ("Users", PrincipalKind::User), ("Groups", PrincipalKind::Group)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    #[serde(rename = "sort")]
    pub kind: PrincipalKind,
    pub name: String,
}

/// The request for the principal's kind, with the response reduced to what the three kinds have in common.
macro_rules! request {
    ($s:ident.$how:ident, $principal:ident, [$role:ident, $user:ident, $group:ident]
        $(.$field:ident($value:expr))*, $answer:expr) => {
        match $principal.kind {
            PrincipalKind::Role => $s.$how(|| {
                $s.client.$role().role_name(&$principal.name)$(.$field($value))*.send().map_ok($answer)
            }),
            PrincipalKind::User => $s.$how(|| {
                $s.client.$user().user_name(&$principal.name)$(.$field($value))*.send().map_ok($answer)
            }),
            PrincipalKind::Group => $s.$how(|| {
                $s.client.$group().group_name(&$principal.name)$(.$field($value))*.send().map_ok($answer)
            }),
        }
    };
}

/// Every item of the listing for the principal's kind. `None` if the principal is missing.
macro_rules! listing {
    ($s:ident, $principal:ident, [$role:ident, $user:ident, $group:ident]) => {{
        let (iam, name) = (&$s.client, &$principal.name);
        let request = match $principal.kind {
            PrincipalKind::Role => {
                $s.read(|| iam.$role().role_name(name).into_paginator().items().send().try_collect())
            }
            PrincipalKind::User => {
                $s.read(|| iam.$user().user_name(name).into_paginator().items().send().try_collect())
            }
            PrincipalKind::Group => {
                $s.read(|| iam.$group().group_name(name).into_paginator().items().send().try_collect())
            }
        };
        request.unless(MISSING).await?
    }};
}

impl Principal {
    pub fn new(kind: PrincipalKind, name: impl Into<String>) -> Principal {
        Principal { kind, name: name.into() }
    }

    /// The principals in `Roles`, `Users` and `Groups`.
    pub fn listed(inputs: &Value) -> Vec<Principal> {
        let named =
            |(list, kind)| listed(inputs, list).into_iter().map(move |name| Principal::new(kind, name));
        LISTS.into_iter().flat_map(named).collect()
    }

    /// Whether both are the same principal to IAM, which ignores case.
    pub fn is(&self, other: &Principal) -> bool {
        self.kind == other.kind && self.name.eq_ignore_ascii_case(&other.name)
    }

    /// Whether `inputs` are those of the principal itself, or of a policy type that is for its kind alone.
    pub fn is_named_by(&self, type_name: &str, inputs: &Value) -> bool {
        let (prefix, property) = match self.kind {
            PrincipalKind::Role => ("AWS::IAM::Role", "RoleName"),
            PrincipalKind::User => ("AWS::IAM::User", "UserName"),
            PrincipalKind::Group => ("AWS::IAM::Group", "GroupName"),
        };
        let name = inputs.get(property).and_then(Value::expose_text);
        type_name.starts_with(prefix) && name.is_some_and(|name| name.eq_ignore_ascii_case(&self.name))
    }

    /// Whether it is a role with belay's ownership tags. No user or group is replaced under its own name.
    pub async fn is_made_by_belay(&self, s: &AwsSession<'_, Client>) -> Result<bool> {
        if self.kind != PrincipalKind::Role {
            return Ok(false);
        }
        let answer = s.read(|| s.client.get_role().role_name(&self.name).send()).unless(MISSING).await?;
        let role = answer.and_then(|answer| answer.role);
        Ok(role.is_some_and(|role| role.tags().iter().any(|tag| tag.key == OwnershipTags::OBJECT)))
    }

    pub async fn inline_names(&self, s: &AwsSession<'_, Client>) -> Result<BTreeSet<String>> {
        let names = listing!(s, self, [list_role_policies, list_user_policies, list_group_policies]);
        Ok(names.into_iter().flatten().collect())
    }

    /// The ARNs of its managed policies.
    pub async fn attached(&self, s: &AwsSession<'_, Client>) -> Result<BTreeSet<String>> {
        let policies = listing!(
            s,
            self,
            [list_attached_role_policies, list_attached_user_policies, list_attached_group_policies]
        );
        Ok(policies.into_iter().flatten().filter_map(|policy| policy.policy_arn).collect())
    }

    /// For a role.
    pub async fn instance_profiles(&self, s: &AwsSession<'_, Client>) -> Result<BTreeSet<String>> {
        let listing = s.client.list_instance_profiles_for_role().role_name(&self.name);
        let profiles = s.read(|| listing.clone().into_paginator().items().send().try_collect());
        Ok(profiles.unless(MISSING).await?.into_iter().flatten().map(|it| it.instance_profile_name).collect())
    }

    /// The id that tells the principal from an earlier or later principal of the same name. `None` if it is
    /// missing.
    pub async fn unique_id(&self, s: &AwsSession<'_, Client>) -> Result<Option<String>> {
        let (iam, name) = (&s.client, &self.name);
        let request = match self.kind {
            PrincipalKind::Role => s.read(|| {
                iam.get_role().role_name(name).send().map_ok(|got| got.role.map(|role| role.role_id))
            }),
            PrincipalKind::User => s.read(|| {
                iam.get_user().user_name(name).send().map_ok(|got| got.user.map(|user| user.user_id))
            }),
            PrincipalKind::Group => s.read(|| {
                iam.get_group().group_name(name).send().map_ok(|got| got.group.map(|group| group.group_id))
            }),
        };
        Ok(request.unless(MISSING).await?.flatten())
    }

    /// The principal's inline policy of that name. `None` if either is missing.
    pub async fn policy(&self, s: &AwsSession<'_, Client>, name: &str) -> Result<Option<Document>> {
        let request = request!(
            s.read,
            self,
            [get_role_policy, get_user_policy, get_group_policy].policy_name(name),
            |answer| decoded(&answer.policy_document)
        );
        request.unless(MISSING).await
    }

    /// Overwrites any inline policy of that name.
    pub async fn put_policy(
        &self,
        s: &AwsSession<'_, Client>,
        name: &str,
        document: &Document,
    ) -> Result<()> {
        let request = request!(
            s.write,
            self,
            [put_role_policy, put_user_policy, put_group_policy]
                .policy_name(name)
                .policy_document(document.text()),
            drop
        );
        retry_until_visible(request).await
    }

    pub async fn delete_policy(&self, s: &AwsSession<'_, Client>, name: &str) -> Result<()> {
        let request = request!(
            s.write,
            self,
            [delete_role_policy, delete_user_policy, delete_group_policy].policy_name(name),
            drop
        );
        request.retry_conflicts().unless(MISSING).await.map(drop)
    }

    pub async fn attach(&self, s: &AwsSession<'_, Client>, arn: &str) -> Result<()> {
        let request = request!(
            s.write,
            self,
            [attach_role_policy, attach_user_policy, attach_group_policy].policy_arn(arn),
            drop
        );
        retry_until_visible(request).await
    }

    pub async fn detach(&self, s: &AwsSession<'_, Client>, arn: &str) -> Result<()> {
        let request = request!(
            s.write,
            self,
            [detach_role_policy, detach_user_policy, detach_group_policy].policy_arn(arn),
            drop
        );
        request.retry_conflicts().unless(MISSING).await.map(drop)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            PrincipalKind::Role => "role",
            PrincipalKind::User => "user",
            PrincipalKind::Group => "group",
        };
        write!(f, "{kind} {}", self.name)
    }
}

/// `Roles`, `Users` and `Groups` as a template gives them, without the empty ones.
pub fn in_template_form(principals: &[Principal]) -> serde_json::Value {
    let lists = LISTS.into_iter().filter_map(|(list, kind)| {
        let mut names: Vec<_> =
            principals.iter().filter(|p| p.kind == kind).map(|p| p.name.as_str()).collect();
        names.sort_unstable();
        (!names.is_empty()).then_some((list, names))
    });
    lists.collect()
}
