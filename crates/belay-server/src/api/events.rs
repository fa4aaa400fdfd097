//! The actions that read a stack's events.

use belay_engine::StackRecord;
use belay_engine::cloudformation::{CloudFormationApi, StackEvent};
use serde_json::{Value as Json, json};

use super::describe::{BRACKETED, stack};
use super::fault::{ApiError, Result};
use super::paging::Pager;
use super::query::Input;
use super::shapes::{merged, time};

fn page(
    api: &CloudFormationApi,
    input: &Input<'_>,
    record: &StackRecord,
) -> Result<(Vec<StackEvent>, Option<String>)> {
    let pager = Pager::new(input, &[&api.id_of(&record.stack)])?;
    Ok(pager.cut(api.events(record, pager.after, pager.size + 1)?, StackEvent::cursor))
}

fn row(api: &CloudFormationApi, record: &StackRecord, event: &StackEvent) -> Json {
    json!({
        "StackId": api.id_of(&record.stack),
        "EventId": event.id,
        "OperationId": api.operation_id(&record.stack, event.serial),
        "LogicalResourceId": event.logical_id,
        "PhysicalResourceId": event.physical_id,
        "ResourceType": event.type_name,
        "Timestamp": time(event.time),
        "ResourceStatus": event.status,
        "ResourceStatusReason": event.reason,
        "ResourceProperties": event.properties,
        "ClientRequestToken": event.token,
    })
}

pub(super) async fn of_stack(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let record = stack(api, input.required("StackName")?, BRACKETED)?.record;
    let (events, next) = page(api, &input, &record)?;
    let rows =
        events.iter().map(|event| merged(row(api, &record, event), json!({"StackName": record.stack.name})));
    Ok(json!({"StackEvents": Vec::from_iter(rows), "NextToken": next}))
}

/// A page may be empty, since the filters apply within it.
pub(super) async fn of_operations(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    // A change set's own events are those of checks that belay makes before it creates one.
    if let Some(name) = input.text("ChangeSetName") {
        api.change_set(name, input.text("StackName"))?;
        return Ok(json!({"OperationEvents": []}));
    }
    let missing = || {
        ApiError::invalid(
            "belay finds an operation by its stack, so StackName or ChangeSetName must be specified",
        )
    };
    let record = stack(api, input.text("StackName").ok_or_else(missing)?, BRACKETED)?.record;
    let (only_failed, operation) = (input.within("Filters").flag("FailedEvents")?, input.text("OperationId"));
    let ((events, next), mut rows) = (page(api, &input, &record)?, Vec::new());
    for event in events.iter().filter(|event| !only_failed || event.status.is_failed()) {
        if operation.is_none_or(|id| id == api.operation_id(&record.stack, event.serial)) {
            let kind = if event.status.is_failed() && !event.is_of_stack {
                "PROVISIONING_ERROR"
            } else {
                "PROGRESS_EVENT"
            };
            let more =
                json!({"EventType": kind, "OperationType": api.operation_type(&record, event.serial)?});
            rows.push(merged(row(api, &record, event), more));
        }
    }
    Ok(json!({"OperationEvents": rows, "NextToken": next}))
}
