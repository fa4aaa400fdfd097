//! A table's global indexes and its capacity, which depend on each other.
//!
//! DynamoDB refuses an update that changes nothing, so each step reads the live table. A step also needs its
//! property to have changed, which leaves what auto scaling has set alone.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    CreateGlobalSecondaryIndexAction, DeleteGlobalSecondaryIndexAction, GlobalSecondaryIndexUpdate,
    OnDemandThroughput, ProvisionedThroughput, UpdateGlobalSecondaryIndexAction,
};

use super::live;
use super::props::{Capacity, Index, PAY_PER_REQUEST, TableProps};
use crate::base::{AwsSession, PropsChange, Result};

pub async fn converge(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
) -> Result<()> {
    let (to, name) = (change.to, &now.table_name);
    let dropped =
        change.dropped(|props| props.global_secondary_indexes.iter().map(|index| &index.index_name));
    // Indexes are deleted first, so that a new billing mode need not give them capacity.
    let mut kept = Vec::new();
    for index in &now.global_secondary_indexes {
        match to.global_index(&index.index_name) {
            Some(wanted) if wanted.has_shape_of(index) => kept.push(wanted),
            None if !dropped.contains(&&index.index_name) => {}
            _ => remove(s, name, index).await?,
        }
    }
    if change.changed(TableProps::billing) && now.billing() != to.billing() {
        switch_billing(s, to, &kept).await?;
        resize(s, &live::props(&live::active(s, name).await?), change, &kept).await?;
    } else {
        resize(s, now, change, &kept).await?;
    }
    for index in to.global_secondary_indexes.iter().filter(|index| !kept.contains(index)) {
        add(s, to, index).await?;
    }
    Ok(())
}

async fn remove(s: &AwsSession<'_, Client>, table: &str, index: &Index) -> Result<()> {
    let action = DeleteGlobalSecondaryIndexAction::builder().index_name(&index.index_name).build()?;
    let update = GlobalSecondaryIndexUpdate::builder().delete(action).build();
    live::update(s, table, |request| request.global_secondary_index_updates(update)).await
}

async fn add(s: &AwsSession<'_, Client>, to: &TableProps, index: &Index) -> Result<()> {
    let (index, attributes) = (index.global()?, to.attributes()?);
    let action = (CreateGlobalSecondaryIndexAction::builder().index_name(index.index_name))
        .set_key_schema(Some(index.key_schema))
        .set_projection(index.projection)
        .set_provisioned_throughput(index.provisioned_throughput)
        .set_on_demand_throughput(index.on_demand_throughput)
        .build()?;
    let update = GlobalSecondaryIndexUpdate::builder().create(action).build();
    live::update(s, &to.table_name, |request| {
        request.set_attribute_definitions(Some(attributes)).global_secondary_index_updates(update)
    })
    .await
}

/// What one request sets of a capacity.
type Resizing = (Option<ProvisionedThroughput>, Option<OnDemandThroughput>);

fn resizing_of(index: &Index, (units, limits): Resizing) -> Result<GlobalSecondaryIndexUpdate> {
    let action = UpdateGlobalSecondaryIndexAction::builder().index_name(&index.index_name);
    let action = action.set_provisioned_throughput(units).set_on_demand_throughput(limits).build()?;
    Ok(GlobalSecondaryIndexUpdate::builder().update(action).build())
}

/// A table that becomes provisioned needs its own units and those of every index in one request.
async fn switch_billing(s: &AwsSession<'_, Client>, to: &TableProps, kept: &[&Index]) -> Result<()> {
    let mut updates = Vec::new();
    for index in kept {
        if let Some(units) = index.capacity.provisioned()? {
            updates.push(resizing_of(index, (Some(units), None))?);
        }
    }
    let units = to.capacity.provisioned()?;
    live::update(s, &to.table_name, |request| {
        (request.billing_mode(to.billing().into()).set_provisioned_throughput(units))
            .set_global_secondary_index_updates(Some(updates).filter(|updates| !updates.is_empty()))
    })
    .await
}

async fn resize(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
    kept: &[&Index],
) -> Result<()> {
    if let Some((units, limits)) = resizing(now, change, |props| Some(props.capacity))? {
        live::update(s, &now.table_name, |request| {
            request.set_provisioned_throughput(units).set_on_demand_throughput(limits)
        })
        .await?;
    }
    for index in kept {
        let capacity = |props: &TableProps| Some(props.global_index(&index.index_name)?.capacity);
        if let Some(resizing) = resizing(now, change, capacity)? {
            let update = resizing_of(index, resizing)?;
            live::update(s, &now.table_name, |request| request.global_secondary_index_updates(update))
                .await?;
        }
    }
    Ok(())
}

/// What to send, if anything, for the capacity that `pick` takes from a table's properties.
fn resizing(
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
    pick: impl Fn(&TableProps) -> Option<Capacity>,
) -> Result<Option<Resizing>> {
    let pick = |props: &TableProps| pick(props).unwrap_or_default().plain();
    let wanted = pick(change.to);
    let changed = change.repair || change.earlier.iter().any(|earlier| pick(earlier) != wanted);
    Ok(match change.to.billing() {
        _ if !changed || pick(now) == wanted => None,
        PAY_PER_REQUEST => Some((None, Some(wanted.all_limits()))),
        _ => Some((wanted.provisioned()?, None)),
    })
}
