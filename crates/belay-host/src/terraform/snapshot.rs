//! A module's files in memory, and packed as text.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{Cursor, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_core::provider::Fault;
use relative_path::RelativePath;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipArchive, ZipWriter};

/// How many folders above the module a snapshot can reach.
pub const MAX_PARENT_LEVELS: usize = 6;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Clone, PartialEq, Eq)]
pub enum SnapshotEntry {
    Folder,
    File { bytes: Vec<u8>, mode: u32 },
}

/// By path from the module's folder, as [`join`] gives it.
#[derive(Clone, Default)]
pub struct ModuleSnapshot(pub BTreeMap<String, SnapshotEntry>);

/// `path` from `folder`, with `..` only at the front. The module's own folder is the empty path.
pub fn join(folder: &str, path: &str) -> String {
    RelativePath::new(folder).join(path).normalize().into_string()
}

pub fn is_within_reach(path: &str) -> bool {
    path.split('/').filter(|step| *step == "..").count() <= MAX_PARENT_LEVELS
}

impl ModuleSnapshot {
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().filter_map(|(path, entry)| match entry {
            SnapshotEntry::File { bytes, .. } => Some((path.as_str(), bytes.as_slice())),
            SnapshotEntry::Folder => None,
        })
    }

    /// The same files always give the same text.
    pub fn pack(&self) -> Result<String, Fault> {
        let pack = || -> Result<_, Box<dyn Error>> {
            let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
            let options = SimpleFileOptions::default().last_modified_time(DateTime::default());
            for (path, entry) in &self.0 {
                match entry {
                    SnapshotEntry::Folder => zip.add_directory(path, options)?,
                    SnapshotEntry::File { bytes, mode } => {
                        zip.start_file(path, options.unix_permissions(*mode))?;
                        zip.write_all(bytes)?;
                    }
                }
            }
            Ok(STANDARD.encode(zip.finish()?.into_inner()))
        };
        pack().map_err(|error| Fault::permanent(format!("cannot pack the module's files: {error}")))
    }

    pub fn unpack(text: &str) -> Result<ModuleSnapshot, Fault> {
        let unpack = || -> Result<_, Box<dyn Error>> {
            let mut zip = ZipArchive::new(Cursor::new(STANDARD.decode(text)?))?;
            let mut snapshot = ModuleSnapshot::default();
            for index in 0..zip.len() {
                let mut file = zip.by_index(index)?;
                let path = join("", std::str::from_utf8(file.name_raw())?);
                if !is_within_reach(&path) {
                    return Err(format!("`{path}` lies too far above the module").into());
                }
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                let mode = file.unix_mode().unwrap_or(0o644) & 0o777;
                snapshot.0.insert(
                    path,
                    if file.is_dir() { SnapshotEntry::Folder } else { SnapshotEntry::File { bytes, mode } },
                );
            }
            Ok(snapshot)
        };
        unpack().map_err(|error| Fault::permanent(format!("the module's snapshot is damaged: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joined_path_has_parent_steps_only_at_the_front() {
        for (folder, path, joined) in [
            ("", ".", ""),
            ("a", "..", ""),
            ("a/b", "./../c//d/", "a/c/d"),
            ("a", "/b", "a/b"),
            ("./a", "../../b", "../b"),
            ("../a", "../../b", "../../b"),
        ] {
            assert_eq!(join(folder, path), joined, "{folder} and {path}");
        }
    }
}
