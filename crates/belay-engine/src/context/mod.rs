//! What every floor above works with: the store, the host, the credentials, and the caller's controls.

pub(crate) mod aws_home;
mod control;
mod credentials;
mod diagnostics;
mod engine_context;
mod error;
pub(crate) mod locate;
mod nesting;
mod parent;
mod permission_changes;
mod read_only;

pub(crate) use control::in_parallel;
pub use control::{Progress, RunControl};
pub use diagnostics::Diagnostics;
pub(crate) use engine_context::{AppDraft, EngineContext, Hooks, ObservedOperation, RECONNECT_EVERY};
pub use error::{ApiErrorCode, Error, Result};
pub(crate) use nesting::Nesting;
pub use parent::MemberPlan;
pub(crate) use parent::{ParentContext, PreviewedStack};
pub(crate) use read_only::ReadOnlyContext;
