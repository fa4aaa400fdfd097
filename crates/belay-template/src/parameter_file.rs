//! Reads a file of parameter values. Any value may be a secret, so no message quotes one.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Diagnostic, Kind, Severity, Span};
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;
use crate::spelling::nearest;
use crate::syntax::{self, Data, Entries, Node};

const CLI_KEYS: [&str; 4] = ["ParameterKey", "ParameterValue", "UsePreviousValue", "ResolvedValue"];
/// CodePipeline's, and then Git sync's.
const SECTIONS: [&str; 6] = ["Parameters", "Tags", "StackPolicy", "parameters", "tags", TEMPLATE_PATH];
const TEMPLATE_PATH: &str = "template-file-path";

#[derive(Clone, Default)]
pub struct ParameterFile {
    pub values: BTreeMap<String, String>,
    /// The parameters that have `UsePreviousValue`.
    pub previous: BTreeSet<String>,
    pub tags: Option<BTreeMap<String, String>>,
    /// As JSON.
    pub stack_policy: Option<String>,
}

/// Takes `KEY=VALUE` lines, or JSON or YAML: a plain map, CodePipeline's or Git sync's file, or the AWS CLI's
/// list of `{ParameterKey, ParameterValue}` or of `Key=Value`. Scalars keep their source text, and lists are
/// joined by commas.
///
/// The spans of the errors index `text`, which may hold secrets: show their lines' numbers only.
pub fn parse_parameters(text: &str) -> Result<ParameterFile, Vec<Diagnostic>> {
    // An empty file is more likely a failed export than a request for every default.
    if text.trim().is_empty() {
        return Err(vec![
            Diagnostic::error("the file is empty").with_hint("write `{}` to give no parameters"),
        ]);
    }
    let mut reader = FileReader::default();
    if lines(text).next().is_some_and(|(line, _)| assignment(line).is_some()) {
        lines(text).for_each(|(line, span)| reader.line(line, span));
    } else {
        let root;
        (root, reader.report) = syntax::read(text)?;
        match root.as_map().filter(|map| has_sections(map)) {
            Some(map) => reader.sections(map),
            None => reader.parameters(&root),
        }
    }
    // A template may repeat a key, but here nobody would see the warning.
    let is_fault = |it: &Diagnostic| it.is_error() || matches!(it.kind, Kind::DuplicateKey { .. });
    let faults = reader.report.finish().into_iter().filter(is_fault);
    let errors: Vec<_> = faults.map(|fault| Diagnostic { severity: Severity::Error, ..fault }).collect();
    if errors.is_empty() { Ok(reader.file) } else { Err(errors) }
}

/// The lines that are neither empty nor comments.
fn lines(text: &str) -> impl Iterator<Item = (&str, Span)> {
    let spanned = text.split_inclusive('\n').scan(0, |start, line| {
        let span = Span { start: *start, end: *start + line.trim_end().len() };
        *start += line.len();
        Some((line.trim_start_matches('\u{FEFF}').trim(), span))
    });
    spanned.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']))
}

fn assignment(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.strip_prefix("export ").unwrap_or(text).split_once('=')?;
    let (name, value) = (name.trim(), value.trim());
    let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-'));
    let unquoted =
        |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote));
    is_name.then(|| (name, unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value)))
}

/// A parameter may itself be called `Parameters` or `Tags`, but its value never holds a map.
fn has_sections(map: &Entries) -> bool {
    let holds_map = |node: &Node| node.one_or_many().iter().any(|item| item.as_map().is_some());
    map.get(TEMPLATE_PATH).is_some() || SECTIONS.into_iter().filter_map(|key| map.get(key)).any(holds_map)
}

#[derive(Default)]
struct FileReader {
    file: ParameterFile,
    places: BTreeMap<String, Span>,
    report: DiagnosticList,
}

impl FileReader {
    fn line(&mut self, line: &str, span: Span) {
        // The AWS CLI is given such a file through the shell, which splits a line at its spaces.
        let words = shlex::split(line.strip_prefix("export ").unwrap_or(line)).unwrap_or_default();
        let several: Option<Vec<_>> =
            words.iter().map(|word| assignment(word).and(word.split_once('='))).collect();
        let has_hash = |text: &str| text.contains(" #") || text.contains("\t#");
        match several.filter(|pairs| pairs.len() > 1).or_else(|| assignment(line).map(|only| vec![only])) {
            Some(pairs) if pairs.len() == 1 && has_hash(line) && !words.iter().any(|word| has_hash(word)) => {
                let message = "the `#` may start a comment or be part of the value: move the comment to a line of its own, or quote the value";
                self.report.add(Diagnostic::error(message).at(span));
            }
            Some(pairs) => {
                pairs.into_iter().for_each(|(name, value)| self.insert(name, span, value.to_owned()))
            }
            None => self.report.add(Diagnostic::error("this line is not `KEY=VALUE`").at(span)),
        }
    }

    fn sections(&mut self, map: &Entries) {
        for entry in map.all().iter().filter(|entry| !entry.value.is_empty()) {
            match &*entry.key {
                "Parameters" | "parameters" => self.parameters(&entry.value),
                "Tags" | "tags" => {
                    self.file.tags = tags(&entry.value);
                    if self.file.tags.is_none() {
                        self.report
                            .add(Diagnostic::error("the tags must be a map of strings").at(entry.key_span));
                    }
                }
                "StackPolicy" => self.file.stack_policy = Some(entry.value.to_json().to_string()),
                // The command names the template.
                TEMPLATE_PATH => {}
                key => {
                    let error = self.report.unknown_key(key, entry.key_span, "a parameters file", &SECTIONS);
                    self.report.add(error);
                }
            }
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
                Diagnostic::error(
                    "a parameters file must hold `KEY=VALUE` lines, or a map or a list in JSON or YAML",
                )
                .at(node.span)
                .with_hint("write each parameter on a line as `Key=Value`"),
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
        if keys.filled("UsePreviousValue").filter(is_set).is_some() {
            if keys.filled("ParameterValue").is_some_and(|value| value.text() != Some("")) {
                let message = format!("{} has both a `ParameterValue` and `UsePreviousValue`", Quoted(name));
                self.report.add(Diagnostic::error(message).at(span).with_hint("remove one of the two"));
            }
            self.file.previous.insert(name.to_owned());
            return;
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
        self.file.values.insert(name.to_owned(), value);
        if let Some(first) = self.places.insert(name.to_owned(), span) {
            let error = Diagnostic::error(format!("parameter {} is given twice", Quoted(name)));
            let kind = Kind::DuplicateKey { key: clip(name).into() };
            self.report.add(error.of(kind).at(span).and(first, "also given here"));
        }
    }
}

/// A map, or a list of `{Key, Value}`.
fn tags(node: &Node) -> Option<BTreeMap<String, String>> {
    let text = |node: &Node| node.source_text().map(String::from);
    let listed = |item: &Node| Some((text(item.as_map()?.get("Key")?)?, text(item.as_map()?.get("Value")?)?));
    match node.as_map() {
        Some(map) => {
            map.all().iter().map(|entry| Some((entry.key.to_string(), text(&entry.value)?))).collect()
        }
        None => node.as_list()?.iter().map(listed).collect(),
    }
}
