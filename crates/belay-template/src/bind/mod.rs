//! Folds a template's arguments into it, and finds every fault on the way.
//!
//! 1. A faulty expression becomes unknown, and an unknown raises no error, so one fault is one error.
//! 2. Text that is never reached is still checked, but adds no dependency, no lookup and no error.

mod binder;
mod conditions;
mod early;
mod expressions;
mod extensions;
mod mappings;
mod names;
mod outputs;
mod outside;
mod parameters;
mod policies;
mod resources;
mod rules;
mod scope;
mod sections;
mod source;
mod substitution;

use std::collections::{BTreeMap, BTreeSet};

use crate::arguments::Arguments;
use crate::bound_template::BoundTemplate;
use crate::diagnostic::Diagnostic;
use crate::gap::has_gap;
use crate::question::Question;
use crate::value::Value;
use binder::Binder;
pub(crate) use binder::{BindState, Reachability};
pub(crate) use scope::EarlyBinder;
pub(crate) use sections::SECTIONS;
use sections::Sections;
pub(crate) use source::TemplateTree;

#[derive(Clone, Debug)]
pub struct Binding {
    /// A best effort if there are errors, with unknowns in place of what was faulty.
    pub bound_template: BoundTemplate,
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
    /// Every lookup that the template needs, answered or not. New results may lead to new lookups.
    pub questions: BTreeSet<Question>,
    /// For each SSM-typed parameter, the text that its name stands for.
    pub resolved_parameters: BTreeMap<String, Value>,
    /// The template as JSON after its transforms, if it has any. `NoEcho` defaults are masked.
    pub processed: Option<String>,
    /// Resources, outputs or conditions may be missing, since a loop or an include depends on an unknown
    /// value. Such a template must not be deployed.
    pub is_partial: bool,
    /// The resources whose `Condition` hangs on what is not known. They are bound as if it held.
    pub undecided: BTreeSet<String>,
}

/// Binds a template whose transforms have been expanded. The caller fills in `processed`.
pub(crate) fn bind(source: &TemplateTree<'_>, arguments: &Arguments, mut findings: BindState) -> Binding {
    let sections = Sections::read(source, &mut findings.report);
    let mut binder = Binder::new(source, sections, arguments, findings);
    let (parameters, resolved_parameters) = binder.bind_parameters();
    binder.check_mappings();
    binder.bind_conditions();
    binder.check_rules();
    let bound_template = BoundTemplate {
        resources: binder.bind_resources(),
        outputs: binder.bind_outputs(),
        verify: binder.bind_verify(),
    };
    let presence = sections.resources.all().iter().zip(&binder.resources);
    let undecided = presence
        .filter(|(_, reach)| **reach == Reachability::IfPresent)
        .map(|(entry, _)| entry.key.to_string());
    Binding {
        undecided: undecided.collect(),
        bound_template,
        parameters,
        diagnostics: binder.report.finish(),
        uses_account: binder.uses_account,
        uses_region: binder.uses_region,
        uses_stack_id: binder.uses_stack_id,
        questions: binder.questions,
        resolved_parameters,
        processed: None,
        is_partial: binder.is_partial
            || source.is_open
            || [sections.conditions, sections.resources, sections.outputs].into_iter().any(has_gap),
    }
}
