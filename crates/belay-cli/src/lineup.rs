//! The stacks that one command deploys.

use std::collections::BTreeMap;

use belay_engine::{Result, Source};

use crate::args::DeployArgs;
use crate::cdk::{self, Assembly};

pub struct Target {
    pub name: String,
    pub source: Source,
    /// Where it must go, if that is not left to the credentials.
    pub account: Option<String>,
    pub region: Option<String>,
    /// `None` leaves its termination protection as it is.
    pub is_protected: Option<bool>,
}

pub struct Lineup {
    /// What the named stack needs, in the order to deploy them in.
    pub dependencies: Vec<Target>,
    pub named: Target,
}

impl Lineup {
    pub fn single(name: &str, source: Source) -> Lineup {
        let named = Target { name: name.to_owned(), source, account: None, region: None, is_protected: None };
        Lineup { dependencies: Vec::new(), named }
    }

    pub fn load(args: &DeployArgs) -> Result<Lineup> {
        if !Assembly::is_at(&args.source.source) {
            return Ok(Lineup::single(&args.stack, args.source.load()?));
        }
        let parameters = args.source.parameters()?;
        let assembly = Assembly::read(&args.source.source)?;
        let named = assembly.find(&args.stack)?;
        let needed = if args.exclusively { Vec::new() } else { assembly.needed_by(named) };
        let sources = needed.iter().map(|stack| stack.source()).collect::<Result<Vec<_>>>()?;
        let (last, shares) = (named.source()?, Shares::new(parameters, &sources));
        Ok(Lineup {
            dependencies: (needed.into_iter().zip(sources))
                .map(|(stack, source)| target(stack, shares.give(source, false)))
                .collect(),
            named: target(named, shares.give(last, true)),
        })
    }

    #[must_use]
    pub fn with_imports(mut self, imports: BTreeMap<String, String>) -> Lineup {
        self.named.source = self.named.source.with_imports(imports);
        self
    }
}

fn target(stack: &cdk::Stack, source: Source) -> Target {
    let (name, account, region) = (stack.name.clone(), stack.account.clone(), stack.region.clone());
    Target { name, source, account, region, is_protected: stack.is_protected() }
}

/// Hands each parameter to the stacks that declare it.
pub struct Shares {
    parameters: BTreeMap<String, String>,
    declared: Vec<String>,
}

impl Shares {
    pub fn new<'a>(
        parameters: BTreeMap<String, String>,
        sources: impl IntoIterator<Item = &'a Source>,
    ) -> Shares {
        Shares { parameters, declared: sources.into_iter().flat_map(Source::parameter_names).collect() }
    }

    /// The last stack also gets those that none declares, so that it refuses them.
    pub fn give(&self, source: Source, is_last: bool) -> Source {
        let own = source.parameter_names();
        let is_its = |name: &String| own.contains(name) || (is_last && !self.declared.contains(name));
        let values = self.parameters.iter().filter(|(name, _)| is_its(name));
        source.with_values(values.map(|(name, text)| (name.clone(), text.as_str().into())).collect())
    }
}
