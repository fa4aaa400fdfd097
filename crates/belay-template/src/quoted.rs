//! Text from a template, made safe to show in a message.

use std::fmt;

/// A name from the template, cut to the length of the longest valid one.
pub(crate) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(255)]
}

/// Text from the template as a message shows it: in backticks, short, and with no control characters.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = clip(self.0);
        f.write_str("`")?;
        for c in shown.chars() {
            if c.is_control() { write!(f, "{}", c.escape_default())? } else { write!(f, "{c}")? }
        }
        f.write_str(if shown.len() < self.0.len() { "...`" } else { "`" })
    }
}
