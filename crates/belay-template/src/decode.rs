//! Turns a file's bytes into text.

use encoding_rs::UTF_8;

use crate::diagnostic::{Diagnostic, Kind};
use crate::limits::MAX_BYTES;

/// As [`decode_text`], for a file that must fit the size limit of a template.
#[expect(clippy::result_large_err, reason = "called once a file")]
pub fn decode(bytes: &[u8]) -> Result<String, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    decode_text(bytes)
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark. Refuses any other encoding.
#[expect(clippy::result_large_err, reason = "called once a file")]
pub fn decode_text(bytes: &[u8]) -> Result<String, Diagnostic> {
    let (text, has_bad_bytes) = decode_lossy(bytes);
    let (cause, hint) = if text.contains('\0') {
        let hint = "save it as UTF-8 text; UTF-16 needs a byte order mark, and UTF-32 is not supported";
        ("it holds NUL bytes".to_owned(), hint)
    } else if has_bad_bytes {
        let line =
            1 + text.chars().take_while(|&char| char != '\u{FFFD}').filter(|&char| char == '\n').count();
        (format!("line {line} holds a byte of some other encoding, or is cut short"), "save it as UTF-8 text")
    } else {
        return Ok(text);
    };
    let message = format!("the file is not UTF-8 or UTF-16 text: {cause}");
    Err(Diagnostic::error(message).of(Kind::Encoding).with_hint(hint))
}

/// The text, and whether any malformed bytes were replaced with U+FFFD. Every line ending becomes LF, so
/// that block scalars are the same whichever system saved the file.
pub fn decode_lossy(bytes: &[u8]) -> (String, bool) {
    // A byte order mark overrides the encoding named here, and is dropped.
    let (text, _, has_bad_bytes) = UTF_8.decode(bytes);
    (text.replace("\r\n", "\n").replace('\r', "\n"), has_bad_bytes)
}

pub(crate) fn too_large() -> Diagnostic {
    Diagnostic::over_limit(format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20))
        .with_hint("split the template into several stacks")
}
