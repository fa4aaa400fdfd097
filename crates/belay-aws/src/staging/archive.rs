//! Turns a local path into the bytes to upload. The same files give the same bytes.

use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use belay_core::model::Packaging;
use belay_core::provider::Fault;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

use super::own_files::{holds_key, is_own};

/// Before compression. An upload is held in memory.
const MAX_BYTES: u64 = 1 << 30;
/// Files and folders. Links can make a small tree very large.
const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 100;

/// The bytes, and their SHA-256.
pub(crate) async fn pack_and_digest(path: &Path, packaging: Packaging) -> Result<(Vec<u8>, String), Fault> {
    let owned = path.to_owned();
    let packed = tokio::task::spawn_blocking(move || {
        let bytes = pack(&owned, packaging)?;
        let sha256 = hex::encode(Sha256::digest(&bytes));
        Ok((bytes, sha256))
    });
    packed.await.map_err(|error| Fault::permanent(format!("cannot package {}: {error}", path.display())))?
}

pub(crate) fn pack(path: &Path, packaging: Packaging) -> Result<Vec<u8>, Fault> {
    let is_folder = path.is_dir();
    if is_folder && packaging == Packaging::File {
        return Err(cannot(path, "it is a folder, where one file is needed"));
    }
    let mut files = list_files(path)?;
    if files.is_empty() {
        return Err(cannot(path, "there are no files in it").with_detail("build the code first"));
    }
    let mut room = MAX_BYTES;
    if !is_folder && (packaging == Packaging::File || is_archive(path)) {
        let mut bytes = Vec::new();
        copy(path, &mut bytes, &mut room)?;
        return Ok(bytes);
    }
    files.sort();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for ArchiveFile { name, source, is_executable } in &files {
        // Lambda runs as another user, so everyone may read, whatever the umask was.
        let mode = if *is_executable { 0o755 } else { 0o644 };
        let options =
            SimpleFileOptions::default().last_modified_time(DateTime::default()).unix_permissions(mode);
        zip.start_file(name, options).map_err(|error| cannot(source, error))?;
        copy(source, &mut zip, &mut room)?;
    }
    Ok(zip.finish().map_err(|error| cannot(path, error))?.into_inner())
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("zip") || end.eq_ignore_ascii_case("jar"))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ArchiveFile {
    name: String,
    source: PathBuf,
    is_executable: bool,
}

/// The files under `root`, or `root` itself if it is a file. Links are followed, since their targets will
/// not be there when the code runs.
fn list_files(root: &Path) -> Result<Vec<ArchiveFile>, Fault> {
    let mut files = Vec::new();
    let mut walk = WalkDir::new(root).follow_links(true).into_iter();
    for index in 0.. {
        let Some(found) = walk.next() else { break };
        let found = found.map_err(|error| walk_failed(root, &error))?;
        let path = found.path();
        if index >= MAX_ENTRIES || found.depth() > MAX_DEPTH {
            let limits = format!("an upload holds at most {MAX_ENTRIES} entries, {MAX_DEPTH} folders deep");
            return Err(cannot(path, limits));
        }
        let metadata = fs::metadata(path).map_err(|error| cannot(path, error))?;
        if is_own(path).map_err(|error| cannot(path, error))? {
            if found.depth() == 0 {
                return Err(cannot(path, "it is belay's own store, key or plan"));
            }
            if metadata.is_dir() {
                walk.skip_current_dir();
            }
            continue;
        }
        if metadata.is_dir() {
            continue;
        }
        if !metadata.is_file() {
            return Err(cannot(path, "it is neither a file nor a folder"));
        }
        let name = match found.depth() {
            0 => found.file_name(),
            _ => path.strip_prefix(root).unwrap_or(path).as_os_str(),
        };
        let name = name.to_str().ok_or_else(|| cannot(path, "its name is not UTF-8"))?.to_owned();
        let is_executable = metadata.permissions().mode() & 0o111 != 0;
        files.push(ArchiveFile { name, source: path.to_owned(), is_executable });
    }
    Ok(files)
}

fn walk_failed(root: &Path, error: &walkdir::Error) -> Fault {
    let path = error.path().unwrap_or(root);
    match error.io_error() {
        None => cannot(path, "it is a link to a folder that holds it"),
        Some(cause) if path.is_symlink() && !path.exists() => {
            cannot(path, format!("it is a link that leads nowhere ({cause})"))
        }
        Some(cause) => cannot(path, cause),
    }
}

fn copy(path: &Path, to: &mut impl Write, room: &mut u64) -> Result<(), Fault> {
    let file = File::open(path).map_err(|error| cannot(path, error))?;
    let mut bytes = Vec::new();
    file.take(*room + 1).read_to_end(&mut bytes).map_err(|error| cannot(path, error))?;
    let too_large = || cannot(path, format!("an upload holds at most {} GiB", MAX_BYTES >> 30));
    *room = room.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
    if holds_key(&bytes) {
        return Err(cannot(path, "it holds the store's key").with_detail("move it out of the code's folder"));
    }
    to.write_all(&bytes).map_err(|error| cannot(path, error))
}

fn cannot(path: &Path, cause: impl std::fmt::Display) -> Fault {
    Fault::permanent(format!("cannot package {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use zip::ZipArchive;

    use super::*;

    fn folder(files: &[(&str, u32)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, mode) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, name).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
        }
        folder
    }

    #[test]
    fn only_names_contents_and_the_executable_bit_count() {
        let packed = |files| pack(folder(files).path(), Packaging::Zip).unwrap();
        let bytes = packed(&[("run", 0o700), ("lib/a.py", 0o600)]);
        assert_eq!(bytes, packed(&[("lib/a.py", 0o664), ("run", 0o775)]));
        assert_ne!(bytes, packed(&[("lib/a.py", 0o600), ("run", 0o600)]));
        let mut zip = ZipArchive::new(Cursor::new(bytes)).unwrap();
        for (name, mode) in [("lib/a.py", 0o644), ("run", 0o755)] {
            assert_eq!(zip.by_name(name).unwrap().unix_mode().unwrap() & 0o777, mode);
        }
    }

    #[test]
    fn a_link_is_followed_unless_it_dangles_or_loops() {
        let folder = folder(&[("code/a", 0o644), ("shared/b", 0o644)]);
        let code = folder.path().join("code");
        symlink("../shared", code.join("lib")).unwrap();
        let mut zip = ZipArchive::new(Cursor::new(pack(&code, Packaging::Zip).unwrap())).unwrap();
        assert_eq!(std::io::read_to_string(zip.by_name("lib/b").unwrap()).unwrap(), "shared/b");
        for (target, cause) in [("missing", "leads nowhere"), (".", "a folder that holds it")] {
            symlink(target, code.join("bad")).unwrap();
            assert!(pack(&code, Packaging::Zip).unwrap_err().message.contains(cause));
            fs::remove_file(code.join("bad")).unwrap();
        }
    }

    #[test]
    fn an_archive_goes_as_it_is_and_another_file_is_zipped() {
        let folder = folder(&[("app.JAR", 0o644), ("app.py", 0o644)]);
        assert_eq!(pack(&folder.path().join("app.JAR"), Packaging::Zip).unwrap(), b"app.JAR");
        assert_eq!(pack(&folder.path().join("app.py"), Packaging::File).unwrap(), b"app.py");
        assert!(pack(&folder.path().join("app.py"), Packaging::Zip).unwrap().starts_with(b"PK"));
        assert!(pack(folder.path(), Packaging::File).is_err());
    }
}
