//! The actions on change sets.

use belay_core::Value;
use belay_core::plan::{Attribute, ChangeAction, Detail, Explained, KNOWN_LATER, Recreation, Trigger};
use belay_engine::cloudformation::{ChangeSetKind, ChangeSetRequest, ChangeSetView, CloudFormationApi};
use belay_template::{Origin, Retention};
use serde_json::{Value as Json, json};

use super::describe::{BRACKETED, stack};
use super::fault::{ApiError, Result};
use super::paging::Pager;
use super::query::Input;
use super::shapes::{self, ON_FAILURE, merged, shown, shown_parameters, shown_tags, time, unless_empty};
use super::stacks::options;
use super::templates::identifiers;

const KINDS: &[(&str, ChangeSetKind)] = &[
    ("CREATE", ChangeSetKind::Create),
    ("UPDATE", ChangeSetKind::Update),
    ("IMPORT", ChangeSetKind::Import),
];

pub(super) async fn create(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let name = shapes::name(&input, "StackName", true)?;
    let asked = ChangeSetRequest {
        name: shapes::name(&input, "ChangeSetName", false)?.to_owned(),
        kind: input.choice("ChangeSetType", KINDS)?.unwrap_or(ChangeSetKind::Update),
        description: input.bounded("Description", 1024)?.map(String::from),
        token: shapes::token(&input, "ClientToken")?,
        includes_nested: input.flag("IncludeNestedStacks")?,
        on_failure: input.choice("OnStackFailure", ON_FAILURE)?,
    };
    let mut request = shapes::stack_request(api, &input).await?;
    request.imports_existing = input.flag("ImportExistingResources")?;
    request.refresh = input.choice("DeploymentMode", &[("REVERT_DRIFT", true)])?.unwrap_or(false);
    for item in input.list("ResourcesToImport")?.unwrap_or_default() {
        request.imports.insert(item.required("LogicalResourceId")?.to_owned(), physical_id(&item)?);
    }
    if request.imports.is_empty() == (asked.kind == ChangeSetKind::Import) {
        return Err(ApiError::invalid(
            "ResourcesToImport must be given with the ChangeSetType IMPORT, and with no other",
        ));
    }
    let view = api.create_change_set(name, asked, &request).await?;
    Ok(json!({"Id": view.change_set.id, "StackId": api.id_of(&view.stack.stack)}))
}

/// The parts of a compound identifier are joined as Cloud Control joins them.
fn physical_id(item: &Input<'_>) -> Result<String> {
    let (type_name, given) = (item.required("ResourceType")?, item.map("ResourceIdentifier")?);
    let names = identifiers(type_name);
    let parts: Option<Vec<_>> = names.iter().map(|name| given.get(name.as_str()).copied()).collect();
    let parts = parts.filter(|parts| parts.len() == given.len() && !parts.is_empty());
    parts.map(|parts| parts.join("|")).ok_or_else(|| {
        ApiError::invalid(format!(
            "Invalid resource identifier for resource type {type_name}. Expected [{}]",
            names.join(", ")
        ))
    })
}

pub(super) async fn execute(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    api.execute(input.required("ChangeSetName")?, input.text("StackName"), options(api, &input).await?)
        .await?;
    Ok(json!({}))
}

pub(super) async fn delete(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    api.delete_change_set(input.required("ChangeSetName")?, input.text("StackName"))?;
    Ok(json!({}))
}

fn summary(api: &CloudFormationApi, view: &ChangeSetView) -> Json {
    let ChangeSetView { stack, change_set, execution } = view;
    json!({
        "StackId": api.id_of(&stack.stack),
        "StackName": stack.stack.name,
        "ChangeSetId": change_set.id,
        "ChangeSetName": change_set.request.name,
        "Description": change_set.request.description,
        "CreationTime": time(change_set.created),
        "Status": if change_set.failure.is_some() { "FAILED" } else { "CREATE_COMPLETE" },
        "StatusReason": view.status_reason(),
        "ParentChangeSetId": change_set.parent.as_ref().map(|parent| &parent.id),
        "RootChangeSetId": change_set.parent.as_ref().map(|parent| &parent.root_id),
        "ExecutionStatus": execution,
        "IncludeNestedStacks": change_set.request.includes_nested,
    })
}

pub(super) async fn list(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let record = stack(api, input.required("StackName")?, BRACKETED)?.record;
    let key = |view: &ChangeSetView| (view.change_set.created, view.change_set.id.clone());
    let mut views = api.change_sets_of(&record)?;
    views.retain(|view| !view.is_spent());
    views.sort_by_key(key);
    let (page, next) = Pager::new(&input, &[&api.id_of(&record.stack)])?.page(views, key);
    Ok(
        json!({"Summaries": page.iter().map(|view| summary(api, view)).collect::<Vec<_>>(), "NextToken": next}),
    )
}

pub(super) async fn describe(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let view = api.change_set(input.required("ChangeSetName")?, input.text("StackName"))?;
    let (change_set, with_values) = (&view.change_set, input.flag("IncludePropertyValues")?);
    let (mut changes, _) = api.contents(&view)?;
    if with_values {
        changes.iter_mut().for_each(|change| change.details.retain(|detail| !detail.is_speculative()));
        changes.retain(|change| change.action != ChangeAction::Modify || !change.details.is_empty());
    }
    let importer = changes.iter().find(|change| change.after.has_unknown()).filter(|_| with_values);
    let warning = importer.zip(change_set.missing_export.as_ref()).map(|(change, name)| {
        format!(
            "[WARN] --include-property-values option can return incomplete ChangeSet data because: \
             ChangeSet creation failed for resource [{}] because: No export named {name}",
            change.logical_id
        )
    });
    let (page, next) =
        Pager::new(&input, &[&change_set.id])?.page(&changes, |change| change.logical_id.clone());
    let options = &change_set.profile.options;
    let details = json!({
        "StatusReason": view.status_reason().map(String::from).or(warning),
        "Changes": page.into_iter().map(|each| json!({"Type": "Resource", "ResourceChange": change(each, with_values)})).collect::<Vec<_>>(),
        "NextToken": next,
        "Parameters": shown_parameters(&change_set.profile),
        "Tags": unless_empty(shown_tags(&options.tags)),
        "Capabilities": shapes::shown_capabilities(&change_set.capabilities, &change_set.profile),
        "NotificationARNs": options.notification_arns,
        "RollbackConfiguration": change_set.rollback_configuration,
        "OnStackFailure": ON_FAILURE.iter().find(|(_, each)| Some(*each) == change_set.request.on_failure).map(|(name, _)| name),
    });
    Ok(merged(summary(api, &view), details))
}

fn change(change: &Explained, with_values: bool) -> Json {
    let mut change = change.clone();
    if let Value::Map(sections) = &mut change.after
        && let Some(Value::Map(properties)) = sections.get_mut("Properties")
    {
        properties.append(&mut change.known_in_part);
    }
    let change = &change;
    let replacement = (change.action == ChangeAction::Modify).then(|| change.replacement());
    let disposition = match change.retention {
        Retention::Delete => "Delete",
        Retention::Retain | Retention::RetainExceptOnCreate => "Retain",
        Retention::Snapshot => "Snapshot",
    };
    let mut details = Vec::new();
    for each in &change.details {
        let follows_a_successor =
            each.is_static && matches!(each.trigger, Trigger::Origin(Origin::Ref(_) | Origin::Attribute(..)));
        let companion = Detail { trigger: Trigger::Direct, is_static: false, ..each.clone() };
        if with_values && follows_a_successor && !change.details.contains(&companion) {
            let companion = detail(change, &companion, true);
            details.extend((!details.contains(&companion)).then_some(companion));
        }
        details.push(detail(change, each, with_values));
    }
    let context = |value: &Value| (with_values && !value.is_null()).then(|| shown(&with_placeholders(value)));
    json!({
        "Action": change.action,
        "LogicalResourceId": change.logical_id,
        "PhysicalResourceId": (!change.physical_id.is_null()).then(|| shown(&change.physical_id)),
        "ResourceType": change.type_name,
        "ChangeSetId": change.change_set,
        "Replacement": replacement.map(|replacement| match replacement {
            Recreation::Never => "False",
            Recreation::Conditionally => "Conditional",
            Recreation::Always => "True",
        }),
        "PolicyAction": match (change.action, replacement) {
            (ChangeAction::Remove, _) => Some(disposition.to_owned()),
            (_, Some(Recreation::Always)) => Some(format!("ReplaceAnd{disposition}")),
            _ => None,
        },
        "Scope": change.details.iter().map(|detail| detail.attribute).collect::<std::collections::BTreeSet<_>>(),
        "Details": details,
        "BeforeContext": context(&change.before),
        "AfterContext": context(&change.after),
    })
}

fn detail(change: &Explained, detail: &Detail, with_values: bool) -> Json {
    let mut target =
        json!({"Attribute": detail.attribute, "Name": detail.name, "RequiresRecreation": detail.recreation});
    let section = format!("{:?}", detail.attribute);
    let pick = |context: &Value| {
        let section = context.get(&section)?;
        Some(shown(&with_placeholders(detail.name.as_ref().map_or(Some(section), |name| section.get(name))?)))
    };
    if with_values
        && (detail.name.is_some() || !matches!(detail.attribute, Attribute::Properties | Attribute::Tags))
    {
        let (before, after) = (pick(&change.before), pick(&change.after));
        let values = json!({
            "Path": format!("/{section}{}", detail.name.as_ref().map_or(String::new(), |name| format!("/{name}"))),
            "AttributeChangeType": if before.is_none() { "Add" } else if after.is_none() { "Remove" } else { "Modify" },
            "BeforeValue": before,
            "AfterValue": after,
        });
        target = merged(target, values);
    }
    let (source, cause) = match &detail.trigger {
        Trigger::Direct if detail.attribute == Attribute::Tags => (None, None),
        Trigger::Direct => (Some("DirectModification"), None),
        Trigger::Automatic => (Some("Automatic"), None),
        Trigger::Origin(Origin::Parameter(name)) => (Some("ParameterReference"), Some(name.clone())),
        Trigger::Origin(Origin::Ref(name)) => (Some("ResourceReference"), Some(name.clone())),
        Trigger::Origin(Origin::Attribute(name, attribute)) => {
            (Some("ResourceAttribute"), Some(format!("{name}.{attribute}")))
        }
    };
    json!({"Target": target, "Evaluation": if detail.is_static { "Static" } else { "Dynamic" }, "ChangeSource": source, "CausingEntity": cause})
}

fn with_placeholders(value: &Value) -> Value {
    match value {
        Value::Unknown => KNOWN_LATER.into(),
        Value::List(items) => Value::List(items.iter().map(with_placeholders).collect()),
        Value::Map(map) => map.iter().map(|(key, value)| (key.as_str(), with_placeholders(value))).collect(),
        other => other.clone(),
    }
}
