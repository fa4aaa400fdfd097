//! What is wrong with a template.

use belay_core::converge::Cause;
use belay_template::Diagnostic;

/// Errors and warnings, with the text that their spans index.
#[derive(Debug, Default)]
pub struct Diagnostics {
    pub name: String,
    /// With its secrets blanked.
    pub text: String,
    /// False if the text may hold secrets that could not be found, so only line numbers may be shown.
    pub is_quotable: bool,
    pub diagnostics: Vec<Diagnostic>,
    /// Of the errors that planning found.
    pub causes: Vec<Cause>,
}

impl Diagnostics {
    /// The line and the column where a diagnostic starts, from 1.
    pub fn position(&self, diagnostic: &Diagnostic) -> Option<(usize, usize)> {
        let before = self.text.get(..diagnostic.span?.start)?;
        Some((before.matches('\n').count() + 1, before.rsplit('\n').next()?.chars().count() + 1))
    }

    /// A diagnostic on one line.
    pub fn brief(&self, diagnostic: &Diagnostic) -> String {
        let line = self.position(diagnostic).map_or(String::new(), |(line, _)| format!(":{line}"));
        format!("{}{line}: {}", self.name, diagnostic.message)
    }

    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }
}
