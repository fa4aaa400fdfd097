//! From the resource's properties to the set and the instances that they ask for.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::{Capability, Upload};
use belay_core::organization::{AccountSelection, Filter};
use belay_core::provider::Subject;
use belay_core::review::{RecordedAnswers, Sources};
use belay_core::sets::{Amount, AutoDeployment, InstanceKey, Preferences, StackSet, Target};
use belay_core::{Question, Value};
use serde::Deserialize;

use crate::context::{Error, Result};
use crate::source::Source;
use crate::source::files::working_folder;
use crate::source::lookups::fetch_reviewed;
use crate::stack_sets::definition::SetRequest;
use crate::stack_sets::handle::{StackSets, list_in};
use crate::stack_sets::requests::{Overrides, overridden};
use crate::stack_sets::targeting::{DeploymentTargets, InstanceIndex};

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
    parameter_value: Option<String>,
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

pub(super) struct DesiredSet {
    pub name: String,
    pub request: SetRequest,
    groups: Vec<(DeploymentTargets, Overrides)>,
    /// The documents that it was read from.
    pub documents: RecordedAnswers,
}

impl SetProperties {
    fn of(inputs: &Value) -> Result<SetProperties> {
        serde_json::from_value(inputs.expose())
            .map_err(|_| Error::invalid("its properties do not have the shape of a stack set's"))
    }
}

pub(super) fn named(sets: &StackSets, inputs: &Value) -> Result<Option<StackSet>> {
    sets.find(&inputs.get("StackSetName").and_then(Value::expose_text).unwrap_or_default())
}

/// The set that was made for this object, which its token proves.
pub(super) fn own(sets: &StackSets, subject: &Subject) -> Result<Option<StackSet>> {
    let is_own =
        |set: &StackSet| set.token.as_ref().is_some_and(|(token, _)| token == subject.marks.object.as_str());
    Ok(named(sets, &subject.inputs)?.filter(is_own))
}

/// How its operations are paced, and the regions in the order in which it names them.
pub(super) fn pacing(inputs: &Value) -> Result<(Preferences, DeploymentTargets)> {
    let properties = SetProperties::of(inputs)?;
    let pacing = &properties.operation_preferences;
    let amount =
        |count: Option<u32>, percent: Option<u32>| count.map(Amount::Count).or(percent.map(Amount::Percent));
    let preferences = Preferences {
        tolerance: amount(pacing.failure_tolerance_count, pacing.failure_tolerance_percentage),
        concurrency: amount(pacing.max_concurrent_count, pacing.max_concurrent_percentage),
        is_soft: pacing.concurrency_mode.as_ref().map(|mode| mode == "SOFT_FAILURE_TOLERANCE"),
        regions_in_parallel: pacing.region_concurrency_type.as_ref().map(|kind| kind == "PARALLEL"),
        region_order: pacing.region_order.clone(),
    };
    let regions = properties.stack_instances_group.into_iter().flat_map(|group| group.regions).collect();
    Ok((preferences, DeploymentTargets { regions, ..DeploymentTargets::default() }))
}

impl DesiredSet {
    /// Only the values of `Parameters` may be unknown. A document that was `reviewed` is not read again.
    pub async fn read(
        sets: &StackSets,
        inputs: &Value,
        reviewed: &Sources,
        uploads: &[Upload],
    ) -> Result<DesiredSet> {
        let (properties, mut documents) = (SetProperties::of(inputs)?, RecordedAnswers::default());
        let mut fetch = async |url: &str| {
            let fetched = fetch_reviewed(&sets.caller, url, reviewed, uploads).await;
            let text = fetched.map_err(|fault| Error::invalid(format!("S3 error: {fault}")))?;
            documents.record(&Question::Document(url.to_owned()), text.clone(), false);
            Ok::<_, Error>(text.expose_text().unwrap_or_default().into_owned())
        };
        let text = match (&properties.template_body, &properties.template_url) {
            (Some(body), None) => body.clone(),
            (None, Some(url)) => fetch(url).await?,
            _ => return Err(Error::invalid("it needs exactly one of `TemplateBody` and `TemplateURL`")),
        };
        let mut groups = Vec::new();
        for InstancesGroup { deployment_targets: targets, regions, parameter_overrides } in
            &properties.stack_instances_group
        {
            let mut accounts = targets.accounts.clone();
            if let Some(url) = &targets.accounts_url {
                accounts.extend(list_in(&fetch(url).await?));
            }
            let (units, filter) = (targets.organizational_unit_ids.clone(), targets.account_filter_type);
            let selected = DeploymentTargets {
                selection: AccountSelection { accounts, units, filter },
                regions: regions.clone(),
            };
            let overrides = parameter_overrides
                .iter()
                .map(|each| (each.parameter_key.clone(), each.parameter_value.clone()));
            groups.push((selected, Some(overrides.collect())));
        }
        let request = properties.request(&text, inputs)?;
        Ok(DesiredSet { name: properties.stack_set_name, request, groups, documents })
    }

    /// The targets to deploy, and the instances that are no longer wanted. The set comes to follow the units.
    pub fn targets(
        &self,
        set: &mut StackSet,
        index: &InstanceIndex,
    ) -> Result<(Vec<Target>, Vec<InstanceKey>)> {
        let (followed, mut targets) = (std::mem::take(&mut set.units), BTreeMap::new());
        for (selected, overrides) in &self.groups {
            let spread = index.spread(set, selected)?;
            targets.extend(
                overridden(set, spread, overrides)?
                    .into_iter()
                    .map(|target| (target.instance_key.clone(), target)),
            );
        }
        for (unit, reach) in &mut set.units {
            reach
                .accounts
                .extend(followed.get(unit).into_iter().flat_map(|old| old.accounts.iter().cloned()));
        }
        let unwanted = index.instances.keys().filter(|key| !targets.contains_key(*key)).cloned().collect();
        Ok((index.operable(targets.into_values().collect()), unwanted))
    }
}

impl SetProperties {
    fn request(&self, text: &str, inputs: &Value) -> Result<SetRequest> {
        let source = Source::template("template".into(), text.as_bytes(), working_folder(), BTreeMap::new());
        let values = inputs
            .get("Parameters")
            .and_then(Value::as_list)
            .unwrap_or_default()
            .iter()
            .zip(&self.parameters);
        let values = values.filter_map(|(item, each)| {
            Some((each.parameter_key.clone(), item.get("ParameterValue")?.clone()))
        });
        let tags =
            self.tags.iter().filter_map(|tag| Some((tag.get("Key")?.clone(), tag.get("Value")?.clone())));
        let is_service_managed = self.permission_model == "SERVICE_MANAGED";
        let auto = self.auto_deployment.as_ref().map(|auto| AutoDeployment {
            is_enabled: auto.enabled,
            retains: auto.enabled && auto.retain_stacks_on_account_removal,
            depends_on: auto.depends_on.clone(),
        });
        Ok(SetRequest {
            source: Some(source.map_err(Error::Template)?.with_values(values.collect())),
            tags: Some(tags.collect()),
            capabilities: Some(self.capabilities.clone()),
            description: self.description.clone(),
            is_service_managed: Some(is_service_managed),
            administration_role: self.administration_role.clone(),
            execution_role: self.execution_role_name.clone(),
            is_managed: Some(self.managed_execution.get("Active") == Some(&true)),
            auto,
        })
    }
}
