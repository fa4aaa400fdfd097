//! `AWS::IAM::UserToGroupAddition`
//!
//! Adding a member succeeds for a user who is one already. So the existing memberships are checkpointed
//! first, and are never removed. If an update's outcome was never learned, that record is lost with it, and
//! what the update asked for counts as ours: a grant must not outlive its rollback.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::{Found, NameSeed, Observed, OwnershipTags, Provider, Scope, Sharer, TypeTraits};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::common::{MISSING, listed, retry_until_visible};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Connection, DirectCalls, DirectProvider, Result, UpdateInputs, parse,
};

const GROUP: &str = "GroupName";
const USERS: &str = "Users";
const TYPE: &str = "AWS::IAM::UserToGroupAddition";

struct UserToGroupAddition;

pub fn provider(connection: &Arc<Connection>) -> Arc<dyn Provider> {
    DirectProvider::<UserToGroupAddition>::provider(connection)
}

#[derive(Clone, Serialize, Deserialize)]
struct GroupMembership {
    group: String,
    user: String,
    #[serde(default)]
    was_there: bool,
}

impl GroupMembership {
    /// IAM ignores case.
    fn is_among(&self, others: &[GroupMembership]) -> bool {
        let is_same = |other: &GroupMembership| {
            self.group.eq_ignore_ascii_case(&other.group) && self.user.eq_ignore_ascii_case(&other.user)
        };
        others.iter().any(is_same)
    }
}

fn wanted(inputs: &Value) -> Vec<GroupMembership> {
    let Some(group) = inputs.get(GROUP).and_then(Value::expose_text) else { return Vec::new() };
    let membership = |user| GroupMembership { group: group.to_string(), user, was_there: false };
    listed(inputs, USERS).into_iter().map(membership).collect()
}

/// The memberships that an addition or a user with these inputs asks for.
fn asked(inputs: &Value) -> Vec<GroupMembership> {
    let Some(user) = inputs.get("UserName").and_then(Value::expose_text) else { return wanted(inputs) };
    let membership = |group| GroupMembership { group, user: user.to_string(), was_there: false };
    listed(inputs, "Groups").into_iter().map(membership).collect()
}

async fn sharers(s: &AwsSession<'_, Client>, memberships: &[GroupMembership]) -> Result<Vec<Sharer>> {
    let mut sharers = Vec::new();
    for group in BTreeSet::from_iter(memberships.iter().map(|membership| &membership.group)) {
        sharers.extend(s.sharers(&[TYPE, "AWS::IAM::User"], group).await?);
    }
    Ok(sharers)
}

/// The memberships in a memo or a checkpoint.
fn recorded(record: &Value) -> Result<Vec<GroupMembership>> {
    if record.is_null() { Ok(Vec::new()) } else { parse(record) }
}

fn observed(s: &AwsSession<'_, Client>, record: &[GroupMembership]) -> Observed {
    let OwnershipTags { stack, logical_id, object, .. } = &s.subject.marks;
    let id = match s.subject.observed.as_ref().filter(|_| s.import_id().is_none()) {
        Some(observed) => observed.physical_id.clone(),
        None => NameSeed { stack, logical_id, object }.standard(128).into(),
    };
    Observed { memo: json!(record).into(), ..Observed::new(id.clone()).with("Id", id) }
}

impl AwsType for UserToGroupAddition {
    type Client = Client;

    const HONOURED: &[&str] = &[GROUP, USERS];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new(TYPE, Scope::Account) }
    }
}

#[async_trait]
impl DirectCalls for UserToGroupAddition {
    type Kind = Self;

    async fn inspect(s: &AwsSession<'_, Client>) -> Result<Option<Found>> {
        let Some(known) = &s.subject.observed else { return Ok(None) };
        let group = s.subject.inputs.get(GROUP).and_then(Value::expose_text).unwrap_or_default();
        if s.import_id().is_some_and(|given_id| !given_id.eq_ignore_ascii_case(&group)) {
            return Err(AwsFailure::permanent("it is imported by the name in its `GroupName`"));
        }
        let wanted = wanted(&s.subject.inputs);
        let present = present(s, &wanted).await?;
        if present.is_empty() && !wanted.is_empty() {
            return Ok(None);
        }
        let users: Vec<_> = present.iter().map(|membership| &membership.user).collect();
        Ok(Some(Found {
            ownership: s.ownership_by_record(),
            observed: if s.import_id().is_some() { observed(s, &present) } else { known.clone() },
            properties: json!({GROUP: group, USERS: users}).into(),
        }))
    }

    async fn create(s: &AwsSession<'_, Client>) -> Result<Observed> {
        apply(s, &Value::Null, &[], &wanted(&s.subject.inputs)).await
    }

    async fn update(s: &AwsSession<'_, Client>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        let attempted: Vec<_> = update.earlier.iter().flat_map(|inputs| wanted(inputs)).collect();
        apply(s, memo(s), &attempted, &wanted(update.to)).await.map(Some)
    }

    async fn delete(s: &AwsSession<'_, Client>) -> Result<()> {
        s.settle(s.is_unsettled());
        end(s, &recorded(memo(s))?).await
    }
}

fn memo<'a>(s: &AwsSession<'a, Client>) -> &'a Value {
    s.subject.observed.as_ref().map_or(&Value::Null, |observed| &observed.memo)
}

async fn apply(
    s: &AwsSession<'_, Client>,
    memo: &Value,
    attempted: &[GroupMembership],
    wanted: &[GroupMembership],
) -> Result<Observed> {
    let checkpoint = s.cx.checkpoint();
    // The checkpoint comes before the first request.
    s.settle(!checkpoint.is_null());
    let mut record = recorded(if checkpoint.is_null() { memo } else { &checkpoint })?;
    if checkpoint.is_null() {
        for membership in attempted {
            if !membership.is_among(&record) {
                record.push(membership.clone());
            }
        }
        let mut foreign = present(s, wanted).await?;
        // A membership that another resource made goes with the last that asks for it.
        for sharer in sharers(s, &foreign).await? {
            let mut theirs =
                if sharer.type_name == TYPE { recorded(sharer.record())? } else { asked(&sharer.applied) };
            theirs.retain(|membership| !membership.was_there);
            foreign.retain(|membership| !membership.is_among(&theirs));
        }
        record.retain(|membership| !(membership.was_there && membership.is_among(wanted)));
        for membership in wanted {
            if !membership.is_among(&record) {
                record
                    .push(GroupMembership { was_there: membership.is_among(&foreign), ..membership.clone() });
            }
        }
        s.cx.save(json!(record).into()).await?;
    }
    s.report(observed(s, &record));
    for GroupMembership { group, user, .. } in wanted {
        retry_until_visible(
            s.write(|| s.client.add_user_to_group().group_name(group).user_name(user).send()),
        )
        .await?;
    }
    let (kept, dropped): (Vec<_>, Vec<_>) = record.into_iter().partition(|each| each.is_among(wanted));
    end(s, &dropped).await?;
    Ok(observed(s, &kept))
}

/// Removes the `memberships` that are ours and that no other resource wants.
async fn end(s: &AwsSession<'_, Client>, memberships: &[GroupMembership]) -> Result<()> {
    let sharers = sharers(s, memberships).await?;
    let kept: Vec<_> = sharers.iter().filter(|it| it.is_in_use).flat_map(|it| asked(&it.inputs)).collect();
    let is_due = |membership: &&GroupMembership| !membership.was_there && !membership.is_among(&kept);
    for GroupMembership { group, user, .. } in memberships.iter().filter(is_due) {
        let request = s.write(|| s.client.remove_user_from_group().group_name(group).user_name(user).send());
        request.retry_conflicts().unless(MISSING).await?;
    }
    Ok(())
}

/// The memberships in `wanted` that exist. All must be of one group.
async fn present(s: &AwsSession<'_, Client>, wanted: &[GroupMembership]) -> Result<Vec<GroupMembership>> {
    let Some(GroupMembership { group, .. }) = wanted.first() else { return Ok(Vec::new()) };
    let listing = s.client.get_group().group_name(group);
    let users =
        s.read(|| listing.clone().into_paginator().items().send().try_collect()).unless(MISSING).await?;
    let names: BTreeSet<_> = users.into_iter().flatten().map(|user| user.user_name.to_lowercase()).collect();
    Ok(wanted.iter().filter(|membership| names.contains(&membership.user.to_lowercase())).cloned().collect())
}
