//! Reads a file of parameter values. Any value may be a secret, so no message quotes one.

use std::collections::BTreeMap;

use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;
use crate::spelling::nearest;
use crate::syntax::{self, Data, Entries, Node};

const CLI_KEYS: [&str; 4] = ["ParameterKey", "ParameterValue", "UsePreviousValue", "ResolvedValue"];
const PIPELINE_KEYS: [&str; 3] = ["Parameters", "Tags", "StackPolicy"];

/// Takes JSON or YAML: a plain map, CodePipeline's `{Parameters: {...}}`, or the AWS CLI's list of
/// `{ParameterKey, ParameterValue}` or of `Key=Value`. Scalars keep their source text, and lists are
/// joined by commas.
///
/// The spans of the errors index `text`, which may hold secrets: show their lines' numbers only.
pub fn parse_parameters(text: &str) -> Result<BTreeMap<String, String>, Vec<Diagnostic>> {
    // An empty file is more likely a failed export than a request for every default.
    if text.trim().is_empty() {
        return Err(vec![
            Diagnostic::error("the file is empty").with_hint("write `{}` to give no parameters"),
        ]);
    }
    let (root, report) = syntax::read(text)?;
    let mut file = ParameterFile { values: BTreeMap::new(), report };
    match root.as_map().filter(|map| is_pipeline(map)) {
        Some(map) => file.pipeline(map),
        None => file.parameters(&root),
    }
    let errors: Vec<_> = file.report.finish().into_iter().filter(Diagnostic::is_error).collect();
    if errors.is_empty() {
        Ok(file.values.into_iter().map(|(name, (_, value))| (name, value)).collect())
    } else {
        Err(errors)
    }
}

/// A parameter may itself be called `Parameters` or `Tags`, but its value never holds a map.
fn is_pipeline(map: &Entries) -> bool {
    let holds_map = |node: &Node| node.one_or_many().iter().any(|item| item.as_map().is_some());
    PIPELINE_KEYS.into_iter().filter_map(|key| map.get(key)).any(holds_map)
}

struct ParameterFile {
    values: BTreeMap<String, (Span, String)>,
    report: DiagnosticList,
}

impl ParameterFile {
    fn pipeline(&mut self, map: &Entries) {
        for entry in map.all() {
            let error = match &*entry.key {
                "Parameters" => {
                    self.parameters(&entry.value);
                    continue;
                }
                "Tags" | "StackPolicy" if entry.value.is_empty() => continue,
                key @ ("Tags" | "StackPolicy") => Diagnostic::unsupported(
                    &format!("`{key}` in a parameters file"),
                    "remove it from the file",
                ),
                key => self.report.unknown_key(key, entry.key_span, "a parameters file", &PIPELINE_KEYS),
            };
            self.report.add(error.at(entry.key_span));
        }
    }

    fn parameters(&mut self, node: &Node) {
        match &node.data {
            Data::Null => {}
            Data::Map(map) => {
                map.all().iter().for_each(|entry| self.node(&entry.key, entry.key_span, &entry.value))
            }
            Data::List(items) => items.iter().for_each(|item| self.item(item)),
            _ => self.report.add(
                Diagnostic::error("a parameters file must hold a map or a list, in JSON or YAML")
                    .at(node.span)
                    .with_hint("write each parameter on a line as `Key: Value`"),
            ),
        }
    }

    fn item(&mut self, item: &Node) {
        if let Some((name, value)) = item.source_text().and_then(|text| text.split_once('=')) {
            return self.insert(name, item.span, value.to_owned());
        }
        let keys = item.as_map().unwrap_or(Entries::EMPTY);
        let Some((name, span)) =
            keys.get("ParameterKey").and_then(|key| Some((key.source_text()?, key.span)))
        else {
            let message = "each item must be `Key=Value`, or a map with `ParameterKey` and `ParameterValue`";
            return self.report.add(Diagnostic::error(message).at(item.span));
        };
        // An unquoted comma turns the rest of a value into a key, so the key is not quoted either.
        for entry in keys.all().iter().filter(|entry| !CLI_KEYS.contains(&&*entry.key)) {
            let error = Diagnostic::error(format!("the item for {} has an unknown key", Quoted(name)));
            self.report.add(error.at(entry.key_span).suggesting(nearest(&entry.key, CLI_KEYS)));
        }
        let is_set = |node: &&Node| !node.text().is_some_and(|text| text.eq_ignore_ascii_case("false"));
        if let Some(flag) = keys.filled("UsePreviousValue").filter(is_set) {
            let hint = format!("give {} a `ParameterValue` instead", Quoted(name));
            return self.report.add(Diagnostic::unsupported("`UsePreviousValue`", &hint).at(flag.span));
        }
        match keys.get("ParameterValue") {
            Some(value) => self.node(name, span, value),
            None => self
                .report
                .add(Diagnostic::error(format!("{} has no `ParameterValue`", Quoted(name))).at(span)),
        }
    }

    fn node(&mut self, name: &str, span: Span, value: &Node) {
        match value.one_or_many().iter().map(Node::source_text).collect::<Option<Vec<_>>>() {
            Some(items) => self.insert(name, span, items.join(",")),
            None => self.report.add(
                Diagnostic::error(format!(
                    "the value of {} must be a string or a list of strings",
                    Quoted(name)
                ))
                .at(span)
                .with_hint("put it in quotes; an empty value is written \"\""),
            ),
        }
    }

    fn insert(&mut self, name: &str, span: Span, value: String) {
        if let Some((first, _)) = self.values.insert(name.to_owned(), (span, value)) {
            let error = Diagnostic::error(format!("parameter {} is given twice", Quoted(name)));
            let kind = Kind::DuplicateKey { key: clip(name).into() };
            self.report.add(error.of(kind).at(span).and(first, "also given here"));
        }
    }
}
