//! The dependency graph, for Graphviz or Mermaid.

use belay_template::Resource;

use crate::args::GraphFormat;

/// Logical ids are letters and digits, and a checked type is a plain name, so nothing needs escaping.
pub fn graph(resources: &[Resource], format: GraphFormat) -> String {
    // Mermaid gives these words a meaning of its own.
    let node = |id: &str| match id {
        "end" | "graph" | "subgraph" | "flowchart" | "style" | "class" | "classDef" | "click" | "call"
        | "default" | "href" => format!("{id}_"),
        _ => id.to_owned(),
    };
    let nodes = resources.iter().map(|Resource { logical_id: id, type_name, .. }| match format {
        GraphFormat::Dot => format!("  \"{id}\" [label=\"{id}\\n{type_name}\"];\n"),
        GraphFormat::Mermaid => format!("  {}[\"{id}<br>{type_name}\"]\n", node(id)),
    });
    let edges =
        resources.iter().flat_map(|resource| resource.depends_on.iter().map(|to| (&resource.logical_id, to)));
    let edges = edges.map(|(from, to)| match format {
        GraphFormat::Dot => format!("  \"{from}\" -> \"{to}\";\n"),
        GraphFormat::Mermaid => format!("  {} --> {}\n", node(from), node(to)),
    });
    let body: String = nodes.chain(edges).collect();
    match format {
        GraphFormat::Dot => format!("digraph stack {{\n  rankdir=RL;\n  node [shape=box];\n{body}}}"),
        GraphFormat::Mermaid => format!("flowchart RL\n{}", body.trim_end()),
    }
}
