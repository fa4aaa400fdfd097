//! Why a call or a step failed, and whether trying again may help.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// The cause, in one line.
    pub message: String,
    /// More lines, such as the tail of a command's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// Trying again will not help.
    Permanent,
    /// Trying again may help.
    Transient,
    /// The call was interrupted, not turned down.
    Interrupted,
    /// The resource with that name belongs to someone else, and was left alone.
    NotOurs,
    /// In an update's `Partial`: these inputs need a replacement. See
    /// [`TypeTraits::may_refuse_updates`](crate::provider::TypeTraits::may_refuse_updates).
    NotUpdatable,
    /// The call was not made, since it would delete data without consent.
    HoldsData,
    /// The credentials have run out, so no call can work until there are new ones.
    Expired,
    /// A document is named by a URL that belay does not read.
    UnsupportedUrl,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Fault {
        Fault { kind, message: message.into(), detail: None }
    }

    pub fn permanent(message: impl Into<String>) -> Fault {
        Fault::new(FaultKind::Permanent, message)
    }

    pub fn transient(message: impl Into<String>) -> Fault {
        Fault::new(FaultKind::Transient, message)
    }

    pub fn interrupted(message: impl Into<String>) -> Fault {
        Fault::new(FaultKind::Interrupted, message)
    }

    #[must_use]
    pub fn with_detail(self, detail: impl Into<String>) -> Fault {
        Fault { detail: Some(detail.into()).filter(|detail| !detail.is_empty()), ..self }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self.kind, FaultKind::Transient | FaultKind::Interrupted)
    }
}
