//! AWS IAM.

mod access_key;
mod attachments;
mod common;
mod inheritance;
mod inline;
mod inline_sharers;
mod managed_policy;
mod outsiders;
mod policy;
mod principal;
mod role;
mod role_policy;
mod unmanaged;
mod user_to_group_addition;

use std::sync::Arc;

use belay_core::provider::{Context, Provider, Subject};

use self::principal::{Principal, PrincipalKind};
use crate::base::{AwsSession, Connection, Result, provider};

pub fn providers(connection: &Arc<Connection>) -> Vec<Arc<dyn Provider>> {
    vec![
        provider::<role::Role>(connection),
        provider::<managed_policy::ManagedPolicy>(connection),
        inline::provider::<policy::IamPolicy>(connection),
        inline::provider::<role_policy::RolePolicy>(connection),
        access_key::provider(connection),
        user_to_group_addition::provider(connection),
    ]
}

/// For a user or a group, which Cloud Control provisions: the policies on it that no resource asks for.
pub async fn unmanaged_policies(
    connection: &Connection,
    type_name: &str,
    subject: &Subject,
    cx: &dyn Context,
) -> Result<Vec<String>> {
    let kind = match type_name {
        "AWS::IAM::User" => PrincipalKind::User,
        "AWS::IAM::Group" => PrincipalKind::Group,
        _ => return Ok(Vec::new()),
    };
    let Some(name) = subject.observed.as_ref().and_then(|observed| observed.physical_id.expose_text()) else {
        return Ok(Vec::new());
    };
    let s = AwsSession::open(connection, subject, cx, false).await?;
    unmanaged::policies_on(&s, &Principal::new(kind, name)).await
}
