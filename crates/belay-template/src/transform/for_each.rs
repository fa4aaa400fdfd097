//! `Fn::ForEach`: a copy of a fragment for each item of a collection.

use std::sync::Arc;

use super::budget::ExpansionBudget;
use super::expander::{Expander, TreePosition};
use super::walk::collision;
use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::FOR_EACH;
use crate::report::DiagnosticList;
use crate::syntax::{Data, Entries, MapEntry, Node};

impl Expander<'_, '_> {
    /// The copies, each a map and expanded in turn.
    pub(super) fn for_each(&mut self, call: &MapEntry, place: TreePosition) -> Option<Vec<Node>> {
        if !self.source.has_extensions {
            self.fault(Diagnostic::needs_extensions(FOR_EACH), call.key_span);
            return None;
        }
        if !matches!(place.section, "Conditions" | "Resources" | "Outputs") {
            self.misplaced_loop(call);
            return None;
        }
        let Some((identifier, collection, fragment)) = parts(call) else {
            let message = "`Fn::ForEach::NAME` takes a list of three: an identifier, a list and a map";
            self.fault(
                Diagnostic::error(message).of(Kind::BadArguments { function: FOR_EACH }),
                call.key_span,
            );
            return None;
        };
        if self.budget.is_spent() {
            return None;
        }
        let items = self.scope.bind(place.section, call, place.reach, self.findings, |binder| {
            binder.early_names(collection, "the collection of `Fn::ForEach`")
        })?;
        let mut copies = Vec::new();
        for item in &items {
            let mut copier = Copier::new(identifier, item, &mut self.budget, &mut self.findings.report);
            let Some(copy) = copier.node(fragment) else {
                self.fault(ExpansionBudget::exceeded(), call.key_span);
                return None;
            };
            copies.push(self.node(&copy, place));
            if self.budget.is_spent() {
                return None;
            }
        }
        Some(copies)
    }

    pub(super) fn misplaced_loop(&mut self, call: &MapEntry) {
        let message = "`Fn::ForEach` can be used only in `Conditions`, `Resources` and `Outputs`";
        self.fault(Diagnostic::error(message), call.key_span);
    }
}

fn parts(call: &MapEntry) -> Option<(&str, &Node, &Node)> {
    let name = call.key.strip_prefix("Fn::ForEach::")?;
    let [identifier, collection, fragment] = call.value.as_list()? else { return None };
    let identifier = identifier.source_text()?;
    let is_valid = !name.is_empty() && !identifier.is_empty() && fragment.as_map().is_some();
    is_valid.then_some((identifier, collection, fragment))
}

/// Copies a fragment with one item in place of the identifier. `None` means that the budget is spent.
struct Copier<'a> {
    identifier: &'a str,
    item: &'a str,
    /// `${Identifier}` and `&{Identifier}`.
    marks: [String; 2],
    alphanumeric: String,
    budget: &'a mut ExpansionBudget,
    report: &'a mut DiagnosticList,
}

impl<'a> Copier<'a> {
    fn new(
        identifier: &'a str,
        item: &'a str,
        budget: &'a mut ExpansionBudget,
        report: &'a mut DiagnosticList,
    ) -> Self {
        let marks = ['$', '&'].map(|sign| format!("{sign}{{{identifier}}}"));
        let alphanumeric = item.chars().filter(char::is_ascii_alphanumeric).collect();
        Copier { identifier, item, marks, alphanumeric, budget, report }
    }

    fn node(&mut self, node: &Node) -> Option<Node> {
        let text = |text: Arc<str>| Node { span: node.span, data: Data::Text(text) };
        if let Some(call) = node.as_single() {
            match (&*call.key, call.value.source_text()) {
                ("Ref", Some(name)) if name == self.identifier => {
                    self.budget.spend(self.item.len())?;
                    return Some(text(self.item.into()));
                }
                // Plain text is also welcome where a function is not, as in `DependsOn`.
                ("Fn::Sub", Some(template)) => {
                    let filled = self.template(template)?;
                    if !filled.contains("${") {
                        return Some(text(filled));
                    }
                    let entry =
                        MapEntry { value: Node { span: call.value.span, ..text(filled) }, ..call.clone() };
                    return Some(Node::map(Entries::new(vec![entry]), node.span));
                }
                _ => {}
            }
        }
        self.budget.spend(0)?;
        Some(match &node.data {
            Data::List(items) => {
                Node::list(items.iter().map(|item| self.node(item)).collect::<Option<Vec<_>>>()?, node.span)
            }
            Data::Map(map) => Node::map(self.map(map)?, node.span),
            Data::Text(source) => text(self.fill(source, self.item)?),
            Data::Plain(source) if source.contains('{') => text(self.fill(source, self.item)?),
            _ => {
                self.budget.spend(node.source_text().map_or(0, str::len))?;
                node.clone()
            }
        })
    }

    fn map(&mut self, map: &Entries) -> Option<Entries> {
        let entries = map.all().iter().map(|entry| {
            Some(MapEntry {
                key: self.fill(&entry.key, self.item)?,
                key_span: entry.key_span,
                value: self.value(entry)?,
            })
        });
        let copy = Entries::new(entries.collect::<Option<_>>()?);
        for repeat in copy.repeats() {
            if let Some(first) = copy.entry(&repeat.key) {
                self.report.add(collision(first, repeat));
            }
        }
        Some(copy)
    }

    /// A variable of `Fn::Sub`, or an inner loop's identifier, hides ours if it has the same name.
    fn value(&mut self, entry: &MapEntry) -> Option<Node> {
        let items = match entry.value.as_list() {
            Some([template, variables]) if &*entry.key == "Fn::Sub" => {
                let is_hidden = variables.as_map().is_some_and(|map| map.get(self.identifier).is_some());
                let template = match template.source_text() {
                    Some(text) if !is_hidden => {
                        Node { span: template.span, data: Data::Text(self.template(text)?) }
                    }
                    _ => self.unchanged(template)?,
                };
                vec![template, self.node(variables)?]
            }
            Some([identifier, collection, fragment])
                if entry.key.starts_with(FOR_EACH) && identifier.source_text() == Some(self.identifier) =>
            {
                vec![identifier.clone(), self.node(collection)?, self.unchanged(fragment)?]
            }
            _ => return self.node(&entry.value),
        };
        Some(Node::list(items, entry.value.span))
    }

    fn unchanged(&mut self, node: &Node) -> Option<Node> {
        self.budget.spend(node.source_text().map_or(0, str::len))?;
        for item in node.as_list().unwrap_or_default() {
            self.unchanged(item)?;
        }
        for entry in node.as_map().unwrap_or(Entries::EMPTY).all() {
            self.budget.spend(entry.key.len())?;
            self.unchanged(&entry.value)?;
        }
        Some(node.clone())
    }

    /// An item is text, so `Fn::Sub` must not find a placeholder in it.
    fn template(&mut self, text: &str) -> Option<Arc<str>> {
        let item = if text.contains(&self.marks[0]) { self.item.replace("${", "${!") } else { String::new() };
        self.fill(text, &item)
    }

    fn fill(&mut self, text: &str, item: &str) -> Option<Arc<str>> {
        let [whole, stripped] = &self.marks;
        let count = text.matches(whole).count() + text.matches(stripped).count();
        self.budget.spend(text.len().saturating_add(count.saturating_mul(self.item.len())))?;
        Some(text.replace(stripped, &self.alphanumeric).replace(whole, item).into())
    }
}
