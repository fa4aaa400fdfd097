//! `Fn::Sub`, which becomes a join of its pieces.

use std::collections::HashMap;

use super::binder::Binder;
use crate::diagnostic::{Diagnostic, Kind, Quoted, Span, clip};
use crate::expr::Expr;
use crate::function::Function;
use crate::limits::NODE_BYTES;
use crate::value::Value;

/// A variable that is `AWS::NoValue` is `None`.
pub(super) type Variables<'t> = HashMap<&'t str, Option<Expr>>;

/// A piece is held as an expression, an edge and an origin.
const PIECE_BYTES: usize = 4 * NODE_BYTES;

impl Binder<'_> {
    /// `span` is where `text` is written.
    pub fn substitute(&mut self, text: &str, span: Span, variables: &Variables<'_>) -> Expr {
        let literal = |text: &str| (!text.is_empty()).then(|| Expr::Value(text.into()));
        let mut pieces = Vec::new();
        let mut unsearched = span;
        let mut rest = text;
        while let Some(start) = rest.find("${")
            && let Some(length) = rest[start..].find('}')
        {
            if !self.afford(span, |_| PIECE_BYTES) {
                return Expr::UNKNOWN;
            }
            let placeholder = &rest[start..=start + length];
            if let Some(escaped) = placeholder.strip_prefix("${!") {
                pieces.extend(literal(&format!("{}${{{escaped}", &rest[..start])));
            } else {
                pieces.extend(literal(&rest[..start]));
                let place = self.locate(placeholder, &mut unsearched).unwrap_or(span);
                pieces.extend(self.placeholder(placeholder[2..length].trim(), place, variables));
            }
            rest = &rest[start + placeholder.len()..];
        }
        pieces.extend(literal(rest));
        let arguments = vec![Expr::Value(Value::from("")), Expr::list(pieces)];
        self.compute(span, |budget| Expr::call(Function::Join, arguments, budget))
    }

    /// Finds a placeholder in the source, so that an error in a long script names the right line.
    fn locate(&self, placeholder: &str, unsearched: &mut Span) -> Option<Span> {
        let found = self.text.get(unsearched.start..unsearched.end)?.find(placeholder);
        let span =
            found.map(|at| unsearched.start + at).map(|start| Span { start, end: start + placeholder.len() });
        unsearched.start = span.map_or(unsearched.end, |span| span.end);
        span
    }

    fn placeholder(&mut self, name: &str, span: Span, variables: &Variables<'_>) -> Option<Expr> {
        if let Some(variable) = variables.get(name) {
            let value = variable.as_ref()?;
            return Some(if self.afford(span, |_| value.weight()) { value.clone() } else { Expr::UNKNOWN });
        }
        let is_name = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte))
        };
        let is_meant = |name: &str| {
            let sections = self.sections;
            let is_declared = sections.parameters.get(name).or(sections.resources.get(name)).is_some();
            is_declared || name.starts_with("AWS::") || (is_name(name) && !name.contains([':', '_', '-']))
        };
        match name.split_once('.') {
            None if is_meant(name) => self.reference(name, span),
            Some((resource, attribute)) if is_meant(resource) && is_name(attribute) => {
                Some(self.attribute(resource, Some(attribute), span))
            }
            _ => {
                let message =
                    format!("{} substitutes {}, which is not declared", self.subject(), Quoted(name));
                let error = Diagnostic::error(message)
                    .of(Kind::UndeclaredName { section: self.section, name: clip(name).into() })
                    .with_hint("to keep `${Name}` as text, as for a shell or IAM variable, write `${!Name}`");
                Some(self.fault(error.at(span)))
            }
        }
    }
}
