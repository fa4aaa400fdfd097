//! Turns the tree into expressions. Throughout, `None` is `AWS::NoValue`.

use super::binder::{Binder, Reach, Step};
use super::sections::macro_fault;
use super::substitution::Variables;
use crate::diagnostic::{Diagnostic, Kind, Quoted, Span};
use crate::expr::Expr;
use crate::function::Function;
use crate::syntax::{Data, Entries, Entry, Node};
use crate::value::Value;

/// The functions that binding finishes by itself, by their short tags.
const FOLDED: [&str; 9] = ["Ref", "GetAtt", "Sub", "If", "FindInMap", "And", "Or", "Not", "Equals"];

/// Each with its way out.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("Fn::ImportValue", "pass the exported value as a parameter"),
    ("Fn::GetAZs", "pass the zones as a `CommaDelimitedList` parameter"),
    ("Fn::Length", "write the number out"),
    ("Fn::ToJsonString", "write the JSON as a string, with `Fn::Sub` for the parts that vary"),
];

/// The function that a node calls. `Condition` is not one here, since IAM policies have that key.
pub(super) fn as_call(node: &Node) -> Option<&Entry> {
    node.as_single().filter(|entry| &*entry.key == "Ref" || entry.key.starts_with("Fn::"))
}

impl<'t> Binder<'t> {
    pub fn expression(&mut self, node: &'t Node) -> Option<Expr> {
        if let Some(call) = as_call(node) {
            return self.under(Step::Key(&call.key), |binder| binder.call(call));
        }
        Some(match &node.data {
            Data::List(items) => Expr::list(self.items(items).flatten().collect()),
            Data::Map(map) => Expr::map(map.all().iter().filter_map(|entry| self.member(entry)).collect()),
            _ => match node.scalar() {
                Some(value) => self.constant(value, node.span),
                None => self.null(node.span),
            },
        })
    }

    pub fn value_of(&mut self, entry: &'t Entry) -> Option<Expr> {
        self.under(Step::Key(&entry.key), |binder| binder.expression(&entry.value))
    }

    /// An entry of a map that is not a call.
    pub fn member(&mut self, entry: &'t Entry) -> Option<(String, Expr)> {
        if let Some(error) = macro_fault(&entry.key) {
            self.unsupported(error.at(entry.key_span));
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
            .map(|(index, item)| self.under(Step::Index(index), |binder| binder.expression(item)))
    }

    /// A scalar that is needed before any resource exists: unknown if it is faulty.
    pub fn early_scalar(&mut self, node: &'t Node, role: &str) -> Option<Value> {
        let cause = match self.expression(node)? {
            Expr::Value(Value::List(_) | Value::Map(_)) | Expr::List(_) | Expr::Map(_) => "must be a string",
            Expr::Value(value) => return Some(value),
            Expr::Ref(_) | Expr::GetAtt(..) | Expr::Call(..) => "cannot depend on a resource",
        };
        self.fault(Diagnostic::error(format!("{role} {cause}")).at(node.span));
        Some(Value::Unknown)
    }

    fn call(&mut self, call: &'t Entry) -> Option<Expr> {
        let (argument, span) = (&call.value, call.place());
        Some(match &*call.key {
            "Ref" => match argument.source_text().filter(|name| !name.is_empty()) {
                Some(name) => return self.reference(name, span),
                None => self.misused("Ref", "the name of a parameter or a resource", span),
            },
            "Fn::If" => match self.choose(call) {
                Some(branch) => return self.expression(branch),
                None => Expr::UNKNOWN,
            },
            "Fn::GetAtt" => self.get_att(argument, span),
            "Fn::Sub" => self.sub(argument, span),
            "Fn::FindInMap" => self.find_in_map(argument, span),
            name => match Function::named(name) {
                Some(function) => self.function(function, argument, span),
                None => self.refuse_function(name, call.key_span),
            },
        })
    }

    fn function(&mut self, function: Function, argument: &'t Node, span: Span) -> Expr {
        let arguments = match argument.as_list() {
            Some(items) if !function.is_unary() => self.items(items).map(Option::unwrap_or_default).collect(),
            _ => vec![self.expression(argument).unwrap_or_default()],
        };
        self.compute(span, |budget| Expr::call(function, arguments, budget))
    }

    fn refuse_function(&mut self, name: &str, span: Span) -> Expr {
        let lacking = UNSUPPORTED.into_iter().find(|(lacking, _)| *lacking == name);
        let lacking = lacking.map(|(_, way_out)| Diagnostic::unsupported(&format!("`{name}`"), way_out));
        if let Some(error) = lacking.or_else(|| macro_fault(name)) {
            return self.unsupported(error.at(span));
        }
        let tag = name.strip_prefix("Fn::").unwrap_or(name);
        let error = if matches!(tag, "And" | "Or" | "Not" | "Equals") {
            Diagnostic::error(format!("`{name}` can be used only as a condition"))
                .with_hint("declare it under `Conditions`, and choose a value with `Fn::If`")
        } else {
            let others =
                Function::ALL.map(Function::name).into_iter().chain(UNSUPPORTED.map(|(name, _)| name));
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

    /// The branch that an `Fn::If` takes, if that is known. Any other is checked here.
    pub fn choose(&mut self, call: &'t Entry) -> Option<&'t Node> {
        let Some([name, if_true, if_false]) = call.value.as_list() else {
            let usage =
                "a list of three: a condition's name, a value if it is true and a value if it is false";
            self.misused("Fn::If", usage, call.place());
            return None;
        };
        let (taken, others, reach) =
            match self.condition(name, |condition| Kind::UnknownConditionInIf { condition }) {
                Some(true) => (Some(if_true), [Some(if_false), None], Reach::Never),
                Some(false) => (Some(if_false), [Some(if_true), None], Reach::Never),
                None => (None, [Some(if_true), Some(if_false)], Reach::IfTaken),
            };
        for branch in others.into_iter().flatten() {
            self.reaching(reach, |binder| binder.expression(branch));
        }
        taken
    }

    fn get_att(&mut self, argument: &'t Node, span: Span) -> Expr {
        let (resource, attribute) = match argument.as_list() {
            Some([resource, attribute]) => {
                (resource.source_text(), self.early_scalar(attribute, "an attribute's name"))
            }
            _ => argument
                .source_text()
                .and_then(|text| text.split_once('.'))
                .map(|(r, a)| (r, a.into()))
                .unzip(),
        };
        match (resource, attribute) {
            (_, Some(Value::Secret(_))) => self.fault(
                Diagnostic::error("an attribute's name cannot come from a `NoEcho` parameter").at(span),
            ),
            (Some(resource), Some(attribute)) if !resource.is_empty() && attribute != Value::from("") => {
                self.attribute(resource, attribute.expose_text().as_deref(), span)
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

    fn find_in_map(&mut self, argument: &'t Node, span: Span) -> Expr {
        match argument.as_list() {
            Some([map, top, second]) => {
                let keys = [map, top, second].map(|node| {
                    let key = self.early_scalar(node, "a key of `Fn::FindInMap`");
                    (key.unwrap_or_else(|| "".into()), node.span)
                });
                self.look_up(&keys, span)
            }
            Some([_, _, _, last]) if last.as_single().is_some_and(|entry| &*entry.key == "DefaultValue") => {
                let error = Diagnostic::unsupported(
                    "`DefaultValue` in `Fn::FindInMap`",
                    "add the key to the mapping",
                );
                self.unsupported(error.at(last.span))
            }
            _ => self.misused("Fn::FindInMap", "a list of three: a mapping's name and two keys", span),
        }
    }
}
