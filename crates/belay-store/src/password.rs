//! A PostgreSQL password that is read anew for each connection, since passwords rotate and tokens run out.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::error::{Error, Result};

const FILE: &str = "BELAY_PASSWORD_FILE";
const COMMAND: &str = "BELAY_PASSWORD_COMMAND";

#[derive(Clone)]
pub(crate) enum PasswordSource {
    File(PathBuf),
    Command(OsString),
}

impl PasswordSource {
    pub fn from_environment() -> Result<Option<PasswordSource>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        match (variable(FILE), variable(COMMAND)) {
            (Some(_), Some(_)) => {
                Err(Error::Database(format!("both {FILE} and {COMMAND} are set; unset one")))
            }
            (Some(path), None) => Ok(Some(PasswordSource::File(path.into()))),
            (None, command) => Ok(command.map(PasswordSource::Command)),
        }
    }

    /// Without the line's end. The error never holds the command, which may hold a secret.
    pub fn read(&self) -> std::result::Result<Vec<u8>, String> {
        let mut text = match self {
            PasswordSource::File(path) => std::fs::read(path)
                .map_err(|error| format!("cannot read {FILE}, {}: {error}", path.display()))?,
            PasswordSource::Command(command) => {
                let ran = Command::new("sh").arg("-c").arg(command).stderr(Stdio::inherit()).output();
                let ran = ran.map_err(|error| format!("cannot run {COMMAND}: {error}"))?;
                if !ran.status.success() {
                    return Err(format!("{COMMAND} failed ({})", ran.status));
                }
                ran.stdout
            }
        };
        while text.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
        Ok(text)
    }
}
