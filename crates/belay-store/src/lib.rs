//! belay's tables, journal and leases: one body of logic over a thin [`Dialect`].
//!
//! Every method is one database transaction, and blocks until it is durable. The store decides no rule: it
//! reads, asks [`belay_core::rules`], and writes.

mod access_keys;
mod address;
mod admission;
mod attachments;
mod backend;
mod bucket;
mod cipher;
mod copy;
mod dialect;
mod error;
mod exports;
mod family;
mod fence;
mod history;
mod journal;
mod key_files;
mod kms;
mod leases;
mod listing;
mod local_disk;
mod migrations;
mod notices;
mod objects;
mod password;
mod pool;
mod postgres;
mod prune;
mod reviews;
mod rollouts;
mod rotate;
mod sets;
mod sharers;
mod sqlite;
mod sqlite_copy;
mod stacks;
mod store;
mod tables;
mod transfer;
mod upgrade;

pub use self::postgres::Postgres;
pub use access_keys::{AccessKey, AccountScope};
pub use admission::Begin;
pub use attachments::{Attachment, AttachmentKind};
pub use backend::{BackendResult, BackendState, RejectedWrite, StateVersion, VersionKind, Writer};
pub use bucket::{BucketDialect, BucketOptions};
pub use cipher::{KeySource, SecretCipher};
pub use copy::Copied;
pub use dialect::{Access, Cell, Dialect, Row};
pub use error::{Error, Result};
pub use exports::{Export, Importer};
pub use fence::{Fence, TargetClaim};
pub use history::{HistoryEntry, Recorded};
pub use journal::{Batch, Interrupted, Line, OperationEnd};
pub use key_files::make_key_file;
pub use leases::{Lease, StopRequest};
pub use listing::{DriftSummary, ListedStack, PageCursor, StackFilter};
pub use notices::{Notice, NoticeId};
pub use prune::Pruned;
pub use rollouts::{Advance, CheckRound, NewRollout, WorkerPoll};
pub use sqlite::Sqlite;
pub use stacks::{Snapshot, StackKey, StackRecord};
pub use store::{LEASE_MILLIS, Store};
pub use transfer::Pushed;
