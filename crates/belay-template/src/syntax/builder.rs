//! Builds the tree from either reader's events, and holds it to the limits.

use std::collections::HashMap;
use std::sync::Arc;

use super::tree::{Data, Entries, MapEntry, Node};
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::limits::{MAX_ALIASED_NODES, MAX_BYTES, MAX_DEPTH, MAX_NODES};
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;

/// An error leaves no tree to go on with.
pub(super) type BuildResult = Result<(), Box<Diagnostic>>;

/// What YAML may write in front of a node.
#[derive(Default)]
pub(super) struct NodePrefix {
    pub anchor: Option<usize>,
    /// The key that a short tag stands for.
    pub function: Option<String>,
}

/// What a node would amount to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct OpenCollection {
    is_map: bool,
    start: Span,
    marks: NodePrefix,
    /// For a map, keys and values in turn.
    children: Vec<Node>,
    size: Size,
}

#[derive(Default)]
pub(super) struct Builder {
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, (Node, Size)>,
    written: usize,
    aliased: Size,
    root: Option<Node>,
    pub report: DiagnosticList,
}

pub(super) fn too_deep(span: Span) -> Box<Diagnostic> {
    let message = format!("lists, maps and functions are nested deeper than the limit of {MAX_DEPTH}");
    Diagnostic::over_limit(message).at(span).into()
}

impl Builder {
    pub fn scalar(&mut self, data: Data, span: Span, marks: NodePrefix) -> BuildResult {
        let node = Node { span, data };
        let size = Size { nodes: 1, bytes: node.source_text().map_or(0, str::len), depth: 0 };
        self.complete(node, size, marks)
    }

    pub fn open(&mut self, is_map: bool, start: Span, marks: NodePrefix) -> BuildResult {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep(start));
        }
        let size = Size { nodes: 1, bytes: 0, depth: 1 };
        self.open.push(OpenCollection { is_map, start, marks, children: Vec::new(), size });
        Ok(())
    }

    /// `bracket` is where the closing bracket ends, if there is one.
    pub fn close(&mut self, bracket: Option<usize>) -> BuildResult {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let last = open.children.iter().map(|child| child.span.end).max();
        let span = Span { start: open.start.start, end: bracket.or(last).unwrap_or(0).max(open.start.end) };
        let data = if open.is_map {
            Data::Map(Arc::new(self.entries(open.children)))
        } else {
            Data::List(open.children.into())
        };
        self.complete(Node { span, data }, open.size, open.marks)
    }

    /// The node keeps the anchor's spans, since that is where its text is.
    pub fn alias(&mut self, anchor: usize, span: Span) -> BuildResult {
        let Some((node, size)) = self.anchors.get(&anchor).cloned() else {
            let error = Diagnostic::error("this alias stands inside the value that it names");
            return Err(error.of(Kind::MalformedYaml).at(span).into());
        };
        self.aliased.nodes += size.nodes;
        self.aliased.bytes += size.bytes;
        if self.aliased.nodes > MAX_ALIASED_NODES || self.aliased.bytes > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            let message = format!("aliases expand past the limit of {MAX_ALIASED_NODES} values or {mib} MiB");
            return Err(Diagnostic::over_limit(message).at(span).into());
        }
        self.attach(node, size, span)
    }

    /// An empty text gives a null.
    pub fn finish(self) -> (Node, DiagnosticList) {
        (self.root.unwrap_or(Node { span: Span { start: 0, end: 0 }, data: Data::Null }), self.report)
    }

    fn complete(&mut self, mut node: Node, mut size: Size, marks: NodePrefix) -> BuildResult {
        let span = node.span;
        self.written += 1;
        if self.written > MAX_NODES {
            let message = format!("the file holds more than the limit of {MAX_NODES} keys and values");
            return Err(Diagnostic::over_limit(message).at(span).into());
        }
        if let Some(function) = marks.function {
            size = Size { nodes: size.nodes + 2, bytes: size.bytes + function.len(), depth: size.depth + 1 };
            let entry = MapEntry { key: function.into(), key_span: span, value: node };
            node = Node { span, data: Data::Map(Arc::new(Entries::new(vec![entry]))) };
        }
        if let Some(anchor) = marks.anchor {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        self.attach(node, size, span)
    }

    fn attach(&mut self, mut node: Node, size: Size, span: Span) -> BuildResult {
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(too_deep(span));
        }
        match self.open.last_mut() {
            Some(parent) => {
                // A value that was left out has no text, so errors about it point at its key.
                if let Some(key) = parent.children.last()
                    && parent.is_map
                    && parent.children.len() % 2 == 1
                    && node.is_null()
                {
                    node.span = key.span;
                }
                parent.children.push(node);
                parent.size.nodes += size.nodes;
                parent.size.bytes += size.bytes;
                parent.size.depth = parent.size.depth.max(size.depth + 1);
            }
            None if self.root.is_none() => self.root = Some(node),
            None if node.is_null() => {}
            None => {
                let error = Diagnostic::error("the file holds a second YAML document");
                let hint = "remove the `---` line before it, or give it a file of its own";
                return Err(error.of(Kind::MalformedYaml).at(span).with_hint(hint).into());
            }
        }
        Ok(())
    }

    fn entries(&mut self, children: Vec<Node>) -> Entries {
        let mut own = Vec::with_capacity(children.len() / 2);
        let mut merge: Option<MapEntry> = None;
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let is_merge = matches!(&key.data, Data::Plain(text) if &**text == "<<");
            let (Data::Bool(_, text) | Data::Plain(text) | Data::Text(text)) = key.data else {
                let hint = "quote text that starts with `{`, `[` or `!`, and a key such as `null`";
                self.report.add(Diagnostic::error("a key must be a string").at(key.span).with_hint(hint));
                continue;
            };
            let entry = MapEntry { key: text, key_span: key.span, value };
            match &merge {
                Some(first) if is_merge => self.report.add(duplicate(first, &entry)),
                None if is_merge => merge = Some(entry),
                _ => own.push(entry),
            }
        }
        let own = Entries::new(own).with_last_of_each();
        for earlier in own.repeats() {
            if let Some(last) = own.entry(&earlier.key) {
                let warning = duplicate(earlier, last).into_warning();
                self.report.add(warning.with_hint("the last one counts; remove or rename the other"));
            }
        }
        let Some(merge) = merge else { return own };
        let mut merged = own.with_repeats().to_vec();
        for source in merge.value.one_or_many() {
            match source.as_map() {
                Some(map) => merged.extend_from_slice(map.all()),
                None => self
                    .report
                    .add(Diagnostic::error("`<<` takes a map or a list of maps").at(merge.key_span)),
            }
        }
        Entries::new(merged)
    }
}

fn duplicate(first: &MapEntry, repeat: &MapEntry) -> Diagnostic {
    Diagnostic::error(format!("duplicate key {}", Quoted(&repeat.key)))
        .of(Kind::DuplicateKey { key: clip(&repeat.key).into() })
        .at(repeat.key_span)
        .and(first.key_span, "also given here")
        .with_hint("remove or rename one of the two")
}
