//! The rows that commits have changed, as bytes.
//!
//! A change is a count and that many cells: the table's name, the row's key, and then the whole row unless it is
//! gone. A commit's changes are one zstd frame, so those of several commits can lie end to end.

use crate::dialect::Cell;
use crate::error::{Error, Result};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const TEXT: u8 = 2;

pub(super) fn damaged(problem: impl ToString) -> Error {
    Error::damaged("the store's log", problem)
}

pub(super) fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(bytes, 3).map_err(damaged)
}

pub(super) fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    if bytes.is_empty() { Ok(Vec::new()) } else { zstd::decode_all(bytes).map_err(damaged) }
}

pub(super) fn write(out: &mut Vec<u8>, cells: &[Cell<'_>]) {
    out.extend_from_slice(&(cells.len() as u64).to_le_bytes());
    for cell in cells {
        let (tag, number, text) = match *cell {
            Cell::Null => (NULL, 0, ""),
            Cell::Integer(number) => (INTEGER, number, ""),
            Cell::Text(text) => (TEXT, text.len() as i64, text),
        };
        out.push(tag);
        out.extend_from_slice(&number.to_le_bytes());
        out.extend_from_slice(text.as_bytes());
    }
}

pub(super) fn read(mut bytes: &[u8]) -> Result<Vec<Vec<Cell<'_>>>> {
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        let cells = number(&mut bytes).and_then(|count| (0..count).map(|_| cell(&mut bytes)).collect());
        changes.push(cells.ok_or_else(|| damaged("a change in it cannot be read"))?);
    }
    Ok(changes)
}

fn number(bytes: &mut &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))
}

fn cell<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    Some(match (*bytes.split_off_first()?, number(bytes)?) {
        (NULL, _) => Cell::Null,
        (INTEGER, number) => Cell::Integer(number),
        (TEXT, length) => Cell::Text(str::from_utf8(bytes.split_off(..usize::try_from(length).ok()?)?).ok()?),
        _ => return None,
    })
}
