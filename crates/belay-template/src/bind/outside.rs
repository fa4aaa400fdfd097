//! What a template reads from outside itself.

use super::binder::{Binder, Reachability};
use super::expressions::as_call;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::dynamic::{has_dynamic_reference, resolve_dynamic_references};
use crate::expr::Expr;
use crate::question::{Answer, Question};
use crate::syntax::Node;
use crate::value::Value;

impl<'t> Binder<'t> {
    /// Text whose condition is still unknown requests no lookup, since it may turn out not to be reached.
    /// A document is read all the same, so that a review has it; it need not exist.
    pub fn answer(&mut self, question: &Question, span: Span) -> Answer {
        let is_certain = self.reach == Reachability::Certain;
        if !is_certain && (self.reach == Reachability::Never || !matches!(question, Question::Document(_))) {
            return Ok(Value::Unknown);
        }
        self.questions.insert(question.clone());
        let answer = self.arguments.answers.get(question).filter(|answer| is_certain || answer.is_ok());
        let answer = answer.unwrap_or(&Ok(Value::Unknown));
        let value = answer.as_ref().map_err(String::clone)?;
        let (fits, shape) = match question {
            Question::Zones(_) => (value.as_list().is_some(), "a list"),
            _ => (value.expose_text().is_some(), "text"),
        };
        if !fits && *value != Value::Unknown {
            return Err(format!("the answer is not {shape}"));
        }
        Ok(if self.charge_budget(span, |_| value.weight()) { value.clone() } else { Value::Unknown })
    }

    pub fn ask(&mut self, question: Question, span: Span) -> Expr {
        match self.answer(&question, span) {
            Ok(value) => Expr::Value(value),
            Err(cause) => {
                let error = Diagnostic::error(format!("cannot read {question}: {cause}"));
                self.failure(error.of(Kind::Unanswered { question }).at(span))
            }
        }
    }

    pub(super) fn import_value(&mut self, name: &'t Node, span: Span) -> Expr {
        if matches!(self.section, "Conditions" | "Rules") {
            let error = Diagnostic::error(format!("`Fn::ImportValue` cannot be used in `{}`", self.section));
            return self.fault(error.at(span).with_hint("pass the value as a parameter"));
        }
        match self.early_name(name, "the name given to `Fn::ImportValue`") {
            Some(name) => self.ask(Question::Export(name), span),
            None => Expr::UNKNOWN,
        }
    }

    pub(super) fn get_azs(&mut self, region: &'t Node, span: Span) -> Expr {
        let role = "the region given to `Fn::GetAZs`";
        let value = self.early_scalar(region, role).unwrap_or_else(|| "".into());
        let Some(region) = self.public_text(&value, role, span) else { return Expr::UNKNOWN };
        let is_own = self.arguments.pseudo.region.as_ref() == Some(&region);
        self.ask(Question::Zones(if is_own { String::new() } else { region }), span)
    }

    /// Checks the dynamic references in what `node` gave, unless a function has yet to finish them.
    pub(super) fn check_dynamic_references(&mut self, expr: Expr, node: &Node) -> Expr {
        let Expr::Value(value) = &expr else { return expr };
        let is_checked = as_call(node).is_some_and(|call| &*call.key == "Fn::If");
        if is_checked || !has_dynamic_reference(value) || !self.is_finished_value() {
            return expr;
        }
        match resolve_dynamic_references(&mut value.clone(), &mut |_| None) {
            Ok(()) => expr,
            Err(cause) => {
                self.fault(Diagnostic::error(cause).of(Kind::MalformedDynamicReference).at(node.span))
            }
        }
    }
}
