//! The actions that are implemented, and the parameters that each honours.

use axum::http::StatusCode;
use belay_engine::cloudformation::CloudFormationApi;
use futures_util::future::BoxFuture;
use serde_json::Value as Json;

use super::fault::{ApiError, Result};
use super::query::{Input, QueryForm};
use super::{change_sets, describe, drift, events, set_requests, sets, stacks, templates};

pub(super) struct ApiAction {
    pub name: &'static str,
    pub changes: bool,
    parameters: &'static [&'static str],
    pub run: for<'a> fn(&'a CloudFormationApi, Input<'a>) -> BoxFuture<'a, Result<Json>>,
}

macro_rules! actions {
    ($($access:ident $name:ident => $run:path, [$($parameters:expr),*];)*) => {
        &[$(ApiAction {
            name: stringify!($name),
            changes: $access,
            parameters: &[$($parameters),*],
            run: |api, input| Box::pin($run(api, input)),
        }),*]
    };
}

const READ: bool = false;
const WRITE: bool = true;
/// `DisableValidation` only turns off checks that belay does not make.
const STACK_REQUEST: &str = "StackName TemplateBody TemplateURL Parameters Capabilities ResourceTypes RoleARN \
    RollbackConfiguration NotificationARNs Tags DisableValidation DeploymentConfig";
const OPTIONS: &str = "ClientRequestToken DisableRollback RetainExceptOnCreate";
const POLICY: &str = "StackPolicyBody StackPolicyURL";
const SET: &str = "StackSetName CallAs";
const DEFINITION: &str = "Description TemplateBody TemplateURL Parameters Capabilities Tags AdministrationRoleARN \
    ExecutionRoleName PermissionModel AutoDeployment ManagedExecution";
const TARGETS: &str = "Accounts DeploymentTargets Regions";
const OPERATION: &str = "OperationPreferences OperationId";
const PAGE: &str = "NextToken MaxResults";
const INSTANCE: &str = "StackInstanceAccount StackInstanceRegion";

const ACTIONS: &[ApiAction] = actions! {
    WRITE CreateStack => stacks::create, [STACK_REQUEST, OPTIONS, POLICY, "OnFailure TimeoutInMinutes EnableTerminationProtection"];
    WRITE UpdateStack => stacks::update, [STACK_REQUEST, OPTIONS, POLICY, "UsePreviousTemplate StackPolicyDuringUpdateBody StackPolicyDuringUpdateURL"];
    WRITE DeleteStack => stacks::delete, ["StackName RetainResources RoleARN ClientRequestToken DeletionMode DeploymentConfig"];
    WRITE CancelUpdateStack => stacks::cancel_update, ["StackName ClientRequestToken"];
    WRITE ContinueUpdateRollback => stacks::continue_rollback, ["StackName RoleARN ResourcesToSkip ClientRequestToken"];
    WRITE RollbackStack => stacks::roll_back, ["StackName RoleARN ClientRequestToken RetainExceptOnCreate DeploymentConfig"];
    WRITE UpdateTerminationProtection => stacks::protect, ["StackName EnableTerminationProtection"];
    WRITE SetStackPolicy => stacks::set_policy, ["StackName", POLICY];
    WRITE SignalResource => stacks::signal, ["StackName LogicalResourceId UniqueId Status"];
    READ GetStackPolicy => describe::policy, ["StackName"];
    READ DescribeStacks => describe::stacks, ["StackName NextToken"];
    READ ListStacks => describe::summaries, ["StackStatusFilter NextToken"];
    READ DescribeStackEvents => events::of_stack, ["StackName NextToken"];
    READ DescribeEvents => events::of_operations, ["StackName ChangeSetName OperationId Filters NextToken"];
    READ DescribeStackResource => describe::resource, ["StackName LogicalResourceId"];
    READ DescribeStackResources => describe::resources, ["StackName LogicalResourceId PhysicalResourceId"];
    READ ListStackResources => describe::resource_summaries, ["StackName NextToken"];
    READ ListExports => describe::exports, ["NextToken"];
    READ ListImports => describe::imports, ["ExportName NextToken"];
    WRITE CreateChangeSet => change_sets::create, [STACK_REQUEST, "UsePreviousTemplate ChangeSetName ClientToken Description ChangeSetType \
        ResourcesToImport IncludeNestedStacks OnStackFailure ImportExistingResources DeploymentMode"];
    WRITE ExecuteChangeSet => change_sets::execute, ["ChangeSetName StackName", OPTIONS];
    WRITE DeleteChangeSet => change_sets::delete, ["ChangeSetName StackName"];
    READ DescribeChangeSet => change_sets::describe, ["ChangeSetName StackName NextToken IncludePropertyValues"];
    READ ListChangeSets => change_sets::list, ["StackName NextToken"];
    READ GetTemplate => templates::get, ["StackName ChangeSetName TemplateStage"];
    READ GetTemplateSummary => templates::summary, ["TemplateBody TemplateURL StackName StackSetName CallAs TemplateSummaryConfig"];
    READ ValidateTemplate => templates::validate, ["TemplateBody TemplateURL"];
    WRITE DetectStackDrift => drift::detect, ["StackName LogicalResourceIds"];
    WRITE DetectStackResourceDrift => drift::detect_resource, ["StackName LogicalResourceId"];
    READ DescribeStackDriftDetectionStatus => drift::status, ["StackDriftDetectionId"];
    READ DescribeStackResourceDrifts => drift::resources, ["StackName StackResourceDriftStatusFilters NextToken MaxResults"];
    WRITE CreateStackSet => set_requests::create, [SET, DEFINITION, "StackId ClientRequestToken"];
    WRITE UpdateStackSet => set_requests::update, [SET, DEFINITION, TARGETS, OPERATION, "UsePreviousTemplate"];
    WRITE DeleteStackSet => set_requests::delete, [SET];
    WRITE CreateStackInstances => set_requests::create_instances, [SET, TARGETS, OPERATION, "ParameterOverrides"];
    WRITE UpdateStackInstances => set_requests::update_instances, [SET, TARGETS, OPERATION, "ParameterOverrides"];
    WRITE DeleteStackInstances => set_requests::delete_instances, [SET, TARGETS, OPERATION, "RetainStacks"];
    WRITE ImportStacksToStackSet => set_requests::import, [SET, OPERATION, "StackIds StackIdsUrl OrganizationalUnitIds"];
    WRITE DetectStackSetDrift => set_requests::detect_drift, [SET, OPERATION];
    WRITE StopStackSetOperation => set_requests::stop, [SET, "OperationId"];
    WRITE ActivateOrganizationsAccess => set_requests::activate, [];
    WRITE DeactivateOrganizationsAccess => set_requests::deactivate, [];
    READ DescribeOrganizationsAccess => sets::access, ["CallAs"];
    READ DescribeStackSet => sets::describe, [SET];
    READ ListStackSets => sets::list, ["CallAs Status", PAGE];
    READ DescribeStackInstance => sets::instance, [SET, INSTANCE];
    READ ListStackInstances => sets::instances, [SET, INSTANCE, PAGE, "Filters"];
    READ DescribeStackSetOperation => sets::operation, [SET, "OperationId"];
    READ ListStackSetOperations => sets::operations, [SET, PAGE];
    READ ListStackSetOperationResults => sets::results, [SET, PAGE, "OperationId Filters"];
    READ ListStackSetAutoDeploymentTargets => sets::followed, [SET, PAGE];
    READ ListStackInstanceResourceDrifts => sets::drifts, [SET, INSTANCE, PAGE, "OperationId StackInstanceResourceDriftStatuses"];
};

/// A parameter that the action would ignore is refused by name.
pub(super) fn find(query: &QueryForm) -> Result<&'static ApiAction> {
    let refused = |code, message: String| ApiError::new(StatusCode::BAD_REQUEST, code, message);
    let name = query
        .root()
        .text("Action")
        .ok_or_else(|| refused("MissingAction", "The request has no Action".into()))?;
    let action = ACTIONS.iter().find(|action| action.name == name);
    let action = action
        .ok_or_else(|| refused("InvalidAction", format!("The action {name} is not implemented by belay")))?;
    check_deployment_config(&query.root().within("DeploymentConfig"))?;
    let known =
        || action.parameters.iter().flat_map(|group| group.split_whitespace()).chain(["Action", "Version"]);
    match query.names().find(|given| !known().any(|known| known == *given)) {
        Some(given) => {
            Err(ApiError::invalid(format!("belay does not support the parameter {given} of {name}")))
        }
        None => Ok(action),
    }
}

/// The CDK sends the defaults with every call.
fn check_deployment_config(config: &Input<'_>) -> Result<()> {
    if config.choice("Mode", &[("STANDARD", false), ("EXPRESS", true)])? == Some(true) {
        Err(ApiError::invalid("belay does not support the DeploymentConfig Mode EXPRESS"))
    } else if config.flag("DisableRollback")? {
        Err(ApiError::invalid(
            "belay does not support DisableRollback within DeploymentConfig; give it by itself",
        ))
    } else {
        Ok(())
    }
}
