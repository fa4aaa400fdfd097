//! Orders resources or conditions, and names their cycles. Nothing here recurses.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::quoted::{Quoted, clip};
use crate::syntax::Entries;

/// The steps of a cycle that a message spells out.
const SHOWN_STEPS: usize = 8;

/// "Depends on the entry at position `to`."
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub to: usize,
    pub span: Span,
    /// The edge depends on an unknown condition, so it cannot prove a cycle.
    pub tentative: bool,
}

/// The positions of entries that each depend on those listed for it: dependencies first, ties by
/// position. Entries on or behind a cycle are left out.
pub fn dependency_order(dependencies: Vec<Vec<usize>>) -> Vec<usize> {
    let mut waiting: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut dependents = vec![Vec::new(); waiting.len()];
    for (from, needs) in dependencies.into_iter().enumerate() {
        needs.into_iter().for_each(|to| dependents[to].push(from));
    }
    let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|&at| waiting[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(waiting.len());
    while let Some(Reverse(next)) = ready.pop() {
        order.push(next);
        for &dependent in &dependents[next] {
            waiting[dependent] -= 1;
            if waiting[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    order
}

/// For each entry of a section, its edges.
pub(crate) struct Graph(Vec<Vec<Edge>>);

impl Graph {
    /// Keeps one edge between any two entries, and no tentative edge that lies on a cycle.
    pub fn new(mut edges: Vec<Vec<Edge>>) -> Graph {
        for edges in &mut edges {
            edges.sort_by_key(|edge| (edge.to, edge.tentative));
            edges.dedup_by_key(|edge| edge.to);
        }
        let mut graph = Graph(edges);
        if graph.0.iter().flatten().any(|edge| edge.tentative) {
            let (_, component) = graph.components();
            for (from, edges) in graph.0.iter_mut().enumerate() {
                edges.retain(|edge| !edge.tentative || component[from] != component[edge.to]);
            }
        }
        graph
    }

    pub fn edges(&self, from: usize) -> &[Edge] {
        &self.0[from]
    }

    pub fn order(&self) -> Vec<usize> {
        dependency_order(self.0.iter().map(|edges| edges.iter().map(|edge| edge.to).collect()).collect())
    }

    /// One error for each group of entries that depend on each other.
    pub fn cycles(&self, section: &'static str, entries: &Entries) -> Vec<Diagnostic> {
        let name = |position: usize| clip(&entries.all()[position].key);
        let (groups, component) = self.components();
        let describe = |members: Vec<usize>| {
            let start = *members.first()?;
            let steps = self.shortest_cycle(start, &component)?;
            let mut path: Vec<&str> = steps.iter().take(SHOWN_STEPS).map(|&(from, _)| name(from)).collect();
            let hidden = format!("... ({} more)", steps.len() - path.len());
            path.extend((steps.len() > path.len()).then_some(hidden.as_str()));
            path.push(name(start));
            let message =
                format!("circular dependency between {}: {}", section.to_lowercase(), path.join(" -> "));
            let members = members.into_iter().map(|member| name(member).to_owned()).collect();
            let error = Diagnostic::error(message)
                .of(Kind::Cycle { section, members })
                .at(steps.first()?.1.span)
                .with_hint("each needs the next to come first, so remove one of these references");
            Some(steps.iter().take(SHOWN_STEPS).skip(1).fold(error, |error, &(from, edge)| {
                error.and(edge.span, format!("{} depends on {}", Quoted(name(from)), Quoted(name(edge.to))))
            }))
        };
        groups.into_iter().filter_map(describe).collect()
    }

    /// The strongly connected components, each sorted, and for each entry the number of its own.
    fn components(&self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let mut graph = DiGraph::<(), (), usize>::default();
        let nodes: Vec<NodeIndex<usize>> = self.0.iter().map(|_| graph.add_node(())).collect();
        for (from, edges) in self.0.iter().enumerate() {
            graph.extend_with_edges(edges.iter().map(|edge| (nodes[from], nodes[edge.to])));
        }
        let mut component = vec![0; self.0.len()];
        let groups = kosaraju_scc(&graph).into_iter().enumerate().map(|(number, group)| {
            let mut members: Vec<usize> = group.into_iter().map(NodeIndex::index).collect();
            members.sort_unstable();
            members.iter().for_each(|&member| component[member] = number);
            members
        });
        (groups.collect(), component)
    }

    /// The steps from `start` back to it, each as an entry and the edge that leaves it.
    fn shortest_cycle(&self, start: usize, component: &[usize]) -> Option<Vec<(usize, Edge)>> {
        let mut reached_by = HashMap::new();
        let mut queue = VecDeque::from([start]);
        while !reached_by.contains_key(&start) {
            let from = queue.pop_front()?;
            for &edge in self.0[from].iter().filter(|edge| component[edge.to] == component[start]) {
                reached_by.entry(edge.to).or_insert_with(|| {
                    queue.push_back(edge.to);
                    (from, edge)
                });
            }
        }
        let before = |&(from, _): &(usize, Edge)| reached_by.get(&from).copied().filter(|_| from != start);
        let mut steps: Vec<_> = std::iter::successors(reached_by.get(&start).copied(), before).collect();
        steps.reverse();
        Some(steps)
    }
}
