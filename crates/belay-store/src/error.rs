//! Why the store said no.

use belay_core::outside::Owner;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the state cannot be used: {0}")]
    Database(String),
    /// It may pass. If it was a commit that failed, that may have happened all the same.
    #[error("the state cannot be reached: {0}")]
    Unreachable(String),
    #[error(
        "the state was written by a newer belay: its format is version {found}, and this belay reads up to {known}"
    )]
    Newer { found: i64, known: i64 },
    #[error("{what} is damaged: {problem}")]
    Damaged { what: String, problem: String },
    #[error("{0}")]
    Key(String),
    #[error("the stack `{stack}` is being changed by {owner}")]
    Busy { stack: String, owner: Owner },
    #[error("the stack `{stack}` has an operation that was interrupted")]
    Interrupted { stack: String },
    #[error("another process has taken the stack over")]
    Fenced,
    #[error("this plan has been applied already")]
    PlanUsed,
    #[error("the plan is stale: {0}")]
    Stale(String),
    #[error("the push is refused: {0}")]
    PushRefused(String),
    #[error("{0}")]
    Export(String),
    #[error("the stack `{stack}` has termination protection")]
    Protected { stack: String },
    #[error("the stack `{stack}` has files or commands on the host {host}, and waits for that")]
    OtherHost { stack: String, host: String },
    #[error("nothing was changed: {0}")]
    Conflict(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>, problem: impl ToString) -> Error {
        Error::Damaged { what: what.into(), problem: problem.to_string() }
    }

    /// Whether another operation got to the stack first.
    pub fn is_race(&self) -> bool {
        matches!(self, Error::Busy { .. } | Error::Interrupted { .. } | Error::PlanUsed | Error::Stale(_))
    }

    /// The way out.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Error::Database(_) => "check `--state`, the right to use it, and that it has room".into(),
            Error::Unreachable(_) => "check that the database is running, and `--state`".into(),
            Error::OtherHost { .. } => "run belay there; or, if that host is gone or this one has its files, pass `--any-host`".into(),
            Error::Newer { .. } => "upgrade belay; the state was left as it is".into(),
            Error::Damaged { .. } | Error::Fenced | Error::Conflict(_) => return None,
            Error::Key(_) => {
                "set BELAY_KEY to the store's key (32 bytes in hex, as from `openssl rand -hex 32`), or, for a SQLite file, put its key file back beside it".into()
            }
            Error::Busy { stack, .. } => {
                format!("wait for it to end; `belay events {stack}` shows how far it is")
            }
            Error::Interrupted { stack } => format!("run `belay recover {stack}` to finish it first"),
            Error::Export(_) => "first deploy the other stack without that import or export".into(),
            Error::Protected { .. } => {
                "lift it with `aws cloudformation update-termination-protection`".into()
            }
            Error::PlanUsed | Error::Stale(_) => "make a new plan".into(),
            Error::PushRefused(_) => "pass `--force` to overwrite the stored state; history keeps it".into(),
        })
    }
}
