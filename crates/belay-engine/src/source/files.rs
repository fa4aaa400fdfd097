//! Reading the files that a command or a template names.

use std::io::Read;
use std::path::{Path, PathBuf};

use belay_core::Value;
use belay_template::Answer;

use crate::context::{Diagnostics, Error, Result};

/// The file, or stdin for `-`. It stops one byte past `limit`, so that endless input is refused quickly.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut take = |reader: &mut dyn Read| reader.take(limit as u64 + 1).read_to_end(&mut bytes);
    let read = if is_stdin(path) {
        take(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| take(&mut file))
    };
    match read {
        Ok(size) if size <= limit => Ok(bytes),
        Ok(_) => Err(Error::refused(
            format!("{} is larger than the limit of {} MiB", name(path), limit >> 20),
            "split it into several stacks",
        )),
        Err(error) => Err(Error::refused(
            format!("cannot read {}: {error}", name(path)),
            "check the path and its permissions",
        )),
    }
}

/// The file's text, however it was saved.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    belay_template::decode_text(&read(path, limit)?)
        .map_err(|error| unquotable(path, String::new(), vec![error]))
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

pub fn unquotable(path: &Path, text: String, diagnostics: Vec<belay_template::Diagnostic>) -> Error {
    Error::Template(Box::new(Diagnostics { name: name(path), text, diagnostics, ..Diagnostics::default() }))
}

/// One spelling for each folder, so that the way it was named never shows up as a change.
pub fn resolved(folder: &Path) -> Result<PathBuf> {
    let failed = |problem: String| {
        Error::refused(
            format!("cannot use the folder {}: {problem}", folder.display()),
            "run belay from another",
        )
    };
    let resolved = folder.canonicalize().map_err(|error| failed(error.to_string()))?;
    if resolved.to_str().is_some() { Ok(resolved) } else { Err(failed("its name is not UTF-8".into())) }
}

pub(crate) fn is_local(location: &str) -> bool {
    !location.contains("://")
}

/// A local file as text. Confinement is the caller's to check.
pub(crate) fn read_local(path: &Path) -> Answer {
    let failed = |problem: String| format!("cannot read {}: {problem}", path.display());
    let metadata = std::fs::metadata(path).map_err(|error| failed(error.to_string()))?;
    if !metadata.is_file() || metadata.len() > belay_template::MAX_BYTES as u64 {
        return Err(failed(format!("it is not a file of at most {} MiB", belay_template::MAX_BYTES >> 20)));
    }
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    belay_template::decode(&bytes).map(Value::from).map_err(|error| failed(error.message))
}

pub(crate) const CONFINED: &str = "a template that arrives over the API cannot use the server's files or run \
    commands on it, unless the server has `--allow-commands`";

/// Where the relative paths of a template start that came as text.
pub fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_else(|_| PathBuf::from("/"))
}
