//! Reading a SQLite store on a disk that is full or read-only, where SQLite cannot make its own files beside it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use crate::cipher::random;
use crate::error::{Error, Result};

/// A database in memory with all that the file and its log have committed. Nothing on the disk is changed.
pub(crate) fn copy_to_memory(path: &Path) -> Result<Connection> {
    let failed = |error| Error::Database(format!("{}: {error}", path.display()));
    let log = PathBuf::from(OsString::from_iter([path.as_os_str(), "-wal".as_ref()]));
    let stamps = || [path, &log].map(|file| file.metadata().ok().map(|it| (it.len(), it.modified().ok())));
    let before = stamps();
    // With no locks and an exclusive mode, SQLite keeps the log's index in memory.
    let options = if log.exists() { "vfs=unix-none" } else { "immutable=1" };
    let encoded: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let file = Connection::open_with_flags(format!("file:{encoded}?{options}"), flags).map_err(failed)?;
    let name = format!("file:/{}?vfs=memdb", hex::encode(random::<8>()?));
    let memory = Connection::open(&name).map_err(failed)?;
    file.execute_batch(&format!("PRAGMA main.locking_mode = EXCLUSIVE; VACUUM INTO '{name}'"))
        .map_err(failed)?;
    // No lock has kept writers out.
    if stamps() != before {
        return Err(Error::Database(format!("{} was changed while it was read", path.display())));
    }
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_has_what_is_only_in_the_log_and_leaves_no_file() {
        let (live, snapshot) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let writer = Connection::open(live.path().join("a?b")).unwrap();
        writer
            .execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (7)")
            .unwrap();
        for name in ["a?b", "a?b-wal"] {
            std::fs::copy(live.path().join(name), snapshot.path().join(name)).unwrap();
        }
        drop(writer);
        for (folder, files) in [(snapshot, 2), (live, 1)] {
            let copy = copy_to_memory(&folder.path().join("a?b")).unwrap();
            assert_eq!(copy.query_row("SELECT n FROM t", [], |row| row.get::<_, i64>(0)).unwrap(), 7);
            assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), files);
        }
    }
}
