//! The actions that change a stack set.

use std::collections::BTreeSet;

use belay_core::ids::Digest;
use belay_core::model::DesiredState;
use belay_core::organization::AccountSelection;
use belay_core::sets::{Amount, AutoDeployment, Preferences, Rollout};
use belay_engine::cloudformation::{CloudFormationApi, StackRequest};
use belay_engine::stack_sets::{DeploymentTargets, RolloutOptions, SetRequest, StackSets};
use serde_json::{Value as Json, json};

use super::describe::{WITH_ID, stack};
use super::fault::{ApiError, Result};
use super::query::Input;
use super::sets::{MODELS, MODES, REGION_TYPES, open};
use super::shapes;

fn identified(input: &Input<'_>, field: &str) -> Result<Option<(String, Digest)>> {
    let is_valid = |id: &str| {
        id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(|char| char.is_ascii_alphanumeric() || char == '-')
    };
    match shapes::token(input, field)? {
        Some(id) if !is_valid(&id) => {
            Err(input.violation(field, "satisfy regular expression pattern: [a-zA-Z0-9][-a-zA-Z0-9]*"))
        }
        id => Ok(id.map(|id| (id, Digest::of(&input.whole())))),
    }
}

fn run(input: &Input<'_>) -> Result<RolloutOptions> {
    let given = input.within("OperationPreferences");
    let amount = |name: &str, least: u32| {
        let (count, percent) = (format!("{name}Count"), format!("{name}Percentage"));
        match (given.number(&count, least..=u32::MAX)?, given.number(&percent, least..=100)?) {
            (Some(_), Some(_)) => {
                Err(ApiError::invalid(format!("Exactly one of {count} or {percent} must be specified")))
            }
            (count, percent) => Ok(count.map(Amount::Count).or(percent.map(Amount::Percent))),
        }
    };
    let preferences = Preferences {
        tolerance: amount("FailureTolerance", 0)?,
        concurrency: amount("MaxConcurrent", 1)?,
        is_soft: given.choice("ConcurrencyMode", MODES)?,
        regions_in_parallel: given.choice("RegionConcurrencyType", REGION_TYPES)?,
        region_order: given.texts("RegionOrder")?,
    };
    Ok(RolloutOptions {
        waves: None,
        holder: None,
        id: identified(input, "OperationId")?,
        preferences,
        is_atomic: false,
    })
}

async fn selected(sets: &StackSets, input: &Input<'_>) -> Result<DeploymentTargets> {
    let targets = input.within("DeploymentTargets");
    let mut selection = AccountSelection {
        accounts: targets.texts("Accounts")?,
        units: targets.texts("OrganizationalUnitIds")?,
        filter: targets.variant("AccountFilterType")?,
    };
    if let Some(url) = targets.text("AccountsUrl") {
        selection.accounts.extend(sets.fetch_list(url).await?);
    }
    let accounts: Vec<String> = input.texts("Accounts")?;
    if !accounts.is_empty() && !selection.is_empty() {
        return Err(ApiError::invalid("Only one of Accounts and DeploymentTargets can be specified"));
    }
    selection.accounts.extend(accounts);
    Ok(DeploymentTargets { selection, regions: input.texts("Regions")? })
}

/// For the actions on instances, where empty targets must never mean every instance.
async fn required_targets(sets: &StackSets, input: &Input<'_>) -> Result<DeploymentTargets> {
    match selected(sets, input).await? {
        selected if selected.regions.is_empty() => Err(input.violation("Regions", "not be null")),
        selected => Ok(selected),
    }
}

/// `previous` is where a template or a parameter that is kept comes from.
async fn set_request(
    api: &CloudFormationApi,
    input: &Input<'_>,
    previous: Option<&DesiredState>,
) -> Result<SetRequest> {
    let (template, parameters) =
        (shapes::template(api, input).await?, shapes::parameters(input, "Parameters")?);
    if template.is_some() && (input.flag("UsePreviousTemplate")? || input.has("StackId")) {
        return Err(ApiError::invalid(
            "Specify only one of TemplateBody, TemplateURL, UsePreviousTemplate and StackId",
        ));
    }
    let is_redefined = template.is_some() || parameters.is_some() || input.has("StackId");
    let kept = || {
        previous
            .filter(|_| input.has("StackId"))
            .and_then(|desired| desired.parameters.as_map())
            .into_iter()
            .flatten()
    };
    let parameters = parameters.unwrap_or_else(|| kept().map(|(name, _)| (name.clone(), None)).collect());
    let source = is_redefined.then(|| {
        CloudFormationApi::source_from(
            &StackRequest { template, parameters, ..StackRequest::default() },
            previous,
        )
    });
    let auto = input.within("AutoDeployment");
    let auto = AutoDeployment {
        is_enabled: auto.flag("Enabled")?,
        retains: auto.flag("RetainStacksOnAccountRemoval")?,
        depends_on: auto.texts("DependsOn")?,
    };
    if auto.retains && !auto.is_enabled {
        return Err(ApiError::invalid(
            "RetainStacksOnAccountRemoval can be set only when AutoDeployment is enabled",
        ));
    }
    Ok(SetRequest {
        source: source.transpose()?,
        tags: shapes::tags(input)?,
        capabilities: input
            .has("Capabilities")
            .then(|| input.variants::<_, BTreeSet<_>>("Capabilities"))
            .transpose()?,
        description: input.bounded("Description", 1024)?.map(String::from),
        is_service_managed: input.choice("PermissionModel", MODELS)?,
        administration_role: input.string("AdministrationRoleARN"),
        execution_role: input.bounded("ExecutionRoleName", 64)?.map(String::from),
        is_managed: input.within("ManagedExecution").maybe_flag("Active")?,
        auto: input.has("AutoDeployment").then_some(auto),
    })
}

fn started(api: &CloudFormationApi, rollout: &Rollout) -> Result<Json> {
    api.wake();
    Ok(json!({"OperationId": rollout.id}))
}

pub(super) async fn create(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, name) = (open(api, &input).await?, shapes::name(&input, "StackSetName", false)?);
    let model = input
        .text("StackId")
        .map(|id| Ok::<_, ApiError>(api.desired(&stack(api, id, WITH_ID)?.record)?))
        .transpose()?
        .flatten();
    let mut request = set_request(api, &input, model.as_deref()).await?;
    request.capabilities = request.capabilities.or(model.map(|desired| desired.options.capabilities.clone()));
    Ok(
        json!({"StackSetId": sets.create(name, &request, identified(&input, "ClientRequestToken")?).await?.id}),
    )
}

pub(super) async fn update(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, name) = (open(api, &input).await?, input.required("StackSetName")?);
    let request = set_request(api, &input, Some(&StackSets::as_desired_state(&sets.require(name)?))).await?;
    started(api, &sets.update(name, &request, &selected(&sets, &input).await?, &run(&input)?).await?)
}

pub(super) async fn delete(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    open(api, &input).await?.delete(input.required("StackSetName")?)?;
    Ok(json!({}))
}

pub(super) async fn create_instances(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, overrides) = (open(api, &input).await?, shapes::parameters(&input, "ParameterOverrides")?);
    let (name, selected) = (input.required("StackSetName")?, required_targets(&sets, &input).await?);
    started(api, &sets.create_instances(name, &selected, &overrides, &run(&input)?).await?)
}

pub(super) async fn update_instances(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let (sets, overrides) = (open(api, &input).await?, shapes::parameters(&input, "ParameterOverrides")?);
    let (name, selected) = (input.required("StackSetName")?, required_targets(&sets, &input).await?);
    started(api, &sets.update_instances(name, &selected, &overrides, &run(&input)?).await?)
}

pub(super) async fn delete_instances(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    input.required("RetainStacks")?;
    let sets = open(api, &input).await?;
    let (name, selected) = (input.required("StackSetName")?, required_targets(&sets, &input).await?);
    started(api, &sets.delete_instances(name, &selected, input.flag("RetainStacks")?, &run(&input)?).await?)
}

pub(super) async fn import(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let sets = open(api, &input).await?;
    let (stacks, most) = match (input.texts::<Vec<_>>("StackIds")?, input.text("StackIdsUrl")) {
        (stacks, None) if !stacks.is_empty() => (stacks, 10),
        (stacks, Some(url)) if stacks.is_empty() => (sets.fetch_list(url).await?, 200),
        _ => return Err(ApiError::invalid("Specify exactly one of StackIds and StackIdsUrl")),
    };
    if stacks.len() > most {
        return Err(belay_engine::ApiErrorCode::LimitExceeded
            .because(format!("At most {most} stacks can be imported this way at once"))
            .into());
    }
    let units: Vec<_> = input.texts("OrganizationalUnitIds")?;
    started(api, &sets.import(input.required("StackSetName")?, &stacks, &units, &run(&input)?).await?)
}

pub(super) async fn detect_drift(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    started(
        api,
        &open(api, &input).await?.detect_drift(input.required("StackSetName")?, &run(&input)?).await?,
    )
}

pub(super) async fn stop(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let sets = open(api, &input).await?;
    sets.stop(&sets.require(input.required("StackSetName")?)?, input.required("OperationId")?)?;
    Ok(json!({}))
}

pub(super) async fn activate(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    open(api, &input).await?.set_access(true).await?;
    Ok(json!({}))
}

pub(super) async fn deactivate(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    open(api, &input).await?.set_access(false).await?;
    Ok(json!({}))
}
