//! Binds single expressions ahead of the rest, for the transforms.

use std::mem::take;

use super::binder::{BindState, Binder, Reachability};
use super::sections::Sections;
use super::source::TemplateTree;
use crate::arguments::Arguments;
use crate::syntax::{MapEntry, Node};
use crate::value::Value;

/// A template's parameters, mappings and conditions.
pub(crate) struct EarlyBinder<'a> {
    source: TemplateTree<'a>,
    arguments: &'a Arguments,
    parameters: Vec<Value>,
    conditions: Vec<Option<bool>>,
}

impl<'a> EarlyBinder<'a> {
    /// Keeps no diagnostics, since binding the whole template finds them again.
    pub fn new(source: TemplateTree<'a>, arguments: &'a Arguments) -> EarlyBinder<'a> {
        let mut binder = Binder::new(&source, Sections::of(&source.root), arguments, BindState::default());
        binder.bind_parameters();
        binder.bind_conditions();
        let (parameters, conditions) = (binder.parameters, binder.conditions);
        EarlyBinder { source, arguments, parameters, conditions }
    }

    pub fn reread(&mut self, source: TemplateTree<'a>) {
        *self = EarlyBinder::new(source, self.arguments);
    }

    /// Each parameter, with what `Ref` gives for it.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Value)> {
        Sections::of(&self.source.root).parameters.keys().zip(&self.parameters)
    }

    /// `None` if the condition is unknown, or `name` names none.
    pub fn condition(&self, name: &Node) -> Option<bool> {
        self.conditions[Sections::of(&self.source.root).conditions.position(name.source_text()?)?]
    }

    /// Runs `work` with a binder that is positioned at `call`, and knows no resource.
    pub fn bind<'t, T>(
        &'t mut self,
        section: &'static str,
        call: &'t MapEntry,
        reach: Reachability,
        findings: &mut BindState,
        work: impl FnOnce(&mut Binder<'t>) -> T,
    ) -> T {
        let mut binder =
            Binder::new(&self.source, Sections::of(&self.source.root), self.arguments, take(findings));
        (binder.parameters, binder.conditions) = (take(&mut self.parameters), take(&mut self.conditions));
        binder.is_ahead = true;
        binder.enter(section, &call.key, reach);
        let result = work(&mut binder);
        (self.parameters, self.conditions) = (take(&mut binder.parameters), take(&mut binder.conditions));
        *findings = binder.into_findings();
        result
    }
}
