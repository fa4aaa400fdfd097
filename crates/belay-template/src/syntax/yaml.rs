//! YAML, with the scalar types of version 1.1 and CloudFormation's short tags.

use std::borrow::Cow;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::builder::{Builder, Marks, Step, too_deep};
use super::tree::Data;
use crate::diagnostic::{Diagnostic, Kind, Quoted, Span};

pub(super) fn read(text: &str, offset: usize, builder: &mut Builder) -> Step {
    let mut cursor = Cursor { text, is_ascii: text.is_ascii(), chars: 0, bytes: 0 };
    for event in Parser::new_from_str(text) {
        let (event, range) = event.map_err(|error| {
            let start = cursor.seek(*error.marker());
            let end = text.ceil_char_boundary(start + 1);
            malformed(&error, text, start, Span { start: offset + start, end: offset + end })
        })?;
        let start = cursor.seek(range.start);
        let source = &text[start..cursor.seek(range.end).max(start)];
        let span = Span { start: offset + start, end: offset + start + source.trim_end().len() };
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let marks = marks(anchor, tag.as_deref(), span, builder);
                let data = scalar(text, style, tag.as_deref());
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
            }
            Event::SequenceEnd | Event::MappingEnd => {
                builder.close(source.starts_with([']', '}']).then_some(span.start + 1))?;
            }
            Event::Alias(anchor) => builder.alias(anchor, span)?,
            Event::StreamEnd => break,
            Event::Nothing | Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
        }
    }
    Ok(())
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, tag: Option<&Tag>) -> Data {
    let is_typed = match tag {
        Some(tag) => tag.is_yaml_core_schema() && tag.suffix != "str",
        None => style == ScalarStyle::Plain,
    };
    if is_typed { Data::unquoted(&text) } else { Data::text(text) }
}

fn marks(anchor: usize, tag: Option<&Tag>, span: Span, builder: &mut Builder) -> Marks {
    let function = tag.and_then(|tag| match (tag.handle.as_str(), tag.suffix.as_str()) {
        ("", "!") | ("!", "") => None,
        ("!", name @ ("Ref" | "Condition")) => Some(name.to_owned()),
        ("!", name) => Some(format!("Fn::{name}")),
        (_, "str" | "int" | "float" | "bool" | "null" | "map" | "seq") if tag.is_yaml_core_schema() => None,
        (_, name) => {
            let message = format!("the YAML tag {} is not allowed in a template", Quoted(name));
            builder.report.add(Diagnostic::error(message).at(span).with_hint("functions take a single `!`"));
            None
        }
    });
    Marks { anchor: (anchor != 0).then_some(anchor), function }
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

fn malformed(error: &ScanError, text: &str, position: usize, span: Span) -> Box<Diagnostic> {
    let cause = error.info();
    if cause.contains("recursion limit") {
        return too_deep(span);
    }
    let line = &text[text[..position].rfind('\n').map_or(0, |end| end + 1)..];
    let indent = &line[..line.len() - line.trim_start_matches([' ', '\t', '\u{A0}']).len()];
    let hint = if indent.contains('\t') || cause.contains("tab") {
        Some("YAML is indented with spaces, never with tabs")
    } else if indent.contains('\u{A0}') {
        Some("this line is indented with no-break spaces; replace them with plain ones")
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
