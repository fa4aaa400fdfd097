//! Checks the `Rules` section. What is not known passes.

use std::collections::HashSet;

use super::binder::{Binder, Reachability};
use super::sections::is_declaration;
use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::has_gap;
use crate::quoted::clip;
use crate::syntax::{Entries, MapEntry, Node};
use crate::value::Value;

impl<'t> Binder<'t> {
    pub(super) fn check_rules(&mut self) {
        for rule in self.sections.rules.all().iter().filter(|entry| is_declaration(entry)) {
            self.enter("Rules", &rule.key, Reachability::Certain);
            let Some(keys) = self.rule_keys(&rule.value, "a rule", &["RuleCondition", "Assertions"], true)
            else {
                continue;
            };
            let Some(assertions) = keys.get("Assertions").and_then(Node::as_list) else {
                let error = Diagnostic::error(format!("{} needs a list of `Assertions`", self.subject()));
                self.fault(error.at(rule.key_span));
                continue;
            };
            self.reach = match keys.filled("RuleCondition").map_or(Some(true), |node| self.truth(node)) {
                Some(true) => Reachability::Certain,
                Some(false) => Reachability::Never,
                None => Reachability::IfPresent,
            };
            assertions.iter().for_each(|assertion| self.assert(assertion));
        }
    }

    /// `None` if a transform has yet to give some of them.
    fn rule_keys(
        &mut self,
        node: &'t Node,
        owner: &str,
        known: &[&str],
        is_strict: bool,
    ) -> Option<&'t Entries> {
        let keys = Some(node.as_map().unwrap_or(Entries::EMPTY)).filter(|keys| !has_gap(keys))?;
        for entry in keys.all().iter().filter(|entry| !known.contains(&&*entry.key)) {
            let error = self.report.unknown_key(&entry.key, entry.key_span, owner, known);
            self.report.add(if is_strict { error } else { error.into_warning() });
        }
        Some(keys)
    }

    fn assert(&mut self, assertion: &'t Node) {
        let Some(keys) = self.rule_keys(assertion, "an assertion", &["Assert", "AssertDescription"], false)
        else {
            return;
        };
        let Some(test) = keys.entry("Assert") else {
            self.fault(Diagnostic::error("an assertion must be a map with an `Assert`").at(assertion.span));
            return;
        };
        if self.truth(&test.value) == Some(false) {
            let description =
                keys.get("AssertDescription").and_then(Node::source_text).map(|text| text.trim().to_owned());
            let error = Diagnostic::error(format!("the parameters break {}", self.subject()))
                .with_hint(description.as_deref().unwrap_or("give values for which this assertion holds"))
                .of(Kind::RuleFailed { rule: clip(self.owner).into(), description });
            self.failure(error.at(test.key_span));
        }
    }

    /// `Fn::Contains`, `Fn::EachMemberEquals` or `Fn::EachMemberIn`.
    pub(super) fn membership(&mut self, call: &'t MapEntry) -> Option<bool> {
        let (function, usage) = match &*call.key {
            "Fn::Contains" => ("Fn::Contains", "a list of two: a list and a string"),
            "Fn::EachMemberEquals" => ("Fn::EachMemberEquals", "a list of two: a list and a string"),
            _ => ("Fn::EachMemberIn", "a list of two lists"),
        };
        let Some([first, second]) = call.value.as_list() else {
            self.misused(function, usage, call.place());
            return None;
        };
        let first = self.early_list(first, &format!("the first argument of `{function}`"));
        let role = format!("the second argument of `{function}`");
        let second = match function {
            "Fn::EachMemberIn" => self.early_list(second, &role),
            _ => Some(vec![self.early_scalar(second, &role).unwrap_or_else(|| "".into())]),
        };
        let (first, second) = (first?, second?);
        if function == "Fn::Contains" { is_subset(&second, &first) } else { is_subset(&first, &second) }
    }
}

fn is_subset(members: &[Value], among: &[Value]) -> Option<bool> {
    let among: HashSet<_> = among.iter().map(Value::expose_text).collect();
    let members: Vec<_> = members.iter().map(Value::expose_text).collect();
    if members.iter().any(|member| member.is_some() && !among.contains(member)) {
        (!among.contains(&None)).then_some(false)
    } else {
        (!members.contains(&None)).then_some(true)
    }
}
