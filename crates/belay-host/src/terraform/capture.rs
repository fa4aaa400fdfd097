//! Reads a module from the user's disk, with the files outside it that it needs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use belay_core::provider::Fault;

use super::snapshot::{MAX_PARENT_LEVELS, ModuleSnapshot, SnapshotEntry, is_within_reach, join};
use super::stored::cannot;
use super::syntax::{ModuleOutline, is_configuration, outside_paths};

/// A snapshot goes into every revision and plan file.
const MOST_BYTES: u64 = 32 << 20;
const MOST_ENTRIES: usize = 20_000;

struct ModuleReader {
    /// The module's folder, with links resolved.
    root: PathBuf,
    run_dir: PathBuf,
    snapshot: ModuleSnapshot,
    bytes: u64,
    /// The folders being read, which a link may lead back to.
    within: Vec<PathBuf>,
}

/// By name.
pub fn configuration_files(folder: &Path) -> Result<Vec<(String, Vec<u8>)>, Fault> {
    let mut files = Vec::new();
    for name in names_in(folder)?.into_iter().filter(|name| is_configuration(name)) {
        let path = folder.join(&name);
        if path.is_file() {
            files.push((name, fs::read(&path).map_err(cannot("read", &path))?));
        }
    }
    Ok(files)
}

/// The outline of the module in `folder`, or `None` if it holds no configuration file.
pub fn outline(folder: &Path) -> Result<Option<ModuleOutline>, Fault> {
    let files = configuration_files(folder)?;
    let named = files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
    Ok((!files.is_empty()).then(|| ModuleOutline::of("", named)))
}

/// Whether the module in `folder`, or a local child of it, uses AWS. A capture reports what cannot be read.
pub fn uses_aws(folder: &Path) -> bool {
    let (mut open, mut seen) = (vec![resolved(folder)], BTreeSet::new());
    while let Some(folder) = open.pop() {
        if let (true, Ok(Some(outline))) = (seen.insert(folder.clone()), outline(&folder)) {
            if outline.uses_aws {
                return true;
            }
            open.extend(outline.children.iter().map(|child| resolved(&folder.join(child))));
        }
    }
    false
}

pub fn not_a_module(folder: &Path) -> Fault {
    Fault::permanent(format!("`{}` is not a Terraform module: it holds no `.tf` file", folder.display()))
}

pub fn snapshot(source: &Path, run_dir: &Path) -> Result<ModuleSnapshot, Fault> {
    let root = source.canonicalize().map_err(cannot("read the module", source))?;
    outline(source)?.ok_or_else(|| not_a_module(source))?;
    let mut walk = ModuleReader {
        root,
        run_dir: resolved(run_dir),
        snapshot: ModuleSnapshot::default(),
        bytes: 0,
        within: Vec::new(),
    };
    let (mut modules, mut seen) = (vec![String::new()], BTreeSet::new());
    while let Some(module) = modules.pop() {
        // Terraform gives a better error for a child module that is missing or calls itself.
        if !walk.root.join(&module).is_dir() || !seen.insert(module.clone()) {
            continue;
        }
        walk.add(&module)?;
        let children = ModuleOutline::of(&module, walk.snapshot.files()).children;
        modules.extend(children.iter().map(|child| join(&module, child)));
        for path in walk.read_from_outside(&module) {
            walk.add(&path)?;
        }
    }
    Ok(walk.snapshot)
}

impl ModuleReader {
    fn read_from_outside(&self, module: &str) -> Vec<String> {
        let mut paths = Vec::new();
        for (name, bytes) in self.snapshot.files().filter(|(name, _)| is_configuration(name)) {
            if join(name, "..") == module {
                let text = String::from_utf8_lossy(bytes);
                let start = |from_root| if from_root { "" } else { module };
                paths.extend(outside_paths(&text).iter().map(|&(root, path)| join(start(root), path)));
            }
        }
        // A whole folder above the module is too much to take on a guess.
        paths.retain(|path| !path.ends_with("..") && is_within_reach(path));
        paths
    }

    fn add(&mut self, path: &str) -> Result<(), Fault> {
        if !is_within_reach(path) {
            let message = format!(
                "the child module `{path}` lies more than {MAX_PARENT_LEVELS} folders above the module"
            );
            return Err(Fault::permanent(message));
        }
        let place = self.root.join(path);
        if self.snapshot.0.contains_key(path) || !place.try_exists().map_err(cannot("read", &place))? {
            return Ok(());
        }
        let metadata = fs::metadata(&place).map_err(cannot("read", &place))?;
        if metadata.is_dir() {
            self.add_folder(path, &place)?;
        } else if metadata.is_file() {
            self.bytes += metadata.len();
            self.check_size(path)?;
            let bytes = fs::read(&place).map_err(cannot("read", &place))?;
            // Keeps only the mode bits that `ssh` and the shell check, so that another umask gives the same
            // snapshot.
            let mode = match metadata.permissions().mode() {
                mode if mode & 0o100 != 0 => 0o755,
                mode if mode & 0o077 == 0 => 0o600,
                _ => 0o644,
            };
            self.snapshot.0.insert(path.to_owned(), SnapshotEntry::File { bytes, mode });
        }
        Ok(())
    }

    fn add_folder(&mut self, path: &str, place: &Path) -> Result<(), Fault> {
        let real = resolved(place);
        if real == self.run_dir || self.within.contains(&real) {
            return Ok(());
        }
        let holds_belay = self.run_dir.starts_with(&real);
        let mut names = names_in(place)?;
        if holds_belay {
            // The store in use is not opened, since closing it would drop SQLite's locks.
            let is_in_use = |name: &String| real.join(format!("{name}.run")) == self.run_dir;
            let stores: Vec<_> = names
                .iter()
                .filter(|name| is_in_use(name) || (!name.ends_with("-shm") && is_database(&place.join(name))))
                .cloned()
                .collect();
            names.retain(|name| !stores.iter().any(|store| belongs_to_store(name, store)));
        } else if !path.is_empty() && !path.ends_with("..") {
            self.snapshot.0.insert(path.to_owned(), SnapshotEntry::Folder);
            self.check_size(path)?;
        }
        self.within.push(real);
        for name in names.iter().filter(|name| !is_left_out(name)) {
            self.add(&join(path, name))?;
        }
        self.within.pop();
        Ok(())
    }

    fn check_size(&self, path: &str) -> Result<(), Fault> {
        if self.bytes <= MOST_BYTES && self.snapshot.0.len() < MOST_ENTRIES {
            return Ok(());
        }
        let message = format!(
            "the module is too large to keep for rollback: `{path}` takes it past {} MiB or {MOST_ENTRIES} files",
            MOST_BYTES >> 20
        );
        let hint = "move what is large out of the module's folder, and refer to it by an absolute path";
        Err(Fault::permanent(message).with_detail(hint))
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>, Fault> {
    let mut names = Vec::new();
    for item in fs::read_dir(folder).map_err(cannot("read", folder))? {
        let item = item.map_err(cannot("read", folder))?;
        names.push(
            item.file_name()
                .into_string()
                .map_err(|_| cannot("keep", &item.path())("its name is not UTF-8"))?,
        );
    }
    names.sort();
    Ok(names)
}

/// `path`, with links resolved in the part of it that exists.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    })
}

fn is_left_out(name: &str) -> bool {
    matches!(name, ".terraform" | ".git") || name.ends_with(".tfstate") || name.contains(".tfstate.")
}

fn is_database(path: &Path) -> bool {
    let mut magic = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == b"SQLite format 3\0"
}

fn belongs_to_store(name: &str, store: &str) -> bool {
    name.strip_prefix(store).is_some_and(|rest| matches!(rest, "" | "-wal" | "-shm" | "-journal" | ".key"))
}
