//! Recognizes belay's own files, which no upload may hold: stores, their keys, and saved plans.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

const BESIDE_A_STORE: [&str; 5] = ["-wal", "-shm", "-journal", ".key", ".run"];
const PLAN_START: &[u8] = br#"{"format":"belay-plan""#;

/// The stores that were seen, by device and inode. Closing a file drops all of this process's locks on it,
/// SQLite's included, so these stay open.
static STORES: Mutex<BTreeMap<(u64, u64), File>> = Mutex::new(BTreeMap::new());

/// A link counts as what it leads to.
pub(super) fn is_own(path: &Path) -> io::Result<bool> {
    let path = path.canonicalize()?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    for store in BESIDE_A_STORE.iter().filter_map(|ending| name.strip_suffix(ending)) {
        if start_unless_store(&path.with_file_name(store))?.is_none() {
            return Ok(true);
        }
    }
    let Some(start) = start_unless_store(&path)? else { return Ok(true) };
    let is_key_shaped =
        start.trim_ascii().len() == 64 && start.trim_ascii().iter().all(u8::is_ascii_hexdigit);
    let is_in_belays_folder = path.ancestors().skip(1).take(2).any(|folder| folder.ends_with("belay"));
    Ok(start.starts_with(PLAN_START) || (is_key_shaped && (name.contains(".db.key") || is_in_belays_folder)))
}

/// The first bytes of a file, which are none for a folder or a path that does not exist.
fn start_unless_store(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut start = Vec::new();
    if !path.is_file() {
        return Ok(Some(start));
    }
    let metadata = fs::metadata(path)?;
    let id = (metadata.dev(), metadata.ino());
    let mut stores = STORES.lock().unwrap_or_else(PoisonError::into_inner);
    if stores.contains_key(&id) {
        return Ok(None);
    }
    let file = File::open(path)?;
    (&file).take(72).read_to_end(&mut start)?;
    // A new store's application id is only in its write-ahead log, until the first checkpoint.
    if start.starts_with(b"SQLite format 3\0") && (start.get(68..) == Some(b"blay") || is_store_log(path)?) {
        stores.insert(id, file);
        return Ok(None);
    }
    Ok(Some(start))
}

/// Whether a first page in the database's write-ahead log has belay's application id.
fn is_store_log(database: &Path) -> io::Result<bool> {
    let mut path = database.as_os_str().to_owned();
    path.push("-wal");
    let mut log = Vec::new();
    if Path::new(&path).is_file() {
        File::open(path)?.take(4 << 20).read_to_end(&mut log)?;
    }
    Ok(log.windows(72).any(|page| page.starts_with(b"SQLite format 3\0") && page.ends_with(b"blay")))
}

/// Whether `bytes` spell out a key that belay was given in its environment, as a `.env` file may.
pub(super) fn holds_key(bytes: &[u8]) -> bool {
    let keys = ["BELAY_KEY", "BELAY_NEW_KEY"].into_iter().filter_map(|name| std::env::var(name).ok());
    let mut keys = keys.filter(|key| key.trim().len() == 64).peekable();
    keys.peek().is_some() && {
        let text = String::from_utf8_lossy(bytes);
        keys.any(|key| text.contains(key.trim()))
    }
}
