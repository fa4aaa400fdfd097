//! The state of one expansion.

use super::budget::ExpansionBudget;
use crate::bind::{BindState, EarlyBinder, Reachability, TemplateTree};
use crate::diagnostic::{Diagnostic, Span};

pub(super) struct Expander<'a, 'f> {
    /// The template so far.
    pub source: TemplateTree<'a>,
    pub scope: EarlyBinder<'a>,
    pub budget: ExpansionBudget,
    pub findings: &'f mut BindState,
    /// `AWS::LanguageExtensions` comes after a macro, so loops stay as they are for now.
    pub defers_loops: bool,
    /// A macro is yet to get the whole template, and may switch on what is off now.
    pub feeds_macro: bool,
    /// What is being expanded came from a macro, and may call none.
    pub is_in_answer: bool,
}

impl Expander<'_, '_> {
    pub fn fault(&mut self, error: Diagnostic, span: Span) {
        self.findings.report.add(error.at(span));
    }
}

/// The position of a node in the template.
#[derive(Clone, Copy)]
pub(super) struct TreePosition {
    pub section: &'static str,
    /// The template's own map is 1.
    pub depth: usize,
    pub reach: Reachability,
    pub is_included: bool,
}

impl TreePosition {
    pub fn inside(self) -> TreePosition {
        TreePosition { depth: self.depth + 1, ..self }
    }

    /// `truth` says whether the text takes effect, and `doubt` stands in if that is not known.
    pub fn guarded(self, truth: Option<bool>, doubt: Reachability) -> TreePosition {
        let reach =
            truth.map_or(doubt, |truth| if truth { Reachability::Certain } else { Reachability::Never });
        TreePosition { reach: self.reach.max(reach), ..self }
    }
}
