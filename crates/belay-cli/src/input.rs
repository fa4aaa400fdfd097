//! Reading the files that a command names.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use belay_engine::{Diagnostics, Error, Result, Source};
use belay_host::terraform;

use crate::args::{SourceArgs, wrong_usage};

/// Plans and states hold a template and more.
pub const LARGEST_RECORD: usize = 1 << 30;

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

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

fn unquotable(path: &Path, text: String, diagnostics: Vec<belay_template::Diagnostic>) -> Error {
    Error::Template(Box::new(Diagnostics { name: name(path), text, diagnostics, ..Diagnostics::default() }))
}

impl SourceArgs {
    pub fn load(&self) -> Result<Source> {
        let parameters = self.parameters()?;
        let path = &self.source;
        if path.is_dir() {
            return module(path, &parameters);
        }
        let bytes = read(path, belay_template::MAX_BYTES)?;
        // A pipe such as /dev/fd/63 has no folder of its own.
        let parent = path
            .parent()
            .filter(|parent| path.is_file() && !is_stdin(path) && !parent.as_os_str().is_empty());
        Source::template(name(path), &bytes, resolved(parent.unwrap_or(Path::new(".")))?, parameters)
            .map_err(Error::Template)
    }

    pub fn parameters(&self) -> Result<BTreeMap<String, String>> {
        let mut given = BTreeMap::new();
        for pair in &self.parameter {
            // Neither message quotes a value, which may be a secret.
            let Some((key, value)) = pair.split_once('=').filter(|(key, _)| !key.is_empty()) else {
                wrong_usage("`-p` takes KEY=VALUE")
            };
            if given.insert(key.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
                wrong_usage(&format!("`-p` gives `{key}` two different values"));
            }
        }
        let Some(path) = &self.parameters else { return Ok(given) };
        let bytes = read(path, belay_template::MAX_BYTES)?;
        let text =
            belay_template::decode(&bytes).map_err(|error| unquotable(path, String::new(), vec![error]))?;
        let mut parameters = belay_template::parse_parameters(&text)
            .map_err(|errors| unquotable(path, text.clone(), errors))?;
        parameters.extend(given);
        Ok(parameters)
    }
}

fn module(path: &Path, parameters: &BTreeMap<String, String>) -> Result<Source> {
    let folder = resolved(path)?;
    let properties = terraform::properties(&folder, parameters)?;
    let variables = properties.get("Variables").cloned().unwrap_or_default();
    Ok(Source::whole(name(path), folder, terraform::TYPE, properties, variables))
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
