//! Finds each `Fn::Transform` and `Fn::ForEach`, and replaces it with its result.

use super::calls::{self, Transform};
use super::expander::{Expander, TreePosition};
use super::include;
use crate::bind::Reachability;
use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::{TRANSFORM, is_gap};
use crate::quoted::{Quoted, clip};
use crate::syntax::{Data, Entries, MapEntry, Node};

pub(super) fn holds_gap(map: &Entries) -> bool {
    map.all().iter().any(|entry| is_gap(&entry.key) || may_change(&entry.value))
}

pub(super) fn may_change(node: &Node) -> bool {
    match &node.data {
        Data::List(items) => items.iter().any(may_change),
        Data::Map(map) => holds_gap(map),
        _ => false,
    }
}

impl Expander<'_, '_> {
    pub(super) fn node(&mut self, node: &Node, mut place: TreePosition) -> Node {
        match &node.data {
            _ if !may_change(node) => node.clone(),
            Data::List(items) => {
                Node::list(items.iter().map(|item| self.node(item, place.inside())), node.span)
            }
            Data::Map(map) => {
                if place.depth == 3
                    && !self.feeds_macro
                    && matches!(place.section, "Resources" | "Outputs")
                    && let Some(name) = map.get("Condition")
                {
                    place = place.guarded(self.scope.condition(name), Reachability::IfPresent);
                }
                self.map(map, node, place)
            }
            _ => node.clone(),
        }
    }

    fn map(&mut self, map: &Entries, node: &Node, place: TreePosition) -> Node {
        let mut entries = Vec::new();
        for entry in map.all().iter().filter(|entry| &*entry.key != TRANSFORM) {
            if !is_gap(&entry.key) {
                entries.push(MapEntry { value: self.value(entry, place.inside()), ..entry.clone() });
                continue;
            }
            let is_due = self.source.has_extensions || !self.defers_loops;
            match is_due.then(|| self.for_each(entry, place)).flatten() {
                Some(copies) => {
                    entries.extend(copies.iter().filter_map(Node::as_map).flat_map(Entries::all).cloned());
                }
                None => entries.push(entry.clone()),
            }
        }
        let own = Node::map(self.merge(entries), node.span);
        match map.entry(TRANSFORM) {
            Some(entry) => self.snippets(entry, own, place),
            None => own,
        }
    }

    fn value(&mut self, entry: &MapEntry, place: TreePosition) -> Node {
        let ("Fn::If", Some([name, if_true, if_false])) = (&*entry.key, entry.value.as_list()) else {
            return self.node(&entry.value, place);
        };
        let (truth, feeds_macro) = (self.scope.condition(name), self.feeds_macro);
        let branch = |truth: Option<bool>| {
            place.inside().guarded(feeds_macro.then_some(true).or(truth), Reachability::IfTaken)
        };
        let items = [
            self.node(name, place.inside()),
            self.node(if_true, branch(truth)),
            self.node(if_false, branch(truth.map(|truth| !truth))),
        ];
        Node::list(items, entry.value.span)
    }

    /// What the transforms of an `Fn::Transform` make of the map that holds it, each of the last one's result.
    fn snippets(&mut self, entry: &MapEntry, mut fragment: Node, place: TreePosition) -> Node {
        let gap = |beside: &[MapEntry], span| {
            Node::map(Entries::new([beside, std::slice::from_ref(entry)].concat()), span)
        };
        let mut is_whole = true;
        // Every include is tried even if one fails, so that all their lookups are made in one round.
        for call in entry.value.one_or_many() {
            let result = match calls::read(call, entry, &mut self.findings.report) {
                Some(Transform::Include(location)) => self.included(location, entry, &fragment, place),
                Some(Transform::Macro(call)) => {
                    match is_whole.then(|| self.snippet(&call, &fragment, place)).flatten() {
                        None => return gap(&[], fragment.span),
                        answer => answer,
                    }
                }
                Some(Transform::LanguageExtensions) | None => None,
            };
            is_whole &= result.is_some();
            fragment = result.unwrap_or(fragment);
        }
        if is_whole { fragment } else { gap(fragment.as_map().map_or(&[], Entries::all), fragment.span) }
    }

    /// `fragment` with the document's entries, which win over its own.
    fn included(
        &mut self,
        location: &Node,
        entry: &MapEntry,
        fragment: &Node,
        place: TreePosition,
    ) -> Option<Node> {
        let document = self.document(location, entry, place)?;
        let document = self.node(&document, TreePosition { is_included: true, ..place });
        if fragment.is_empty() {
            return Some(document);
        }
        let Some((own, added)) = fragment.as_map().zip(document.as_map()) else {
            self.fault(include::not_a_map(), entry.key_span);
            return None;
        };
        Some(Node::map(Entries::new([own.all(), added.all()].concat()).with_last_of_each(), fragment.span))
    }

    fn merge(&mut self, entries: Vec<MapEntry>) -> Entries {
        let merged = Entries::new(entries);
        for repeat in merged.repeats().iter().filter(|repeat| !is_gap(&repeat.key)) {
            if let Some(first) = merged.entry(&repeat.key) {
                self.findings.report.add(collision(first, repeat));
            }
        }
        merged
    }
}

pub(super) fn collision(first: &MapEntry, repeat: &MapEntry) -> Diagnostic {
    let error = Diagnostic::error(format!("a transform gives a duplicate key {}", Quoted(&repeat.key)))
        .of(Kind::DuplicateKey { key: clip(&repeat.key).into() })
        .at(repeat.key_span)
        .with_hint(
            "rename one of the two; a key in a loop needs the loop's identifier, as in `Queue${Name}`",
        );
    if first.key_span == repeat.key_span { error } else { error.and(first.key_span, "first given here") }
}
