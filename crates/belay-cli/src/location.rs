//! Where the store is, and the key and the run folder that go with it.

use std::path::{Path, PathBuf};

use belay_engine::{Error, Result};
use belay_store::{Dialect, KeySource, Postgres, SecretCipher, Sqlite, Store};
use etcetera::BaseStrategy;

pub enum Location {
    File(PathBuf),
    /// It may hold a password, so it is never shown.
    Url(String),
}

impl Location {
    pub fn of(given: Option<&Path>) -> Result<Location> {
        let path = match given.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => match path.to_string_lossy() {
                url if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                    return Ok(Location::Url(url.into_owned()));
                }
                url if url.contains("://") => {
                    return Err(Error::refused(
                        "belay keeps its state in SQLite or PostgreSQL only",
                        "give a file's path, or a URL that starts with postgres://",
                    ));
                }
                _ if path.is_dir() => path.join("state.db"),
                _ => path.to_owned(),
            },
            None => data_folder()?.join("state.db"),
        };
        // The key and the run folder lie beside the real file, whichever link leads to it.
        let path = path.canonicalize().or_else(|_| std::path::absolute(&path));
        path.map(Location::File).map_err(|error| Error::Refused {
            message: format!("cannot find the state: {error}"),
            hint: None,
        })
    }

    /// Unless it `may_make` one, a file that does not exist is an empty store that is not kept.
    pub fn open(&self, may_make: bool) -> Result<Store> {
        let dialect: Box<dyn Dialect> = match self {
            Location::Url(url) => Box::new(Postgres::new(url)?),
            Location::File(path) if !may_make && path.try_exists().is_ok_and(|exists| !exists) => {
                Box::new(Sqlite::in_memory()?)
            }
            Location::File(path) => Box::new(Sqlite::open(path)?),
        };
        let key = given_key("BELAY_KEY").map(KeySource::Hex).or(self.key_file().map(KeySource::File));
        Ok(Store::open(dialect, SecretCipher::new(key.unwrap_or(KeySource::Missing)))?)
    }

    /// The file that holds the key, if one does.
    pub fn key_file(&self) -> Option<PathBuf> {
        match self {
            Location::File(path) if given_key("BELAY_KEY").is_none() => {
                Some(path.with_added_extension("key"))
            }
            _ => None,
        }
    }

    /// Where running commands keep their records.
    pub fn run_dir(&self) -> Result<PathBuf> {
        match self {
            Location::File(path) => Ok(path.with_added_extension("run")),
            Location::Url(_) => Ok(data_folder()?.join("run")),
        }
    }
}

pub fn given_key(variable: &str) -> Option<String> {
    std::env::var_os(variable).filter(|key| !key.is_empty()).map(|key| key.to_string_lossy().into_owned())
}

fn data_folder() -> Result<PathBuf> {
    let no_home = |error| {
        Error::refused(format!("there is no data folder: {error}"), "set HOME, or pass `--state PATH`")
    };
    Ok(etcetera::choose_base_strategy().map_err(no_home)?.data_dir().join("belay"))
}
