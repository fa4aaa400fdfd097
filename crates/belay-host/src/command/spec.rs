//! A command's properties, checked and typed.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::{Fault, Problem};

use crate::properties::{path_problem, refuse, sha256, text};
use crate::supervisor::JOB_VARIABLE;

/// A change to these alone runs nothing.
const PASSIVE: [&str; 6] =
    ["Delete", "Check", "CheckIntervalSeconds", "CheckTimeoutSeconds", "Retries", "TimeoutSeconds"];

/// The variables that belay sets, besides those that start with `BELAY_OUTPUT`.
const RESERVED: [&str; 5] =
    ["BELAY_STACK", "BELAY_LOGICAL_ID", "BELAY_SCRIPT", "BELAY_WRAPPER", JOB_VARIABLE];

/// Scripts and values travel in environment variables, which Linux limits to 128 KiB each.
const LONGEST_TEXT: usize = 120 << 10;

const DEFAULT_TIMEOUT: u64 = 3600;

pub const SSH_FILES: [&str; 2] = ["IdentityFile", "KnownHostsFile"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    Create,
    Update,
    Delete,
    Check,
}

impl Script {
    fn property(self) -> &'static str {
        match self {
            Script::Create => "Create",
            Script::Update => "Update",
            Script::Delete => "Delete",
            Script::Check => "Check",
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.property())
    }
}

/// Where remote commands run. What is left out comes from the user's ssh configuration.
pub struct SshTarget {
    pub host: String,
    pub port: Option<String>,
    pub user: Option<String>,
    pub identity_file: Option<String>,
    pub known_hosts_file: Option<String>,
}

pub struct CommandSpec<'a> {
    inputs: &'a Value,
    pub directory: Option<String>,
    pub timeout: Duration,
    pub retries: u64,
    /// The pause between two runs of `Check`, if it is not left to grow.
    pub check_interval: Option<Duration>,
    /// How long a new or changed resource has to pass its `Check`.
    pub check_limit: Duration,
    pub target: Option<SshTarget>,
}

impl<'a> CommandSpec<'a> {
    pub fn new(inputs: &'a Value) -> Result<CommandSpec<'a>, Fault> {
        refuse(problems(inputs))?;
        let number = |name| text(inputs, name).and_then(|number| number.parse().ok());
        let target = |ssh| {
            Ok::<_, Fault>(SshTarget {
                host: text(ssh, "Host").ok_or_else(|| Fault::permanent("`Ssh` has no `Host`"))?,
                port: text(ssh, "Port"),
                user: text(ssh, "User"),
                identity_file: text(ssh, "IdentityFile"),
                known_hosts_file: text(ssh, "KnownHostsFile"),
            })
        };
        let interval = number("CheckIntervalSeconds");
        Ok(CommandSpec {
            check_interval: interval.map(Duration::from_secs),
            check_limit: Duration::from_secs(
                number("CheckTimeoutSeconds").unwrap_or(5 * interval.unwrap_or(1)),
            ),
            inputs,
            directory: text(inputs, "WorkingDirectory"),
            timeout: Duration::from_secs(number("TimeoutSeconds").unwrap_or(DEFAULT_TIMEOUT)),
            retries: number("Retries").unwrap_or(0),
            target: inputs.get("Ssh").map(target).transpose()?,
        })
    }

    pub fn script(&self, step: Script) -> Option<String> {
        text(self.inputs, step.property())
    }

    pub fn has(&self, step: Script) -> bool {
        self.script(step).is_some()
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        let known =
            |(name, value): (&String, &Value)| Some((name.clone(), value.expose_text()?.into_owned()));
        variables(self.inputs).filter_map(known).collect()
    }

    pub fn missing_directory(&self, step: Script) -> Fault {
        let directory = self.inputs.get("WorkingDirectory").unwrap_or(&Value::Null);
        Fault::permanent(format!("cannot run {step}: its working directory `{directory}` does not exist"))
    }
}

/// A digest of the properties whose change runs a script, or `Unknown` if one of them is.
pub fn digest(inputs: &Value) -> Value {
    let Some(all) = inputs.as_map() else { return Value::Unknown };
    let active: Value =
        all.clone().into_iter().filter(|(name, _)| !PASSIVE.contains(&name.as_str())).collect();
    if active.has_unknown() {
        return Value::Unknown;
    }
    Value::from(sha256(active.expose().to_string())).secret_if(active.has_secret())
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

fn variables(inputs: &Value) -> impl Iterator<Item = (&String, &Value)> {
    inputs.get("Environment").and_then(Value::as_map).into_iter().flatten()
}

pub fn problems(inputs: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut report = |path: &[&str], wrong: Option<&str>| {
        problems.extend(wrong.map(|wrong| Problem::new(path, format!("`{}` {wrong}", path.join(".")))));
    };
    for name in [Script::Create, Script::Update, Script::Delete, Script::Check].map(Script::property) {
        report(&[name], inputs.get(name).and_then(text_problem));
    }
    for (name, value) in variables(inputs) {
        report(&["Environment", name], name_problem(name).or_else(|| text_problem(value)));
    }
    for name in ["TimeoutSeconds", "CheckIntervalSeconds", "CheckTimeoutSeconds"] {
        report(&[name], range_problem(inputs.get(name), 1..=31_536_000).as_deref());
    }
    report(&["Retries"], range_problem(inputs.get("Retries"), 0..=1000).as_deref());
    let directory = match inputs.get("Ssh") {
        Some(_) => inputs.get("WorkingDirectory").and_then(text_problem),
        None => text(inputs, "WorkingDirectory").and_then(|path| path_problem(&path)),
    };
    report(&["WorkingDirectory"], directory);
    for (name, value) in inputs.get("Ssh").and_then(Value::as_map).into_iter().flatten() {
        report(&["Ssh", name], ssh_problem(name, value).as_deref());
    }
    problems
}

fn name_problem(name: &str) -> Option<&'static str> {
    if !is_variable_name(name) {
        return Some("is not a variable name; use letters, digits and `_`, and no digit first");
    }
    (RESERVED.contains(&name) || name.starts_with("BELAY_OUTPUT"))
        .then_some("is set by belay; choose another name")
}

fn text_problem(value: &Value) -> Option<&'static str> {
    match value.expose_text() {
        Some(text) if text.contains('\0') => Some("contains a NUL character, which no process can be given"),
        Some(text) if text.len() > LONGEST_TEXT => Some("is longer than 120 KiB; put it in a file"),
        None if *value != Value::Unknown => Some("is not text; a list needs `Fn::Join`"),
        _ => None,
    }
}

fn range_problem(value: Option<&Value>, range: RangeInclusive<u64>) -> Option<String> {
    let fits = value?.expose_text()?.parse().is_ok_and(|number| range.contains(&number));
    (!fits).then(|| format!("must be a whole number from {} to {}", range.start(), range.end()))
}

fn ssh_problem(name: &str, value: &Value) -> Option<String> {
    let text = value.expose_text()?;
    // The user's ssh configuration may hand the host and user to a shell, in a `ProxyCommand`.
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-:@%+".contains(letter);
    let wrong = match name {
        _ if value.has_secret() => "cannot be a secret, since it appears on ssh's command line",
        _ if text.is_empty() => "is empty",
        "Port" => return range_problem(Some(value), 1..=65535),
        "Host" | "User" if text.starts_with('-') => "starts with `-`, so ssh could take it for an option",
        "Host" | "User" if !text.chars().all(is_plain) => "may hold only letters, digits and `._-:@%+`",
        _ if text.contains(|letter: char| letter.is_control() || "\"\\".contains(letter)) => {
            "holds a quote, a backslash or a control character, which ssh cannot be given"
        }
        _ => return None,
    };
    Some(wrong.to_owned())
}
