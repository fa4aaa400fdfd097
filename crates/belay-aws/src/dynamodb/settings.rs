//! A table's settings that stand alone.

use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    PointInTimeRecoverySpecification, PointInTimeRecoveryStatus, StreamSpecification,
    TimeToLiveSpecification, TimeToLiveStatus,
};

use super::live;
use super::props::{Backups, SseSpecification, TableProps, TimeToLive};
use crate::base::{AwsFailure, AwsSession, PropsChange, Result};

pub const USUAL_RECOVERY_DAYS: i32 = 35;

pub async fn set_class(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
) -> Result<()> {
    let class = change.to.class();
    if change.changed(TableProps::class) && now.class() != class {
        live::update(s, &now.table_name, |request| request.table_class(class.into())).await?;
    }
    Ok(())
}

pub async fn set_encryption(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
) -> Result<()> {
    let wanted = change.to.encryption.as_ref().filter(|encryption| encryption.enabled);
    if !change.changed(|props| &props.encryption) || (wanted.is_none() && now.encryption.is_none()) {
        return Ok(());
    }
    let encryption = wanted.unwrap_or(&SseSpecification::default()).sdk();
    match live::update(s, &now.table_name, |request| request.sse_specification(encryption)).await {
        // A key has several names, so only DynamoDB can tell that it is the one in use.
        Err(failure) if failure.mentions(&["already encrypted"]) => Ok(()),
        result => result,
    }
}

/// A stream's view cannot change, so another view is another stream.
pub async fn set_stream(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
) -> Result<()> {
    let (wanted, name) = (&change.to.stream_specification, &now.table_name);
    if !change.changed(|props| &props.stream_specification) || now.stream_specification == *wanted {
        return Ok(());
    }
    if now.stream_specification.is_some() {
        let off = StreamSpecification::builder().stream_enabled(false).build()?;
        live::update(s, name, |request| request.stream_specification(off)).await?;
    }
    if let Some(stream) = wanted {
        // The table is stable, so a conflict here is about its stream and will not pass.
        let request = s.client.update_table().table_name(name).stream_specification(stream.sdk()?);
        s.write(|| request.clone().send()).await?;
        live::active(s, name).await?;
    }
    Ok(())
}

pub async fn backups(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<Backups>> {
    let request = s.read(|| s.client.describe_continuous_backups().table_name(name).send());
    // DynamoDB knows nothing of backups until the table has been made.
    let answer = request.unless(&["TableNotFoundException"]).await?;
    Ok((answer.and_then(|answer| answer.continuous_backups_description?.point_in_time_recovery_description))
        .filter(|recovery| recovery.point_in_time_recovery_status == Some(PointInTimeRecoveryStatus::Enabled))
        .map(|recovery| Backups {
            point_in_time_recovery_enabled: true,
            recovery_period_in_days: recovery
                .recovery_period_in_days
                .filter(|&days| days != USUAL_RECOVERY_DAYS),
        }))
}

pub async fn set_backups(s: &AwsSession<'_, Client>, change: &PropsChange<'_, TableProps>) -> Result<()> {
    if !change.changed(|props| &props.point_in_time_recovery_specification) {
        return Ok(());
    }
    let wanted = change.to.point_in_time_recovery_specification.unwrap_or_default();
    let enabled = wanted.point_in_time_recovery_enabled;
    let recovery = (PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(enabled))
        .set_recovery_period_in_days(
            enabled.then(|| wanted.recovery_period_in_days.unwrap_or(USUAL_RECOVERY_DAYS)),
        )
        .build()?;
    let request = (s.client.update_continuous_backups().table_name(&change.to.table_name))
        .point_in_time_recovery_specification(recovery);
    let too_early = |failure: &AwsFailure| failure.is(&["ContinuousBackupsUnavailableException"]);
    (s.write(|| request.clone().send()))
        .retry_while(too_early, Duration::from_secs(1200), "the table to be ready for backups")
        .await?;
    Ok(())
}

pub async fn expiry(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<TimeToLive>> {
    let answer = s.read(|| s.client.describe_time_to_live().table_name(name).send()).await?;
    Ok((answer.time_to_live_description)
        .filter(|ttl| {
            matches!(ttl.time_to_live_status, Some(TimeToLiveStatus::Enabled | TimeToLiveStatus::Enabling))
        })
        .map(|ttl| TimeToLive { enabled: true, attribute_name: ttl.attribute_name }))
}

/// What to send for the time to live, if anything. This only reads, so a refusal comes before any change.
pub async fn plan_expiry(
    s: &AwsSession<'_, Client>,
    change: &PropsChange<'_, TableProps>,
) -> Result<Option<TimeToLiveSpecification>> {
    if !change.changed(|props| &props.time_to_live_specification) {
        return Ok(None);
    }
    let wanted = change.to.time_to_live_specification.as_ref().filter(|expiry| expiry.enabled);
    let (enabled, attribute) = match (expiry(s, &change.to.table_name).await?, wanted) {
        (now, _) if now.as_ref() == wanted => return Ok(None),
        (Some(_), Some(_)) => {
            return Err(AwsFailure::permanent(
                "the time to live cannot move to another attribute in one step, since DynamoDB takes one \
                 change of it an hour: deploy with `TimeToLiveSpecification.Enabled` false first",
            ));
        }
        (_, Some(wanted)) => (true, wanted.attribute_name.clone()),
        (now, None) => (false, now.and_then(|now| now.attribute_name)),
    };
    Ok(Some(TimeToLiveSpecification::builder().enabled(enabled).set_attribute_name(attribute).build()?))
}

pub async fn set_expiry(
    s: &AwsSession<'_, Client>,
    name: &str,
    expiry: TimeToLiveSpecification,
) -> Result<()> {
    let request = s.client.update_time_to_live().table_name(name).time_to_live_specification(expiry);
    s.write(|| request.clone().send()).retry_conflicts().await.map(drop)
}

pub async fn set_protection(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
) -> Result<()> {
    let wanted = change.to.is_protected();
    if change.changed(|props| &props.deletion_protection_enabled) && now.is_protected() != wanted {
        live::update(s, &now.table_name, |request| request.deletion_protection_enabled(wanted)).await?;
    }
    Ok(())
}
