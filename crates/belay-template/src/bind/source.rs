//! The template that a binder reads.

use std::sync::Arc;

use crate::syntax::Entries;

/// A template, before or after its transforms.
#[derive(Clone)]
pub(crate) struct TemplateTree<'a> {
    pub text: &'a str,
    pub root: Arc<Entries>,
    pub has_extensions: bool,
    /// A transform of the whole template has not been applied, so any section may yet grow.
    pub is_open: bool,
}
