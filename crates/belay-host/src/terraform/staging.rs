//! Puts a snapshot's files into a working folder and takes them out again, leaving what the module
//! itself has written there.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::snapshot::{MAX_PARENT_LEVELS, ModuleSnapshot, SnapshotEntry, join};
use super::syntax::is_configuration;
use crate::properties::sha256;
use crate::supervisor::absent_as_default;

/// Digests of the snapshot's contents, by path.
#[derive(Default, Serialize, Deserialize)]
struct StagedFiles {
    staged: BTreeMap<String, String>,
    /// False while a staged file may be incomplete.
    whole: bool,
    /// The module has overwritten these files, and its version stays until the user's version changes.
    overwritten: BTreeMap<String, String>,
}

pub struct StagingArea {
    /// Where the records are kept.
    pub home: PathBuf,
    /// The module's folder, from `home`.
    pub module: String,
}

impl StagingArea {
    pub fn put(&self, snapshot: &ModuleSnapshot) -> io::Result<()> {
        self.clear()?;
        let mut manifest = self.manifest()?;
        for (path, bytes) in snapshot.files() {
            let (place, digest) = (self.place(path), sha256(bytes));
            if place.symlink_metadata().is_ok() {
                if manifest.overwritten.get(path) == Some(&digest) {
                    continue;
                }
                fs::rename(place, self.aside(path))?;
            }
            manifest.staged.insert(path.to_owned(), digest);
        }
        self.record(&StagedFiles { whole: false, ..manifest })?;
        let manifest = self.manifest()?;
        let is_due = |path: &str, entry: &SnapshotEntry| {
            *entry == SnapshotEntry::Folder || manifest.staged.contains_key(path)
        };
        for (path, entry) in snapshot.0.iter().filter(|(path, entry)| is_due(path, entry)) {
            self.write(path, entry)?;
        }
        self.record(&StagedFiles { whole: true, ..manifest })
    }

    /// Removes the files that [`StagingArea::put`] wrote, since they include the user's `*.tfvars`.
    pub fn clear(&self) -> io::Result<()> {
        let mut manifest = self.manifest()?;
        if manifest.staged.is_empty() {
            return Ok(());
        }
        for (path, digest) in std::mem::take(&mut manifest.staged) {
            let (place, aside) = (self.place(&path), self.aside(&path));
            let is_changed = || fs::read(&place).is_ok_and(|now| !now.is_empty() && sha256(now) != digest);
            if manifest.whole && !is_configuration(&path) && is_changed() {
                remove(&aside)?;
                manifest.overwritten.insert(path, digest);
            } else {
                remove(&place)?;
                absent_as_default(fs::rename(aside, place))?;
            }
        }
        self.record(&manifest)
    }

    /// Writes `entry` as if the module had.
    pub fn write(&self, path: &str, entry: &SnapshotEntry) -> io::Result<()> {
        let place = self.place(path);
        match entry {
            SnapshotEntry::Folder => fs::create_dir_all(place),
            SnapshotEntry::File { bytes, mode } => {
                place.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(&place, bytes)?;
                fs::set_permissions(place, Permissions::from_mode(*mode))
            }
        }
    }

    pub fn place(&self, path: &str) -> PathBuf {
        self.home.join(join(&self.module, path))
    }

    /// When each file that the module may have written was last changed, by its path from the module.
    pub fn listing(&self) -> io::Result<BTreeMap<String, Option<SystemTime>>> {
        let mut listing = BTreeMap::new();
        let module = self.place("");
        for level in (0..=MAX_PARENT_LEVELS).map(|up| join("", &"../".repeat(up))) {
            let folder = self.place(&level);
            if !folder.is_dir() {
                continue;
            }
            let mut walk = WalkDir::new(&folder).min_depth(1).into_iter();
            while let Some(item) = walk.next() {
                let item = item?;
                let relative = item.path().strip_prefix(&folder).map_err(io::Error::other)?;
                let (path, found) = (join(&level, &relative.to_string_lossy()), item.metadata()?);
                // The folders that lead to the module are levels, so each has a walk of its own.
                let is_level = module.starts_with(item.path());
                if found.is_dir() && (is_level || path == ".terraform") {
                    walk.skip_current_dir();
                }
                if !is_level {
                    listing.insert(path, found.is_file().then(|| found.modified()).transpose()?);
                }
            }
        }
        Ok(listing)
    }

    /// Tells a user where the files are that plain Terraform would have written beside their code.
    pub fn written(&self) -> io::Result<Option<String>> {
        const MOST_NAMED: usize = 5;
        let files = self.listing()?.into_iter().filter(|(_, changed)| changed.is_some());
        let mut names: Vec<_> = files.map(|(path, _)| format!("`{path}`")).collect();
        if names.len() > MOST_NAMED {
            let more = names.split_off(MOST_NAMED).len();
            names.push(format!("{more} more"));
        }
        let (list, folder) = (names.join(", "), self.place(""));
        Ok((!names.is_empty()).then(|| format!("the module has written {list} in `{}`", folder.display())))
    }

    fn aside(&self, path: &str) -> PathBuf {
        self.home.join(format!("aside-{}", sha256(path)))
    }

    fn manifest(&self) -> io::Result<StagedFiles> {
        let bytes = absent_as_default(fs::read(self.home.join("staged.json")))?;
        Ok(if bytes.is_empty() { StagedFiles::default() } else { serde_json::from_slice(&bytes)? })
    }

    fn record(&self, manifest: &StagedFiles) -> io::Result<()> {
        let (draft, path) = (self.home.join("staged.new"), self.home.join("staged.json"));
        if manifest.staged.is_empty() && manifest.overwritten.is_empty() {
            return remove(&path);
        }
        fs::write(&draft, serde_json::to_vec(manifest)?)?;
        fs::rename(draft, path)
    }
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    let removal =
        |found: fs::Metadata| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    absent_as_default(path.symlink_metadata().and_then(removal))
}
