//! The actions that detect drift, and read what was found.

use belay_core::change::Difference;
use belay_core::drift::Drift;
use belay_engine::DriftRecord;
use belay_engine::cloudformation::CloudFormationApi;
use serde_json::{Value as Json, json};

use super::describe::{BRACKETED, drift_status, stack};
use super::fault::Result;
use super::paging::Pager;
use super::query::Input;
use super::shapes::{shown, time};

pub(super) async fn detect(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let id = api.detect_drift(input.required("StackName")?, input.texts("LogicalResourceIds")?).await?;
    Ok(json!({"StackDriftDetectionId": id}))
}

pub(super) async fn detect_resource(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (id, found) =
        api.detect_resource_drift(input.required("StackName")?, input.required("LogicalResourceId")?).await?;
    Ok(json!({"StackResourceDrift": row(&id, &found)}))
}

pub(super) async fn status(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let id = input.required("StackDriftDetectionId")?;
    let (stack_id, detection) = api.detection(id)?;
    let has_ended = detection.runner.is_none();
    Ok(json!({
        "StackId": stack_id,
        "StackDriftDetectionId": id,
        "Timestamp": time(detection.summary.time),
        "DetectionStatus": match (has_ended, &detection.failure) {
            (false, _) => "DETECTION_IN_PROGRESS",
            (true, Some(_)) => "DETECTION_FAILED",
            (true, None) => "DETECTION_COMPLETE",
        },
        "DetectionStatusReason": detection.failure,
        "StackDriftStatus": has_ended.then(|| drift_status(Some(detection.summary))),
        "DriftedStackResourceCount": has_ended.then_some(detection.drifted),
    }))
}

pub(super) async fn resources(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let record = stack(api, input.required("StackName")?, BRACKETED)?.record;
    let found = api.recorded_drift(&record)?.into_values();
    let (rows, next) = page(&input, "StackResourceDriftStatusFilters", &api.id_of(&record.stack), found)?;
    Ok(json!({"StackResourceDrifts": rows, "NextToken": next}))
}

/// Those whose status is among the list `filter`, if that is given.
pub(super) fn page(
    input: &Input<'_>,
    filter: &str,
    stack_id: &str,
    found: impl Iterator<Item = DriftRecord>,
) -> Result<(Vec<Json>, Option<String>)> {
    let statuses: Vec<String> = input.texts(filter)?;
    let chosen = found
        .filter(|each| statuses.is_empty() || statuses.iter().any(|status| status == each.drift.status()));
    let (page, next) = Pager::new(input, &[stack_id])?.page(chosen, |each| each.logical_id.clone());
    Ok((page.iter().map(|each| row(stack_id, each)).collect(), next))
}

fn row(stack_id: &str, record: &DriftRecord) -> Json {
    let (actual, differences) = match &record.drift {
        Drift::InSync => (Some(&record.expected), Some(&[][..])),
        Drift::Modified { actual, differences } => (Some(actual), Some(differences.as_slice())),
        Drift::Deleted | Drift::NotChecked(_) | Drift::Failed(_) => (None, None),
    };
    let difference = |Difference { path, old, new }: &Difference| {
        json!({
            "PropertyPath": format!("/{}", path.join("/")),
            "ExpectedValue": shown(old),
            "ActualValue": shown(new),
            "DifferenceType": if old.is_null() { "ADD" } else if new.is_null() { "REMOVE" } else { "NOT_EQUAL" },
        })
    };
    json!({
        "StackId": stack_id,
        "LogicalResourceId": record.logical_id,
        "PhysicalResourceId": record.physical_id,
        "ResourceType": record.type_name,
        "StackResourceDriftStatus": record.drift.status(),
        "DriftStatusReason": if let Drift::NotChecked(reason) | Drift::Failed(reason) = &record.drift { Some(reason) } else { None },
        "Timestamp": time(record.time),
        "ExpectedProperties": shown(&record.expected),
        "ActualProperties": actual.map(shown),
        "PropertyDifferences": differences.map(|differences| differences.iter().map(difference).collect::<Vec<_>>()),
    })
}
