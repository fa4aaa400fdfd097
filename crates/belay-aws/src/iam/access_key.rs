//! `AWS::IAM::AccessKey`
//!
//! IAM names a key itself, takes neither token nor tags, and tells the secret only once. So:
//!
//! 1. The user's keys are made durable before the request, and the response just after it.
//! 2. A key whose response was lost is deleted. It is known by being new since the first checkpoint, made at
//!    about that time, and never used, since nobody has its secret.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use aws_sdk_iam::Client;
use aws_sdk_iam::primitives::DateTime;
use aws_sdk_iam::types::AccessKeyMetadata;
use belay_core::Value;
use belay_core::provider::{Found, Observed, Ownership, Problem, Provider, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::common::{MISSING, retry_until_visible};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Connection, DirectCalls, DirectProvider, Result, UpdateInputs, parse,
};

const ACTIVE: &str = "Active";
const SECRET: &str = "SecretAccessKey";
/// How far this clock can be from IAM's without requests being refused.
const SKEW_SECONDS: u64 = 900;

/// The keys that this process has on record. Creates take turns, so none takes another's key for a lost one.
static RECORDED: Mutex<BTreeSet<String>> = Mutex::const_new(BTreeSet::new());

struct IamAccessKey;

pub fn provider(connection: &Arc<Connection>) -> Arc<dyn Provider> {
    DirectProvider::<IamAccessKey>::provider(connection)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AccessKeyProps {
    user_name: String,
    status: Option<String>,
}

/// The checkpoint from before the request.
#[derive(Deserialize)]
struct KeysBeforeCreate {
    before: BTreeSet<String>,
    /// In seconds since 1970.
    at: i64,
}

impl AwsType for IamAccessKey {
    type Client = Client;

    const HONOURED: &[&str] = &["Serial", "Status", "UserName"];

    fn traits() -> TypeTraits {
        TypeTraits {
            overlaps: true,
            defaults: vec![("Status", ACTIVE.into())],
            ..TypeTraits::new("AWS::IAM::AccessKey", Scope::Account)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let status = inputs.get("Status").and_then(Value::expose_text);
        let is_wrong = status.is_some_and(|status| status != ACTIVE && status != "Inactive");
        Vec::from_iter(is_wrong.then(|| Problem::new(&["Status"], "`Status` must be Active or Inactive")))
    }
}

#[async_trait]
impl DirectCalls for IamAccessKey {
    type Kind = Self;

    async fn inspect(s: &AwsSession<'_, Client>) -> Result<Option<Found>> {
        if s.import_id().is_some() {
            return Err(AwsFailure::permanent(
                "an access key cannot be imported, since IAM shows its secret only once: let belay make a new one",
            ));
        }
        let Some((observed, id)) = recorded(s) else { return Ok(None) };
        let AccessKeyProps { user_name, .. } = parse(&s.subject.inputs)?;
        let Some(key) = find(s, &user_name, &id).await? else { return Ok(None) };
        let mut properties = s.subject.inputs.as_map().cloned().unwrap_or_default();
        properties.extend(key.status().map(|status| ("Status".to_owned(), status.as_str().into())));
        let (observed, properties) = (observed.clone(), Value::Map(properties));
        Ok(Some(Found { ownership: Ownership::Ours, observed, properties }))
    }

    async fn create(s: &AwsSession<'_, Client>) -> Result<Observed> {
        let props: AccessKeyProps = parse(&s.subject.inputs)?;
        let mut on_record = RECORDED.lock().await;
        let mut made = s.cx.checkpoint();
        if made.get(SECRET).is_none() {
            made = make(s, &props.user_name, &on_record).await?;
        }
        let id = made.get("Id").cloned().unwrap_or_default();
        let observed = Observed { attributes: made.clone(), memo: id.clone(), ..Observed::new(id.clone()) };
        s.settle(true);
        s.report(observed.clone());
        s.cx.save(made).await?;
        on_record.insert(id.to_string());
        drop(on_record);
        if props.status.as_deref().is_some_and(|status| status != ACTIVE) {
            set_status(s, &props, &id.to_string()).await?;
        }
        Ok(observed)
    }

    async fn update(s: &AwsSession<'_, Client>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        s.settle(s.is_unsettled());
        let Some((observed, id)) = recorded(s) else { return Ok(None) };
        match set_status(s, &parse(update.to)?, &id).await {
            Err(failure) if failure.is(MISSING) => Ok(None),
            answer => answer.map(|()| Some(observed.clone())),
        }
    }

    async fn delete(s: &AwsSession<'_, Client>) -> Result<()> {
        s.settle(s.is_unsettled());
        let Some((_, id)) = recorded(s) else { return Ok(()) };
        let AccessKeyProps { user_name, .. } = parse(&s.subject.inputs)?;
        let mut rereads = s.rereads();
        // A key that was made a moment ago may not be known yet.
        while !remove(s, &user_name, &id).await? && rereads.again().await? {}
        Ok(())
    }
}

fn recorded<'a>(s: &AwsSession<'a, Client>) -> Option<(&'a Observed, String)> {
    let observed = s.subject.observed.as_ref()?;
    Some((observed, observed.physical_id.expose_text()?.into_owned()))
}

/// Creates a key, and returns its attributes.
async fn make(s: &AwsSession<'_, Client>, user: &str, on_record: &BTreeSet<String>) -> Result<Value> {
    let checkpoint = s.cx.checkpoint();
    if !checkpoint.is_null() {
        remove_lost(s, user, &parse(&checkpoint)?, on_record).await?;
    }
    s.settle(false);
    let before = keys(s, user).await?.into_iter().filter_map(|key| key.access_key_id).collect();
    let attempt = KeysBeforeCreate { before, at: DateTime::from(SystemTime::now()).secs() };
    s.cx.save(json!({"before": attempt.before, "at": attempt.at}).into()).await?;
    let answer = retry_until_visible(s.write(|| s.client.create_access_key().user_name(user).send())).await;
    let failure = match answer.map(|answer| answer.access_key) {
        Ok(Some(key)) => {
            let secret = Value::from(key.secret_access_key).into_secret();
            return Ok(Value::from_iter([("Id", key.access_key_id.into()), (SECRET, secret)]));
        }
        Ok(None) => AwsFailure::permanent("CreateAccessKey answered with no key"),
        Err(failure) if s.is_in_doubt() => failure,
        Err(failure) => {
            // No key is ours, so a later attempt must not look for one.
            s.cx.save(Value::Null).await?;
            return Err(failure);
        }
    };
    remove_lost(s, user, &attempt, on_record).await?;
    s.found_nothing();
    Err(failure)
}

/// Deletes the key that `attempt` made, if it made one.
async fn remove_lost(
    s: &AwsSession<'_, Client>,
    user: &str,
    attempt: &KeysBeforeCreate,
    on_record: &BTreeSet<String>,
) -> Result<()> {
    let is_known = |id: &String| {
        let mut siblings = s.subject.siblings.iter().filter_map(|sibling| sibling.memo.expose_text());
        attempt.before.contains(id) || on_record.contains(id) || siblings.any(|other| other == *id)
    };
    let mut rereads = s.rereads();
    loop {
        let mut lost = Vec::new();
        for key in keys(s, user).await? {
            let is_timely = key.create_date.is_none_or(|at| at.secs().abs_diff(attempt.at) <= SKEW_SECONDS);
            if let Some(id) = key.access_key_id.filter(|id| is_timely && !is_known(id))
                && !was_used(s, &id).await?
            {
                lost.push(id);
            }
        }
        match &lost[..] {
            [] if rereads.again().await? => {}
            [] => return Ok(()),
            [id] => return remove(s, user, id).await.map(drop),
            ids => {
                return Err(AwsFailure::permanent(format!(
                    "one of the keys {} of the user {user} may be from a request whose answer was lost: \
                     delete the one whose secret nobody has",
                    ids.join(" and ")
                )));
            }
        }
    }
}

/// Empty if there is no such user.
async fn keys(s: &AwsSession<'_, Client>, user: &str) -> Result<Vec<AccessKeyMetadata>> {
    let listing = s.client.list_access_keys().user_name(user);
    let keys = s.read(|| listing.clone().into_paginator().items().send().try_collect());
    Ok(keys.unless(MISSING).await?.unwrap_or_default())
}

async fn find(s: &AwsSession<'_, Client>, user: &str, id: &str) -> Result<Option<AccessKeyMetadata>> {
    Ok(keys(s, user).await?.into_iter().find(|key| key.access_key_id() == Some(id)))
}

async fn was_used(s: &AwsSession<'_, Client>, id: &str) -> Result<bool> {
    let answer = s.read(|| s.client.get_access_key_last_used().access_key_id(id).send()).await?;
    Ok(answer.access_key_last_used.is_some_and(|used| used.last_used_date.is_some()))
}

async fn set_status(s: &AwsSession<'_, Client>, props: &AccessKeyProps, id: &str) -> Result<()> {
    let request = (s.client.update_access_key().user_name(&props.user_name).access_key_id(id))
        .status(props.status.as_deref().unwrap_or(ACTIVE).into());
    retry_until_visible(s.write(|| request.clone().send())).await.map(drop)
}

/// Returns whether the key existed.
async fn remove(s: &AwsSession<'_, Client>, user: &str, id: &str) -> Result<bool> {
    let request = s.write(|| s.client.delete_access_key().user_name(user).access_key_id(id).send());
    Ok(request.retry_conflicts().unless(MISSING).await?.is_some())
}
