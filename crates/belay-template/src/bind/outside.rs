//! What a template reads from outside itself.

use super::binder::{Binder, Reachability};
use super::expressions::as_call;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::dynamic::{has_dynamic_reference, resolve_dynamic_references};
use crate::expr::Expr;
use crate::question::{Answer, Question};
use crate::syntax::{Entries, MapEntry, Node};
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
            Question::Zones(_) | Question::Resources { .. } => (value.as_list().is_some(), "a list"),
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
        if region.is_null() {
            let warning = Diagnostic::warning("the region is null, which belay takes for the stack's own");
            self.report.add(warning.at(span).with_hint("write it as \"\""));
        }
        let value = (!region.is_null())
            .then(|| self.early_scalar(region, role))
            .flatten()
            .unwrap_or_else(|| "".into());
        let Some(region) = self.public_text(&value, role, span) else { return Expr::UNKNOWN };
        let is_own = self.arguments.pseudo.region.as_ref() == Some(&region);
        self.ask(Question::Zones(if is_own { String::new() } else { region }), span)
    }

    pub(super) fn stack_output(&mut self, argument: &'t Node, span: Span) -> Expr {
        const KEYS: [&str; 4] = ["StackName", "OutputName", "Region", "RoleArn"];
        let is_sound = |keys: &&Entries| {
            keys.keys().all(|key| KEYS.contains(&key))
                && KEYS[..2].iter().all(|key| keys.filled(key).is_some())
        };
        let Some(keys) = argument.as_map().filter(is_sound) else {
            let usage = "a map of `StackName` and `OutputName`, and optionally `Region` and `RoleArn`";
            return self.misused("Fn::GetStackOutput", usage, span);
        };
        // The outer `None` is a value that is not known, and the inner one a value that is left out.
        let [stack, output, region, role_arn] = KEYS.map(|key| {
            let role = format!("the `{key}` of `Fn::GetStackOutput`");
            let Some(value) = keys.filled(key).and_then(|node| self.early_scalar(node, &role)) else {
                return Some(None);
            };
            self.public_text(&value, &role, span).map(|text| Some(text).filter(|text| !text.is_empty()))
        });
        match (stack, output, region, role_arn) {
            (Some(Some(stack)), Some(Some(output)), Some(region), Some(role_arn)) => {
                self.ask(Question::StackOutput { stack, output, region, role_arn }, span)
            }
            (Some(None), ..) | (_, Some(None), ..) => self.failure(
                Diagnostic::error("`Fn::GetStackOutput` needs a stack's name and an output's").at(span),
            ),
            _ => Expr::UNKNOWN,
        }
    }

    /// `Fn::RefAll`, `Fn::ValueOf` or `Fn::ValueOfAll`.
    pub(super) fn of_resources(&mut self, call: &'t MapEntry) -> Expr {
        let span = call.place();
        let words: Option<Vec<_>> = call.value.one_or_many().iter().map(Node::source_text).collect();
        let all = |parameter_type: &str, attribute: Option<&str>| Question::Resources {
            parameter_type: parameter_type.to_owned(),
            ids: Vec::new(),
            attribute: attribute.map(String::from),
        };
        match (&*call.key, words.as_deref()) {
            ("Fn::RefAll", Some([kind])) => self.ask(all(kind, None), span),
            ("Fn::ValueOfAll", Some([kind, attribute])) => self.ask(all(kind, Some(attribute)), span),
            ("Fn::ValueOf", Some([parameter, attribute])) => {
                self.value_of_parameter(parameter, attribute, span)
            }
            ("Fn::RefAll", _) => self.misused("Fn::RefAll", "a parameter type", span),
            ("Fn::ValueOf", _) => {
                self.misused("Fn::ValueOf", "a list of two: a parameter and an attribute", span)
            }
            _ => self.misused("Fn::ValueOfAll", "a list of two: a parameter type and an attribute", span),
        }
    }

    fn value_of_parameter(&mut self, name: &str, attribute: &str, span: Span) -> Expr {
        let given = self.reference(name, span).unwrap_or_default().known();
        let declared = self.sections.parameters.get(name).and_then(|it| it.as_map()?.get("Type")?.text());
        let ids = given.as_list().unwrap_or(std::slice::from_ref(&given)).iter();
        let ids: Option<Vec<_>> =
            ids.map(|id| self.public_text(id, "the parameter of `Fn::ValueOf`", span)).collect();
        let (Some(declared), Some(ids)) = (declared, ids) else { return Expr::UNKNOWN };
        let parameter_type = declared.rsplit('<').next().unwrap_or(declared).trim_end_matches('>').to_owned();
        match self
            .ask(Question::Resources { parameter_type, ids, attribute: Some(attribute.to_owned()) }, span)
        {
            Expr::Value(Value::List(mut values)) if given.as_list().is_none() => {
                Expr::Value(values.pop().unwrap_or_else(|| "".into()))
            }
            values => values,
        }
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
