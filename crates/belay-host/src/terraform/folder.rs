//! An object's working folder. Terraform always runs at the same path in it, so `path.cwd` stays
//! the same and what the module wrote last time is still there.
//!
//! ```text
//! terraform/NAME/
//!   _/_/_/_/_/_/MODULE/   where Terraform runs, deep enough for `../` to stay inside
//!   private/              state, plan and logs, only for the length of a call
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use belay_core::provider::Fault;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::snapshot::{LOCK_FILE, MAX_PARENT_LEVELS, ModuleSnapshot, SnapshotEntry};
use super::staging::{StagingArea, remove};
use super::stored::cannot;
use crate::process::ProcessId;
use crate::supervisor::{StopSignal, SupervisedJob, absent_as_default, make_private_folder};

/// Overrides are merged in the order of their names, and the last backend wins.
pub const OVERRIDE_FILE: &str = "zzzz_belay_override.tf";

/// Read last, by every command. Some versions refuse `-var-file` with a saved plan, and others
/// refuse the plan without it.
pub const VARIABLE_FILES: [&str; 2] = ["zzzz_belay.auto.tfvars.json", "zzzz_belay.auto.tfvars"];

/// Lifts `prevent_destroy`, in any module that sets it.
const UNPROTECT_FILE: &str = "zzzz_belay_unprotect_override.tf";
/// Lists the folders that have that file.
const UNPROTECTED: &str = "unprotected.json";

/// Marks a folder that only a preview has used.
const SCRATCH: &str = "scratch";
/// Where a preview puts `private` while it is the only record of an interrupted call.
const KEPT: &str = "kept";
const LOCK_PATIENCE: Duration = Duration::from_secs(900);

#[derive(Clone, Serialize, Deserialize)]
pub struct FolderName {
    folder: String,
    /// Modules name resources after their own folder, so this keeps the name of the user's first folder.
    module: String,
}

impl FolderName {
    pub fn new(unique: &str, source: &Path) -> FolderName {
        let module = source.file_name().map_or("module".into(), |name| name.to_string_lossy());
        FolderName { folder: unique.to_owned(), module: module.into_owned() }
    }

    pub fn stage(&self, run_dir: &Path) -> Result<StagingArea, Fault> {
        let home = shared(run_dir)?.join(&self.folder);
        Ok(StagingArea { home, module: format!("{}{}", "_/".repeat(MAX_PARENT_LEVELS), self.module) })
    }
}

/// Held by one call or preview at a time.
pub struct WorkingFolder {
    pub stage: StagingArea,
    /// What all folders share.
    pub shared: PathBuf,
    /// The variables that lead Terraform to the stack's account and region. They are never stored.
    pub credentials: Vec<(String, belay_core::Value)>,
    _lock: File,
}

impl WorkingFolder {
    /// Waits for the folder's lock. Keeps the files that an interrupted call left.
    pub async fn open(run_dir: &Path, name: &FolderName) -> Result<WorkingFolder, Fault> {
        let stage = name.stage(run_dir)?;
        let folder = WorkingFolder {
            _lock: lock(&stage.home).await?,
            stage,
            shared: shared(run_dir)?,
            credentials: Vec::new(),
        };
        folder.put_back().map_err(folder.io_fault())?;
        Ok(folder)
    }

    pub fn io_fault(&self) -> impl Fn(io::Error) -> Fault {
        cannot("work in", &self.stage.home)
    }

    pub fn module(&self) -> PathBuf {
        self.stage.place("")
    }

    pub fn private(&self, name: &str) -> PathBuf {
        self.stage.home.join("private").join(name)
    }

    /// [`WorkingFolder::private`] from the module's folder, as a plan can take it to another machine.
    pub fn private_from_module(name: &str) -> String {
        format!("{}private/{name}", "../".repeat(MAX_PARENT_LEVELS + 1))
    }

    pub fn job(&self) -> SupervisedJob {
        SupervisedJob::new(
            self.private("job"),
            StopSignal { signal: Signal::KILL, grace: Duration::from_secs(5) },
        )
    }

    /// Notes a job that changes nothing, so that the next call can end it if belay dies.
    pub fn note_reader(&self, id: &ProcessId) -> io::Result<()> {
        fs::write(self.private("job/reader"), serde_json::to_vec(id)?)
    }

    /// Ends a job that [`WorkingFolder::note_reader`] noted, and fails if another kind still runs.
    pub async fn stop_stale_job(&self) -> Result<(), Fault> {
        if !self.job().is_running() || self.job().is_held().map_err(self.io_fault())? {
            return Ok(());
        }
        let noted = absent_as_default(fs::read(self.private("job/reader"))).map_err(self.io_fault())?;
        let Ok(id) = serde_json::from_slice(&noted) else {
            return Err(Fault::permanent("Terraform is still applying an earlier change to this module")
                .with_detail("run `belay recover` to finish that operation first"));
        };
        self.job().recover(&id).await.map(drop).map_err(self.io_fault())
    }

    /// Writes an override file into each of these folders, until the next [`WorkingFolder::clean`].
    pub fn unprotect(&self, overrides: &BTreeMap<String, String>) -> io::Result<()> {
        fs::write(self.stage.home.join(UNPROTECTED), serde_json::to_vec(&Vec::from_iter(overrides.keys()))?)?;
        overrides
            .iter()
            .try_for_each(|(folder, text)| fs::write(self.stage.place(folder).join(UNPROTECT_FILE), text))
    }

    /// Removes all that may hold a secret, and all that the next `init` makes anew.
    pub fn clean(&self) -> io::Result<()> {
        let list = self.stage.home.join(UNPROTECTED);
        // A list that was cut short was followed by no file.
        let folders: Vec<String> =
            serde_json::from_slice(&absent_as_default(fs::read(&list))?).unwrap_or_default();
        folders.iter().try_for_each(|folder| remove(&self.stage.place(folder).join(UNPROTECT_FILE)))?;
        remove(&list)?;
        self.stage.clear()?;
        let written = [OVERRIDE_FILE, LOCK_FILE, "errored.tfstate"].into_iter().chain(VARIABLE_FILES);
        // Downloaded modules stay, with whatever they wrote beside themselves.
        let downloads = fs::read_dir(self.stage.place(".terraform/modules")).map_or(0, Iterator::count);
        let installed: &[&str] = if downloads > 1 {
            &[".terraform/terraform.tfstate", ".terraform/providers"]
        } else {
            &[".terraform"]
        };
        for path in written.chain(installed.iter().copied()) {
            remove(&self.stage.place(path))?;
        }
        remove(&self.private(""))
    }

    /// Keeps the folder from being swept as a preview's leftover.
    pub fn claim(&self) -> io::Result<()> {
        fs::create_dir_all(self.module())?;
        remove(&self.stage.home.join(SCRATCH))
    }

    pub fn remove(&self) -> io::Result<()> {
        remove(&self.stage.home)
    }

    fn put_back(&self) -> io::Result<()> {
        let kept = self.stage.home.join(KEPT);
        if kept.try_exists()? {
            remove(&self.private(""))?;
            fs::rename(kept, self.private(""))?;
        }
        Ok(())
    }
}

/// A preview's use of a folder, which is put back as it was when this is dropped.
pub struct PreviewGuard {
    pub folder: WorkingFolder,
    /// `None` if the folder was made for this preview.
    before: Option<BTreeMap<String, Option<SystemTime>>>,
}

impl PreviewGuard {
    pub async fn begin(run_dir: &Path, name: &FolderName) -> Result<PreviewGuard, Fault> {
        let folder = WorkingFolder::open(run_dir, name).await?;
        folder.stop_stale_job().await?;
        let begin = || {
            sweep(&folder.shared)?;
            let home = &folder.stage.home;
            if !folder.module().exists() || home.join(SCRATCH).exists() {
                return fs::write(home.join(SCRATCH), "").and_then(|()| folder.clean()).map(|()| None);
            }
            if folder.private("applying").exists() {
                fs::rename(folder.private(""), home.join(KEPT))?;
            }
            folder.clean().and_then(|()| folder.stage.listing()).map(Some)
        };
        let before = begin().map_err(folder.io_fault())?;
        Ok(PreviewGuard { folder, before })
    }

    /// What planning wrote, such as the archive of a data source, which applying the plan will need.
    pub fn produced(&self) -> Result<ModuleSnapshot, Fault> {
        let collect = || {
            self.folder.clean()?;
            let mut produced = ModuleSnapshot::default();
            for (path, changed) in self.folder.stage.listing()? {
                if changed.is_some() && self.before.as_ref().and_then(|all| all.get(&path)) != Some(&changed)
                {
                    let place = self.folder.stage.place(&path);
                    let mode = place.metadata()?.mode() & 0o777;
                    produced.0.insert(path, SnapshotEntry::File { bytes: fs::read(place)?, mode });
                }
            }
            Ok(produced)
        };
        collect().map_err(self.folder.io_fault())
    }

    fn end(&self) -> io::Result<()> {
        let Some(before) = &self.before else { return self.folder.remove() };
        self.folder.clean()?;
        for path in self.folder.stage.listing()?.keys().filter(|path| !before.contains_key(*path)) {
            remove(&self.folder.stage.place(path))?;
        }
        self.folder.put_back()
    }
}

impl Drop for PreviewGuard {
    fn drop(&mut self) {
        // There is nobody to report an error to, and the folder's next user or the next sweep tries again.
        drop(self.end());
    }
}

fn shared(run_dir: &Path) -> Result<PathBuf, Fault> {
    std::path::absolute(run_dir.join("terraform")).map_err(cannot("find", run_dir))
}

/// Removes the folders of previews that were killed.
fn sweep(shared: &Path) -> io::Result<()> {
    for item in fs::read_dir(shared)? {
        let home = item?.path();
        let lock = File::open(&home).ok().filter(|_| home.join(SCRATCH).exists());
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_ok()) && home.join(SCRATCH).exists() {
            remove(&home)?;
        }
    }
    Ok(())
}

/// Makes the folder and locks it against every other belay.
pub async fn lock(path: &Path) -> Result<File, Fault> {
    let attempt = || {
        make_private_folder(path)?;
        let file = File::open(path)?;
        match file.try_lock() {
            // The last holder may have removed it meanwhile.
            Ok(()) => Ok((path.metadata()?.ino() == file.metadata()?.ino()).then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    let deadline = Instant::now() + LOCK_PATIENCE;
    while Instant::now() < deadline {
        if let Some(file) = absent_as_default(attempt()).map_err(cannot("lock", path))? {
            return Ok(file);
        }
        sleep(Duration::from_millis(25)).await;
    }
    Err(Fault::transient(format!("another belay is still running Terraform in `{}`", path.display())))
}
