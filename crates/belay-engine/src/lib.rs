//! Runs belay's operations as transactions. This is the one face that the CLI and the server call.
//!
//! The decisions are `belay-core`'s and the records are `belay-store`'s. What lives here is the I/O
//! between them. An [`Engine`] holds nothing about any one operation, so many can run on it at once.

mod access;
mod answers;
mod backend;
mod chronicle;
mod control;
mod deploy;
mod drafting;
mod drift;
mod driver;
mod engine;
mod error;
mod guards;
mod locate;
mod nested;
mod notify;
mod orphans;
mod package;
mod plan_file;
mod planning;
mod read;
mod recover;
pub mod service;
pub mod sets;
mod source;
mod state;
mod timeline;
mod upkeep;

pub use backend::StateName;
pub use belay_store::{
    AccessKey, BackendResult, BackendState, RejectedWrite, StateVersion, VersionKind, Writer,
};
pub use belay_store::{AccountScope, DriftSummary, Error as StoreError, ListedStack, PageCursor};
pub use belay_store::{HistoryEntry, LeaseState, Pushed, StackRecord, StateFile};
pub use chronicle::{EventLog, StackEvent};
pub use control::{Progress, RunControl};
pub use deploy::DestroyPlan;
pub use drift::ResourceDrift;
pub use driver::Signal;
pub use engine::Engine;
pub use error::{ApiErrorCode, Error, Result};
pub use guards::iam_capability;
pub use orphans::Sweep;
pub use planning::{LocatedSource, Plan};
pub use read::Description;
pub use recover::Recovery;
pub use source::{Checked, Diagnostics, Source};
pub use timeline::{CallSpan, Timeline};
