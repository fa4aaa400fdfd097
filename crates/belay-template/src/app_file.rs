//! An app file, read as the template whose resources are its stacks.

use crate::bound_template::VERIFY;
use crate::diagnostic::{Diagnostic, Span};
use crate::quoted::Quoted;
use crate::report::DiagnosticList;
use crate::syntax::{Data, Entries, MapEntry, Node};

/// The type of the resource that stands for one stack of an app.
pub const MEMBER_TYPE: &str = "Belay::App::Stack";

const SECTIONS: [&str; 8] =
    ["Description", "Parameters", "Rules", "Mappings", "Conditions", "Stacks", "Outputs", "Verify"];
const KEYS: [&str; 9] =
    ["Source", "Name", "Parameters", "Tags", "Region", "RoleArn", "Condition", "DependsOn", "DeletionPolicy"];
/// The keys that a resource has beside its `Properties`.
const ATTRIBUTES: [&str; 3] = ["Condition", "DependsOn", "DeletionPolicy"];

/// Every node keeps its span, so that later faults point into the file.
pub(crate) fn as_template(root: &Entries, report: &mut DiagnosticList) -> Result<Entries, Box<Diagnostic>> {
    let Some(stacks) = root.get("Stacks").and_then(Node::as_map).filter(|stacks| !stacks.all().is_empty())
    else {
        let hint = match root.get("Resources") {
            Some(_) => "this is a template: deploy it with `belay deploy`, or name it as a stack's `Source`",
            None => "give it a `Stacks` map, in which each stack has a `Source`",
        };
        return Err(Box::new(Diagnostic::error("the app has no stacks").with_hint(hint)));
    };
    let mut sections = Vec::new();
    for section in root.with_repeats() {
        let span = section.key_span;
        match &*section.key {
            "Stacks" => {
                let resources = stacks.all().iter().map(|stack| resource(stack, report)).collect();
                sections.push(map("Resources", span, resources));
            }
            "Verify" => {
                sections.push(map("Metadata", span, vec![MapEntry { key: VERIFY.into(), ..section.clone() }]))
            }
            key if SECTIONS.contains(&key) => sections.push(section.clone()),
            key => {
                let error = report.unknown_key(key, span, "an app file", &SECTIONS);
                report.add(error);
            }
        }
    }
    Ok(Entries::new(sections))
}

fn resource(stack: &MapEntry, report: &mut DiagnosticList) -> MapEntry {
    let (span, keys) = (stack.key_span, stack.value.as_map().unwrap_or(Entries::EMPTY));
    if stack.value.as_map().is_none() {
        report
            .add(Diagnostic::error(format!("{} must be a map with a `Source`", Quoted(&stack.key))).at(span));
    }
    let (mut attributes, mut properties) = (vec![text("Type", span, MEMBER_TYPE)], Vec::new());
    for entry in keys.all().iter().filter(|entry| !entry.value.is_null()) {
        match &*entry.key {
            key if ATTRIBUTES.contains(&key) => attributes.push(entry.clone()),
            key if KEYS.contains(&key) => properties.push(entry.clone()),
            key => {
                let error = report.unknown_key(key, entry.key_span, "a stack of an app", &KEYS);
                report.add(error);
            }
        }
    }
    attributes.push(map("Properties", span, properties));
    map(&stack.key, span, attributes)
}

fn map(key: &str, span: Span, entries: Vec<MapEntry>) -> MapEntry {
    MapEntry { key: key.into(), key_span: span, value: Node::map(Entries::new(entries), span) }
}

fn text(key: &str, span: Span, text: &str) -> MapEntry {
    MapEntry { key: key.into(), key_span: span, value: Node { span, data: Data::Text(text.into()) } }
}
