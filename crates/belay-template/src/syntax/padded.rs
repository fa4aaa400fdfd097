//! Indents the lines that YAML 1.2 finds too far left, and maps positions back to the user's text.
//!
//! Older parsers let the inside of brackets or quotes start in any column, and templates rely on it:
//! the `]]` that ends a long `!Join` often stands right under its key. Leading spaces mean nothing
//! there, so adding some changes no value. They also take a lone `-` in brackets for text.

use std::borrow::Cow;

/// Further right than any key.
const WIDTH: usize = 256;

pub(super) struct Padded<'a> {
    pub text: Cow<'a, str>,
    /// Where each run of added spaces starts in `text`, in order.
    pads: Vec<usize>,
    /// Where `text` starts in the user's.
    offset: usize,
    /// Where in the user's text a lone `-` was hidden from the parser.
    pub dashes: Vec<usize>,
}

impl<'a> Padded<'a> {
    pub fn new(text: &'a str, offset: usize) -> Padded<'a> {
        Padded { text: Cow::Borrowed(text), pads: Vec::new(), offset, dashes: Vec::new() }
    }

    pub fn original(&self, position: usize) -> usize {
        let before = &self.pads[..self.pads.partition_point(|&pad| pad < position)];
        let unreached = before.last().map_or(0, |last| (last + WIDTH).saturating_sub(position));
        self.offset + position + unreached - before.len() * WIDTH
    }

    /// Hides a `-` at `position`, or just before it, that is a whole item in brackets. Says whether there is one.
    pub fn hide_dash(&mut self, position: usize) -> bool {
        let is_item = |&at: &usize| {
            self.text.get(at..=at) == Some("-")
                && self.text[..at].trim_end().ends_with(['[', ','])
                && self.text[at + 1..].trim_start().starts_with([',', ']'])
        };
        let Some(at) = (position.saturating_sub(2)..=position).find(is_item) else { return false };
        self.dashes.push(self.original(at));
        self.text.to_mut().replace_range(at..=at, "_");
        true
    }

    /// Pads the line that holds `position`, and says whether that changed anything.
    pub fn pad_line(&mut self, position: usize) -> bool {
        self.text[..position].rfind('\n').is_some_and(|newline| self.pad(newline, newline + 1))
    }

    /// The same for the later lines of the quoted scalar that starts at `start`.
    pub fn pad_quoted(&mut self, start: usize) -> bool {
        let mut bytes = self.text.bytes().enumerate().skip(start).peekable();
        let Some((_, quote)) = bytes.next() else { return false };
        while let Some((position, byte)) = bytes.next() {
            if byte == b'\\' && quote == b'"' {
                bytes.next();
            } else if byte == quote && bytes.next_if(|&(_, next)| quote == b'\'' && next == quote).is_none() {
                return self.pad(start, position);
            }
        }
        false
    }

    /// Pads after every line break from `start` to `end`.
    fn pad(&mut self, start: usize, end: usize) -> bool {
        const MAX_LINES: usize = 10_000;
        let part = &self.text[start..end];
        let lines: Vec<usize> =
            part.match_indices('\n').map(|(at, _)| start + at + 1).take(MAX_LINES).collect();
        if lines.len() == MAX_LINES || lines.first() <= self.pads.last() {
            return false;
        }
        self.pads.extend(lines.iter().enumerate().map(|(earlier, line)| line + earlier * WIDTH));
        let padded = part.replace('\n', &format!("\n{:WIDTH$}", ""));
        self.text.to_mut().replace_range(start..end, &padded);
        true
    }
}
