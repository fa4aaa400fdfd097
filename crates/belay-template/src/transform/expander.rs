//! The state of one expansion.

use super::allowance::Allowance;
use crate::bind::{Findings, Reach, Scope, Source};
use crate::diagnostic::{Diagnostic, Span};

pub(super) struct Expander<'a, 'f> {
    /// The template so far.
    pub source: Source<'a>,
    pub scope: Scope<'a>,
    pub allowance: Allowance,
    pub findings: &'f mut Findings,
}

impl Expander<'_, '_> {
    pub fn fault(&mut self, error: Diagnostic, span: Span) {
        self.findings.report.add(error.at(span));
    }
}

/// The position of a node in the template.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub section: &'static str,
    /// The template's own map is 1.
    pub depth: usize,
    pub reach: Reach,
    pub is_included: bool,
}

impl Place {
    pub fn inside(self) -> Place {
        Place { depth: self.depth + 1, ..self }
    }

    /// `truth` says whether the text takes effect, and `doubt` stands in if that is not known.
    pub fn guarded(self, truth: Option<bool>, doubt: Reach) -> Place {
        let reach = truth.map_or(doubt, |truth| if truth { Reach::Certain } else { Reach::Never });
        Place { reach: self.reach.max(reach), ..self }
    }
}
