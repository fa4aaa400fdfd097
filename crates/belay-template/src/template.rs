//! A parsed template.

use std::fmt;
use std::sync::Arc;

use crate::arguments::Arguments;
use crate::bind::{self, BindState, Binding, TemplateTree};
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::limits::MAX_RESOURCES;
use crate::outline::Outline;
use crate::parameter;
use crate::report::DiagnosticList;
use crate::syntax::{self, Data, Entries, Node};
use crate::transform;

#[derive(Clone)]
pub struct Template {
    text: String,
    root: Arc<Entries>,
    /// The faults found in parsing, which come out of every `bind`.
    report: DiagnosticList,
}

impl Template {
    /// Takes JSON or YAML, told by content. Fails only when there is no tree to go on with. Every
    /// other fault comes out of [`Template::bind`], so that users get all errors at once.
    pub fn parse(text: &str) -> Result<Template, Vec<Diagnostic>> {
        let (root, report) = syntax::read(text)?;
        let Data::Map(root) = root.data else {
            let message = if root.is_null() { "the template is empty" } else { "the template is not a map" };
            let hint = "a template is a JSON or YAML map with a `Resources` section";
            return Err(vec![Diagnostic::error(message).of(Kind::UnsupportedStructure).with_hint(hint)]);
        };
        let count = root.get("Resources").and_then(Node::as_map).map_or(0, |map| map.all().len());
        if count > MAX_RESOURCES {
            let message =
                format!("the template has {count} resources, more than the limit of {MAX_RESOURCES}");
            return Err(vec![Diagnostic::over_limit(message).with_hint("split it into several stacks")]);
        }
        Ok(Template { text: text.to_owned(), root, report })
    }

    /// Takes an app file.
    pub fn parse_app(text: &str) -> Result<Template, Vec<Diagnostic>> {
        let (root, mut report) = syntax::read(text)?;
        let root = crate::app_file::as_template(root.as_map().unwrap_or(Entries::EMPTY), &mut report);
        Ok(Template { text: text.to_owned(), root: Arc::new(root.map_err(|error| vec![*error])?), report })
    }

    /// Whether the text is an app file's, and no template's.
    pub fn is_app_file(&self) -> bool {
        self.root.get("Stacks").is_some() && self.root.get("Resources").is_none()
    }

    pub fn description(&self) -> Option<&str> {
        self.root.get("Description")?.source_text()
    }

    /// As JSON, with short tags written out, and secrets in clear.
    pub fn to_json(&self) -> serde_json::Value {
        self.root.all().iter().map(|entry| (&*entry.key, entry.value.to_json())).collect()
    }

    pub fn outline(&self) -> Outline {
        Outline::of(&self.root)
    }

    /// Whether the text itself holds a secret: the `Default` or `AllowedValues` of a `NoEcho` parameter.
    pub fn text_holds_secret(&self) -> bool {
        !self.secret_spans().is_empty()
    }

    /// Where those secrets are, in source order, so that snippets can mask them.
    pub fn secret_spans(&self) -> Vec<Span> {
        let sections = self.root.with_repeats().iter().filter(|section| &*section.key == "Parameters");
        let declarations =
            sections.filter_map(|section| section.value.as_map()).flat_map(Entries::with_repeats);
        let mut spans: Vec<Span> =
            declarations.flat_map(|entry| parameter::secret_spans(&entry.value)).collect();
        spans.sort_unstable();
        spans.dedup();
        spans
    }

    pub fn bind(&self, arguments: &Arguments) -> Binding {
        let root = Arc::clone(&self.root);
        let written = TemplateTree { text: &self.text, root, has_extensions: false, is_open: false };
        let mut findings = BindState::new(self.report.clone());
        let expanded = transform::expand(&written, arguments, &mut findings);
        let binding = bind::bind(expanded.as_ref().unwrap_or(&written), arguments, findings);
        Binding { processed: expanded.map(|source| transform::processed(&source, arguments)), ..binding }
    }

    /// The span nearest to a path such as `["Resources", "Queue", "Properties", "Tags", "0"]`: a
    /// scalar's own, or the key of a list or map. It stops where the text no longer has the path's shape.
    pub fn span_of(&self, path: &[&str]) -> Option<Span> {
        let (section, path) = path.split_first()?;
        let entry = self.root.entry(section)?;
        let (mut node, mut span) = (&entry.value, entry.place());
        for (depth, step) in path.iter().enumerate() {
            let next = match &node.data {
                Data::Map(map) if depth == 0 && *section == "Resources" && map.entry(step).is_none() => {
                    return Some(map.origin_of(step).map_or(span, |entry| entry.key_span));
                }
                Data::Map(map) => map.entry(step).map(|entry| (&entry.value, entry.place())),
                Data::List(items) => item(items, step).map(|item| (item, item.span)),
                _ => None,
            };
            let Some(next) = next else { break };
            (node, span) = next;
        }
        Some(span)
    }
}

/// An earlier item that binding may have dropped would make the index point at the wrong one.
fn item<'a>(items: &'a [Node], index: &str) -> Option<&'a Node> {
    const INSPECTED: usize = 256;
    let index: usize = index.parse().ok()?;
    let mut calls = items.iter().take(index.min(INSPECTED)).filter_map(Node::as_single);
    let is_shifted = calls.any(|call| &*call.key == "Fn::If" || call.value.text() == Some("AWS::NoValue"));
    items.get(index).filter(|_| !is_shifted)
}

/// Shows nothing of the text, which may hold secrets.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").finish_non_exhaustive()
    }
}
