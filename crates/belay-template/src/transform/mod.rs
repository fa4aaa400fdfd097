//! Rewrites the tree before it is bound.
//!
//! 1. What cannot be expanded, for a fault or for want of a value, keeps its key as a *gap*.
//! 2. Every fault of a gap is reported here. Binding takes a gap as unknown, and reports no error that
//!    filling the gap might fix.
//! 3. What a macro has yet to be given is left out, since only its answer is judged.

mod budget;
mod calls;
mod expander;
mod for_each;
mod graft;
mod include;
mod macros;
mod processed;
mod walk;

use std::sync::Arc;

use crate::arguments::Arguments;
use crate::bind::{BindState, EarlyBinder, Reachability, SECTIONS, TemplateTree};
use crate::diagnostic::Diagnostic;
use crate::gap::{FOR_EACH, is_gap};
use crate::limits::MAX_RESOURCES;
use crate::syntax::{Entries, MapEntry, Node};
use budget::ExpansionBudget;
use calls::Transform;
use expander::{Expander, TreePosition};
pub(crate) use processed::processed;

/// The template after its transforms, if it has any.
pub(crate) fn expand<'a>(
    source: &TemplateTree<'a>,
    arguments: &'a Arguments,
    findings: &mut BindState,
) -> Option<TemplateTree<'a>> {
    let root = &source.root;
    let is_declared = root.get("Transform").is_some_and(|calls| !calls.is_empty());
    if !is_declared && !walk::holds_gap(root) {
        return None;
    }
    let scope = EarlyBinder::new(source.clone(), arguments);
    let (budget, source) = (ExpansionBudget::default(), source.clone());
    let mut expander = Expander {
        source,
        scope,
        budget,
        findings,
        defers_loops: false,
        feeds_macro: false,
        is_in_answer: false,
    };
    expander.run(root);
    expander.limit_resources();
    Some(expander.source)
}

impl Expander<'_, '_> {
    /// The snippets go first, and then the top-level list in its order. Only the transforms before its
    /// first macro are in force for the snippets.
    fn run(&mut self, root: &Entries) {
        let (calls, sections): (Vec<MapEntry>, Vec<MapEntry>) =
            root.all().iter().cloned().partition(|entry| &*entry.key == "Transform" || is_gap(&entry.key));
        self.source.root = Arc::new(Entries::new(sections));
        let mut transforms = Vec::new();
        for entry in calls.iter().filter(|entry| !entry.value.is_empty() || is_gap(&entry.key)) {
            if entry.key.starts_with(FOR_EACH) {
                self.misplaced_loop(entry);
                continue;
            }
            for call in entry.value.one_or_many() {
                match calls::read(call, entry, &mut self.findings.report) {
                    Some(transform) => transforms.push((transform, entry)),
                    None => self.source.is_open = true,
                }
            }
        }
        let mut rest = &transforms[..];
        loop {
            let next = rest.iter().position(|(transform, _)| matches!(transform, Transform::Macro(_)));
            let (own, later) = rest.split_at(next.unwrap_or(rest.len()));
            self.defers_loops = later.iter().any(|(it, _)| matches!(it, Transform::LanguageExtensions));
            self.feeds_macro = next.is_some();
            self.apply(own);
            let Some(((Transform::Macro(call), _), later)) = later.split_first() else { return };
            if !self.whole_template(call) {
                return self.keep_only_parameters();
            }
            (rest, self.is_in_answer) = (later, true);
        }
    }

    /// Applies the transforms that are belay's own, and expands every section.
    fn apply(&mut self, transforms: &[(Transform<'_>, &MapEntry)]) {
        let place =
            TreePosition { section: "Transform", depth: 1, reach: Reachability::Certain, is_included: false };
        self.source.has_extensions |=
            transforms.iter().any(|(it, _)| matches!(it, Transform::LanguageExtensions));
        self.scope.reread(self.source.clone());
        let mut sections = self.source.root.all().to_vec();
        for (transform, entry) in transforms {
            let Transform::Include(location) = transform else { continue };
            match self.document(location, entry, place) {
                Some(document) => self.add_sections(&mut sections, &document),
                None => self.source.is_open = true,
            }
        }
        self.source.root = Arc::new(Entries::new(sections));
        // Loops and locations may read mappings and conditions, so those go first.
        let first = ["Mappings", "Conditions"];
        let others = SECTIONS.into_iter().chain(["Globals"]).filter(|section| !first.contains(section));
        first.into_iter().chain(others).for_each(|section| self.section(section));
    }

    fn keep_only_parameters(&mut self) {
        let parameters = self.source.root.entry("Parameters").cloned();
        self.source.root = Arc::new(Entries::new(Vec::from_iter(parameters)));
        self.source.is_open = true;
    }

    /// A section that both have gets the entries of both, and the document's win.
    fn add_sections(&mut self, sections: &mut Vec<MapEntry>, document: &Node) {
        let Some(added) = document.as_map() else {
            self.source.is_open = true;
            return self.fault(include::not_a_map(), document.span);
        };
        for entry in added.all() {
            if matches!(&*entry.key, "Parameters" | "Transform") || is_gap(&entry.key) {
                let error = Diagnostic::error("an included document cannot add parameters or transforms");
                self.fault(error.with_hint("declare them in the template itself"), document.span);
                self.source.is_open = true;
                continue;
            }
            let own = sections.iter_mut().take(SECTIONS.len()).find(|own| own.key == entry.key);
            match own {
                Some(own) if own.value.is_empty() => own.value = entry.value.clone(),
                Some(own) => match (own.value.as_map(), entry.value.as_map()) {
                    (Some(old), Some(new)) => {
                        let entries = Entries::new([old.all(), new.all()].concat()).with_last_of_each();
                        own.value = Node::map(entries, own.value.span);
                    }
                    _ => self.findings.report.add(walk::collision(own, entry)),
                },
                None => sections.push(entry.clone()),
            }
        }
    }

    fn section(&mut self, section: &'static str) {
        let root = Arc::clone(&self.source.root);
        let Some(position) = root.position(section) else { return };
        let mut sections = root.all().to_vec();
        let value = &mut sections[position].value;
        if !walk::may_change(value) {
            return;
        }
        self.scope.reread(self.source.clone());
        *value = self.node(
            value,
            TreePosition { section, depth: 2, reach: Reachability::Certain, is_included: false },
        );
        self.source.root = Arc::new(Entries::new(sections));
    }

    fn limit_resources(&mut self) {
        let Some(entry) = self.source.root.entry("Resources") else { return };
        let count = entry.value.as_map().map_or(0, |map| map.all().len());
        if count > MAX_RESOURCES {
            let message =
                format!("transforms give {count} resources, more than the limit of {MAX_RESOURCES}");
            self.fault(
                Diagnostic::over_limit(message).with_hint("split it into several stacks"),
                entry.key_span,
            );
        }
    }
}
