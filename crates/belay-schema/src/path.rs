//! Where the walk is. A path lives on the stack, so it costs nothing until something is reported.

use std::fmt;

use crate::finding::{Finding, FindingSeverity};

#[derive(Clone, Copy)]
pub enum Path<'a> {
    /// The properties as a whole, which go by the name of their resource type.
    Top(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub fn steps(&self) -> Vec<String> {
        let (mut steps, last) = match self {
            Path::Top(_) => return Vec::new(),
            Path::Key(parent, key) => (parent.steps(), key.to_string()),
            Path::Index(parent, index) => (parent.steps(), index.to_string()),
        };
        steps.push(last);
        steps
    }

    pub fn finding(&self, severity: FindingSeverity, message: String, hint: Option<String>) -> Finding {
        Finding { path: self.steps(), severity, message, hint, missing: None }
    }

    /// A warning whose message is this path's name and then the complaint.
    pub fn warning(&self, complaint: impl fmt::Display, hint: Option<String>) -> Finding {
        self.finding(FindingSeverity::Warning, format!("`{self}` {complaint}"), hint)
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Top(name) | Path::Key(Path::Top(_), name) => out.write_str(name),
            Path::Key(parent, key) => write!(out, "{parent}.{key}"),
            Path::Index(parent, index) => write!(out, "{parent}[{index}]"),
        }
    }
}
