//! The top level of a template, and the names that its sections declare.

use super::source::TemplateTree;
use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::is_gap;
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;
use crate::syntax::{Entries, MapEntry, Node};

pub(crate) const SECTIONS: [&str; 11] = [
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

#[derive(Clone, Copy)]
pub(crate) struct Sections<'t> {
    pub parameters: &'t Entries,
    pub rules: &'t Entries,
    pub mappings: &'t Entries,
    pub conditions: &'t Entries,
    pub resources: &'t Entries,
    pub outputs: &'t Entries,
}

impl<'t> Sections<'t> {
    pub fn of(root: &'t Entries) -> Sections<'t> {
        let section = |name| root.get(name).and_then(Node::as_map).unwrap_or(Entries::EMPTY);
        Sections {
            parameters: section("Parameters"),
            rules: section("Rules"),
            mappings: section("Mappings"),
            conditions: section("Conditions"),
            resources: section("Resources"),
            outputs: section("Outputs"),
        }
    }

    /// Like `of`, but also checks the top level and the names.
    pub fn read(source: &'t TemplateTree<'_>, report: &mut DiagnosticList) -> Sections<'t> {
        let root = &*source.root;
        for entry in root.all() {
            if let Some(error) = section_fault(entry, report) {
                report.add(error.at(entry.key_span));
            }
        }
        if !source.is_open && root.get("Resources").is_none_or(Node::is_empty) {
            let error = Diagnostic::error("the template has no resources").of(Kind::NoResources);
            let span = root.entry("Resources").map(|entry| entry.key_span);
            report.add(error.at(span).with_hint("declare at least one under `Resources`"));
        }
        let sections = Sections::of(root);
        for (name, entries) in [
            ("Parameters", sections.parameters),
            ("Resources", sections.resources),
            ("Outputs", sections.outputs),
        ] {
            entries
                .all()
                .iter()
                .filter_map(|entry| name_fault(name, entry))
                .for_each(|error| report.add(error));
        }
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

fn section_fault(entry: &MapEntry, report: &mut DiagnosticList) -> Option<Diagnostic> {
    let (key, value) = (&*entry.key, &entry.value);
    let must_be = |what: &str| Some(Diagnostic::error(format!("`{key}` must be {what}")));
    match key {
        "Stacks" => {
            let error = Diagnostic::error("`Stacks` is a section of an app file, and not of a template");
            Some(
                error
                    .with_hint("deploy it with `belay app deploy`")
                    .of(Kind::UnknownSection { key: key.into() }),
            )
        }
        _ if !SECTIONS.contains(&key) => {
            let error = report.unknown_key(key, entry.key_span, "a template", &SECTIONS);
            Some(error.of(Kind::UnknownSection { key: clip(key).into() }))
        }
        _ if value.is_empty() => None,
        "AWSTemplateFormatVersion" if value.text() != Some(VERSION) => must_be(VERSION),
        "Description" if value.text().is_none() => must_be("a string"),
        "AWSTemplateFormatVersion" | "Description" => None,
        "Hooks" => Some(Diagnostic::unsupported("`Hooks`", "remove the section")),
        "Resources" if value.as_map().is_none() => {
            must_be("a map").map(|error| error.of(Kind::ResourceNotAMap { resource: String::new() }))
        }
        _ if value.as_map().is_none() => must_be("a map"),
        _ => None,
    }
}

fn name_fault(section: &'static str, entry: &MapEntry) -> Option<Diagnostic> {
    let name = &*entry.key;
    // The key of an app's stack is its name by default, and names have hyphens.
    let is_stack =
        entry.value.as_map().and_then(|keys| keys.get("Type")?.text()) == Some(crate::app_file::MEMBER_TYPE);
    let is_valid = (1..=255).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || (is_stack && byte == b'-'));
    (!is_valid && is_declaration(entry)).then(|| {
        Diagnostic::error(format!("{} is not a valid name in `{section}`", Quoted(name)))
            .of(Kind::BadName { section, name: clip(name).into() })
            .with_hint("use only the letters A to Z and a to z and the digits, at most 255 of them")
            .at(entry.key_span)
    })
}

/// Whether a section's entry declares something, rather than being a gap that a transform left.
pub(super) fn is_declaration(entry: &MapEntry) -> bool {
    !is_gap(&entry.key)
}
