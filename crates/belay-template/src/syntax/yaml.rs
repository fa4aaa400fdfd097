//! YAML, with the scalar types of version 1.1 and CloudFormation's short tags.

use std::borrow::Cow;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::builder::{BuildResult, Builder, NodePrefix, too_deep};
use super::padded::Padded;
use super::tree::Data;
use crate::diagnostic::{Diagnostic, Kind, Span};

/// Each repair of the indentation starts the parser over. This bounds the bytes that it reads again.
const MAX_REREAD: usize = 16 << 20;

pub(super) fn read(text: &str, offset: usize, builder: &mut Builder) -> BuildResult {
    let mut padded = Padded::new(text, offset);
    let mut repaired: Vec<Diagnostic> = Vec::new();
    let mut reread = 0;
    while let Some(YamlError { cause, position, settled }) = read_events(&padded, builder)? {
        let position = culprit(cause.info(), &padded.text, position);
        let end = padded.text.ceil_char_boundary(position + 1);
        let span = Span { start: padded.original(position), end: padded.original(end) };
        let error = malformed(cause.info(), &padded.text, position, span);
        reread += padded.text.len();
        if reread <= MAX_REREAD && padded.hide_dash(position) {
            *builder = Builder::default();
            continue;
        }
        let is_repaired = reread <= MAX_REREAD
            && match cause.info() {
                "invalid indentation" | "invalid indentation in flow construct" => padded.pad_line(position),
                "invalid indentation in quoted scalar" => padded.pad_quoted(position),
                _ => false,
            };
        if !is_repaired {
            // If adding indentation did not help, the real fault is a quote or bracket that is never closed.
            let unclosed =
                repaired.into_iter().find(|error| error.span.is_some_and(|at| at.start >= settled));
            return Err(unclosed.map_or(error, Box::new));
        }
        repaired.push(*error);
        *builder = Builder::default();
    }
    Ok(())
}

/// A syntax error.
struct YamlError {
    cause: ScanError,
    /// In the padded text.
    position: usize,
    /// Up to here in the user's text, every quote and bracket was closed.
    settled: usize,
}

fn read_events(padded: &Padded<'_>, builder: &mut Builder) -> Result<Option<YamlError>, Box<Diagnostic>> {
    let text = &*padded.text;
    let mut cursor = Cursor { text, is_ascii: text.is_ascii(), chars: 0, bytes: 0 };
    let (mut brackets, mut settled) = (0_usize, 0);
    for event in Parser::new_from_str(text) {
        let (event, range) = match event {
            Ok(event) => event,
            Err(cause) => {
                return Ok(Some(YamlError { position: cursor.seek(*cause.marker()), cause, settled }));
            }
        };
        let start = cursor.seek(range.start);
        let source = text[start..cursor.seek(range.end).max(start)].trim_end();
        let span = Span { start: padded.original(start), end: padded.original(start + source.len()) };
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let marks = marks(anchor, tag.as_deref(), span, builder);
                let is_dash = text == "_" && padded.dashes.contains(&span.start);
                let data = scalar(if is_dash { "-".into() } else { text }, style, tag.as_deref());
                if let Data::Plain(text) = &data
                    && let Some(warning) = leading_zero(text)
                {
                    builder.report.add(warning.at(span));
                }
                builder.scalar(data, span, marks)?;
            }
            Event::SequenceStart(anchor, ref tag) | Event::MappingStart(anchor, ref tag) => {
                let marks = marks(anchor, tag.as_deref(), span, builder);
                builder.open(matches!(event, Event::MappingStart(..)), span, marks)?;
                brackets += usize::from(brackets > 0 || source.ends_with(['[', '{']));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                builder.close(source.starts_with([']', '}']).then_some(span.start + 1))?;
                brackets = brackets.saturating_sub(1);
            }
            Event::Alias(anchor) => builder.alias(anchor, span)?,
            Event::StreamEnd => break,
            Event::Nothing | Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
        }
        if brackets == 0 {
            settled = span.end;
        }
    }
    Ok(None)
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, tag: Option<&Tag>) -> Data {
    let is_typed = match tag {
        Some(tag) => tag.is_yaml_core_schema() && tag.suffix != "str",
        None => style == ScalarStyle::Plain,
    };
    if is_typed { Data::unquoted(&text) } else { Data::text(text) }
}

fn marks(anchor: usize, tag: Option<&Tag>, span: Span, builder: &mut Builder) -> NodePrefix {
    let function = tag.and_then(|tag| match (tag.handle.as_str(), tag.suffix.as_str()) {
        ("", "!") | ("!", "") => None,
        ("!", name @ ("Ref" | "Condition")) => Some(name.to_owned()),
        ("!", name) => Some(format!("Fn::{name}")),
        (_, "str" | "int" | "float" | "bool" | "null" | "map" | "seq") if tag.is_yaml_core_schema() => None,
        _ => {
            // The tag is not quoted, since it may be a password that starts with `!!`.
            let error = Diagnostic::error("this YAML tag is not allowed in a template").at(span);
            builder
                .report
                .add(error.with_hint("functions take a single `!`; quote text that starts with one"));
            None
        }
    });
    NodePrefix { anchor: (anchor != 0).then_some(anchor), function }
}

/// The digits are not quoted, since they may be a secret.
fn leading_zero(text: &str) -> Option<Diagnostic> {
    let digits = text.strip_prefix('0').filter(|rest| !rest.is_empty())?;
    let verb = if digits.contains(['8', '9']) { "may" } else { "would" };
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| {
        let message =
            format!("belay keeps this leading zero, but CloudFormation {verb} read the number as octal");
        Diagnostic::warning(message).of(Kind::LeadingZero).with_hint("put it in quotes")
    })
}

/// The parser blames a tab in the indentation on the scalar that comes before it.
fn culprit(cause: &str, text: &str, position: usize) -> usize {
    let later_lines = text[position..].match_indices('\n').map(|(newline, _)| position + newline + 1);
    let mut indented = later_lines.filter(|&line| text[line..].trim_start_matches(' ').starts_with('\t'));
    cause.ends_with("plain scalar, found a tab").then(|| indented.next()).flatten().unwrap_or(position)
}

fn malformed(cause: &str, text: &str, position: usize, span: Span) -> Box<Diagnostic> {
    if cause.contains("recursion limit") {
        return too_deep(span);
    }
    let (before, after) = text.split_at(position);
    let mut earlier = before.rsplit('\n');
    let (line, previous) = (earlier.next().unwrap_or(""), earlier.next().unwrap_or(""));
    let hint = if cause.contains("tab") {
        Some("YAML is indented with spaces, never with tabs")
    } else if line.contains('\u{A0}') || previous.contains('\u{A0}') {
        Some("this line or the one above holds a no-break space; replace it with a plain one")
    } else if after.starts_with("```") {
        Some("remove the Markdown fence around the template")
    } else if after.starts_with('!') && line.contains('!') {
        Some("a value takes one short tag, so write the outer function in full, as in `Fn::Base64: !Sub ...`")
    } else if cause.contains("invalid indentation") {
        Some("close the quote or bracket, or indent the lines that continue it further than its key")
    } else if cause.contains("mapping values are not allowed") {
        Some("check this line's indentation, and quote text that holds `: `")
    } else if cause.contains("anchor") {
        Some("quote text that starts with `*` or `&`, and define an anchor before its aliases")
    } else {
        None
    };
    let error = Diagnostic::error(format!("invalid YAML: {cause}")).of(Kind::MalformedYaml).at(span);
    Box::new(Diagnostic { hint: hint.map(str::to_owned), ..error })
}

/// Converts the parser's positions, which count characters, to bytes. They come nearly in order.
struct Cursor<'a> {
    text: &'a str,
    is_ascii: bool,
    chars: usize,
    bytes: usize,
}

impl Cursor<'_> {
    fn seek(&mut self, marker: Marker) -> usize {
        if self.is_ascii {
            return marker.index().min(self.text.len());
        }
        while self.chars < marker.index() && self.bytes < self.text.len() {
            self.bytes = self.text.ceil_char_boundary(self.bytes + 1);
            self.chars += 1;
        }
        while self.chars > marker.index() {
            self.bytes = self.text.floor_char_boundary(self.bytes - 1);
            self.chars -= 1;
        }
        self.bytes
    }
}
