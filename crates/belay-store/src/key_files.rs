//! The files that hold keys: one beside a store of belay 0.1, or those in the user's key folder.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use belay_core::ids::Digest;

/// Longer files in the key folder are not keys, and are not read.
const LONGEST_FILE: u64 = 1024;

/// The name by which records refer to a key.
pub(crate) fn key_id(bytes: &[u8]) -> String {
    Digest::of(&["key id", &hex::encode(bytes)]).as_str()[..8].to_owned()
}

/// The file in `folder` that holds the key with this id. Its name does not matter, so a store can be moved.
pub(crate) fn find(folder: &Path, wanted: &str) -> io::Result<Option<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    let holds_it = |path: &Path| {
        let text = fs::metadata(path)
            .ok()
            .filter(|it| it.is_file() && it.len() <= LONGEST_FILE)
            .and_then(|_| fs::read_to_string(path).ok());
        text.and_then(|text| hex::decode(text.trim()).ok()).is_some_and(|bytes| key_id(&bytes) == wanted)
    };
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "key") && holds_it(&path) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Makes a private file with `key`, unless there is one. It is linked into place whole, so that racing
/// processes all end up with the same key.
pub fn make_key_file(path: &Path, key: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = path.with_extension(format!(
        "key-{:x}",
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?
    ));
    let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let made = (|| {
        writeln!(file, "{key}")?;
        file.sync_all()?;
        match fs::hard_link(&draft, &path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => fs::File::open(folder)?.sync_all(),
        }
    })();
    made.and(fs::remove_file(&draft))
}
