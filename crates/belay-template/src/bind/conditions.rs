//! Decides the conditions. `None` is unknown: the condition depends on a missing argument, or is faulty.

use super::binder::{Binder, PathStep, Reachability};
use super::sections::is_declaration;
use crate::diagnostic::{Diagnostic, Kind};
use crate::graph::{Edge, Graph};
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::Value;

impl<'t> Binder<'t> {
    /// Goes in dependency order rather than by recursion, since a chain can be of any length.
    pub fn bind_conditions(&mut self) {
        let declared = self.sections.conditions;
        let entries = declared.all();
        let edges_of = |entry: &MapEntry| {
            let mut edges = Vec::new();
            find_mentions(&entry.value, declared, &mut edges);
            edges
        };
        let graph = Graph::new(entries.iter().map(edges_of).collect());
        let mut order = graph.order();
        if order.len() < entries.len() {
            graph.cycles("Conditions", declared).into_iter().for_each(|error| self.report.add(error));
            let mut is_left = vec![true; entries.len()];
            order.iter().for_each(|&position| is_left[position] = false);
            order.extend((0..entries.len()).filter(|&position| is_left[position]));
        }
        self.conditions = vec![None; entries.len()];
        for position in order.into_iter().filter(|&position| is_declaration(&entries[position])) {
            self.enter("Conditions", &entries[position].key, Reachability::Certain);
            self.conditions[position] = self.truth(&entries[position].value);
        }
    }

    pub(super) fn truth(&mut self, node: &'t Node) -> Option<bool> {
        let Some(call) = node.as_single() else { return self.truth_of_value(node) };
        let (argument, span) = (&call.value, call.place());
        let (function, usage) = match (&*call.key, argument.as_list()) {
            ("Condition", _) => {
                return self.condition(argument, |condition| Kind::UnknownCondition { condition });
            }
            ("Fn::Contains" | "Fn::EachMemberEquals" | "Fn::EachMemberIn", _) if self.section == "Rules" => {
                return self.membership(call);
            }
            ("Fn::If", _) => {
                return self.choose(call, Binder::truth).and_then(|branch| self.truth(branch));
            }
            ("Fn::Not", Some([operand])) => return self.truth(operand).map(|truth| !truth),
            ("Fn::And", Some(operands @ [_, ..])) => return self.junction(call, operands, false),
            ("Fn::Or", Some(operands @ [_, ..])) => return self.junction(call, operands, true),
            ("Fn::Equals", Some([left, right])) => return self.equals(call, [left, right]),
            ("Fn::Not", _) => ("Fn::Not", "a list of one condition"),
            ("Fn::And", _) => ("Fn::And", "a list of conditions"),
            ("Fn::Or", _) => ("Fn::Or", "a list of conditions"),
            ("Fn::Equals", _) => ("Fn::Equals", "a list of two strings"),
            _ => return self.truth_of_value(node),
        };
        self.misused(function, usage, span);
        None
    }

    /// One operand that is `decisive` settles the result, even beside an unknown one.
    fn junction(&mut self, call: &MapEntry, operands: &'t [Node], decisive: bool) -> Option<bool> {
        if !(2..=10).contains(&operands.len()) {
            let message = format!("CloudFormation takes only 2 to 10 conditions in `{}`", call.key);
            self.report.add(Diagnostic::warning(message).at(call.place()));
        }
        let truths: Vec<Option<bool>> = operands.iter().map(|operand| self.truth(operand)).collect();
        if truths.contains(&Some(decisive)) {
            Some(decisive)
        } else {
            (!truths.contains(&None)).then_some(!decisive)
        }
    }

    /// Compares text, so `true` equals `"true"`. `AWS::NoValue` equals the empty string.
    fn equals(&mut self, call: &'t MapEntry, operands: [&'t Node; 2]) -> Option<bool> {
        let [left, right] = operands.map(|operand| {
            let role = "each side of `Fn::Equals`";
            let value = self.under(PathStep::Key(&call.key), |binder| binder.early_scalar(operand, role));
            value.unwrap_or_else(|| "".into())
        });
        Some(left.expose_text()? == right.expose_text()?)
    }

    fn truth_of_value(&mut self, node: &'t Node) -> Option<bool> {
        let value = self.expression(node).map_or(Value::Null, |expr| expr.known());
        let truth = value.expose_text().and_then(|text| text.parse().ok());
        if truth.is_none() && value != Value::Unknown {
            let hint =
                "use `Fn::Equals`, `Fn::And`, `Fn::Or` or `Fn::Not`, or `!Condition Name` for another one";
            self.fault(Diagnostic::error("a condition must be true or false").at(node.span).with_hint(hint));
        }
        truth
    }
}

fn find_mentions(node: &Node, declared: &Entries, edges: &mut Vec<Edge>) {
    let name = node.as_single().and_then(|call| match &*call.key {
        "Condition" => Some(&call.value),
        "Fn::If" => call.value.as_list()?.first(),
        _ => None,
    });
    edges.extend(name.and_then(|name| {
        Some(Edge { to: declared.position(name.source_text()?)?, span: name.span, tentative: false })
    }));
    match &node.data {
        Data::List(items) => items.iter().for_each(|item| find_mentions(item, declared, edges)),
        Data::Map(map) => map.all().iter().for_each(|entry| find_mentions(&entry.value, declared, edges)),
        _ => {}
    }
}
