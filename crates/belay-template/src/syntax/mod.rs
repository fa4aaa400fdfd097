//! Text to a tree with spans. JSON and YAML give the same tree: `!Ref x` becomes `{Ref: x}`.

mod builder;
mod json;
mod padded;
mod tree;
mod yaml;

pub(crate) use tree::{Data, Entries, MapEntry, Node};

use crate::decode::too_large;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::limits::MAX_BYTES;
use crate::report::DiagnosticList;
use builder::Builder;

/// The tree, with the faults that did not keep it from being built.
pub(crate) fn read(text: &str) -> Result<(Node, DiagnosticList), Vec<Diagnostic>> {
    if text.len() > MAX_BYTES {
        return Err(vec![too_large()]);
    }
    // The YAML parser would take it for the end of the text.
    if let Some(start) = text.find('\0') {
        let error = Diagnostic::error("the text holds a NUL character").of(Kind::Encoding);
        return Err(vec![error.at(Span { start, end: start + 1 })]);
    }
    let body = text.trim_start_matches('\u{FEFF}');
    let offset = text.len() - body.len();
    let mut builder = Builder::default();
    let read = if is_json(body) { json::read } else { yaml::read };
    read(body, offset, &mut builder).map_err(|error| vec![*error])?;
    Ok(builder.finish())
}

/// Broken JSON is often valid YAML with another meaning, so a text is never tried as both.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let inner = text.trim_start_matches(|c: char| c.is_whitespace() || c == '{' || c == '[');
    let is_comment = inner.starts_with("//") || inner.starts_with("/*");
    is_comment || (inner.len() < text.len() && (inner.is_empty() || inner.starts_with(['"', '}', ']'])))
}
