//! `Fn::Sub`, which becomes a join of its pieces.

use std::collections::HashMap;

use super::binder::Binder;
use crate::arguments::Pseudo;
use crate::diagnostic::Span;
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
            if !self.charge_budget(span, |_| PIECE_BYTES) {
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
        let found = self.source.text.get(unsearched.start..unsearched.end)?.find(placeholder);
        let span =
            found.map(|at| unsearched.start + at).map(|start| Span { start, end: start + placeholder.len() });
        unsearched.start = span.map_or(unsearched.end, |span| span.end);
        span
    }

    fn placeholder(&mut self, name: &str, span: Span, variables: &Variables<'_>) -> Option<Expr> {
        if let Some(variable) = variables.get(name) {
            let value = variable.as_ref()?;
            return Some(if self.charge_budget(span, |_| value.weight()) {
                value.clone()
            } else {
                Expr::UNKNOWN
            });
        }
        let (target, attribute) =
            name.split_once('.').map_or((name, None), |(left, right)| (left, Some(right)));
        let is_declared = Pseudo::NAMES.contains(&target)
            || self.sections.parameters.get(target).is_some()
            || self.sections.resources.get(target).is_some();
        if !is_declared {
            if self.may_be_declared_later(target) {
                return Some(Expr::UNKNOWN);
            }
            let mut error = self.undeclared(target, attribute.is_none()).at(span);
            let escape = "to keep `${Name}` as text, as for a shell or IAM variable, write `${!Name}`";
            error.hint =
                Some(error.hint.map_or(escape.to_owned(), |nearest| format!("{nearest} Or, {escape}")));
            return Some(self.fault(error));
        }
        match attribute {
            None => self.reference(target, span),
            Some("") => Some(self.misused("Fn::Sub", "an attribute's name after the dot", span)),
            Some(_) => Some(self.attribute(target, attribute, span)),
        }
    }
}
