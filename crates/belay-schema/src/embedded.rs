//! The schemas built into the binary. `data/README.md` describes their format.

use std::error::Error;
use std::io::Read;
use std::sync::{LazyLock, OnceLock};

use crate::schema::Schema;

static ARCHIVE: &[u8] = include_bytes!("../data/schemas.jsonl.zst");

/// Sorted by name.
static INDEX: LazyLock<Vec<IndexEntry>> = LazyLock::new(|| {
    include_str!("../data/index.txt")
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, place)| IndexEntry { name, place, schema: OnceLock::new() })
        .collect()
});

struct IndexEntry {
    name: &'static str,
    place: &'static str,
    schema: OnceLock<Box<Schema>>,
}

/// The schema of an AWS resource type, unpacked on first use.
pub fn get(type_name: &str) -> Option<&'static Schema> {
    let entry = &INDEX[INDEX.binary_search_by_key(&type_name, |entry| entry.name).ok()?];
    // No input can make this fail: the data is part of the binary, and a test loads all of it.
    Some(entry.schema.get_or_init(|| Box::new(load(entry.place).expect("the embedded schemas are sound"))))
}

/// Every type that [`get`] knows, in order.
pub fn type_names() -> impl Iterator<Item = &'static str> {
    INDEX.iter().map(|entry| entry.name)
}

/// The types that Cloud Control can provision, found without unpacking any schema.
pub fn provisionable_type_names() -> impl Iterator<Item = &'static str> {
    let others: Vec<_> = include_str!("../data/unprovisionable.txt").lines().collect();
    type_names().filter(move |name| others.binary_search(name).is_err())
}

fn load(place: &str) -> Result<Schema, Box<dyn Error>> {
    let numbers = place.split(' ').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let [frame, start, end] = numbers[..] else { return Err("an index line has three numbers".into()) };
    let mut text = vec![0; end];
    zstd::Decoder::with_buffer(&ARCHIVE[frame..])?.read_exact(&mut text)?;
    Ok(Schema::parse(str::from_utf8(&text[start..])?)?)
}
