//! A schema's regular expression, compiled on first use.

use std::sync::OnceLock;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::Deserialize;

const BACKTRACK_LIMIT: usize = 100_000;
const SIZE_LIMIT: usize = 1 << 20;

/// The ASCII members of the Unicode classes that AWS's patterns use most.
const ASCII_CLASSES: [(&str, &str); 3] = [(r"\p{L}", "[A-Za-z]"), (r"\p{N}", "[0-9]"), (r"\p{Z}", r"[\x20]")];

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    source: String,
    /// Unicode classes take milliseconds to compile, and nearly all text does without them.
    for_ascii: OnceLock<Option<Box<Regex>>>,
    for_unicode: OnceLock<Option<Box<Regex>>>,
}

impl From<String> for Pattern {
    fn from(source: String) -> Pattern {
        Pattern { source, for_ascii: OnceLock::new(), for_unicode: OnceLock::new() }
    }
}

impl Pattern {
    pub fn source(&self) -> &str {
        &self.source
    }

    /// `None` if there is no telling: the syntax is Java's own, or the work is past our limits.
    pub fn matches(&self, text: &str) -> Option<bool> {
        let for_ascii =
            || self.for_ascii.get_or_init(|| compile(&self.narrowed(), BytesMode::Ascii)).as_ref();
        let for_unicode =
            || self.for_unicode.get_or_init(|| compile(&self.source, BytesMode::Unicode)).as_ref();
        text.is_ascii().then(for_ascii).flatten().or_else(for_unicode)?.is_match(text).ok()
    }

    fn narrowed(&self) -> String {
        let narrow = |part: &str| {
            ASCII_CLASSES.iter().fold(part.to_owned(), |part, (from, to)| part.replace(from, to))
        };
        // An escaped backslash starts no class.
        self.source.split(r"\\").map(narrow).collect::<Vec<_>>().join(r"\\")
    }
}

fn compile(source: &str, mode: BytesMode) -> Option<Box<Regex>> {
    RegexBuilder::new(source)
        .unicode_mode(matches!(mode, BytesMode::Unicode))
        .bytes_mode(mode)
        .backtrack_limit(BACKTRACK_LIMIT)
        .delegate_size_limit(SIZE_LIMIT)
        .build()
        .ok()
        .map(Box::new)
}
