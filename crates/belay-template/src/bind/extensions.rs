//! What `AWS::LanguageExtensions` adds to expressions. Its loops are expanded before binding.

use super::binder::Binder;
use super::expressions::as_call;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::Expr;
use crate::syntax::Node;
use crate::value::Value;

impl<'t> Binder<'t> {
    /// Whether the transform is declared. It is an error if not.
    pub(super) fn allows(&mut self, feature: &'static str, span: Span) -> bool {
        if !self.source.has_extensions {
            self.fault(Diagnostic::needs_extensions(feature).at(span));
        }
        self.source.has_extensions
    }

    pub(super) fn length(&mut self, list: &'t Node, span: Span) -> Expr {
        let (count, is_secret) = match self.expression(list).unwrap_or_default() {
            Expr::Value(Value::Unknown) => return Expr::UNKNOWN,
            // An unknown item may turn out to be `AWS::NoValue`.
            Expr::Value(Value::List(items)) if items.contains(&Value::Unknown) => return Expr::UNKNOWN,
            Expr::List(items) if items.contains(&Expr::UNKNOWN) => return Expr::UNKNOWN,
            Expr::Value(Value::List(items)) => (items.len(), items.iter().any(Value::has_secret)),
            Expr::List(items) => (items.len(), false),
            _ => {
                return self.misused("Fn::Length", "a list whose length does not depend on a resource", span);
            }
        };
        // The length of a list that is written out tells nothing of its items.
        Expr::Value(Value::Number(count.into()).secret_if(is_secret && list.as_list().is_none()))
    }

    /// The name that `Ref` or `Fn::GetAtt` is given: empty if it has the wrong shape, `None` if unknown.
    pub(super) fn target(&mut self, node: &'t Node, span: Span) -> Option<String> {
        if as_call(node).is_none() {
            return Some(node.source_text().unwrap_or_default().to_owned());
        }
        if !self.allows("a function as the name in `Ref` or `Fn::GetAtt`", span) {
            return None;
        }
        self.early_name(node, "the name in `Ref` or `Fn::GetAtt`")
    }
}
