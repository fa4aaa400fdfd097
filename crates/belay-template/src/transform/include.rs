//! `AWS::Include`. A span can only name the template's own text, so every span of an included document points
//! at the call.

use super::budget::ExpansionBudget;
use super::expander::{Expander, TreePosition};
use crate::diagnostic::{Diagnostic, Span};
use crate::limits::MAX_DEPTH;
use crate::question::Question;
use crate::quoted::Quoted;
use crate::syntax::{self, Data, Entries, MapEntry, Node};

pub(super) fn not_a_map() -> Diagnostic {
    Diagnostic::error("a document that is included beside other keys must be a map")
}

impl Expander<'_, '_> {
    /// The tree of the document at `location`, which `call` includes.
    pub(super) fn document(&mut self, location: &Node, call: &MapEntry, place: TreePosition) -> Option<Node> {
        let span = call.key_span;
        if place.is_included || place.section == "Parameters" {
            let outer = if place.is_included { "an included document" } else { "`Parameters`" };
            let error = Diagnostic::error(format!("`AWS::Include` cannot be used in {outer}"));
            self.fault(error.with_hint("write that part out"), span);
            return None;
        }
        let (location, answer) =
            self.scope.bind(place.section, call, place.reach, self.findings, |binder| {
                let location = binder.early_name(location, "the `Location` of `AWS::Include`")?;
                let answer = binder.ask(Question::Document(location.clone()), span).known();
                Some((location, answer))
            })?;
        if answer.has_secret() {
            let message = format!("{} is secret, and the keys of a template cannot be", Quoted(&location));
            self.fault(Diagnostic::error(message).with_hint("include a document that is not secret"), span);
            return None;
        }
        let text = answer.expose_text().filter(|_| !self.budget.is_spent())?;
        let (root, diagnostics) = match syntax::read(&text) {
            Ok((root, report)) => (Some(root), report.finish()),
            Err(errors) => (None, errors),
        };
        let mut line = (0, 1);
        for diagnostic in diagnostics {
            // The diagnostics come in source order, so the text is counted through once.
            let start = diagnostic.span.map_or(0, |span| span.start).max(line.0);
            line =
                (start, line.1 + text.get(line.0..start).map_or(0, |between| between.matches('\n').count()));
            let message = format!("in {}, line {}: {}", Quoted(&location), line.1, diagnostic.message);
            self.fault(Diagnostic { message, related: Vec::new(), ..diagnostic }, span);
        }
        let paid = self.budget.spend(text.len());
        let moved = paid.and_then(|()| relocate(root.as_ref()?, span, &mut self.budget));
        if self.budget.is_spent() {
            self.fault(ExpansionBudget::exceeded(), span);
        }
        let moved = moved?;
        if place.depth - 1 + depth(&moved) > MAX_DEPTH {
            let message =
                format!("{} is nested deeper here than the limit of {MAX_DEPTH}", Quoted(&location));
            self.fault(Diagnostic::over_limit(message), span);
            return None;
        }
        Some(moved)
    }
}

fn relocate(node: &Node, span: Span, budget: &mut ExpansionBudget) -> Option<Node> {
    budget.spend(node.source_text().map_or(0, str::len))?;
    Some(match &node.data {
        Data::List(items) => Node::list(
            items.iter().map(|item| relocate(item, span, budget)).collect::<Option<Vec<_>>>()?,
            span,
        ),
        Data::Map(map) => {
            let entries = map.all().iter().map(|entry| {
                budget.spend(entry.key.len())?;
                Some(MapEntry {
                    key: entry.key.clone(),
                    key_span: span,
                    value: relocate(&entry.value, span, budget)?,
                })
            });
            Node::map(Entries::new(entries.collect::<Option<_>>()?), span)
        }
        scalar => Node { span, data: scalar.clone() },
    })
}

pub(super) fn depth(node: &Node) -> usize {
    match &node.data {
        Data::List(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Data::Map(map) => 1 + map.all().iter().map(|entry| depth(&entry.value)).max().unwrap_or(0),
        _ => 0,
    }
}
