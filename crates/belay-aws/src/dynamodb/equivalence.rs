//! A template can write the same table in several ways, and DynamoDB describes it in one.

use super::props::{Backups, Capacity, TableProps};
use super::settings::USUAL_RECOVERY_DAYS;

/// Rewrites each value of `live` as it is in `given`, where both mean the same.
pub fn match_declared(live: &mut TableProps, given: TableProps) {
    let respell = |live: &mut Capacity, given: Capacity| {
        if *live == given.plain() {
            *live = given;
        }
    };
    respell(&mut live.capacity, given.capacity);
    for index in &mut live.global_secondary_indexes {
        if let Some(given) = given.global_index(&index.index_name) {
            respell(&mut index.capacity, given.capacity);
        }
    }
    if live.time_to_live_specification.is_none() {
        live.time_to_live_specification = given.time_to_live_specification.filter(|expiry| !expiry.enabled);
    }
    let days = |backups: Option<Backups>| {
        let enabled = backups.filter(|backups| backups.point_in_time_recovery_enabled);
        enabled.map(|backups| backups.recovery_period_in_days.unwrap_or(USUAL_RECOVERY_DAYS))
    };
    if days(live.point_in_time_recovery_specification) == days(given.point_in_time_recovery_specification) {
        live.point_in_time_recovery_specification = given.point_in_time_recovery_specification;
    }
    // A key that is named other than by its ARN has been left out of `live`.
    let is_same = given.encryption.as_ref().is_some_and(|given| match &live.encryption {
        Some(live) => given.enabled && (live.key.is_none() || live.key == given.key),
        None => !given.enabled,
    });
    if is_same {
        live.encryption = given.encryption;
    }
}
