//! belay's tables, journal and leases: one body of logic over a thin [`Dialect`].
//!
//! Every method is one database transaction, and blocks until it is durable.

mod access_keys;
mod address;
mod attachments;
mod backend;
mod copy;
mod dialect;
mod error;
mod exports;
mod history;
mod journal;
mod leases;
mod listing;
mod migrations;
mod notices;
mod objects;
mod pool;
mod postgres;
mod prune;
mod rollouts;
mod rotate;
mod sets;
mod sqlite;
mod stacks;
mod store;
mod tables;
mod transfer;
mod vault;

pub use self::postgres::Postgres;
pub use access_keys::{AccessKey, Tie};
pub use attachments::{Attachment, Shelf};
pub use backend::{BackendState, Judged, Kept, StateVersion, VersionKind, Writer};
pub use copy::Copied;
pub use dialect::{Access, Cell, Dialect, Row};
pub use error::{Error, Result};
pub use exports::Export;
pub use history::{HistoryEntry, Recorded};
pub use journal::{Batch, Begin, Ending, Interrupted, Line};
pub use leases::{LEASE_MILLIS, Lease, Wish};
pub use listing::{Bookmark, DriftSummary, Listed, Selection};
pub use notices::{Notice, NoticeId};
pub use prune::Pruned;
pub use rollouts::{Advance, Claim, Launch, Turn};
pub use sqlite::Sqlite;
pub use stacks::{Basis, Snapshot, StackKey, StackRecord, Work};
pub use store::Store;
pub use transfer::{Pushed, StateFile};
pub use vault::{KeySource, Vault};
