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
        for entry in map.all() {
            if !is_gap(&entry.key) {
                entries.push(MapEntry { value: self.value(entry, place.inside()), ..entry.clone() });
                continue;
            }
            let parts = if &*entry.key == TRANSFORM {
                self.snippets(entry, place)
            } else {
                self.for_each(entry, place)
            };
            match parts.as_deref() {
                Some([only]) if map.all().len() == 1 => return only.clone(),
                Some(parts) if parts.iter().all(|part| part.as_map().is_some()) => {
                    entries.extend(parts.iter().filter_map(Node::as_map).flat_map(Entries::all).cloned());
                }
                Some(_) => {
                    self.fault(include::not_a_map(), entry.key_span);
                    entries.push(entry.clone());
                }
                None => entries.push(entry.clone()),
            }
        }
        Node::map(self.merge(entries), node.span)
    }

    fn value(&mut self, entry: &MapEntry, place: TreePosition) -> Node {
        let ("Fn::If", Some([name, if_true, if_false])) = (&*entry.key, entry.value.as_list()) else {
            return self.node(&entry.value, place);
        };
        let truth = self.scope.condition(name);
        let branch = |truth| place.inside().guarded(truth, Reachability::IfTaken);
        let items = [
            self.node(name, place.inside()),
            self.node(if_true, branch(truth)),
            self.node(if_false, branch(truth.map(|truth| !truth))),
        ];
        Node::list(items, entry.value.span)
    }

    /// What each transform of an `Fn::Transform` gives.
    fn snippets(&mut self, entry: &MapEntry, place: TreePosition) -> Option<Vec<Node>> {
        let snippet = |call| match calls::read(call, entry, &mut self.findings.report)? {
            Transform::Include(location) => {
                let document = self.document(location, entry, place)?;
                Some(self.node(&document, TreePosition { is_included: true, ..place }))
            }
            Transform::LanguageExtensions => None,
        };
        // Every transform is tried even if one fails, so that all their lookups are made in one round.
        let snippets: Vec<Option<Node>> = entry.value.one_or_many().iter().map(snippet).collect();
        snippets.into_iter().collect()
    }

    pub(super) fn merge(&mut self, entries: Vec<MapEntry>) -> Entries {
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
