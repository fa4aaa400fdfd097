//! The actions that read stack sets, their instances and their operations.

use belay_core::Value;
use belay_core::model::StackSummary;
use belay_core::sets::{
    Amount, DriftCounts, Instance, InstanceKey, Preferences, Rollout, RolloutAction, RolloutStatus, StackSet,
    Target, TargetState,
};
use belay_engine::DriftSummary;
use belay_engine::cloudformation::CloudFormationApi;
use belay_engine::stack_sets::StackSets;
use serde_json::{Value as Json, json};

use super::describe::drift_status;
use super::fault::{ApiError, Result};
use super::paging::Pager;
use super::query::Input;
use super::shapes::{merged, shown_parameters, shown_tags, shown_text, time, unless_empty};

pub(super) const MODELS: &[(&str, bool)] = &[("SERVICE_MANAGED", true), ("SELF_MANAGED", false)];
pub(super) const MODES: &[(&str, bool)] =
    &[("STRICT_FAILURE_TOLERANCE", false), ("SOFT_FAILURE_TOLERANCE", true)];
pub(super) const REGION_TYPES: &[(&str, bool)] = &[("SEQUENTIAL", false), ("PARALLEL", true)];
/// How many rows are read at a time, while a filter fills a page.
const CHUNK: usize = 256;

fn name_of(choices: &[(&'static str, bool)], chosen: Option<bool>) -> Option<&'static str> {
    choices.iter().find(|(_, each)| Some(*each) == chosen).map(|(name, _)| *name)
}

pub(super) async fn open(api: &CloudFormationApi, input: &Input<'_>) -> Result<StackSets> {
    Ok(api.sets(input.choice("CallAs", &[("SELF", false), ("DELEGATED_ADMIN", true)])? == Some(true)).await?)
}

async fn named(api: &CloudFormationApi, input: &Input<'_>) -> Result<(StackSets, StackSet)> {
    let sets = open(api, input).await?;
    let set = sets.require(input.required("StackSetName")?)?;
    Ok((sets, set))
}

pub(super) async fn template(api: &CloudFormationApi, input: &Input<'_>) -> Result<Value> {
    Ok(StackSets::as_desired_state(&named(api, input).await?.1).text)
}

pub(super) async fn access(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    Ok(json!({"Status": if open(api, &input).await?.has_access().await? { "ENABLED" } else { "DISABLED" }}))
}

fn parameters(values: &Value) -> Json {
    Some(shown_parameters(&StackSummary { parameters: values.clone(), ..StackSummary::default() }))
        .filter(Json::is_array)
        .unwrap_or(json!([]))
}

fn set_drift_status(drift_counts: Option<&DriftCounts>) -> &'static str {
    match drift_counts {
        Some(DriftCounts { drifted: 1.., .. }) => "DRIFTED",
        Some(DriftCounts { in_sync: 1.., .. }) => "IN_SYNC",
        _ => "NOT_CHECKED",
    }
}

fn drift_counts(drift_counts: Option<&DriftCounts>) -> Json {
    let counts = drift_counts.cloned().unwrap_or_default();
    let DriftCounts { total, drifted, in_sync, failed, ended } = counts;
    json!({
        "DriftStatus": set_drift_status(drift_counts),
        "DriftDetectionStatus": drift_counts.map(|_| match ended {
            None => "IN_PROGRESS",
            Some((_, RolloutStatus::Stopped)) => "STOPPED",
            Some((_, RolloutStatus::Succeeded)) if failed == 0 => "COMPLETED",
            Some((_, RolloutStatus::Succeeded)) => "PARTIAL_SUCCESS",
            Some(_) => "FAILED",
        }),
        "LastDriftCheckTimestamp": ended.map(|(at, _)| time(at)),
        "TotalStackInstancesCount": total,
        "DriftedStackInstancesCount": drifted,
        "InSyncStackInstancesCount": in_sync,
        "FailedStackInstancesCount": failed,
        "InProgressStackInstancesCount": if ended.is_some() { 0 } else { total.saturating_sub(drifted + in_sync + failed) },
    })
}

fn set_summary(set: &StackSet) -> Json {
    json!({
        "StackSetName": set.name,
        "StackSetId": set.id,
        "Description": set.description,
        "Status": if set.is_deleted { "DELETED" } else { "ACTIVE" },
        "PermissionModel": name_of(MODELS, Some(set.permissions.is_service_managed)),
        "ManagedExecution": {"Active": set.is_managed},
        "AutoDeployment": set.auto.as_ref().map(|auto| json!({
            "Enabled": auto.is_enabled,
            "RetainStacksOnAccountRemoval": auto.is_enabled.then_some(auto.retains),
            "DependsOn": unless_empty(auto.depends_on.clone()),
        })),
    })
}

pub(super) async fn describe(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let desired = StackSets::as_desired_state(&set);
    let details = json!({
        "StackSetARN": set.arn(),
        "TemplateBody": shown_text(&desired.text),
        "Parameters": parameters(&desired.parameters),
        "Capabilities": desired.options.capabilities,
        "Tags": shown_tags(&desired.options.tags),
        "AdministrationRoleARN": set.administration_role(),
        "ExecutionRoleName": set.execution_role(),
        "OrganizationalUnitIds": set.units.keys().collect::<Vec<_>>(),
        "Regions": sets.regions(&set)?,
        "StackSetDriftDetectionDetails": drift_counts(set.drift_counts.as_ref()),
    });
    Ok(json!({"StackSet": merged(set_summary(&set), details)}))
}

pub(super) async fn list(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, deleted) =
        (open(api, &input).await?, input.choice("Status", &[("ACTIVE", false), ("DELETED", true)])?);
    let mut chosen = sets.list()?;
    chosen.retain(|set| deleted.is_none_or(|deleted| set.is_deleted == deleted));
    chosen.sort_by(|a, b| a.id.cmp(&b.id));
    let (page, next) = Pager::new(&input, &[&sets.home.to_string()])?.page(chosen, |set| set.id.clone());
    let row = |set: &StackSet| {
        let checked =
            set.drift_counts.as_ref().and_then(|drift_counts| drift_counts.ended).map(|(at, _)| time(at));
        merged(
            set_summary(set),
            json!({"DriftStatus": set_drift_status(set.drift_counts.as_ref()), "LastDriftCheckTimestamp": checked}),
        )
    };
    Ok(json!({"Summaries": page.iter().map(row).collect::<Vec<_>>(), "NextToken": next}))
}

pub(super) async fn followed(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (_, set) = named(api, &input).await?;
    let (page, next) = Pager::new(&input, &[&set.id])?.page(&set.units, |(unit, _)| (*unit).clone());
    let rows =
        page.into_iter().map(|(unit, reach)| json!({"OrganizationalUnitId": unit, "Regions": reach.regions}));
    Ok(json!({"Summaries": rows.collect::<Vec<_>>(), "NextToken": next}))
}

fn instance_row(set: &StackSet, instance: &Instance) -> Json {
    json!({
        "StackSetId": set.id,
        "Account": instance.instance_key.account,
        "Region": instance.instance_key.region,
        "StackId": instance.stack_id,
        "Status": instance.status(set.definition.edition),
        "StatusReason": instance.reason,
        "StackInstanceStatus": {"DetailedStatus": instance.detailed},
        "OrganizationalUnitId": instance.unit.as_deref().unwrap_or_default(),
        "DriftStatus": drift_status(instance.drift.map(|(time, differs)| DriftSummary { time, differs })),
        "LastDriftCheckTimestamp": instance.drift.map(|(at, _)| time(at)),
        "LastOperationId": instance.last_operation,
    })
}

fn instance_key(input: &Input<'_>) -> Result<InstanceKey> {
    Ok(InstanceKey {
        account: input.required("StackInstanceAccount")?.to_owned(),
        region: input.required("StackInstanceRegion")?.to_owned(),
    })
}

pub(super) async fn instance(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let instance = sets.instance(&set, &instance_key(&input)?)?;
    Ok(
        json!({"StackInstance": merged(instance_row(&set, &instance), json!({"ParameterOverrides": parameters(&instance.overrides)}))}),
    )
}

/// For each filter, the JSON pointer of the field that it is about, and the value that this must have.
fn filters<'a>(input: &Input<'a>, fields: &[(&str, &'static str)]) -> Result<Vec<(&'static str, &'a str)>> {
    let filter = |item: &Input<'a>| {
        Ok((
            item.choice("Name", fields)?.ok_or_else(|| item.violation("Name", "not be null"))?,
            item.required("Values")?,
        ))
    };
    input.list("Filters")?.iter().flatten().map(filter).collect::<std::result::Result<_, ApiError>>()
}

/// One page of the rows that pass the filters. `read` gives the next rows, unfiltered.
fn filtered_page(
    input: &Input<'_>,
    scope: &[&str],
    filters: &[(&str, &str)],
    read: impl Fn(Option<&InstanceKey>) -> Result<Vec<(InstanceKey, Json)>>,
) -> Result<Json> {
    let pager: Pager<InstanceKey> = Pager::new(input, scope)?;
    let (mut after, mut kept) = (pager.after.clone(), Vec::new());
    while kept.len() <= pager.size {
        let rows = read(after.as_ref())?;
        let Some((last, _)) = rows.last() else { break };
        after = Some(last.clone());
        kept.extend(rows.into_iter().filter(|(_, row)| {
            filters.iter().all(|(field, wanted)| row.pointer(field).is_some_and(|found| found == wanted))
        }));
    }
    let (page, next) = pager.cut(kept, |(instance_key, _)| instance_key.clone());
    Ok(json!({"Summaries": page.into_iter().map(|(_, row)| row).collect::<Vec<_>>(), "NextToken": next}))
}

pub(super) async fn instances(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let fields = [
        ("DETAILED_STATUS", "/StackInstanceStatus/DetailedStatus"),
        ("LAST_OPERATION_ID", "/LastOperationId"),
        ("DRIFT_STATUS", "/DriftStatus"),
    ];
    let mut filters = filters(&input, &fields)?;
    filters.extend(input.text("StackInstanceAccount").map(|account| ("/Account", account)));
    filters.extend(input.text("StackInstanceRegion").map(|region| ("/Region", region)));
    filtered_page(&input, &[&set.id], &filters, |after| {
        Ok(sets
            .rollouts()
            .instances(&set, after, CHUNK)?
            .iter()
            .map(|each| (each.instance_key.clone(), instance_row(&set, each)))
            .collect())
    })
}

pub(super) async fn results(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let rollout = sets.rollout(&set, input.required("OperationId")?)?;
    let row = |target: &Target| {
        json!({
            "Account": target.instance_key.account,
            "Region": target.instance_key.region,
            "Status": match target.state {
                TargetState::Waiting => TargetState::Pending,
                TargetState::Prepared => TargetState::Running,
                state => state,
            },
            "StatusReason": target.reason,
            "AccountGateResult": target.gate.as_ref().map(|gate| json!({"Status": gate.status, "StatusReason": gate.reason})),
            "OrganizationalUnitId": target.unit.as_deref().unwrap_or_default(),
        })
    };
    filtered_page(
        &input,
        &[&set.id, &rollout.id],
        &filters(&input, &[("OPERATION_RESULT_STATUS", "/Status")])?,
        |after| {
            Ok(sets
                .rollouts()
                .targets(&rollout, after, CHUNK)?
                .iter()
                .map(|each| (each.instance_key.clone(), row(each)))
                .collect())
        },
    )
}

fn preferences(given: &Preferences) -> Json {
    let count = |amount| if let Some(Amount::Count(count)) = amount { Some(count) } else { None };
    let percent = |amount| if let Some(Amount::Percent(percent)) = amount { Some(percent) } else { None };
    json!({
        "FailureToleranceCount": count(given.tolerance),
        "FailureTolerancePercentage": percent(given.tolerance),
        "MaxConcurrentCount": count(given.concurrency),
        "MaxConcurrentPercentage": percent(given.concurrency),
        "ConcurrencyMode": name_of(MODES, given.is_soft),
        "RegionConcurrencyType": name_of(REGION_TYPES, given.regions_in_parallel),
        "RegionOrder": given.region_order,
    })
}

fn operation_row(rollout: &Rollout) -> Json {
    json!({
        "OperationId": rollout.id,
        "Action": match rollout.action {
            RolloutAction::Create | RolloutAction::Import => "CREATE",
            RolloutAction::Update => "UPDATE",
            RolloutAction::Delete { .. } => "DELETE",
            RolloutAction::DetectDrift => "DETECT_DRIFT",
        },
        "Status": rollout.status,
        "StatusReason": rollout.reason.as_ref().filter(|_| rollout.status == RolloutStatus::Failed),
        "StatusDetails": {"FailedStackInstancesCount": rollout.failed()},
        "OperationPreferences": preferences(&rollout.preferences),
        "CreationTimestamp": time(rollout.created),
        "EndTimestamp": rollout.ended.map(time),
    })
}

pub(super) async fn operation(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let rollout = sets.rollout(&set, input.required("OperationId")?)?;
    let selection = Some(&rollout.selection)
        .filter(|selection| set.permissions.is_service_managed && !selection.is_empty());
    let details = json!({
        "StackSetId": set.id,
        "AdministrationRoleARN": rollout.administration_role,
        "ExecutionRoleName": rollout.execution_role,
        "RetainStacks": if let RolloutAction::Delete { retains } = rollout.action { Some(retains) } else { None },
        "StackSetDriftDetectionDetails": (rollout.action == RolloutAction::DetectDrift).then(|| drift_counts(Some(&rollout.drift_counts))),
        "DeploymentTargets": selection.map(|selection| json!({
            "Accounts": unless_empty(selection.accounts.clone()),
            "OrganizationalUnitIds": unless_empty(selection.units.clone()),
            "AccountFilterType": selection.filter,
        })),
    });
    Ok(json!({"StackSetOperation": merged(operation_row(&rollout), details)}))
}

pub(super) async fn operations(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let (page, next) = Pager::new(&input, &[&set.id])?
        .page(sets.rollouts().operations(&set)?, |rollout| u64::MAX - rollout.number);
    Ok(json!({"Summaries": page.iter().map(operation_row).collect::<Vec<_>>(), "NextToken": next}))
}

pub(super) async fn drifts(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, set) = named(api, &input).await?;
    let (rollout, instance) =
        (sets.rollout(&set, input.required("OperationId")?)?, sets.instance(&set, &instance_key(&input)?)?);
    let found = sets
        .rollouts()
        .instance_drift(&instance)?
        .into_values()
        .filter(|_| rollout.action == RolloutAction::DetectDrift);
    let id = instance.stack_id.unwrap_or_default();
    let (rows, next) = super::drift::page(&input, "StackInstanceResourceDriftStatuses", &id, found)?;
    Ok(json!({"Summaries": rows, "NextToken": next}))
}
