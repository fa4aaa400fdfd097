//! The file system calls behind files and directories. They block, and none follows a link at the path.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use belay_core::Value;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::entry::{EntryKind, LocalEntry};

/// No template is larger, so no larger file can hold what belay wrote.
const LARGEST_CONTENT: u64 = 64 << 20;

/// The file, directory or other entry at a path.
pub struct DiskEntry {
    /// `None` for a link, a device and the like.
    pub kind: Option<EntryKind>,
    pub fingerprint: Fingerprint,
    pub mode: u32,
    /// A file's content, if it can be read.
    pub content: Option<Vec<u8>>,
}

/// Tells a file or directory from a later one at the same path.
pub struct Fingerprint {
    device: u64,
    inode: u64,
    /// In nanoseconds. Some file systems do not record it.
    born: Option<u128>,
}

impl Fingerprint {
    fn of(metadata: &Metadata) -> Fingerprint {
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Fingerprint { device: metadata.dev(), inode: metadata.ino(), born: born.map(|age| age.as_nanos()) }
    }

    /// Device numbers can change with a reboot, so they count only where there is no birth time.
    pub fn to_value(&self) -> Value {
        Value::from(match self.born {
            Some(born) => format!("inode {} born {born}", self.inode),
            None => format!("inode {} on {}", self.inode, self.device),
        })
    }
}

pub fn look(path: &Path) -> io::Result<Option<DiskEntry>> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if is_absence(&error) => return Ok(None),
        metadata => metadata?,
    };
    let kind =
        metadata.is_file().then_some(EntryKind::File).or(metadata.is_dir().then_some(EntryKind::Directory));
    let content = if metadata.is_file() && metadata.len() <= LARGEST_CONTENT { read(path)? } else { None };
    Ok(Some(DiskEntry {
        kind,
        fingerprint: Fingerprint::of(&metadata),
        mode: metadata.mode() & 0o7777,
        content,
    }))
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = open(path, OFlags::NOFOLLOW)? else { return Ok(None) };
    let mut content = Vec::new();
    file.take(LARGEST_CONTENT).read_to_end(&mut content)?;
    Ok(Some(content))
}

/// `None` if the file's mode forbids reading it.
fn open(path: &Path, flags: OFlags) -> io::Result<Option<File>> {
    match rustix::fs::open(path, flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::ACCESS) => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

/// Makes the entry whole and durable at `draft`, where it is private until it has its own mode.
pub fn write_draft(entry: &LocalEntry, draft: &Path) -> io::Result<Fingerprint> {
    let file = match entry.kind {
        EntryKind::File => {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
            file.write_all(entry.content.as_bytes())?;
            file
        }
        EntryKind::Directory => {
            DirBuilder::new().mode(0o700).create(draft)?;
            File::open(draft)?
        }
    };
    file.set_permissions(Permissions::from_mode(entry.mode))?;
    sync(&file)?;
    Ok(Fingerprint::of(&file.metadata()?))
}

/// Moves `draft` to the entry's path, and fails with `AlreadyExists` if anything is there.
pub fn publish(entry: &LocalEntry, draft: &Path) -> io::Result<()> {
    match renameat_with(CWD, draft, CWD, &entry.path, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag. A plain rename can replace only an empty directory.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match entry.kind {
            EntryKind::File => fs::hard_link(draft, &entry.path),
            EntryKind::Directory if look(&entry.path)?.is_some() => Err(ErrorKind::AlreadyExists.into()),
            EntryKind::Directory => fs::rename(draft, &entry.path),
        },
        renamed => Ok(renamed?),
    }
}

pub fn set_mode(entry: &LocalEntry) -> io::Result<()> {
    let mode = Permissions::from_mode(entry.mode);
    match open(&entry.path, OFlags::NOFOLLOW)? {
        Some(opened) => opened.set_permissions(mode).and_then(|()| sync(&opened)),
        None => fs::set_permissions(&entry.path, mode),
    }
}

/// Removes a file or an empty directory, if it is there.
pub fn remove(kind: EntryKind, path: &Path) -> io::Result<()> {
    // Looking first lets a read-only file system answer "absent" too.
    let removed = fs::symlink_metadata(path).and_then(|_| match kind {
        EntryKind::File => fs::remove_file(path),
        EntryKind::Directory => fs::remove_dir(path),
    });
    removed.or_else(|error| if is_absence(&error) { Ok(()) } else { Err(error) })
}

/// Makes the presence or absence of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    match open(path.parent().unwrap_or(path), OFlags::DIRECTORY) {
        Err(error) if is_absence(&error) => Ok(()),
        parent => parent?.as_ref().map_or(Ok(()), sync),
    }
}

/// Some shared folders cannot sync at all, and then nothing more can be done for durability.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::INVAL | Errno::NOTSUP)) => Ok(()),
        synced => synced,
    }
}

/// The names in a directory, sorted.
pub fn names(path: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(path)?.map(|item| Ok(item?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
