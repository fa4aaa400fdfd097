//! Why a rule said no. Nothing has changed by then.

use crate::ids::Place;
use crate::model::AppName;
use crate::outside::Owner;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the stack `{stack}` is being changed by {owner}")]
    Busy { stack: String, owner: Owner },
    #[error("the stack `{stack}` has an operation that was interrupted")]
    Interrupted { stack: String },
    #[error("this plan has been applied already")]
    PlanUsed,
    #[error("the plan is stale: {0}")]
    Stale(String),
    /// An export is not as it was planned with. Trying the same plan again cannot help.
    #[error("the plan is stale: {0}")]
    StaleImport(String),
    #[error("the stack `{stack}` {}", relation_to(parent))]
    Nested { stack: String, parent: String },
    #[error("the stack `{stack}` waits for the verdict of {holder}")]
    Held { stack: String, holder: String },
    #[error("the stack `{stack}` has a deployment that is held before its commit")]
    HeldForPerson { stack: String },
    #[error("the stack `{stack}` is partly destroyed")]
    PartlyDestroyed { stack: String },
    #[error("the stack `{stack}` failed to be created, and what that made is not all gone")]
    PartlyCreated { stack: String },
    #[error("the stack `{stack}` has termination protection")]
    Protected { stack: String },
    #[error("{message}")]
    NoConsent { message: String, hint: String },
    #[error(
        "This would change files or run commands on the server, which has no `--allow-commands`. Use the belay CLI."
    )]
    Untrusted,
    #[error("`{stack}` belongs in {home}, but the credentials lead to {here}")]
    OtherPlace { stack: String, home: Box<Place>, here: String },
    #[error("the stack `{stack}` has files or commands on the host {host}, and waits for that")]
    OtherHost { stack: String, host: String },
    /// In CloudFormation's words, which clients match on.
    #[error("{0}")]
    Export(String),
    #[error("the push is refused: {0}")]
    Overwrite(String),
    #[error("the push is refused: {problem}")]
    IncompleteState { problem: String, hint: String },
}

fn relation_to(parent: &str) -> String {
    match AppName::parse(parent) {
        None => format!("is nested in `{parent}`"),
        Some(AppName::App(app)) => format!("belongs to the app `{app}`"),
        Some(AppName::WithDependencies(stack)) => format!("is part of an unfinished deployment of `{stack}`"),
    }
}

impl Rejection {
    /// Whether another operation got to the stack first.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Busy { .. } | Self::Interrupted { .. } | Self::PlanUsed | Self::Stale(_))
    }

    /// The way out.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Busy { stack, .. } => {
                format!("wait for it to end; `belay events {stack}` shows how far it is")
            }
            Self::Interrupted { stack } => format!("run `belay recover {stack}` to finish it first"),
            Self::PlanUsed | Self::Stale(_) | Self::StaleImport(_) => "make a new plan".into(),
            Self::Nested { parent, .. } => match AppName::parse(parent) {
                None => format!("change it through `{parent}`"),
                Some(AppName::App(app)) => format!(
                    "change it with `belay app deploy {app}`, in the account and region that `belay app list` shows"
                ),
                Some(AppName::WithDependencies(_)) => format!("`belay show {parent}` says how to end that"),
            },
            Self::HeldForPerson { stack } => {
                format!("run `belay commit {stack}` or `belay rollback {stack}` first")
            }
            Self::Held { .. } => {
                "wait for that to end; `belay recover` finishes it if it was interrupted".into()
            }
            Self::PartlyDestroyed { stack } | Self::PartlyCreated { stack } => format!(
                "run `belay recover {stack}` to delete the rest; `--skip LOGICAL_ID` gives up on a resource"
            ),
            Self::Protected { .. } => {
                "lift it with `aws cloudformation update-termination-protection`".into()
            }
            Self::NoConsent { hint, .. } | Self::IncompleteState { hint, .. } => hint.clone(),
            Self::Untrusted => return None,
            Self::OtherPlace { .. } => {
                "choose its account and region with `--profile`, `--role-arn` or `--region`".into()
            }
            Self::OtherHost { .. } => {
                "run belay there; or, if that host is gone or this one has its files, pass `--any-host`"
                    .into()
            }
            Self::Export(_) => "first deploy the other stack without that import or export".into(),
            Self::Overwrite(_) => "pass `--force` to overwrite the stored state; history keeps it".into(),
        })
    }
}
