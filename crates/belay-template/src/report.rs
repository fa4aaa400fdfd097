//! Collects the diagnostics of one run.

use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::limits::MAX_DIAGNOSTICS;
use crate::quoted::Quoted;
use crate::spelling::Speller;

#[derive(Clone, Default)]
pub(crate) struct DiagnosticList {
    diagnostics: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
    pub speller: Speller,
}

impl DiagnosticList {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        let count = if diagnostic.is_error() { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count <= MAX_DIAGNOSTICS {
            self.diagnostics.push(diagnostic);
        }
    }

    /// The error for a key that is not one of the `known` ones of `owner`.
    pub fn unknown_key(&mut self, key: &str, span: Span, owner: &str, known: &[&str]) -> Diagnostic {
        Diagnostic::error(format!("{} is not a key of {owner}", Quoted(key)))
            .at(span)
            .with_hint(format!("the keys are {}", known.join(", ")))
            .suggesting(self.speller.nearest(key, known.iter().copied()))
    }

    /// In source order and without repeats, which aliases would otherwise cause.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.diagnostics
            .sort_by(|a, b| (a.span, &a.message, b.is_error()).cmp(&(b.span, &b.message, a.is_error())));
        self.diagnostics.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        if self.errors > MAX_DIAGNOSTICS {
            let message = format!("{} more errors are not listed", self.errors - MAX_DIAGNOSTICS);
            self.diagnostics.push(Diagnostic::error(message).of(Kind::LimitExceeded));
        }
        self.diagnostics
    }
}
