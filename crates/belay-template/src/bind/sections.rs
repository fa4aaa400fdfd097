//! The top level of a template, and the names that its sections declare.

use crate::diagnostic::{Diagnostic, Kind, Quoted, clip};
use crate::report::Report;
use crate::syntax::{Entries, Entry, Node};

const SECTIONS: [&str; 11] = [
    "AWSTemplateFormatVersion",
    "Description",
    "Metadata",
    "Parameters",
    "Rules",
    "Mappings",
    "Conditions",
    "Transform",
    "Resources",
    "Outputs",
    "Hooks",
];
const VERSION: &str = "2010-09-09";
const EXPAND: &str = "write out what it would produce";

#[derive(Clone, Copy)]
pub(super) struct Sections<'t> {
    pub parameters: &'t Entries,
    pub mappings: &'t Entries,
    pub conditions: &'t Entries,
    pub resources: &'t Entries,
    pub outputs: &'t Entries,
}

impl<'t> Sections<'t> {
    pub fn read(root: &'t Entries, report: &mut Report) -> Sections<'t> {
        for entry in root.all() {
            if let Some(error) = section_fault(entry, report) {
                report.add(error.at(entry.key_span));
            }
        }
        if root.get("Resources").is_none_or(Node::is_empty) {
            let error = Diagnostic::error("the template has no resources").of(Kind::NoResources);
            let span = root.entry("Resources").map(|entry| entry.key_span);
            report.add(error.at(span).with_hint("declare at least one under `Resources`"));
        }
        let mut section = |name| {
            let entries = root.get(name).and_then(Node::as_map).unwrap_or(Entries::EMPTY);
            entries
                .all()
                .iter()
                .filter_map(|entry| name_fault(name, entry))
                .for_each(|error| report.add(error));
            entries
        };
        let sections = Sections {
            parameters: section("Parameters"),
            mappings: section("Mappings"),
            conditions: section("Conditions"),
            resources: section("Resources"),
            outputs: section("Outputs"),
        };
        for parameter in sections.parameters.all() {
            if let Some(resource) = sections.resources.entry(&parameter.key) {
                let message = format!("{} names both a resource and a parameter", Quoted(&parameter.key));
                let error =
                    Diagnostic::error(message).at(resource.key_span).with_hint("rename one of the two");
                report.add(error.and(parameter.key_span, "the parameter"));
            }
        }
        sections
    }
}

fn section_fault(entry: &Entry, report: &mut Report) -> Option<Diagnostic> {
    let (key, value) = (&*entry.key, &entry.value);
    let must_be = |what: &str| Some(Diagnostic::error(format!("`{key}` must be {what}")));
    match key {
        _ if !SECTIONS.contains(&key) => macro_fault(key).or_else(|| {
            let error = report.unknown_key(key, entry.key_span, "a template", &SECTIONS);
            Some(error.of(Kind::UnknownSection { key: clip(key).into() }))
        }),
        _ if value.is_empty() => None,
        "AWSTemplateFormatVersion" if value.text() != Some(VERSION) => must_be(VERSION),
        "Description" if value.text().is_none() => must_be("a string"),
        "AWSTemplateFormatVersion" | "Description" => None,
        "Transform" => Some(Diagnostic::unsupported("`Transform`", EXPAND)),
        "Rules" | "Hooks" => Some(Diagnostic::unsupported(&format!("`{key}`"), "remove the section")),
        _ if value.as_map().is_none() => must_be("a map"),
        _ => None,
    }
}

fn name_fault(section: &'static str, entry: &Entry) -> Option<Diagnostic> {
    let name = &*entry.key;
    let is_valid = matches!(section, "Mappings" | "Conditions")
        || ((1..=255).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let error = macro_fault(name).or_else(|| {
        (!is_valid).then(|| {
            Diagnostic::error(format!("{} is not a valid name in `{section}`", Quoted(name)))
                .of(Kind::BadName { section, name: clip(name).into() })
                .with_hint("use only the letters A to Z and a to z and the digits, at most 255 of them")
        })
    });
    error.map(|error| error.at(entry.key_span))
}

/// The refusal of a key that stands for other keys, and so may appear in any map.
pub(super) fn macro_fault(key: &str) -> Option<Diagnostic> {
    let name = ["Fn::Transform", "Fn::ForEach"].into_iter().find(|name| key.starts_with(name))?;
    Some(Diagnostic::unsupported(&format!("`{name}`"), EXPAND))
}

/// Whether a section's entry declares something. The others have been refused already.
pub(super) fn is_declaration(entry: &Entry) -> bool {
    macro_fault(&entry.key).is_none()
}
