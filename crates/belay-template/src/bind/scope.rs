//! Binds single expressions ahead of the rest, for the transforms.

use std::mem::take;

use super::binder::{Binder, Findings, Reach};
use super::sections::Sections;
use super::source::Source;
use crate::arguments::Arguments;
use crate::syntax::{Entry, Node};
use crate::value::Value;

/// A template's parameters, mappings and conditions.
pub(crate) struct Scope<'a> {
    source: Source<'a>,
    arguments: &'a Arguments,
    parameters: Vec<Value>,
    conditions: Vec<Option<bool>>,
}

impl<'a> Scope<'a> {
    /// Keeps no diagnostics, since binding the whole template finds them again.
    pub fn new(source: Source<'a>, arguments: &'a Arguments) -> Scope<'a> {
        let mut binder = Binder::new(&source, Sections::of(&source.root), arguments, Findings::default());
        binder.bind_parameters();
        binder.bind_conditions();
        let (parameters, conditions) = (binder.parameters, binder.conditions);
        Scope { source, arguments, parameters, conditions }
    }

    pub fn reread(&mut self, source: Source<'a>) {
        *self = Scope::new(source, self.arguments);
    }

    /// `None` if the condition is unknown, or `name` names none.
    pub fn condition(&self, name: &Node) -> Option<bool> {
        self.conditions[Sections::of(&self.source.root).conditions.position(name.source_text()?)?]
    }

    /// Runs `work` with a binder that is positioned at `call`, and knows no resource.
    pub fn bind<'t, T>(
        &'t mut self,
        section: &'static str,
        call: &'t Entry,
        reach: Reach,
        findings: &mut Findings,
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
