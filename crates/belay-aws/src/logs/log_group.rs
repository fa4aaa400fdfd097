//! `AWS::Logs::LogGroup`

use async_trait::async_trait;
use aws_sdk_cloudwatchlogs::Client;
use aws_sdk_cloudwatchlogs::types::{LogGroup as Live, LogGroupClass};
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::base::{
    AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, TagDiff, Tags,
};

const MISSING: &[&str] = &["ResourceNotFoundException"];
const CLASS: &str = "LogGroupClass";
const USUAL_CLASS: &str = "STANDARD";
/// A search for events can give empty pages before it ends.
const MOST_PAGES: usize = 20;

pub struct LogGroup;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LogGroupProps {
    log_group_name: String,
    log_group_class: Option<String>,
    kms_key_id: Option<String>,
    retention_in_days: Option<i32>,
}

impl LogGroupProps {
    fn key(&self) -> Option<&str> {
        self.kms_key_id.as_deref().filter(|key| !key.is_empty())
    }
}

impl AwsType for LogGroup {
    type Client = Client;

    const HONOURED: &[&str] = &["KmsKeyId", CLASS, "LogGroupName", "RetentionInDays", "Tags"];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("LogGroupName"),

            defaults: vec![(CLASS, USUAL_CLASS.into())],
            ..TypeTraits::new("AWS::Logs::LogGroup", Scope::Region)
        }
    }

    fn generate_name(seed: NameSeed<'_>, _: &Value) -> String {
        seed.standard(512)
    }

    /// No request changes a group's class, although the schema does not call it create-only.
    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        let class = |inputs: &Value| inputs.get(CLASS).cloned().unwrap_or_else(|| USUAL_CLASS.into());
        Vec::from_iter((!class(old).same_as(&class(new))).then(|| CLASS.to_owned()))
    }
}

#[async_trait]
impl Handler for LogGroup {
    type Props = LogGroupProps;
    type State = Live;

    const PROOF: OwnershipProof = OwnershipProof::ExclusiveCreate;
    const TAKEN: &[&str] = &["ResourceAlreadyExistsException"];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &LogGroupProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Live>>> {
        let name = id.unwrap_or(&props.log_group_name);
        // The listing is sorted by name, so an exact match is on its first page.
        let page = s.read(|| s.client.describe_log_groups().log_group_name_prefix(name).send()).await?;
        let group = page.log_groups.into_iter().flatten().find(|group| group.log_group_name() == Some(name));
        let Some(group) = group else { return Ok(None) };
        let request = s.read(|| s.client.list_tags_for_resource().resource_arn(arn(s, name)).send());
        let listed = request.unless(MISSING).await?;
        Ok(listed.map(|listed| {
            Existing::new(observed(s, name), listed.tags.into_iter().flatten().collect(), group)
        }))
    }

    async fn resolve(
        s: &AwsSession<'_, Client>,
        _: &LogGroupProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        let name = given_id.strip_prefix(&arn(s, "")).map_or(given_id, |name| name.trim_end_matches(":*"));
        Ok(Some(name.to_owned()))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &LogGroupProps, tags: &Tags) -> Result<Observed> {
        let request = (s.client.create_log_group().log_group_name(&props.log_group_name))
            .set_log_group_class(props.log_group_class.as_deref().map(LogGroupClass::from))
            .set_kms_key_id(props.key().map(str::to_owned))
            .set_tags(Some(tags.clone().into_iter().collect()));
        s.write(|| request.clone().send()).retry_conflicts().await?;
        Ok(observed(s, &props.log_group_name))
    }

    async fn complete(s: &AwsSession<'_, Client>, props: &LogGroupProps, made: Observed) -> Result<Observed> {
        if props.retention_in_days.is_some() {
            set_retention(s, &props.log_group_name, props.retention_in_days).await?;
        }
        Ok(made)
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<Live>,
        change: &PropsChange<'_, LogGroupProps>,
    ) -> Result<Observed> {
        let (name, key) = (seen.observed.physical_id.to_string(), change.to.key());
        // Setting the key needs extra permissions, so a repair does not set a key that is already right.
        if change.earlier.iter().any(|earlier| earlier.key() != key)
            || (change.repair && seen.state.kms_key_id() != key)
        {
            if let Some(key) = key {
                let request =
                    s.write(|| s.client.associate_kms_key().log_group_name(&name).kms_key_id(key).send());
                request.retry_conflicts().await?;
            } else {
                s.write(|| s.client.disassociate_kms_key().log_group_name(&name).send())
                    .retry_conflicts()
                    .await?;
            }
        }
        if change.changed(|props| &props.retention_in_days) {
            set_retention(s, &name, change.to.retention_in_days).await?;
        }
        Ok(seen.observed.clone())
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let arn = arn(s, &resource.physical_id.to_string());
        if !diff.remove.is_empty() {
            let request =
                s.client.untag_resource().resource_arn(&arn).set_tag_keys(Some(diff.remove.clone()));
            s.write(|| request.clone().send()).await?;
        }
        if !diff.set.is_empty() {
            let request = s
                .client
                .tag_resource()
                .resource_arn(&arn)
                .set_tags(Some(diff.set.clone().into_iter().collect()));
            s.write(|| request.clone().send()).await?;
        }
        Ok(())
    }

    async fn delete(s: &AwsSession<'_, Client>, _: &LogGroupProps, seen: &Existing<Live>) -> Result<()> {
        let name = seen.observed.physical_id.to_string();
        let request = s.write(|| s.client.delete_log_group().log_group_name(&name).send());
        request.retry_conflicts().unless(MISSING).await.map(drop)
    }

    /// The group's `storedBytes` lags by hours.
    async fn is_empty(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<bool>> {
        let mut request = s.client.filter_log_events().log_group_name(name).limit(1);
        for _ in 0..MOST_PAGES {
            let Some(page) = s.read(|| request.clone().send()).unless(MISSING).await? else {
                return Ok(Some(true));
            };
            if !page.events().is_empty() || page.next_token.is_none() {
                return Ok(Some(page.events().is_empty()));
            }
            request = request.set_next_token(page.next_token);
        }
        Ok(None)
    }

    async fn read(_: &AwsSession<'_, Client>, seen: &Existing<Live>) -> Result<Json> {
        let live = &seen.state;
        Ok(json!({
            "LogGroupName": live.log_group_name,
            CLASS: live.log_group_class().map(LogGroupClass::as_str).filter(|class| *class != USUAL_CLASS),
            "KmsKeyId": live.kms_key_id,
            "RetentionInDays": live.retention_in_days,
        }))
    }
}

/// `None` keeps events for ever.
async fn set_retention(s: &AwsSession<'_, Client>, name: &str, days: Option<i32>) -> Result<()> {
    match days {
        Some(days) => {
            let request = s.client.put_retention_policy().log_group_name(name).retention_in_days(days);
            s.write(|| request.clone().send()).retry_conflicts().await.map(drop)
        }
        None => s
            .write(|| s.client.delete_retention_policy().log_group_name(name).send())
            .retry_conflicts()
            .await
            .map(drop),
    }
}

fn arn(s: &AwsSession<'_, Client>, name: &str) -> String {
    s.arn("logs", &format!("log-group:{name}"))
}

fn observed(s: &AwsSession<'_, Client>, name: &str) -> Observed {
    let arn = arn(s, name);
    Observed::new(name).with("Arn", format!("{arn}:*")).with("LogGroupArn", arn)
}
