//! Folds a template's arguments into it, and finds every fault on the way.
//!
//! 1. A faulty expression becomes unknown, and an unknown raises no error, so one fault is one error.
//! 2. Text that is never reached is still checked, but adds no edge and no error.

mod binder;
mod conditions;
mod expressions;
mod mappings;
mod names;
mod outputs;
mod parameters;
mod resources;
mod sections;
mod substitution;

use std::collections::{BTreeMap, BTreeSet};

use crate::arguments::Arguments;
use crate::blueprint::Blueprint;
use crate::diagnostic::Diagnostic;
use crate::question::Question;
use crate::report::Report;
use crate::syntax::Entries;
use crate::value::Value;
use binder::Binder;
use sections::Sections;

#[derive(Clone, Debug)]
pub struct Binding {
    /// A best effort if there are errors, with unknowns in place of what was faulty.
    pub blueprint: Blueprint,
    /// Every parameter's text, given or default: secret if `NoEcho`, and unknown if there is none.
    pub parameters: BTreeMap<String, Value>,
    /// Errors and warnings, in source order.
    pub diagnostics: Vec<Diagnostic>,
    /// `AWS::AccountId` was evaluated.
    pub uses_account: bool,
    /// `AWS::Region`, `AWS::Partition` or `AWS::URLSuffix` was evaluated.
    pub uses_region: bool,
    /// Whether `AWS::StackId` was evaluated.
    pub uses_stack_id: bool,
    /// All that was asked of the outside, answered or not. New answers may raise new questions.
    pub questions: BTreeSet<Question>,
    /// For each SSM-typed parameter, the text that its name stands for.
    pub resolved_parameters: BTreeMap<String, Value>,
    /// The template as JSON after its transforms, if it has any.
    pub processed: Option<String>,
}

pub(crate) fn bind(text: &str, root: &Entries, mut report: Report, arguments: &Arguments) -> Binding {
    let sections = Sections::read(root, &mut report);
    let mut binder = Binder::new(text, sections, &arguments.pseudo, report);
    let parameters = binder.bind_parameters(arguments);
    binder.check_mappings();
    binder.bind_conditions();
    let blueprint = Blueprint { resources: binder.bind_resources(), outputs: binder.bind_outputs() };
    Binding {
        blueprint,
        parameters,
        diagnostics: binder.report.finish(),
        uses_account: binder.uses_account,
        uses_region: binder.uses_region,
        uses_stack_id: binder.uses_stack_id,
        questions: BTreeSet::new(),
        resolved_parameters: BTreeMap::new(),
        processed: None,
    }
}
