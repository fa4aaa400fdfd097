//! Gives the targets of a deployment their waves, and the parameters in which they differ from the set.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::MODULE_TYPE;
use belay_core::sets::{Preferences, SetSource, StackSet, Target, TargetName, WaveSpec, assign_waves};
use belay_core::{Map, Value};

use super::definition::source_of;
use super::targeting::{DeploymentTargets, InstanceIndex};
use crate::context::{EngineContext, Error, Result};

#[derive(Clone, Default)]
pub struct RolloutStaging {
    pub waves: Vec<WaveSpec>,
    pub overrides: Vec<ParameterOverride>,
    /// The parameters whose overrides end.
    pub resets: BTreeSet<String>,
}

#[derive(Clone)]
pub struct ParameterOverride {
    pub parameter: String,
    pub value: String,
    pub target: TargetName,
}

impl RolloutStaging {
    /// Says how many waves there are.
    pub(super) fn apply(
        &self,
        cx: &EngineContext,
        set: &StackSet,
        index: &InstanceIndex,
        selected: &DeploymentTargets,
        targets: &mut [Target],
    ) -> Result<usize> {
        let organization = index.organization.as_ref();
        let hint = "name an account, a unit or a region among its targets; units need a set that was made with `--ous`";
        let source = source_of("template", &set.definition, &Value::Null)?;
        let variables = match (&set.definition.set_source, cx.catalog.provider(MODULE_TYPE)) {
            (SetSource::Module(desired), Some(rules)) => {
                desired.captured.values().flat_map(|files| rules.variables(files)).collect()
            }
            _ => BTreeMap::new(),
        };
        let declared = [source.parameter_names(), variables.keys().cloned().collect()].concat();
        let mut overrides = Vec::from_iter(&self.overrides);
        // An account's wins over a unit's, and that over a region's.
        overrides.sort_by_key(|it| {
            (matches!(it.target, TargetName::Account(_)), matches!(it.target, TargetName::Unit(_)))
        });
        for target in targets.iter_mut() {
            if let Value::Map(own) = &mut target.overrides {
                own.retain(|name, _| !self.resets.contains(name));
            }
        }
        for ParameterOverride { parameter, value, target: name } in overrides {
            if !declared.contains(parameter) {
                return Err(Error::refused(
                    format!("the set has no parameter `{parameter}` to override"),
                    format!("it has `{}`", declared.join("`, `")),
                ));
            }
            let value = Value::from(value.as_str()).secret_if(variables.get(parameter) == Some(&true));
            let given =
                source.marked(Map::from([(parameter.clone(), value)])).as_map().cloned().unwrap_or_default();
            let mut named = targets.iter_mut().filter(|target| name.names(target, organization)).peekable();
            named
                .peek()
                .ok_or_else(|| Error::refused(format!("the rollout has no target in `{name}`"), hint))?;
            for target in named {
                target.overrides = Value::Map(
                    target
                        .overrides
                        .as_map()
                        .cloned()
                        .unwrap_or_default()
                        .into_iter()
                        .chain(given.clone())
                        .collect(),
                );
            }
        }
        if self.waves.is_empty() {
            return Ok(1);
        }
        let regions = Preferences::default().order(selected.regions.iter().map(String::as_str));
        targets.sort_by_cached_key(|Target { instance_key: key, .. }| {
            (regions.iter().position(|region| *region == key.region), key.region.clone(), key.account.clone())
        });
        assign_waves(&self.waves, targets, organization).map_err(|problem| Error::refused(problem, hint))
    }
}
