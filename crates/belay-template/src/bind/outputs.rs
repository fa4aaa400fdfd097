//! Binds what is evaluated after all resources: the outputs, and the checks.

use std::collections::HashMap;

use super::binder::{Binder, PathStep, Reachability};
use super::sections::is_declaration;
use crate::bound_template::{BoundOutput, VERIFY};
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::expr::Expr;
use crate::gap::has_gap;
use crate::quoted::{Quoted, clip};
use crate::syntax::{Entries, MapEntry, Node};
use crate::value::{MASK, Value};

const KEYS: [&str; 4] = ["Value", "Description", "Export", "Condition"];

/// For each export's name, where it was first given, and whether it is a secret there.
type Exports = HashMap<String, (Span, bool)>;

impl<'t> Binder<'t> {
    pub fn bind_outputs(&mut self) -> Vec<BoundOutput> {
        let mut exports = Exports::new();
        let entries = self.sections.outputs.all().iter().filter(|entry| is_declaration(entry));
        entries.filter_map(|entry| self.output(entry, &mut exports)).collect()
    }

    pub fn bind_verify(&mut self) -> Expr {
        let metadata = self.source.root.get("Metadata").and_then(Node::as_map);
        let Some(entry) = metadata.and_then(|metadata| metadata.entry(VERIFY)) else {
            return Expr::default();
        };
        self.enter("Metadata", &entry.key, Reachability::Certain);
        self.expression(&entry.value).unwrap_or_default()
    }

    fn output(&mut self, entry: &'t MapEntry, exports: &mut Exports) -> Option<BoundOutput> {
        let keys = entry.value.as_map().unwrap_or(Entries::EMPTY);
        self.enter("Outputs", &entry.key, Reachability::Certain);
        self.reach = self.presence(keys);
        for entry in keys.all().iter().filter(|entry| is_declaration(entry) && !KEYS.contains(&&*entry.key)) {
            let error = self.report.unknown_key(&entry.key, entry.key_span, "an output", &KEYS);
            self.report.add(error);
        }
        let description = keys.filled("Description").and_then(|node| {
            if node.source_text().is_none() {
                self.fault(
                    Diagnostic::error("an output's `Description` must be a plain string").at(node.span),
                );
            }
            node.source_text().map(str::to_owned)
        });
        let export_name = keys.entry("Export").and_then(|export| self.export(export, exports));
        let Some(value) = keys.entry("Value") else {
            if has_gap(keys) {
                self.is_partial |= self.reach != Reachability::Never;
                return None;
            }
            let error = Diagnostic::error(format!("{} must be a map with a `Value`", self.subject()));
            self.report.add(
                error.of(Kind::MissingOutputValue { output: clip(&entry.key).into() }).at(entry.key_span),
            );
            return None;
        };
        let value = self.string(value, "the value");
        (self.reach != Reachability::Never).then(|| BoundOutput {
            name: entry.key.to_string(),
            value,
            description,
            export_name,
        })
    }

    fn string(&mut self, entry: &'t MapEntry, role: &str) -> Expr {
        let (cause, hint) = match self.value_of(entry) {
            None => ("is `AWS::NoValue`", "give the output a `Condition` to leave it out"),
            Some(Expr::Value(Value::List(_) | Value::Map(_)) | Expr::List(_) | Expr::Map(_)) => {
                ("must be a string", "`Fn::Join` turns a list into one")
            }
            Some(expr) => return expr,
        };
        let error = Diagnostic::error(format!("{role} of {} {cause}", self.subject()));
        self.failure(error.at(entry.place()).with_hint(hint))
    }

    fn export(&mut self, export: &'t MapEntry, exports: &mut Exports) -> Option<Expr> {
        if export.value.as_map().is_some_and(has_gap) {
            return Some(Expr::UNKNOWN);
        }
        let Some(entry) = Node::as_single(&export.value).filter(|entry| &*entry.key == "Name") else {
            self.fault(Diagnostic::error("`Export` must be a map with just a `Name`").at(export.key_span));
            return None;
        };
        let name = self.under(PathStep::Key("Export"), |binder| binder.string(entry, "the export name"));
        let known = name.known();
        let Some(text) = known.expose_text().filter(|_| self.reach == Reachability::Certain) else {
            return Some(name);
        };
        let span = entry.place();
        if text.is_empty() {
            self.failure(
                Diagnostic::error(format!("the export name of {} is empty", self.subject())).at(span),
            );
        } else if let Some((first, was_secret)) = exports.insert(text.to_string(), (span, known.has_secret()))
        {
            let shown = if was_secret || known.has_secret() { MASK } else { clip(&text) };
            let error = Diagnostic::error(format!("two outputs are exported as {}", Quoted(shown)));
            self.failure(
                error.of(Kind::DuplicateExport { name: shown.into() }).at(span).and(first, "also here"),
            );
        }
        Some(name)
    }
}
