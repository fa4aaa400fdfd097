//! `AWS::CloudFormation::StackSet`: a set and its instances, as one resource of a stack.
//!
//! Its operations are named after the call's token, so a call that is made again finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::ids::Digest;
use belay_core::model::{Capability, OperationPolicy};
use belay_core::organization::{AccountSelection, Filter};
use belay_core::provider::{
    Action, Call, Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Problem, Provider, Rules,
    Scope, Subject, TypeTraits,
};
use belay_core::sets::{self, Amount, AutoDeployment, Preferences, Rollout, RolloutStatus, StackSet};
use belay_schema::Schema;
use serde::Deserialize;

use super::StackSets;
use super::definition::SetRequest;
use super::requests::{RolloutDraft, RolloutOptions, overridden};
use super::targeting::DeploymentTargets;
use crate::control::{Progress, RunControl};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::source::Source;

pub(crate) const SET_TYPE: &str = "AWS::CloudFormation::StackSet";
const LOOK_EVERY: Duration = Duration::from_millis(500);
const HONOURED: &str = "StackSetName AdministrationRoleARN AutoDeployment CallAs Capabilities Description ExecutionRoleName \
    ManagedExecution OperationPreferences Parameters PermissionModel StackInstancesGroup Tags TemplateBody TemplateURL";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SetProperties {
    stack_set_name: String,
    #[serde(rename = "AdministrationRoleARN")]
    administration_role: Option<String>,
    execution_role_name: Option<String>,
    auto_deployment: Option<Auto>,
    capabilities: BTreeSet<Capability>,
    description: Option<String>,
    managed_execution: BTreeMap<String, bool>,
    operation_preferences: Pacing,
    parameters: Vec<SetParameter>,
    permission_model: String,
    stack_instances_group: Vec<InstancesGroup>,
    tags: Vec<BTreeMap<String, String>>,
    template_body: Option<String>,
    #[serde(rename = "TemplateURL")]
    template_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Auto {
    enabled: bool,
    retain_stacks_on_account_removal: bool,
    depends_on: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Pacing {
    failure_tolerance_count: Option<u32>,
    failure_tolerance_percentage: Option<u32>,
    max_concurrent_count: Option<u32>,
    max_concurrent_percentage: Option<u32>,
    region_concurrency_type: Option<String>,
    concurrency_mode: Option<String>,
    region_order: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SetParameter {
    parameter_key: String,
    parameter_value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct InstancesGroup {
    deployment_targets: Targets,
    regions: Vec<String>,
    parameter_overrides: Vec<SetParameter>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Targets {
    accounts: Vec<String>,
    accounts_url: Option<String>,
    organizational_unit_ids: Vec<String>,
    account_filter_type: Option<Filter>,
}

pub(crate) struct SetResource {
    traits: TypeTraits,
    /// Without these it can be checked, but not deployed.
    means: Option<(Engine, OperationPolicy, RunControl)>,
}

impl SetResource {
    pub fn new(means: Option<(Engine, OperationPolicy, RunControl)>) -> SetResource {
        SetResource {
            traits: TypeTraits {
                name_property: Some("StackSetName"),
                is_readable: false,
                ..TypeTraits::new(SET_TYPE, Scope::Region)
            },
            means,
        }
    }

    async fn sets(&self, inputs: &Value) -> Result<(StackSets, RunControl)> {
        let (engine, policy, control) =
            self.means.as_ref().ok_or_else(|| Error::invalid("a stack set needs a stack"))?;
        // Its instances are deployed as CloudFormation would, whoever deploys the stack.
        let sets = engine
            .sets(OperationPolicy {
                is_confined: policy.is_confined,
                awaits_signals: policy.awaits_signals,
                ..OperationPolicy::cloudformation()
            })
            .await?;
        let is_delegated =
            inputs.get("CallAs").and_then(Value::expose_text).is_some_and(|who| who == "DELEGATED_ADMIN");
        let outer = control.observer.clone();
        let observer = move |progress: Progress<'_>| {
            if let Progress::Warning(_) = progress {
                outer(progress);
            }
        };
        let control = RunControl {
            parallel: control.parallel,
            observer: std::sync::Arc::new(observer),
            ..RunControl::default()
        };
        Ok((if is_delegated { sets.delegated().await? } else { sets }, control))
    }

    async fn carry_out(&self, call: &Call, cx: &dyn Context) -> Outcome {
        let inputs = if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs };
        let (sets, control) = match self.sets(inputs).await {
            Ok(means) => means,
            Err(error) if cx.checkpoint().is_null() => {
                return Outcome::Refused(Fault::permanent(error.summary()));
            }
            Err(error) => return Outcome::Unknown(Fault::transient(error.summary())),
        };
        let result = match cx.save(Value::Bool(true)).await {
            Ok(()) => StackSetCall { sets: &sets, call, control: &control }.run(inputs).await,
            Err(fault) => return Outcome::Refused(fault),
        };
        match (result, own(&sets, &call.subject)) {
            (Err(error @ (Error::Store(_) | Error::CutOff { .. })), _) | (_, Err(error)) => {
                Outcome::Unknown(Fault::transient(error.summary()))
            }
            (Err(error), Ok(None)) if call.action == Action::Create => {
                Outcome::Refused(Fault::permanent(error.summary()))
            }
            (_, Ok(None)) => Outcome::Gone,
            (Ok(()), Ok(Some(set))) => Outcome::Applied(observed(&set)),
            (Err(error), Ok(Some(set))) => {
                Outcome::Partial(Some(observed(&set)), Fault::permanent(error.summary()))
            }
        }
    }
}

fn observed(set: &StackSet) -> Observed {
    Observed::new(set.id.as_str()).with("StackSetId", set.id.as_str())
}

fn named(sets: &StackSets, inputs: &Value) -> Result<Option<StackSet>> {
    sets.find(&inputs.get("StackSetName").and_then(Value::expose_text).unwrap_or_default())
}

/// The set that was made for this object, which its token proves.
fn own(sets: &StackSets, subject: &Subject) -> Result<Option<StackSet>> {
    Ok(named(sets, &subject.inputs)?
        .filter(|set| set.token.as_ref().is_some_and(|(token, _)| token == subject.marks.object.as_str())))
}

/// One call on one set.
struct StackSetCall<'a> {
    sets: &'a StackSets,
    call: &'a Call,
    control: &'a RunControl,
}

impl StackSetCall<'_> {
    async fn run(&self, inputs: &Value) -> Result<()> {
        let StackSetCall { sets, call, .. } = self;
        let mut properties: SetProperties = serde_json::from_value(inputs.expose())
            .map_err(|_| Error::invalid("its properties do not have the shape of a stack set's"))?;
        let set = match (own(sets, &call.subject)?, &call.action) {
            (Some(set), _) => set,
            (None, Action::Create) => {
                let token = (call.subject.marks.object.to_string(), Digest::new(""));
                sets.create(&properties.stack_set_name, &self.order(&properties, inputs).await?, Some(token))
                    .await?
            }
            (None, _) => return Ok(()),
        };
        if call.action == Action::Delete {
            properties.stack_instances_group.clear();
        }
        let mut groups = Vec::new();
        for InstancesGroup { deployment_targets: targets, regions, parameter_overrides } in
            &properties.stack_instances_group
        {
            let mut accounts = targets.accounts.clone();
            if let Some(url) = &targets.accounts_url {
                accounts.extend(sets.fetch_list(url).await?);
            }
            let selection = AccountSelection {
                accounts,
                units: targets.organizational_unit_ids.clone(),
                filter: targets.account_filter_type,
            };
            let overrides = parameter_overrides
                .iter()
                .map(|each| (each.parameter_key.clone(), Some(each.parameter_value.clone())));
            groups
                .push((DeploymentTargets { selection, regions: regions.clone() }, Some(overrides.collect())));
        }
        let wanted = async |set: &mut StackSet| {
            let (field, mut targets) = (sets.field(set).await?, BTreeMap::new());
            let followed = std::mem::take(&mut set.units);
            for (selected, overrides) in &groups {
                let spread = field.spread(set, selected)?;
                targets.extend(
                    overridden(set, spread, overrides)?
                        .into_iter()
                        .map(|target| (target.instance_key.clone(), target)),
                );
            }
            set.units.iter_mut().for_each(|(unit, reach)| {
                followed
                    .get(unit)
                    .into_iter()
                    .for_each(|old| reach.accounts.extend(old.accounts.iter().cloned()))
            });
            Ok::<_, Error>((field, targets))
        };
        let selected = DeploymentTargets {
            regions: groups.iter().flat_map(|(selected, _)| selected.regions.clone()).collect(),
            ..DeploymentTargets::default()
        };
        // What is wanted is deployed before anything is deleted, so that a failure loses nothing.
        if call.action != Action::Delete {
            let order = self.order(&properties, inputs).await?;
            self.operate(&set, &selected, self.pace(&properties, "deploy"), |old| {
                let (order, wanted) = (&order, &wanted);
                async move {
                    let mut set = sets.revise(old.clone(), order).await?;
                    let (field, targets) = wanted(&mut set).await?;
                    let action = if call.action == Action::Create {
                        sets::RolloutAction::Create
                    } else {
                        sets::RolloutAction::Update
                    };
                    Ok(RolloutDraft {
                        set,
                        previous: Some(old.definition),
                        action,
                        targets: field.operable(targets.into_values().collect()),
                    })
                }
            })
            .await?;
        }
        let mut now = sets.require(&set.id)?;
        let (field, targets) = wanted(&mut now).await?;
        let unwanted: Vec<_> = field
            .pick(&DeploymentTargets::default())?
            .into_iter()
            .filter(|target| !targets.contains_key(&target.instance_key))
            .collect();
        if !unwanted.is_empty() {
            let units = &now.units;
            let draft = |set| {
                std::future::ready(Ok(RolloutDraft::on(
                    StackSet { units: units.clone(), ..set },
                    sets::RolloutAction::Delete { retains: false },
                    unwanted.clone(),
                )))
            };
            self.operate(&set, &selected, self.pace(&properties, "delete"), draft).await?;
        }
        if call.action == Action::Delete { sets.delete(&set.id) } else { Ok(()) }
    }

    async fn operate<F>(
        &self,
        set: &StackSet,
        selected: &DeploymentTargets,
        run: RolloutOptions,
        draft: impl Fn(StackSet) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<RolloutDraft>>,
    {
        let engine = &self.sets.engine;
        let known = run.id.as_ref().and_then(|(id, _)| self.sets.rollout(set, id).ok());
        let rollout = match known {
            Some(rollout) => rollout,
            None => {
                // An operation that someone else has started is waited for.
                while self
                    .sets
                    .admit(&self.sets.require(&set.id)?, &run)
                    .is_err_and(|error| matches!(error, Error::Denied(..)))
                {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                self.sets.submit(&set.id, selected, &run, draft).await?
            }
        };
        let run_rollout: futures_util::future::BoxFuture<'_, Result<Rollout>> =
            Box::pin(engine.run_rollout(&rollout, self.control));
        match run_rollout.await? {
            Rollout { status: RolloutStatus::Succeeded, .. } => Ok(()),
            Rollout { id, status, reason, .. } => Err(Error::invalid(format!(
                "the stack set's operation {id} is {status}: {}",
                reason.unwrap_or_default()
            ))),
        }
    }

    fn pace(&self, properties: &SetProperties, step: &str) -> RolloutOptions {
        let pacing = &properties.operation_preferences;
        let amount = |count: Option<u32>, percent: Option<u32>| {
            count.map(Amount::Count).or(percent.map(Amount::Percent))
        };
        let preferences = Preferences {
            tolerance: amount(pacing.failure_tolerance_count, pacing.failure_tolerance_percentage),
            concurrency: amount(pacing.max_concurrent_count, pacing.max_concurrent_percentage),
            is_soft: pacing.concurrency_mode.as_ref().map(|mode| mode == "SOFT_FAILURE_TOLERANCE"),
            regions_in_parallel: pacing.region_concurrency_type.as_ref().map(|kind| kind == "PARALLEL"),
            region_order: pacing.region_order.clone(),
        };
        RolloutOptions {
            id: Some((format!("{step}-{}", self.call.token), Digest::new(""))),
            preferences,
            is_atomic: false,
        }
    }

    async fn order(&self, properties: &SetProperties, inputs: &Value) -> Result<SetRequest> {
        let text = match (&properties.template_body, &properties.template_url) {
            (Some(body), None) => body.clone(),
            (None, Some(url)) => self.sets.fetch(url).await?,
            _ => return Err(Error::invalid("it needs exactly one of `TemplateBody` and `TemplateURL`")),
        };
        let source = Source::template(
            "template".into(),
            text.as_bytes(),
            crate::service::working_folder(),
            BTreeMap::new(),
        );
        let values = inputs
            .get("Parameters")
            .and_then(Value::as_list)
            .unwrap_or_default()
            .iter()
            .zip(&properties.parameters);
        let values = values.filter_map(|(item, each)| {
            Some((each.parameter_key.clone(), item.get("ParameterValue")?.clone()))
        });
        let tags = properties
            .tags
            .iter()
            .filter_map(|tag| Some((tag.get("Key")?.clone(), tag.get("Value")?.clone())));
        let is_service_managed = properties.permission_model == "SERVICE_MANAGED";
        let auto = properties.auto_deployment.as_ref().map(|auto| AutoDeployment {
            is_enabled: auto.enabled,
            retains: auto.enabled && auto.retain_stacks_on_account_removal,
            depends_on: auto.depends_on.clone(),
        });
        Ok(SetRequest {
            source: Some(source.map_err(Error::Template)?.with_values(values.collect())),
            tags: Some(tags.collect()),
            capabilities: Some(properties.capabilities.clone()),
            description: properties.description.clone(),
            is_service_managed: Some(is_service_managed),
            administration_role: properties.administration_role.clone(),
            execution_role: properties.execution_role_name.clone(),
            is_managed: Some(properties.managed_execution.get("Active") == Some(&true)),
            auto,
        })
    }
}

impl Rules for SetResource {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        belay_schema::get(SET_TYPE).expect("the embedded schemas have the type")
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let refusal = |(name, value): (&String, &Value)| {
            let message = match name.as_str() {
                _ if !HONOURED.split_whitespace().any(|honoured| honoured == name) => {
                    format!("belay does not support `{name}` of a stack set")
                }
                "Parameters" => return None,
                _ if value.has_secret() => {
                    format!("`{name}` of a stack set cannot hold a secret; pass it in `Parameters`")
                }
                _ => return None,
            };
            Some(Problem::new(&[name], message))
        };
        inputs.as_map().into_iter().flatten().filter_map(refusal).collect()
    }
}

#[async_trait]
impl Provider for SetResource {
    async fn inspect(
        &self,
        subject: &Subject,
        _cx: &dyn Context,
    ) -> std::result::Result<Option<Found>, Fault> {
        let found = async {
            let (sets, _) = self.sets(&subject.inputs).await?;
            let ownership =
                if own(&sets, subject)?.is_some() { Ownership::Ours } else { Ownership::Unmarked };
            Ok(named(&sets, &subject.inputs)?.map(|set| Found {
                ownership,
                observed: observed(&set),
                properties: Value::Unknown,
            }))
        };
        found.await.map_err(|error: Error| Fault::permanent(error.summary()))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.carry_out(call, cx).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        if cx.checkpoint().is_null() {
            Outcome::Refused(Fault::interrupted("it had not begun"))
        } else {
            self.carry_out(call, cx).await
        }
    }
}
