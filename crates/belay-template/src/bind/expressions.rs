//! Turns the tree into expressions. Throughout, `None` is `AWS::NoValue`.

use super::binder::{Binder, PathStep, Reachability};
use super::substitution::Variables;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::dynamic::has_dynamic_reference;
use crate::expr::Expr;
use crate::function::Function;
use crate::gap::{has_gap, is_gap};
use crate::quoted::Quoted;
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::Value;

/// The functions that binding finishes by itself, by their short tags.
const FOLDED: [&str; 13] = [
    "Ref",
    "GetAtt",
    "Sub",
    "If",
    "FindInMap",
    "ImportValue",
    "GetAZs",
    "GetStackOutput",
    "Length",
    "And",
    "Or",
    "Not",
    "Equals",
];

/// The function that a node calls. `Condition` is not one here, since IAM policies have that key.
pub(super) fn as_call(node: &Node) -> Option<&MapEntry> {
    node.as_single()
        .filter(|entry| &*entry.key == "Ref" || (entry.key.starts_with("Fn::") && !is_gap(&entry.key)))
}

impl<'t> Binder<'t> {
    pub fn expression(&mut self, node: &'t Node) -> Option<Expr> {
        if let Some(call) = as_call(node) {
            let expr = self.under(PathStep::Key(&call.key), |binder| binder.call(call))?;
            return Some(self.check_dynamic_references(expr, node));
        }
        Some(match &node.data {
            Data::List(items) => Expr::list(self.items(items).flatten().collect()),
            Data::Map(map) => {
                let members = map.all().iter().filter_map(|entry| self.member(entry)).collect();
                if has_gap(map) { Expr::UNKNOWN } else { Expr::map(members) }
            }
            _ => match node
                .decimal()
                .filter(|_| self.is_in_json())
                .map(Value::Number)
                .or_else(|| node.scalar())
            {
                Some(value) => self.check_dynamic_references(Expr::Value(value), node),
                None => self.null(node.span),
            },
        })
    }

    pub fn value_of(&mut self, entry: &'t MapEntry) -> Option<Expr> {
        self.under(PathStep::Key(&entry.key), |binder| binder.expression(&entry.value))
    }

    /// An entry of a map that is not a call.
    pub fn member(&mut self, entry: &'t MapEntry) -> Option<(String, Expr)> {
        if is_gap(&entry.key) {
            return None;
        }
        if entry.key.starts_with("Fn::") {
            let error = Diagnostic::error(format!("{} must be the only key of its map", Quoted(&entry.key)));
            self.fault(error.at(entry.key_span).with_hint("check the indentation of the keys beside it"));
            return None;
        }
        Some((entry.key.to_string(), self.value_of(entry)?))
    }

    fn items(&mut self, items: &'t [Node]) -> impl Iterator<Item = Option<Expr>> {
        items
            .iter()
            .enumerate()
            .map(|(index, item)| self.under(PathStep::Index(index), |binder| binder.expression(item)))
    }

    fn call(&mut self, call: &'t MapEntry) -> Option<Expr> {
        let (argument, span) = (&call.value, call.place());
        Some(match &*call.key {
            _ if argument.as_map().is_some_and(has_gap) => Expr::UNKNOWN,
            "Ref" => match self.target(argument, span).as_deref() {
                Some("") => self.misused("Ref", "the name of a parameter or a resource", span),
                Some(name) => return self.reference(name, span),
                None => Expr::UNKNOWN,
            },
            "Fn::If" => match self.choose(call, Binder::expression) {
                Some(branch) => return self.expression(branch),
                None => Expr::UNKNOWN,
            },
            "Fn::GetAtt" => self.get_att(argument, span),
            "Fn::Sub" => self.sub(argument, span),
            "Fn::FindInMap" => return self.find_in_map(argument, span),
            "Fn::ImportValue" => self.import_value(argument, span),
            "Fn::GetAZs" => self.get_azs(argument, span),
            "Fn::GetStackOutput" => self.stack_output(argument, span),
            "Fn::RefAll" | "Fn::ValueOf" | "Fn::ValueOfAll" if self.section == "Rules" => {
                self.of_resources(call)
            }
            "Fn::Length" if !self.allows("Fn::Length", span) => Expr::UNKNOWN,
            "Fn::Length" => self.length(argument, span),
            "Fn::ToJsonString" if !self.allows("Fn::ToJsonString", span) => Expr::UNKNOWN,
            name => match Function::named(name) {
                Some(function) => self.function(function, argument, span),
                None => self.refuse_function(name, call.key_span),
            },
        })
    }

    fn function(&mut self, function: Function, argument: &'t Node, span: Span) -> Expr {
        let arguments: Vec<Expr> = match argument.as_list() {
            Some(items) if !function.is_unary() => self.items(items).map(Option::unwrap_or_default).collect(),
            _ => vec![self.expression(argument).unwrap_or_default()],
        };
        if function == Function::Base64
            && self.reach != Reachability::Never
            && arguments.iter().any(|argument| has_dynamic_reference(&argument.known()))
        {
            let warning =
                Diagnostic::warning("`Fn::Base64` encodes this dynamic reference, so it is not resolved");
            self.report.add(warning.at(span).with_hint("use a parameter of an SSM type instead"));
        }
        self.compute(span, |budget| Expr::call(function, arguments, budget))
    }

    fn refuse_function(&mut self, name: &str, span: Span) -> Expr {
        let tag = name.strip_prefix("Fn::").unwrap_or(name);
        let error = if matches!(tag, "And" | "Or" | "Not" | "Equals") {
            Diagnostic::error(format!("`{name}` can be used only as a condition"))
                .with_hint("declare it under `Conditions`, and choose a value with `Fn::If`")
        } else if matches!(tag, "Contains" | "EachMemberEquals" | "EachMemberIn") {
            Diagnostic::error(format!("`{name}` can be used only as a test under `Rules`"))
        } else if matches!(tag, "RefAll" | "ValueOf" | "ValueOfAll") {
            Diagnostic::error(format!("`{name}` can be used only under `Rules`"))
        } else {
            let others = Function::ALL.map(Function::name);
            let tags = FOLDED.into_iter().chain(others.map(|name| name.trim_start_matches("Fn::")));
            let nearest = self.report.speller.nearest(tag.trim_start_matches("Fn::"), tags);
            let error = Diagnostic::error(format!("there is no function {}", Quoted(name)));
            match nearest {
                Some("Ref") => error.with_hint("did you mean `Ref`, or `!Ref` for short?"),
                Some(tag) => error.with_hint(format!("did you mean `Fn::{tag}`, or `!{tag}` for short?")),
                None => error,
            }
        };
        self.fault(error.at(span))
    }

    /// The branch that an `Fn::If` takes, if that is known. A branch that is not taken goes to `check`.
    pub fn choose<T>(&mut self, call: &'t MapEntry, check: fn(&mut Self, &'t Node) -> T) -> Option<&'t Node> {
        let Some([name, if_true, if_false]) = call.value.as_list() else {
            let usage =
                "a list of three: a condition's name, a value if it is true and a value if it is false";
            self.misused("Fn::If", usage, call.place());
            return None;
        };
        let truth = if self.section == "Rules" && name.as_map().is_some() {
            self.truth(name)
        } else {
            self.condition(name, |condition| Kind::UnknownConditionInIf { condition })
        };
        let (taken, others, reach) = match truth {
            Some(true) => (Some(if_true), [Some(if_false), None], Reachability::Never),
            Some(false) => (Some(if_false), [Some(if_true), None], Reachability::Never),
            None => (None, [Some(if_true), Some(if_false)], Reachability::IfTaken),
        };
        for branch in others.into_iter().flatten() {
            self.reaching(reach, |binder| check(binder, branch));
        }
        taken
    }

    fn get_att(&mut self, argument: &'t Node, span: Span) -> Expr {
        let (resource, attribute) = match argument.as_list() {
            Some([resource, attribute]) => {
                (self.target(resource, span), self.early_scalar(attribute, "an attribute's name"))
            }
            _ => {
                let Some(both) = self.target(argument, span) else { return Expr::UNKNOWN };
                let (resource, attribute) = both.split_once('.').unwrap_or_default();
                (Some(resource.to_owned()), Some(attribute.into()))
            }
        };
        match (resource, attribute) {
            (_, Some(Value::Secret(_))) => self.fault(
                Diagnostic::error("an attribute's name cannot come from a `NoEcho` parameter").at(span),
            ),
            (None, _) => Expr::UNKNOWN,
            (Some(resource), Some(attribute)) if !resource.is_empty() && attribute != Value::from("") => {
                self.attribute(&resource, attribute.expose_text().as_deref(), span)
            }
            _ => {
                self.misused("Fn::GetAtt", "a resource and an attribute: `Queue.Arn` or `[Queue, Arn]`", span)
            }
        }
    }

    fn sub(&mut self, argument: &'t Node, span: Span) -> Expr {
        let (template, variables) = match argument.one_or_many() {
            [template] => (template, Some(Entries::EMPTY)),
            [template, variables] => (template, variables.as_map().filter(|_| as_call(variables).is_none())),
            _ => (argument, None),
        };
        if [template.as_map(), variables].into_iter().flatten().any(has_gap) {
            return Expr::UNKNOWN;
        }
        let (Some(text), Some(variables)) = (template.source_text(), variables) else {
            return self.misused(
                "Fn::Sub",
                "a string, or a list of two: a string and a map of variables",
                span,
            );
        };
        let variables: Variables<'_> =
            variables.all().iter().map(|entry| (&*entry.key, self.value_of(entry))).collect();
        self.substitute(text, template.span, &variables)
    }
}
