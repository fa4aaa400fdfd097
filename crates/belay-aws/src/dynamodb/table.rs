//! `AWS::DynamoDB::Table`

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{Select, TableDescription, TableStatus, Tag, TimeToLiveSpecification};
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Problem, Scope, TypeTraits};
use serde_json::{Value as Json, json};

use super::live::{self, MISSING};
use super::props::{Index, PROVISIONED, STANDARD_CLASS, SseSpecification, Stream, TableProps, key_schema};
use super::{equivalence, indexes, rules, settings};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, TagDiff, Tags,
    parse,
};

const STREAM_ARN: &str = "StreamArn";

pub struct DynamoTable;

impl AwsType for DynamoTable {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "AttributeDefinitions",
        "BillingMode",
        "DeletionProtectionEnabled",
        "GlobalSecondaryIndexes.IndexName",
        "GlobalSecondaryIndexes.KeySchema",
        "GlobalSecondaryIndexes.OnDemandThroughput",
        "GlobalSecondaryIndexes.Projection",
        "GlobalSecondaryIndexes.ProvisionedThroughput",
        "KeySchema",
        "LocalSecondaryIndexes",
        "OnDemandThroughput",
        "PointInTimeRecoverySpecification",
        "ProvisionedThroughput",
        "SSESpecification",
        "StreamSpecification.StreamViewType",
        "TableClass",
        "TableName",
        "Tags",
        "TimeToLiveSpecification",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("TableName"),

            defaults: vec![("BillingMode", PROVISIONED.into()), ("TableClass", STANDARD_CLASS.into())],
            ..TypeTraits::new("AWS::DynamoDB::Table", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        rules::check_capacity(inputs)
    }

    fn generate_name(seed: NameSeed<'_>, _: &Value) -> String {
        seed.standard(255)
    }

    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        rules::replacing(old, new)
    }

    fn foresee(inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Option<Value> {
        let same_stream = before?.memo.same_as(rules::stream_view(inputs));
        (attribute == Some(STREAM_ARN) && !same_stream).then_some(Value::Unknown)
    }
}

#[async_trait]
impl Handler for DynamoTable {
    type Props = TableProps;
    type State = TableDescription;

    const PROOF: OwnershipProof = OwnershipProof::ExclusiveCreate;
    const TAKEN: &[&str] = &["ResourceInUseException"];
    const ALTERNATIVES: &[(&str, &str)] = &[
        ("BillingMode", "OnDemandThroughput"),
        ("BillingMode", "ProvisionedThroughput"),
        ("ProvisionedThroughput", "BillingMode"),
        ("ProvisionedThroughput", "OnDemandThroughput"),
    ];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &TableProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<TableDescription>>> {
        let mut poll = s.poll(Duration::from_secs(600), "the table to show its tags");
        while let Some(table) = live::describe(s, id.unwrap_or(&props.table_name)).await? {
            let tags = tags_of(s, table.table_arn().unwrap_or_default()).await?;
            let status = table.table_status();
            // A table may show no tags until it is made, and must not pass for someone else's.
            if tags.is_empty() && status == Some(&TableStatus::Creating) {
                poll.pause().await?;
                continue;
            }
            let deleting = status == Some(&TableStatus::Deleting);
            return Ok(Some(Existing { deleting, ..Existing::new(observed(&table), tags, table) }));
        }
        Ok(None)
    }

    async fn resolve(s: &AwsSession<'_, Client>, _: &TableProps, given_id: &str) -> Result<Option<String>> {
        Ok(Some(given_id.strip_prefix(&s.arn("dynamodb", "table/")).unwrap_or(given_id).to_owned()))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &TableProps, tags: &Tags) -> Result<Observed> {
        let locals = props.local_secondary_indexes.iter().map(Index::local).collect::<Result<Vec<_>>>()?;
        let globals = props.global_secondary_indexes.iter().map(Index::global).collect::<Result<Vec<_>>>()?;
        let request = (s.client.create_table().table_name(&props.table_name))
            .set_attribute_definitions(Some(props.attributes()?))
            .set_key_schema(key_schema(&props.key_schema)?)
            .set_local_secondary_indexes(Some(locals).filter(|indexes| !indexes.is_empty()))
            .set_global_secondary_indexes(Some(globals).filter(|indexes| !indexes.is_empty()))
            .billing_mode(props.billing().into())
            .set_provisioned_throughput(props.capacity.provisioned()?)
            .set_on_demand_throughput(props.capacity.limits())
            .set_stream_specification(props.stream_specification.as_ref().map(Stream::sdk).transpose()?)
            .set_sse_specification(props.encryption.as_ref().map(SseSpecification::sdk))
            .set_table_class(props.table_class.as_deref().map(Into::into))
            .set_tags(Some(tag_list(tags)?));
        let crowded = |failure: &AwsFailure| {
            failure.is(&["LimitExceededException"]) && failure.mentions(&["simultaneously", "concurrent"])
        };
        let answer = (s.write(|| request.clone().send()))
            .retry_while(crowded, Duration::from_secs(600), "other tables to be made")
            .await?;
        Ok(answer.table_description().map_or_else(|| Observed::new(props.table_name.as_str()), observed))
    }

    async fn complete(s: &AwsSession<'_, Client>, props: &TableProps, _: Observed) -> Result<Observed> {
        let (table, change) = (live::active(s, &props.table_name).await?, PropsChange::fresh(props));
        let expiry = settings::plan_expiry(s, &change).await?;
        finish(s, &live::props(&table), &change, expiry).await?;
        Ok(observed(&table))
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        _: &Existing<TableDescription>,
        change: &PropsChange<'_, TableProps>,
    ) -> Result<Observed> {
        let name = &change.to.table_name;
        let now = live::props(&live::active(s, name).await?);
        let expiry = settings::plan_expiry(s, change).await?;
        indexes::converge(s, &now, change).await?;
        settings::set_class(s, &now, change).await?;
        settings::set_encryption(s, &now, change).await?;
        settings::set_stream(s, &now, change).await?;
        finish(s, &now, change, expiry).await?;
        Ok(observed(&live::active(s, name).await?))
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let arn = s.arn("dynamodb", &format!("table/{}", resource.physical_id));
        if !diff.remove.is_empty() {
            let request =
                s.client.untag_resource().resource_arn(&arn).set_tag_keys(Some(diff.remove.clone()));
            live::patiently(s.write(|| request.clone().send())).await?;
        }
        if !diff.set.is_empty() {
            let request = s.client.tag_resource().resource_arn(&arn).set_tags(Some(tag_list(&diff.set)?));
            live::patiently(s.write(|| request.clone().send())).await?;
        }
        Ok(())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        _: &TableProps,
        seen: &Existing<TableDescription>,
    ) -> Result<()> {
        let name = seen.observed.physical_id.to_string();
        let is_protected = seen.state.deletion_protection_enabled == Some(true);
        if is_protected && s.undoing {
            // The failed operation created and protected the table, which was never in service.
            live::update(s, &name, |request| request.deletion_protection_enabled(false)).await?;
        } else if is_protected {
            return Err(AwsFailure::permanent(format!(
                "the table `{name}` has deletion protection, which belay never switches off to delete it: \
                 deploy it with `DeletionProtectionEnabled` false first, or run \
                 `aws dynamodb update-table --table-name {name} --no-deletion-protection-enabled`"
            )));
        }
        if live::wait_until_stable(s, &name).await?.is_some() {
            let request = s.write(|| s.client.delete_table().table_name(&name).send());
            live::patiently(request).unless(MISSING).await?;
        }
        Ok(())
    }

    /// The table's `ItemCount` can be six hours old.
    async fn is_empty(s: &AwsSession<'_, Client>, name: &str) -> Result<Option<bool>> {
        let request = s.client.scan().table_name(name).select(Select::Count).limit(1).consistent_read(true);
        let page = s.read(|| request.clone().send()).unless(MISSING).await?;
        Ok(Some(page.is_none_or(|page| page.count == 0 && page.last_evaluated_key.is_none())))
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<TableDescription>) -> Result<Json> {
        let mut props = live::props(&seen.state);
        props.time_to_live_specification = settings::expiry(s, &props.table_name).await?;
        props.point_in_time_recovery_specification = settings::backups(s, &props.table_name).await?;
        // DynamoDB gives the key's ARN, which cannot be compared with an alias or with the default key.
        let given = s.subject.inputs.get("SSESpecification").and_then(|sse| sse.get("KMSMasterKeyId"));
        let by_arn = given.and_then(Value::expose_text).is_some_and(|key| key.contains(":key/"));
        if let Some(encryption) = props.encryption.as_mut().filter(|_| !by_arn) {
            encryption.key = None;
        }
        // Inputs that are not all known yet have no spelling to follow.
        if let Ok(given) = parse(&s.subject.inputs) {
            equivalence::match_declared(&mut props, given);
        }
        Ok(json!(props))
    }
}

/// The last steps of a create or an update. The time to live cannot be changed back for an hour,
/// and protection is for a table that is whole, so these wait until all else has worked.
async fn finish(
    s: &AwsSession<'_, Client>,
    now: &TableProps,
    change: &PropsChange<'_, TableProps>,
    expiry: Option<TimeToLiveSpecification>,
) -> Result<()> {
    settings::set_backups(s, change).await?;
    if let Some(expiry) = expiry {
        settings::set_expiry(s, &now.table_name, expiry).await?;
    }
    settings::set_protection(s, now, change).await
}

async fn tags_of(s: &AwsSession<'_, Client>, arn: &str) -> Result<Tags> {
    let (mut tags, mut token, mut used) = (Tags::new(), None, HashSet::new());
    loop {
        let request = s.client.list_tags_of_resource().resource_arn(arn).set_next_token(token);
        let Some(page) = s.read(|| request.clone().send()).unless(MISSING).await? else { return Ok(tags) };
        tags.extend(page.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)));
        // A token that repeats, as moto's can, would make the loop endless.
        token = page.next_token.filter(|next| used.insert(next.clone()));
        if token.is_none() {
            return Ok(tags);
        }
    }
}

fn tag_list(tags: &Tags) -> Result<Vec<Tag>> {
    tags.iter().map(|(key, value)| Ok(Tag::builder().key(key).value(value).build()?)).collect()
}

/// The memo holds the stream's view, by which `foresee` tells whether the stream will stay.
fn observed(table: &TableDescription) -> Observed {
    let observed = Observed::new(table.table_name().unwrap_or_default())
        .with("Arn", table.table_arn().unwrap_or_default());
    match (live::props(table).stream_specification, table.latest_stream_arn()) {
        (Some(stream), Some(arn)) => {
            Observed { memo: stream.stream_view_type.into(), ..observed.with(STREAM_ARN, arn) }
        }
        _ => observed,
    }
}
