//! Why the store said no.

use belay_core::provider::{Fault, FaultKind};
use belay_core::rules::Rejection;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the state cannot be used: {0}")]
    Database(String),
    /// The database may come back. If a commit failed this way, it may have happened all the same.
    #[error("the state cannot be reached: {0}")]
    Unreachable(String),
    #[error(
        "the state was written by a newer belay: its format is version {found}, and this belay reads up to {known}"
    )]
    Newer { found: i64, known: i64 },
    #[error("the state has the format {found}, and this belay needs {known}")]
    Older { found: i64, known: i64 },
    #[error("the state {path} is on a network file system ({kind}), where two hosts would corrupt it")]
    OnNetwork { path: String, kind: &'static str },
    #[error("the state cannot be used: {0}")]
    Untrusted(String),
    #[error("{what} is damaged: {problem}")]
    Damaged { what: String, problem: String },
    #[error("{0}")]
    Key(String),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("another process has taken the stack over")]
    Fenced,
    /// The store runs the transaction again, so no caller sees this.
    #[error("another process has written first")]
    Overtaken,
    /// A bucket, or the KMS key that a store names, cannot be used.
    #[error("{problem}")]
    Service { problem: String, hint: String },
    #[error("nothing was changed: {0}")]
    Conflict(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>, problem: impl ToString) -> Error {
        Error::Damaged { what: what.into(), problem: problem.to_string() }
    }

    pub(crate) fn bucket(problem: String, hint: impl Into<String>) -> Error {
        Error::Service { problem, hint: hint.into() }
    }

    /// A call on the bucket with this URL has failed.
    pub fn of_bucket(name: &str, fault: &Fault) -> Error {
        if fault.kind == FaultKind::Transient {
            return Error::Unreachable(format!("{name}: {fault}"));
        }
        let usual = "check `--state`, and the credentials against the policy that `belay store init` prints; under that policy a missing store reads as denied too";
        Error::bucket(
            format!("the store at {name} cannot be used: {fault}"),
            fault.detail.as_deref().unwrap_or(usual),
        )
    }

    /// The way out.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Error::Database(_) => "check `--state`, the right to use it, and that it has room".into(),
            Error::Unreachable(_) => "check that the database or the service is running, and `--state`".into(),
            Error::OnNetwork { .. } => {
                "set BELAY_STATE to a path on a local disk, and move the store there if it exists; to share a store between hosts, `belay store copy` it to a bucket or to PostgreSQL".into()
            }
            Error::Untrusted(_) => {
                "add `sslrootcert=FILE` to the URL, with the authority that signed the server's certificate; Amazon RDS's are in its `global-bundle.pem`, and not among the system's".into()
            }
            Error::Rejected(rejection) => return rejection.hint(),
            Error::Older { .. } => {
                "run `belay store upgrade` once every job and server has this belay; older ones are refused from then on".into()
            }
            Error::Newer { .. } => "upgrade belay; the state was left as it is".into(),
            Error::Service { hint, .. } => hint.clone(),
            Error::Damaged { .. } | Error::Fenced | Error::Overtaken | Error::Conflict(_) => return None,
            Error::Key(_) => {
                "set BELAY_KEY to the store's key (32 bytes in hex, as from `openssl rand -hex 32`), or, for a SQLite file, put its key file back in belay/keys in your configuration folder (~/.config)".into()
            }

        })
    }
}
