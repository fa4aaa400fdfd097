//! Turns a file's bytes into text.

use crate::diagnostic::{Diagnostic, Kind};
use crate::limits::MAX_BYTES;

/// Reads UTF-8 or UTF-16, with or without a byte order mark. Every line ending becomes LF, so that
/// block scalars are the same whichever system saved the file.
#[expect(clippy::result_large_err, reason = "called once a file")]
pub fn decode(bytes: &[u8]) -> Result<String, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Err("the file is UTF-32".to_owned()),
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    let refuse = |cause: &str| Diagnostic::error(cause).of(Kind::Encoding).with_hint("save it as UTF-8 text");
    let text = text.map_err(|cause| refuse(&cause))?;
    if text.contains('\0') {
        return Err(refuse("the file is not UTF-8 or UTF-16 text: it holds NUL bytes"));
    }
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub(crate) fn too_large() -> Diagnostic {
    Diagnostic::over_limit(format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20))
        .with_hint("split the template into several stacks")
}

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("the file is not UTF-8 or UTF-16 text: line {line} holds a byte of some other encoding")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| "the file starts as UTF-16, but is damaged or cut short".to_owned())
}
