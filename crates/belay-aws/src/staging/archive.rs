//! Turns a local path into the bytes to upload. The same files give the same bytes.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use belay_core::model::Packaging;
use belay_core::provider::Fault;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

/// Before compression. An upload is held in memory.
const MAX_BYTES: u64 = 1 << 30;
/// Files and folders. Links can make a small tree very large.
const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 100;

pub(crate) fn pack(path: &Path, packaging: Packaging) -> Result<Vec<u8>, Fault> {
    let mut tree = Tree::default();
    let is_folder = path.is_dir();
    if is_folder && packaging == Packaging::File {
        return Err(cannot(path, "it is a folder, where one file is needed"));
    }
    tree.add(path, if is_folder { String::new() } else { name_of(path)?.to_owned() })?;
    if tree.files.is_empty() {
        return Err(cannot(path, "there are no files in it").with_detail("build the code first"));
    }
    let mut room = MAX_BYTES;
    if !is_folder && (packaging == Packaging::File || is_archive(path)) {
        let mut bytes = Vec::new();
        copy(path, &mut bytes, &mut room)?;
        return Ok(bytes);
    }
    tree.files.sort();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for Entry { name, source, is_executable } in &tree.files {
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
struct Entry {
    name: String,
    source: PathBuf,
    is_executable: bool,
}

#[derive(Default)]
struct Tree {
    files: Vec<Entry>,
    entries: usize,
    /// The device and inode of each folder that is being walked.
    ancestors: Vec<(u64, u64)>,
}

impl Tree {
    /// Links are followed, since what they point at will not be there when the code runs.
    fn add(&mut self, path: &Path, name: String) -> Result<(), Fault> {
        let metadata = fs::metadata(path).map_err(|error| match path.is_symlink() {
            true => cannot(path, format!("it is a link that leads nowhere ({error})")),
            false => cannot(path, error),
        })?;
        self.entries += 1;
        if self.entries > MAX_ENTRIES || self.ancestors.len() > MAX_DEPTH {
            let limits = format!("an upload holds at most {MAX_ENTRIES} entries, {MAX_DEPTH} folders deep");
            return Err(cannot(path, limits));
        }
        if metadata.is_file() {
            let is_executable = metadata.permissions().mode() & 0o111 != 0;
            self.files.push(Entry { name, source: path.to_owned(), is_executable });
            return Ok(());
        }
        if !metadata.is_dir() {
            return Err(cannot(path, "it is neither a file nor a folder"));
        }
        let folder = (metadata.dev(), metadata.ino());
        if self.ancestors.contains(&folder) {
            return Err(cannot(path, "it is a link to a folder that holds it"));
        }
        self.ancestors.push(folder);
        for child in fs::read_dir(path).map_err(|error| cannot(path, error))? {
            let child = child.map_err(|error| cannot(path, error))?.path();
            let separator = if name.is_empty() { "" } else { "/" };
            self.add(&child, format!("{name}{separator}{}", name_of(&child)?))?;
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn name_of(path: &Path) -> Result<&str, Fault> {
    path.file_name().unwrap_or_default().to_str().ok_or_else(|| cannot(path, "its name is not UTF-8"))
}

fn copy(path: &Path, to: &mut impl Write, room: &mut u64) -> Result<(), Fault> {
    let file = File::open(path).map_err(|error| cannot(path, error))?;
    let copied = io::copy(&mut file.take(*room + 1), to).map_err(|error| cannot(path, error))?;
    let too_large = || cannot(path, format!("an upload holds at most {} GiB", MAX_BYTES >> 30));
    *room = room.checked_sub(copied).ok_or_else(too_large)?;
    Ok(())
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
        assert_eq!(io::read_to_string(zip.by_name("lib/b").unwrap()).unwrap(), "shared/b");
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
