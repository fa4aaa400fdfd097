//! Values that are needed before any resource exists. Each is unknown if it is faulty.

use super::binder::Binder;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::Expr;
use crate::syntax::Node;
use crate::value::Value;

const LATE: &str = "cannot depend on a resource";

impl<'t> Binder<'t> {
    /// `None` is `AWS::NoValue`.
    pub fn early_scalar(&mut self, node: &'t Node, role: &str) -> Option<Value> {
        let cause = match self.expression(node)? {
            Expr::Value(Value::List(_) | Value::Map(_)) | Expr::List(_) | Expr::Map(_) => "must be a string",
            Expr::Value(value) => return Some(value),
            Expr::Ref(_) | Expr::GetAtt(..) | Expr::Call(..) => LATE,
        };
        self.fault(Diagnostic::error(format!("{role} {cause}")).at(node.span));
        Some(Value::Unknown)
    }

    /// A list of scalars, of which some may be unknown.
    pub fn early_list(&mut self, node: &'t Node, role: &str) -> Option<Vec<Value>> {
        let is_scalar = |item: &Value| !matches!(item, Value::List(_) | Value::Map(_));
        let cause = match self.expression(node).unwrap_or_default() {
            Expr::Value(Value::Unknown) => return None,
            Expr::Value(Value::List(items)) if items.iter().all(is_scalar) => return Some(items),
            Expr::Value(_) => "must be a list of strings",
            _ => LATE,
        };
        self.fault(Diagnostic::error(format!("{role} {cause}")).at(node.span));
        None
    }

    /// Text that will be shown and stored as it is.
    pub fn early_name(&mut self, node: &'t Node, role: &str) -> Option<String> {
        let value = self.early_scalar(node, role).unwrap_or_else(|| "".into());
        let name = self.public_text(&value, role, node.span)?;
        if name.is_empty() {
            self.failure(Diagnostic::error(format!("{role} is empty")).at(node.span));
            return None;
        }
        Some(name)
    }

    pub fn early_names(&mut self, node: &'t Node, role: &str) -> Option<Vec<String>> {
        self.early_list(node, role)?.iter().map(|item| self.public_text(item, role, node.span)).collect()
    }

    pub fn public_text(&mut self, value: &Value, role: &str, span: Span) -> Option<String> {
        if value.has_secret() {
            let error = Diagnostic::error(format!("{role} cannot be secret, since it would be shown"));
            self.fault(error.at(span).with_hint("build it without `NoEcho` parameters"));
            return None;
        }
        value.expose_text().map(String::from)
    }
}
