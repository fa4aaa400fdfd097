//! The parameters that a stack was given earlier, which stay until they are given again or reset.

use std::collections::BTreeSet;

use belay_core::model::StackSummary;
use belay_core::{Map, Value};
use belay_template::{Arguments, Template};

use super::input::Source;
use crate::context::{EngineContext, Error, Result};
use belay_store::StackKey;

/// The parameters of a stack's last deployment that has not been rolled back.
#[derive(Default)]
pub(crate) struct EarlierParameters {
    pub given: Map,
    /// For format 0.1: those that had their default, and so may have been given or not.
    doubtful: Map,
    /// Given or not.
    all: Map,
}

impl EarlierParameters {
    pub fn of(cx: &EngineContext, key: &StackKey) -> Result<EarlierParameters> {
        let stack = cx.store(|store, _| store.stack(key))?;
        if stack.is_spent() {
            return Ok(EarlierParameters::default());
        }
        let StackSummary { parameters, given, .. } = stack.profile;
        let mut values = parameters.as_map().cloned().unwrap_or_default();
        let all = values.clone();
        if let Some(given) = given {
            values.retain(|name, _| given.contains(name));
            return Ok(EarlierParameters { given: values, doubtful: Map::new(), all });
        }
        let revision = stack.revision.map(|serial| cx.store(|store, _| store.revision(key, serial)));
        let desired = revision.transpose()?.flatten().map(|revision| revision.desired).unwrap_or_default();
        if values.is_empty() {
            values = desired.parameters.as_map().cloned().unwrap_or_default();
        }
        let defaults = defaults_of(&desired.text);
        let (doubtful, given) = (values.into_iter())
            .partition(|(name, value)| defaults.get(name).is_some_and(|default| default.same_as(value)));
        Ok(EarlierParameters { given, doubtful, all })
    }

    /// Has the source keep what was given, and what it asks to keep by `UsePreviousValue`.
    pub fn pass_to(&self, source: &mut Source) -> Result<()> {
        if source.extras.has_fixed_kept {
            return Ok(());
        }
        let mut kept = self.given.clone();
        for name in &source.extras.previous {
            let missing = || {
                Error::refused(
                    format!("`{name}` has `UsePreviousValue`, but the stack has no value for it"),
                    "give it a `ParameterValue`",
                )
            };
            kept.insert(
                name.clone(),
                self.all.get(name).or(self.given.get(name)).ok_or_else(missing)?.clone(),
            );
        }
        source.keep(&kept);
        Ok(())
    }

    /// Whether the stack has nothing new to remember, if it now has `parameters` of which these are `given`.
    pub fn are_same(&self, parameters: &Value, given: &BTreeSet<String>) -> bool {
        parameters.as_map().into_iter().flatten().all(|(name, value)| match given.contains(name) {
            true => self.given.get(name).or(self.doubtful.get(name)).is_some_and(|old| old.same_as(value)),
            false => !self.given.contains_key(name),
        })
    }
}

/// A module has no text, and records only the variables that it was given.
fn defaults_of(text: &Value) -> Map {
    let template = text.expose_text().and_then(|text| Template::parse(&text).ok());
    let arguments = Arguments { allow_missing: true, ..Arguments::default() };
    template.map(|template| template.bind(&arguments).parameters).unwrap_or_default()
}
