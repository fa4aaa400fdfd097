//! What `init` has installed. It is remembered for the life of the process, since `init` reads every
//! provider's program whole, and one deployment needs the same installation many times.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use belay_core::provider::Fault;

use super::config::Pins;
use super::declared::{InstalledModule, MODULE_LIST};
use super::folder::WorkingFolder;
use super::snapshot::{LOCK_FILE, SnapshotEntry};
use super::state::{BUILT_IN, TfState};
use super::syntax::locked_versions;

const MOST_REMEMBERED: usize = 64;

/// All that a later command needs of `init`, given that the relay runs the providers.
const WRITTEN: [&str; 3] = [LOCK_FILE, ".terraform/terraform.tfstate", MODULE_LIST];

static RECENT: Mutex<VecDeque<(String, Arc<Installation>)>> = Mutex::new(VecDeque::new());

#[derive(Default)]
pub struct Installation {
    pub versions: Pins,
    /// Each provider's program, by its address.
    pub programs: BTreeMap<String, PathBuf>,
    files: Vec<(&'static str, Vec<u8>)>,
}

impl Installation {
    /// Reads what `init` has just done. `key` stands for all that it depended on but the pins and the state.
    pub fn take(folder: &WorkingFolder, key: String, lock: &str) -> Result<Arc<Installation>, Fault> {
        let (versions, mut programs) = (locked_versions(lock), BTreeMap::new());
        for (address, version) in &versions {
            // A lock file may name a provider that the module no longer needs.
            let installed = folder.stage.place(&format!(".terraform/providers/{address}/{version}"));
            programs.extend(program_in(&installed).map(|program| (address.clone(), program)));
        }
        let read = |name| Some((name, fs::read(folder.stage.place(name)).ok()?));
        let files = WRITTEN.into_iter().filter_map(read).collect();
        let installation = Arc::new(Installation { versions, programs, files });
        if !InstalledModule::all(folder)?.iter().any(InstalledModule::is_downloaded) {
            let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
            recent.push_front((key, installation.clone()));
            recent.truncate(MOST_REMEMBERED);
        }
        Ok(installation)
    }

    /// Puts an earlier installation back into the folder, if one fits.
    pub fn reuse(
        folder: &WorkingFolder,
        key: &str,
        state: &TfState,
        pins: &Pins,
    ) -> Result<Option<Arc<Installation>>, Fault> {
        let needed = state.providers();
        let fits = |it: &Installation| {
            it.versions.iter().all(|(address, version)| pins.get(address).is_none_or(|pin| pin == version))
                && it.programs.values().all(|program| program.is_file())
                && needed.iter().all(|address| address == BUILT_IN || it.programs.contains_key(address))
        };
        let recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let found = recent.iter().find(|(of, it)| of == key && fits(it)).map(|(_, it)| it.clone());
        for (name, bytes) in found.iter().flat_map(|found| &found.files) {
            let file = SnapshotEntry::File { bytes: bytes.clone(), mode: 0o600 };
            folder.stage.write(name, &file).map_err(folder.io_fault())?;
        }
        Ok(found)
    }
}

/// `version` has a folder for this platform alone, which is usually a link into the cache.
fn program_in(version: &Path) -> Option<PathBuf> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path());
    let is_program = |path: &PathBuf| {
        path.is_file()
            && path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"terraform-provider-"))
    };
    list(version).flat_map(|platform| list(&platform)).filter(is_program).min()?.canonicalize().ok()
}
