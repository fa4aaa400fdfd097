//! A bucket's settings, and the order in which they change.

mod access;
mod cors;
mod encryption;
mod lifecycle;
mod logging;
mod notification;
mod replication;
mod setting;
mod versioning;
mod website;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use belay_core::Value;
use belay_core::provider::{Fault, Problem};
use futures_util::future::try_join_all;
use serde_json::Value as Json;

use self::setting::{BucketCall, Setting};
pub use self::versioning::asks_for_lock;
use super::shape::{self, SdkShape};
use crate::base::{AwsSession, PropsChange, Result, unhonoured};

/// Each setting comes after those that it needs: an ACL needs ownership that allows it, and a lock and
/// replication need versioning. So they are set in this order, and reset in the opposite one.
const ALL: [&dyn AnySetting; 13] = [
    &access::ObjectOwnershipControls,
    &access::PublicAccessBlock,
    &access::Acl,
    &encryption::BucketEncryption,
    &versioning::Versioning,
    &versioning::ObjectLock,
    &versioning::ObjectLockRetention,
    &lifecycle::BucketLifecycle,
    &cors::Cors,
    &website::Website,
    &logging::BucketLogging,
    &notification::Notification,
    &replication::Replication,
];

/// Another resource or tool commonly sets these, as the CDK does for notifications.
const SET_BY_OTHERS: [&str; 2] = ["NotificationConfiguration", "ReplicationConfiguration"];
/// S3 makes these up for a rule that has none.
const IDS: [&str; 2] = ["Id", "Priority"];

pub fn check(type_name: &str, inputs: &Value) -> Vec<Problem> {
    ALL.iter().flat_map(|setting| setting.check(type_name, inputs)).collect()
}

/// A setting that no properties in `change` have is left alone, even by a repair: other tools
/// commonly manage a bucket's notifications or replication.
pub async fn converge(s: &AwsSession<'_, Client>, name: &str, change: &PropsChange<'_, Json>) -> Result<()> {
    let bucket = BucketCall { s, name, wanted: change.to };
    for setting in ALL.iter().rev() {
        setting.reset_if_dropped(&bucket, change).await?;
    }
    for setting in ALL {
        setting.put_if_changed(&bucket, change).await?;
    }
    Ok(())
}

/// The settings in template form. Defaults are left out, unless `declared` spells them out.
pub async fn read(s: &AwsSession<'_, Client>, name: &str, declared: &Json) -> Result<Json> {
    let bucket = BucketCall { s, name, wanted: declared };
    Ok(shape::object(try_join_all(ALL.map(|setting| setting.read(&bucket))).await?))
}

/// `found` without the ids that `inputs` do not give, nor the settings that they leave to others.
pub fn own_part(inputs: &Value, mut found: Value) -> Value {
    fn drop_ids(live: &mut Value, declared: Option<&Value>) {
        match live {
            Value::List(items) => {
                for (at, item) in items.iter_mut().enumerate() {
                    drop_ids(item, declared.and_then(Value::as_list).and_then(|declared| declared.get(at)));
                }
            }
            Value::Map(map) => map.retain(|key, value| {
                let declared = declared.and_then(|declared| declared.get(key));
                drop_ids(value, declared);
                declared.is_some() || !IDS.contains(&key.as_str())
            }),
            _ => {}
        }
    }
    if let Value::Map(map) = &mut found {
        map.retain(|property, _| {
            inputs.get(property).is_some() || !SET_BY_OTHERS.contains(&property.as_str())
        });
    }
    drop_ids(&mut found, Some(inputs));
    found
}

/// A [`Setting`] without its types, so that all fit in one list.
#[async_trait]
trait AnySetting: Sync {
    fn check(&self, type_name: &str, inputs: &Value) -> Vec<Problem>;
    async fn reset_if_dropped(&self, bucket: &BucketCall<'_>, change: &PropsChange<'_, Json>) -> Result<()>;
    async fn put_if_changed(&self, bucket: &BucketCall<'_>, change: &PropsChange<'_, Json>) -> Result<()>;
    async fn read(&self, bucket: &BucketCall<'_>) -> Result<(&'static str, Json)>;
}

fn is_set<S: Setting>(properties: &Json) -> bool {
    let value = &properties[S::PROPERTY];
    !value.is_null() && !S::means_reset(value)
}

#[async_trait]
impl<S: Setting> AnySetting for S {
    fn check(&self, type_name: &str, inputs: &Value) -> Vec<Problem> {
        let Some(value) = inputs.get(S::PROPERTY) else { return Vec::new() };
        let alone = Value::from_iter([(S::PROPERTY, value.clone())]);
        let paths = shape::paths_at::<S::Wire>(S::PROPERTY);
        let mut problems = unhonoured(type_name, &Vec::from_iter(paths.iter().map(String::as_str)), &alone);
        if !value.has_unknown()
            && let Err(failure) = shape::field::<S::Wire>(&alone.expose(), S::PROPERTY)
        {
            problems.push(Problem::new(&[S::PROPERTY], Fault::from(failure).message));
        }
        problems
    }

    async fn reset_if_dropped(&self, bucket: &BucketCall<'_>, change: &PropsChange<'_, Json>) -> Result<()> {
        if !is_set::<S>(change.to) && change.earlier.iter().any(is_set::<S>) {
            S::reset(bucket).await?;
        }
        Ok(())
    }

    async fn put_if_changed(&self, bucket: &BucketCall<'_>, change: &PropsChange<'_, Json>) -> Result<()> {
        if is_set::<S>(change.to) && change.changed(|properties| &properties[S::PROPERTY]) {
            let wire = shape::field(change.to, S::PROPERTY)?;
            S::put(bucket, wire.ok_or_else(|| shape::expected(S::PROPERTY))?).await?;
        }
        Ok(())
    }

    async fn read(&self, bucket: &BucketCall<'_>) -> Result<(&'static str, Json)> {
        let (whole, declared) = (S::get(bucket).await?.show(), &bucket.wanted[S::PROPERTY]);
        // A template can write some settings in several ways, and S3 returns them in one.
        let sent = shape::field::<S::Wire>(bucket.wanted, S::PROPERTY).map_or(Json::Null, |wire| wire.show());
        let without_filled_in = |like: &Json, keeps_ids| {
            let mut live = whole.clone();
            drop_filled_in(&mut live, like, keeps_ids);
            live
        };
        // Others know their rules by id, so a rollback has to put the ids back too.
        let mut live = without_filled_in(declared, true);
        if (live.is_null() && S::means_reset(declared))
            || (!sent.is_null() && without_filled_in(&sent, false) == sent)
        {
            live = declared.clone();
        } else if declared.is_null() && S::is_default(&live, bucket.wanted) {
            live = Json::Null;
        } else if live.as_object().is_some_and(serde_json::Map::is_empty) {
            // A public access block with every flag off is not the default, so it is shown whole.
            live = whole;
        }
        Ok((S::PROPERTY, live))
    }
}

/// Drops what S3 fills in by itself, wherever `declared` does not have it.
fn drop_filled_in(live: &mut Json, declared: &Json, keeps_ids: bool) {
    match live {
        Json::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(at, item)| drop_filled_in(item, &declared[at], keeps_ids));
        }
        Json::Object(map) => map.retain(|key, value| {
            drop_filled_in(value, &declared[key], keeps_ids);
            let filled_in = match key.as_str() {
                key if IDS.contains(&key) => !keeps_ids,
                "Days" | "Years" => value == 0,
                "Filter" => value.as_object().is_some_and(serde_json::Map::is_empty),
                "BlockedEncryptionTypes" => value["EncryptionType"][0] == "SSE-C",
                "DeleteMarkerReplication" => value["Status"] == "Disabled",
                "TransitionDefaultMinimumObjectSize" => value == "all_storage_classes_128K",
                _ => *value == false || value == "" || value.as_array().is_some_and(Vec::is_empty),
            };
            !filled_in || !declared[key].is_null()
        }),
        _ => {}
    }
}
