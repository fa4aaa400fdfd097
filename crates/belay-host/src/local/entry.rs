//! A file or directory as its properties describe it.

use std::path::PathBuf;

use belay_core::Value;
use belay_core::provider::{Fault, Problem};

use crate::properties::{is_secret, path_problem, refuse, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Directory,
}

#[derive(Clone)]
pub struct LocalEntry {
    pub kind: EntryKind,
    pub path: PathBuf,
    /// The path with its secret mark, for messages and ids.
    pub name: Value,
    pub content: String,
    pub secret: bool,
    pub mode: u32,
}

impl LocalEntry {
    pub fn new(kind: EntryKind, inputs: &Value) -> Result<LocalEntry, Fault> {
        refuse(problems(inputs))?;
        let path = text(inputs, "Path").ok_or_else(|| Fault::permanent("`Path` is missing"))?;
        let secret = is_secret(inputs, "Content");
        let default_mode = match kind {
            EntryKind::File if secret => 0o600,
            EntryKind::File => 0o644,
            EntryKind::Directory => 0o755,
        };
        Ok(LocalEntry {
            kind,
            name: Value::from(path.as_str()).secret_if(is_secret(inputs, "Path")),
            path: path.into(),
            content: text(inputs, "Content").unwrap_or_default(),
            secret,
            mode: text(inputs, "Mode").and_then(|mode| parse_mode(&mode)).unwrap_or(default_mode),
        })
    }
}

pub fn problems(inputs: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(wrong) = text(inputs, "Path").and_then(|path| path_problem(&path)) {
        problems.push(Problem::new(&["Path"], format!("`Path` {wrong}")));
    }
    if text(inputs, "Mode").is_some_and(|mode| parse_mode(&mode).is_none()) {
        let problem = Problem::new(&["Mode"], "`Mode` is not an octal file mode");
        problems.push(problem.with_hint("write three or four digits from 0 to 7, such as \"0644\""));
    }
    problems
}

/// The digits are always octal, since nobody means 644 as a decimal number.
pub fn parse_mode(text: &str) -> Option<u32> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    let is_plain = digits.len() >= 3 && digits.bytes().all(|byte| byte.is_ascii_digit());
    u32::from_str_radix(digits, 8).ok().filter(|&mode| is_plain && mode <= 0o7777)
}

pub fn mode_text(mode: u32) -> String {
    format!("{mode:04o}")
}
