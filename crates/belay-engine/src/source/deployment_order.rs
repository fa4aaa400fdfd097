//! The stacks that one command deploys.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::AppName;
use belay_template::ParameterFile;

use super::cdk::{Assembly, AssemblyRoles, AssemblyStack};
use super::input::Source;
use crate::context::Result;

#[derive(Clone)]
pub struct StackSource {
    /// What its app calls it, and the stacks that go before it.
    pub key: String,
    pub needs: Vec<String>,
    pub name: String,
    pub source: Source,
    /// Where it must go, if that is not left to the credentials.
    pub account: Option<String>,
    pub region: Option<String>,
    pub roles: AssemblyRoles,
}

#[derive(Clone)]
pub struct DeploymentOrder {
    /// The stacks that the named one depends on, in deployment order.
    pub dependencies: Vec<StackSource>,
    pub named: StackSource,
}

impl DeploymentOrder {
    pub fn single(name: &str, source: Source) -> DeploymentOrder {
        let named = StackSource {
            key: name.to_owned(),
            needs: Vec::new(),
            name: name.to_owned(),
            source,
            account: None,
            region: None,
            roles: AssemblyRoles::default(),
        };
        DeploymentOrder { dependencies: Vec::new(), named }
    }

    /// The stack `name` of a CDK app, after those that it needs unless it is to go `alone`.
    pub fn of_app(
        assembly: &Assembly,
        name: &str,
        parameters: BTreeMap<String, String>,
        alone: bool,
    ) -> Result<DeploymentOrder> {
        let named = assembly.find(name)?;
        let needed = if alone { Vec::new() } else { assembly.needed_by(named) };
        DeploymentOrder::of_stacks(assembly, needed, named, parameters)
    }

    /// Every stack of a CDK app.
    pub fn of_assembly(assembly: &Assembly, parameters: BTreeMap<String, String>) -> Result<DeploymentOrder> {
        let (last, earlier) = assembly
            .stacks
            .split_last()
            .ok_or_else(|| crate::context::Error::invalid("the app has no stacks"))?;
        DeploymentOrder::of_stacks(assembly, earlier.iter().collect(), last, parameters)
    }

    /// Its stacks as one app.
    pub fn into_app(self, name: AppName<'_>) -> DeploymentOrder {
        let stacks = self.dependencies.into_iter().chain([self.named]).collect();
        DeploymentOrder::single(&name.record(), Source::of_stacks(name, stacks))
    }

    fn of_stacks(
        assembly: &Assembly,
        needed: Vec<&AssemblyStack>,
        named: &AssemblyStack,
        parameters: BTreeMap<String, String>,
    ) -> Result<DeploymentOrder> {
        let sources = needed.iter().map(|stack| stack.source()).collect::<Result<Vec<_>>>()?;
        let (last, shares) = (named.source()?, ParameterShares::new(parameters, &sources));
        Ok(DeploymentOrder {
            dependencies: (needed.into_iter().zip(sources))
                .map(|(stack, source)| target(assembly, stack, shares.give(source, false)))
                .collect(),
            named: target(assembly, named, shares.give(last, true)),
        })
    }

    /// Resets each parameter in the stacks that declare it. The named stack refuses one that none declares.
    pub fn resetting(self, resets: &BTreeSet<String>) -> Result<DeploymentOrder> {
        let reset = |stack: StackSource, undeclared: &BTreeSet<String>| -> Result<StackSource> {
            let mut own = &BTreeSet::from_iter(stack.source.parameter_names()) & resets;
            own.extend(undeclared.iter().cloned());
            Ok(StackSource { source: stack.source.resetting(own)?, ..stack })
        };
        let declared = self.dependencies.iter().flat_map(|stack| stack.source.parameter_names()).collect();
        let dependencies = self.dependencies.into_iter().map(|stack| reset(stack, &BTreeSet::new()));
        Ok(DeploymentOrder {
            dependencies: dependencies.collect::<Result<_>>()?,
            named: reset(self.named, &(resets - &declared))?,
        })
    }

    /// Gives the named stack what a parameters file has besides values.
    #[must_use]
    pub fn with_settings(mut self, file: &ParameterFile) -> DeploymentOrder {
        self.named.source = self.named.source.with_settings(file);
        let extras = &mut self.named.source.extras;
        if let Some(app) = &mut extras.app {
            app.stack_policy = extras.stack_policy.take();
        }
        self
    }

    /// Sets or lifts the named stack's termination protection. An app's is that of each of its stacks.
    #[must_use]
    pub fn with_protection(mut self, is_on: Option<bool>) -> DeploymentOrder {
        let extras = &mut self.named.source.extras;
        match &mut extras.app {
            Some(app) => app.protection = is_on,
            None => extras.protection = is_on.or(extras.protection),
        }
        self
    }

    /// `moves` has the former logical id for each new one.
    #[must_use]
    pub fn with_moves(mut self, moves: BTreeMap<String, String>) -> DeploymentOrder {
        self.named.source.extras.moves = moves;
        self
    }

    #[must_use]
    pub fn with_imports(mut self, imports: BTreeMap<String, String>) -> DeploymentOrder {
        self.named.source = self.named.source.with_imports(imports);
        self
    }
}

fn target(assembly: &Assembly, stack: &AssemblyStack, source: Source) -> StackSource {
    let needs = assembly.stacks.iter().filter(|other| stack.needs.contains(&other.id));
    let (name, account, region) = (stack.name.clone(), stack.account.clone(), stack.region.clone());
    StackSource {
        key: assembly.key_of(stack),
        needs: needs.map(|other| assembly.key_of(other)).collect(),
        name,
        source: source.with_protection(stack.is_protected()),
        account,
        region,
        roles: stack.roles(),
    }
}

/// Hands each parameter to the stacks that declare it.
pub struct ParameterShares {
    parameters: BTreeMap<String, String>,
    declared: Vec<String>,
}

impl ParameterShares {
    pub fn new<'a>(
        parameters: BTreeMap<String, String>,
        sources: impl IntoIterator<Item = &'a Source>,
    ) -> ParameterShares {
        ParameterShares {
            parameters,
            declared: sources.into_iter().flat_map(Source::parameter_names).collect(),
        }
    }

    /// The last stack also gets those that none declares, so that it refuses them.
    pub fn give(&self, source: Source, is_last: bool) -> Source {
        let own = source.parameter_names();
        let is_its = |name: &String| own.contains(name) || (is_last && !self.declared.contains(name));
        let values = self.parameters.iter().filter(|(name, _)| is_its(name));
        source.with_values(values.map(|(name, text)| (name.clone(), text.as_str().into())).collect())
    }
}
